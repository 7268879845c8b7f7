//! Tells the parked pods of changes. The plugins that refused a pod decide whether a change can help it.

use std::time::Duration;

use super::Engine;
use crate::model::{Key, Kind, Node, Pod, Str};
use crate::plugins::{Audience, Event, ObjectChange, Waiter};

/// The event under which metrics count the pods that a change to this kind wakes.
fn cause_of(kind: Kind) -> &'static str {
    match kind {
        Kind::Node => "NodeUpdate",
        Kind::Pod => "AssignedPodUpdate",
        Kind::Namespace => "NamespaceUpdate",
        Kind::Service | Kind::ReplicationController | Kind::ReplicaSet | Kind::StatefulSet => "ServiceUpdate",
        Kind::PodDisruptionBudget => "PodDisruptionBudgetUpdate",
        Kind::PersistentVolume => "PersistentVolumeUpdate",
        Kind::PersistentVolumeClaim => "PersistentVolumeClaimUpdate",
        Kind::StorageClass => "StorageClassUpdate",
        Kind::CSINode => "CSINodeUpdate",
        Kind::VolumeAttachment => "VolumeAttachmentUpdate",
        Kind::CSIDriver => "CSIDriverUpdate",
        Kind::CSIStorageCapacity => "CSIStorageCapacityUpdate",
        Kind::DeviceClass => "DeviceClassUpdate",
        Kind::DeviceTaintRule => "DeviceTaintRuleUpdate",
        Kind::ResourceSlice => "ResourceSliceUpdate",
        Kind::ResourceClaim => "ResourceClaimUpdate",
        Kind::PodGroup | Kind::CoschedulingPodGroup | Kind::VolcanoPodGroup => "PodGroupUpdate",
        Kind::Queue => super::shares::QUEUE_CHANGED,
        Kind::PriorityClass | Kind::FinishedPod => "PodGroupUpdate",
    }
}

impl Engine {
    /// `cause` is the name under which metrics count the pods that wake.
    fn wake(&mut self, event: Event<'_>, cause: &'static str, now: Duration) {
        let (state, judge) = (&self.state, &self.judge);
        self.queue.wake(event.listeners(), cause, now, |pod, profile, rejected_by| {
            let profile = &judge.config.profiles[profile];
            Waiter::new(state, profile, pod, rejected_by, judge.options.eviction_policy).is_helped_by(&event)
        });
    }

    /// A pod that is nominated for a node is tried again after any change there, whoever refused it.
    fn wake_nominated(&mut self, node: &Str, cause: &'static str, now: Duration) {
        for pod in self.state.nominations.on(node) {
            self.queue.wake_pod(&pod.key, cause, now);
        }
    }

    pub(super) fn wake_for_node(
        &mut self,
        node: &Str,
        old: Option<&Node>,
        new: Option<&Node>,
        now: Duration,
    ) {
        let (anywhere, here) = (Event::DomainsChanged { node }, Event::NodeChanged { node });
        let (event, cause) = match (old, new) {
            (None, _) => (anywhere, "NodeAdd"),
            (_, None) => (anywhere, "NodeDelete"),
            (Some(old), Some(new)) if old.labels != new.labels => (anywhere, "NodeUpdateNodeLabel"),
            (Some(old), Some(new)) if old.taints != new.taints => (anywhere, "NodeUpdateNodeTaint"),
            (Some(old), Some(new)) if old.unschedulable != new.unschedulable => (here, "NodeUpdateNodeTaint"),
            (Some(old), Some(new)) if old.allocatable != new.allocatable => {
                (here, "NodeUpdateNodeAllocatable")
            }
            (Some(old), Some(new)) if old.declared_features != new.declared_features => {
                (here, "NodeUpdateNodeDeclaredFeature")
            }
            // No filter reads the rest, such as a node's images.
            (Some(_), Some(_)) => return,
        };
        self.wake_nominated(node, cause, now);
        self.wake(event, cause, now);
    }

    /// `gone` no longer holds what it held on the node, as a resident or as a nominee.
    pub(super) fn wake_for_room(&mut self, node: &Str, gone: &Pod, now: Duration) {
        self.wake_nominated(node, "AssignedPodDelete", now);
        self.wake(Event::PodLeft { node, pod: gone }, "AssignedPodDelete", now);
    }

    pub(super) fn wake_for_arrival(&mut self, arrived: &Pod, now: Duration) {
        self.wake(Event::PodArrived { pod: arrived }, "AssignedPodAdd", now);
    }

    /// Some disruption budget may allow more than it did.
    pub(super) fn wake_budget_blocked(&mut self, now: Duration) {
        self.wake_for_object(Kind::PodDisruptionBudget, &Key::default(), Audience::Everyone, now);
    }

    pub(super) fn wake_for_object(&mut self, kind: Kind, key: &Key, audience: Audience, now: Duration) {
        self.wake(Event::Object(ObjectChange { kind, key, audience }), cause_of(kind), now);
    }
}
