//! Filters that came after 1.34. The recorded cases cover 1.36, so these are about the other releases, wake-ups and
//! what `explain` says.

use std::time::Duration;

use kube_berth::engine::{Action, QueueName};
use serde_json::{Value, json};

use super::{cluster, details, feasible, features, run, with_gate};
use crate::support::objects::{Merge, node, object, pod, storage_class, upsert, uses_volume, volume_claim};

fn declaring(name: &str, features: &[&str]) -> Value {
    node(name, 4).with(json!({"status": {"declaredFeatures": features}}))
}

fn mounts_with_options() -> Value {
    let mut pod = pod("new", "1");
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "v", "bindMountOptions": ["noexec"]}]);
    pod
}

#[test]
fn bind_mount_options_need_a_declared_feature_from_1_37() {
    let nodes = [declaring("new", &["Other", "VolumeBindMountOptions"]), declaring("old", &[])];
    assert_eq!(feasible(&mut cluster(features(36), &nodes), &mounts_with_options()), ["new", "old"]);
    let mut engine = cluster(features(37), &nodes);
    assert_eq!(feasible(&mut engine, &mounts_with_options()), ["new"]);
    assert_eq!(
        details(&mut engine, &mounts_with_options(), "old"),
        "does not declare the feature VolumeBindMountOptions, which 1 of 2 nodes do"
    );
}

#[test]
fn a_pod_wakes_when_a_node_declares_its_feature_or_the_rule_goes() {
    let parked = || {
        let mut engine = cluster(features(37), &[declaring("a", &[]), mounts_with_options()]);
        run(&mut engine);
        upsert(&mut engine, &declaring("a", &["UserNamespacesHostNetworkSupport"]));
        assert_eq!(engine.queue().size(QueueName::Unschedulable), 1);
        engine
    };
    let mut engine = parked();
    upsert(&mut engine, &declaring("a", &["VolumeBindMountOptions"]));
    assert!(matches!(run(&mut engine)[..], [Action::Bind(_)]));
    let mut engine = parked();
    engine.set_features(with_gate(37, "NodeDeclaredFeatures=false"), Duration::ZERO);
    assert!(matches!(run(&mut engine)[..], [Action::Bind(_)]));
}

#[test]
fn a_driver_must_be_installed_if_it_asks_or_in_1_35_always() {
    let objects = |asks: bool| {
        let driver = object("storage.k8s.io/v1", "CSIDriver", "disk.example.com");
        let csi_node = |name, driver| {
            object("storage.k8s.io/v1", "CSINode", name)
                .with(json!({"spec": {"drivers": [{"name": driver}]}}))
        };
        [
            driver.with(json!({"spec": {"preventPodSchedulingIfMissing": asks}})),
            storage_class("disk", "disk.example.com"),
            volume_claim("data", "disk"),
            node("bare", 4),
            node("other", 4),
            csi_node("other", "nfs.example.com"),
            node("ready", 4),
            csi_node("ready", "disk.example.com"),
        ]
    };
    let pod = pod("db", "1").with(uses_volume("data"));
    let fitting = |features, asks| feasible(&mut cluster(features, &objects(asks)), &pod).len();
    assert_eq!(
        [fitting(features(36), true), fitting(features(37), false), fitting(features(37), true)],
        [3, 3, 1]
    );
    assert_eq!(fitting(with_gate(35, "VolumeLimitScaling=true"), false), 1);
    let mut engine = cluster(features(37), &objects(true));
    assert_eq!(
        ["bare", "other"].map(|node| details(&mut engine, &pod, node)),
        [
            "needs the CSI driver disk.example.com, and the node has no CSINode",
            "needs the CSI driver disk.example.com, which the node's CSINode does not list",
        ]
    );
}

#[test]
fn explain_says_why_a_comparison_fails() {
    let tainted = |value| {
        node(value, 4)
            .with(json!({"spec": {"taints": [{"key": "sla", "value": value, "effect": "NoSchedule"}]}}))
    };
    let nodes = ["990", "950", "0990"].map(tainted);
    let pod = pod("web", "1")
        .with(json!({"spec": {"tolerations": [{"key": "sla", "operator": "Gt", "value": "950"}]}}));
    let mut engine = cluster(with_gate(35, "TaintTolerationComparisonOperators=true"), &nodes);
    assert_eq!(feasible(&mut engine, &pod), ["990"]);
    assert_eq!(
        ["950", "0990"].map(|node| details(&mut engine, &pod, node)),
        [
            "has untolerated taint sla=950:NoSchedule, and 950 is not greater than 950",
            "has untolerated taint sla=0990:NoSchedule, and Gt cannot read \"0990\" as a whole number",
        ]
    );
    assert_eq!(
        details(&mut cluster(features(37), &nodes), &pod, "990"),
        "has untolerated taint sla=990:NoSchedule, since Gt needs the feature gate TaintTolerationComparisonOperators"
    );
}
