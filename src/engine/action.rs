//! What the engine asks its caller to do, and what the caller reports back.

use std::sync::Arc;
use std::time::Duration;

use super::Candidate;
use crate::model::{DeviceClaim, Object, Pod, Str};
use crate::plugins::dynamic_resources::DevicePlan;
use crate::plugins::volume_binding::VolumePlan;

pub const UNSCHEDULABLE: &str = "Unschedulable";
pub const SCHEDULER_ERROR: &str = "SchedulerError";

/// A pod that has been assumed onto a node.
#[derive(Clone, Debug)]
pub struct Placement {
    pub pod: Arc<Pod>,
    pub node: Str,
    pub profile: usize,
    pub volumes: VolumePlan,
    pub devices: Vec<DevicePlan>,
    pub attempts: u32,
    pub first_attempt_at: Duration,
    pub decided_at: Duration,
}

/// What a pending pod's status should say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodStatus {
    pub reason: Str,
    pub message: String,
    pub generation: i64,
    pub nominated_node: Option<Str>,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Write the claims, then report `Written` for each reply and `Prepared`.
    Prepare(Placement),
    /// Report `BindFailed` only once it is certain that the binding did not and will not land.
    Bind(Placement),
    /// The node no longer fits the pod, so a binding that has not been sent should fail instead.
    Recall(Arc<Pod>),
    /// Take the pod out of its device claims' `reservedFor`.
    Release(Placement),
    Deallocate {
        claim: Arc<DeviceClaim>,
        pod: Arc<Pod>,
    },
    /// Replaces any earlier one for the same pod.
    SetStatus {
        pod: Arc<Pod>,
        status: PodStatus,
    },
    /// A FailedScheduling Event.
    Failed {
        pod: Arc<Pod>,
        profile: usize,
        message: String,
    },
    /// Report `Evicted` when every call has ended.
    Evict {
        preemptor: Arc<Pod>,
        profile: usize,
        node: Str,
        victims: Vec<Arc<Pod>>,
    },
    /// Ask the extenders, then report `Advised`.
    Consult {
        pod: Arc<Pod>,
        question: Question,
    },
    /// An attempt that had been waiting for extenders has ended.
    Attempted(Attempt),
    /// A node that holds one of our pods has been given more than it has.
    Overcommitted {
        pod: Arc<Pod>,
        profile: usize,
        node: Str,
        resource: Str,
    },
}

#[derive(Clone, Debug)]
pub enum Question {
    Nodes(Vec<Str>),
    /// With the advice so far, which the reply must carry on.
    Victims(Vec<Candidate>, Advice),
}

/// What the extenders said. A part is `None` if they have not been asked.
#[derive(Clone, Debug, Default)]
pub struct Advice {
    pub nodes: Option<NodeAdvice>,
    pub victims: Option<Vec<VictimAdvice>>,
}

#[derive(Clone, Debug, Default)]
pub struct NodeAdvice {
    /// Each node that passed, with what to add to its total.
    pub passed: Vec<(Str, i64)>,
    /// Each node that failed, the reason, and whether preemption cannot help.
    pub failed: Vec<(Str, Str, bool)>,
}

#[derive(Clone, Debug)]
pub struct VictimAdvice {
    pub node: Str,
    pub uids: Vec<Str>,
    pub violations: usize,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    /// The API server's reply to a write, which may arrive before the watch shows it.
    Written(Object),
    Prepared {
        pod: Arc<Pod>,
        result: Result<(), String>,
    },
    BindFailed {
        placement: Placement,
        cause: String,
    },
    /// `spared` lists the victims whose deletion failed.
    Evicted {
        preemptor: Arc<Pod>,
        spared: Vec<Arc<Pod>>,
    },
    Advised {
        pod: Arc<Pod>,
        advice: Result<Advice, String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptResult {
    Assumed,
    Unschedulable,
    Error,
    /// Dropped, or waiting for an extender.
    Undecided,
}

#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub profile: usize,
    pub result: AttemptResult,
    pub tried_preemption: bool,
}
