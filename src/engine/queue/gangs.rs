//! What the queue does for the members of gangs, whose place in line can change while they wait.

use std::sync::Arc;
use std::time::Duration;

use super::{Entry, Queue, Rank, Stage};
use crate::engine::Placement;
use crate::model::{Key, Pod};

impl Queue {
    /// Makes a change that may move the pod in line, and leaves it in its stage.
    pub(super) fn reorder(&mut self, key: &Key, change: impl FnOnce(&mut Entry)) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let lane = &mut self.lanes[entry.lane];
        let ready = match entry.stage {
            Stage::Active | Stage::Cleared => &mut lane.active,
            Stage::Woken => &mut lane.woken,
            Stage::Searching => &mut self.searching,
            _ => return change(entry),
        };
        let may_be_in_line = matches!(entry.stage, Stage::Active | Stage::Woken);
        if may_be_in_line && entry.is_in_line() {
            self.lines.remove(entry);
        } else {
            ready.remove(&entry.order());
        }
        change(entry);
        if may_be_in_line && entry.is_in_line() {
            self.lines.insert(entry);
        } else {
            ready.insert(entry.order(), key.clone());
        }
    }

    /// Takes a new version of a pod, which may have its gang's new priority. Returns whether the pod is in the queue.
    pub(in crate::engine) fn replace_pod(&mut self, pod: &Arc<Pod>) -> bool {
        let Some(entry) = self.entries.get_mut(&pod.key) else { return false };
        if entry.pod.priority == pod.priority {
            entry.pod = Arc::clone(pod);
        } else {
            self.reorder(&pod.key, |entry| entry.pod = Arc::clone(pod));
        }
        true
    }

    pub(in crate::engine) fn set_rank(&mut self, key: &Key, rank: Rank) {
        self.reorder(key, |entry| entry.rank = rank);
    }

    /// The pod takes part in an attempt that began with the turn of another member of its gang.
    pub(in crate::engine) fn count_attempt(&mut self, key: &Key, now: Duration) {
        let Some(entry) = self.entries.get_mut(key).filter(|entry| entry.stage != Stage::Trying) else {
            return;
        };
        if entry.attempts == 0 {
            entry.first_attempt_at = now;
        }
        entry.attempts = entry.attempts.saturating_add(1);
        entry.changes_seen = self.changes;
    }

    /// Puts a placement in line for its binding.
    pub(in crate::engine) fn clear_for_binding(&mut self, placement: Placement) {
        self.take_out(&placement.pod.key, Stage::Cleared);
        self.cleared.insert(placement.pod.key.clone(), placement);
    }

    /// The placement of a pod that was in [`Stage::Cleared`].
    #[inline]
    pub(in crate::engine) fn take_cleared(&mut self, key: &Key) -> Option<Placement> {
        if self.cleared.is_empty() { None } else { self.cleared.remove(key) }
    }

    pub(in crate::engine) fn take_all_cleared(&mut self) -> Vec<Placement> {
        let mut placements: Vec<_> = std::mem::take(&mut self.cleared).into_values().collect();
        placements.sort_by_key(|placement| placement.id);
        placements
    }
}
