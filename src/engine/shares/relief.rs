//! The victims that a job needs to come within the limits, wherever they run. Such a job may have free nodes already,
//! as when its siblings have filled their parent's capability.

use std::sync::Arc;

use super::charges::Phase;
use super::charges::is_on_cordoned_node;
use super::grounds::{Grounds, Taking};
use super::limits::{Ceiling, Counting};
use super::{Bid, Shares};
use crate::engine::preemption::Costs;
use crate::engine::{Options, Plan};
use crate::model::{Key, Pod, Set};
use crate::plugins::eviction_policy::{EvictionPolicy, WithinQueues};
use crate::state::State;

/// One search for such victims. While it works, their queues' use leaves them out.
struct Relief<'a> {
    shares: &'a mut Shares,
    state: &'a State,
    bid: &'a Bid,
    grounds: Grounds,
    now: i64,
    costs: Costs<'a>,
    /// The plan's victims that were not leaving already.
    taken: Vec<Arc<Pod>>,
    /// Those, and the pods that have turned out to be no use.
    seen: Set<Key>,
}

impl Relief<'_> {
    fn obstacle(&self) -> Option<Ceiling> {
        self.shares.tree.obstacle(self.bid.team, &self.bid.need, Counting::default())
    }

    fn room_under(&self, ceiling: Ceiling) -> i128 {
        let ceilings = self.shares.tree.ceilings(self.bid.team, ceiling.resource, Counting::default());
        let same = ceilings
            .iter()
            .find(|other| (other.team, other.capability) == (ceiling.team, ceiling.capability));
        same.map_or(i128::MAX, |same| same.room)
    }

    /// Tries one more pod, with its gang if that would fall. Returns false if there is none left to try.
    fn try_next(&mut self, ceiling: Ceiling) -> bool {
        let taking = Taking { shares: self.shares, bid: self.bid, grounds: self.grounds, now: self.now };
        let counts = |pod: &Pod| {
            taking.shares.charges.get(&pod.key).is_some_and(|c| c.amounts.get(ceiling.resource) > 0)
                && (ceiling.capability.is_some() || !is_on_cordoned_node(self.state, pod))
        };
        let next = taking
            .candidates(self.state, ceiling.team)
            .find(|pod| !self.seen.contains(&pod.key) && counts(pod));
        let Some(next) = next else { return false };
        self.seen.insert(next.key.clone());
        let is_mate = |pod: &&Arc<Pod>| pod.gang.is_some() && pod.gang_id() == next.gang_id();
        let mates: Vec<_> = self.taken.iter().filter(is_mate).cloned().collect();
        let mut unit = self.costs.with_their_gangs(&[&mates[..], std::slice::from_ref(next)].concat());
        unit.retain(|pod| mates.iter().all(|mate| mate.key != pod.key));
        let is_budgeted = self.costs.budgets.is_strict && self.grounds != Grounds::Patience;
        if taking.allowance().is_some_and(|allowance| !allowance.covers(&[&unit]))
            || (is_budgeted && self.costs.bill(&[&self.taken[..], &unit].concat()).overdrawn.is_some())
        {
            return true;
        }
        self.seen.extend(unit.iter().map(|pod| pod.key.clone()));
        self.shares.shift_pods(&unit, -1);
        // The room of a pod that is within its own queue's guarantee stays with that queue.
        if self.room_under(ceiling) > ceiling.room {
            self.taken.extend(unit);
        } else {
            self.shares.shift_pods(&unit, 1);
        }
        true
    }

    /// Returns the further victims, or `None` if no choice of them brings the job within the limits.
    fn find(mut self) -> Option<Vec<Arc<Pod>>> {
        let for_nodes = self.taken.len();
        self.shares.shift_pods(&self.taken, -1);
        while self.obstacle().is_some_and(|ceiling| self.try_next(ceiling)) {}
        let is_enough = self.obstacle().is_none();
        // A large victim can make an earlier, smaller one needless.
        for at in (for_nodes..self.taken.len()).rev().filter(|_| is_enough) {
            let single = [Arc::clone(&self.taken[at])];
            if single[0].gang.is_none()
                || self.costs.with_their_gangs(&single).len() == 1 && self.is_only_loss(at)
            {
                self.shares.shift_pods(&single, 1);
                if self.obstacle().is_none() {
                    self.taken.remove(at);
                } else {
                    self.shares.shift_pods(&single, -1);
                }
            }
        }
        self.shares.shift_pods(&self.taken, 1);
        is_enough.then(|| self.taken.split_off(for_nodes))
    }

    /// Whether no other member of this victim's gang is taken.
    fn is_only_loss(&self, at: usize) -> bool {
        self.taken.iter().filter(|other| other.gang_id() == self.taken[at].gang_id()).count() == 1
    }
}

impl Shares {
    fn shift_pods(&mut self, pods: &[Arc<Pod>], sign: i128) {
        for charge in pods.iter().filter_map(|pod| self.charges.get(&pod.key)) {
            self.tree.shift_use(charge.team, &charge.amounts, sign);
        }
    }

    fn is_staying(&self, pod: &Pod) -> bool {
        self.charges.get(&pod.key).is_some_and(|charge| charge.phase == Phase::Using)
    }

    /// Adds the victims that the limits call for to a plan that has its nodes.
    pub(super) fn complete(
        &mut self,
        mut plan: Plan,
        taking: (&Bid, Grounds, i64),
        state: &State,
        options: &Options,
    ) -> Option<Plan> {
        let (bid, grounds, now) = taking;
        if self.tree.has_capabilities || self.tree.has_guarantees {
            let taken: Vec<_> =
                plan.victims.iter().filter(|victim| self.is_staying(victim)).cloned().collect();
            let seen = taken.iter().map(|victim| victim.key.clone()).collect();
            let costs = Costs::new(state, options, &WithinQueues);
            plan.victims
                .extend(Relief { shares: self, state, bid, grounds, now, costs, taken, seen }.find()?);
        }
        (grounds != Grounds::Priority || self.may_displace(bid, &plan.victims)).then_some(plan)
    }
}
