use kube_berth::model::GangForm::Volcano;

use super::*;
use crate::support::gangs::{Job, RACK, racked, requires};
use crate::support::queues::{gpu_nodes, of_gpus, queue, workers};

/// The new nodes, each as `LIKE:COUNT`.
fn added(plan: &Value) -> Vec<String> {
    plan["add"]
        .as_array()
        .unwrap()
        .iter()
        .map(|new| format!("{}:{}", text(&new["like"]), new["count"]))
        .collect()
}

/// Nodes of these sizes that have no room left.
fn full(mut nodes: Vec<Value>) -> Vec<Value> {
    for node in nodes.clone() {
        let cpu = text(&node["status"]["allocatable"]["cpu"]);
        nodes.push(stored(pod(&format!("filler-{}", name(&node)), cpu).with(on(name(&node)))));
    }
    nodes
}

#[test]
fn it_mixes_types_by_their_prices() {
    let cluster = [full(sized(&[4, 16])), vec![deployment("web", 5, "4")]].concat();
    let mixed = plan("grow --price n1:1 --price n2:3", &cluster);
    assert_eq!(added(&mixed), ["n1:1", "n2:1"]);
    assert_eq!([&mixed["cost"], &mixed["lowerBound"], &mixed["gapPercent"]], [4.0, 4.0, 0.0]);
    assert_eq!(added(&plan("grow --price n1:1 --price n2:5", &cluster)), ["n1:5"]);
    assert_eq!(added(&plan("grow --price n1:0 --price n2:5", &cluster)), ["n1:5"]);
    assert_eq!(added(&plan("grow --like n2 --scale web=9", &cluster)), ["n2:3"]);
    assert_eq!(added(&plan("grow --scale web=0", &cluster)), NONE);
    insta::assert_snapshot!(shown("plan grow --price n1:1 --price n2:3", &cluster));
}

#[test]
fn it_adds_nodes_in_the_zones_that_pods_need() {
    let spread = json!({"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "web"}}});
    let web = deployment("web", 6, "1").with(pod_spec(json!({"topologySpreadConstraints": [spread]})));
    assert_eq!(added(&plan("grow", &[full(nodes(3)), vec![web]].concat())), ["n1:1", "n2:1", "n3:1"]);

    let disk = local_volume("disk", "")
        .with(json!({"spec": {"nodeAffinity": {"required": node_selector(ZONE, "z2")}}}));
    let claim = volume_claim("data", "local").with(json!({"spec": {"volumeName": "disk"}}));
    let more = vec![disk, claim, pod("db", "1").with(uses_volume("data"))];
    assert_eq!(added(&plan("grow", &[full(nodes(3)), more].concat())), ["n2:1"]);
}

#[test]
fn daemon_sets_take_their_share_of_each_new_node() {
    let cluster =
        [sized(&[4]), running(&daemon_set("1"), &["n1"]), vec![deployment("web", 12, "1")]].concat();
    assert_eq!(added(&plan("grow", &cluster)), ["n1:3"]);
    assert_eq!(answer("simulate --add-nodes 3", &cluster)["summary"]["pending"], 0);
    // A dump of nodes and pods does not hold the DaemonSet, but shows its pod.
    let dump: Vec<_> = cluster.into_iter().filter(|object| object["kind"] != "DaemonSet").collect();
    assert_eq!(added(&plan("grow", &dump)), ["n1:3"]);
}

#[test]
fn a_stateful_set_gets_room_for_the_pods_that_it_has_yet_to_make() {
    let db = workload("StatefulSet", "db", 5, "1").with(one_per(HOST, "db"));
    assert_eq!(added(&plan("grow", &[full(sized(&[2, 8])), vec![db]].concat())), ["n1:5"]);
}

#[test]
fn a_gang_gets_all_of_its_nodes_in_one_domain() {
    let job = Job::new(Volcano, "job", 6).all(6, "2", requires(RACK));
    let cluster = [vec![racked("a-1-x", 2), racked("a-2-x", 2), racked("a-2-y", 2)], job].concat();
    assert_eq!(added(&plan("grow", &cluster)), ["a-2-x:4"]);
}

#[test]
fn types_can_come_from_files_and_what_no_node_helps_is_named() {
    let typo = deployment("typo", 2, "1").with(pod_spec(json!({"nodeSelector": {ZONE: "z9"}})));
    let cluster = [sized(&[4]), vec![pod("huge", "30"), typo, deployment("web", 2, "3")]].concat();
    let partial = plan("grow", &cluster);
    assert_eq!(added(&partial), ["n1:1"]);
    assert_eq!(column(&partial["obstacles"], "reason"), ["node-affinity", "resources"]);
    assert_eq!([&partial["pendingBefore"], &partial["pendingAfter"]], [4, 3]);

    let files = [("cluster.yaml", documents(&cluster)), ("types.yaml", documents(&[zoned("big", "z9", 36)]))];
    let finished = among_files("plan grow -f cluster.yaml --node-types types.yaml -o json", &files, &[]);
    assert_eq!((finished.code, added(&finished.stdout.parse().unwrap())), (Some(0), vec!["big:1".into()]));
}

#[test]
fn no_node_is_bought_for_pods_that_their_queue_would_hold_back() {
    let team = queue("team", json!({"capability": of_gpus(8)}));
    let grown = plan("grow", &[gpu_nodes(1, 4), vec![team], workers("team", 4, 4)].concat());
    assert_eq!((added(&grown), &grown["pendingAfter"]), (vec!["n0:1".into()], &json!(2)));
    assert_eq!(column(&grown["obstacles"], "reason"), ["queue", "queue"]);
}
