//! What the pod watch does to the state and the queue, as a pod goes from pending to assumed to bound to gone.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::queue::{ExtenderSet, Stage};
use crate::model::{Key, Pod, PodDeviceClaim, Release, Str};

/// How far along a pod is, whichever scheduler it belongs to. [`Stage`] says more about those that are ours.
enum Life {
    Unknown,
    /// It is on no node.
    Pending(Arc<Pod>),
    /// We have chosen this node for it, and the watch does not show that yet.
    Assumed(Arc<Pod>, Str),
    /// The watch shows it on this node.
    Bound(Arc<Pod>, Str),
}

impl Life {
    fn node(&self) -> Option<&Str> {
        match self {
            Self::Unknown | Self::Pending(_) => None,
            Self::Assumed(_, node) | Self::Bound(_, node) => Some(node),
        }
    }

    fn pod(&self) -> Option<&Arc<Pod>> {
        match self {
            Self::Unknown => None,
            Self::Pending(pod) | Self::Assumed(pod, _) | Self::Bound(pod, _) => Some(pod),
        }
    }
}

/// Whether `new` is another pod under a familiar name. The API never unbinds a pod, or changes its priority or
/// its scheduler, so a pod that seems to have done so was replaced, or comes from a restored etcd.
fn is_successor(old: &Pod, new: &Pod) -> bool {
    old.uid != new.uid
        || old.own_priority() != new.own_priority()
        || old.scheduler_name != new.scheduler_name
        || (old.node_name.is_some() && new.node_name.is_none())
}

impl Engine {
    fn life_of(&self, key: &Key) -> Life {
        let Some(record) = self.state.pods().get(key) else { return Life::Unknown };
        let pod = Arc::clone(&record.pod);
        match record.slot.map(|slot| self.state.nodes.name(slot).clone()) {
            None => Life::Pending(pod),
            Some(node) if record.is_assumed() => Life::Assumed(pod, node),
            Some(node) => Life::Bound(pod, node),
        }
    }

    pub(super) fn upsert_pod(&mut self, pod: Arc<Pod>, now: Duration) {
        let pod = self.admit_member(pod);
        let pod = self.assign_queue(pod);
        let mut life = self.life_of(&pod.key);
        match life.pod() {
            Some(old) if *old == pod => return,
            Some(old) if is_successor(old, &pod) => {
                self.remove_pod(&pod.key, now);
                life = Life::Unknown;
            }
            Some(old) => self.unindex_claims(old),
            None => {}
        }
        self.index_claims(&pod);
        let was_placed = matches!(life, Life::Assumed(..) | Life::Bound(..));
        let former = life.pod().filter(|old| old.gang.is_some() || pod.gang.is_some()).cloned();
        match (life, &pod.node_name) {
            (Life::Unknown, None) => self.add_pending(&pod, now),
            (Life::Pending(old), None) => self.update_pending(&old, &pod, now),
            // The API server will refuse to bind it. From 1.35 its room is freed without waiting for that.
            (Life::Assumed(..), None)
                if pod.is_terminating && self.state.features.release >= Release::v1(35) =>
            {
                self.remove_pod(&pod.key, now);
                self.state.set_pod(&pod, None);
            }
            (Life::Assumed(old, node), None) => {
                self.seat(&pod, &node, Some((&old, &node)), now);
                self.update_queued(&old, &pod, now);
            }
            (Life::Unknown | Life::Pending(_), Some(node)) => {
                self.seat(&pod, node, None, now);
                self.notice_binding(&pod, node, now);
            }
            (Life::Assumed(old, chosen), Some(node)) => {
                self.seat(&pod, node, Some((&old, &chosen)), now);
                self.notice_binding(&pod, node, now);
            }
            (Life::Bound(old, was_on), Some(node)) => self.seat(&pod, node, Some((&old, &was_on)), now),
            // `is_successor` has made a new pod of this one.
            (Life::Bound(..), None) => {}
        }
        if former.is_some() || pod.gang.is_some() {
            self.follow_member(former.as_deref(), was_placed, &pod, now);
        }
        self.recount(&pod, now);
    }

    pub(super) fn remove_pod(&mut self, key: &Key, now: Duration) {
        let life = self.life_of(key);
        let Some(pod) = life.pod() else { return };
        self.state.remove_pod(key);
        self.note_departure(pod, life.node(), now);
        self.state.evictions.forget(pod);
        self.queue.remove(key);
        self.unindex_claims(pod);
        self.nominate(pod, None, now);
        self.recount(pod, now);
        match &life {
            Life::Unknown | Life::Pending(_) => {}
            Life::Bound(_, node) => self.wake_for_room(node, pod, now),
            Life::Assumed(_, node) => {
                self.wake_for_room(node, pod, now);
                self.preparations.check_soon(now);
            }
        }
    }

    /// Counts the pod on the node, in place of its former version and that version's node, if it had one.
    fn seat(&mut self, pod: &Arc<Pod>, node: &Str, former: Option<(&Pod, &Str)>, now: Duration) {
        self.state.set_pod(pod, Some(node));
        if let Some((old, old_node)) = former {
            // This is the usual case: the watch confirms our binding, or the pod's status has changed.
            if old_node == node && old.schedules_like(pod) {
                return;
            }
            self.wake_for_room(old_node, old, now);
        }
        self.wake_for_arrival(pod, now);
        if pod.node_name.is_some()
            && let Some(slot) = self.state.nodes.slot(node)
        {
            self.recall_misfits(slot);
        }
    }

    /// The watch shows the pod on a node for the first time, so nobody need schedule it.
    fn notice_binding(&mut self, pod: &Arc<Pod>, node: &Str, now: Duration) {
        self.queue.remove(&pod.key);
        self.nominate(pod, None, now);
        self.check_overcommit(pod, node);
    }

    fn add_pending(&mut self, pod: &Arc<Pod>, now: Duration) {
        self.state.set_pod(pod, None);
        self.follow_nomination(pod, now);
        self.enqueue(pod);
    }

    fn update_pending(&mut self, old: &Pod, pod: &Arc<Pod>, now: Duration) {
        self.state.set_pod(pod, None);
        if let Some(node) = self.follow_nomination(pod, now)
            && !old.schedules_like(pod)
        {
            self.wake_for_room(&node, old, now);
        }
        if self.queue.get(&pod.key).is_some() {
            self.update_queued(old, pod, now);
        } else if !pod.is_terminating {
            self.enqueue(pod);
        }
    }

    /// Puts a pending pod in the queue, if one of our profiles answers for it.
    fn enqueue(&mut self, pod: &Arc<Pod>) {
        let Some(profile) = self.profile_of(pod) else { return };
        let mut extenders = ExtenderSet::new();
        for (index, extender) in self.config().document.extenders.iter().enumerate() {
            if extender.wants(pod) {
                extenders.push(index);
            }
        }
        let stage = if self.gate(pod).is_some() { Stage::Gated } else { Stage::Active };
        self.queue.add(Arc::clone(pod), profile, extenders, stage);
    }

    fn update_queued(&mut self, old: &Pod, pod: &Arc<Pod>, now: Duration) {
        const CAUSE: &str = "UnschedulablePodUpdate";
        if !self.queue.replace_pod(pod) {
            return;
        }
        self.open_gate(&pod.key, CAUSE);
        if !old.schedules_like(pod) || old.problem() != pod.problem() {
            self.queue.note_change();
            self.queue.wake_pod(&pod.key, CAUSE, now);
        }
    }

    /// Holds room for the new version of a pending pod, and returns where.
    fn follow_nomination(&mut self, pod: &Arc<Pod>, now: Duration) -> Option<Str> {
        // Once we have decided a pod's nomination, its status only echoes that, and the echo may be late.
        if pod.nominated_node().is_none() && self.state.nominations.is_empty() {
            return None;
        }
        let is_decided = self.queue.get(&pod.key).is_some_and(|entry| entry.reported.is_some());
        let node = if pod.is_terminating {
            None
        } else if is_decided {
            self.state.nominations.node_of(&pod.key).cloned()
        } else {
            pod.nominated_node().cloned()
        };
        self.nominate(pod, node.as_ref(), now);
        node
    }

    fn index_claims(&mut self, pod: &Pod) {
        for claim in awaited_claims(pod) {
            self.claim_users.set(claim, pod.key.clone(), true);
        }
    }

    fn unindex_claims(&mut self, pod: &Pod) {
        for claim in awaited_claims(pod) {
            self.claim_users.set(claim, pod.key.clone(), false);
        }
    }
}

/// The ResourceClaims whose arrival could open the pod's gate.
fn awaited_claims(pod: &Pod) -> impl Iterator<Item = Key> {
    let claims = if pod.node_name.is_none() { &pod.device_claims[..] } else { &[] };
    claims.iter().filter_map(|claim| match claim {
        PodDeviceClaim::Named(name) | PodDeviceClaim::Generated(name) => Some(pod.key.sibling(name)),
        PodDeviceClaim::NotCreated(_) => None,
    })
}
