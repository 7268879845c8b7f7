//! Offers pods to an engine one at a time, and does at once what the writer would.

use std::sync::Arc;
use std::time::Duration;

use kube_berth::engine::{Action, Engine, Options, Outcome};
use kube_berth::model::{Change, DeviceClaim, Features, Object, Release};
use serde_json::{Value, json};

use super::devices::{backing_class, claim_of};
use super::objects::{Merge, device_class, engine, pod, remove, upsert, uses_device};

const NOW: Duration = Duration::ZERO;

/// A profile that adds the Fragmentation plugin to the default ones, as the manual says to.
pub fn packing_profile() -> Value {
    json!({"plugins": {"multiPoint": {"enabled": [{"name": "Fragmentation", "weight": 5}]}}})
}

/// A cluster of 1.37 with the class `gpu`, which takes any device.
pub fn gpu_cluster(profile: &Value, seed: u64, objects: impl IntoIterator<Item = Value>) -> Engine {
    let mut engine = engine(json!({"profiles": [profile]}), Options { seed, ..Options::default() });
    engine.set_features(Features::of(Release::v1(37), &[]).unwrap(), NOW);
    for object in [device_class("gpu", "true").with(backing_class())].into_iter().chain(objects) {
        upsert(&mut engine, &object);
    }
    engine
}

/// A pod with this much CPU, after its claim, which has a request for each of `needs`.
pub fn claiming(name: &str, cpu: &str, needs: impl IntoIterator<Item = Value>) -> Vec<Value> {
    vec![claim_of(name, needs), pod(name, cpu).with(uses_device(name))]
}

/// Where a pod went.
#[derive(Debug, Default, PartialEq)]
pub struct Placed {
    pub node: String,
    pub devices: Vec<String>,
}

/// Creates a pod and its claims, and binds it. If it fits nowhere, they are deleted again.
pub fn offer(engine: &mut Engine, objects: &[Value]) -> Option<Placed> {
    objects.iter().for_each(|object| upsert(engine, object));
    while engine.schedule_next(NOW).is_some() {}
    let mut devices = Vec::new();
    loop {
        let actions: Vec<_> = engine.take_actions().collect();
        if actions.is_empty() {
            objects.iter().rev().for_each(|object| remove(engine, object));
            return None;
        }
        for action in actions {
            match action {
                Action::Prepare(placement) => {
                    for plan in &placement.devices {
                        let results = plan.allocation.iter().flat_map(|it| &it.devices.results);
                        devices.extend(results.map(|result| result.device.to_string()));
                        let claim =
                            DeviceClaim { allocation: plan.allocation.clone(), ..(*plan.claim).clone() };
                        engine.conclude(Outcome::Written(Object::DeviceClaim(Arc::new(claim))), NOW);
                    }
                    engine.conclude(Outcome::Prepared { pod: placement.pod, result: Ok(()) }, NOW);
                }
                Action::Bind(placement) => {
                    let bound = placement.pod.placed_on(&placement.node);
                    engine.apply(Change::Upsert(Object::Pod(Arc::new(bound))), NOW);
                    return Some(Placed { node: placement.node.to_string(), devices });
                }
                _ => {}
            }
        }
    }
}
