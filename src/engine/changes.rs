//! Takes changes to the cluster into the state, and tells the waiting pods of those that could help them.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::queue::Stage;
use crate::model::{Budget, Change, FinishedPod, Key, Kind, Node, Object, Pod, Str};
use crate::plugins::Audience;

impl Engine {
    /// Takes one change from a watch, a list or a file.
    pub fn apply(&mut self, change: Change, now: Duration) {
        match change {
            Change::Upsert(Object::Pod(pod)) if pod.is_finished => {
                self.remove_pod(&pod.key, now);
                if let Some(member) = FinishedPod::of(&pod) {
                    self.apply(Change::Upsert(Object::FinishedPod(Arc::new(member))), now);
                }
            }
            Change::Upsert(Object::Pod(pod)) => self.upsert_pod(pod.counted_under(&self.state.features), now),
            Change::Upsert(Object::Node(node)) => self.set_node(&node.name.clone(), Some(node), now),
            Change::Upsert(object) => {
                if !self.is_behind_our_write(&object) {
                    let (kind, key) = object.id();
                    self.set_object(kind, key, Some(object), now);
                }
            }
            Change::Remove(Kind::Pod, key) => self.remove_pod(&key, now),
            Change::Remove(Kind::Node, key) => self.set_node(&key.name, None, now),
            Change::Remove(kind, key) => {
                self.unseen.forget(kind, &key);
                self.set_object(kind, key, None, now);
            }
            Change::Relist(kind) => self.begin_relist(kind),
            Change::Retain(kind, kept) => self.finish_relist(kind, &kept, now),
        }
    }

    fn set_node(&mut self, name: &Str, new: Option<Arc<Node>>, now: Duration) {
        let old = self.state.nodes.named(name).cloned();
        if old != new {
            let slot = self.state.set_node(name, new.clone());
            self.recall_misfits(slot);
            self.follow_node_for_queues(old.as_deref(), new.as_deref());
            self.wake_for_node(name, old.as_deref(), new.as_deref(), now);
            self.preparations.check_soon(now);
            self.note_room_for_gangs(now);
        }
    }

    /// Stores or removes an object that is neither a pod nor a node.
    pub(super) fn set_object(&mut self, kind: Kind, key: Key, object: Option<Object>, now: Duration) {
        if kind.is_for_gangs() {
            return self.set_gang_object(kind, key, object, now);
        }
        if kind == Kind::Queue {
            return self.set_queue_object(key, object, now);
        }
        let may_free = self.may_free_supplies(kind, &key, object.as_ref());
        let audience = if may_free { Audience::Everyone } else { Audience::UsersOfClaim };
        // A volume that names a claim concerns the users of that claim.
        let subject = match &object {
            Some(Object::Volume(volume)) => {
                volume.claim.as_ref().map_or_else(|| key.clone(), |claim| claim.key())
            }
            _ => key.clone(),
        };
        if kind == Kind::PodDisruptionBudget && self.sways_victims(&key, object.as_ref()) {
            self.judge.rankings.clear();
        }
        let former_queue = self.queue_of_namespace(kind, &key);
        if !self.state.set_object(kind, key.clone(), object) {
            return;
        }
        self.follow_object_for_queues(kind, &key, former_queue, now);
        match kind {
            Kind::PodDisruptionBudget => self.state.evictions.budget_changed(&key),
            Kind::PersistentVolume | Kind::PersistentVolumeClaim => self.preparations.check_soon(now),
            Kind::ResourceClaim => {
                self.preparations.check_soon(now);
                for pod in self.claim_users.get(&key).cloned().collect::<Vec<_>>() {
                    self.open_gate(&pod, "ResourceClaimUpdate");
                }
            }
            _ => {}
        }
        self.wake_for_object(kind, &subject, audience, now);
    }

    /// Whether the change could help a pod that does not use this object. For volumes and claims, that is so only
    /// if it frees a volume or a device.
    fn may_free_supplies(&self, kind: Kind, key: &Key, new: Option<&Object>) -> bool {
        match new {
            Some(Object::Volume(volume)) => volume.claim.is_none(),
            Some(Object::VolumeClaim(_)) => false,
            _ if kind == Kind::ResourceClaim => {
                let old = self.state.devices.claims().get(key);
                let before = old.and_then(|claim| claim.allocation.as_ref());
                let after = match new {
                    Some(Object::DeviceClaim(claim)) => claim.allocation.as_ref(),
                    _ => None,
                };
                // No pod names a claim for extended resources, yet one may be waiting for it to go.
                let is_awaited = new.is_none() && old.is_some_and(|claim| claim.is_for_extended_resources);
                is_awaited || (before.is_some() && before != after)
            }
            _ => true,
        }
    }

    /// Whether the change to a budget could change the choice of victims. Most only count healthy pods again.
    fn sways_victims(&self, key: &Key, new: Option<&Object>) -> bool {
        let is_alike = |old: &Budget, new: &Budget| {
            (&old.selector, old.disruptions_allowed, &old.disrupted_pods)
                == (&new.selector, new.disruptions_allowed, &new.disrupted_pods)
        };
        match (self.state.groupings.budgets().get(key), new) {
            (Some(old), Some(Object::Budget(new))) => !is_alike(old, new),
            _ => true,
        }
    }

    /// Makes a gated pod active if nothing gates it any longer. One that is being deleted goes through too, so
    /// that its attempt drops it.
    pub(super) fn open_gate(&mut self, key: &Key, cause: &'static str) {
        let is_open = |pod: &Pod| pod.is_terminating || self.gate(pod).is_none();
        if self.queue.get(key).is_some_and(|entry| entry.stage == Stage::Gated && is_open(&entry.pod)) {
            self.queue.move_to(key, Stage::Active, cause);
        }
    }
}
