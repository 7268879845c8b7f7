//! Makes room for a gang. Nobody is evicted unless every missing member then has a node.
//!
//! Each node makes an `offer`: the least victims that would let it take one more member, at a price. Members take
//! the cheapest offers one after another. If that fails, as it can when they differ, every pod that may be evicted
//! is taken out and the ordinary search runs. Either way, `trim` then spares each victim that is not needed.

mod leads;
mod offer;
mod trim;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

pub(in crate::engine) use leads::Leads;

use super::domains::Domains;
use super::search::{count_member, is_wanted};
use super::{Plan, Planner, Seat};
use crate::engine::judge::Choice;
use crate::model::Pod;
use crate::plugins::eviction_policy::{EvictionPolicy, Harm};
use crate::state::{NodeSet, Slot, State};
use offer::{Market, Offer, Price, Sharing, is_leaving};

/// For how many domains a plan is worked out in full, once one has been found.
const DOMAINS_COMPARED: usize = 3;
/// How many offers may be tried and then put back, because they cost more than their resources suggested.
const SECOND_THOUGHTS: usize = 200;
/// The most pods that are taken out at once so that the ordinary search can run.
const MAX_CLEARED: usize = 20_000;

/// Nodes on which the gang might fit after evictions.
struct Site {
    nodes: NodeSet,
    estimate: Price,
}

/// The offers for one cohort, cheapest first.
#[derive(Default)]
struct Offers {
    heap: BinaryHeap<Reverse<(Price, Slot)>>,
    /// The nodes that have been listed again at the price that a trial found.
    tried: NodeSet,
}

impl Planner<'_> {
    pub(super) fn make_room(&mut self, policy: &dyn EvictionPolicy) -> Option<Plan> {
        let state = self.transaction.state();
        if !self.task.cohorts.iter().any(|cohort| policy.may_evict_anywhere(cohort.sample(), state)) {
            return None;
        }
        if let Some(plan) = self.await_departures(policy) {
            return Some(plan);
        }
        // Victims are priced against the cluster as it is, while the transaction changes the engine's own state.
        let base = self.transaction.state().clone();
        let mut best: Option<(Harm, Price, Plan)> = None;
        let mut compared = 0;
        for site in self.sites(&base, policy) {
            // A site that promises no less than the best one did is not worth a plan.
            let is_no_better = best.as_ref().is_some_and(|(_, estimate, _)| site.estimate > *estimate);
            let is_settled = compared >= DOMAINS_COMPARED || (compared > 0 && self.task.missing.total > 64);
            if is_no_better || is_settled || self.is_exhausted() {
                break;
            }
            for (harm, plan) in self.plans_for(&site.nodes, &base, policy) {
                if best.as_ref().is_none_or(|(least, ..)| harm < *least) {
                    best = Some((harm, site.estimate, plan));
                }
            }
            compared += usize::from(best.is_some());
        }
        best.map(|(.., plan)| plan)
    }

    /// The plan of a gang that has been nominated, if it holds once the pods that are leaving have gone.
    fn await_departures(&mut self, policy: &dyn EvictionPolicy) -> Option<Plan> {
        let (task, state) = (self.task, self.transaction.state());
        let preemptor = task.cohorts.first()?.sample();
        let nominated: NodeSet = task.nominations.values().copied().collect();
        let residents = nominated.iter().flat_map(|slot| state.nodes.residents(slot));
        let leaving = residents
            .filter(|other| is_leaving(state, &other.pod) && policy.may_evict(preemptor, &other.pod));
        let victims: Vec<_> = leaving.map(|resident| Arc::clone(&resident.pod)).collect();
        if victims.is_empty() {
            return None;
        }
        let start = self.transaction.savepoint();
        self.evict_all(&victims);
        let seats = self.take_nominated_nodes();
        self.transaction.roll_back_to(&start);
        Some(Plan { seats: seats?, victims })
    }

    fn evict_all<'v>(&mut self, victims: impl IntoIterator<Item = &'v Arc<Pod>>) {
        for victim in victims {
            self.effort.steps += 1;
            self.transaction.evict(&victim.key, self.task.cohorts[0].sample());
        }
    }

    /// The regions that could hold the gang if everyone were evicted who may be, cheapest first.
    ///
    /// Fewer victims matter more than a narrow domain, so only the widest level that the gang allows is considered.
    fn sites(&mut self, base: &State, policy: &dyn EvictionPolicy) -> Vec<Site> {
        let task = self.task;
        let mut market = Market::new(base, task, policy, Sharing::Spread);
        let rooms: Vec<_> = task.cohorts.iter().map(|cohort| task.room(base, cohort)).collect();
        let Some(confinement) = task.open_choice().filter(|confinement| confinement.required > 0) else {
            let nodes = task.widest_region(base);
            let glances = std::cell::Cell::new(0);
            let is_possible = task.could_suffice(|cohort| {
                let (room, mut total) = (task.room(base, cohort), 0);
                for slot in cohort.confined(&cohort.reach, &nodes).iter() {
                    glances.set(glances.get() + 1 + base.nodes.residents(slot).len());
                    total += market.most_room(&room, cohort, slot);
                    if total >= cohort.members.len() {
                        return cohort.members.len();
                    }
                }
                total
            });
            self.effort.glances += glances.get();
            return if is_possible { vec![Site { nodes, estimate: Price::FREE }] } else { Vec::new() };
        };
        let most_room = |at: usize, slot| market.most_room(&rooms[at], &task.cohorts[at], slot);
        let domains = Domains::new(base, task, confinement, |cohort| &cohort.reach, most_room);
        self.effort.glances += domains.glances() + base.placed();
        let mut sites = Vec::new();
        for domain in domains.widest().filter(|domain| domain.takes >= task.missing.total) {
            let estimate = market.estimate(&rooms, domains.slots(domain));
            sites.push(Site { nodes: domains.nodes(domain), estimate });
        }
        sites.sort_by_key(|site| site.estimate);
        sites
    }

    /// A large victim frees room for many members, so its price can be spread over them. That is right only if they
    /// then use the room, so the plan is made both ways.
    fn plans_for(
        &mut self,
        region: &NodeSet,
        base: &State,
        policy: &dyn EvictionPolicy,
    ) -> Vec<(Harm, Plan)> {
        let start = self.transaction.savepoint();
        let mut plans = Vec::new();
        for sharing in [Sharing::Spread, Sharing::Whole] {
            let mut market = Market::new(base, self.task, policy, sharing);
            let draft = self.take_cheapest_offers(region, &mut market);
            plans.extend(draft.and_then(|draft| self.trim(draft, &start, base, policy)));
            self.transaction.roll_back_to(&start);
            if !market.has_spread_a_price {
                break;
            }
        }
        if plans.is_empty() && self.focus.is_none() {
            let draft =
                self.clear_and_search(region, &mut Market::new(base, self.task, policy, Sharing::Whole));
            plans.extend(draft.and_then(|draft| self.trim(draft, &start, base, policy)));
            self.transaction.roll_back_to(&start);
        }
        plans
    }

    /// Places each member in free room if there is any, and otherwise where that costs least.
    fn take_cheapest_offers(&mut self, region: &NodeSet, market: &mut Market<'_>) -> Option<Plan> {
        let task = self.task;
        let (mut draft, mut missing) = (Plan::default(), task.missing.clone());
        let mut second_thoughts = SECOND_THOUGHTS;
        for (index, cohort) in task.cohorts.iter().enumerate() {
            let allowed = cohort.confined(&cohort.reach, region);
            let mut offers = None;
            for (placed, pod) in cohort.members.iter().enumerate() {
                if !is_wanted(&missing, cohort.role) {
                    break;
                }
                market.members_left = missing.total.min(cohort.members.len() - placed);
                self.effort.steps += 1;
                let mut slot = self.transaction.try_place(pod, &allowed, Choice::Best);
                if slot.is_none() {
                    let offers = offers.get_or_insert_with(|| self.collect_offers(index, &allowed, market));
                    slot = self.take_offer(pod, index, offers, market, &mut second_thoughts);
                }
                let Some(slot) = slot else { break };
                count_member(&mut missing, cohort.role);
                draft.seats.push(Seat { pod: Arc::clone(pod), slot, cohort: index });
            }
        }
        draft.victims = std::mem::take(&mut market.sold);
        (missing.total == 0).then_some(draft)
    }

    fn offer(&mut self, cohort: usize, slot: Slot, market: &mut Market<'_>) -> Option<Offer> {
        let (state, cohort) = (self.transaction.state(), &self.task.cohorts[cohort]);
        self.effort.glances += 4 * state.nodes.residents(slot).len() + 1;
        market.offer(state, &self.task.room(state, cohort), cohort, slot)
    }

    fn collect_offers(&mut self, cohort: usize, allowed: &NodeSet, market: &mut Market<'_>) -> Offers {
        let focused = self.focus.as_ref().map(|focus| focus.and(allowed));
        let allowed = focused.as_ref().unwrap_or(allowed);
        let prices =
            allowed.iter().filter_map(|slot| Some(Reverse((self.offer(cohort, slot, market)?.price, slot))));
        Offers { heap: prices.collect(), tried: NodeSet::default() }
    }

    /// Evicts the cheapest victims that let the pod in, and places it.
    fn take_offer(
        &mut self,
        pod: &Arc<Pod>,
        cohort: usize,
        offers: &mut Offers,
        market: &mut Market<'_>,
        second_thoughts: &mut usize,
    ) -> Option<Slot> {
        while let Some(Reverse((listed, slot))) = offers.heap.pop() {
            let next = offers.heap.peek().map(|Reverse((price, _))| *price);
            let is_outbid = |price: Price| price > listed && next.is_some_and(|next| next < price);
            // Earlier evictions may have changed the node, or what its residents' gangs and budgets can spare.
            let Some(mut offer) = self.offer(cohort, slot, market) else { continue };
            if is_outbid(offer.price) {
                offers.heap.push(Reverse((offer.price, slot)));
                continue;
            }
            let before = self.transaction.savepoint();
            let price = self.evict_until_placed(pod, slot, &mut offer, market);
            match price {
                Some(price) if is_outbid(price) && *second_thoughts > 0 && !offers.tried.contains(slot) => {
                    *second_thoughts -= 1;
                    offers.tried.insert(slot);
                    offers.heap.push(Reverse((price, slot)));
                }
                Some(price) => {
                    let sold = market.sell(offer.victims);
                    self.evict_all(&sold);
                    offers.heap.push(Reverse((price, slot)));
                    return Some(slot);
                }
                None if self.is_exhausted() => offers.heap.clear(),
                None => {}
            }
            self.transaction.roll_back_to(&before);
        }
        None
    }

    /// Evicts the offer's victims. If a port, a device or a rule still keeps the pod out, more go until it fits.
    /// Returns what they all cost.
    fn evict_until_placed(
        &mut self,
        pod: &Arc<Pod>,
        slot: Slot,
        offer: &mut Offer,
        market: &mut Market<'_>,
    ) -> Option<Price> {
        self.evict_all(&offer.victims);
        let mut price = Some(offer.price);
        while !self.place_at(pod, slot) {
            let further = offer.reserves.pop()?;
            self.evict_all([&further]);
            offer.victims.push(further);
            price = None;
        }
        price.or_else(|| market.price(&offer.victims, 1))
    }

    /// Takes out every pod in the region that may be evicted, and searches as if the room were free.
    fn clear_and_search(&mut self, region: &NodeSet, market: &mut Market<'_>) -> Option<Plan> {
        let (task, state) = (self.task, self.transaction.state());
        let mut nodes = NodeSet::default();
        for cohort in &task.cohorts {
            nodes.unite(&cohort.confined(&cohort.reach, region));
        }
        let mut victims = Vec::new();
        for slot in nodes.iter() {
            victims.extend(market.evictable(state, &task.cohorts[0], slot));
            if victims.len() > MAX_CLEARED {
                break;
            }
        }
        let victims = market.affordable(victims);
        self.evict_all(&victims);
        Some(Plan { seats: self.search(region)?, victims })
    }
}
