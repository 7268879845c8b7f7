//! Preemption by priority, in a cluster that has queues.
//!
//! Priority counts only within one queue. Between queues, room changes hands only by reclaim, or else one team could
//! take everything by raising its priorities, and the other would take it back without end.

use super::{ByPriority, EvictionPolicy, Harm};
use crate::model::Pod;
use crate::plugins::node_resources::Needs;
use crate::state::{Resident, Slot, State};

/// The policy while any Queue exists. It allows no eviction that [`ByPriority`] forbids, so that one's bounds hold.
#[derive(Debug)]
pub(crate) struct WithinQueues;

impl WithinQueues {
    /// Whether the pod is outside the queues and only fills idle room, as an autoscaler's placeholders do.
    ///
    /// Such pods give way to the queues, and the queues give way to all other outsiders. No pod is on both sides, so
    /// evictions cannot go round in a circle.
    pub fn is_expendable(pod: &Pod) -> bool {
        pod.queue.is_none() && pod.priority < 0
    }
}

/// Whether the pod may use room that is held for a starving job, although it could not evict that job.
fn cannot_delay(pod: &Pod, stand_in: &Pod) -> bool {
    let is_the_job = (&pod.key.namespace, &pod.uid) == (&stand_in.key.namespace, &stand_in.uid)
        || (pod.gang.is_some() && pod.gang_id() == stand_in.gang_id());
    let ends_in_time =
        pod.deadline_seconds().zip(stand_in.deadline_seconds()).is_some_and(|(own, longest)| own <= longest);
    let can_be_evicted = !stand_in.never_preempts && outranks(stand_in, pod);
    is_the_job || pod.is_infrastructure() || ends_in_time || can_be_evicted
}

fn outranks(preemptor: &Pod, other: &Pod) -> bool {
    other.priority < preemptor.priority
        && match (&preemptor.queue, &other.queue) {
            (Some(own), Some(theirs)) => own == theirs,
            (Some(_), None) => WithinQueues::is_expendable(other),
            (None, Some(_)) => !WithinQueues::is_expendable(preemptor),
            (None, None) => true,
        }
}

impl EvictionPolicy for WithinQueues {
    fn may_evict(&self, preemptor: &Pod, other: &Pod) -> bool {
        outranks(preemptor, other) || (other.is_hold() && cannot_delay(preemptor, other))
    }

    fn may_evict_among(&self, preemptor: &Pod, residents: &[Resident]) -> bool {
        let mut lesser = residents.iter().rev().take_while(|other| other.priority < preemptor.priority);
        lesser.any(|other| outranks(preemptor, &other.pod))
    }

    fn may_evict_anywhere(&self, preemptor: &Pod, state: &State) -> bool {
        ByPriority.may_evict_anywhere(preemptor, state)
    }

    fn least_harm(
        &self,
        preemptor: &Pod,
        needs: &Needs<'_>,
        slot: Slot,
        residents: &[Resident],
    ) -> Option<Harm> {
        ByPriority.least_harm(preemptor, needs, slot, residents)
    }
}
