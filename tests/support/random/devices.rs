//! Devices and claims that use the features which 1.34 has behind gates.
//!
//! They keep to what 1.34.3 does as later releases do, except that counters lie in their devices' own slice. So no
//! taint has the effect `None`, and neither an init container nor a node's 0 meets an extended resource. There is no
//! `distinctAttribute`, which 1.34.3 lets equal values pass. No pod asks for huge pages, because with
//! DRAExtendedResource on it would place that pod on a node that has none. A pod with claims asks for no extended
//! resource, because 1.34.3 would then want a device for it even on a node that lists the resource.
//!
//! Upstream does not give back the counters of a device that it then passes over for a taint or a constraint, and so
//! misses solutions. Here a pool with counters has no taints, and the pods that meet it have no constraints.
//!
//! With DRAConsumableCapacity on, 1.34.3 checks the capacity of the wrong device: for a request's third device, the
//! third of that device's slice. So shares have generators of their own, with one device in each slice and request.

use serde_json::{Value, json};

use super::{Random, ZONES, clean};
use crate::support::devices::*;
use crate::support::objects::{Merge, ZONE, device_class, node_selector};

impl Random {
    pub fn gated_device_classes() -> Vec<Value> {
        let mut classes = Self::device_classes();
        classes[0] = device_class("gpu", "device.driver == 'gpu.example.com'").with(backing_class());
        classes
    }

    fn device_taints(&mut self) -> Value {
        let (value, effect) = (self.pick(&["a", "b"]), self.pick(&["NoSchedule", "NoExecute"]));
        self.maybe(15, |_| json!([{"key": "example.com/broken", "value": value, "effect": effect}]))
    }

    fn device_tolerations(&mut self) -> Value {
        let narrow = json!([{"key": "example.com/broken", "value": "a", "effect": "NoSchedule"}]);
        self.maybe(30, |r| r.pick(&[json!([{"operator": "Exists"}]), narrow]))
    }

    /// As [`Random::device_supply`], with counters, taints, and sometimes a DeviceTaintRule.
    pub fn gated_device_supply(&mut self) -> Vec<Value> {
        let mut objects = self.device_supply();
        let (has_counters, has_own_nodes) = (self.chance(40), self.chance(15));
        let spec = &mut objects[0]["spec"];
        for device in spec["devices"].as_array_mut().unwrap() {
            if !has_counters {
                device["taints"] = self.device_taints();
            } else if self.chance(70) {
                let counters = json!({"memory": {"value": self.pick(&["2", "3", "4"])}});
                device["consumesCounters"] =
                    json!([{"counterSet": self.pick(&["s0", "s1"]), "counters": counters}]);
            }
            if has_own_nodes && self.chance(70) {
                device["nodeName"] = self.any_node().into();
            } else if has_own_nodes {
                device["nodeSelector"] = node_selector(ZONE, self.pick(&ZONES));
            }
        }
        if has_counters {
            spec["sharedCounters"] = json!([counter_set("s0", "4"), counter_set("s1", "6")]);
        }
        if has_own_nodes {
            *spec = spec.take().with(json!({"perDeviceNodeSelection": true, "nodeName": null, "nodeSelector": null, "allNodes": null}));
        }
        let pool = spec["pool"]["name"].clone();
        if !has_counters && self.chance(30) {
            let selector = match self.rng.u32(..3) {
                0 => json!({"pool": pool, "device": "d1"}),
                1 => json!({"pool": pool, "deviceClassName": "big"}),
                _ => selecting("device.attributes[device.driver].numa == 1")
                    .with(json!({"driver": DRIVER, "pool": pool})),
            };
            objects.push(taint_rule("v1alpha3", selector).with(json!({"metadata": {"name": pool}})));
        }
        objects.into_iter().map(clean).collect()
    }

    /// As [`Random::pod_with_devices`], or else a pod that asks for an extended resource.
    pub fn pod_with_gated_devices(&mut self, claims: &[String]) -> Vec<Value> {
        if self.chance(15) {
            let containers = gpu_pod("", self.rng.u32(1..=3))["spec"]["containers"].take();
            return vec![
                self.plain_pod()
                    .with(json!({"metadata": {"namespace": "default"}, "spec": {"containers": containers}})),
            ];
        }
        let mut objects = self.pod_with_devices(claims);
        for need in needs_in(&mut objects) {
            need["tolerations"] = self.device_tolerations();
        }
        for constraints in
            objects.iter_mut().filter_map(|claim| claim.pointer_mut("/spec/devices/constraints"))
        {
            constraints.take();
        }
        let left_out = json!({"hugepages-2Mi": null, GPU_RESOURCE: null});
        let containers = objects.last_mut().and_then(|pod| pod["spec"]["containers"].as_array_mut());
        for container in containers.into_iter().flatten() {
            *container =
                container.take().with(json!({"resources": {"requests": left_out, "limits": left_out}}));
        }
        objects.into_iter().map(clean).collect()
    }

    /// One device, which can usually be shared, and perhaps a claim that has some of it.
    pub fn shared_device_supply(&mut self) -> Vec<Value> {
        let mut objects = self.device_supply();
        objects[0]["spec"]["devices"].as_array_mut().unwrap().truncate(1);
        if self.chance(80) {
            let device = &mut objects[0]["spec"]["devices"][0];
            device["allowMultipleAllocations"] = true.into();
            device["capacity"]["memory"]["requestPolicy"] = self.pick(&[
                json!({"default": "8Gi", "validRange": {"min": "4Gi", "max": "12Gi", "step": "4Gi"}}),
                json!({"default": "2Gi", "validValues": ["2Gi", "10Gi"]}),
                Value::Null,
            ]);
            if let Some(holder) = objects.get_mut(1) {
                let result = &mut holder["status"]["allocation"]["devices"]["results"][0];
                result["shareID"] = "123e4567-e89b-12d3-a456-426614174000".into();
                result["consumedCapacity"] = json!({"memory": "10Gi"});
            }
        }
        objects.into_iter().map(clean).collect()
    }

    pub fn pod_with_shares(&mut self, claims: &[String]) -> Vec<Value> {
        let mut objects = self.pod_with_devices(claims);
        for need in needs_in(&mut objects) {
            let memory = self.pick(&["1Gi", "5Gi", "9Gi", "20Gi"]);
            need["capacity"] = self.maybe(70, |_| json!({"requests": {"memory": memory}}));
            (need["allocationMode"], need["count"]) = ("ExactCount".into(), 1.into());
        }
        objects.into_iter().map(clean).collect()
    }
}

/// Every exact request and every alternative of the claims among the objects.
fn needs_in(objects: &mut [Value]) -> Vec<&mut Value> {
    let lists =
        objects.iter_mut().filter_map(|claim| claim.pointer_mut("/spec/devices/requests")?.as_array_mut());
    let mut needs = Vec::new();
    for request in lists.flatten() {
        if request["exactly"].is_object() {
            needs.push(&mut request["exactly"]);
        } else {
            needs.extend(request["firstAvailable"].as_array_mut().unwrap());
        }
    }
    needs
}
