//! What Cluster Autoscaler and Karpenter read from pods and write on nodes. Neither runs here, since each needs a
//! cloud, so the tests make their changes to nodes.

use serde_json::{Value, json};

use crate::support::objects::{Merge, node, on, pod, priority, priority_class};
use crate::support::plane::{Plane, condition};
use crate::support::until;

fn tainted(key: &str, value: &str, effect: &str) -> Value {
    json!({"spec": {"taints": [{"key": key, "value": value, "effect": effect}]}})
}

/// Both add a node only for a pod with this condition and no nominated node.
fn asks_for_a_node(pod: &Value) -> bool {
    let scheduled = condition(pod, "PodScheduled");
    scheduled["status"] == "False"
        && scheduled["reason"] == "Unschedulable"
        && pod["status"]["nominatedNodeName"].is_null()
}

#[test]
fn nodes_that_are_coming_or_going_are_passed_over() {
    let plane = Plane::start();
    plane.api.create_all([
        node("leaving", 8).with(tainted("ToBeDeletedByClusterAutoscaler", "1767225600", "NoSchedule")),
        node("disrupted", 8).with(tainted("karpenter.sh/disrupted", "", "NoSchedule")),
        node("unneeded", 8).with(tainted(
            "DeletionCandidateOfClusterAutoscaler",
            "1767225600",
            "PreferNoSchedule",
        )),
        node("joining", 8).with(tainted("karpenter.sh/unregistered", "", "NoExecute")),
        node("small", 2),
        node("spare", 16),
        priority_class(-5),
    ]);
    plane.api.create(&pod("placeholder", "16").with(priority(-5)).with(on("spare")));
    let _berth = plane.berth(&[]);
    for (name, cpu, expected) in [("first", "2", "small"), ("second", "8", "unneeded")] {
        plane.api.create(&pod(name, cpu));
        assert_eq!(plane.await_node(name), expected);
    }
    // At the placeholder's priority, this pod cannot preempt it.
    plane.api.create(&pod("third", "8").with(priority(-5)));
    until("the condition", || asks_for_a_node(&plane.pod("third")));
    plane.api.patch("/api/v1/nodes/joining", json!({"spec": {"taints": null}}));
    assert_eq!(plane.await_node("third"), "joining");

    // The placeholder is preempted, and its node is removed while the preemptor waits for it.
    plane.api.create(&pod("fourth", "16"));
    until("the nomination", || plane.pod("fourth")["status"]["nominatedNodeName"] == "spare");
    plane.api.delete("/api/v1/nodes/spare");
    until("the nomination to be withdrawn", || asks_for_a_node(&plane.pod("fourth")));
}
