//! The files in `examples/`, on a real control plane with its controllers.

use serde_json::{Value, json};

use crate::support::client::{name, text};
use crate::support::objects::{Merge, ZONE, node};
use crate::support::plane::{Plane, WORKLOAD_CONTROLLERS, node_of};
use crate::support::{eventually, pause, until};

fn apply(plane: &Plane, examples: &str) {
    examples.split(' ').for_each(|example| drop(plane.kubectl(&format!("apply -f examples/{example}.yaml"))));
}

fn dedicated_gpu_nodes(plane: &Plane) {
    apply(plane, "nodes/gpu gpu ordinary");
    let nodes = plane.await_replicas("trainer", 2, 0);
    assert_ne!(nodes[0], nodes[1], "each node has one GPU");
    assert_eq!(
        plane.await_message("ordinary", "0/3"),
        "0/3 nodes are available: 3 node(s) had untolerated taint {nvidia.com/gpu: present}. \
         preemption: 0/3 nodes are available: 3 Preemption is not helpful for scheduling."
    );
    plane.kubectl("taint node gpu-b nvidia.com/gpu-");
    assert_eq!(plane.await_node("ordinary"), "gpu-b");
    let event = eventually("the Event", || {
        plane.events("Scheduled").into_iter().find(|event| event["regarding"]["name"] == "ordinary")
    });
    assert_eq!(event["note"], "Successfully assigned default/ordinary to gpu-b");
    assert_eq!((text(&event["reportingController"]), text(&event["action"])), ("kube-berth", "Binding"));
    assert!(
        plane.events("FailedScheduling").iter().any(|event| text(&event["note"]).starts_with("0/3 nodes"))
    );
}

fn pools(plane: &Plane) {
    apply(plane, "nodes/general nodes/pools spot preferred-nodes tenant daemonset monitoring");
    assert!(plane.await_replicas("batch", 3, 0).iter().all(|node| node.starts_with("spot-")));
    assert_eq!(plane.await_node("likes-ssd"), "node-a");
    assert!(plane.await_node("avoids-old-hardware").starts_with("node-"));
    assert_eq!(plane.await_replicas("acme-web", 2, 0), ["acme-a", "acme-a"]);
    assert_eq!(plane.await_node("acme-payments"), "acme-secure");
    assert!(plane.await_replicas("node-agent", 9, 0).is_sorted_by(|a, b| a < b));
    assert_eq!(plane.await_replicas("monitoring", 1, 0), ["control-plane"]);
}

fn waking(plane: &Plane) {
    apply(plane, "nodes/general");
    plane.kubectl("cordon node-a node-b node-c");
    apply(plane, "ordinary needs-label");
    plane.await_message("ordinary", "3 node(s) were unschedulable");
    plane.kubectl("uncordon node-b");
    assert_eq!(plane.await_node("ordinary"), "node-b");
    plane.await_message("needs-fpga", "0/3");
    plane.kubectl("label node node-b accelerator=fpga");
    assert_eq!(plane.await_node("needs-fpga"), "node-b");
    plane.kubectl("taint node node-b new=taint:NoSchedule");
    pause(300);
    assert!(plane.pod("ordinary")["metadata"]["deletionTimestamp"].is_null());
}

fn affinity(plane: &Plane) {
    apply(plane, "nodes/general web-and-cache anti-affinity anti-affinity-preferred");
    assert_eq!(plane.await_replicas("web", 2, 0), plane.await_replicas("cache", 2, 0));
    assert_eq!(plane.await_replicas("solo", 3, 2), ["node-a", "node-b", "node-c"]);
    let mut sociable = plane.await_replicas("sociable", 5, 0);
    sociable.dedup();
    assert_eq!(sociable.len(), 3);
    plane.api.create_all([node("node-d", 4), node("node-e", 4)]);
    assert_eq!(plane.await_replicas("solo", 5, 0), ["node-a", "node-b", "node-c", "node-d", "node-e"]);
}

fn spread(plane: &Plane) {
    let in_zone = |name, zone| node(name, 4).with(json!({"metadata": {"labels": {ZONE: zone}}}));
    apply(plane, "nodes/general");
    plane.api.create(&in_zone("node-a2", "zone-a"));
    apply(plane, "spread spread-min-domains");
    assert_eq!(
        plane.await_replicas("api", 6, 0),
        ["node-a", "node-a2", "node-b", "node-b", "node-c", "node-c"]
    );
    plane.await_replicas("quorum", 3, 1);
    plane.api.create(&in_zone("node-d", "zone-d"));
    assert_eq!(plane.await_replicas("quorum", 4, 0)[3], "node-d");
}

fn set_ready(plane: &Plane, node: &str, status: &str) {
    let ready = json!({"type": "Ready", "status": status, "lastHeartbeatTime": jiff::Timestamp::now()});
    plane.api.patch(&format!("/api/v1/nodes/{node}/status"), json!({"status": {"conditions": [ready]}}));
}

/// Plays the kubelets of `alive` until `check` holds of the workers.
fn run_until(plane: &Plane, alive: &[&str], what: &str, mut check: impl FnMut(&[Value]) -> bool) {
    until(what, || {
        alive.iter().for_each(|node| set_ready(plane, node, "True"));
        plane.play_kubelet();
        check(&plane.replicas("worker"))
    });
}

fn lifecycle(version: &str) {
    const ALL: [&str; 3] = ["node-a", "node-b", "node-c"];
    let plane = Plane::with(version, &["--disable-admission-plugins=ServiceAccount"]);
    let _berth = plane.berth(&[]);
    apply(&plane, "nodes/general ordinary");
    plane.await_message("ordinary", "3 node(s) had untolerated taint {node.kubernetes.io/not-ready: }");
    let timing = ["--node-monitor-grace-period=8s", "--node-monitor-period=500ms", "--node-eviction-rate=10"];
    let _controllers = plane
        .controllers(&format!("{WORKLOAD_CONTROLLERS},nodelifecycle,taint-eviction-controller"), &timing);
    let is_untainted = |node: &Value| node["spec"]["taints"].is_null();
    run_until(&plane, &ALL, "the nodes to be ready", |_| {
        plane.api.list("/api/v1/nodes").iter().all(is_untainted)
    });
    plane.await_node("ordinary");
    plane.kubectl("delete pod ordinary --force");
    apply(&plane, "eviction");
    let all_run_on = |nodes: &'static [&str]| {
        move |pods: &[Value]| {
            pods.len() == 3
                && pods
                    .iter()
                    .all(|pod| pod["status"]["phase"] == "Running" && nodes.contains(&node_of(pod).unwrap()))
        }
    };
    run_until(&plane, &ALL, "the workers to run", all_run_on(&ALL));
    let on_a: Vec<_> =
        plane.replicas("worker").into_iter().filter(|pod| node_of(pod) == Some("node-a")).collect();
    assert_eq!(on_a.len(), 1);

    // The replacements tolerate this taint too, so the label is what steers them away.
    plane.kubectl("label node node-a maintenance=true");
    plane.kubectl("taint node node-a maintenance:NoExecute");
    assert!(plane.pod(name(&on_a[0]))["metadata"]["deletionTimestamp"].is_null(), "it has five seconds");
    run_until(&plane, &ALL, "the taint to evict", all_run_on(&ALL[1..]));
    plane.kubectl("taint node node-a maintenance-");

    let mut command = plane.command(plane.bin.join("kubectl"));
    command.args(["drain", "node-b"]);
    let mut drain = plane.spawn(command);
    run_until(&plane, &ALL, "the drain", |pods| {
        !drain.is_running() && all_run_on(&["node-a", "node-c"])(pods)
    });
    assert!(drain.exit().success());
    plane.kubectl("uncordon node-b");

    assert!(plane.replicas("worker").iter().any(|pod| node_of(pod) == Some("node-c")));
    run_until(&plane, &ALL[..2], "the silent node's pods to be replaced", all_run_on(&ALL[..2]));
    assert!(plane.kubectl("get node node-c -o jsonpath={.spec.taints}").contains("unreachable"));
}

fn placement(version: &str) {
    let plane = Plane::with(version, &[]);
    let (_controllers, berth) = (plane.controllers(WORKLOAD_CONTROLLERS, &[]), plane.berth(&[]));
    for case in [dedicated_gpu_nodes, pools, waking, affinity, spread] {
        case(&plane);
        plane.clear();
    }
    let (log, has_device_api) = (berth.log(), version.starts_with("1.34"));
    assert_eq!(log.matches("does not serve resource.k8s.io/v1").count(), usize::from(!has_device_api));
    assert!(!log.contains("forbidden"), "{log}");
}

/// `EVERYDAY_VERSION` picks another release in place of the oldest.
pub fn old_version() -> String {
    std::env::var("EVERYDAY_VERSION").unwrap_or("1.29.4".into())
}

#[test]
fn placement_on_the_newest_release() {
    placement("1.34.3");
}

#[test]
fn placement_on_an_old_release() {
    placement(&old_version());
}

#[test]
fn node_lifecycle_on_the_newest_release() {
    lifecycle("1.34.3");
}

#[test]
fn node_lifecycle_on_an_old_release() {
    lifecycle(&old_version());
}
