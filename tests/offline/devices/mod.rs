//! Dynamic resource allocation, where the recorded answers have nothing to say.

mod cost;
mod explaining;
mod preparing;
mod reference;
mod rules;

use std::time::Duration;

use kube_berth::engine::{Action, Engine, Options, Placement, Verdict};
use kube_berth::model::{Features, Release};
use serde_json::{Value, json};

use crate::support::devices::user_of;
use crate::support::objects::{decode_pod, device_class, engine, node, upsert};

const NOW: Duration = Duration::ZERO;

/// A cluster of a release, with the node `a`, the class `gpu` and these objects.
fn cluster(minor: u32, objects: impl IntoIterator<Item = Value>) -> Engine {
    cluster_with(Options::default(), Features::of(Release::v1(minor), &[]).unwrap(), objects)
}

fn cluster_with(options: Options, features: Features, objects: impl IntoIterator<Item = Value>) -> Engine {
    let mut engine = engine(json!({}), options);
    engine.set_features(features, NOW);
    for object in [node("a", 8), device_class("gpu", "true")].into_iter().chain(objects) {
        upsert(&mut engine, &object);
    }
    engine
}

/// The node that a pod with this claim would get, or why it would get none.
fn outcome(engine: &mut Engine, claim: &Value) -> String {
    upsert(engine, claim);
    match engine.preview(&decode_pod(&user_of(claim["metadata"]["name"].as_str().unwrap()))) {
        Verdict::Node(node) => node.into(),
        Verdict::Unschedulable(diagnosis) => diagnosis.message,
        Verdict::Error(cause) => cause,
        other => panic!("{other:?}"),
    }
}

/// Tries every pod that may be tried, and returns what the engine asks for.
fn run(engine: &mut Engine, now: Duration) -> Vec<Action> {
    engine.tick(now);
    while engine.schedule_next(now).is_some() {}
    engine.take_actions().collect()
}

fn prepared(actions: &[Action]) -> Vec<&Placement> {
    actions
        .iter()
        .filter_map(|action| if let Action::Prepare(placement) = action { Some(placement) } else { None })
        .collect()
}

/// Schedules a pod with this claim, and returns the allocation that would be written.
fn allocate(engine: &mut Engine, claim: &Value) -> Value {
    upsert(engine, claim);
    upsert(engine, &user_of(claim["metadata"]["name"].as_str().unwrap()));
    let actions = run(engine, NOW);
    let [placement] = prepared(&actions)[..] else { panic!("{actions:?}") };
    json!(placement.devices[0].allocation)
}

fn devices_in(allocation: &Value) -> Vec<&str> {
    let results = allocation["devices"]["results"].as_array().unwrap();
    results.iter().map(|result| result["device"].as_str().unwrap()).collect()
}
