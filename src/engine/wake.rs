//! Which parked pods a change could help. Waking too many costs time; waking too few strands a pod.

use std::time::Duration;

use super::{Engine, Judge};
use crate::config::Plugin::*;
use crate::config::{PluginSet, Point};
use crate::model::{Key, Kind, Node, Pod, PodDeviceClaim, Str, Taint, TermKind};
use crate::plugins::node_resources::Needs;
use crate::plugins::taint_toleration::repelling;
use crate::state::State;

/// The plugins for which a change on one node can open up another.
const RELATIONAL: PluginSet = PluginSet::of(&[PodTopologySpread, InterPodAffinity]);
const OCCUPANCY: PluginSet =
    PluginSet::of(&[NodePorts, NodeResourcesFit, VolumeRestrictions, NodeVolumeLimits, DefaultPreemption]);
const VOLUMES: PluginSet = PluginSet::of(&[VolumeRestrictions, NodeVolumeLimits, VolumeBinding, VolumeZone]);

/// A cheap test that never fails a node on which the pod could run, with or without preemption.
fn might_use(
    state: &State,
    judge: &Judge,
    profile: usize,
    pod: &Pod,
    rejected_by: PluginSet,
    name: &str,
) -> bool {
    let profile = &judge.config.profiles[profile];
    let Some((slot, node)) = state.nodes.slot(name).and_then(|slot| Some((slot, state.nodes.get(slot)?)))
    else {
        return false;
    };
    let skips = |plugin| !profile.runs(Point::Filter, plugin);
    let can_preempt = !pod.never_preempts
        && judge.options.eviction_policy.may_evict_among(pod, state.nodes.residents(slot));
    // A pod that no departure would wake must be tried against a full node, to learn to wait for one.
    let ignores_load = can_preempt || !rejected_by.intersects(OCCUPANCY);
    let needs = Needs::new(state.nodes.ledger(), profile, &pod.demand);
    (needs.are_met(slot)
        || (ignores_load && needs.0.iter().all(|need| need.amount <= need.account.allocatable[slot])))
        && (skips(NodeUnschedulable) || !node.unschedulable || Taint::cordon().is_tolerated(&pod.tolerations))
        && (skips(TaintToleration) || repelling(&node.taints, &pod.tolerations).next().is_none())
        && (skips(NodeAffinity) || pod.node_affinity.admits(node))
}

/// Whether one of the pod's own hard rules may count the other pod.
fn counts(state: &State, pod: &Pod, rejected_by: PluginSet, other: &Pod) -> bool {
    let mut required =
        pod.pod_affinity.terms.iter().filter(|term| !matches!(term.kind, TermKind::Preferred(_)));
    let by_default = pod.spread.is_empty()
        && rejected_by.contains(PodTopologySpread)
        && pod.key.namespace == other.key.namespace;
    by_default
        || pod
            .spread
            .iter()
            .any(|constraint| constraint.is_hard && state.matches.covers(&constraint.pods, other))
        || required.any(|term| state.matches.covers(&term.when_incoming, other))
}

impl Engine {
    fn wake_nominated(&mut self, node: &Str, cause: &'static str, now: Duration) {
        for pod in self.state.nominations.on(node) {
            self.queue.wake_pod(&pod.key, cause, now);
        }
    }

    pub(super) fn wake_for_node(
        &mut self,
        name: &Str,
        old: Option<&Node>,
        new: Option<&Node>,
        now: Duration,
    ) {
        let (cause, moves_domains) = match (old, new) {
            (None, _) => ("NodeAdd", true),
            (_, None) => ("NodeDelete", true),
            (Some(old), Some(new)) if old.labels != new.labels => ("NodeUpdateNodeLabel", true),
            (Some(old), Some(new)) if old.taints != new.taints => ("NodeUpdateNodeTaint", true),
            (Some(old), Some(new)) if old.unschedulable != new.unschedulable => {
                ("NodeUpdateNodeTaint", false)
            }
            (Some(old), Some(new)) if old.allocatable != new.allocatable => {
                ("NodeUpdateNodeAllocatable", false)
            }
            _ => return,
        };
        self.wake_nominated(name, cause, now);
        let (state, judge) = (&self.state, &self.judge);
        self.queue.wake(PluginSet::ALL, cause, now, |pod, profile, rejected_by| {
            (moves_domains && rejected_by.intersects(RELATIONAL))
                || might_use(state, judge, profile, pod, rejected_by, name)
        });
    }

    /// `gone` no longer holds what it held on the node, as a resident or as a nominee.
    pub(super) fn wake_for_room(&mut self, node: &Str, gone: &Pod, now: Duration) {
        self.wake_nominated(node, "AssignedPodDelete", now);
        let (state, judge) = (&self.state, &self.judge);
        let repels = gone.pod_affinity.of_kind(TermKind::AntiAffinity).next().is_some();
        self.queue.wake(OCCUPANCY.or(RELATIONAL), "AssignedPodDelete", now, |pod, profile, rejected_by| {
            (rejected_by.intersects(RELATIONAL) && (repels || counts(state, pod, rejected_by, gone)))
                || (rejected_by.contains(VolumeRestrictions) && !gone.volumes.is_empty())
                || (rejected_by.intersects(OCCUPANCY)
                    && might_use(state, judge, profile, pod, rejected_by, node))
        });
    }

    pub(super) fn wake_for_arrival(&mut self, arrived: &Pod, now: Duration) {
        let state = &self.state;
        self.queue.wake(RELATIONAL, "AssignedPodAdd", now, |pod, _, rejected_by| {
            let could_gain = rejected_by.contains(PodTopologySpread) || pod.pod_affinity.companions.is_some();
            // A pod that an extender rejected names every plugin, and an arrival is no news to it.
            could_gain
                && (rejected_by != PluginSet::ALL
                    || !pod.spread.is_empty()
                    || pod.pod_affinity.companions.is_some())
                && counts(state, pod, rejected_by, arrived)
        });
    }

    pub(super) fn wake_budget_blocked(&mut self, now: Duration) {
        self.queue
            .wake(PluginSet::of(&[DefaultPreemption]), "PodDisruptionBudgetUpdate", now, |_, _, _| true);
    }

    /// Unless the change `may_free` something for anyone, it concerns only the users of the claim at `key`.
    pub(super) fn wake_for_object(&mut self, kind: Kind, key: &Key, may_free: bool, now: Duration) {
        let only = |plugin| PluginSet::of(&[plugin]);
        let (plugins, cause) = match kind {
            Kind::Node | Kind::Pod => return,
            Kind::PodDisruptionBudget => return self.wake_budget_blocked(now),
            Kind::Namespace => (only(InterPodAffinity), "NamespaceUpdate"),
            Kind::Service | Kind::ReplicationController | Kind::ReplicaSet | Kind::StatefulSet => {
                let is_defaulted =
                    |pod: &Pod, _, _| pod.spread.is_empty() && pod.key.namespace == key.namespace;
                return self.queue.wake(only(PodTopologySpread), "ServiceUpdate", now, is_defaulted);
            }
            Kind::PersistentVolume => (VOLUMES, "PersistentVolumeUpdate"),
            Kind::PersistentVolumeClaim => (VOLUMES, "PersistentVolumeClaimUpdate"),
            Kind::StorageClass => (VOLUMES, "StorageClassUpdate"),
            Kind::CSINode => (only(NodeVolumeLimits), "CSINodeUpdate"),
            Kind::VolumeAttachment => (only(NodeVolumeLimits), "VolumeAttachmentUpdate"),
            Kind::CSIDriver => (only(VolumeBinding), "CSIDriverUpdate"),
            Kind::CSIStorageCapacity => (only(VolumeBinding), "CSIStorageCapacityUpdate"),
            Kind::DeviceClass => (only(DynamicResources), "DeviceClassUpdate"),
            Kind::ResourceSlice => (only(DynamicResources), "ResourceSliceUpdate"),
            Kind::ResourceClaim => (only(DynamicResources), "ResourceClaimUpdate"),
        };
        let names_it = |claim: &PodDeviceClaim| matches!(claim, PodDeviceClaim::Named(n) | PodDeviceClaim::Generated(n) if *n == key.name);
        self.queue.wake(plugins, cause, now, |pod, _, rejected_by| {
            may_free
                || (kind != Kind::ResourceClaim && rejected_by.contains(NodeVolumeLimits))
                || (pod.key.namespace == key.namespace
                    && (pod.volume_claims().any(|(claim, _)| claim == *key)
                        || pod.device_claims.iter().any(names_it)))
        });
    }
}
