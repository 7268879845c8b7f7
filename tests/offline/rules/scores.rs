//! Scores whose formulas changed after 1.34.

use std::time::Duration;

use kube_berth::engine::Verdict;
use serde_json::{Value, json};

use super::{cluster, features, score};
use crate::support::objects::{Merge, decode_pod, node, on, pod};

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
