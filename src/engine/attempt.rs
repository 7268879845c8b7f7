//! Takes the next pod, and acts on the verdict.

use std::sync::Arc;
use std::time::Duration;

use super::queue::Place;
use super::{
    Action, Advice, Attempt, AttemptResult, Candidate, Diagnosis, Engine, PodStatus, SCHEDULER_ERROR,
    UNSCHEDULABLE, Verdict,
};
use crate::config::{Plugin, PluginSet, Point};
use crate::model::{Key, Kind, Pod, Str};
use crate::plugins::dynamic_resources;

impl Engine {
    /// Tries one pod, or returns `None` if none is waiting. Call it only when the binder has room,
    /// or an urgent pod will queue behind thousands that are already assumed.
    pub fn schedule_next(&mut self, now: Duration) -> Option<Attempt> {
        self.has_started = true;
        let (pod, profile) = self.queue.pop(now)?;
        Some(self.attempt(&pod, profile, None, now))
    }

    /// Why the pod may not be tried yet.
    pub fn gate(&self, pod: &Pod) -> Option<String> {
        let profile = &self.config().profiles[self.profile_of(pod).unwrap_or(0)];
        if !pod.gates().is_empty() && profile.runs(Point::PreEnqueue, Plugin::SchedulingGates) {
            return Some(format!("waiting for scheduling gates: [{}]", pod.gates().join(" ")));
        }
        let waits_for_claims = self.state.features.sees(Kind::ResourceClaim)
            && profile.runs(Point::PreEnqueue, Plugin::DynamicResources);
        dynamic_resources::claims_of(&self.state, pod).err().filter(|_| waits_for_claims)
    }

    pub(super) fn resume(&mut self, pod: &Pod, advice: Result<Advice, String>, now: Duration) {
        let Some(entry) = self.queue.get(&pod.key).filter(|_| self.queue.is_in(pod, Place::Held)) else {
            return;
        };
        let (pod, profile, was_woken) =
            (Arc::clone(&entry.pod), entry.profile, entry.held_at != self.queue.wakes);
        self.queue.move_to(&pod.key, Place::Out, "");
        let attempt = match advice {
            Ok(advice) => self.attempt(&pod, profile, Some(&advice), now),
            Err(cause) => {
                self.fail_with_error(&pod, cause, now);
                Attempt { profile, result: AttemptResult::Error, tried_preemption: false }
            }
        };
        // The extenders judged a cluster that has changed since. Asking again must wait, or it would spin.
        if was_woken
            && self.queue.get(&pod.key).is_some_and(|entry| matches!(entry.place, Place::Parked { .. }))
        {
            self.queue.move_to(&pod.key, Place::Backoff { is_error: true }, "ScheduleAttemptFailure");
        }
        self.actions.push(Action::Attempted(attempt));
    }

    fn attempt(&mut self, pod: &Arc<Pod>, profile: usize, advice: Option<&Advice>, now: Duration) -> Attempt {
        let mut attempt = Attempt { profile, result: AttemptResult::Undecided, tried_preemption: false };
        if pod.is_terminating {
            self.queue.remove(&pod.key);
            let message = format!("skip schedule deleting pod: {}", pod.key);
            self.actions.push(Action::Failed { pod: Arc::clone(pod), profile, message });
            return attempt;
        }
        if self.gate(pod).is_some() {
            self.queue.move_to(&pod.key, Place::Gated, "ScheduleAttemptFailure");
            return attempt;
        }
        let outcome = match self.judge.decide(&mut self.state, profile, pod, advice) {
            Verdict::Node(node) => self.assume(pod, node, now).map(|()| AttemptResult::Assumed),
            Verdict::Error(cause) => Err(cause),
            Verdict::Unschedulable(diagnosis) => {
                attempt.tried_preemption = diagnosis.tried_preemption;
                self.reject(pod, profile, diagnosis, now);
                Ok(AttemptResult::Unschedulable)
            }
            Verdict::Ask(question) => {
                self.queue.move_to(&pod.key, Place::Held, "ExtenderCall");
                self.actions.push(Action::Consult { pod: Arc::clone(pod), question });
                Ok(AttemptResult::Undecided)
            }
        };
        attempt.result = outcome.unwrap_or_else(|cause| {
            self.fail_with_error(pod, cause, now);
            AttemptResult::Error
        });
        attempt
    }

    fn reject(&mut self, pod: &Arc<Pod>, profile: usize, diagnosis: Diagnosis, now: Duration) {
        self.queue.record_failure(&pod.key, Some(diagnosis.rejected_by), now);
        if let Some(claim) = diagnosis.deallocation {
            self.actions.push(Action::Deallocate { claim, pod: Arc::clone(pod) });
        }
        match &diagnosis.preemption {
            Some(candidate) => self.nominate(pod, Some(&candidate.node), now),
            None if !diagnosis.keeps_nomination => self.nominate(pod, None, now),
            None => {}
        }
        self.report(&pod.key, Some((UNSCHEDULABLE, diagnosis.message)));
        match diagnosis.preemption {
            Some(candidate) => self.evict(pod, profile, candidate, now),
            None => self.queue.park(&pod.key),
        }
    }

    pub(super) fn fail_with_error(&mut self, pod: &Arc<Pod>, cause: String, now: Duration) {
        self.queue.record_failure(&pod.key, None, now);
        self.nominate(pod, None, now);
        self.report(&pod.key, Some((SCHEDULER_ERROR, cause)));
        match self.problem_with(pod) {
            Some(_) => self.queue.park(&pod.key),
            None => self.queue.move_to(&pod.key, Place::Backoff { is_error: true }, "ScheduleAttemptFailure"),
        }
    }

    fn evict(
        &mut self,
        pod: &Arc<Pod>,
        profile: usize,
        Candidate { node, victims, .. }: Candidate,
        now: Duration,
    ) {
        let is_ours = |other: &Pod| self.queue.get(&other.key).is_some();
        let outranked = self
            .state
            .nominations
            .on(&node)
            .iter()
            .filter(|other| other.priority < pod.priority && is_ours(other));
        for other in outranked.cloned().collect::<Vec<_>>() {
            self.nominate(&other, None, now);
            self.report(&other.key, None);
            self.queue.wake_pod(&other.key, "NominationCleared", now);
        }
        victims.iter().for_each(|victim| self.judge.evictions.doom(&self.state, victim, now));
        self.queue.move_to(&pod.key, Place::Held, "ScheduleAttemptFailure");
        self.actions.push(Action::Evict { preemptor: Arc::clone(pod), profile, node, victims });
    }

    pub(super) fn finish_evicting(&mut self, preemptor: &Pod, spared: &[Arc<Pod>], now: Duration) {
        spared.iter().for_each(|victim| self.judge.evictions.spare(&self.state, victim));
        let key = &preemptor.key;
        if self.queue.is_in(preemptor, Place::Held) {
            let node = self.state.nominations.node_of(key).and_then(|name| self.state.nodes.slot(name));
            let residents = node.map_or(&[][..], |slot| self.state.nodes.residents(slot));
            let is_waiting = residents.iter().any(|other| self.judge.evictions.is_doomed(&other.pod));
            if !spared.is_empty() {
                self.queue.move_to(key, Place::Backoff { is_error: true }, "ForceActivate");
            } else if is_waiting && self.queue.get(key).is_some_and(|entry| entry.held_at == self.queue.wakes)
            {
                self.queue.park(key);
            } else {
                self.queue.requeue(key, "AssignedPodDelete", now);
            }
        }
        if !spared.is_empty() {
            // Others may have been waiting for the same victims, or for their budgets.
            self.queue.wake(PluginSet::ALL, "ForceActivate", now, |pod, _, _| {
                spared.iter().any(|v| v.priority < pod.priority)
            });
        }
    }

    pub(super) fn nominate(&mut self, pod: &Arc<Pod>, node: Option<&Str>, now: Duration) {
        if let Some(old) = self.state.nominations.set(pod, node).filter(|old| Some(old) != node) {
            self.wake_for_room(&old, pod, now);
        }
    }

    /// Brings the pod's status in line with its nomination and, if given, a new failure.
    fn report(&mut self, key: &Key, failure: Option<(&'static str, String)>) {
        let Some(entry) = self.queue.get_mut(key) else { return };
        let (pod, pending) = (&entry.pod, entry.pod.pending.as_deref());
        let last = entry.reported.take().map(|status| *status).unwrap_or_else(|| {
            let condition =
                pending.and_then(|p| p.condition.clone()).filter(|c| c.status == "False").unwrap_or_default();
            let nominated_node = pod.nominated_node().cloned();
            PodStatus {
                reason: condition.reason,
                message: condition.message,
                generation: condition.observed_generation,
                nominated_node,
            }
        });
        let mut status =
            PodStatus { nominated_node: self.state.nominations.node_of(key).cloned(), ..last.clone() };
        if let Some((reason, message)) = failure {
            self.actions.push(Action::Failed {
                pod: Arc::clone(pod),
                profile: entry.profile,
                message: message.clone(),
            });
            (status.reason, status.message, status.generation) =
                (reason.into(), message, pending.map_or(0, |p| p.generation));
        }
        if status != last {
            self.actions.push(Action::SetStatus { pod: Arc::clone(pod), status: status.clone() });
        }
        entry.reported = Some(Box::new(status));
    }
}
