//! A pod, as far as scheduling reads it.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use serde::Deserialize;

use super::pod_wire::PodWire;
use super::{
    BatchTerms, Demand, Disk, ExtendedRequests, Features, GangId, Interned, Key, Labels, Membership,
    NodeAffinity, NodeFeatures, Owner, PodAffinity, PodVolume, Resize, Resources, SpreadConstraint, Str,
    Toleration, internable,
};

/// The `schedulerName` of a pod that names none.
pub const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// A pod, whether it waits for a node or already has one.
///
/// It is never changed in place: an update is a new `Pod`. What replicas have in common is [`Interned`], so a
/// pod is small, and two pods are cheap to compare.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "PodWire")]
pub struct Pod {
    pub key: Key,
    /// Tells the pod from an earlier or later one with the same name.
    pub uid: Str,
    pub labels: Interned<Labels>,
    /// The owner that would replace the pod, such as its ReplicaSet.
    pub controller: Option<Interned<Owner>>,
    pub scheduler_name: Str,
    /// The node that the API server shows. It stays `None` while our own binding is on its way.
    pub node_name: Option<Str>,
    /// Inside the engine, a member of a gang has the gang's priority.
    pub priority: i32,
    pub gang: Option<Interned<Membership>>,
    pub batch: Option<Interned<BatchTerms>>,
    /// The queue that it is charged to. The engine fills this in, from its PodGroup, its annotation or its namespace.
    pub queue: Option<Interned<Str>>,
    /// Unix seconds. A pod that has not started counts as the newest.
    pub start_time: i64,
    /// Its `preemptionPolicy` is `Never`.
    pub never_preempts: bool,
    /// It is being deleted, and holds its resources until it has gone.
    pub is_terminating: bool,
    /// It has succeeded or failed, and so holds nothing.
    pub is_finished: bool,
    /// A disruption budget counts it as healthy.
    pub is_ready: bool,
    /// A scheduler has marked it as the victim of a preemption.
    pub is_preempted: bool,
    pub demand: Interned<Demand>,
    /// Set if releases differ on what the pod holds. [`Pod::counted_under`] then chooses its `demand`.
    pub resize: Option<Box<Resize>>,
    /// Limits never decide placement. Extenders and `/metrics/resources` need them.
    pub limits: Interned<Resources>,
    /// As the pod states them. Plugins read [`Pod::tolerations_under`].
    pub tolerations: Interned<Vec<Toleration>>,
    pub node_affinity: Interned<NodeAffinity>,
    pub pod_affinity: Interned<PodAffinity>,
    pub spread: Interned<Vec<SpreadConstraint>>,
    pub ports: Interned<Vec<HostPort>>,
    /// The image of each container, with its tag.
    pub images: Interned<Vec<Str>>,
    /// The images that it mounts as volumes, with their tags.
    pub image_volumes: Box<[Str]>,
    pub needed_features: NodeFeatures,
    /// Only the volumes that bear on placement. ConfigMaps, Secrets and the like are left out.
    pub volumes: Box<[PodVolume]>,
    pub device_claims: Box<[PodDeviceClaim]>,
    /// `None` unless a container asks for an extended resource.
    pub extended_requests: Option<Interned<ExtendedRequests>>,
    /// Absent once the pod has a node, so that most status updates compare equal.
    pub pending: Option<Box<PendingStatus>>,
}
internable!(Owner, Vec<HostPort>, Vec<Str>);

/// The fields that matter only until a pod has a node.
#[derive(Clone, Debug, Default, PartialEq)]
#[repr(C)]
pub struct PendingStatus {
    // Every attempt reads the first three, so they are kept in one cache line.
    /// The names of its `schedulingGates`. It is not scheduled until all are removed.
    pub gates: Vec<Str>,
    /// Its `status.nominatedNodeName`: the node on which preemption is making room for it.
    pub nominated_node: Option<Str>,
    /// Why this scheduler cannot judge the pod at all.
    pub problem: Option<String>,
    pub resource_version: Str,
    pub generation: i64,
    /// When the pod was created, in Unix seconds. It gives the order within a queue.
    pub created: i64,
    /// Its `PodScheduled` condition, kept so that the same one is not written again.
    pub condition: Option<Condition>,
    /// The resources that a container names with an amount of zero. They still call in the extenders that manage them.
    pub zero_resources: Vec<Str>,
}

/// An entry of a pod's `status.conditions`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: Str,
    pub status: Str,
    pub reason: Str,
    pub message: String,
    pub observed_generation: i64,
}

/// A port that a pod opens on its node's own addresses, and that no other pod there may then use.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub protocol: Str,
    pub port: i32,
    /// `None` stands for every address.
    pub ip: Option<Str>,
}

/// An entry of a pod's `resourceClaims`, resolved to the name of a ResourceClaim where there is one.
#[derive(Clone, Debug, PartialEq)]
pub enum PodDeviceClaim {
    /// The pod's spec names this claim, which other pods may share.
    Named(Str),
    /// This claim was made for the pod from a template, so the pod must own it.
    Generated(Str),
    /// The controller has yet to make the claim for this entry of `resourceClaims`.
    NotCreated(Str),
}

impl Pod {
    pub fn nominated_node(&self) -> Option<&Str> {
        self.pending.as_ref()?.nominated_node.as_ref()
    }

    pub(crate) fn gang_id(&self) -> Option<&GangId> {
        self.gang.as_ref().map(|membership| &membership.gang)
    }

    /// Its role in its gang.
    pub fn role(&self) -> Option<&Str> {
        self.gang.as_ref()?.role.as_ref()
    }

    /// The priority in its spec, which may be lower than its gang's.
    pub(crate) fn own_priority(&self) -> i32 {
        self.gang.as_ref().map_or(self.priority, |membership| membership.own_priority)
    }

    /// The kind of its controller, or the empty string if it has none.
    pub(crate) fn owner_kind(&self) -> &str {
        self.controller.as_ref().map_or("", |owner| &owner.kind)
    }

    pub(crate) fn gates(&self) -> &[Str] {
        self.pending.as_ref().map_or(&[], |pending| &pending.gates)
    }

    /// Why this scheduler cannot judge the pod at all, such as a field that it does not implement.
    pub(crate) fn problem(&self) -> Option<&str> {
        self.pending.as_ref()?.problem.as_deref()
    }

    /// A sort key that puts first the pods that preemption most wants to keep: those of the highest priority,
    /// and among them the oldest.
    pub(crate) fn importance(&self) -> (Reverse<i32>, i64) {
        (Reverse(self.priority), self.start_time)
    }

    /// Each volume claim, and whether it is ephemeral.
    pub fn volume_claims(&self) -> impl Iterator<Item = (Key, bool)> {
        self.volumes.iter().filter_map(|volume| match volume {
            PodVolume::Claim { name, is_ephemeral } => Some((self.key.sibling(name), *is_ephemeral)),
            PodVolume::Disk(_) => None,
        })
    }

    /// The in-tree volumes that the pod's spec names directly, without a claim.
    pub fn disks(&self) -> impl Iterator<Item = &Disk> {
        self.volumes.iter().filter_map(|volume| match volume {
            PodVolume::Disk(disk) => Some(disk),
            PodVolume::Claim { .. } => None,
        })
    }

    /// Whether the two are the same to every filter. If so, replacing one with the other changes no count.
    pub(crate) fn schedules_like(&self, other: &Self) -> bool {
        self.labels == other.labels
            && self.demand == other.demand
            && self.tolerations == other.tolerations
            && self.node_affinity == other.node_affinity
            && self.pod_affinity == other.pod_affinity
            && self.spread == other.spread
            && self.ports == other.ports
            && self.needed_features == other.needed_features
            && self.volumes == other.volumes
            && self.device_claims == other.device_claims
            && self.extended_requests == other.extended_requests
            && self.controller == other.controller
            && self.queue == other.queue
            && (self.priority, self.is_terminating) == (other.priority, other.is_terminating)
    }

    /// The pod as the API server will show it once bound.
    pub fn placed_on(&self, node: &Str) -> Self {
        Self { node_name: Some(node.clone()), pending: None, resize: None, ..self.clone() }
    }

    /// The pod, with the demand that a cluster of these features counts for it.
    pub fn counted_under(self: Arc<Self>, features: &Features) -> Arc<Self> {
        match self.resize.as_ref().map(|resize| resize.demand(features)) {
            Some(demand) if *demand != self.demand && self.node_name.is_some() => {
                Arc::new(Self { demand: demand.clone(), ..Self::clone(&self) })
            }
            _ => self,
        }
    }

    /// The tolerations that have any effect in a cluster of these features.
    #[inline]
    pub(crate) fn tolerations_under(&self, features: &Features) -> Cow<'_, [Toleration]> {
        let is_in_force = |toleration: &Toleration| toleration.is_in_force(features);
        if self.tolerations.iter().all(is_in_force) {
            return Cow::Borrowed(&self.tolerations);
        }
        self.tolerations.iter().filter(|toleration| is_in_force(toleration)).cloned().collect()
    }
}
