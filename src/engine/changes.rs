//! Takes changes to the cluster into the state and the queue.

use std::sync::Arc;
use std::time::Duration;

use super::queue::Place;
use super::{Action, Engine};
use crate::model::{Change, Key, Kind, Node, Object, Pod, PodDeviceClaim, Str};
use crate::plugins::node_resources::Needs;

impl Engine {
    pub fn apply(&mut self, change: Change, now: Duration) {
        match change {
            Change::Upsert(Object::Pod(pod)) if pod.is_finished => self.remove_pod(&pod.key, now),
            Change::Upsert(Object::Pod(pod)) => self.upsert_pod(pod, now),
            Change::Upsert(Object::Node(node)) => self.set_node(&node.name.clone(), Some(node), now),
            Change::Upsert(object) if self.state.holds_newer(&object) == Some(true) => {}
            Change::Upsert(object) => {
                let (kind, key) = object.id();
                self.set_object(kind, key, Some(object), now);
            }
            Change::Remove(Kind::Pod, key) => self.remove_pod(&key, now),
            Change::Remove(Kind::Node, key) => self.set_node(&key.name, None, now),
            Change::Remove(kind, key) => self.set_object(kind, key, None, now),
            Change::Retain(kind, kept) => {
                for key in self.state.keys(kind).into_iter().filter(|key| !kept.contains(key)) {
                    self.apply(Change::Remove(kind, key), now);
                }
            }
        }
    }

    fn set_node(&mut self, name: &Str, new: Option<Arc<Node>>, now: Duration) {
        let old = self.state.nodes.named(name).cloned();
        if old != new {
            let slot = self.state.set_node(name, new.clone());
            self.recall_misfits(slot);
            self.wake_for_node(name, old.as_deref(), new.as_deref(), now);
            self.recheck_unsettled_soon(now);
        }
    }

    fn set_object(&mut self, kind: Kind, key: Key, object: Option<Object>, now: Duration) {
        // Only a freed device or volume can help a pod that has nothing to do with this object.
        let may_free = match &object {
            Some(Object::Volume(volume)) => volume.claim.is_none(),
            Some(Object::VolumeClaim(_)) => false,
            new if kind == Kind::ResourceClaim => {
                let had = self.state.devices.claims().get(&key).and_then(|claim| claim.allocation.as_ref());
                had.is_some()
                    && !matches!(new, Some(Object::DeviceClaim(claim)) if claim.allocation.as_ref() == had)
            }
            _ => true,
        };
        let subject = match &object {
            Some(Object::Volume(volume)) => {
                volume.claim.as_ref().map_or_else(|| key.clone(), |claim| claim.key())
            }
            _ => key.clone(),
        };
        if !self.state.set_object(kind, key.clone(), object) {
            return;
        }
        match kind {
            Kind::PodDisruptionBudget => self.judge.evictions.budget_changed(&key),
            Kind::PersistentVolume | Kind::PersistentVolumeClaim => self.recheck_unsettled_soon(now),
            Kind::ResourceClaim => {
                for pod in self.claim_users.get(&key).cloned().collect::<Vec<_>>() {
                    self.open_gate(&pod, "ResourceClaimUpdate");
                }
            }
            _ => {}
        }
        self.wake_for_object(kind, &subject, may_free, now);
    }

    fn open_gate(&mut self, key: &Key, cause: &'static str) {
        let is_open = |pod: &Pod| pod.is_terminating || self.gate(pod).is_none();
        if self.queue.get(key).is_some_and(|entry| entry.place == Place::Gated && is_open(&entry.pod)) {
            self.queue.move_to(key, Place::Active, cause);
        }
    }

    fn index_claims(&mut self, pod: &Pod, is_present: bool) {
        for claim in pod.device_claims.iter().filter(|_| pod.node_name.is_none()) {
            if let PodDeviceClaim::Named(name) | PodDeviceClaim::Generated(name) = claim {
                self.claim_users.set(pod.key.sibling(name), pod.key.clone(), is_present);
            }
        }
    }

    fn remove_pod(&mut self, key: &Key, now: Duration) {
        let slot = self.state.pods().get(key).and_then(|record| record.slot);
        let node = slot.map(|slot| self.state.nodes.name(slot).clone());
        let Some(old) = self.state.remove_pod(key) else { return };
        self.queue.remove(key);
        self.index_claims(&old.pod, false);
        self.judge.evictions.forget(&old.pod);
        self.nominate(&old.pod, None, now);
        if let Some(node) = node {
            self.wake_for_room(&node, &old.pod, now);
        }
        if old.is_assumed() {
            self.recheck_unsettled_soon(now);
        }
    }

    fn upsert_pod(&mut self, pod: Arc<Pod>, now: Duration) {
        let mut old = self.state.pods().get(&pod.key).cloned();
        match &old {
            Some(old) if old.pod == pod => return,
            // A new pod under a familiar name. The API never unbinds a pod or changes its priority or scheduler.
            Some(other)
                if other.pod.uid != pod.uid
                    || (other.pod.priority, &other.pod.scheduler_name)
                        != (pod.priority, &pod.scheduler_name)
                    || (other.pod.node_name.is_some() && pod.node_name.is_none()) =>
            {
                self.remove_pod(&pod.key, now);
                old = None;
            }
            Some(old) => self.index_claims(&old.pod, false),
            None => {}
        }
        self.index_claims(&pod, true);
        let old_node = old.as_ref().and_then(|old| old.slot).map(|slot| self.state.nodes.name(slot).clone());
        let node = pod.node_name.clone().or_else(|| old_node.clone());
        self.state.set_pod(&pod, node.as_ref());
        let old = old.map(|old| old.pod);
        if old_node != node || old.as_ref().is_some_and(|old| !old.schedules_like(&pod)) {
            if let (Some(old), Some(old_node)) = (&old, &old_node) {
                self.wake_for_room(old_node, old, now);
            }
            if node.is_some() {
                self.wake_for_arrival(&pod, now);
            }
            if let Some(slot) = pod.node_name.as_ref().and_then(|name| self.state.nodes.slot(name)) {
                self.recall_misfits(slot);
            }
        }
        match &pod.node_name {
            Some(node) if old.as_ref().is_none_or(|old| old.node_name.is_none()) => {
                self.queue.remove(&pod.key);
                self.nominate(&pod, None, now);
                self.check_overcommit(&pod, node);
            }
            Some(_) => {}
            None => self.update_pending(&pod, old.as_deref(), node.is_some(), now),
        }
    }

    fn update_pending(&mut self, pod: &Arc<Pod>, old: Option<&Pod>, is_assumed: bool, now: Duration) {
        let profile = self.profile_of(pod);
        // Once we have decided a pod's nomination, its status is only an echo that may be late.
        let is_decided = self.queue.get(&pod.key).is_some_and(|entry| entry.reported.is_some());
        let nominated =
            if is_decided { self.state.nominations.node_of(&pod.key) } else { pod.nominated_node() };
        let nominated = nominated.filter(|_| !is_assumed && !pod.is_terminating).cloned();
        self.nominate(pod, nominated.as_ref(), now);
        if let (Some(node), Some(old)) = (&nominated, old.filter(|old| !old.schedules_like(pod))) {
            self.wake_for_room(node, old, now);
        }
        match (old, profile) {
            (Some(old), Some(_)) if self.queue.get(&pod.key).is_some() => {
                self.queue.update(pod);
                self.open_gate(&pod.key, "UnschedulablePodUpdate");
                if !old.schedules_like(pod) || old.problem() != pod.problem() {
                    self.queue.wakes += 1;
                    self.queue.wake_pod(&pod.key, "UnschedulablePodUpdate", now);
                }
            }
            (Some(_), _) if pod.is_terminating => {}
            (_, Some(profile)) if !is_assumed => {
                let place = if self.gate(pod).is_some() { Place::Gated } else { Place::Active };
                self.queue.add(Arc::clone(pod), profile, place);
            }
            _ => {}
        }
    }

    /// Bindings have no fencing, so two schedulers can fill the same room. Only bound pods count here.
    fn check_overcommit(&mut self, arrived: &Arc<Pod>, node: &Str) {
        let nodes = &self.state.nodes;
        let Some(slot) = nodes.slot(node).filter(|_| self.has_started) else { return };
        let profile = &self.judge.config.profiles[self.profile_of(arrived).unwrap_or(0)];
        let bound = || {
            nodes.residents(slot).iter().map(|resident| &resident.pod).filter(|pod| pod.node_name.is_some())
        };
        for need in
            Needs::new(nodes.ledger(), profile, &arrived.demand).0.iter().filter(|need| need.free(slot) < 0)
        {
            let amount = |pod: &Arc<Pod>| {
                if need.name == crate::model::PODS { 1 } else { pod.demand.requests.get(need.name) }
            };
            let ours =
                [arrived].into_iter().chain(bound()).find_map(|pod| Some((pod, self.profile_of(pod)?)));
            if let Some((pod, profile)) = ours
                && bound().map(amount).fold(0, i64::saturating_add) > need.account.allocatable[slot]
            {
                let (pod, node, resource) = (Arc::clone(pod), node.clone(), need.name.into());
                return self.actions.push(Action::Overcommitted { pod, profile, node, resource });
            }
        }
    }
}
