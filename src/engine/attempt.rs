//! Takes the next pod, asks the judge about it, and acts on the verdict.

use std::sync::Arc;
use std::time::Duration;

use super::gang::Turn;
use super::judge::{Case, Counsel, MAX_SLICES, Progress};
use super::queue::{ATTEMPT_FAILED, Errand, Failure, Stage};
use super::status::{SCHEDULER_ERROR, UNSCHEDULABLE};
use super::transaction::{CommitError, Rejection};
use super::{Action, Answer, Attempt, AttemptResult, Candidate, Diagnosis, Engine, Verdict};

use crate::model::{Pod, Release, Str};
use crate::plugins::{self, Point};

impl Engine {
    /// Tries one pod, or returns `None` if none may be tried now. Call it only when there is room to send a
    /// binding, or an urgent pod will have to wait behind thousands that are already assumed.
    pub fn schedule_next(&mut self, now: Duration) -> Option<Attempt> {
        self.has_started = true;
        if self.shares.is_some() {
            self.call_next_in_line(now);
        }
        self.review_gangs(now);
        let (pod, profile) = self.queue.pop(now)?;
        if let Some(placement) = self.queue.take_cleared(&pod.key) {
            return Some(self.bind_cleared(placement, now));
        }
        Some(self.attempt(&pod, profile, now))
    }

    /// Why the pod may not be tried yet.
    pub fn gate(&self, pod: &Pod) -> Option<String> {
        let profile = &self.config().profiles[self.profile_of(pod).unwrap_or(0)];
        plugins::why_gated(&self.state, profile, pod)
    }

    /// Goes on with an attempt that was waiting for the extenders.
    pub(super) fn resume(&mut self, pod: &Pod, answer: Result<Answer, String>, now: Duration) {
        self.review_gangs(now);
        if !self.queue.is_in(pod, Stage::Consulting) {
            return;
        }
        self.queue.end_call(&pod.key, now);
        self.queue.take_out(&pod.key, Stage::Trying);
        let Some(entry) = self.queue.get_mut(&pod.key) else { return };
        let (pod, profile) = (Arc::clone(&entry.pod), entry.profile);
        let attempt = match answer {
            Ok(answer) => {
                entry.advice.get_or_insert_default().add(answer);
                self.attempt(&pod, profile, now)
            }
            Err(cause) => {
                self.fail_with_error(&pod, cause, now);
                Attempt { profile, result: AttemptResult::Error, tried_preemption: false }
            }
        };
        self.actions.push(Action::Attempted(attempt));
    }

    /// Begins or continues the attempt of a pod that is in [`Stage::Trying`], and leaves it in another stage.
    fn attempt(&mut self, pod: &Arc<Pod>, profile: usize, now: Duration) -> Attempt {
        let mut attempt = Attempt { profile, result: AttemptResult::Undecided, tried_preemption: false };
        if pod.is_terminating {
            self.queue.remove(&pod.key);
            let message = format!("skip schedule deleting pod: {}", pod.key);
            self.actions.push(Action::Failed { pod: Arc::clone(pod), profile, message });
            return attempt;
        }
        if self.gate(pod).is_some() {
            self.queue.move_to(&pod.key, Stage::Gated, ATTEMPT_FAILED);
            self.note_gated_member(pod);
            return attempt;
        }
        let mut within = None;
        if pod.gang.is_some() {
            match self.take_gang_turn(pod, profile, now) {
                Turn::Alone(nodes) => within = nodes,
                Turn::Taken(attempt) => return attempt,
            }
        }
        if pod.queue.is_some()
            && let Some(attempt) = self.take_turn_in_queue(pod, profile, within.as_ref(), now)
        {
            return attempt;
        }
        let Some(entry) = self.queue.get(&pod.key) else { return attempt };
        let case = Case {
            pod,
            profile,
            within: within.as_ref(),
            counsel: entry.advice.as_deref().map_or(Counsel::NotYetAsked, Counsel::Given),
            is_last_slice: entry.slices + 1 >= MAX_SLICES,
        };
        let result = match self.judge.decide(&mut self.state, &case) {
            Progress::Unfinished => {
                self.queue.pause_search(&pod.key);
                Ok(AttemptResult::Undecided)
            }
            Progress::Done(Verdict::Node(node)) => {
                self.assume(pod, node, now).map(|()| AttemptResult::Assumed)
            }
            Progress::Done(Verdict::Unschedulable(diagnosis)) => {
                attempt.tried_preemption = diagnosis.tried_preemption;
                self.reject(pod, diagnosis, now).map(|()| AttemptResult::Unschedulable)
            }
            Progress::Done(Verdict::Ask(question)) => {
                self.queue.move_to(&pod.key, Stage::Consulting, "ExtenderCall");
                self.queue.begin_call(&pod.key, Errand::Consult, now);
                self.actions.push(Action::Consult { pod: Arc::clone(pod), question });
                Ok(AttemptResult::Undecided)
            }
            Progress::Done(Verdict::Error(cause)) => Err(cause),
        };
        attempt.result = result.unwrap_or_else(|cause| {
            self.fail_with_error(pod, cause, now);
            AttemptResult::Error
        });
        attempt
    }

    /// The plan for a pod that fits is one placement.
    fn assume(&mut self, pod: &Arc<Pod>, node: Str, now: Duration) -> Result<(), String> {
        let mut transaction = self.transaction(now);
        transaction.place_on(pod, node)?;
        transaction.commit().map_err(|error| error.to_string())
    }

    /// The plan for a pod that fits only after a preemption is some evictions and a nomination.
    fn preempt(
        &mut self,
        pod: &Arc<Pod>,
        candidate: Candidate,
        why: Rejection,
        now: Duration,
    ) -> Result<(), CommitError> {
        let mut transaction = self.transaction(now);
        for victim in &candidate.victims {
            transaction.evict(&victim.key, pod);
        }
        transaction.nominate(pod, candidate.node, why);
        transaction.commit()
    }

    fn reject(&mut self, pod: &Arc<Pod>, mut diagnosis: Diagnosis, now: Duration) -> Result<(), String> {
        let limit =
            if pod.queue.is_some() { self.note_refusal_in_queue(pod, &mut diagnosis, now) } else { None };
        // If the write fails, nothing changes that would wake the pod to ask again.
        let awaits_write = diagnosis.deallocation.is_some();
        if let Some(claim) = diagnosis.deallocation {
            self.actions.push(Action::Deallocate { claim, pod: Arc::clone(pod) });
        }
        let why = Rejection { message: diagnosis.message, by: diagnosis.rejected_by };
        if let Some(candidate) = diagnosis.preemption {
            return self.preempt(pod, candidate, why, now).map_err(|error| error.to_string());
        }
        // The extenders judged a cluster that has changed since, so their refusal may no longer stand.
        let was_advised = self.queue.get(&pod.key).is_some_and(|entry| entry.advice.is_some());
        let is_stale = was_advised && self.queue.has_missed_changes(&pod.key);
        if !diagnosis.keeps_nomination || self.always_clears_nomination(pod) {
            self.nominate(pod, None, now);
        }
        match limit {
            None => self.record_rejection(pod, why, now),
            Some(complaint) => self.record_limit(pod, why.by, &complaint, now),
        }
        if diagnosis.is_cut_short || is_stale || awaits_write {
            // No change need come to wake the pod, and trying it again at once could spin.
            self.queue.park_for_backoff(&pod.key);
        } else {
            self.queue.park(&pod.key);
        }
        Ok(())
    }

    /// From 1.35, a failed attempt clears the nomination in a profile that has no PostFilter plugin to decide about it.
    fn always_clears_nomination(&self, pod: &Pod) -> bool {
        let profile = &self.config().profiles[self.profile_of(pod).unwrap_or(0)];
        self.state.features.release >= Release::v1(35) && profile.at(Point::PostFilter).is_empty()
    }

    /// Starts the pod's backoff and tells its owner why. The caller then gives it a stage.
    pub(super) fn record_rejection(&mut self, pod: &Pod, why: Rejection, now: Duration) {
        let is_nominated = self.state.nominations.node_of(&pod.key).is_some();
        self.queue.record_failure(&pod.key, Failure::Rejected { by: why.by, is_nominated }, now);
        self.report_failure(&pod.key, UNSCHEDULABLE, why.message);
    }

    pub(super) fn fail_with_error(&mut self, pod: &Arc<Pod>, cause: String, now: Duration) {
        self.queue.record_failure(&pod.key, Failure::Error, now);
        self.nominate(pod, None, now);
        self.report_failure(&pod.key, SCHEDULER_ERROR, cause);
        if self.problem_with(pod).is_some() {
            // The error would only repeat until the pod or the cluster's features change.
            self.queue.park(&pod.key);
        } else {
            self.queue.move_to(&pod.key, Stage::Backoff, ATTEMPT_FAILED);
        }
    }

    /// Changes the pod's nomination, and wakes the pods that could use the room that it held before.
    pub(super) fn nominate(&mut self, pod: &Arc<Pod>, node: Option<&Str>, now: Duration) {
        let old = self.state.nominate(pod, node);
        if old.as_ref() == node {
            return;
        }
        self.recount(pod, now);
        if let Some(old) = old {
            self.wake_for_room(&old, pod, now);
        }
    }
}
