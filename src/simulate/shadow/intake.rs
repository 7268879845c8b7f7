//! Takes each change into the engine, the archive and the history, and notices the decisions among them.

use std::sync::Arc;
use std::time::Duration;

use super::archive::Version;
use super::history::{Motion, Subject};
use super::waiter::{Room, Waiter};
use super::{Shadow, Sight};
use crate::model::{Change, Key, Kind, Node, Object, Pod, Str};

impl Shadow {
    /// Takes one change. For an upsert, `json` is the object as the API server sent it.
    pub fn apply(&mut self, change: Change, json: &str, now: Duration) {
        match change {
            Change::Upsert(Object::Pod(pod)) if pod.is_finished => {
                self.remove(Kind::Pod, pod.key.clone(), now);
                self.engine.apply(Change::Upsert(Object::Pod(pod)), now);
            }
            Change::Upsert(object) => self.upsert(object, json, now),
            Change::Remove(kind, key) => self.remove(kind, key, now),
            Change::Retain(kind, listed) => {
                for key in self.archive.missing_from(kind, &listed) {
                    self.remove(kind, key, now);
                }
                self.engine.apply(Change::Retain(kind, listed), now);
            }
            Change::Relist(_) => self.engine.apply(change, now),
        }
    }

    pub(super) fn stored_pod(&self, key: &Key) -> Option<Arc<Pod>> {
        self.engine.state().pods().get(key).map(|record| Arc::clone(&record.pod))
    }

    fn upsert(&mut self, object: Object, json: &str, now: Duration) {
        let (kind, key) = object.id();
        // Most updates are of statuses that scheduling does not read, and stripping them would be the main cost.
        let is_news = match &object {
            Object::Pod(pod) => self.follow_pod(pod, now),
            Object::Node(node) => self.follow_node(&node.name, Some(node), now),
            _ => {
                self.follow_object(kind, &key, Some(&object), now);
                true
            }
        };
        if is_news {
            self.apply_to_engine(Change::Upsert(object), &key, now);
            self.archive.store(kind, key, json);
        }
    }

    fn remove(&mut self, kind: Kind, key: Key, now: Duration) {
        match kind {
            Kind::Pod => self.stored_pod(&key).iter().for_each(|pod| self.follow_departure(pod, now)),
            Kind::Node => _ = self.follow_node(&key.name, None, now),
            _ => self.follow_object(kind, &key, None, now),
        }
        self.apply_to_engine(Change::Remove(kind, key.clone()), &key, now);
        self.archive.set(kind, key, None);
    }

    fn apply_to_engine(&mut self, change: Change, key: &Key, now: Duration) {
        let before = self.engine.state().groupings.version();
        self.engine.apply(change, now);
        if self.engine.state().groupings.version() != before {
            self.note_change(Subject::Groupings(key.namespace.clone()), now);
        }
    }

    /// What the first lists hold is not news.
    fn note_change(&mut self, subject: Subject, now: Duration) {
        if self.sight != Sight::Starting {
            self.history.note_change(subject, now);
        }
    }

    fn note_move(&mut self, pod: &Arc<Pod>, node: Option<&Str>, motion: Motion, now: Duration) {
        if self.sight != Sight::Starting {
            self.history.note_move(pod, node, motion, now);
        }
    }

    /// Runs while the engine still has the pod's former version. Returns whether the two differ.
    fn follow_pod(&mut self, pod: &Arc<Pod>, now: Duration) -> bool {
        let Some(old) = self.stored_pod(&pod.key) else {
            self.follow_arrival(pod, now);
            return true;
        };
        if old == *pod {
            return false;
        }
        match (&old.node_name, &pod.node_name) {
            (None, None) if old.uid == pod.uid => self.follow_waiter(&old, pod, now),
            (None, Some(node)) if old.uid == pod.uid => self.follow_binding(&old, node, now),
            (Some(_), Some(node)) if old.uid == pod.uid => self.follow_resident(&old, pod, node, now),
            // A relist or a restore of etcd has put another pod under the same name.
            _ => {
                self.remove(Kind::Pod, pod.key.clone(), now);
                self.follow_arrival(pod, now);
            }
        }
        true
    }

    fn follow_arrival(&mut self, pod: &Arc<Pod>, now: Duration) {
        match &pod.node_name {
            None => _ = self.waiting.insert(pod.key.clone(), Waiter::new(pod, self.history.moment(now))),
            Some(node) => {
                self.note_move(pod, Some(node), Motion::Changed, now);
                if self.judges(pod) {
                    self.count_unseen_binding(pod);
                }
            }
        }
    }

    fn follow_waiter(&mut self, old: &Pod, pod: &Arc<Pod>, now: Duration) {
        let Some(waiter) = self.waiting.get_mut(&pod.key) else { return };
        waiter.pod = Arc::clone(pod);
        if let Some(node) = pod.nominated_node().filter(|node| Some(*node) != old.nominated_node()) {
            // Its scheduler is acting for it, so the time for which it has had room starts over.
            (waiter.nominated_at, waiter.room) = (Some(now), Room::Lacking);
            let arrival = waiter.arrival;
            self.note_move(pod, Some(node), Motion::Scheduled { arrival: arrival.step }, now);
            self.notice_preemptor(pod, arrival, node);
        }
    }

    /// `pod` is the last version that had no node, which is what its scheduler decided about.
    fn follow_binding(&mut self, pod: &Arc<Pod>, node: &Str, now: Duration) {
        let Some(waiter) = self.waiting.remove(&pod.key) else { return };
        self.notice_late_placement(&waiter, node);
        if self.judges(pod) {
            self.judge_binding(pod, node, &waiter, now);
        }
        self.forget_allocations(pod);
        self.note_move(pod, Some(node), Motion::Scheduled { arrival: waiter.arrival.step }, now);
    }

    fn follow_resident(&mut self, old: &Arc<Pod>, pod: &Arc<Pod>, node: &Str, now: Duration) {
        if pod.is_preempted && !old.is_preempted {
            self.notice_victim(old, node, now);
        }
        if pod.is_terminating && !old.is_terminating {
            self.note_move(pod, Some(node), Motion::Left, now);
        } else if old.labels != pod.labels || old.demand != pod.demand {
            // Both versions are kept, since a rule may have counted either.
            self.note_move(old, Some(node), Motion::Left, now);
            self.note_move(pod, Some(node), Motion::Changed, now);
        }
    }

    fn follow_departure(&mut self, pod: &Arc<Pod>, now: Duration) {
        self.waiting.remove(&pod.key);
        self.note_move(pod, pod.node_name.as_ref(), Motion::Left, now);
    }

    /// Returns whether anything has changed.
    fn follow_node(&mut self, name: &Str, new: Option<&Arc<Node>>, now: Duration) -> bool {
        let old = self.engine.state().nodes.named(name).cloned();
        if old.as_ref() == new {
            return false;
        }
        self.note_change(Subject::Node(name.clone()), now);
        let (Some(old), Some(new)) = (old, new) else {
            self.forget_room_on(name);
            self.note_change(Subject::Domains, now);
            return true;
        };
        let has_new_offer =
            old.allocatable != new.allocatable || old.declared_features != new.declared_features;
        for (has_changed, subject) in [
            (old.taints != new.taints, Subject::Taints(name.clone())),
            (old.labels != new.labels, Subject::Labels(name.clone())),
            (old.unschedulable != new.unschedulable, Subject::Cordon(name.clone())),
            (has_new_offer, Subject::Offer(name.clone())),
            (old.taints != new.taints || old.labels != new.labels, Subject::Domains),
        ] {
            if has_changed {
                self.note_change(subject, now);
            }
        }
        true
    }

    /// For the kinds other than pods and nodes. `new` is `None` for a deletion.
    fn follow_object(&mut self, kind: Kind, key: &Key, new: Option<&Object>, now: Duration) {
        let is_claim_going = match new {
            Some(Object::VolumeClaim(claim)) => claim.is_deleting,
            Some(Object::DeviceClaim(claim)) => claim.is_deleting,
            Some(_) => false,
            None => matches!(kind, Kind::PersistentVolumeClaim | Kind::ResourceClaim),
        };
        if is_claim_going {
            self.note_change(Subject::ClaimGone(key.clone()), now);
        }
        let subject = match (kind, new) {
            (_, Some(Object::Volume(volume))) => {
                volume.claim.as_ref().map(|claim| Subject::Claim(claim.key()))
            }
            (Kind::PersistentVolumeClaim, _) => Some(Subject::Claim(key.clone())),
            (Kind::CSINode, _) => Some(Subject::Attachments(key.name.clone())),
            (_, Some(Object::VolumeAttachment(attachment))) => {
                Some(Subject::Attachments(attachment.node.clone()))
            }
            (Kind::VolumeAttachment, _) => {
                let old = self.engine.state().storage.attachments().get(&key.name);
                old.map(|attachment| Subject::Attachments(attachment.node.clone()))
            }
            (Kind::Namespace, _) => Some(Subject::Namespaces),
            (Kind::PodDisruptionBudget, _) => Some(Subject::Budgets(key.namespace.clone())),
            (Kind::ResourceSlice | Kind::DeviceClass | Kind::DeviceTaintRule, _) => Some(Subject::Devices),
            (Kind::ResourceClaim, _) => {
                self.remember_unallocated(key, new);
                Some(Subject::DeviceClaims)
            }
            _ => None,
        };
        subject.into_iter().for_each(|subject| self.note_change(subject, now));
    }

    /// A scheduler allocates a claim just before it binds the pod. The pod is to be judged without that.
    fn remember_unallocated(&mut self, key: &Key, new: Option<&Object>) {
        let is_allocated = matches!(new, Some(Object::DeviceClaim(claim)) if claim.allocation.is_some());
        let old = self.engine.state().devices.claims().get(key);
        if !is_allocated {
            self.archive.unallocated.remove(key);
        } else if let Some(old) = old.filter(|claim| claim.allocation.is_none()) {
            let json = self.archive.get(Kind::ResourceClaim, key).cloned();
            self.archive
                .unallocated
                .insert(key.clone(), Version { object: Object::DeviceClaim(Arc::clone(old)), json });
        }
    }

    /// Once a pod is bound, its claims' devices are a fact that later pods must live with.
    fn forget_allocations(&mut self, pod: &Pod) {
        for key in super::excerpt::device_claims(pod) {
            self.archive.unallocated.remove(&key);
        }
    }
}
