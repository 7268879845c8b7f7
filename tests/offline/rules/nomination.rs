//! From 1.35, a pod whose claims must be prepared shows its node as its nomination meanwhile.

use std::time::Duration;

use kube_berth::engine::{Action, Engine, Outcome, PodStatus};
use kube_berth::model::Features;
use serde_json::{Value, json};

use super::{cluster, features, run, with_gate};
use crate::support::objects::*;

fn with_pod(features: Features, pod: Value) -> Engine {
    let storage = [storage_class("made", "made.example.com"), volume_claim("data", "made")];
    let devices = [device_class("gpu", "true"), gpus("a", 1), device_claim("gpu")];
    cluster(features, &[&[node("a", 1)], &storage[..], &devices[..], &[pod]].concat())
}

fn db() -> Value {
    pod("db", "1").with(uses_volume("data"))
}

fn nominated() -> Value {
    json!({"status": {"nominatedNodeName": "a"}})
}

#[test]
fn only_a_pod_with_claims_to_prepare_costs_a_write() {
    let only_nomination = PodStatus { nominated_node: Some("a".into()), ..PodStatus::default() };
    for features in [features(35), with_gate(34, "NominatedNodeNameForExpectation=true")] {
        for pod in [db(), pod("train", "1").with(uses_device("gpu"))] {
            let actions = run(&mut with_pod(features.clone(), pod));
            let [Action::SetStatus { status, .. }, Action::Prepare(_)] = &actions[..] else {
                panic!("{actions:?}")
            };
            assert_eq!(*status, only_nomination);
        }
    }
    assert!(matches!(run(&mut with_pod(features(35), pod("web", "1")))[..], [Action::Bind(_)]));
    assert!(matches!(run(&mut with_pod(features(35), db().with(nominated())))[..], [Action::Prepare(_)]));
    assert!(matches!(run(&mut with_pod(features(34), db()))[..], [Action::Prepare(_)]));
}

#[test]
fn a_failure_clears_it_and_its_late_echo_holds_no_room() {
    let mut engine = with_pod(features(35), db());
    let Some(Action::Prepare(placement)) = run(&mut engine).pop() else { panic!("nothing was placed") };
    engine.conclude(Outcome::Prepared { pod: placement.pod, result: Err("refused".into()) }, Duration::ZERO);
    let actions = run(&mut engine);
    let Some(Action::SetStatus { status, .. }) = actions.last() else { panic!("{actions:?}") };
    assert_eq!((status.reason.as_str(), &status.nominated_node), ("SchedulerError", &None));
    upsert(&mut engine, &db().with(nominated()));
    upsert(&mut engine, &pod("web", "1"));
    assert!(matches!(run(&mut engine)[..], [Action::Bind(_)]));
}
