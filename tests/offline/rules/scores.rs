//! Scores whose formulas changed after 1.34.

use std::time::Duration;

use kube_berth::engine::Verdict;
use serde_json::{Value, json};

use super::{cluster, details, features, score, with_gate};
use crate::support::objects::{
    HOST, Merge, decode_pod, local_volume, node, object, on, pod, storage_class, uses_volume, volume_claim,
};

fn sized(name: &str, cpu: &str, memory: &str) -> Value {
    let container = json!({"name": "main", "resources": {"requests": {"cpu": cpu, "memory": memory}}});
    pod(name, cpu).with(json!({"spec": {"containers": [container]}}))
}

fn small_node(name: &str) -> Value {
    node(name, 4).with(json!({"status": {"allocatable": {"memory": "8Gi"}}}))
}

#[test]
fn balanced_allocation_rewards_the_improvement_from_1_36() {
    let objects = [small_node("a"), sized("old", "2", "1Gi").with(on("a"))];
    for (minor, expected) in [(34, 87), (35, 87), (36, 78), (37, 78)] {
        let mut engine = cluster(features(minor), &objects);
        let found = score(&mut engine, &sized("new", "1", "3Gi"), "a", "NodeResourcesBalancedAllocation");
        assert_eq!(found, expected, "1.{minor}");
    }
}

#[test]
fn cached_scores_follow_a_change_of_release() {
    // The pod upsets the balance of the even node, and improves that of the lopsided one, which stays the worse.
    let mut engine = cluster(
        features(34),
        &[
            small_node("even"),
            sized("a", "1500m", "3Gi").with(on("even")),
            small_node("lopsided"),
            sized("b", "3", "0").with(on("lopsided")),
        ],
    );
    let pod = decode_pod(&sized("new", "0", "2Gi"));
    for (minor, expected) in [(34, "even"), (36, "lopsided"), (35, "even")] {
        engine.set_features(features(minor), Duration::ZERO);
        assert!(matches!(engine.preview(&pod), Verdict::Node(node) if node == expected), "1.{minor}");
    }
}

#[test]
fn image_volumes_count_from_1_36_and_raise_the_ceiling_from_1_37() {
    let images = json!([{"names": ["model:latest"], "sizeBytes": 523 << 20}]);
    let objects = [node("a", 4).with(json!({"status": {"images": images}}))];
    let pod =
        pod("new", "1").with(json!({"spec": {"volumes": [{"name": "m", "image": {"reference": "model"}}]}}));
    // 500 MiB above the floor, of 977 for one image and of 1,977 for two.
    for (minor, expected) in [(35, 0), (36, 51), (37, 25)] {
        assert_eq!(
            score(&mut cluster(features(minor), &objects), &pod, "a", "ImageLocality"),
            expected,
            "1.{minor}"
        );
    }
}

#[test]
fn the_roomiest_storage_wins_from_1_37() {
    let capacity = |node: &str, size: Value| {
        let fields = json!({"storageClassName": "lvm", "nodeTopology": {"matchLabels": {HOST: node}}});
        object("storage.k8s.io/v1", "CSIStorageCapacity", node).with(fields).with(size)
    };
    let mut objects = vec![
        storage_class("lvm", "lvm.example.com"),
        object("storage.k8s.io/v1", "CSIDriver", "lvm.example.com")
            .with(json!({"spec": {"storageCapacity": true}})),
        volume_claim("data", "lvm"),
        capacity("roomy", json!({"capacity": "10Gi"})),
        capacity("tight", json!({"capacity": "2Gi"})),
        capacity("full", json!({"capacity": "512Mi"})),
        // Upstream crashes on this one.
        capacity("vague", json!({"maximumVolumeSize": "5Gi"})),
        local_volume("made", "made")
            .with(json!({"spec": {"storageClassName": "lvm", "capacity": {"storage": "4Gi"}}})),
    ];
    objects.extend(["roomy", "tight", "full", "vague", "made"].map(|name| node(name, 4)));
    let pod = pod("db", "1").with(uses_volume("data"));
    for features in [features(37), with_gate(34, "StorageCapacityScoring=true")] {
        let mut engine = cluster(features, &objects);
        let scores =
            ["roomy", "tight", "vague", "made"].map(|node| score(&mut engine, &pod, node, "VolumeBinding"));
        assert_eq!(scores, [90, 50, 0, 75]);
        assert_eq!(
            details(&mut engine, &pod, "full"),
            "has too little storage to provision claim default/data: it needs 1Gi, and there is room for 512Mi"
        );
    }
    let unscored = super::explain(&mut cluster(features(36), &objects), &pod).feasible;
    assert!(unscored.iter().all(|scored| !scored.scores.contains_key("VolumeBinding")));
}
