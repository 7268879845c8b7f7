//! Looks over the waiting jobs once a second, because no single event says that a job has become able to reclaim: its
//! queue's share may have grown, another queue may have borrowed, or a borrower's pods may have grown old enough.

use std::time::Duration;

use super::amounts::Amounts;
use super::charges::millis;
use super::tree::TeamId;
use super::waiting::Cause;
use crate::engine::Engine;
use crate::model::{Map, Set};

/// The waiting jobs are looked over at most this often.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// One review stops planning after about this long, and the next goes on from there.
pub(super) const REVIEW_BUDGET: Duration = Duration::from_millis(20);
/// Reviews get one part in this many of the engine's time.
pub(super) const PACE: u32 = 32;

impl Engine {
    /// Does for the waiting jobs what has fallen due.
    #[inline]
    pub(in crate::engine) fn review_shares(&mut self, now: Duration) {
        if self.shares.is_some() {
            self.refresh_shares(now);
            self.wake_limited(now);
            self.review_gangs(now);
            self.review_waits(now);
        }
    }

    fn review_waits(&mut self, now: Duration) {
        let is_paced = self.judge.options.paces_gangs;
        let Some(shares) = &mut self.shares else { return };
        // Where time stands still, a review is due whenever there is nothing else to do.
        if if is_paced { now < shares.waits.next_review } else { self.queue.has_work() } {
            return;
        }
        let waits = &mut shares.waits;
        let have_pods_aged =
            millis(waits.reviewed.1) < shares.charges.last_bound_at + millis(shares.settings.min_runtime);
        let is_news = waits.has_changed || have_pods_aged || waits.reviewed.0 != self.queue.changes();
        let mut cost = Duration::ZERO;
        if is_news || waits.is_review_unfinished {
            if !waits.is_review_unfinished {
                waits.forget_fruitless();
                (waits.has_changed, waits.reviewed) = (false, (self.queue.changes(), now));
            }
            cost += self.wake_reclaimers(if is_paced { REVIEW_BUDGET } else { Duration::MAX }, now);
        }
        if is_paced {
            cost += self.review_hold(now);
        }
        if let Some(shares) = &mut self.shares {
            // A job that was woken for room under a limit may have met an error, and left that room to the next.
            shares.waits.is_stirred |= is_paced;
            shares.waits.next_review = now + REVIEW_INTERVAL.max(cost * PACE);
        }
    }

    /// Wakes the jobs that could now reclaim room, as many as their queues' shares allow. Returns the time that it took.
    fn wake_reclaimers(&mut self, budget: Duration, now: Duration) -> Duration {
        let mut cost = Duration::ZERO;
        let Some(shares) = &mut self.shares else { return cost };
        shares.waits.is_review_unfinished = false;
        if shares.waits.is_empty() {
            return cost;
        }
        shares.tree.divide();
        if shares.tree.borrowers.is_empty() {
            return cost;
        }
        let mut hopefuls = Vec::new();
        for (team, line) in &shares.waits.by_team {
            for wait in line
                .values()
                .filter(|wait| wait.may_evict && !matches!(wait.cause, Cause::Barred | Cause::Victims))
            {
                if shares.tree.is_within_share(*team, *team, &wait.ask)
                    && !shares.waits.is_fruitless(wait.shape)
                {
                    hopefuls.push((*team, wait.job.clone(), wait.shape, wait.ask.clone()));
                }
            }
        }
        let (mut promising, mut woken) = (Set::default(), Map::<TeamId, Amounts>::default());
        for (team, job, shape, mut ask) in hopefuls {
            let Some(shares) = &mut self.shares else { break };
            ask.shift(woken.entry(team).or_default(), 1);
            if shares.waits.is_fruitless(shape) || !shares.tree.is_within_share(team, team, &ask) {
                continue;
            }
            if !promising.contains(&shape) {
                if cost > budget {
                    shares.waits.is_review_unfinished = true;
                    break;
                }
                let Some(mut bid) = self.bid_of(&job, now).filter(|bid| !bid.is_hopeless()) else { continue };
                let plan =
                    self.with_task_of(&job, |engine, task| engine.plan_reclaim(&mut bid, task, None, now));
                cost += bid.cost;
                if plan.flatten().is_none() {
                    continue;
                }
                promising.insert(shape);
            }
            woken.insert(team, ask);
            self.wake_job(&job, now);
        }
        cost
    }
}
