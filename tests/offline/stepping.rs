//! Drives an engine by hand, on a clock that the test holds.

use std::time::Duration;

use kube_berth::engine::{Action, Engine, Options};
use kube_berth::model::Change;
use serde_json::{Value, json};

use crate::support::objects::{engine, try_decode, upsert};

pub fn at(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub fn with(manifests: impl IntoIterator<Item = Value>) -> Engine {
    fill(engine(json!({}), Options::default()), manifests)
}

pub fn fill(mut engine: Engine, manifests: impl IntoIterator<Item = Value>) -> Engine {
    manifests.into_iter().for_each(|manifest| upsert(&mut engine, &manifest));
    engine
}

/// The watch shows the object at that time.
pub fn arrive(engine: &mut Engine, manifest: &Value, seconds: f64) {
    engine.apply(Change::Upsert(try_decode(manifest).unwrap()), at(seconds));
}

/// Tries every pod that may be tried at that time.
pub fn run(engine: &mut Engine, seconds: f64) -> Vec<Action> {
    engine.tick(at(seconds));
    while engine.schedule_next(at(seconds)).is_some() {}
    engine.take_actions().collect()
}

pub fn bound(actions: &[Action]) -> Vec<&str> {
    let mut names = Vec::new();
    for action in actions {
        if let Action::Bind(placement) = action {
            names.push(placement.pod.key.name.as_str());
        }
    }
    names
}

pub fn evicted(actions: &[Action]) -> Vec<&str> {
    let mut names = Vec::new();
    for action in actions {
        if let Action::Evict { victims, .. } = action {
            names.extend(victims.iter().map(|victim| victim.key.name.as_str()));
        }
    }
    names
}
