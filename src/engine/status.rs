//! Keeps a pending pod's condition and nomination in line with what the engine has decided.

use std::sync::Arc;

use super::{Action, Engine, Placement};
use crate::model::{Gate, Key, Pod, Str};

/// The reason in the condition of a pod that fits nowhere. Autoscalers look for it.
pub(super) const UNSCHEDULABLE: &str = "Unschedulable";
/// The reason in the condition of a pod whose attempt or binding met an error.
pub(super) const SCHEDULER_ERROR: &str = "SchedulerError";

/// What a pending pod's status should say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodStatus {
    pub reason: Str,
    pub message: String,
    pub generation: i64,
    pub nominated_node: Option<Str>,
}

/// The status last asked for. The watch may not show it yet, so it is what a new status is compared with.
pub(super) struct Reported {
    pub status: PodStatus,
    /// The writer drops an unwritten status when the pod is placed. If the binding then fails, the same status
    /// must be written again.
    pub may_be_dropped: bool,
}

impl PodStatus {
    /// What the pod's status says, as far as the watch has shown.
    pub(super) fn shown_by(pod: &Pod) -> Self {
        let condition = pod.pending.as_ref().and_then(|pending| pending.condition.as_ref());
        let condition =
            condition.filter(|condition| condition.status == "False").cloned().unwrap_or_default();
        Self {
            reason: condition.reason,
            message: condition.message,
            generation: condition.observed_generation,
            nominated_node: pod.nominated_node().cloned(),
        }
    }
}

impl Engine {
    /// Reports a failed attempt in an Event and in the pod's status.
    pub(super) fn report_failure(&mut self, key: &Key, reason: &'static str, message: String) {
        let Some(entry) = self.queue.get(key) else { return };
        let pod = Arc::clone(&entry.pod);
        let generation = pod.pending.as_ref().map_or(0, |pending| pending.generation);
        self.actions.push(Action::Failed { pod, profile: entry.profile, message: message.clone() });
        self.report(key, PodStatus { reason: reason.into(), message, generation, nominated_node: None });
    }

    /// Reports a change of nomination, and leaves the condition as it is.
    pub(super) fn report_nomination(&mut self, key: &Key) {
        let Some(entry) = self.queue.get(key) else { return };
        let status = match &entry.reported {
            Some(reported) => reported.status.clone(),
            None => PodStatus::shown_by(&entry.pod),
        };
        self.report(key, status);
    }

    /// Shows the chosen node as the pod's nomination while its claims are prepared, which can take minutes. An
    /// autoscaler then knows that the node is needed, and a new leader that the pod should go there.
    pub(super) fn report_destination(&mut self, placement: &Placement) {
        if !self.state.features.gates.is_on(Gate::NominatedNodeNameForExpectation) {
            return;
        }
        let Some(entry) = self.queue.get_mut(&placement.pod.key) else { return };
        // With no reason, the write leaves the pod's condition as it is.
        let status = PodStatus { nominated_node: Some(placement.node.clone()), ..PodStatus::default() };
        // A preemptor usually shows the node already, unless a change to that is still on its way.
        let is_shown = entry.pod.nominated_node() == Some(&placement.node)
            && entry.reported.as_ref().is_none_or(|last| last.status.nominated_node == status.nominated_node);
        if !is_shown {
            self.actions.push(Action::SetStatus { pod: Arc::clone(&entry.pod), status: status.clone() });
        }
        entry.reported = Some(Box::new(Reported { status, may_be_dropped: true }));
    }

    /// Adds the current nomination to the status, and asks for it to be written unless it already has been.
    fn report(&mut self, key: &Key, mut status: PodStatus) {
        let Some(entry) = self.queue.get_mut(key) else { return };
        status.nominated_node = self.state.nominations.node_of(key).cloned();
        let is_written = match &entry.reported {
            Some(reported) => reported.status == status && !reported.may_be_dropped,
            None => PodStatus::shown_by(&entry.pod) == status,
        };
        if !is_written {
            self.actions.push(Action::SetStatus { pod: Arc::clone(&entry.pod), status: status.clone() });
        }
        entry.reported = Some(Box::new(Reported { status, may_be_dropped: false }));
    }
}
