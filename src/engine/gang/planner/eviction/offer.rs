//! What it would cost to make room for one more member on a node.

use std::cmp::Reverse;
use std::sync::Arc;

use super::super::cohort::{Amounts, Room, has_claims};
use super::super::{Cohort, Task};
use crate::engine::preemption::Costs;
use crate::model::{GangId, Pod, Set};
use crate::plugins::eviction_policy::{Allowance, EvictionPolicy, Harm};
use crate::state::{Slot, State};

/// The [`Harm`] of some evictions, for each member that they make room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Price {
    violations: usize,
    top_priority: i32,
    priority_sum: i64,
    start: Reverse<i64>,
}

impl Price {
    pub const FREE: Self = Self::of(Harm::LEAST, 1);

    const fn of(harm: Harm, members: usize) -> Self {
        let Harm { violations, top_priority, priority_sum, start, .. } = harm;
        Self { violations, top_priority, priority_sum: priority_sum / members as i64, start }
    }

    /// Whether it is no more than that of one pod of this priority, which no budget protects.
    pub fn is_within_one_pod_of(self, priority: i32) -> bool {
        self.violations == 0 && self.top_priority <= priority && self.priority_sum <= Harm::weight(priority)
    }

    fn plus(self, other: Self) -> Self {
        Self {
            violations: self.violations + other.violations,
            top_priority: self.top_priority.max(other.top_priority),
            priority_sum: self.priority_sum.saturating_add(other.priority_sum),
            start: self.start.max(other.start),
        }
    }
}

/// Whether a victim's cost is spread over all the members that could use its room.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sharing {
    Spread,
    Whole,
}

/// The victims whose resources would let a node take one more member.
pub(super) struct Offer {
    pub victims: Vec<Arc<Pod>>,
    /// Who else could go if something other than resources is in the way. The last goes first.
    pub reserves: Vec<Arc<Pod>>,
    pub price: Price,
}

/// Whether the pod will go whatever we do, so that its room costs nothing but a wait.
pub(super) fn is_leaving(state: &State, pod: &Pod) -> bool {
    pod.is_terminating || state.evictions.is_ordered(pod)
}

/// Whether the other pod may hold something, other than resources, that keeps the member out.
fn may_obstruct(other: &Pod, member: &Pod) -> bool {
    let may_have_devices = |pod: &Pod| has_claims(pod) || pod.extended_requests.is_some();
    (may_have_devices(member) && may_have_devices(other))
        || (!member.ports.is_empty() && !other.ports.is_empty())
}

/// Prices victims for one draft of a plan, and keeps count of those that the draft has taken.
pub(super) struct Market<'a> {
    /// The cluster before the draft.
    base: &'a State,
    task: &'a Task,
    policy: &'a dyn EvictionPolicy,
    costs: Costs<'a>,
    allowance: Option<Box<dyn Allowance + 'a>>,
    sharing: Sharing,
    /// How many members could still use the room that an eviction frees.
    pub members_left: usize,
    pub has_spread_a_price: bool,
    pub sold: Vec<Arc<Pod>>,
    /// The gangs whose members are all in `sold`.
    fallen: Set<GangId>,
    /// The members of gangs that are in `sold`, by address.
    sold_members: Set<*const Pod>,
}

impl<'a> Market<'a> {
    pub fn new(base: &'a State, task: &'a Task, policy: &'a dyn EvictionPolicy, sharing: Sharing) -> Self {
        Self {
            base,
            task,
            policy,
            costs: Costs::new(base, &task.options, policy),
            allowance: policy.allowance(),
            sharing,
            members_left: task.missing.total,
            has_spread_a_price: false,
            sold: Vec::new(),
            fallen: Set::default(),
            sold_members: Set::default(),
        }
    }

    /// The pods on the node that the cohort may evict, most important first.
    pub fn evictable(&self, state: &State, cohort: &Cohort, slot: Slot) -> Vec<Arc<Pod>> {
        let residents = self.policy.evictable(cohort.sample(), state.nodes.residents(slot));
        let strangers = residents.iter().filter(|other| other.pod.gang_id() != Some(&self.task.id));
        let mut pods: Vec<_> = strangers.map(|resident| Arc::clone(&resident.pod)).collect();
        if let Some(allowance) = &self.allowance {
            pods.retain(|pod| is_leaving(self.base, pod) || allowance.covers(&[std::slice::from_ref(pod)]));
        }
        pods
    }

    /// How many of the cohort the node could take if everyone were evicted who may be.
    pub fn most_room(&self, room: &Room<'_>, cohort: &Cohort, slot: Slot) -> usize {
        let mut free = room.free(slot);
        for resident in self.policy.evictable(cohort.sample(), self.base.nodes.residents(slot)).iter() {
            room.shift(&mut free, &resident.pod, 1);
        }
        room.within(&free)
    }

    pub fn offer(&mut self, state: &State, room: &Room<'_>, cohort: &Cohort, slot: Slot) -> Option<Offer> {
        self.offer_from(state, room, cohort, slot, room.free(slot))
    }

    /// Takes out all that may be evicted, and then puts back whoever the member can bear, dearest first.
    fn offer_from(
        &mut self,
        state: &State,
        room: &Room<'_>,
        cohort: &Cohort,
        slot: Slot,
        mut free: Amounts,
    ) -> Option<Offer> {
        let mut candidates = self.evictable(state, cohort, slot);
        candidates.iter().for_each(|pod| room.shift(&mut free, pod, 1));
        if candidates.is_empty() || room.within(&free) == 0 {
            return None;
        }
        self.costs.sort_dearest_first(&mut candidates, |pod| is_leaving(self.base, pod));
        let mut offer = Offer { victims: Vec::new(), reserves: Vec::new(), price: Price::FREE };
        for pod in candidates {
            room.shift(&mut free, &pod, -1);
            if room.within(&free) == 0 {
                room.shift(&mut free, &pod, 1);
                offer.victims.push(pod);
            } else if !cohort.is_plain {
                offer.reserves.push(pod);
            }
        }
        offer.reserves.sort_by_key(|other| may_obstruct(other, cohort.sample()));
        // The member does not fit as things are, so if resources are not lacking, someone must go for another reason.
        if offer.victims.is_empty() {
            offer.victims.push(offer.reserves.pop()?);
        }
        offer.price = self.price(&offer.victims, room.within(&free))?;
        Some(offer)
    }

    fn share(&mut self, members: usize) -> usize {
        let share =
            if self.sharing == Sharing::Spread { members.clamp(1, self.members_left.max(1)) } else { 1 };
        self.has_spread_a_price |= share > 1;
        share
    }

    /// The price of victims that make room for so many members. It is `None` if a strict budget or the
    /// policy's allowance forbids them.
    pub fn price(&mut self, victims: &[Arc<Pod>], members: usize) -> Option<Price> {
        let staying: Vec<_> = victims.iter().filter(|pod| !is_leaving(self.base, pod)).cloned().collect();
        let bill = self.costs.bill(&staying);
        if self.costs.budgets.is_strict && bill.overdrawn.is_some() {
            return None;
        }
        if let Some(allowance) = &self.allowance
            && !self.costs.are_within(&**allowance, &staying)
        {
            return None;
        }
        let mut price = Price::of(bill.for_single_pods, self.share(members));
        for gang in bill.for_gangs {
            price = price.plus(Price::of(gang.harm, self.share(members.saturating_mul(gang.nodes))));
        }
        Some(price)
    }

    /// Takes the victims into the draft. Returns the other members of the gangs that fall with them.
    pub fn sell(&mut self, victims: Vec<Arc<Pod>>) -> Vec<Arc<Pod>> {
        let fallen = self.costs.units.brought_down_by(&victims);
        for victim in victims {
            self.take(victim);
        }
        let first_other = self.sold.len();
        for id in fallen {
            let pods = self.costs.units.get(&id).map(|unit| unit.pods.clone()).unwrap_or_default();
            if self.fallen.insert(id) {
                pods.iter().for_each(|pod| self.take(Arc::clone(pod)));
            }
        }
        self.sold[first_other..].to_vec()
    }

    fn take(&mut self, victim: Arc<Pod>) {
        if victim.gang.is_some() && !self.sold_members.insert(Arc::as_ptr(&victim)) {
            return;
        }
        if !is_leaving(self.base, &victim) {
            self.costs.note_loss(&victim);
            if let Some(allowance) = &mut self.allowance {
                allowance.spend(&victim);
            }
        }
        self.sold.push(victim);
    }

    /// As many of these victims as strict budgets allow, cheapest first, with the gangs that fall with them.
    pub fn affordable(&mut self, mut victims: Vec<Arc<Pod>>) -> Vec<Arc<Pod>> {
        victims.sort_by_key(|victim| Reverse(victim.importance()));
        for victim in victims {
            let victim = vec![victim];
            if !self.sold_members.contains(&Arc::as_ptr(&victim[0])) && self.price(&victim, 1).is_some() {
                self.sell(victim);
            }
        }
        std::mem::take(&mut self.sold)
    }

    /// Roughly what the confined members would cost on these nodes, if each node's first offer held for all its room.
    pub fn estimate(&mut self, rooms: &[Room<'_>], slots: &[Slot]) -> Price {
        let task = self.task;
        let mut total = Price::FREE;
        for (cohort, room) in task.cohorts.iter().zip(rooms).filter(|(cohort, _)| cohort.is_confined) {
            let mut lacking = cohort.members.len().min(task.missing.total);
            let mut offers = Vec::new();
            for slot in slots.iter().copied().filter(|slot| cohort.reach.contains(*slot)) {
                let free = if cohort.open.contains(slot) { room.on(slot) } else { 0 };
                lacking = lacking.saturating_sub(free);
                let further = self.most_room(room, cohort, slot).saturating_sub(free);
                if further > 0 {
                    offers.extend(self.offer_after(room, cohort, slot, free).map(|price| (price, further)));
                }
            }
            offers.sort_unstable();
            for (price, members) in offers {
                for _ in 0..members.min(lacking) {
                    total = total.plus(price);
                }
                lacking = lacking.saturating_sub(members);
            }
        }
        total
    }

    /// The price of one more member on a node that has first been given `placed` of them.
    fn offer_after(&mut self, room: &Room<'_>, cohort: &Cohort, slot: Slot, placed: usize) -> Option<Price> {
        let mut free = room.free(slot);
        for _ in 0..placed.min(cohort.members.len()) {
            room.shift(&mut free, cohort.sample(), -1);
        }
        Some(self.offer_from(self.base, room, cohort, slot, free)?.price)
    }
}
