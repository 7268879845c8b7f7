//! The rules that differ from one release of Kubernetes to another, or that a feature gate switches on.

mod configuration;
mod filters;
mod nomination;
mod preemption;
mod resizing;
mod scores;
mod wire;

use std::time::Duration;

use kube_berth::engine::{Action, Engine, Options};
use kube_berth::model::{Features, Release, items};
use kube_berth::simulate::explain::{Explanation, explain_pod};
use serde_json::{Value, json};

use crate::support::client::text;
use crate::support::objects::{decode_pod, engine, upsert};

fn features(minor: u32) -> Features {
    Features::of(Release::v1(minor), &[]).unwrap()
}

fn with_gate(minor: u32, setting: &str) -> Features {
    Features::of(Release::v1(minor), &[setting]).unwrap()
}

/// Makes every attempt that is due, and returns what the engine asks for.
fn run(engine: &mut Engine) -> Vec<Action> {
    while engine.schedule_next(Duration::ZERO).is_some() {}
    engine.take_actions().collect()
}

/// The nodes on which the pod fits.
fn feasible(engine: &mut Engine, pod: &Value) -> Vec<String> {
    let mut names: Vec<_> =
        explain(engine, pod).feasible.iter().map(|scored| scored.node.to_string()).collect();
    names.sort();
    names
}

/// What `explain` says against a node.
fn details(engine: &mut Engine, pod: &Value, node: &str) -> String {
    let explanation = json!(explain_pod(engine, &decode_pod(pod), Some(node)));
    let groups = explanation.as_object().unwrap().values().flat_map(items);
    groups.flat_map(|group| items(&group["details"])).map(text).collect::<Vec<_>>().join("; ")
}

fn cluster(features: Features, objects: &[Value]) -> Engine {
    let mut engine = engine(json!({}), Options::default());
    engine.set_features(features, Duration::ZERO);
    for object in objects {
        upsert(&mut engine, object);
    }
    engine
}

fn explain(engine: &mut Engine, pod: &Value) -> Explanation {
    explain_pod(engine, &decode_pod(pod), None)
}

/// One plugin's weighted score for one node.
fn score(engine: &mut Engine, pod: &Value, node: &str, plugin: &str) -> i64 {
    let feasible = explain(engine, pod).feasible;
    feasible.iter().find(|scored| scored.node == node).unwrap().scores[plugin]
}
