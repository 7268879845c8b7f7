//! Nomination before binding, and the writes of preemption in later releases.

use serde_json::{Value, json};

use crate::support::client::{path_of, text};
use crate::support::objects::*;
use crate::support::plane::{Plane, condition, node_of};
use crate::support::{eventually, until};

const GATES: &str =
    "--feature-gates=NominatedNodeNameForExpectation=true,ClearingNominatedNodeNameAfterBinding=true";

fn await_nomination(plane: &Plane, pod: &str) -> Value {
    eventually(&format!("{pod} to be nominated"), || {
        Some(plane.pod(pod)).filter(|pod| pod["status"]["nominatedNodeName"].is_string())
    })
}

/// The claims exist before any scheduler starts, so that none sees a pod ahead of its claim.
fn plane_with_claims(names: &[&str]) -> Plane {
    let plane = Plane::with("1.34.3", &[GATES]);
    plane.api.create(&storage_class("made", "made.example.com"));
    plane.api.create_all(names.iter().map(|name| volume_claim(name, "made")));
    plane
}

/// Starts a pod with the claim of its own name, which nobody provisions yet.
fn start_waiting(plane: &Plane, name: &str, scheduler: &str) -> Value {
    let pod = pod(name, "1").with(uses_volume(name)).with(json!({"spec": {"schedulerName": scheduler}}));
    plane.api.create(&pod);
    let claim = path_of(&volume_claim(name, "made"));
    until("a node to be selected", || {
        plane.api.get(&claim)["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].is_string()
    });
    await_nomination(plane, name)
}

/// Does the work of a provisioner and of the volume controller.
fn provision(plane: &Plane, name: &str, node: &str) {
    let claim = path_of(&volume_claim(name, "made"));
    let holder =
        json!({"namespace": "default", "name": name, "uid": plane.api.get(&claim)["metadata"]["uid"]});
    plane.api.create(
        &local_volume(name, node).with(json!({"spec": {"storageClassName": "made", "claimRef": holder}})),
    );
    let annotations = json!({"pv.kubernetes.io/bind-completed": "yes"});
    plane.api.patch(&claim, json!({"metadata": {"annotations": annotations}, "spec": {"volumeName": name}}));
}

#[test]
fn a_waiting_pod_is_nominated_just_as_kube_scheduler_nominates_it() {
    let plane = plane_with_claims(&["theirs", "ours"]);
    plane.api.create_all([node("big", 64), node("small", 2)]);
    let _upstream = plane.spawn(plane.upstream_command(json!({}), &[]));
    let _berth = plane.berth(&[GATES]);
    let observe = |name: &str, scheduler: &str| {
        let waiting = start_waiting(&plane, name, scheduler);
        provision(&plane, name, "big");
        plane.await_node(name);
        [waiting, plane.pod(name)].map(|pod| {
            json!([
                node_of(&pod),
                pod["status"]["nominatedNodeName"],
                condition(&pod, "PodScheduled")["status"]
            ])
        })
    };
    let theirs = observe("theirs", "default-scheduler");
    assert_eq!(theirs, [json!([null, "big", null]), json!(["big", null, "True"])]);
    assert_eq!(observe("ours", "kube-berth"), theirs);
}

#[test]
fn a_failure_clears_the_nomination_and_a_restart_keeps_it() {
    let plane = plane_with_claims(&["failed", "waiting"]);
    plane.api.create(&node("a", 2));
    let mut berth = plane.berth(&["--kubernetes-version=1.35"]);
    start_waiting(&plane, "failed", "kube-berth");
    plane.api.delete(&path_of(&volume_claim("failed", "made")));
    plane.await_message("failed", "not found");
    assert_eq!(plane.pod("failed")["status"]["nominatedNodeName"], Value::Null);

    // Whichever pod the new leader tries first, the nomination keeps the rival out of the room.
    start_waiting(&plane, "waiting", "kube-berth");
    plane.api.create(&pod("rival", "2"));
    plane.await_message("rival", "Insufficient cpu");
    berth.restart();
    provision(&plane, "waiting", "a");
    assert_eq!(plane.await_node("waiting"), "a");
    assert_eq!(node_of(&plane.pod("rival")), None);
}

#[test]
fn victims_that_are_unbound_or_terminating_are_not_written_to() {
    let plane = plane_with_claims(&["unbound"]);
    let going = pod("going", "1").with(on("a"));
    plane.api.create_all([node("a", 2), priority_class(10), going.clone()]);
    plane.api.try_send(http::Method::DELETE, &path_of(&going), &json!({})).unwrap();
    let _berth = plane.berth(&["--kubernetes-version=1.37"]);
    start_waiting(&plane, "unbound", "kube-berth");
    let urgent = plane.api.create(&pod("urgent", "2").with(priority(10)));
    plane.await_message("urgent", "preemption: found a potential placement for pod on node a, preempting ");
    plane.await_message("unbound", "Insufficient cpu");
    assert_eq!(plane.pod("unbound")["status"]["nominatedNodeName"], Value::Null);
    for victim in ["going", "unbound"] {
        assert!(condition(&plane.pod(victim), "DisruptionTarget").is_null(), "{victim}");
    }
    plane.api.delete(&path_of(&going));
    assert_eq!(plane.await_node("urgent"), "a");
    assert!(plane.pod("unbound")["metadata"]["deletionTimestamp"].is_null());
    let events =
        eventually("an Event", || Some(plane.events("Preempted")).filter(|events| !events.is_empty()));
    let notes: Vec<_> =
        events.iter().map(|event| (text(&event["regarding"]["name"]), text(&event["note"]))).collect();
    let note = format!(
        "Preempted by pod {} on node a (in kube-scheduler memory).",
        text(&urgent["metadata"]["uid"])
    );
    assert_eq!(notes, [("unbound", note.as_str())]);
}
