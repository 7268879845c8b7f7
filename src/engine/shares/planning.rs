//! Finds a complete plan for a job in a queue: a node for each member, and room under every limit.
//!
//! The planner of gangs finds the nodes, and the victims that are in the way there. If the job is then still over a
//! limit, `relief` takes further victims from the queues that count against it.

use std::sync::Arc;
use std::time::Duration;

use super::amounts::Amounts;
use super::charges::{Phase, millis};
use super::grounds::{Grounds, Taking};
use super::tree::{ROOT, TeamId};
use super::{Bid, JobId, Shares};
use crate::engine::gang::{Leads, Planner, Task};
use crate::engine::{Engine, Plan};
use crate::model::Pod;
use crate::plugins::eviction_policy::{EvictionPolicy, WithinQueues};
use crate::state::{Slot, State};

/// A search for victims first looks only at the nodes of this many likely ones, and two more for each member.
const LIKELY_VICTIMS: usize = 4;
/// It also looks at this many nodes that pods are leaving, and one more for each member.
const MAX_VACATED: usize = 16;

impl Shares {
    /// The queues that could give something up, those furthest over their shares first.
    fn givers(&self, bid: &Bid, grounds: Grounds, within: TeamId) -> Vec<TeamId> {
        let tree = &self.tree;
        let mut givers = match grounds {
            Grounds::Reclaim { .. } => tree.borrowers.iter().copied().filter(|id| *id != bid.team).collect(),
            Grounds::Priority => vec![bid.team],
            Grounds::Patience => tree.subtree(within),
        };
        givers.retain(|id| tree.is_within(*id, within));
        givers.sort_by(|a, b| tree.teams[*b].ratio.total_cmp(&tree.teams[*a].ratio));
        givers
    }

    /// A few nodes where the pods that are leaving free more than the nominees will take. A large victim often does,
    /// and the next job should then evict nobody else.
    fn vacated_nodes(&mut self, state: &State, bid: &Bid) -> Vec<Slot> {
        let (mut useful, mut spent) = (Vec::new(), Vec::new());
        for slot in self.charges.vacated.iter() {
            let mut spare = Amounts::default();
            let charge = |pod: &Pod| self.charges.get(&pod.key);
            let residents = state.nodes.residents(slot).iter().filter_map(|resident| charge(&resident.pod));
            residents
                .filter(|charge| charge.phase.is_leaving())
                .for_each(|charge| spare.shift(&charge.amounts, 1));
            if state.nodes.get(slot).is_some() {
                let nominees =
                    state.nominations.on(state.nodes.name(slot)).iter().filter_map(|pod| charge(pod));
                nominees.for_each(|charge| spare.shift(&charge.amounts, -1));
            }
            let scarce = bid.ask.scarcest();
            if spare.get(scarce) > 0 {
                useful.push(slot)
            } else {
                spent.push(slot)
            }
            if useful.len() >= MAX_VACATED + bid.members.len() {
                break;
            }
        }
        spent.into_iter().for_each(|slot| self.charges.vacated.remove(slot));
        useful
    }
}

impl<'a> Taking<'a> {
    /// The running pods in or below a queue that may be taken: from the queue that is furthest over its share, of the
    /// lowest priority, and the newest.
    pub(super) fn candidates<'s>(
        &self,
        state: &'s State,
        within: TeamId,
    ) -> impl Iterator<Item = &'s Arc<Pod>> {
        let givers = self.shares.givers(self.bid, self.grounds, within);
        let running = givers.into_iter().flat_map(|giver| &self.shares.tree.teams[giver].running);
        let pods = running.filter_map(move |place| Some(&state.pods().get(&place.pod)?.pod));
        pods.filter(|pod| self.may_evict(&self.bid.members[0], pod))
    }

    fn leads(&self, state: &State, vacated: Vec<Slot>) -> Leads {
        let mut leads = Leads { vacated, ..Leads::default() };
        for pod in self.candidates(state, ROOT).take(LIKELY_VICTIMS + 2 * self.bid.members.len()) {
            if leads.likely.is_empty() {
                leads.modest_priority = pod.priority;
            }
            leads.likely.extend(state.pods().get(&pod.key).and_then(|record| record.slot));
        }
        leads
    }
}

impl Engine {
    /// Lends the engine's queues to `work`, with the job's own held room left out of its queue's use. The engine is
    /// without them meanwhile, so `work` must not commit anything.
    fn with_shares<T>(&mut self, bid: &Bid, work: impl FnOnce(&mut Self, &mut Shares) -> T) -> Option<T> {
        let mut shares = self.shares.take()?;
        let result = shares.without(bid.team, &bid.counted, |shares| work(self, shares));
        self.shares = Some(shares);
        Some(result)
    }

    /// Whether it is worth looking for pods to reclaim for the job.
    pub(super) fn may_reclaim(&mut self, bid: &Bid) -> bool {
        let Some(shares) = &mut self.shares else { return false };
        bid.may_evict
            && !shares.tree.borrowers.is_empty()
            && shares.without(bid.team, &bid.counted, |shares| {
                shares.tree.is_within_share(bid.team, bid.team, &bid.ask)
            })
            && (bid.is_nominated || !shares.waits.is_fruitless(bid.shape(&self.state)))
    }

    /// Plans in free room, or else by reclaim, or else by priority within the job's own queue.
    pub(in crate::engine) fn plan_bid(&mut self, bid: &mut Bid, task: &Task, now: Duration) -> Option<Plan> {
        let mut planner = Planner::new(self, task, now);
        let free = planner.plan(None);
        bid.cost += planner.effort.time();
        drop(planner);
        if (free.is_some() && !bid.is_limited()) || !bid.may_evict {
            return free.filter(|_| !bid.is_limited());
        }
        if let Some(plan) = self.plan_reclaim(bid, task, free.clone(), now) {
            return Some(plan);
        }
        // A single pod that lacks only a node preempts as any other pod does, when its ordinary attempt fails.
        if matches!(bid.job, JobId::Pod(_)) && !bid.is_limited() {
            return None;
        }
        self.plan_on(Grounds::Priority, bid, task, free, now)
    }

    /// `free` is a plan that needs no victims for the sake of its nodes, if there is one.
    pub(super) fn plan_reclaim(
        &mut self,
        bid: &mut Bid,
        task: &Task,
        free: Option<Plan>,
        now: Duration,
    ) -> Option<Plan> {
        // A job that has reclaimed already may be waiting for its victims, whatever the shares have become since.
        if !self.may_reclaim(bid) && !bid.is_nominated {
            return None;
        }
        let grounds = self.with_shares(bid, |_, shares| shares.reclaim_grounds(bid))?;
        let plan = self.plan_on(grounds, bid, task, free, now);
        if plan.is_none() && !bid.is_nominated {
            self.shares.as_mut()?.waits.note_fruitless(bid.shape(&self.state));
        }
        plan
    }

    pub(super) fn plan_on(
        &mut self,
        grounds: Grounds,
        bid: &mut Bid,
        task: &Task,
        free: Option<Plan>,
        now: Duration,
    ) -> Option<Plan> {
        let mut cost = Duration::ZERO;
        let plan = self.with_shares(bid, |engine, shares| {
            let is_fresh_reclaim =
                matches!(grounds, Grounds::Reclaim { .. }) && !bid.is_nominated && free.is_none();
            let vacated = is_fresh_reclaim.then(|| shares.vacated_nodes(&engine.state, bid));
            let taking = Taking { shares, bid, grounds, now: millis(now) };
            let leads = vacated.map(|vacated| taking.leads(&engine.state, vacated));
            let plan = free.or_else(|| engine.find_nodes(taking, leads.as_ref(), task, &mut cost, now))?;
            shares.complete(plan, (bid, grounds, millis(now)), &engine.state, &engine.judge.options)
        });
        bid.cost += cost;
        plan?
    }

    fn find_nodes(
        &mut self,
        taking: Taking<'_>,
        leads: Option<&Leads>,
        task: &Task,
        cost: &mut Duration,
        now: Duration,
    ) -> Option<Plan> {
        if leads.is_some_and(|leads| leads.likely.is_empty() && leads.vacated.is_empty()) {
            return None;
        }
        let policy: &dyn EvictionPolicy =
            if taking.grounds == Grounds::Priority { &WithinQueues } else { &taking };
        let mut planner = Planner::new(self, task, now);
        let plan = leads
            .and_then(|leads| planner.follow_leads(leads, policy))
            .or_else(|| planner.plan(Some(policy)));
        *cost += planner.effort.time();
        plan
    }

    /// Lends `look` the policy by which the job may reclaim.
    pub(in crate::engine) fn with_reclaim_policy<T>(
        &mut self,
        bid: &Bid,
        now: Duration,
        look: impl FnOnce(&Self, &dyn EvictionPolicy) -> T,
    ) -> Option<T> {
        self.with_shares(bid, |engine, shares| {
            look(engine, &Taking { shares, bid, grounds: shares.reclaim_grounds(bid), now: millis(now) })
        })
    }

    /// The job is about to evict these victims, and to be nominated.
    pub(in crate::engine) fn note_taking(
        &mut self,
        bid: &Bid,
        seated: &[&Pod],
        victims: &[Arc<Pod>],
        now: Duration,
    ) {
        self.stop_waiting(&bid.job, now);
        let Some(shares) = &mut self.shares else { return };
        let mut is_earned = false;
        for charge in victims.iter().filter_map(|victim| shares.charges.get(&victim.key)) {
            let is_reclaimed = charge.team != bid.team;
            is_earned |= is_reclaimed || charge.is_earned;
            shares.tree.teams[charge.team].reclaimed +=
                u64::from(is_reclaimed && charge.phase == Phase::Using);
        }
        if is_earned {
            seated.iter().for_each(|pod| shares.set_earned(&pod.key, true));
        }
    }
}
