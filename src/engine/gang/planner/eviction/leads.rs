//! Plans evictions on a few nodes that the caller thinks likely, which costs a fraction of a look at them all.

use super::super::{Plan, Planner, Seat};
use super::offer::{Market, Offer, Sharing, is_leaving};
use crate::plugins::eviction_policy::EvictionPolicy;
use crate::state::{NodeSet, Slot};

/// Where to look first.
#[derive(Default)]
pub(in crate::engine) struct Leads {
    /// Nodes with pods that are leaving, whose room may not be spoken for.
    pub vacated: Vec<Slot>,
    /// The nodes of the best victims, in order.
    pub likely: Vec<Slot>,
    /// One victim of this priority is good enough to end the search.
    pub modest_priority: i32,
}

impl Planner<'_> {
    /// It gives up on a gang that has a confinement, and on a plan that costs pods on other nodes, because a wider look
    /// may well avoid that.
    pub fn follow_leads(&mut self, leads: &Leads, policy: &dyn EvictionPolicy) -> Option<Plan> {
        let task = self.task;
        if task.confinement.is_some() {
            return None;
        }
        let plan = match &task.cohorts[..] {
            [cohort] if cohort.is_plain && task.missing.total == 1 => self.seat_one(leads, policy),
            _ => self.seat_all(leads, policy),
        }?;
        let seated: NodeSet = plan.seats.iter().map(|seat| seat.slot).collect();
        let pods = self.transaction.state().pods();
        let is_local = plan
            .victims
            .iter()
            .filter_map(|victim| pods.get(&victim.key)?.slot)
            .all(|slot| seated.contains(slot));
        is_local.then_some(plan)
    }

    fn seat_all(&mut self, leads: &Leads, policy: &dyn EvictionPolicy) -> Option<Plan> {
        let base = self.transaction.state().clone();
        self.focus = Some(leads.vacated.iter().chain(&leads.likely).copied().collect());
        let plans = self.plans_for(base.nodes.live(), &base, policy);
        self.focus = None;
        plans.into_iter().min_by_key(|(harm, _)| *harm).map(|(_, plan)| plan)
    }

    /// For one pod that only needs resources, an offer is a whole plan. So nothing need be tried, or copied first.
    fn seat_one(&mut self, leads: &Leads, policy: &dyn EvictionPolicy) -> Option<Plan> {
        let (task, state) = (self.task, self.transaction.state());
        let (cohort, mut market) = (&task.cohorts[0], Market::new(state, task, policy, Sharing::Whole));
        let room = task.room(state, cohort);
        let mut best: Option<(Offer, Slot)> = None;
        for (at, slot) in leads.vacated.iter().chain(&leads.likely).copied().enumerate() {
            self.effort.glances += 4 * state.nodes.residents(slot).len() + 1;
            let offer = cohort.reach.contains(slot).then(|| market.offer(state, &room, cohort, slot));
            let Some(offer) = offer.flatten() else { continue };
            let is_free = offer.victims.iter().all(|victim| is_leaving(state, victim));
            let is_modest =
                at >= leads.vacated.len() && offer.price.is_within_one_pod_of(leads.modest_priority);
            if best.as_ref().is_none_or(|(best, _)| offer.price < best.price) {
                best = Some((offer, slot));
            }
            if is_free || is_modest {
                break;
            }
        }
        let (offer, slot) = best?;
        market.sell(offer.victims);
        Some(Plan {
            seats: vec![Seat { pod: cohort.sample().clone(), slot, cohort: 0 }],
            victims: market.sold,
        })
    }
}
