//! Manifests for devices that are shared, partitioned, tainted or slow to become ready.

use serde_json::{Value, json};

use super::objects::{Merge, device_claim, gpus, object, pod, uses_device};

pub const DRIVER: &str = "gpu.example.com";
pub const GPU_RESOURCE: &str = "example.com/gpu";

/// Every gate of dynamic resource allocation that 1.34 has, and leaves off.
pub const GATES: [&str; 5] = [
    "DRAPartitionableDevices=true",
    "DRAConsumableCapacity=true",
    "DRADeviceTaints=true",
    "DRADeviceBindingConditions=true",
    "DRAExtendedResource=true",
];

fn selectors_in(text: &str) -> Vec<String> {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from).collect()
}

/// The lines of `selectors.txt`: those that 1.34 accepts, and the rest.
pub fn true_selectors() -> [Vec<String>; 2] {
    let text = std::fs::read_to_string(super::repository("tests/support/selectors.txt")).unwrap();
    let (accepted, refused) = text.split_at(text.find("# Refused by 1.34").unwrap());
    [accepted, refused].map(selectors_in)
}

/// The device for which they all hold.
pub fn specimen(name: &str) -> Value {
    let attributes = json!({
        "model": {"string": "A100"}, "numa": {"int": 1}, "fast": {"bool": true}, "firmware": {"version": "1.10.2"},
        "other.example.com/rack": {"int": 7},
    });
    json!({"name": name, "attributes": attributes, "capacity": {"memory": {"value": "40Gi"}}})
}

/// A pool of one slice, named after its node.
pub fn slice(node: &str, devices: impl IntoIterator<Item = Value>) -> Value {
    gpus(node, 0).with(json!({"spec": {"devices": devices.into_iter().collect::<Vec<_>>()}}))
}

/// A GPU whose memory several requests may divide.
pub fn shareable(name: &str, memory: &str) -> Value {
    json!({"name": name, "allowMultipleAllocations": true, "capacity": {"memory": {"value": memory}}})
}

pub fn share_of(memory: &str) -> Value {
    json!({"capacity": {"requests": {"memory": memory}}})
}

/// A partition that takes so much of a GPU's memory.
pub fn partition(name: &str, gpu: &str, memory: &str) -> Value {
    let draw = json!({"counterSet": gpu, "counters": {"memory": {"value": memory}}});
    json!({"name": name, "attributes": {"size": {"string": memory}}, "consumesCounters": [draw]})
}

pub fn counter_set(gpu: &str, memory: &str) -> Value {
    json!({"name": gpu, "counters": {"memory": {"value": memory}}})
}

/// A node's pool as 1.35 and later want it: the devices in one slice, and their counters in another.
pub fn partitioned(node: &str, sets: Vec<Value>, devices: Vec<Value>) -> [Value; 2] {
    let of_two = json!({"spec": {"pool": {"resourceSliceCount": 2}}});
    let counters =
        json!({"metadata": {"name": format!("{node}-counters")}, "spec": {"sharedCounters": sets}});
    [slice(node, devices).with(of_two.clone()), slice(node, []).with(of_two).with(counters)]
}

/// A device that its driver must attach before a pod may be bound.
pub fn attachable(name: &str) -> Value {
    json!({"name": name, "bindsToNode": true, "bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]})
}

/// The `status.devices` of a claim whose device has a condition.
pub fn report(pool: &str, device: &str, condition: &str) -> Value {
    let condition = json!({
        "type": condition, "status": "True", "reason": "Tested", "message": "it is so", "lastTransitionTime": "2024-01-01T00:00:00Z",
    });
    json!([{"driver": DRIVER, "pool": pool, "device": device, "conditions": [condition]}])
}

pub fn taint_rule(version: &str, selector: Value) -> Value {
    let taint = json!({"key": "example.com/broken", "effect": "NoSchedule"});
    object(&format!("resource.k8s.io/{version}"), "DeviceTaintRule", "broken")
        .with(json!({"spec": {"deviceSelector": selector, "taint": taint}}))
}

pub fn selecting(expression: &str) -> Value {
    json!({"selectors": [{"cel": {"expression": expression}}]})
}

/// A claim with a request of the class `gpu` for each of `needs`, named `r0` and so on.
pub fn claim_of(name: &str, needs: impl IntoIterator<Item = Value>) -> Value {
    let request = |(at, need)| json!({"name": format!("r{at}"), "exactly": json!({"deviceClassName": "gpu"}).with(need)});
    let requests: Vec<_> = needs.into_iter().enumerate().map(request).collect();
    device_claim(name).with(json!({"spec": {"devices": {"requests": requests}}}))
}

pub fn user_of(claim: &str) -> Value {
    pod(claim, "1m").with(uses_device(claim))
}

pub fn backing_class() -> Value {
    object("resource.k8s.io/v1", "DeviceClass", "gpu")
        .with(json!({"spec": {"extendedResourceName": GPU_RESOURCE}}))
}

/// A pod that asks for GPUs as an extended resource.
pub fn gpu_pod(name: &str, count: u32) -> Value {
    let mut pod = pod(name, "1m");
    for list in ["requests", "limits"] {
        pod["spec"]["containers"][0]["resources"][list][GPU_RESOURCE] = count.to_string().into();
    }
    pod
}

/// GPUs that can each be had whole, in halves or in quarters. Each quarter of a GPU is a counter, and the device
/// `gpu-0-2-4` is the second half of the first GPU.
pub fn quartered_gpus(node: &str, count: usize) -> Vec<Value> {
    let counters = |quarters: std::ops::Range<usize>| -> Value {
        let memory = ("memory".to_owned(), json!({"value": format!("{}Gi", 20 * quarters.len())}));
        quarters
            .map(|quarter| (format!("quarter-{quarter}"), json!({"value": "1"})))
            .chain([memory])
            .collect()
    };
    let (mut sets, mut devices) = (Vec::new(), Vec::new());
    for gpu in (0..count).map(|gpu| format!("gpu-{gpu}")) {
        for quarters in [0..4, 0..2, 2..4, 0..1, 1..2, 2..3, 3..4] {
            let (name, size) = (format!("{gpu}-{}-{}", quarters.start, quarters.end), quarters.len());
            let draw = json!({"counterSet": gpu, "counters": counters(quarters)});
            devices.push(
                json!({"name": name, "attributes": {"size": {"int": size}}, "consumesCounters": [draw]}),
            );
        }
        sets.push(json!({"name": gpu, "counters": counters(0..4)}));
    }
    partitioned(node, sets, devices).into()
}
