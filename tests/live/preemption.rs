//! Preemption from end to end. With no kubelet, a victim terminates only when a test says so.

use serde_json::{Value, json};

use crate::support::client::{name, text};
use crate::support::objects::{Merge, budget, node, object, on, pod, priority, priority_class};
use crate::support::plane::{PODS, Plane, condition, node_of};
use crate::support::{eventually, pause, until};

/// Two full nodes, each with one pod. The one on `a` has the lower priority.
fn full_cluster() -> Plane {
    let plane = Plane::start();
    plane.api.create_all([1, 2, 10, 20].map(priority_class).into_iter().chain([node("a", 2), node("b", 2)]));
    plane.api.create_all([victim("old-a", 1, "a"), victim("old-b", 2, "b")]);
    plane
}

fn victim(name: &str, rank: i32, node: &str) -> Value {
    pod(name, "2").with(priority(rank)).with(on(node))
}

fn terminating(plane: &Plane) -> Vec<String> {
    plane
        .api
        .list(PODS)
        .iter()
        .filter(|pod| pod["metadata"]["deletionTimestamp"].is_string())
        .map(|pod| name(pod).into())
        .collect()
}

fn await_nomination(plane: &Plane, pod: &str, node: &str) {
    until("the nomination", || plane.pod(pod)["status"]["nominatedNodeName"] == node);
}

fn preempt(plane: &Plane) -> Value {
    let urgent = plane.api.create(&pod("urgent", "2").with(priority(10)));
    await_nomination(plane, "urgent", "a");
    until("the eviction", || terminating(plane) == ["old-a"]);
    urgent
}

#[test]
fn a_slow_victim_is_waited_for_even_across_a_restart() {
    let plane = full_cluster();
    let mut berth = plane.berth(&[]);
    let urgent = preempt(&plane);
    let mark = condition(&plane.pod("old-a"), "DisruptionTarget").clone();
    assert_eq!(
        (text(&mark["reason"]), text(&mark["message"])),
        ("PreemptionByScheduler", "kube-berth: preempting to accommodate a higher priority pod")
    );
    let event = eventually("the Event", || plane.events("Preempted").pop());
    assert_eq!(event["note"], format!("Preempted by pod {} on node a", text(&urgent["metadata"]["uid"])));

    berth.restart();
    plane.await_message("urgent", "preemption: not eligible due to a terminating pod on the nominated node.");
    plane.api.create(&pod("lesser", "1").with(priority(1)));
    plane.await_message("lesser", "0/2");
    assert_eq!(terminating(&plane), ["old-a"]);
    plane.play_kubelet();
    assert_eq!(plane.await_node("urgent"), "a");
    assert_eq!((node_of(&plane.pod("lesser")), terminating(&plane).len()), (None, 0));
}

#[test]
fn a_higher_priority_pod_takes_the_freed_room() {
    let plane = full_cluster();
    let _berth = plane.berth(&[]);
    preempt(&plane);
    plane.api.create(&pod("critical", "2").with(priority(20)));
    await_nomination(&plane, "critical", "a");
    await_nomination(&plane, "urgent", "b");
    until("both evictions", || terminating(&plane) == ["old-a", "old-b"]);
    plane.play_kubelet();
    assert_eq!([plane.await_node("critical"), plane.await_node("urgent")], ["a", "b"]);
}

#[test]
fn a_victim_recreated_under_its_name_cannot_take_the_room_back() {
    let plane = full_cluster();
    let _berth = plane.berth(&[]);
    preempt(&plane);
    plane.api.delete(&format!("{PODS}/old-a"));
    plane.api.create(&pod("old-a", "2").with(priority(1)));
    assert_eq!(plane.await_node("urgent"), "a");
    plane.await_message("old-a", "2 Insufficient cpu");
    assert!(terminating(&plane).is_empty());
}

#[test]
fn a_refused_deletion_is_retried() {
    let plane = full_cluster();
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"]});
    let policy = json!({"spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false", "message": "keep out"}]}});
    plane
        .api
        .create(&object("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "keep").with(policy));
    let binding = json!({"spec": {"policyName": "keep", "validationActions": ["Deny"]}});
    plane.api.create(
        &object("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding", "keep").with(binding),
    );
    until("the policy", || {
        plane
            .api
            .try_send(http::Method::DELETE, &format!("{PODS}/old-a"), &json!({"dryRun": ["All"]}))
            .is_err()
    });
    let berth = plane.berth(&[]);
    plane.api.create(&pod("urgent", "2").with(priority(10)));
    until("the refusal", || berth.log().contains("keep out"));
    assert!(terminating(&plane).is_empty());
    plane.kubectl("delete validatingadmissionpolicybinding keep");
    until("the eviction", || terminating(&plane) == ["old-a"]);
    plane.play_kubelet();
    assert_eq!(plane.await_node("urgent"), "a");
    assert_eq!(berth.log().matches("keep out").count(), 1);
}

#[test]
fn budgets_can_be_made_binding_even_before_their_status_catches_up() {
    let plane = full_cluster();
    plane.play_kubelet();
    plane.api.create(&budget("old", 1).with(json!({"status": {"currentHealthy": 2, "desiredHealthy": 1}})));
    plane.api.create_all(["first", "second"].map(|name| pod(name, "2").with(priority(10))));
    let mut berth = plane.berth(&["--respect-disruption-budgets"]);
    plane.await_message("second", "1 node(s) would violate PodDisruptionBudget default/old");
    until("the eviction", || terminating(&plane) == ["old-a"]);
    plane.play_kubelet();
    assert_eq!(plane.await_node("first"), "a");
    berth.restart();
    until("the restart", || berth.log().matches("in sync").count() == 2);
    pause(500);
    assert!(terminating(&plane).is_empty());
    plane.kubectl("delete pdb old");
    until("the second eviction", || terminating(&plane) == ["old-b"]);
}

#[test]
fn the_example_makes_room_for_its_urgent_pod() {
    let plane = Plane::start();
    let (_controllers, _berth) = (plane.controllers("deployment,replicaset", &[]), plane.berth(&[]));
    plane.kubectl("apply -f examples/nodes/general.yaml -f examples/preemption.yaml");
    plane.await_replicas("reports", 3, 0);
    plane.kubectl("apply -f examples/preemption-urgent.yaml");
    until("the eviction", || terminating(&plane).len() == 1);
    plane.play_kubelet();
    plane.await_node("checkout");
    plane.await_replicas("reports", 2, 1);
}
