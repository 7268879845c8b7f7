//! Moves a solution's shares and partitions to the GPUs on which they strand the least.
//!
//! The search has already decided which alternatives are met, and by devices of what size. Each pick is only swapped
//! for another of the same size that passes every test beside the rest, so the result is still a solution.

use super::objection::draw_of;
use super::{Alternative, Failure, Search};
use crate::model::{Device, Map, Node, Quantity};
use crate::plugins::dynamic_resources::gpus::{self, GpuId, Portion, WHOLE};

/// What it costs to take a part from a GPU. It is given what the GPU has free and the size of the part.
pub(crate) type PartCost<'a> = &'a dyn Fn(u16, u16) -> i32;

/// How good a device is for a pick. The lowest wins, and the fields count in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// The pod would have to wait for the device to be made ready.
    is_slow: bool,
    cost: i32,
    /// What its GPU has free.
    free: u16,
    /// The sizes of the other partitions that could no longer be had, added up.
    ruled_out: u32,
}

impl<'a> Search<'a> {
    /// How much GPU the solution takes, leaving out any other devices.
    pub(crate) fn portion(&self) -> Portion {
        let mut portion = Portion::default();
        for pick in &self.picks {
            portion.add(self.size_for(pick.alternative, pick.offer).map_or(0, |(_, size)| size));
        }
        portion
    }

    /// Moves each part of a GPU in the solution to where it costs the least. If the node's budget runs out, the
    /// parts that have not been looked at stay where the search put them.
    pub(crate) fn pack(&mut self, node: &Node, cost: PartCost<'_>) -> Result<(), Failure> {
        // A constraint that depends on the order of the picks cannot be tested for one pick beside all the others.
        if self.problem.is_order_dependent || self.portion().parts.is_empty() {
            return Ok(());
        }
        let mut free = gpus::remainders(&self.offers.pools, node);
        let mut chosen: Vec<_> = self.picks.iter().map(|pick| (pick.alternative, pick.offer)).collect();
        for index in 0..chosen.len() {
            let (alternative, at) = chosen[index];
            let Some((_, size)) = self.size_for(alternative, at) else { continue };
            if size < WHOLE && !alternative.wants_all() {
                if self.offers.budget.spend(chosen.len() * chosen.len()).is_err() {
                    break;
                }
                let others = chosen.iter().enumerate().filter(|(other, _)| *other != index);
                self.replace_picks(others.map(|(_, pick)| *pick))?;
                chosen[index].1 = self.best_offer(alternative, size, &free, cost).unwrap_or(at);
            }
            if let Some((gpu, _)) = self.size_for(alternative, chosen[index].1) {
                free.entry(gpu).and_modify(|free| *free = free.saturating_sub(size));
            }
        }
        self.replace_picks(chosen.into_iter())
    }

    /// They are picked afresh, because the first share of a device is the one that pays its counters.
    fn replace_picks(
        &mut self,
        picks: impl Iterator<Item = (&'a Alternative, usize)>,
    ) -> Result<(), Failure> {
        self.picks.clear();
        for (alternative, at) in picks {
            self.pick(alternative, at)?;
        }
        Ok(())
    }

    /// The GPU that the offer belongs to, and how much of it the request would take.
    fn size_for(&self, alternative: &Alternative, at: usize) -> Option<(GpuId<'a>, u16)> {
        let offer = self.offers.list[at];
        let pool = &self.offers.pools[offer.pool];
        let gpu = GpuId::of(pool.id, offer.device).filter(|_| !alternative.need.admin_access)?;
        if !self.offers.is_shareable(offer) {
            return Some((gpu, gpus::size_of_device(pool, offer.device)));
        }
        let size = gpus::size_of_share(pool, offer.device, |name, capacity| {
            capacity.consumed_by(alternative.need.capacity().get(name).copied()).unwrap_or(capacity.value)
        });
        Some((gpu, size))
    }

    /// `None` if the node's budget runs out, in which case the pick stays where it was.
    fn best_offer(
        &mut self,
        alternative: &'a Alternative,
        size: u16,
        free: &Map<GpuId<'a>, u16>,
        cost: PartCost<'_>,
    ) -> Option<usize> {
        let mut best: Option<(Rank, usize)> = None;
        for at in 0..self.offers.list.len() {
            let device = self.offers.list[at].device;
            self.offers.budget.spend(1 + device.terms.weight() + self.picks.len()).ok()?;
            let Some((gpu, _)) = self.size_for(alternative, at).filter(|(_, other)| *other == size) else {
                continue;
            };
            // A request for several shares must get them from different devices.
            let is_repeat =
                self.picks.iter().any(|pick| pick.offer == at && std::ptr::eq(pick.alternative, alternative));
            // A selector that fails on a device which the search never reached only rules that device out.
            let is_allowed = !is_repeat
                && matches!(self.has_room(alternative, at), Ok(true))
                && matches!(self.meets_constraints(alternative, at), Ok(true));
            if !is_allowed {
                continue;
            }
            let free = free.get(&gpu).copied().unwrap_or(0);
            let is_slow = !device.terms.binding_conditions.is_empty();
            let mut rank = Rank { is_slow, cost: cost(free, size), free, ruled_out: 0 };
            if best.as_ref().is_some_and(|(best, _)| *best <= rank) {
                continue;
            }
            rank.ruled_out = self.ruled_out_by(at).ok()?;
            if best.as_ref().is_none_or(|(best, _)| rank < *best) {
                best = Some((rank, at));
            }
        }
        best.map(|(_, at)| at)
    }

    /// Adds up the sizes of the partitions that have room now, and would not once this one is taken.
    fn ruled_out_by(&self, at: usize) -> Result<u32, Failure> {
        let offer = self.offers.list[at];
        let pool = &self.offers.pools[offer.pool];
        let Some(set) = offer.device.terms.draws.first().map(|draw| &draw.id) else { return Ok(0) };
        if !self.must_pay(&self.picks, at) {
            return Ok(0);
        }
        let paying = self.picks.iter().filter(|pick| pick.pays && pick.pool == pool.id);
        let mut taken: Vec<&Device> = paying.map(|pick| pick.device).collect();
        let counters = pool.counters.of_set(set);
        let has_room = |device: &Device, taken: &[&Device]| {
            device.terms.draws.iter().filter(|draw| draw.id == *set).flat_map(|draw| &draw.counters).all(
                |(name, amount)| {
                    let draws = taken.iter().map(|other| draw_of(other, set, name));
                    let needed = draws.fold(*amount, Quantity::plus);
                    counters.counter(name).is_some_and(|counter| counter.drawn.plus(needed) <= counter.total)
                },
            )
        };
        taken.push(offer.device);
        let (before, after) = (&taken[..taken.len() - 1], &taken[..]);
        let mut sum = 0;
        self.offers.budget.spend(self.offers.list.len() / 4)?;
        for other in &self.offers.list {
            if other.pool != offer.pool || other.device.terms.draws.first().is_none_or(|draw| draw.id != *set)
            {
                continue;
            }
            self.offers.budget.spend(other.device.terms.weight() * taken.len())?;
            if has_room(other.device, before) && !has_room(other.device, after) {
                sum += u32::from(gpus::size_of_device(pool, other.device));
            }
        }
        Ok(sum)
    }
}
