//! Dynamic resource allocation: device classes, slices and claims.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Envelope, Interned, Key, NodeSelector, Quantity, Str, internable};

/// Fields that this scheduler does not know. A rule that it cannot honour must not be ignored.
type Unknown = BTreeMap<Str, Value>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceSelector {
    pub cel: Option<Cel>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Cel {
    pub expression: Str,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceConfig {
    pub requests: Vec<Str>,
    pub opaque: Value,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Envelope<ClassSpec>")]
pub struct DeviceClass {
    pub name: Str,
    pub selectors: Vec<DeviceSelector>,
    pub config: Vec<DeviceConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClassSpec {
    selectors: Vec<DeviceSelector>,
    config: Vec<DeviceConfig>,
}

impl From<Envelope<ClassSpec>> for DeviceClass {
    fn from(wire: Envelope<ClassSpec>) -> Self {
        Self { name: wire.metadata.name, selectors: wire.spec.selectors, config: wire.spec.config }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Attribute {
    pub int: Option<i64>,
    pub bool: Option<bool>,
    pub string: Option<Str>,
    pub version: Option<Str>,
}

/// All that a selector can see of a device. Names are qualified with their domain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceTraits {
    pub driver: Str,
    pub attributes: BTreeMap<Str, Attribute>,
    pub capacity: BTreeMap<Str, Quantity>,
}
internable!(DeviceTraits);

#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub name: Str,
    pub traits: Interned<DeviceTraits>,
    /// A feature that the device depends on and this scheduler lacks.
    pub unsupported: Option<&'static str>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolId {
    pub driver: Str,
    pub name: Str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    Node(Str),
    Selected(Interned<NodeSelector>),
    AllNodes,
}

/// A ResourceSlice.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Envelope<SliceSpec>")]
pub struct DeviceSlice {
    pub name: Str,
    pub pool: PoolId,
    pub generation: i64,
    pub slices_in_pool: usize,
    pub reach: Reach,
    pub devices: Vec<Device>,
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
    capacity: BTreeMap<Str, CapacityWire>,
    consumes_counters: Vec<Value>,
    taints: Vec<Value>,
    binding_conditions: Vec<Value>,
    allow_multiple_allocations: bool,
}

#[derive(Deserialize)]
struct CapacityWire {
    value: Quantity,
}

impl From<Envelope<SliceSpec>> for DeviceSlice {
    fn from(Envelope { metadata, spec, .. }: Envelope<SliceSpec>) -> Self {
        let qualify =
            |name: Str| if name.contains('/') { name } else { format!("{}/{name}", spec.driver).into() };
        let device = |wire: DeviceWire| {
            let features = [
                (spec.per_device_node_selection, "perDeviceNodeSelection"),
                (!wire.consumes_counters.is_empty(), "consumesCounters"),
                (!wire.taints.is_empty(), "taints"),
                (!wire.binding_conditions.is_empty(), "bindingConditions"),
                (wire.allow_multiple_allocations, "allowMultipleAllocations"),
            ];
            let traits = DeviceTraits {
                driver: spec.driver.clone(),
                attributes: wire.attributes.into_iter().map(|(name, value)| (qualify(name), value)).collect(),
                capacity: wire
                    .capacity
                    .into_iter()
                    .map(|(name, amount)| (qualify(name), amount.value))
                    .collect(),
            };
            let unsupported = features.into_iter().find_map(|(is_used, name)| is_used.then_some(name));
            Device { name: wire.name, traits: Interned::new(traits), unsupported }
        };
        let devices = spec.devices.into_iter().map(device).collect();
        Self {
            name: metadata.name,
            pool: PoolId { driver: spec.driver, name: spec.pool.name },
            generation: spec.pool.generation,
            slices_in_pool: spec.pool.resource_slice_count,
            reach: match spec.node_selector {
                Some(selector) => Reach::Selected(selector),
                None if spec.node_name.is_empty() => Reach::AllNodes,
                None => Reach::Node(spec.node_name),
            },
            devices,
        }
    }
}

/// An exact request, or one alternative of a `firstAvailable` request.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceNeed {
    pub name: Str,
    pub device_class_name: Str,
    pub selectors: Vec<DeviceSelector>,
    pub allocation_mode: Str,
    pub count: Option<usize>,
    pub admin_access: bool,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceRequest {
    pub name: Str,
    pub exactly: Option<DeviceNeed>,
    pub first_available: Vec<DeviceNeed>,
}

impl DeviceRequest {
    /// The alternatives in order, each with the name that results and constraints use for it.
    pub fn needs(&self) -> impl Iterator<Item = (Str, &DeviceNeed)> {
        let alternatives =
            self.first_available.iter().map(|need| (format!("{}/{}", self.name, need.name).into(), need));
        self.exactly.iter().map(|need| (self.name.clone(), need)).chain(alternatives)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceConstraint {
    pub requests: Vec<Str>,
    pub match_attribute: Str,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceClaimSpec {
    pub requests: Vec<DeviceRequest>,
    pub constraints: Vec<DeviceConstraint>,
    pub config: Vec<DeviceConfig>,
}

impl DeviceClaimSpec {
    /// The first thing in the claim that this scheduler cannot honour.
    pub fn unsupported(&self) -> Option<String> {
        let in_need = |need: &DeviceNeed| match need.allocation_mode.as_str() {
            _ if need.selectors.iter().any(|selector| selector.cel.is_none()) => {
                Some("a selector without cel".into())
            }
            "" | "ExactCount" | "All" => need.unknown.keys().next().map(Str::to_string),
            other => Some(format!("allocationMode {other}")),
        };
        let in_request = |request: &DeviceRequest| match request.needs().next() {
            None => Some("a request with neither exactly nor firstAvailable".into()),
            Some(_) => request.needs().find_map(|(_, need)| in_need(need)),
        };
        let in_constraint =
            || self.constraints.iter().find_map(|c| c.unknown.keys().next().map(Str::to_string));
        self.requests.iter().find_map(in_request).or_else(in_constraint)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AllocatedDevice {
    pub request: Str,
    pub driver: Str,
    pub pool: Str,
    pub device: Str,
    pub admin_access: Option<bool>,
}

impl AllocatedDevice {
    pub fn pool_id(&self) -> PoolId {
        PoolId { driver: self.driver.clone(), name: self.pool.clone() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Allocation {
    pub devices: AllocatedDevices,
    pub node_selector: Option<NodeSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AllocatedDevices {
    pub results: Vec<AllocatedDevice>,
}

impl Allocation {
    /// The devices that nobody else may have. Admin access occupies none.
    pub fn occupied(&self) -> impl Iterator<Item = &AllocatedDevice> {
        self.devices.results.iter().filter(|device| device.admin_access != Some(true))
    }
}

/// A ResourceClaim.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Envelope<ClaimSpec, ClaimStatus>")]
pub struct DeviceClaim {
    pub key: Key,
    pub uid: Str,
    pub resource_version: Str,
    pub controller_uid: Option<Str>,
    pub is_deleting: bool,
    pub spec: DeviceClaimSpec,
    pub allocation: Option<Allocation>,
    /// The UIDs of its consumers.
    pub reserved_for: Vec<Str>,
}

impl DeviceClaim {
    /// The claim as its controller leaves it once this consumer has gone. The last to go frees the devices.
    pub fn without_consumer(&self, uid: &str) -> Self {
        let mut claim = self.clone();
        claim.reserved_for.retain(|consumer| consumer != uid);
        if claim.reserved_for.is_empty() {
            claim.allocation = None;
        }
        claim
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimSpec {
    devices: DeviceClaimSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimStatus {
    allocation: Option<Allocation>,
    reserved_for: Vec<super::Owner>,
}

impl From<Envelope<ClaimSpec, ClaimStatus>> for DeviceClaim {
    fn from(Envelope { metadata, spec, status }: Envelope<ClaimSpec, ClaimStatus>) -> Self {
        Self {
            key: metadata.key(),
            controller_uid: metadata.controller().map(|owner| owner.uid.clone()),
            is_deleting: metadata.deletion_timestamp.is_some(),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            spec: spec.devices,
            allocation: status.allocation,
            reserved_for: status.reserved_for.into_iter().map(|consumer| consumer.uid).collect(),
        }
    }
}
