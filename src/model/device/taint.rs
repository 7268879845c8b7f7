//! Taints on devices, the tolerations of requests, and the rules by which an operator adds taints.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{DeviceSelector, PoolId};
use crate::model::{Envelope, Str};

/// Keeps a device from the requests that do not tolerate it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct DeviceTaint {
    pub key: Str,
    pub value: Str,
    pub effect: Str,
}

impl DeviceTaint {
    /// The effect `None` is only information, and the API asks that unknown effects be treated alike.
    pub fn repels(&self, tolerations: &[DeviceToleration]) -> bool {
        matches!(self.effect.as_str(), "NoSchedule" | "NoExecute")
            && !tolerations.iter().any(|toleration| toleration.tolerates(self))
    }
}

impl fmt::Display for DeviceTaint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

/// Its fields are kept as text, because it is copied into the allocation for the controller that evicts pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceToleration {
    #[serde(skip_serializing_if = "Str::is_empty")]
    pub key: Str,
    #[serde(skip_serializing_if = "Str::is_empty")]
    pub operator: Str,
    #[serde(skip_serializing_if = "Str::is_empty")]
    pub value: Str,
    #[serde(skip_serializing_if = "Str::is_empty")]
    pub effect: Str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

impl DeviceToleration {
    fn tolerates(&self, taint: &DeviceTaint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator.as_str() {
                "" | "Equal" => self.value == taint.value,
                "Exists" => true,
                _ => false,
            }
    }
}

/// A DeviceTaintRule, which taints devices as if their driver had.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Envelope<RuleSpec>")]
pub struct DeviceTaintRule {
    pub name: Str,
    /// What its absence means depends on the release.
    pub selector: Option<DeviceTaintSelector>,
    pub taint: DeviceTaint,
}

/// A device must match every field that is set.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceTaintSelector {
    pub driver: Option<Str>,
    pub pool: Option<Str>,
    pub device: Option<Str>,
    /// Only 1.34 has this field and the next.
    pub device_class_name: Option<Str>,
    pub selectors: Vec<DeviceSelector>,
}

impl DeviceTaintSelector {
    /// Tests the three names, and leaves the class and the CEL selectors to the caller.
    pub fn names(&self, pool: &PoolId, device: &Str) -> bool {
        self.driver.as_ref().is_none_or(|driver| *driver == pool.driver)
            && self.pool.as_ref().is_none_or(|name| *name == pool.name)
            && self.device.as_ref().is_none_or(|name| name == device)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RuleSpec {
    device_selector: Option<DeviceTaintSelector>,
    taint: DeviceTaint,
}

impl From<Envelope<RuleSpec>> for DeviceTaintRule {
    fn from(Envelope { metadata, spec, .. }: Envelope<RuleSpec>) -> Self {
        Self { name: metadata.name, selector: spec.device_selector, taint: spec.taint }
    }
}
