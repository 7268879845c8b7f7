//! What a job asks of its queue when its turn comes, and whether the limits allow that.

use std::sync::Arc;
use std::time::Duration;

use super::amounts::Amounts;
use super::charges::Phase;
use super::limits::{Ceiling, Counting};
use super::tree::TeamId;
use super::{JobId, Shares};
use crate::engine::{Complaint, Engine};
use crate::model::{Pod, PodGroup, Set, hash_of};
use crate::plugins::Waiter;
use crate::state::State;

/// Why a queue does not let a job start now.
#[derive(Clone)]
pub(super) enum Limit {
    /// Only a change to a Queue can help.
    Barred(Complaint),
    /// Pods that are staying are in the way, so evicting some of them could help.
    Reached(Ceiling),
    /// It will have room once the pods that are leaving have gone.
    Draining(Ceiling),
    /// What is left is held for a job that has waited too long.
    Held(Ceiling),
}

/// One job's request to its queue.
pub(in crate::engine) struct Bid {
    pub(super) job: JobId,
    pub(super) team: TeamId,
    /// Never empty. There may be more than the job needs.
    pub(super) members: Vec<Arc<Pod>>,
    /// The most that the members which it needs can come to.
    pub(super) ask: Amounts,
    /// The same, or its `minResources` if that is more. The limits must have room for this.
    pub(super) need: Amounts,
    /// What its queue counts as used for it already, because room is held for its members.
    pub(super) counted: Amounts,
    pub(super) is_nominated: bool,
    pub(super) may_evict: bool,
    pub(super) limit: Option<Limit>,
    /// Roughly how long planning for it has taken.
    pub cost: Duration,
}

impl Bid {
    pub fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    /// Whether no plan could let the job start now.
    pub fn is_hopeless(&self) -> bool {
        match self.limit {
            None => false,
            Some(Limit::Reached(_)) => !self.may_evict,
            Some(_) => true,
        }
    }

    /// Whether the job is only waiting for its victims to leave its queue.
    pub fn keeps_nominations(&self) -> bool {
        self.is_nominated && matches!(self.limit, Some(Limit::Draining(_)))
    }

    /// Jobs of the same shape fit, and may evict, in the same places.
    pub(super) fn shape(&self, state: &State) -> u64 {
        let mut shape = hash_of(self.need.iter().collect::<Vec<_>>());
        for pod in &self.members {
            shape = hash_of((shape, Waiter::likeness(pod), &pod.ports, pod.role()));
        }
        let first = &self.members[0];
        let Some(membership) = &first.gang else { return shape };
        let group = state.gangs.group(&membership.gang).map(|group| &group.spec.topology);
        // A gang that has begun may be tied to a domain.
        let own = (state.gangs.headcount(&membership.gang).placed > 0).then_some(&membership.gang);
        hash_of((shape, &membership.topology, group, own))
    }
}

impl Shares {
    /// What `missing` of these members can come to. Which of them a plan takes is not known, so it takes the largest.
    fn ask_of(&self, members: &[Arc<Pod>], missing: usize) -> Amounts {
        let mut claims = Set::default();
        let charges = members.iter().filter_map(|pod| self.charges.get(&pod.key));
        let each = charges.map(|charge| {
            let mut amounts = charge.amounts.clone();
            for (_, part) in charge.claims.iter().filter(|(claim, _)| !claims.insert(claim)) {
                amounts.shift(part, -1);
            }
            amounts
        });
        let mut ask = Amounts::default();
        if members.len() <= missing {
            each.for_each(|amounts| ask.shift(&amounts, 1));
            return ask;
        }
        let mut each: Vec<_> = each.collect();
        for resource in 0..self.tree.resources {
            each.sort_unstable_by_key(|amounts| std::cmp::Reverse(amounts.get(resource)));
            *ask.at(resource) = each.iter().take(missing).map(|amounts| amounts.get(resource)).sum();
        }
        ask
    }

    /// Does `work` while the queue's use leaves out the room that is held for the job itself.
    pub(super) fn without<T>(
        &mut self,
        team: TeamId,
        counted: &Amounts,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        if counted.iter().next().is_none() {
            return work(self);
        }
        self.tree.shift_use(team, counted, -1);
        self.tree.shift(team, |tally| &mut tally.nominated, counted, -1);
        let result = work(self);
        self.tree.shift_use(team, counted, 1);
        self.tree.shift(team, |tally| &mut tally.nominated, counted, 1);
        result
    }

    /// What counts against the limits for a job that is about to start. `pod` is any of its members.
    pub(super) fn counting_for(&self, pod: &Pod, is_nominated: bool) -> Counting<'_> {
        let held = if is_nominated { None } else { self.holds.binding_on(pod) };
        Counting { leaving: true, skips_nominees: is_nominated, unschedulable: false, held }
    }

    fn limit_on(&self, bid: &Bid) -> Option<Limit> {
        if let Some(complaint) = self.tree.why_never(bid.team, &bid.need, &self.catalogue) {
            return Some(Limit::Barred(complaint));
        }
        let obstacle = |counting| self.tree.obstacle(bid.team, &bid.need, counting);
        let everything = self.counting_for(&bid.members[0], bid.is_nominated);
        let any = obstacle(everything);
        // For any job but a nominee, `everything` is the strictest count.
        if any.is_none() && !bid.is_nominated {
            return None;
        }
        let reached = obstacle(Counting::default()).map(Limit::Reached);
        let draining = || obstacle(Counting { held: None, ..everything }).map(Limit::Draining);
        reached.or_else(draining).or(any.map(Limit::Held))
    }

    pub(super) fn complain_of(&self, limit: &Limit) -> Complaint {
        match limit {
            Limit::Barred(complaint) => complaint.clone(),
            Limit::Reached(ceiling) | Limit::Draining(ceiling) => {
                self.tree.complain_of(*ceiling, &self.catalogue)
            }
            Limit::Held(ceiling) => {
                let Complaint { reason, message } = self.tree.complain_of(*ceiling, &self.catalogue);
                Complaint::new(
                    reason,
                    message + ", counting the room that is held for a job that has waited longer",
                )
            }
        }
    }
}

impl Engine {
    /// The bid of a job that needs `missing` of these members. `stand_ins` hold the room of members that it has lost.
    pub(in crate::engine) fn bid(
        &mut self,
        job: JobId,
        members: &[Arc<Pod>],
        missing: usize,
        stand_ins: &[Arc<Pod>],
        may_evict: bool,
        now: Duration,
    ) -> Option<Bid> {
        members.first()?.queue.as_ref()?;
        self.refresh_shares(now);
        let shares = self.shares.as_mut()?;
        shares.tree.divide();
        let team = shares.charges.get(&members[0].key)?.team;
        let ask = shares.ask_of(members, missing);
        let mut need = ask.clone();
        if let JobId::Gang(id) = &job
            && let Some(group) = self.state.gangs.group(id)
            && self.state.gangs.headcount(id).placed + self.state.gangs.finished_count(id) == 0
        {
            need.raise_to(&shares.catalogue.of_resources(&group.spec.min_resources));
        }
        let (mut counted, mut is_nominated) = (Amounts::default(), false);
        if !self.state.nominations.is_empty() {
            let charges = members.iter().chain(stand_ins).filter_map(|pod| shares.charges.get(&pod.key));
            for charge in charges.filter(|charge| charge.phase == Phase::Using && charge.team == team) {
                counted.shift(&charge.amounts, 1);
                is_nominated = true;
            }
        }
        let (members, cost) = (members.to_vec(), Duration::ZERO);
        let mut bid =
            Bid { job, team, members, ask, need, counted, is_nominated, may_evict, limit: None, cost };
        bid.limit = shares.without(team, &bid.counted, |shares| shares.limit_on(&bid));
        Some(bid)
    }

    /// Why the group's queue could not start it even in an empty cluster.
    pub(in crate::engine) fn why_barred(&self, group: &PodGroup) -> Option<Complaint> {
        let shares = self.shares.as_ref()?;
        let member = self.state.gangs.members(&group.id).find_map(|key| self.state.pods().get(&key));
        let name = match member {
            Some(member) => member.pod.queue.as_deref()?,
            None => group.spec.queue.as_ref()?,
        };
        let Some(team) = shares.tree.by_name.get(name) else {
            return super::layout::Terms::missing(name).bar;
        };
        let need = shares.catalogue.of_resources(&group.spec.min_resources);
        shares.tree.why_never(*team, &need, &shares.catalogue)
    }
}
