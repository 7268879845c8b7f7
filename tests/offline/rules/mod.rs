//! The rules that differ from one release of Kubernetes to another, or that a feature gate switches on.

mod scores;

use std::time::Duration;

use kube_berth::engine::{Engine, Options};
use kube_berth::model::{Features, Release};
use kube_berth::simulate::explain::{Explanation, explain_pod};
use serde_json::{Value, json};

use crate::support::objects::{decode_pod, engine, upsert};

fn features(minor: u32) -> Features {
    let mut features = Features::default();
    features.release = Release::v1(minor);
    features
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
