//! Holds room for a job that has waited too long, so that smaller jobs cannot keep taking it piece by piece.
//!
//! The job is planned as if every other job had ended, and a stand-in for each member is nominated for its node. The
//! stand-ins exist only in the engine. [`WithinQueues`] says who may use their room all the same.

use std::sync::Arc;
use std::time::Duration;

use super::amounts::Amounts;
use super::charges::millis;
use super::grounds::Grounds;
use super::review::{PACE, REVIEW_BUDGET};
use super::tree::TeamId;
use super::waiting::{Cause, Wait};
use super::{Bid, JobId};
use crate::engine::{Engine, Plan};
use crate::model::{BatchTerms, GangId, Interned, Key, Map, Pod, Set};
use crate::plugins::eviction_policy::{EvictionPolicy, WithinQueues};

/// A hold is planned again this often, in case other nodes have come nearer to being free.
const REPLAN_INTERVAL: Duration = Duration::from_secs(10);
/// A nominee can be in the way for a moment, so a hold is given up only after this many plans in a row have failed.
const MAX_FAILED_PLANS: u32 = 3;
/// How long a job that would not fit even if every other job ended is passed over.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// The room that is held for one job.
pub(super) struct Hold {
    pub job: JobId,
    pub team: TeamId,
    need: Amounts,
    pub stand_ins: Vec<Arc<Pod>>,
    /// The pods that must end before the job can start.
    pub awaited: Set<Key>,
    /// When the hold began, or one of those pods last ended.
    progressed_at: Duration,
    replan_at: Duration,
    /// How many times in a row planning it again has failed.
    failed_plans: u32,
    is_over_share: bool,
    /// One of those pods has ended since the job was last woken.
    is_stirred: bool,
}

/// There is at most one hold, because two could each keep part of the room that the other needs.
#[derive(Default)]
pub(super) struct Holds {
    pub current: Option<Hold>,
    /// The jobs that get no hold for now, and until when.
    passed_over: Map<JobId, Duration>,
    /// The same for the shapes of jobs that no hold would help.
    hopeless: Map<u64, Duration>,
    pub expired: u64,
}

impl Holds {
    pub fn is_for(&self, job: &JobId) -> bool {
        self.current.as_ref().is_some_and(|hold| hold.job == *job)
    }

    /// The held job's queue and need, if this pod must leave room for those under the limits.
    pub fn binding_on(&self, pod: &Pod) -> Option<(TeamId, &Amounts)> {
        let hold = self.current.as_ref()?;
        (!WithinQueues.may_evict(pod, hold.stand_ins.first()?)).then_some((hold.team, &hold.need))
    }

    pub fn note_departure(&mut self, pod: &Key, now: Duration) {
        if let Some(hold) = &mut self.current
            && hold.awaited.remove(pod)
        {
            (hold.progressed_at, hold.is_stirred) = (now, true);
        }
    }

    pub fn take_stirred(&mut self) -> Option<JobId> {
        let hold = self.current.as_mut()?;
        std::mem::take(&mut hold.is_stirred).then(|| hold.job.clone())
    }
}

/// A service's replica, or a member that its gang can do without, is no job that could starve.
fn may_starve(wait: &Wait) -> bool {
    let is_job =
        matches!(wait.job, JobId::Gang(_)) || (wait.sample.gang.is_none() && !wait.sample.is_service());
    is_job && !matches!(wait.cause, Cause::Barred | Cause::Victims)
}

impl Engine {
    pub(in crate::engine) fn has_room_held(&self, id: &GangId) -> bool {
        let hold = self.shares.as_ref().and_then(|shares| shares.holds.current.as_ref());
        hold.is_some_and(|hold| matches!(&hold.job, JobId::Gang(held) if held == id))
    }

    /// A sentence for the message of a job that fits nowhere, because held room looks free to its owner.
    pub(in crate::engine) fn remark_on_hold(&self, job: &JobId) -> String {
        match self.shares.as_ref().and_then(|shares| shares.holds.current.as_ref()) {
            Some(hold) if hold.job == *job => " Room is being held for it as other jobs end.".into(),
            Some(_) => " Some room is being held for a job that has waited longer.".into(),
            None => String::new(),
        }
    }

    /// The held job waits no longer.
    pub(super) fn finish_hold(&mut self, now: Duration) {
        if let Some(shares) = &mut self.shares
            && let Some(hold) = shares.holds.current.as_ref().filter(|hold| hold.is_over_share)
        {
            // It may be reclaimed soon after it starts. Nodes should not then be drained for it again at once.
            shares
                .holds
                .passed_over
                .insert(hold.job.clone(), now.saturating_add(shares.settings.hold_timeout));
        }
        self.end_hold(now);
    }

    pub(super) fn end_hold(&mut self, now: Duration) {
        let Some(shares) = &mut self.shares else { return };
        let Some(hold) = shares.holds.current.take() else { return };
        shares.waits.stir();
        hold.stand_ins.iter().for_each(|stand_in| self.nominate(stand_in, None, now));
    }

    /// Begins, moves or ends the hold. Returns the time that planning took.
    pub(super) fn review_hold(&mut self, now: Duration) -> Duration {
        let Some(shares) = &mut self.shares else { return Duration::ZERO };
        let (holds, timeout) = (&mut shares.holds, shares.settings.hold_timeout);
        holds.passed_over.retain(|_, until| now < *until);
        holds.hopeless.retain(|_, until| now < *until);
        match &holds.current {
            None => self.begin_hold(now),
            Some(hold) if hold.progressed_at.saturating_add(timeout) <= now => {
                holds.passed_over.insert(hold.job.clone(), now.saturating_add(timeout));
                holds.expired += 1;
                self.end_hold(now);
                Duration::ZERO
            }
            Some(hold) if hold.replan_at <= now => {
                let (job, mut cost) = (hold.job.clone(), Duration::ZERO);
                if !self.hold_for(&job, &mut cost, now)
                    && let Some(hold) = self.shares.as_mut().and_then(|shares| shares.holds.current.as_mut())
                {
                    (hold.failed_plans, hold.replan_at) = (hold.failed_plans + 1, now + REPLAN_INTERVAL);
                    if hold.failed_plans >= MAX_FAILED_PLANS {
                        self.end_hold(now);
                    }
                }
                cost
            }
            Some(_) => Duration::ZERO,
        }
    }

    /// Each queue puts forward its first overdue job. Of those, the one that has waited longest gets the hold, but a
    /// queue that is over its share comes after all that are not.
    fn next_to_starve(&self, now: Duration) -> Option<(JobId, u64)> {
        let shares = self.shares.as_ref()?;
        let is_due = |wait: &&Wait| {
            wait.since.saturating_add(shares.settings.hold_after) <= now
                && may_starve(wait)
                && !shares.holds.hopeless.contains_key(&wait.shape)
                && !shares.holds.passed_over.contains_key(&wait.job)
        };
        let firsts =
            shares.waits.by_team.iter().filter_map(|(team, line)| Some((*team, line.values().find(is_due)?)));
        let (_, wait) =
            firsts.min_by_key(|(team, wait)| (shares.tree.borrowers.contains(team), wait.since))?;
        Some((wait.job.clone(), wait.shape))
    }

    fn begin_hold(&mut self, now: Duration) -> Duration {
        let mut cost = Duration::ZERO;
        while cost < REVIEW_BUDGET
            && let Some((job, shape)) = self.next_to_starve(now)
            && !self.hold_for(&job, &mut cost, now)
            && let Some(shares) = &mut self.shares
        {
            shares.holds.hopeless.insert(shape, now + RETRY_INTERVAL);
            cost += REVIEW_BUDGET / 100;
        }
        cost
    }

    /// Plans the job as if the other jobs had ended, and holds those nodes. Returns false if it would not fit even then.
    fn hold_for(&mut self, job: &JobId, cost: &mut Duration, now: Duration) -> bool {
        let Some(mut bid) = self.bid_of(job, now) else { return false };
        let plan = self
            .with_task_of(job, |engine, task| engine.plan_on(Grounds::Patience, &mut bid, task, None, now));
        *cost += bid.cost;
        let Some(plan) = plan.flatten() else { return false };
        let has_hold = self.shares.as_ref().is_some_and(|shares| shares.holds.is_for(job));
        if plan.victims.is_empty() {
            // It lacks something other than room, or else its turn is about to come.
            self.wake_job(job, now);
            if !has_hold {
                return false;
            }
        }
        self.place_stand_ins(&bid, &plan, now);
        true
    }

    fn place_stand_ins(&mut self, bid: &Bid, plan: &Plan, now: Duration) {
        let Some(shares) = &mut self.shares else { return };
        let replan_at = now + REPLAN_INTERVAL.max(bid.cost * PACE);
        // The job is not expected to start before the last deadline of those that it waits for. A pod whose own
        // deadline is sooner, even if it starts just before the next plan, does not delay it.
        let start = plan.victims.iter().filter_map(|victim| shares.deadline_of(victim)).max();
        let deadline_seconds = start.and_then(|start| u32::try_from((start - millis(replan_at)) / 1000).ok());
        let batch = Some(Interned::new(BatchTerms { queue: None, deadline_seconds, is_hold: true }));
        let stand_in = |pod: &Pod| {
            let key = pod.key.sibling(&format!("{} (held)", pod.key.name).into());
            Arc::new(Pod { key, batch: batch.clone(), ..pod.clone() })
        };
        let stand_ins: Vec<_> = plan.seats.iter().map(|seat| stand_in(&seat.pod)).collect();
        let former = shares.holds.current.take();
        shares.holds.current = Some(Hold {
            job: bid.job.clone(),
            team: bid.team,
            need: bid.need.clone(),
            stand_ins: stand_ins.clone(),
            awaited: plan.victims.iter().map(|victim| victim.key.clone()).collect(),
            progressed_at: former.as_ref().map_or(now, |former| former.progressed_at),
            replan_at,
            failed_plans: 0,
            is_over_share: !shares.tree.is_within_share(bid.team, bid.team, &bid.ask),
            // A first attempt under the hold puts it into the members' message.
            is_stirred: former.is_none(),
        });
        for (stand_in, seat) in stand_ins.iter().zip(&plan.seats) {
            let node = self.state.nodes.name(seat.slot).clone();
            self.nominate(stand_in, Some(&node), now);
        }
        // The refusals that are remembered say nothing of the hold.
        self.queue.note_change();
        let keys: Set<_> = stand_ins.iter().map(|stand_in| &stand_in.key).collect();
        for dropped in
            former.iter().flat_map(|former| &former.stand_ins).filter(|old| !keys.contains(&old.key))
        {
            self.nominate(dropped, None, now);
        }
        // A later deadline lets in pods that were refused under the last one.
        let former_deadline =
            former.as_ref().map(|former| former.stand_ins.first().and_then(|pod| pod.deadline_seconds()));
        if former_deadline.is_some_and(|former| former < deadline_seconds) {
            for (stand_in, seat) in stand_ins.iter().zip(&plan.seats) {
                let node = self.state.nodes.name(seat.slot).clone();
                self.wake_for_room(&node, stand_in, now);
            }
        }
    }
}
