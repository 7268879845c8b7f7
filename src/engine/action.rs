//! What the engine asks its caller to do, and what the caller reports back.

use std::sync::Arc;
use std::time::Duration;

use super::{Answer, DeviceWait, PodStatus, Question};
use crate::model::{DeviceClaim, GroupStatus, Object, Pod, PodGroup, QueueStatus, Str, TeamQueue};
use crate::plugins::dynamic_resources::DevicePlan;
use crate::plugins::volume_binding::VolumePlan;

/// A pod that has been assumed onto a node: it counts there although the API server does not yet show it there.
#[derive(Clone, Debug)]
pub struct Placement {
    /// Tells this placement from an earlier one of the same pod, whose outcome may still be on its way.
    pub id: u64,
    pub pod: Arc<Pod>,
    pub node: Str,
    pub profile: usize,
    pub volumes: VolumePlan,
    pub devices: Vec<DevicePlan>,
    pub attempts: u32,
    pub first_attempt_at: Duration,
    pub decided_at: Duration,
}

impl Placement {
    /// Whether a volume or a claim must be written before the pod is bound.
    pub(super) fn needs_preparing(&self) -> bool {
        !self.devices.is_empty() || self.volumes.claims().next().is_some()
    }
}

/// Something that the caller must do to the cluster. Most are answered with an [`Outcome`].
#[derive(Clone, Debug)]
pub enum Action {
    /// Write the claims, report `Written` for each reply, and then report `Prepared`.
    Prepare(Placement),
    /// Count an attempt as an error, because its claims could not be written or never became ready.
    Unprepared(Placement),
    /// Send the Binding, and report `Bound`. Report `BindFailed` only once it is certain that the binding has not
    /// landed and never will.
    Bind(Placement),
    /// The node no longer fits the pod, so a binding that has not been sent should fail instead.
    Recall(Arc<Pod>),
    /// Record that the pod waits for its devices to meet their binding conditions.
    AwaitingDevices(Placement),
    /// Count such a wait, which has now ended.
    DevicesAwaited(DeviceWait),
    /// Take the pod out of its device claims' `reservedFor`, and delete the claim that was made for it, if any.
    Release(Placement),
    /// Clear a claim's allocation, because it ties the pod to nodes where the pod cannot run. A claim that
    /// was made for the pod's extended resources is deleted instead.
    Deallocate { claim: Arc<DeviceClaim>, pod: Arc<Pod> },
    /// Write the pod's condition and nomination. It replaces any earlier one for the same pod.
    SetStatus { pod: Arc<Pod>, status: PodStatus },
    /// Record a FailedScheduling Event.
    Failed { pod: Arc<Pod>, profile: usize, message: String },
    /// Warn that the pod names a gang which cannot exist, so that it is scheduled alone.
    Ungrouped { pod: Arc<Pod>, profile: usize, message: String },
    /// Write the group's status. It replaces any earlier one for the same group.
    SetGroupStatus { group: Arc<PodGroup>, status: GroupStatus },
    /// Write the queue's status. It replaces any earlier one for the same queue.
    SetQueueStatus { queue: Arc<TeamQueue>, status: QueueStatus },
    /// Delete the victims, and report `Evicted` when every call has ended.
    Evict { preemptor: Arc<Pod>, profile: usize, node: Str, victims: Vec<Arc<Pod>> },
    /// These victims are terminating already, so there is nothing to write. A simulation can let them go at once.
    Await { preemptor: Arc<Pod>, victims: Vec<Arc<Pod>> },
    /// Record that a victim lost its node to the preemptor before it was bound. It is not deleted.
    Displaced { victim: Arc<Pod>, preemptor: Arc<Pod>, profile: usize, node: Str },
    /// Ask the extenders, and report `Advised`.
    Consult { pod: Arc<Pod>, question: Question },
    /// Count an attempt that had been waiting for extenders, and has now ended.
    Attempted(Attempt),
    /// Warn that a node which holds one of our pods has been given more than it has.
    Overcommitted { pod: Arc<Pod>, profile: usize, node: Str, resource: Str },
}

/// What came of an [`Action`].
#[derive(Clone, Debug)]
pub enum Outcome {
    /// The API server's reply to a write, which may arrive before the watch shows it.
    Written(Object),
    /// The writes of a `Prepare` have ended. Those of one pod must be reported in the order of their actions.
    Prepared {
        pod: Arc<Pod>,
        result: Result<(), String>,
    },
    /// A call to the extender that binds has ended, whatever came of it, so it can take another pod.
    BinderFreed {
        pod: Arc<Pod>,
    },
    /// The pod of the placement with this id has been bound, by us or by someone else, or has been deleted.
    Bound {
        pod: Arc<Pod>,
        placement: u64,
    },
    BindFailed {
        placement: Placement,
        cause: String,
    },
    /// `spared` lists the victims whose deletion failed or was called off, and `deleted` the others.
    Evicted {
        preemptor: Arc<Pod>,
        deleted: Vec<Arc<Pod>>,
        spared: Vec<Arc<Pod>>,
    },
    Advised {
        pod: Arc<Pod>,
        answer: Result<Answer, String>,
    },
}

/// How an attempt ended, as metrics count it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptResult {
    Assumed,
    Unschedulable,
    Error,
    /// The pod was dropped or gated, or its attempt goes on later.
    Undecided,
}

/// One attempt to schedule a pod, for the metrics.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub profile: usize,
    pub result: AttemptResult,
    pub tried_preemption: bool,
}
