//! Measures devices as parts of GPUs, which is how the Fragmentation plugin sees them.
//!
//! A GPU is one device, or one set of counters with all the partitions that draw on it. Amounts are in thousandths of
//! a GPU, whatever its model. Only GPUs that belong to a single node count, since no other can be stranded on one.

use smallvec::SmallVec;

use crate::model::{
    AllocatedDevice, CounterSetId, Device, DeviceCapacity, DeviceRules, Map, Node, Pod, PodDeviceClaim,
    PoolId, Quantity, Str,
};
use crate::state::{State, VisiblePool};

/// One whole GPU, in thousandths.
pub(crate) const WHOLE: u16 = 1000;

/// The words by which vendors name their accelerators.
const GPU_WORDS: [&str; 6] = ["gpu", "tpu", "neuron", "gaudi", "i915", "xe"];

/// Whether a driver, such as `gpu.nvidia.com`, or an extended resource, such as `amd.com/gpu`, stands for GPUs.
pub(crate) fn names_gpus(name: &str) -> bool {
    let last_part = name.rsplit('/').next().unwrap_or(name);
    let first_label = last_part.split('.').next().unwrap_or(last_part);
    // A `shared-gpu` is a GPU, while `gpu-mem` is only a measure of one.
    first_label.rsplit('-').next().is_some_and(|word| GPU_WORDS.contains(&word))
}

/// Some GPU: either what a pod takes, or what a node has free.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Portion {
    pub whole: u32,
    /// Each is more than nothing and less than [`WHOLE`]. The largest comes first.
    pub parts: SmallVec<[u16; 8]>,
}

impl Portion {
    pub fn is_empty(&self) -> bool {
        self.whole == 0 && self.parts.is_empty()
    }

    pub fn add_whole(&mut self, count: i64) {
        self.whole = self.whole.saturating_add(count.clamp(0, u32::MAX.into()) as u32);
    }

    pub fn add(&mut self, amount: u16) {
        if amount >= WHOLE {
            self.add_whole(1);
        } else if amount > 0 {
            self.parts.insert(self.parts.partition_point(|part| *part > amount), amount);
        }
    }

    /// The sum, in GPUs.
    pub fn total(&self) -> f32 {
        self.whole as f32 + self.parts.iter().map(|part| f32::from(*part)).sum::<f32>() / f32::from(WHOLE)
    }
}

/// Names one GPU of a node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum GpuId<'a> {
    Device(&'a PoolId, &'a Str),
    Counters(&'a PoolId, &'a CounterSetId),
}

impl<'a> GpuId<'a> {
    /// The GPU that the device is, or is a partition of. `None` for any other sort of device.
    pub fn of(pool: &'a PoolId, device: &'a Device) -> Option<Self> {
        if !device.reach.is_one_node() || !names_gpus(&pool.driver) {
            return None;
        }
        Some(match device.terms.draws.first() {
            Some(draw) => Self::Counters(pool, &draw.id),
            None => Self::Device(pool, &device.name),
        })
    }
}

/// Rounds down, so that parts which fill a GPU exactly, such as three thirds, still fit it when they are measured.
fn thousandths(fraction: f64) -> u16 {
    (fraction.clamp(0.0, 1.0) * f64::from(WHOLE) + 1e-6) as u16
}

/// The mean, over the counters of a set, of the fraction that `amount` gives for each. `amount` is told the counter's
/// name, and how much of it is drawn.
fn fraction_of_counters(
    pool: &VisiblePool<'_>,
    set: &CounterSetId,
    amount: impl Fn(&Str, Quantity) -> Quantity,
) -> f64 {
    let (mut sum, mut count) = (0.0, 0u32);
    for counter in pool.counters.of_set(set).iter().filter(|counter| counter.total > Quantity::ZERO) {
        sum += amount(&counter.name, counter.drawn).approximate() / counter.total.approximate();
        count += 1;
    }
    sum / f64::from(count.max(1))
}

/// The fraction of its GPU that the device covers.
fn extent(pool: &VisiblePool<'_>, device: &Device) -> f64 {
    let Some(draw) = device.terms.draws.first() else { return 1.0 };
    fraction_of_counters(pool, &draw.id, |name, _| {
        let found = draw.counters.binary_search_by(|(known, _)| known.cmp(name));
        found.map_or(Quantity::ZERO, |at| draw.counters[at].1)
    })
}

/// The largest fraction that `amount` gives for any of the device's capacities, since the first to run out fills it.
fn fraction_of_capacity(device: &Device, amount: impl Fn(&Str, &DeviceCapacity) -> Quantity) -> f64 {
    let capacities = device.terms.capacities.iter().filter(|(_, capacity)| capacity.value > Quantity::ZERO);
    let fractions = capacities
        .map(|(name, capacity)| amount(name, capacity).approximate() / capacity.value.approximate());
    fractions.fold(0.0, f64::max)
}

/// How much of its GPU the whole device is.
pub(super) fn size_of_device(pool: &VisiblePool<'_>, device: &Device) -> u16 {
    thousandths(extent(pool, device))
}

/// How much of its GPU a share of the device is, if it consumes `amount` of each capacity.
pub(super) fn size_of_share(
    pool: &VisiblePool<'_>,
    device: &Device,
    amount: impl Fn(&Str, &DeviceCapacity) -> Quantity,
) -> u16 {
    thousandths(extent(pool, device) * fraction_of_capacity(device, amount))
}

fn devices_on<'a>(pool: &VisiblePool<'a>, node: &Node) -> impl Iterator<Item = &'a Device> {
    pool.slices.iter().flat_map(|slice| &slice.devices).filter(|device| device.reach.includes(node))
}

/// How much is free of each of the node's GPUs.
pub(super) fn remainders<'a>(pools: &[VisiblePool<'a>], node: &Node) -> Map<GpuId<'a>, u16> {
    let mut free: Map<GpuId<'a>, f64> = Map::default();
    for pool in pools {
        for device in devices_on(pool, node) {
            let Some(id) = GpuId::of(pool.id, device) else { continue };
            let usage = pool.use_of(&device.name);
            let free = free.entry(id).or_insert_with(|| match id {
                GpuId::Counters(_, set) => 1.0 - fraction_of_counters(pool, set, |_, drawn| drawn),
                GpuId::Device(..) if usage.is_some() => 0.0,
                GpuId::Device(..) => 1.0,
            });
            // So far a device in use has counted as full. If it is shared, the rest of it is still free.
            if let Some(usage) = usage.filter(|usage| !usage.is_held_whole()) {
                let consumed = fraction_of_capacity(device, |name, _| usage.consumed(name));
                *free += extent(pool, device) * (1.0 - consumed).max(0.0);
            }
        }
    }
    free.into_iter().map(|(id, free)| (id, thousandths(free))).collect()
}

/// The GPUs that drivers have published for one node.
pub(crate) struct NodeGpus<'a> {
    state: &'a State,
    node: &'a Node,
    pools: SmallVec<[VisiblePool<'a>; 2]>,
}

impl<'a> NodeGpus<'a> {
    pub fn new(state: &'a State, node: &'a Node) -> Self {
        let mut pools = state.devices.pools_visible_from(node, DeviceRules::of(&state.features));
        pools.retain(|pool| names_gpus(&pool.id.driver));
        Self { state, node, pools }
    }

    /// How much is free of each, in no particular order.
    pub fn remainders(&self) -> impl Iterator<Item = u16> {
        remainders(&self.pools, self.node).into_values()
    }

    /// What the pod's claims hold of them.
    pub fn held_by(&self, pod: &Pod) -> Portion {
        let mut portion = Portion::default();
        for reference in &pod.device_claims {
            let (PodDeviceClaim::Named(name) | PodDeviceClaim::Generated(name)) = reference else { continue };
            let Some(allocation) = self.state.devices.allocation_of(&pod.key.sibling(name)) else { continue };
            allocation
                .occupied()
                .filter_map(|result| self.size_of(result))
                .for_each(|size| portion.add(size));
        }
        portion
    }

    fn size_of(&self, result: &AllocatedDevice) -> Option<u16> {
        let pool =
            self.pools.iter().find(|pool| pool.id.name == result.pool && pool.id.driver == result.driver)?;
        let device = devices_on(pool, self.node).find(|device| device.name == result.device)?;
        GpuId::of(pool.id, device)?;
        if result.share_id.is_none() {
            return Some(size_of_device(pool, device));
        }
        Some(size_of_share(pool, device, |name, _| {
            result.consumed_capacity.get(name).copied().unwrap_or_default()
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_are_known_by_the_name_of_their_driver_or_resource() {
        for name in [
            "nvidia.com/gpu",
            "nvidia.com/gpu.shared",
            "gpu.amd.com",
            "gpu.intel.com/i915",
            "shared-gpu.example.com",
        ] {
            assert!(names_gpus(name), "{name}");
        }
        for name in
            ["nvidia.com/gpumem", "aliyun.com/gpu-mem", "rdma/hca", "compute-domain.nvidia.com", "cpu"]
        {
            assert!(!names_gpus(name), "{name}");
        }
    }
}
