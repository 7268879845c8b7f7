//! What a pod holds while it is being resized, in each release.

use std::time::Duration;

use kube_berth::engine::{Action, Engine};
use kube_berth::model::{Features, Key};
use serde_json::{Value, json};

use super::{cluster, details, features, run, with_gate};
use crate::support::objects::{Merge, node, on, pod};

fn requests(cpu: u32) -> Value {
    json!({"requests": {"cpu": cpu}})
}

fn container(name: &str, cpu: u32) -> Value {
    json!({"name": name, "resources": requests(cpu)})
}

/// The fields that a container's status shares with the pod's.
fn holding(allocated: u32, actuated: u32) -> Value {
    json!({"allocatedResources": {"cpu": allocated}, "resources": requests(actuated)})
}

fn status(name: &str, allocated: u32, actuated: u32) -> Value {
    holding(allocated, actuated).with(json!({"name": name}))
}

fn running(spec: Value, status: Value) -> Value {
    pod("old", "0").with(on("a")).with(json!({"spec": spec, "status": status}))
}

fn infeasible() -> Value {
    json!({"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]})
}

fn cpus_held(engine: &Engine) -> i64 {
    engine.state().pods().get(&Key::new("default", "old")).unwrap().pod.demand.requests.cpu / 1000
}

/// In 1.35, 1.36 and 1.37.
fn by_release(pod: &Value) -> [i64; 3] {
    [35, 36, 37].map(|minor| held_under(features(minor), pod))
}

fn held_under(features: Features, pod: &Value) -> i64 {
    cpus_held(&cluster(features, std::slice::from_ref(pod)))
}

/// Two CPUs are moving from one container to the other.
fn swapping() -> Value {
    running(
        json!({"containers": [container("a", 3), container("b", 1)]}),
        json!({"containerStatuses": [status("a", 1, 1), status("b", 3, 3)]}),
    )
}

#[test]
fn from_1_37_the_maximum_is_of_totals() {
    assert_eq!(by_release(&swapping()), [6, 6, 4]);
}

#[test]
fn from_1_37_plain_init_containers_and_lone_allocations_count() {
    let spec = json!({"initContainers": [container("i", 2)], "containers": [container("a", 1)]});
    assert_eq!(
        by_release(&running(spec.clone(), json!({"initContainerStatuses": [status("i", 5, 2)]}))),
        [2, 2, 5]
    );
    let not_started = json!({"containerStatuses": [{"name": "a", "allocatedResources": {"cpu": 7}}]});
    assert_eq!(by_release(&running(spec, not_started)), [2, 2, 7]);
}

#[test]
fn from_1_37_an_infeasible_spec_is_not_even_a_fallback() {
    let spec = json!({"containers": [container("a", 50), container("b", 3)]});
    let pod = running(spec, infeasible().with(json!({"containerStatuses": [status("a", 1, 2)]})));
    assert_eq!(by_release(&pod), [5, 5, 2]);
}

#[test]
fn from_1_37_the_pods_own_status_replaces_its_containers() {
    let spec = json!({"containers": [container("a", 1)], "overhead": {"cpu": 1}});
    let pod = running(spec, holding(2, 3).with(json!({"containerStatuses": [status("a", 9, 9)]})));
    assert_eq!(by_release(&pod), [10, 10, 4]);
    assert_eq!(held_under(with_gate(37, "InPlacePodLevelResourcesVerticalScaling=false"), &pod), 10);
    let half_reported = pod.with(json!({"status": {"allocatedResources": null}}));
    assert_eq!(by_release(&half_reported), [10, 10, 10]);
}

#[test]
fn pod_level_requests_follow_the_status_and_from_1_37_gain_its_resources() {
    let containers = json!({"containers": [container("a", 1)]});
    let spec = containers.clone().with(json!({"resources": requests(4)}));
    assert_eq!(by_release(&running(spec.clone(), holding(6, 5))), [4, 6, 6]);
    assert_eq!(by_release(&running(spec, holding(2, 3).with(infeasible()))), [4, 3, 3]);
    let only_memory = containers.with(json!({"resources": {"requests": {"memory": "1Gi"}}}));
    assert_eq!(by_release(&running(only_memory, json!({"resources": requests(5)}))), [1, 1, 5]);
}

#[test]
fn an_upgrade_counts_resizing_pods_again_and_wakes_those_that_now_fit() {
    let mut engine = cluster(features(36), &[node("a", 6), swapping(), pod("new", "2")]);
    assert!(matches!(run(&mut engine)[0], Action::Failed { .. }));
    engine.set_features(features(37), Duration::ZERO);
    assert!(matches!(run(&mut engine)[..], [Action::Bind(_)]));
    engine.set_features(features(36), Duration::ZERO);
    assert_eq!(cpus_held(&engine), 6);
}

#[test]
fn explain_says_what_a_resizing_pod_holds() {
    let shrinking = running(json!({"resources": requests(1)}), holding(5, 5));
    assert_eq!(
        details(&mut cluster(features(36), &[node("a", 6), shrinking]), &pod("new", "2"), "a"),
        "needs 2 cpu, 1 free of 6; has pod default/old, which holds 5 cpu while it is resized"
    );
}
