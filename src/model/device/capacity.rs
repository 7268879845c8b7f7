//! A device's capacities, and how much of one a request consumes.

use serde::Deserialize;

use crate::model::Quantity;

/// An amount, such as memory or bandwidth, that the requests sharing a device divide among them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceCapacity {
    pub value: Quantity,
    pub request_policy: Option<Box<CapacityPolicy>>,
}

/// The sizes of share that the driver can provide.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CapacityPolicy {
    pub default: Option<Quantity>,
    pub valid_range: Option<CapacityRange>,
    /// In ascending order.
    pub valid_values: Vec<Quantity>,
}

/// The amounts of a capacity that one share may take. A request is rounded up to the next of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct CapacityRange {
    pub min: Quantity,
    pub max: Option<Quantity>,
    pub step: Option<Quantity>,
}

impl DeviceCapacity {
    /// How much a request consumes, given the amount that it names, if any. `None` means that the policy has no
    /// share that large.
    pub(crate) fn consumed_by(&self, requested: Option<Quantity>) -> Option<Quantity> {
        let policy = self.request_policy.as_deref();
        let Some(requested) = requested else {
            return Some(policy.and_then(|policy| policy.default).unwrap_or(self.value));
        };
        match policy {
            Some(CapacityPolicy { valid_range: Some(range), .. }) => range.round_up(requested),
            Some(CapacityPolicy { valid_values, .. }) if !valid_values.is_empty() => {
                valid_values.iter().copied().find(|valid| *valid >= requested)
            }
            // A negative share would add to what the device has left for others.
            _ if requested < Quantity::ZERO => None,
            _ => Some(requested),
        }
    }
}

impl CapacityRange {
    fn round_up(&self, requested: Quantity) -> Option<Quantity> {
        let rounded = match self.step {
            _ if requested < self.min => self.min,
            // Upstream counts steps in whole units.
            Some(step) if step > Quantity::ZERO => {
                let (min, step) = (self.min.whole(), step.whole().unsigned_abs());
                let above_min = requested.whole().abs_diff(min).checked_next_multiple_of(step)?;
                Quantity::from_whole(min.checked_add_unsigned(above_min)?)
            }
            _ => requested,
        };
        self.max.is_none_or(|max| rounded <= max).then_some(rounded)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_request_is_rounded_up_to_a_share_that_the_policy_allows() {
        let range = json!({"default": "20", "validRange": {"min": "10", "max": "45", "step": "10"}});
        let values = json!({"default": "5", "validValues": ["5", "25"]});
        for (policy, requested, expected) in [
            (&Value::Null, None, Some("100")),
            (&Value::Null, Some("1500m"), Some("1500m")),
            (&Value::Null, Some("-1"), None),
            (&range, None, Some("20")),
            (&range, Some("1"), Some("10")),
            (&range, Some("30"), Some("30")),
            (&range, Some("30001m"), Some("40")),
            (&range, Some("41"), None),
            (&range, Some("9e18"), None),
            (&json!({"validRange": {"min": "1"}}), Some("2500m"), Some("2500m")),
            (&json!({"validRange": {"min": "1", "step": "0"}}), Some("7"), Some("7")),
            (&values, Some("6"), Some("25")),
            (&values, Some("26"), None),
        ] {
            let capacity =
                DeviceCapacity::deserialize(json!({"value": "100", "requestPolicy": policy})).unwrap();
            let parse = |text: Option<&str>| text.map(|text| text.parse().unwrap());
            assert_eq!(capacity.consumed_by(parse(requested)), parse(expected), "{policy} {requested:?}");
        }
    }
}
