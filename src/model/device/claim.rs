//! ResourceClaims: what a pod asks for.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::{Allocation, DeviceConfig, DeviceReport, DeviceRules, DeviceSelector, DeviceToleration};
use crate::model::{Envelope, Interned, Key, NodeSelector, Owner, Quantity, QuantityMap, Str, internable};

/// Fields that kube-berth does not know. A rule that it cannot honour must not be ignored.
type Unknown = BTreeMap<Str, Value>;

/// Marks the claim that a scheduler has made for a pod's extended resources.
pub(crate) const EXTENDED_CLAIM_ANNOTATION: &str = "resource.kubernetes.io/extended-resource-claim";
/// The API allows this many alternatives in a request.
const MAX_ALTERNATIVES: usize = 8;

/// A ResourceClaim.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Envelope<SpecWire, StatusWire>")]
pub struct DeviceClaim {
    pub key: Key,
    pub uid: Str,
    pub resource_version: Str,
    pub controller_uid: Option<Str>,
    pub is_deleting: bool,
    /// A scheduler made it for the extended resources of the pod that controls it.
    pub is_for_extended_resources: bool,
    pub spec: DeviceClaimSpec,
    pub allocation: Option<Arc<Allocation>>,
    /// The UIDs of its consumers.
    pub reserved_for: Vec<Str>,
    /// Kept only if a device has binding conditions.
    pub reports: Vec<DeviceReport>,
}

impl DeviceClaim {
    /// The nodes that can reach its devices. `None` means all, or that it has none.
    pub(crate) fn node_selector(&self) -> Option<&NodeSelector> {
        self.allocation.as_ref()?.node_selector.as_ref()
    }

    /// What the alternatives that it has been allocated add to a node's raw score.
    pub(crate) fn score(&self) -> i64 {
        let Some(allocation) = &self.allocation else { return 0 };
        let mut score = 0;
        for request in self.spec.demand.requests.iter().filter(|request| request.exactly.is_none()) {
            let is_allocated = |need| {
                allocation.devices.results.iter().any(|result| result.request == request.name_of(need))
            };
            score += request.needs().iter().position(is_allocated).map_or(0, |rank| request.score_of(rank));
        }
        score
    }

    /// The claim as its controller leaves it once this consumer has gone. The last to go frees the devices.
    pub(crate) fn without_consumer(&self, uid: &str) -> Self {
        let mut claim = self.clone();
        claim.reserved_for.retain(|consumer| consumer != uid);
        if claim.reserved_for.is_empty() {
            claim.allocation = None;
            claim.reports.clear();
        }
        claim
    }
}

/// What a ResourceClaim asks for. Its configuration is kept apart, since it has no bearing on which devices suit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceClaimSpec {
    pub demand: Interned<DeviceDemand>,
    pub config: Vec<DeviceConfig>,
}

/// The part of a claim that decides which devices it can have. Claims made from one template share it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceDemand {
    pub requests: Vec<DeviceRequest>,
    pub constraints: Vec<DeviceConstraint>,
}
internable!(DeviceDemand);

/// One request of a claim. It has either an exact need, or alternatives in order of preference.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceRequest {
    pub name: Str,
    pub exactly: Option<DeviceNeed>,
    pub first_available: Vec<DeviceNeed>,
}

impl DeviceRequest {
    /// A request for so many devices of a class.
    pub(crate) fn exact(name: Str, device_class_name: Str, count: usize) -> Self {
        let need = DeviceNeed { device_class_name, count: Some(count), ..DeviceNeed::default() };
        Self { name, exactly: Some(need), first_available: Vec::new() }
    }

    /// What meeting it with the need at this position adds to a node's raw score.
    pub(crate) fn score_of(&self, rank: usize) -> i64 {
        if self.exactly.is_some() { 0 } else { MAX_ALTERNATIVES.saturating_sub(rank) as i64 }
    }

    /// The ways to meet the request, in order of preference.
    pub fn needs(&self) -> &[DeviceNeed] {
        if self.exactly.is_some() { self.exactly.as_slice() } else { &self.first_available }
    }

    /// The name by which results, constraints and configuration refer to one of its needs.
    pub(crate) fn name_of(&self, need: &DeviceNeed) -> Str {
        if self.exactly.is_some() { self.name.clone() } else { format!("{}/{}", self.name, need.name).into() }
    }
}

/// An exact request, or one alternative of a `firstAvailable` request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceNeed {
    /// Empty for an exact request.
    pub name: Str,
    pub device_class_name: Str,
    pub selectors: Vec<DeviceSelector>,
    pub allocation_mode: Str,
    pub count: Option<usize>,
    /// It may have devices that are in use, and leaves them free for others.
    pub admin_access: bool,
    pub tolerations: Vec<DeviceToleration>,
    capacity: CapacityWire,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct CapacityWire {
    requests: QuantityMap,
}

impl DeviceNeed {
    /// How many devices it asks for, or `None` for all that it selects.
    pub(crate) fn exact_count(&self) -> Option<usize> {
        // The API server reads a count of 0 as absent.
        if self.allocation_mode == "All" { None } else { Some(self.count.unwrap_or(1).max(1)) }
    }

    /// How much it asks for of each device's capacities.
    pub fn capacity(&self) -> &BTreeMap<Str, Quantity> {
        &self.capacity.requests
    }

    fn problem(&self, rules: DeviceRules) -> Option<String> {
        if self.selectors.iter().any(|selector| selector.cel.is_none()) {
            return Some(unimplemented("a selector without cel"));
        }
        if !matches!(self.allocation_mode.as_str(), "" | "ExactCount" | "All") {
            return Some(unimplemented(&format!("allocationMode {}", self.allocation_mode)));
        }
        if !rules.has_shares && !self.capacity().is_empty() {
            return Some(needs_shares("capacity"));
        }
        self.unknown.keys().next().map(|field| unimplemented(field))
    }
}

/// A rule about the attributes of the devices chosen for several requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceConstraint {
    /// Empty means all. The name of a request covers its alternatives.
    pub requests: Vec<Str>,
    pub match_attribute: Option<Str>,
    pub distinct_attribute: Option<Str>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl DeviceConstraint {
    fn problem(&self, rules: DeviceRules) -> Option<String> {
        if let Some(field) = self.unknown.keys().next() {
            return Some(unimplemented(field));
        }
        match (&self.match_attribute, &self.distinct_attribute) {
            (None, None) => Some(unimplemented("a constraint without an attribute")),
            (None, Some(_)) if !rules.has_shares => Some(needs_shares("distinctAttribute")),
            _ => None,
        }
    }
}

impl DeviceDemand {
    /// The first thing in it that cannot be honoured, as a clause that follows the claim's name.
    pub(crate) fn problem(&self, rules: DeviceRules) -> Option<String> {
        for request in &self.requests {
            if request.needs().is_empty() {
                return Some(unimplemented("a request with neither exactly nor firstAvailable"));
            }
            if let Some(problem) = request.needs().iter().find_map(|need| need.problem(rules)) {
                return Some(problem);
            }
        }
        self.constraints.iter().find_map(|constraint| constraint.problem(rules))
    }
}

fn unimplemented(what: &str) -> String {
    format!("uses {what}, which kube-berth does not implement")
}

fn needs_shares(field: &str) -> String {
    format!("uses {field}, which needs the feature gate DRAConsumableCapacity")
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SpecWire {
    devices: DevicesWire,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DevicesWire {
    requests: Vec<DeviceRequest>,
    constraints: Vec<DeviceConstraint>,
    config: Vec<DeviceConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StatusWire {
    allocation: Option<Arc<Allocation>>,
    reserved_for: Vec<Owner>,
    devices: Vec<DeviceReport>,
}

impl From<Envelope<SpecWire, StatusWire>> for DeviceClaim {
    fn from(Envelope { metadata, spec, status }: Envelope<SpecWire, StatusWire>) -> Self {
        let DevicesWire { requests, constraints, config } = spec.devices;
        let mut claim = Self {
            key: metadata.key(),
            is_for_extended_resources: metadata.annotations.extended_resource_claim.as_deref()
                == Some("true"),
            reports: Vec::new(),
            controller_uid: metadata.controller().map(|owner| owner.uid.clone()),
            is_deleting: metadata.deletion_timestamp.is_some(),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            spec: DeviceClaimSpec { demand: Interned::new(DeviceDemand { requests, constraints }), config },
            allocation: status.allocation,
            reserved_for: status.reserved_for.into_iter().map(|consumer| consumer.uid).collect(),
        };
        if claim.conditional_devices().next().is_some() {
            claim.reports = status.devices;
        }
        claim
    }
}
