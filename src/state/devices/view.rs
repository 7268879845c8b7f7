//! The pools as one node sees them. Whether a pool is complete and valid depends on where it is seen from.

use smallvec::SmallVec;

use super::Devices;
use super::counters::Counters;
use super::pool::{DeviceUse, Generation, Pool};
use crate::model::{DeviceRules, DeviceSlice, Node, PoolId, Set};

type Slices<'a> = SmallVec<[&'a DeviceSlice; 2]>;

/// One generation of a pool, as far as one node can reach it.
pub struct VisiblePool<'a> {
    pub id: &'a PoolId,
    /// Sorted by name. Empty if the node sees only that the pool is broken.
    pub slices: Slices<'a>,
    pub health: PoolHealth,
    pub counters: &'a Counters,
    pool: &'a Pool,
}

/// What is wrong with a pool as one node sees it, if anything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolHealth {
    /// Set while the pool is incomplete.
    pub wrong_count: Option<SliceCount>,
    /// Why the pool is invalid.
    pub flaw: Option<String>,
}

/// How many slices a pool has, and how many it says that it should have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SliceCount {
    pub found: usize,
    pub expected: usize,
}

impl PoolHealth {
    pub(crate) fn is_sound(&self) -> bool {
        self.wrong_count.is_none() && self.flaw.is_none()
    }
}

impl<'a> VisiblePool<'a> {
    /// `None` if nobody has the device.
    pub(crate) fn use_of(&self, device: &str) -> Option<&'a DeviceUse> {
        if self.pool.uses.is_empty() { None } else { self.pool.uses.get(device) }
    }

    fn has_binding_conditions(&self) -> bool {
        self.slices.iter().any(|slice| slice.has_binding_conditions)
    }
}

/// How the release lets a node see a pool.
#[derive(Clone, Copy)]
pub(super) struct Sight {
    pub checks_counters: bool,
    pub sees_all_counters: bool,
    pub ignores_incomplete: bool,
}

impl Sight {
    /// That of a node that reaches none of the pool's devices, in a release where it still sees the counters.
    pub const FROM_AFAR: Self =
        Self { checks_counters: true, sees_all_counters: true, ignores_incomplete: true };
}

impl Pool {
    /// Judges the pool for a node that these of its slices reach. `None` means that the node does not see it.
    pub(super) fn seen<'a>(
        &'a self,
        id: &'a PoolId,
        reaching: &[&'a DeviceSlice],
        sight: Sight,
    ) -> Option<VisiblePool<'a>> {
        let mut newest = reaching.iter().map(|slice| slice.generation).max();
        if sight.sees_all_counters {
            let with_counters =
                self.generations.iter().rfind(|generation| !generation.counter_slices.is_empty());
            newest = newest.max(with_counters.map(|generation| generation.number));
        }
        let generation = self.generation(newest?)?;
        let slices: Slices<'a> =
            reaching.iter().copied().filter(|slice| slice.generation == generation.number).collect();
        let counter_slices = if sight.sees_all_counters { &generation.counter_slices[..] } else { &[] };
        let expected =
            slices.first().copied().or(counter_slices.first().map(|slice| &**slice))?.slices_in_pool;

        // A node that sees as many slices as the pool should have looks no further.
        let looks_further = slices.len() + counter_slices.len() != expected;
        let mut health = PoolHealth::default();
        if looks_further {
            if self.generations.last()?.number > generation.number {
                return None;
            }
            if generation.slice_count() != expected {
                health.wrong_count = Some(SliceCount { found: generation.slice_count(), expected });
            }
        }
        if health.wrong_count.is_none() || !sight.ignores_incomplete {
            health.flaw = self.repeated_name(&slices);
            if health.flaw.is_none() && sight.checks_counters {
                health.flaw =
                    if looks_further { generation.counters.flaw() } else { flaw_among(generation, &slices) };
            }
        }
        Some(VisiblePool { id, slices, health, counters: &generation.counters, pool: self })
    }

    fn repeated_name(&self, slices: &[&DeviceSlice]) -> Option<String> {
        if self.repeated_names == 0 {
            return None;
        }
        let mut names = Set::default();
        let repeat =
            slices.iter().flat_map(|slice| &slice.devices).find(|device| !names.insert(&device.name))?;
        Some(format!("two devices are named {}", repeat.name))
    }
}

fn flaw_among(generation: &Generation, slices: &[&DeviceSlice]) -> Option<String> {
    generation.counters.flaw_among(slices.iter().flat_map(|slice| &slice.devices))
}

impl Devices {
    /// The pools that the node sees, in the order in which they are searched.
    pub(crate) fn pools_visible_from(
        &self,
        node: &Node,
        rules: DeviceRules,
    ) -> SmallVec<[VisiblePool<'_>; 2]> {
        let sight = Sight {
            checks_counters: rules.has_partitions,
            sees_all_counters: rules.shows_counters_to_all,
            ignores_incomplete: rules.is_strict_about_pools,
        };
        let mut reaching = self.slice_index.reaching(node);
        reaching.retain(|slice| {
            let is_gated = !rules.has_partitions && slice.reach.is_none();
            // From 1.35 a slice of counters is seen by all nodes or by none, whichever node it names.
            !(is_gated || (rules.is_strict_about_pools && slice.holds_only_counters()))
        });
        let mut pools: SmallVec<[VisiblePool<'_>; 2]> = SmallVec::new();
        for slices in reaching.chunk_by(|a, b| a.pool == b.pool) {
            let id = &slices[0].pool;
            pools.extend(self.pools.get(id).and_then(|pool| pool.seen(id, slices, sight)));
        }
        if rules.shows_counters_to_all {
            // A sound pool elsewhere changes nothing for this node, and one broken pool of each sort says it all.
            for broken in [&self.incomplete_from_afar, &self.invalid_from_afar] {
                let is_elsewhere =
                    |id: &&PoolId| reaching.binary_search_by(|slice| slice.pool.cmp(id)).is_err();
                if let Some(id) = broken.iter().find(is_elsewhere) {
                    pools.extend(self.pools.get(id).and_then(|pool| pool.seen(id, &[], sight)));
                }
            }
        }
        // A pod has to wait for a device with binding conditions, so those are the last resort.
        pools.sort_by_key(|pool| (pool.has_binding_conditions(), pool.id));
        pools
    }
}
