//! From a committed placement to its binding, and back to the queue if that fails.

use std::sync::Arc;
use std::time::Duration;

use super::queue::{Errand, Stage};
use super::{Action, Engine, Placement};
use crate::model::{Key, Pod};
use crate::plugins::Reads;
use crate::state::Slot;

impl Engine {
    /// Asks for the pod's claims to be written, or for its Binding if it has none to write.
    pub(super) fn begin_binding(&mut self, placement: Placement, now: Duration) {
        if let Some(entry) = self.queue.get_mut(&placement.pod.key) {
            entry.placement = placement.id;
            entry.is_node_disturbed = false;
            entry.advice = None;
            if let Some(reported) = &mut entry.reported {
                reported.may_be_dropped = true;
            }
        }
        if placement.needs_preparing() {
            self.report_destination(&placement);
            self.begin_preparing(placement);
        } else {
            self.send_binding(placement, now);
        }
    }

    pub(super) fn send_binding(&mut self, placement: Placement, now: Duration) {
        let Some(placement) = self.hold_for_gang(placement, now) else { return };
        let pod = &placement.pod;
        self.queue.take_out(&pod.key, Stage::Binding);
        let extenders = &self.config().document.extenders;
        if extenders.iter().any(|extender| !extender.bind_verb.is_empty() && extender.wants(pod)) {
            self.queue.begin_call(&pod.key, Errand::Bind, now);
        }
        self.actions.push(Action::Bind(placement));
    }

    /// Whether the pod is in that stage of the placement with that id. It may since have been deleted, or bound
    /// by someone else. After a restore of etcd it may even have come back, and been placed again.
    pub(super) fn is_at(&self, pod: &Pod, placement: u64, stage: Stage) -> bool {
        self.queue.entry_of(pod).is_some_and(|entry| entry.placement == placement && entry.stage == stage)
    }

    pub(super) fn free_binder(&mut self, pod: &Pod, now: Duration) {
        if self.queue.is_in(pod, Stage::Binding) {
            self.queue.end_call(&pod.key, now);
        }
    }

    /// The pod stays assumed until the watch shows what became of it.
    pub(super) fn finish_binding(&mut self, pod: &Pod, placement: u64, now: Duration) {
        if self.is_at(pod, placement, Stage::Binding) {
            self.queue.end_call(&pod.key, now);
            self.queue.take_out(&pod.key, Stage::Bound);
        }
    }

    pub(super) fn fail_binding(&mut self, placement: &Placement, cause: String, now: Duration) {
        if self.is_at(&placement.pod, placement.id, Stage::Binding) {
            self.queue.end_call(&placement.pod.key, now);
            self.unassume(&placement.pod.key, cause, now);
        }
        self.release_devices(placement);
    }

    /// Takes an assumed pod off its node, and sends it back to the queue with an error.
    pub(super) fn unassume(&mut self, key: &Key, cause: String, now: Duration) {
        let Some(record) = self.state.pods().get(key).cloned() else { return };
        let Some(slot) = record.slot else { return };
        let node = self.state.nodes.name(slot).clone();
        self.state.set_pod(&record.pod, None);
        self.recount(&record.pod, now);
        self.wake_for_room(&node, &record.pod, now);
        self.fail_with_error(&record.pod, cause, now);
        self.note_room_for_gangs(now);
        self.note_failed_placement(&record.pod, &node, now);
    }

    /// A placement has come to nothing, so its claims should stop naming the pod, unless the pod has a node now.
    pub(super) fn release_devices(&mut self, placement: &Placement) {
        let record = self.state.pods().get(&placement.pod.key);
        let has_node =
            record.is_some_and(|record| record.pod.uid == placement.pod.uid && record.slot.is_some());
        if !placement.devices.is_empty() && !has_node {
            self.actions.push(Action::Release(placement.clone()));
        }
    }

    /// The node has changed, or has taken a pod that we did not send there. Bindings to it may still be waiting
    /// for a rate limit or a retry, so those that no longer fit are called back. Pods whose claims are still being
    /// prepared are checked when that is done.
    pub(super) fn recall_misfits(&mut self, slot: Slot) {
        if self.queue.in_flight() == 0 {
            return;
        }
        let residents = self.state.nodes.residents(slot).iter().map(|resident| &resident.pod);
        let assumed: Vec<_> = residents.filter(|pod| pod.node_name.is_none()).cloned().collect();
        for pod in assumed {
            if let Some(entry) = self.queue.get_mut(&pod.key) {
                entry.is_node_disturbed = true;
            }
            if self.queue.is_in(&pod, Stage::Binding) && !self.still_fits(&pod.key) {
                self.actions.push(Action::Recall(pod));
            }
        }
    }

    /// Whether an assumed pod still fits its node, which may since have been tainted, or filled by another scheduler.
    pub(super) fn still_fits(&mut self, key: &Key) -> bool {
        let Some(entry) = self.queue.get(key) else { return false };
        if !entry.is_node_disturbed {
            return true;
        }
        let (pod, profile) = (Arc::clone(&entry.pod), entry.profile);
        let slot = self.state.pods().get(key).and_then(|record| record.slot);
        let Some(slot) = slot.filter(|slot| self.state.nodes.live().contains(*slot)) else { return false };
        let Some(lifted) = self.state.lift(key) else { return false };
        let fits = self.judge.with_filters(&mut self.state, profile, &pod, |filters| {
            filters
                .iter()
                .all(|(plugin, filter)| plugin.reads(Reads::Arrangement) || filter.still_admits(slot))
        });
        self.state.put_back(lifted);
        fits == Ok(true)
    }
}
