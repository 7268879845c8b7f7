//! A claim's `status.allocation`. The scheduler is its only author, so unlike the other models it is whole, and
//! is written as well as read.

use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use super::{DeviceToleration, PoolId};
use crate::model::{NodeSelector, QuantityMap, Requirement, Str};

/// The devices that a claim has been given.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Allocation {
    pub devices: AllocatedDevices,
    /// The nodes that can reach all of them. `None` means every node.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "write_node_selector")]
    pub node_selector: Option<NodeSelector>,
    /// When it was written. The engine has no clock, so this is absent until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocation_timestamp: Option<jiff::Timestamp>,
}

/// The devices that a claim was given, and the configuration that their drivers get with them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct AllocatedDevices {
    pub results: Vec<AllocatedDevice>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub config: Vec<AllocatedConfig>,
}

/// One device, or one share of a device, given to one request.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AllocatedDevice {
    /// `REQUEST`, or `REQUEST/ALTERNATIVE`.
    pub request: Str,
    pub driver: Str,
    pub pool: Str,
    pub device: Str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admin_access: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<DeviceToleration>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub binding_conditions: Vec<Str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub binding_failure_conditions: Vec<Str>,
    /// Without one, the request holds the whole device.
    #[serde(rename = "shareID", skip_serializing_if = "Option::is_none")]
    pub share_id: Option<Str>,
    #[serde(skip_serializing_if = "QuantityMap::is_empty")]
    pub consumed_capacity: QuantityMap,
}

/// Parameters for a driver, copied from the claim or from a class that it names.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct AllocatedConfig {
    pub source: ConfigSource,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<Str>,
    pub opaque: Arc<Value>,
}

/// Whether a piece of configuration came from the DeviceClass or from the claim.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub enum ConfigSource {
    FromClass,
    /// A source that we do not know reads as this one, so that the claim's devices still count as taken.
    #[default]
    #[serde(other)]
    FromClaim,
}

impl AllocatedDevice {
    pub(crate) fn pool_id(&self) -> PoolId {
        PoolId { driver: self.driver.clone(), name: self.pool.clone() }
    }

    fn holds_the_same_as(&self, other: &Self) -> bool {
        (&self.device, &self.pool, &self.driver) == (&other.device, &other.pool, &other.driver)
            && self.share_id == other.share_id
            && self.consumed_capacity == other.consumed_capacity
    }
}

impl Allocation {
    /// The devices and shares that nobody else may have. Admin access occupies none.
    pub fn occupied(&self) -> impl Iterator<Item = &AllocatedDevice> {
        self.devices.results.iter().filter(|device| device.admin_access != Some(true))
    }

    /// Whether both occupy the same devices and shares, as an allocation does before and after it is written.
    pub(crate) fn occupies_the_same_as(&self, other: &Self) -> bool {
        self.occupied().count() == other.occupied().count()
            && self.occupied().zip(other.occupied()).all(|(ours, theirs)| ours.holds_the_same_as(theirs))
    }
}

fn write_node_selector<S: Serializer>(selector: &Option<NodeSelector>, output: S) -> Result<S::Ok, S::Error> {
    let requirement = |Requirement { key, operator, values }: &Requirement| json!({"key": key, "operator": format!("{operator:?}"), "values": values});
    let mut terms = Vec::new();
    for term in selector.iter().flat_map(|selector| &selector.terms) {
        let mut written = json!({});
        for (name, requirements) in [("matchExpressions", &term.labels), ("matchFields", &term.fields)] {
            if !requirements.is_empty() {
                written[name] = requirements.iter().map(requirement).collect();
            }
        }
        terms.push(written);
    }
    json!({"nodeSelectorTerms": terms}).serialize(output)
}
