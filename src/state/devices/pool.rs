//! One pool: its slices of every generation, and which of its devices are in use.

use std::sync::Arc;

use smallvec::SmallVec;

use super::changes::Affected;
use super::counters::{Counters, Direction};
use crate::model::{AllocatedDevice, Device, DeviceSlice, Map, Quantity, Str};

/// A pool exists for as long as a slice or an allocation names it, since either may be seen first.
#[derive(Clone, Default)]
pub(super) struct Pool {
    /// Oldest first. There are several only while the driver is replacing its slices.
    pub generations: Vec<Generation>,
    /// Where each device name appears. It is shared, because taking a device copies the rest of the pool.
    listings: Arc<Map<Str, SmallVec<[Listing; 1]>>>,
    /// How many names appear more than once, in any generations.
    pub repeated_names: usize,
    /// Only the devices that are in use have an entry. Allocations know a device by its name alone.
    pub uses: Map<Str, DeviceUse>,
}

/// The slices that a driver has published for one generation of a pool.
#[derive(Clone, Default)]
pub(super) struct Generation {
    pub number: i64,
    /// Both lists are sorted by name.
    pub device_slices: Vec<Arc<DeviceSlice>>,
    pub counter_slices: Vec<Arc<DeviceSlice>>,
    pub counters: Counters,
}

#[derive(Clone)]
struct Listing {
    slice: Arc<DeviceSlice>,
    index: usize,
}

/// Who has a device, by allocations that are written or only reserved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceUse {
    /// Results that hold the whole device. There is at most one, unless another scheduler has erred.
    holders: i32,
    shares: i32,
    /// What the shares have taken of each capacity, sorted by name.
    consumed: SmallVec<[(Str, Quantity); 2]>,
}

impl DeviceUse {
    pub(crate) fn is_held_whole(&self) -> bool {
        self.holders > 0
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.shares > 0
    }

    pub fn consumed(&self, capacity: &str) -> Quantity {
        self.consumed.iter().find(|(name, _)| name == capacity).map_or(Quantity::ZERO, |(_, amount)| *amount)
    }

    fn is_idle(&self) -> bool {
        !self.is_held_whole() && !self.is_shared()
    }

    fn shift(&mut self, result: &AllocatedDevice, direction: Direction) {
        if result.share_id.is_none() {
            self.holders += direction.step();
            return;
        }
        self.shares += direction.step();
        for (name, amount) in &result.consumed_capacity {
            match self.consumed.binary_search_by(|(known, _)| known.cmp(name)) {
                Ok(at) => self.consumed[at].1 += direction.signed(*amount),
                Err(at) => self.consumed.insert(at, (name.clone(), direction.signed(*amount))),
            }
        }
        self.consumed.retain(|(_, amount)| *amount != Quantity::ZERO);
    }
}

impl Generation {
    pub fn slice_count(&self) -> usize {
        self.device_slices.len() + self.counter_slices.len()
    }

    fn slices(&self) -> impl Iterator<Item = &Arc<DeviceSlice>> {
        self.device_slices.iter().chain(&self.counter_slices)
    }

    fn list_for(&mut self, slice: &DeviceSlice) -> &mut Vec<Arc<DeviceSlice>> {
        if slice.holds_only_counters() { &mut self.counter_slices } else { &mut self.device_slices }
    }
}

impl Pool {
    pub fn is_empty(&self) -> bool {
        self.generations.is_empty() && self.uses.is_empty()
    }

    pub fn generation(&self, number: i64) -> Option<&Generation> {
        self.generations.iter().find(|generation| generation.number == number)
    }

    /// Notes every node that can reach a slice of the pool.
    pub fn affect_all(&self, affected: &mut Affected) {
        affected.add_slices(self.generations.iter().flat_map(Generation::slices));
    }

    pub fn add_slice(&mut self, slice: &Arc<DeviceSlice>) {
        let found = self.generations.binary_search_by_key(&slice.generation, |generation| generation.number);
        let at = found.unwrap_or_else(|at| {
            self.generations.insert(at, Generation { number: slice.generation, ..Generation::default() });
            at
        });
        let generation = &mut self.generations[at];
        let slices = generation.list_for(slice);
        slices.insert(slices.partition_point(|other| other.name < slice.name), Arc::clone(slice));
        for set in &slice.counter_sets {
            generation.counters.define(set, Direction::In);
        }
        let listings = Arc::make_mut(&mut self.listings);
        for (index, device) in slice.devices.iter().enumerate() {
            generation.counters.list(device, Direction::In);
            if self.uses.contains_key(&device.name) {
                generation.counters.draw(device, Direction::In);
            }
            let namesakes = listings.entry(device.name.clone()).or_default();
            namesakes.push(Listing { slice: Arc::clone(slice), index });
            self.repeated_names += usize::from(namesakes.len() == 2);
        }
    }

    pub fn remove_slice(&mut self, slice: &Arc<DeviceSlice>) {
        let Some(generation) = self.generations.iter_mut().find(|other| other.number == slice.generation)
        else {
            return;
        };
        generation.list_for(slice).retain(|other| !Arc::ptr_eq(other, slice));
        let listings = Arc::make_mut(&mut self.listings);
        for device in &slice.devices {
            if self.uses.contains_key(&device.name) {
                generation.counters.draw(device, Direction::Out);
            }
            generation.counters.list(device, Direction::Out);
            let Some(namesakes) = listings.get_mut(&device.name) else { continue };
            let was_repeated = namesakes.len() > 1;
            namesakes.retain(|listing| !Arc::ptr_eq(&listing.slice, slice));
            self.repeated_names -= usize::from(was_repeated && namesakes.len() <= 1);
            if namesakes.is_empty() {
                listings.remove(&device.name);
            }
        }
        for set in &slice.counter_sets {
            generation.counters.define(set, Direction::Out);
        }
        self.generations.retain(|generation| generation.slice_count() > 0);
    }

    /// Takes or frees one device or share.
    pub fn shift_use(&mut self, result: &AllocatedDevice, direction: Direction, affected: &mut Affected) {
        let usage = self.uses.entry(result.device.clone()).or_default();
        let was_idle = usage.is_idle();
        usage.shift(result, direction);
        let is_idle = usage.is_idle();
        if is_idle {
            self.uses.remove(&result.device);
        }
        for Listing { slice, index } in self.listings.get(&result.device).into_iter().flatten() {
            let device = &slice.devices[*index];
            affected.add_device(device);
            // A shared device pays its counters once, when its first share is taken.
            if was_idle != is_idle
                && let Some(generation) =
                    self.generations.iter_mut().find(|other| other.number == slice.generation)
            {
                shift_draws(generation, device, direction, affected);
            }
        }
    }
}

fn shift_draws(generation: &mut Generation, device: &Device, direction: Direction, affected: &mut Affected) {
    let was_overdrawn = generation.counters.is_overdrawn();
    generation.counters.draw(device, direction);
    // While any counter is overdrawn, no device of the pool that draws on counters can be had.
    if was_overdrawn != generation.counters.is_overdrawn() {
        affected.add_slices(generation.slices());
    }
    for draw in &device.terms.draws {
        generation.counters.reaches(&draw.id).for_each(|reach| affected.add_reach(reach));
    }
}
