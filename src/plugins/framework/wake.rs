//! How a plugin says which changes can help a pod that it refused.
//!
//! A refused pod is parked until such a change comes. Waking too many pods only costs time. Waking too few leaves
//! a pod Pending for minutes although it would fit, so when in doubt a plugin should say yes.

use std::borrow::Cow;
use std::hash::Hash;
use std::sync::LazyLock;

use super::{PluginSet, Point, Profile};
use crate::model::{
    Demand, Key, Kind, NodeAffinity, NodeFeatures, Pod, PodAffinity, PodDeviceClaim, SpreadConstraint, Str,
    Toleration,
};
use crate::plugins::Plugin;
use crate::plugins::eviction_policy::EvictionPolicy;
use crate::state::{Slot, State};

/// One sort of change that can help. A function in it says whether a given change can help a given pod.
#[derive(Clone, Copy)]
pub enum Wake {
    /// A pod has left a node, or has lost its nomination for it. That can help on that node only.
    RoomFreed,
    /// The same, where it can help on other nodes too. The function is given the pod that left.
    PodLeft(fn(&Waiter<'_>, &Pod) -> bool),
    /// A pod has been placed. The function is given that pod.
    PodArrived(fn(&Waiter<'_>, &Pod) -> bool),
    /// A node has come or gone, or has new labels or taints, and that can help on other nodes.
    DomainsChanged,
    /// An object of one of these kinds has come, gone or changed.
    Object(&'static [Kind], fn(&Waiter<'_>, &ObjectChange<'_>) -> bool),
}

/// Something that has happened to the cluster. The state already shows it.
#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    /// A node has changed in a way that matters on that node only, as when it grows or is uncordoned.
    NodeChanged {
        node: &'a Str,
    },
    /// A node has come or gone, or has new labels or taints.
    DomainsChanged {
        node: &'a Str,
    },
    /// The pod no longer holds what it held on the node, as a resident or as a nominee.
    PodLeft {
        node: &'a Str,
        pod: &'a Pod,
    },
    PodArrived {
        pod: &'a Pod,
    },
    Object(ObjectChange<'a>),
}

/// A change to an object that is neither a pod nor a node.
#[derive(Clone, Copy)]
pub struct ObjectChange<'a> {
    pub kind: Kind,
    /// The object's own key or, for a volume that names a claim, that claim's.
    pub key: &'a Key,
    pub audience: Audience,
}

/// Which pods an [`ObjectChange`] concerns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Audience {
    /// A claim or a held volume has changed, and nothing was freed.
    UsersOfClaim,
    Everyone,
}

impl ObjectChange<'_> {
    /// A test for [`Wake::Object`] that passes every change.
    pub fn always(_: &Waiter<'_>, _: &ObjectChange<'_>) -> bool {
        true
    }

    /// A test for [`Wake::Object`] that passes over changes to other pods' claims, unless they free something.
    pub(crate) fn concerns(waiter: &Waiter<'_>, change: &ObjectChange<'_>) -> bool {
        change.audience == Audience::Everyone || waiter.uses_claim(change.key)
    }
}

/// A parked pod, as a plugin sees it when it decides whether a change can help.
///
/// Pods with the same [`likeness`](Self::likeness) are parked together, and one of them stands for all. So a plugin
/// is not handed the pod itself, only the parts that they have in common.
pub struct Waiter<'a> {
    pub state: &'a State,
    pub profile: &'a Profile,
    pod: &'a Pod,
    rejected_by: PluginSet,
    policy: &'a dyn EvictionPolicy,
}

impl<'a> Waiter<'a> {
    pub(crate) fn new(
        state: &'a State,
        profile: &'a Profile,
        pod: &'a Pod,
        rejected_by: PluginSet,
        policy: &'a dyn EvictionPolicy,
    ) -> Self {
        Self { state, profile, pod, rejected_by, policy }
    }

    /// Everything that the methods below read of a pod.
    pub(crate) fn likeness(pod: &Pod) -> impl Hash {
        let rules = (&pod.demand, &pod.tolerations, &pod.node_affinity, &pod.pod_affinity, &pod.spread);
        // A pod with claims waits for those very claims, so it is like no other.
        let has_claims = !pod.volumes.is_empty() || !pod.device_claims.is_empty();
        let name = has_claims.then_some(&pod.key.name);
        let rights = (pod.priority, pod.never_preempts, &pod.queue, pod.queue.as_ref().map(|_| &pod.batch));
        (rules, pod.needed_features, name, &pod.key.namespace, rights)
    }

    pub fn namespace(&self) -> &'a Str {
        &self.pod.key.namespace
    }

    pub fn demand(&self) -> &'a Demand {
        &self.pod.demand
    }

    pub fn tolerations(&self) -> Cow<'a, [Toleration]> {
        self.pod.tolerations_under(&self.state.features)
    }

    pub fn needed_features(&self) -> NodeFeatures {
        self.pod.needed_features
    }

    pub fn node_affinity(&self) -> &'a NodeAffinity {
        &self.pod.node_affinity
    }

    pub fn pod_affinity(&self) -> &'a PodAffinity {
        &self.pod.pod_affinity
    }

    /// The pod's own constraints, without the profile's defaults.
    pub fn spread(&self) -> &'a [SpreadConstraint] {
        &self.pod.spread
    }

    /// Whether the pod names a PersistentVolumeClaim or a ResourceClaim with this key.
    pub(crate) fn uses_claim(&self, key: &Key) -> bool {
        let names_it = |claim: &PodDeviceClaim| match claim {
            PodDeviceClaim::Named(name) | PodDeviceClaim::Generated(name) => *name == key.name,
            PodDeviceClaim::NotCreated(_) => false,
        };
        *self.namespace() == key.namespace
            && (self.pod.volume_claims().any(|(claim, _)| claim == *key)
                || self.pod.device_claims.iter().any(names_it))
    }

    /// If the pod is in a queue, those that it must leave room for on the node. Each victim of a reclaim frees such room,
    /// and that must not wake every pod that waits. Gangs in its own queue are left out, because one may be its own.
    pub(crate) fn rivals_in_queues(&self, slot: Slot) -> impl Iterator<Item = &'a Pod> {
        let (pod, policy, nodes) = (self.pod, self.policy, &self.state.nodes);
        let nominees = if pod.queue.is_some() { self.state.nominations.on(nodes.name(slot)) } else { &[] };
        nominees.iter().map(|other| &**other).filter(move |other| {
            (other.queue != pod.queue || other.gang.is_none() || other.is_hold())
                && !policy.may_evict(pod, other)
        })
    }

    /// Whether the node is worth an attempt even if it is full.
    pub(crate) fn would_try_when_full(&self, slot: Slot) -> bool {
        // If no departure would wake the pod, it must be refused by the full node, to learn to wait for one.
        if !self.rejected_by.intersects(LISTENERS.room_freed) {
            return true;
        }
        !self.pod.never_preempts && self.policy.may_evict_among(self.pod, self.state.nodes.residents(slot))
    }

    /// Whether the event can help, according to any of the plugins that refused the pod.
    pub(crate) fn is_helped_by(&self, event: &Event<'_>) -> bool {
        let refused_by_any = |plugins| self.rejected_by.intersects(plugins);
        match *event {
            Event::NodeChanged { node } => self.might_use(node),
            Event::DomainsChanged { node } => refused_by_any(LISTENERS.domains_changed) || self.might_use(node),
            Event::PodLeft { node, pod } => {
                self.wakes(LISTENERS.pod_left).any(|wake| matches!(wake, Wake::PodLeft(helps) if helps(self, pod)))
                    || (refused_by_any(LISTENERS.room_freed) && self.might_use(node))
            }
            Event::PodArrived { pod } => self
                .wakes(LISTENERS.pod_arrived)
                .any(|wake| matches!(wake, Wake::PodArrived(helps) if helps(self, pod))),
            Event::Object(change) => self.wakes(event.listeners()).any(
                |wake| matches!(wake, Wake::Object(kinds, helps) if kinds.contains(&change.kind) && helps(self, &change)),
            ),
        }
    }

    /// What is declared by those of `plugins` that refused the pod.
    fn wakes(&self, plugins: PluginSet) -> impl Iterator<Item = &'static Wake> {
        self.rejected_by.and(plugins).iter().flat_map(|plugin| plugin.declaration().wakes)
    }

    /// False only if some filter of the profile is sure to refuse the node, whoever is evicted.
    fn might_use(&self, name: &Str) -> bool {
        let Some(slot) = self.state.nodes.slot(name) else { return false };
        let Some(node) = self.state.nodes.get(slot) else { return false };
        let screening = self.profile.set_at(Point::Filter).and(LISTENERS.screening);
        screening.iter().all(|plugin| plugin.might_pass(self, slot, node))
    }
}

impl Event<'_> {
    /// The event can help only pods that one of these plugins refused.
    pub(crate) fn listeners(&self) -> PluginSet {
        match self {
            Self::NodeChanged { .. } | Self::DomainsChanged { .. } => PluginSet::ALL,
            Self::PodLeft { .. } => LISTENERS.room_freed.or(LISTENERS.pod_left),
            Self::PodArrived { .. } => LISTENERS.pod_arrived,
            Self::Object(change) => LISTENERS.by_kind[change.kind as usize],
        }
    }
}

/// The plugins that declare each sort of [`Wake`], so that an event which concerns no parked pod costs next to nothing.
#[derive(Default)]
struct Listeners {
    room_freed: PluginSet,
    pod_left: PluginSet,
    pod_arrived: PluginSet,
    domains_changed: PluginSet,
    /// Indexed by [`Kind`].
    by_kind: [PluginSet; Kind::ALL.len()],
    /// The filters that have a [`might_pass`](super::Filtering::might_pass).
    screening: PluginSet,
}

static LISTENERS: LazyLock<Listeners> = LazyLock::new(|| {
    let mut listeners = Listeners::default();
    for plugin in Plugin::ALL.iter().copied() {
        let declaration = plugin.declaration();
        let join = |set: &mut PluginSet| *set = set.with(plugin);
        for wake in declaration.wakes {
            match wake {
                Wake::RoomFreed => join(&mut listeners.room_freed),
                Wake::PodLeft(_) => join(&mut listeners.pod_left),
                Wake::PodArrived(_) => join(&mut listeners.pod_arrived),
                Wake::DomainsChanged => join(&mut listeners.domains_changed),
                Wake::Object(kinds, _) => {
                    for kind in *kinds {
                        join(&mut listeners.by_kind[*kind as usize]);
                    }
                }
            }
        }
        if declaration.filter.as_ref().is_some_and(|filter| filter.might_pass.is_some()) {
            join(&mut listeners.screening);
        }
    }
    listeners
});
