//! Gangs as preemptors and as victims.

use kube_berth::model::GangForm;

use super::*;
use crate::support::client::name;
use crate::support::gangs::with_gpus;
use crate::support::objects::{Merge, on, pod, priority};
use crate::support::plane::node_of;

/// The pods that are being deleted. They stay until the test plays the kubelet.
pub fn victims(plane: &Plane) -> Vec<String> {
    let pods = plane.api.list(PODS);
    pods.iter()
        .filter(|pod| pod["metadata"]["deletionTimestamp"].is_string())
        .map(|pod| name(pod).into())
        .collect()
}

#[track_caller]
pub fn await_victims(plane: &Plane, count: usize) -> Vec<String> {
    eventually(&format!("{count} victims"), || Some(victims(plane)).filter(|victims| victims.len() == count))
}

/// Returns once the scheduler has seen every node, so that none is missing from the next plan.
pub fn add_known_nodes(plane: &Plane, nodes: Vec<Value>) {
    let count = nodes.len();
    plane.api.create_all(nodes.into_iter().chain([pod("probe", "999")]));
    let fresh = |round| {
        let probe = plane.await_decision(&plane.api.create(&pod(&format!("probe-{round}"), "999")));
        text(&condition(&probe, "PodScheduled")["message"]).starts_with(&format!("0/{count} "))
    };
    assert!((0..100).any(fresh));
}

fn small_nodes(plane: &Plane, count: usize) {
    add_known_nodes(plane, (0..count).map(|index| node(&format!("n{index}"), 1)).collect());
}

fn nobody_dies_for_a_gang_that_cannot_fit(plane: &Plane, form: GangForm) {
    small_nodes(plane, 3);
    plane
        .api
        .create_all((0..3).map(|index| pod(&format!("old-{index}"), "1").with(on(&format!("n{index}")))));
    plane.api.create_all(Job::new(form, "job", 4).all(4, "1", priority(10)));
    plane.await_replicas("job", 0, 4);
    assert_eq!(victims(plane), [""; 0]);
}

fn one_free_node_and_one_eviction_are_both_held(plane: &Plane, form: GangForm) {
    small_nodes(plane, 2);
    plane.api.create(&pod("old", "1").with(on("n0")));
    plane.api.create_all(Job::new(form, "job", 2).all(2, "1", priority(10)));
    assert_eq!(await_victims(plane, 1), ["old"]);
    until("both nominations", || {
        plane.replicas("job").iter().all(|pod| pod["status"]["nominatedNodeName"].is_string())
    });
    assert_eq!(node_of(&plane.await_decision(&plane.api.create(&pod("newcomer", "1")))), None);
    plane.play_kubelet();
    assert_eq!(plane.await_replicas("job", 2, 0), ["n0", "n1"]);
}

fn gpus_are_freed_on_one_node_and_not_on_four(plane: &Plane, form: GangForm) {
    add_known_nodes(plane, (0..4).map(|index| with_gpus(node(&format!("n{index}"), 8), 8)).collect());
    let old = |index: usize| {
        with_gpus(pod(&format!("old-{}-{index}", index % 4), "1"), 2).with(on(&format!("n{}", index % 4)))
    };
    plane.api.create_all((0..16).map(old));
    let job = Job::new(form, "job", 1);
    plane
        .api
        .create_all(job.group().into_iter().chain([with_gpus(job.member(0, "1"), 8).with(priority(10))]));
    let victims = await_victims(plane, 4);
    plane.play_kubelet();
    let start = plane.await_node("job-0").replace('n', "old-");
    assert!(victims.iter().all(|victim| victim.starts_with(&start)), "{victims:?}");
}

fn a_gang_goes_whole_even_for_a_lone_pod(plane: &Plane, form: GangForm) {
    small_nodes(plane, 3);
    plane.api.create_all(Job::new(form, "job", 2).all(3, "1", json!({})));
    plane.await_replicas("job", 3, 0);
    for (lone, expected) in [("first", 1), ("second", 2)] {
        plane.api.create(&pod(lone, "1").with(priority(10)));
        await_victims(plane, expected);
        plane.play_kubelet();
        plane.await_node(lone);
    }
    assert!(plane.replicas("job").is_empty());
}

#[test]
fn eviction_is_for_a_whole_plan_and_takes_whole_gangs() {
    let cases = [
        nobody_dies_for_a_gang_that_cannot_fit,
        one_free_node_and_one_eviction_are_both_held,
        gpus_are_freed_on_one_node_and_not_on_four,
        a_gang_goes_whole_even_for_a_lone_pod,
    ];
    in_every_form(&plane(), &cases);
}
