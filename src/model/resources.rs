//! Amounts of CPU, memory and the other resources.

use serde::Deserialize;

use super::{QuantityMap, Str, internable, is_label_key};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";

/// An amount of each resource: what a node offers, or what a pod asks for. CPU is in thousandths, and
/// everything else in whole units. No amount is negative.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "QuantityMap")]
pub struct Resources {
    pub cpu: i64,
    pub memory: i64,
    /// Every other resource with its amount, sorted by name, without zeros.
    pub others: Vec<(Str, i64)>,
}
internable!(Resources);

impl From<QuantityMap> for Resources {
    fn from(quantities: QuantityMap) -> Self {
        let mut resources = Self::default();
        for (name, quantity) in quantities {
            let whole = quantity.whole().max(0);
            match name.as_str() {
                CPU => resources.cpu = quantity.milli().max(0),
                MEMORY => resources.memory = whole,
                other if whole > 0 && (matches!(other, PODS | EPHEMERAL_STORAGE) || is_scalar(other)) => {
                    resources.others.push((name, whole));
                }
                _ => {}
            }
        }
        resources
    }
}

impl Resources {
    pub fn get(&self, name: &str) -> i64 {
        match name {
            CPU => self.cpu,
            MEMORY => self.memory,
            _ => match self.others.binary_search_by(|(known, _)| known.as_str().cmp(name)) {
                Ok(at) => self.others[at].1,
                Err(_) => 0,
            },
        }
    }

    pub(crate) fn set(&mut self, name: &str, amount: i64) {
        match name {
            CPU => self.cpu = amount,
            MEMORY => self.memory = amount,
            _ => {
                self.others.retain(|(known, _)| known != name);
                if amount > 0 {
                    self.others.push((name.into(), amount));
                    self.others.sort_unstable();
                }
            }
        }
    }

    /// The amounts that are not zero.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        let others = self.others.iter().map(|(name, amount)| (name.as_str(), *amount));
        [(CPU, self.cpu), (MEMORY, self.memory)].into_iter().filter(|(_, amount)| *amount > 0).chain(others)
    }
}

/// Whether the resource is defined outside Kubernetes, as `nvidia.com/gpu` is.
pub fn is_extended(name: &str) -> bool {
    name.contains('/')
        && !name.contains("kubernetes.io/")
        && !name.starts_with("requests.")
        && is_label_key(name)
}

/// Whether upstream counts the resource beside CPU, memory, pods and ephemeral storage. It ignores the rest.
pub fn is_scalar(name: &str) -> bool {
    name.starts_with("hugepages-")
        || name.starts_with("attachable-volumes-")
        || name.contains("kubernetes.io/")
        || is_extended(name)
}

/// Whether the resource's unit is the byte.
pub fn is_bytes(name: &str) -> bool {
    matches!(name, MEMORY | EPHEMERAL_STORAGE | "storage") || name.starts_with("hugepages-")
}

/// An amount as a manifest would state it. Bytes are rounded down to a hundredth of their unit.
pub fn format_amount(name: &str, amount: i64) -> String {
    let decimal = |scaled: i128, places: u32| {
        let step = 10i128.pow(places);
        let text = format!("{}.{:0width$}", scaled / step, scaled % step, width = places as usize);
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    };
    if name == CPU {
        return decimal(amount.into(), 3);
    }
    if is_bytes(name) {
        for (suffix, bits) in [("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)] {
            if amount >> bits > 0 {
                return decimal((i128::from(amount) * 100) >> bits, 2) + suffix;
            }
        }
    }
    amount.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_read_like_manifests() {
        assert_eq!(format_amount(CPU, 1400), "1.4");
        assert_eq!(format_amount(CPU, 10_000), "10");
        assert_eq!(format_amount(CPU, 0), "0");
        assert_eq!(format_amount(MEMORY, 3 << 29), "1.5Gi");
        assert_eq!(format_amount("nvidia.com/gpu", 2048), "2048");
    }
}
