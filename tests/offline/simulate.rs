//! Expansion, admission and what-ifs, through the command line.

use serde_json::{Value, json};

use crate::support::client::text;
use crate::support::objects::*;
use crate::{berth, documents};

const GENERAL: &str = "-f examples/nodes/general.yaml";

fn deployment(name: &str, replicas: u32, cpu: &str) -> Value {
    let template = pod(name, cpu);
    object("apps/v1", "Deployment", name).with(json!({"spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}}))
}

fn replica(name: &str, node: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-abc", "controller": true});
    pod(name, "1").with(on(node)).with(json!({"metadata": {"ownerReferences": [owner]}}))
}

fn report(flags: &str, objects: &[Value]) -> Value {
    let finished = berth(format!("simulate -o json {GENERAL} -f INPUT {flags}").trim(), documents(objects));
    let report: Value = finished.stdout.parse().unwrap_or_else(|_| panic!("{}", finished.stderr));
    assert_eq!(
        finished.code,
        Some(report["pods"].as_array().unwrap().iter().any(|pod| pod["node"].is_null()).into())
    );
    report
}

fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|entry| text(&entry[field])).collect()
}

#[test]
fn workloads_make_only_the_pods_that_they_lack() {
    let running = [
        deployment("web", 3, "1"),
        replica("web-0", "node-a"),
        replica("web-x", "node-b"),
        object("v1", "ConfigMap", "settings"),
    ];
    let found = report("", &running);
    assert_eq!(
        (column(&found["pods"], "name"), column(&found["pods"], "node"), &found["skipped"]),
        (vec!["web-1"], vec!["node-c"], &json!({"ConfigMap": 1}))
    );
    assert_eq!(
        column(&report("--scale deploy/web=13", &running)["pods"], "node")
            .iter()
            .filter(|node| node.is_empty())
            .count(),
        1
    );
    assert_eq!(report("--scale web=13 --add-nodes disk=ssd:1", &running)["nodes"][0]["name"], "new-node-1");
    let job = object("batch/v1", "Job", "once")
        .with(json!({"spec": {"parallelism": 5, "completions": 2, "template": pod("once", "1")}}));
    assert_eq!(column(&report("", &[job])["pods"], "name"), ["once-0", "once-1"]);
}

#[test]
fn a_changed_workload_replaces_its_pods() {
    let stored = deployment("web", 1, "1").with(json!({"metadata": {"uid": "stored"}}));
    let with_update = |cpu| {
        report("", &[stored.clone(), replica("web-x", "node-a"), deployment("web", 1, cpu)])["pods"].clone()
    };
    assert_eq!(with_update("1"), json!([]));
    assert!(text(&with_update("5")[0]["message"]).contains("3 Insufficient cpu"));
}

#[test]
fn admission_fills_in_what_the_api_server_would() {
    let bare = |name: &str, spec: Value| {
        pod(name, "0").with(json!({"spec": {"containers": [{"name": "main"}]}})).with(json!({"spec": spec}))
    };
    let limits = object("v1", "LimitRange", "limits")
        .with(json!({"spec": {"limits": [{"type": "Container", "default": {"cpu": "3"}}]}}));
    let runtime = crate::support::random::Random::runtime_class()
        .with(json!({"scheduling": {"nodeSelector": {"disk": "ssd"}}}));
    let default_class = storage_class("standard", "disk.example.com")
        .with(json!({"metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}}));
    let claim = volume_claim("data", "").with(json!({"spec": {"storageClassName": null}}));
    let urgent = bare("urgent", json!({"runtimeClassName": "sandbox", "priorityClassName": "p9"}))
        .with(uses_volume("data"));
    let found = report(
        "",
        &[
            urgent,
            bare("old", json!({"nodeName": "node-a"})),
            limits,
            runtime,
            priority_class(9),
            default_class,
            claim,
        ],
    );
    assert_eq!(
        (&found["pods"][0]["victims"], &found["nodes"][0]["cpu"]["requested"]),
        (&json!(["default/old"]), &json!(3250))
    );
}

#[test]
fn a_daemonset_reports_the_nodes_that_it_skips() {
    let agent = deployment("agent", 0, "1m").with(json!({"kind": "DaemonSet"}));
    let found = report("--taint node-a:spot:NoSchedule --cordon node-b", &[agent]);
    assert_eq!(column(&found["pods"], "node"), ["node-b", "node-c"]);
    assert_eq!(
        found["skippedNodes"],
        json!([{"daemonSet": "default/agent", "reason": "it does not tolerate spot:NoSchedule", "nodes": ["node-a"]}])
    );
}

#[test]
fn losing_a_zone_and_draining_a_node() {
    let mut guard = budget("web", 0).with(json!({"spec": {"minAvailable": "50%"}}));
    guard["status"].take();
    let mut objects = vec![guard, pod("bare", "1m").with(on("node-a"))];
    objects.extend(
        [("web-0", "node-a"), ("web-1", "node-a"), ("web-2", "node-a"), ("web-3", "node-b")]
            .map(|(name, node)| replica(name, node)),
    );
    let shown =
        |flags: &str| berth(&format!("simulate {GENERAL} -f INPUT {flags}"), documents(&objects)).stdout;
    insta::assert_snapshot!(shown("--fail topology.kubernetes.io/zone=zone-a"));
    assert_eq!(report("--drain node-a", &objects)["blocked"], json!([]));
    assert_eq!(
        column(&report("--drain node-a --cordon pool=general", &objects)["blocked"], "name"),
        ["web-2"]
    );
    let relieved = report(
        "--label node-c:accelerator=fpga --untaint gpu-a:nvidia.com/gpu -f examples/nodes/gpu.yaml -f examples/needs-label.yaml",
        &[pod("big", "9")],
    );
    assert_eq!(column(&relieved["pods"], "node"), ["gpu-a", "node-c"]);
}

#[test]
fn the_seed_decides_ties_and_nothing_else_does() {
    let nodes = |flags: &str| report(flags, &[deployment("web", 9, "1")])["pods"].clone();
    assert_eq!(nodes(""), nodes(""));
    assert!((1..6).any(|seed| nodes(&format!("--seed {seed}")) != nodes("")));
}

#[test]
fn capacity_counts_replicas_and_names_what_runs_out() {
    insta::assert_snapshot!(
        berth(
            &format!("capacity {GENERAL} -f INPUT"),
            documents(&[deployment("web", 99, "1"), replica("web-0", "node-a")])
        )
        .stdout
    );
    let found: Value =
        berth(&format!("capacity {GENERAL} -f examples/anti-affinity.yaml --add-nodes 2 -o json"), "")
            .stdout
            .parse()
            .unwrap();
    assert_eq!(
        (&found["replicas"], &found["runsOut"][0]["reason"]),
        (&json!(5), &json!("node(s) didn't match pod anti-affinity rules"))
    );
}
