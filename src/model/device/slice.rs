//! ResourceSlices: the devices and counters that a driver publishes.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Attribute, DeviceCapacity, DeviceTaint, DeviceTraits, Qualified};
use crate::model::{Envelope, Interned, Node, NodeSelector, Quantity, Str, internable};

/// Names a pool. Two drivers may use the same name for theirs.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolId {
    pub driver: Str,
    pub name: Str,
}

impl fmt::Display for PoolId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.driver, self.name)
    }
}

/// The nodes from which a device can be used.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    Node(Str),
    Selected(Interned<NodeSelector>),
    AllNodes,
}

impl Reach {
    fn new(node_name: Str, node_selector: Option<Interned<NodeSelector>>) -> Self {
        match node_selector {
            Some(selector) => Self::Selected(selector),
            None if node_name.is_empty() => Self::AllNodes,
            None => Self::Node(node_name),
        }
    }

    pub(crate) fn is_one_node(&self) -> bool {
        matches!(self, Self::Node(_))
    }

    pub fn includes(&self, node: &Node) -> bool {
        match self {
            Self::Node(name) => *name == node.name,
            Self::Selected(selector) => selector.matches(node),
            Self::AllNodes => true,
        }
    }
}

/// A ResourceSlice: one part of one generation of a pool.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Envelope<SliceSpec>")]
pub struct DeviceSlice {
    pub name: Str,
    pub pool: PoolId,
    pub generation: i64,
    /// How many slices this generation of the pool has once the driver has published them all.
    pub slices_in_pool: usize,
    /// `None` if each device selects its own nodes.
    pub reach: Option<Reach>,
    pub devices: Vec<Device>,
    pub counter_sets: Vec<CounterSet>,
    pub has_binding_conditions: bool,
}

impl DeviceSlice {
    /// The reach of the slice, or else that of each of its devices.
    pub fn reaches(&self) -> impl Iterator<Item = &Reach> {
        let devices = if self.reach.is_some() { &[][..] } else { &self.devices };
        self.reach.iter().chain(devices.iter().map(|device| &device.reach))
    }

    pub(crate) fn holds_only_counters(&self) -> bool {
        self.devices.is_empty() && !self.counter_sets.is_empty()
    }
}

/// One device of a ResourceSlice: which nodes can use it, what selectors see of it, and on what terms it is given.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub name: Str,
    pub reach: Reach,
    pub traits: Interned<DeviceTraits>,
    pub terms: Interned<DeviceTerms>,
}

/// What it takes to have a device. Most devices in a cluster have the same terms as many others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceTerms {
    pub taints: Vec<DeviceTaint>,
    /// What it takes from its pool's counters while it is in use.
    pub draws: Vec<CounterSet>,
    pub is_shareable: bool,
    /// Under the names that the driver wrote, which a request must repeat to the letter.
    pub capacities: Vec<(Str, DeviceCapacity)>,
    pub binds_to_node: bool,
    pub binding_conditions: Vec<Str>,
    pub binding_failure_conditions: Vec<Str>,
    /// A field that the device depends on and kube-berth does not implement. Such a device is passed over.
    pub unsupported: Option<&'static str>,
}
internable!(DeviceTerms);

impl DeviceTerms {
    /// How many amounts must be compared to tell whether there is room for the device.
    pub(crate) fn weight(&self) -> usize {
        self.capacities.len() + self.draws.iter().map(|draw| draw.counters.len()).sum::<usize>()
    }
}

/// Amounts under the name of a set of counters: either what the set holds, or what a device draws from it.
///
/// A set stands for one piece of hardware, such as a GPU. Its devices are the overlapping ways to cut it up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CounterSet {
    pub id: CounterSetId,
    /// Sorted by name.
    pub counters: Vec<(Str, Quantity)>,
}

/// Names a set of counters within its pool. Partitions of one GPU draw on the same set.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CounterSetId {
    pub name: Str,
    /// In 1.34 a set lies beside its devices and is private to their slice. Later, it belongs to the whole pool.
    pub private_to: Option<Str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SliceSpec {
    driver: Str,
    pool: PoolWire,
    node_name: Str,
    node_selector: Option<Interned<NodeSelector>>,
    per_device_node_selection: bool,
    devices: Vec<DeviceWire>,
    shared_counters: Vec<CounterSetWire>,
    skip_node_operations: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PoolWire {
    name: Str,
    generation: i64,
    resource_slice_count: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceWire {
    name: Str,
    attributes: BTreeMap<Str, Attribute>,
    capacity: BTreeMap<Str, DeviceCapacity>,
    consumes_counters: Vec<CounterSetWire>,
    node_name: Str,
    node_selector: Option<Interned<NodeSelector>>,
    taints: Vec<DeviceTaint>,
    allow_multiple_allocations: bool,
    binds_to_node: bool,
    binding_conditions: Vec<Str>,
    binding_failure_conditions: Vec<Str>,
    #[serde(alias = "nodeAllocatableResourceMappings")]
    node_allocatable_resources: BTreeMap<Str, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CounterSetWire {
    #[serde(alias = "counterSet")]
    name: Str,
    counters: BTreeMap<Str, CounterWire>,
    compatibility_groups: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct CounterWire {
    value: Quantity,
}

impl CounterSetWire {
    fn read(&self, private_to: Option<&Str>) -> CounterSet {
        CounterSet {
            id: CounterSetId { name: self.name.clone(), private_to: private_to.cloned() },
            counters: self.counters.iter().map(|(name, counter)| (name.clone(), counter.value)).collect(),
        }
    }
}

impl DeviceWire {
    fn unsupported(&self, slice: &SliceSpec) -> Option<&'static str> {
        if !self.node_allocatable_resources.is_empty() {
            Some("nodeAllocatableResources")
        } else if self.consumes_counters.iter().any(|draw| !draw.compatibility_groups.is_empty()) {
            Some("compatibilityGroups")
        } else if !slice.skip_node_operations.is_empty() {
            Some("skipNodeOperations")
        } else {
            None
        }
    }

    fn read(self, slice: &SliceSpec, reach: Option<&Reach>, counters_private_to: Option<&Str>) -> Device {
        let (driver, unsupported) = (&slice.driver, self.unsupported(slice));
        let traits = DeviceTraits {
            driver: driver.clone(),
            allows_multiple_allocations: self.allow_multiple_allocations,
            attributes: self
                .attributes
                .into_iter()
                .map(|(key, value)| Qualified::new(driver, &key, value))
                .collect(),
            capacity: self
                .capacity
                .iter()
                .map(|(key, amount)| Qualified::new(driver, key, amount.value))
                .collect(),
        };
        let terms = DeviceTerms {
            taints: self.taints,
            draws: self.consumes_counters.iter().map(|draw| draw.read(counters_private_to)).collect(),
            is_shareable: self.allow_multiple_allocations,
            capacities: self.capacity.into_iter().collect(),
            binds_to_node: self.binds_to_node,
            binding_conditions: self.binding_conditions,
            binding_failure_conditions: self.binding_failure_conditions,
            unsupported,
        };
        Device {
            name: self.name,
            reach: reach.cloned().unwrap_or_else(|| Reach::new(self.node_name, self.node_selector)),
            traits: Interned::new(traits),
            terms: Interned::new(terms),
        }
    }
}

impl From<Envelope<SliceSpec>> for DeviceSlice {
    fn from(Envelope { metadata, mut spec, .. }: Envelope<SliceSpec>) -> Self {
        let wires = std::mem::take(&mut spec.devices);
        let has_own_counters = !wires.is_empty() && !spec.shared_counters.is_empty();
        let private_to = has_own_counters.then_some(&metadata.name);
        let reach = match spec.per_device_node_selection {
            true => None,
            false => Some(Reach::new(spec.node_name.clone(), spec.node_selector.clone())),
        };
        let devices: Vec<_> =
            wires.into_iter().map(|wire| wire.read(&spec, reach.as_ref(), private_to)).collect();
        Self {
            counter_sets: spec.shared_counters.iter().map(|set| set.read(private_to)).collect(),
            has_binding_conditions: devices.iter().any(|device| !device.terms.binding_conditions.is_empty()),
            name: metadata.name,
            pool: PoolId { driver: spec.driver, name: spec.pool.name },
            generation: spec.pool.generation,
            slices_in_pool: spec.pool.resource_slice_count,
            reach,
            devices,
        }
    }
}
