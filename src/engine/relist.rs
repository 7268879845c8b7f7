//! Reconciles the replies to our writes with what watches and lists show.
//!
//! A reply usually arrives before the watch shows the write, and the watch's older events must not then wind the
//! object back. But if etcd is restored from a backup, the write may be lost, and the watch will never show it.
//! A list that was asked for after the reply tells the two apart, because it shows every write that still stands.

use std::sync::Arc;
use std::time::Duration;

use super::queue::Stage;
use super::{Action, Engine, PodStatus};
use crate::model::{Change, Key, Kind, Object, Pod, Set};

/// Our writes that the API server has answered, and that no watch or list has shown yet.
#[derive(Default)]
pub(super) struct Unseen {
    /// The volumes and claims whose stored version came from a reply.
    objects: Set<(Kind, Key)>,
    /// The claims that we are creating, which no watch or list has shown yet.
    creating: Set<Key>,
    /// Those of them that a reply has put in the state since the current list of claims was asked for.
    created: Set<Key>,
    /// The pods, with their placements, that were bound before the current list of pods was asked for.
    bindings: Vec<(Arc<Pod>, u64)>,
    /// The victims that were deleted before then.
    victims: Vec<Arc<Pod>>,
}

impl Unseen {
    pub fn forget(&mut self, kind: Kind, key: &Key) {
        if !self.objects.is_empty() {
            self.objects.remove(&(kind, key.clone()));
        }
        self.note_shown(kind, key);
    }

    pub fn begin_creating(&mut self, claim: &Key) {
        self.creating.insert(claim.clone());
    }

    pub fn end_creating(&mut self, claim: &Key) {
        self.creating.remove(claim);
    }

    fn note_shown(&mut self, kind: Kind, key: &Key) {
        if kind == Kind::ResourceClaim {
            self.creating.remove(key);
            self.created.remove(key);
        }
    }
}

impl Engine {
    /// Takes the API server's reply to a write or a read of ours.
    pub(super) fn take_reply(&mut self, object: Object, now: Duration) {
        let (kind, key) = object.id();
        // An object that is not stored has been deleted meanwhile, and must not come back, unless it is one that
        // we have only just created.
        let is_new = kind == Kind::ResourceClaim && self.unseen.creating.contains(&key);
        if is_new {
            self.unseen.created.insert(key.clone());
        }
        if self.state.holds_newer(&object).map_or(is_new, |holds_newer| !holds_newer) {
            self.unseen.objects.insert((kind, key.clone()));
            self.set_object(kind, key, Some(object), now);
        }
    }

    /// Whether a watch or a list is only now catching up with a reply that is already stored.
    pub(super) fn is_behind_our_write(&mut self, object: &Object) -> bool {
        let id = object.id();
        self.unseen.note_shown(id.0, &id.1);
        if !self.unseen.objects.contains(&id) {
            return false;
        }
        let is_behind = self.state.holds_newer(object) == Some(true);
        if !is_behind {
            self.unseen.objects.remove(&id);
        }
        is_behind
    }

    /// The list that follows has the last word on every write that has been answered so far.
    pub(super) fn begin_relist(&mut self, kind: Kind) {
        self.unseen.objects.retain(|(other, _)| *other != kind);
        if kind == Kind::ResourceClaim {
            self.unseen.created.clear();
        }
        if kind == Kind::Pod {
            let bound = self.queue.entries().filter(|entry| entry.stage == Stage::Bound);
            self.unseen.bindings = bound.map(|entry| (Arc::clone(&entry.pod), entry.placement)).collect();
            let victims = self.state.evictions.confirmed().filter_map(|key| self.state.pods().get(key));
            self.unseen.victims = victims.map(|record| Arc::clone(&record.pod)).collect();
        }
    }

    pub(super) fn finish_relist(&mut self, kind: Kind, kept: &Set<Key>, now: Duration) {
        for key in self.state.keys(kind) {
            // A claim that was created after the list was asked for may be missing from it, and still holds devices.
            let is_newer = kind == Kind::ResourceClaim && self.unseen.created.contains(&key);
            if !kept.contains(&key) && !is_newer {
                self.apply(Change::Remove(kind, key), now);
            }
        }
        if kind == Kind::Pod {
            self.redo_lost_statuses();
            self.forget_lost_bindings(now);
            self.forget_lost_evictions(now);
        }
    }

    /// A status that is only on its way is asked for twice, which does no harm.
    fn redo_lost_statuses(&mut self) {
        for entry in self.queue.entries() {
            if let Some(reported) = &entry.reported
                && !reported.may_be_dropped
                && reported.status != PodStatus::shown_by(&entry.pod)
            {
                self.actions
                    .push(Action::SetStatus { pod: Arc::clone(&entry.pod), status: reported.status.clone() });
            }
        }
    }

    fn forget_lost_bindings(&mut self, now: Duration) {
        for (pod, placement) in std::mem::take(&mut self.unseen.bindings) {
            if self.is_at(&pod, placement, Stage::Bound) {
                self.unassume(&pod.key, "the API server has lost the pod's binding".into(), now);
            }
        }
    }

    fn forget_lost_evictions(&mut self, now: Duration) {
        let mut victims = std::mem::take(&mut self.unseen.victims);
        victims.retain(|victim| {
            let listed = self.state.pods().get(&victim.key);
            listed.is_some_and(|record| record.pod.uid == victim.uid && !record.pod.is_terminating)
        });
        self.spare(&victims, now);
    }
}
