//! Whose room a job in a queue may count on.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

use super::amounts::Amounts;
use super::charges::{Charge, Phase, millis};
use super::tree::TeamId;
use super::{Bid, Shares};
use crate::model::Pod;
use crate::plugins::eviction_policy::{Allowance, EvictionPolicy, Harm, WithinQueues};

/// Why other pods would make way.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grounds {
    /// Their queues have borrowed what the job's queue is owed. It stays within its share at so many levels, counting
    /// from itself, and may take from the siblings of those.
    Reclaim { levels: usize },
    /// They are in the job's own queue, and have a lower priority.
    Priority,
    /// They are jobs, and will end by themselves. Nobody is evicted on these grounds.
    Patience,
}

/// The policy for one bid.
#[derive(Clone, Copy)]
pub(super) struct Taking<'a> {
    pub shares: &'a Shares,
    pub bid: &'a Bid,
    pub grounds: Grounds,
    /// In milliseconds.
    pub now: i64,
}

/// What a draft has taken from each queue so far.
type Spent = Vec<(TeamId, Amounts)>;

fn spend(spent: &mut Spent, charge: &Charge) {
    match spent.iter_mut().find(|(team, _)| *team == charge.team) {
        Some((_, amounts)) => amounts.shift(&charge.amounts, 1),
        None => spent.push((charge.team, charge.amounts.clone())),
    }
}

impl Shares {
    /// The grounds on which the job may reclaim. Its own queue's use must leave it out.
    pub(super) fn reclaim_grounds(&self, bid: &Bid) -> Grounds {
        let is_within = |above: &TeamId| self.tree.is_within_share(bid.team, *above, &bid.ask);
        Grounds::Reclaim { levels: self.tree.path(bid.team).take_while(is_within).count() }
    }

    fn is_safe(&self, charge: &Charge) -> bool {
        let team = &self.tree.teams[charge.team];
        let is_covered = |(resource, _)| team.earned.get(resource) <= team.share.get(resource);
        charge.is_earned && team.measures(&charge.amounts).all(is_covered)
    }

    /// Whether the job may evict these pods of its own queue. It may not displace jobs that got their room by reclaim
    /// only to borrow: it would be reclaimed in its turn, they would reclaim again, and so on without end.
    pub(super) fn may_displace(&self, bid: &Bid, victims: &[Arc<Pod>]) -> bool {
        let team = &self.tree.teams[bid.team];
        let mut freed = Amounts::default();
        for charge in victims.iter().filter_map(|victim| self.charges.get(&victim.key)) {
            if charge.phase == Phase::Using && charge.team == bid.team && self.is_safe(charge) {
                freed.shift(&charge.amounts, 1);
            }
        }
        freed.iter().next().is_none()
            || team.measures(&bid.ask).all(|(resource, amount)| {
                team.earned.get(resource) - freed.get(resource) + amount <= team.share.get(resource)
            })
    }

    /// When the pod's `activeDeadlineSeconds` will end it, in milliseconds.
    pub(super) fn deadline_of(&self, pod: &Pod) -> Option<i64> {
        Some(self.charges.get(&pod.key)?.bound_at? + 1000 * i64::from(pod.deadline_seconds()?))
    }
}

impl Taking<'_> {
    /// Whether every queue from the giver up to where it meets the taker's branch is over its share, in a resource
    /// that both this pod and the job take.
    fn has_borrowed(&self, charge: &Charge, spent: &Spent) -> bool {
        let (tree, Grounds::Reclaim { levels }) = (&self.shares.tree, self.grounds) else { return false };
        let giver = &tree.teams[charge.team];
        let meets_at = |above: &TeamId| tree.path(self.bid.team).position(|own| own == *above);
        let branch = || tree.path(charge.team).take_while(|above| meets_at(above).is_none());
        if !tree.borrowers.contains(&charge.team)
            || !tree
                .path(charge.team)
                .find_map(|above| meets_at(&above))
                .is_some_and(|at| (1..=levels).contains(&at))
            || !branch().all(|above| tree.teams[above].terms.is_reclaimable)
        {
            return false;
        }
        giver.measures(&charge.amounts).filter(|(resource, _)| self.bid.ask.get(*resource) > 0).any(
            |(resource, _)| {
                branch().all(|above| {
                    let taken = spent.iter().filter(|(team, _)| tree.is_within(*team, above));
                    let taken: i128 = taken.map(|(_, amounts)| amounts.get(resource)).sum();
                    tree.teams[above].total.used.get(resource) - taken > tree.teams[above].share.get(resource)
                })
            },
        )
    }

    fn may_reclaim(&self, pod: &Pod) -> bool {
        let Some(charge) = self.shares.charges.get(&pod.key) else { return false };
        let is_old_enough = |at| at + millis(self.shares.settings.min_runtime) <= self.now;
        charge.phase.is_leaving()
            || (charge.bound_at.is_some_and(is_old_enough) && self.is_fair_game(pod, charge, &Spent::new()))
    }

    fn is_fair_game(&self, pod: &Pod, charge: &Charge, spent: &Spent) -> bool {
        self.has_borrowed(charge, spent) && !self.shares.is_safe(charge) && !pod.is_infrastructure()
    }

    /// Whether the pods, which fall together, may be taken once `spent` has been.
    fn may_take_unit(&self, unit: &[Arc<Pod>], spent: &Spent) -> bool {
        if unit.iter().all(|pod| WithinQueues::is_expendable(pod)) {
            return true;
        }
        let charged = || unit.iter().map(|pod| (pod, self.shares.charges.get(&pod.key)));
        let team = charged().next().and_then(|(_, charge)| charge).map(|charge| charge.team);
        let is_exposed = |pod: &Pod, charge: &Charge| {
            Some(charge.team) == team && !self.shares.is_safe(charge) && !pod.is_infrastructure()
        };
        charged().all(|(pod, charge)| charge.is_some_and(|charge| is_exposed(pod, charge)))
            && charged().any(|(_, charge)| charge.is_some_and(|charge| self.has_borrowed(charge, spent)))
    }
}

impl fmt::Debug for Taking<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Taking({})", self.bid.job)
    }
}

impl EvictionPolicy for Taking<'_> {
    fn may_evict(&self, preemptor: &Pod, other: &Pod) -> bool {
        match self.grounds {
            Grounds::Reclaim { .. } if !WithinQueues::is_expendable(other) => self.may_reclaim(other),
            Grounds::Reclaim { .. } | Grounds::Priority => WithinQueues.may_evict(preemptor, other),
            Grounds::Patience => {
                other.is_terminating || !other.is_service() || WithinQueues.may_evict(preemptor, other)
            }
        }
    }

    fn allowance(&self) -> Option<Box<dyn Allowance + '_>> {
        let is_reclaim = matches!(self.grounds, Grounds::Reclaim { .. });
        is_reclaim.then(|| Box::new(Borrowed { taking: *self, spent: Spent::new() }) as Box<dyn Allowance>)
    }

    fn harm(&self, victims: &[Arc<Pod>], violations: usize) -> Harm {
        if self.grounds != Grounds::Patience || victims.is_empty() {
            return Harm::of(victims, violations);
        }
        // The best pods to wait for are few, and end soon. Without a deadline, the oldest is the best guess.
        const UNKNOWN: i64 = i64::MAX / 2;
        let end = |pod: &Arc<Pod>| {
            let bound_at = self.shares.charges.get(&pod.key).and_then(|charge| charge.bound_at);
            self.shares.deadline_of(pod).unwrap_or(UNKNOWN + bound_at.unwrap_or(self.now))
        };
        let start = Reverse(-victims.iter().map(end).max().unwrap_or(0));
        Harm {
            violations: 0,
            top_priority: 0,
            priority_sum: (victims.len() as i64) << 31,
            victims: victims.len(),
            start,
        }
    }
}

/// Lets a plan take from a queue only for as long as that is over its share.
struct Borrowed<'a> {
    taking: Taking<'a>,
    spent: Spent,
}

impl Allowance for Borrowed<'_> {
    fn covers(&self, units: &[&[Arc<Pod>]]) -> bool {
        if let [unit] = units {
            return self.taking.may_take_unit(unit, &self.spent);
        }
        let charges = &self.taking.shares.charges;
        let size = |unit: &&[Arc<Pod>]| -> i128 {
            let amounts = unit.iter().filter_map(|pod| Some(&charges.get(&pod.key)?.amounts));
            let scarce = self.taking.bid.ask.scarcest();
            amounts.map(|amounts| amounts.get(scarce)).sum()
        };
        // Only the last victim may take a queue below its share, so the largest goes last.
        let mut units = units.to_vec();
        units.sort_by_cached_key(size);
        let mut spent = self.spent.clone();
        units.iter().all(|unit| {
            let is_covered = self.taking.may_take_unit(unit, &spent);
            unit.iter().filter_map(|pod| charges.get(&pod.key)).for_each(|charge| spend(&mut spent, charge));
            is_covered
        })
    }

    fn spend(&mut self, victim: &Pod) {
        if let Some(charge) = self.taking.shares.charges.get(&victim.key) {
            spend(&mut self.spent, charge);
        }
    }
}
