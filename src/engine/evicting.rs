//! From a committed preemption to the moment when the preemptor is tried again.

use std::sync::Arc;
use std::time::Duration;

use super::queue::{ATTEMPT_FAILED, Stage};
use super::transaction::Rejection;
use super::{Action, Engine};
use crate::model::{Pod, Release, Str};
use crate::plugins::PluginSet;

impl Engine {
    /// Holds room on the node for the pod, and orders the deletion of its victims.
    pub(super) fn begin_evicting(
        &mut self,
        pod: &Arc<Pod>,
        node: Str,
        mut victims: Vec<Arc<Pod>>,
        why: Rejection,
        now: Duration,
    ) {
        self.queue.take_out(&pod.key, Stage::Trying);
        self.nominate(pod, Some(&node), now);
        self.record_rejection(pod, why, now);
        self.displace_nominees(pod, &node, now);
        let release = self.state.features.release;
        // From 1.35, a victim that is terminating is only waited for.
        let is_leaving = |victim: &mut Arc<Pod>| release >= Release::v1(35) && victim.is_terminating;
        let leaving: Vec<_> = victims.extract_if(.., is_leaving).collect();
        if !leaving.is_empty() {
            self.actions.push(Action::Await { preemptor: Arc::clone(pod), victims: leaving });
        }
        // In any release, so is one that an earlier preemptor has chosen.
        victims.retain(|victim| !self.state.is_being_evicted(victim));
        // From 1.36, a victim that is still waiting for its volumes or devices only loses its node.
        let is_unbound =
            |victim: &mut Arc<Pod>| release >= Release::v1(36) && self.queue.is_in(victim, Stage::Preparing);
        let unbound: Vec<_> = victims.extract_if(.., is_unbound).collect();
        let Some(entry) = self.queue.get(&pod.key) else { return };
        let profile = entry.profile;
        if victims.is_empty() {
            self.queue.park(&pod.key);
        } else {
            for victim in &victims {
                self.state.order_eviction(victim, now);
                self.recount(victim, now);
            }
            self.queue.move_to(&pod.key, Stage::Evicting, ATTEMPT_FAILED);
            self.actions.push(Action::Evict {
                preemptor: Arc::clone(pod),
                profile,
                node: node.clone(),
                victims,
            });
        }
        // This comes last, so that the room which it frees wakes the preemptor.
        for victim in unbound {
            self.unassume(&victim.key, format!("preempted by pod {} before it was bound", pod.uid), now);
            self.preparations.check_soon(now);
            self.actions.push(Action::Displaced {
                victim,
                preemptor: Arc::clone(pod),
                profile,
                node: node.clone(),
            });
        }
    }

    /// The pod left no room for the node's lesser nominees, so they must look again.
    fn displace_nominees(&mut self, pod: &Pod, node: &Str, now: Duration) {
        let policy = self.judge.options.eviction_policy;
        let mut displaced = self.state.nominations.on(node).to_vec();
        // Another scheduler's nomination is not ours to clear.
        displaced.retain(|other| {
            other.key != pod.key && policy.may_evict(pod, other) && self.queue.get(&other.key).is_some()
        });
        for other in displaced {
            self.nominate(&other, None, now);
            self.report_nomination(&other.key);
            self.queue.wake_pod(&other.key, "NominationCleared", now);
        }
    }

    /// Every call to delete a victim has ended.
    pub(super) fn finish_evicting(
        &mut self,
        preemptor: &Pod,
        deleted: &[Arc<Pod>],
        spared: &[Arc<Pod>],
        now: Duration,
    ) {
        for victim in deleted {
            self.state.evictions.confirm(victim);
        }
        let key = &preemptor.key;
        if self.queue.is_in(preemptor, Stage::Evicting) {
            let is_waiting = deleted.iter().any(|victim| self.state.evictions.is_ordered(victim));
            if !spared.is_empty() {
                self.queue.move_to(key, Stage::Backoff, "ForceActivate");
            } else if is_waiting && !self.queue.has_missed_changes(key) {
                self.queue.park(key);
            } else {
                self.queue.requeue(key, "AssignedPodDelete", now);
            }
        }
        self.spare(spared, now);
    }

    /// These victims stay after all. Other pods may have been waiting for them to go, or for their budgets.
    pub(super) fn spare(&mut self, victims: &[Arc<Pod>], now: Duration) {
        if victims.is_empty() {
            return;
        }
        for victim in victims {
            self.state.cancel_eviction(victim);
            self.recount(victim, now);
        }
        let policy = self.judge.options.eviction_policy;
        self.queue.wake(PluginSet::ALL, "ForceActivate", now, |pod, _, _| {
            let may_reclaim = |victim: &Pod| pod.queue.is_some() && victim.queue.is_some();
            victims.iter().any(|victim| policy.may_evict(pod, victim) || may_reclaim(victim))
        });
    }
}
