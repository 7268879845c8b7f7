//! The cluster of [`Twist::Sharing`]: devices that are shared, partitioned or slow to attach, and pods that ask for
//! them by claim or as an extended resource.

use std::collections::{BTreeMap, BTreeSet};

use kube_berth::model::{Kind, Object, Pod, items};
use serde_json::{Value, json};

use super::World;
use crate::support::client::text;
use crate::support::devices::*;
use crate::support::objects::{Merge, uses_device};

/// What a node's shared GPU has, and what its partitioned one has.
const MEMORY: i64 = 4;

fn partition_size(device: &str) -> Option<i64> {
    device.strip_prefix("part-")?.split('-').next()?.parse().ok()
}

pub fn supplies(node: &str) -> [Value; 2] {
    let memory = MEMORY.to_string();
    let part = |name: &str| partition(name, "cut", &partition_size(name).unwrap().to_string());
    let mut devices = Vec::from(["part-3-a", "part-2-a", "part-2-b", "part-1-a"].map(part));
    devices.extend([shareable("shared", &memory), attachable("remote")]);
    partitioned(node, vec![counter_set("cut", &memory)], devices)
}

impl World {
    /// Has the pod ask for devices in one way or another.
    pub(super) fn wanting_devices(&mut self, mut pod: Value) -> Value {
        pod["metadata"]["namespace"] = "default".into();
        let need = match self.random.rng.u32(..10) {
            0..4 => share_of(self.random.pick(&["1", "2", "3"])),
            4..7 => selecting("has(device.attributes[device.driver].size)"),
            7 => selecting("!has(device.attributes[device.driver].size) && !device.allowMultipleAllocations"),
            _ => {
                pod["spec"]["containers"][0]["resources"]["requests"][GPU_RESOURCE] = "1".into();
                return pod;
            }
        };
        let name = self.random.name("claim");
        self.server.put(claim_of(&name, [need]));
        pod.with(uses_device(&name))
    }

    /// One round of the driver, which attaches a device, fails to, or does nothing yet.
    pub(super) fn attach_devices(&mut self, may_fail: bool) {
        let claims: Vec<_> = self.server.all(Kind::ResourceClaim).map(|(_, claim)| claim.clone()).collect();
        for claim in claims.into_iter().filter(|claim| claim["status"]["devices"].is_null()) {
            let result = &claim["status"]["allocation"]["devices"]["results"][0];
            if result["device"] != "remote" || (may_fail && self.random.chance(50)) {
                continue;
            }
            let condition = if may_fail && self.random.chance(40) { "Broken" } else { "Attached" };
            let devices = report(text(&result["pool"]), "remote", condition);
            self.server.put(claim.with(json!({"status": {"devices": devices}})));
        }
    }

    /// No device goes whole to two claims, and no capacity or counter is overdrawn.
    pub(super) fn check_amounts(&self) {
        let mut whole = BTreeSet::new();
        let mut used: BTreeMap<(&str, &str), i64> = BTreeMap::new();
        for object in self.server.truth.objects.values() {
            let Object::DeviceClaim(claim) = object else { continue };
            for result in claim.allocation.iter().flat_map(|allocation| &allocation.devices.results) {
                let (account, amount) = match result.consumed_capacity.get("memory") {
                    Some(share) => ("shared", share.whole()),
                    None => {
                        assert!(
                            whole.insert((&result.pool, &result.device)),
                            "{result:?} was given out twice"
                        );
                        ("cut", partition_size(&result.device).unwrap_or(0))
                    }
                };
                let total = used.entry((&result.pool, account)).or_default();
                *total += amount;
                assert!(*total <= MEMORY, "{result:?} overdraws its GPU, to {total}");
            }
        }
    }

    /// A pod that is being bound has every device that it asked for.
    pub(super) fn check_devices_of(&mut self, pod: &Pod) {
        let manifest = self.server.get(Kind::Pod, &pod.key).unwrap();
        let made_up = &manifest["status"]["extendedResourceClaimStatus"]["resourceClaimName"];
        assert_eq!(
            made_up.is_string(),
            self.account.with_made_up_claim.contains(&pod.uid),
            "the status of {}",
            pod.key
        );
        let Some(name) =
            made_up.as_str().or(manifest["spec"]["resourceClaims"][0]["resourceClaimName"].as_str())
        else {
            return;
        };
        let claim = self.server.get(Kind::ResourceClaim, &pod.key.sibling(&name.into()));
        let status = &claim.unwrap_or_else(|| panic!("{} has no claim", pod.key))["status"];
        assert!(
            items(&status["reservedFor"]).any(|user| user["uid"] == *pod.uid),
            "{} has no device",
            pod.key
        );
        let device = text(&status["allocation"]["devices"]["results"][0]["device"]);
        let is_ready = device != "remote" || status["devices"][0]["conditions"][0]["type"] == "Attached";
        assert!(is_ready, "{} was bound before its device was attached", pod.key);
        let sorts =
            [device == "shared", device.starts_with("part-"), device == "remote", made_up.is_string()];
        for (count, is_of_sort) in self.tally.binds_by_device.iter_mut().zip(sorts) {
            *count += usize::from(is_of_sort);
        }
    }
}
