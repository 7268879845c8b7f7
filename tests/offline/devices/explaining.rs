//! What `explain` says about devices.

use super::*;
use crate::support::devices::*;
use crate::support::objects::{Merge, gpus};
use crate::{berth, documents};

/// Turns a claim into one that holds a device of the node `a`.
fn holder(device: &str, more: Value) -> Value {
    let result = json!({"request": "r0", "driver": DRIVER, "pool": "a", "device": device}).with(more);
    claim_of(device, [json!({})]).with(json!({"status": {"allocation": {"devices": {"results": [result]}}}}))
}

fn details(objects: Vec<Value>, claim: Value) -> String {
    let mut engine = cluster(37, objects.into_iter().chain([claim]));
    let slot = engine.state().nodes.slot("a").unwrap();
    let lines = engine.inspect(&decode_pod(&user_of("c")), |filters| {
        filters.iter().flat_map(|(_, filter)| filter.details(slot)).collect::<Vec<_>>()
    });
    lines.unwrap().join("\n")
}

#[test]
fn each_rule_gives_its_numbers() {
    let one = |need| claim_of("c", [need]);
    let partitions = vec![partition("small", "gpu-0", "30Gi"), partition("large", "gpu-0", "60Gi")];
    let partitions = partitioned("a", vec![counter_set("gpu-0", "80Gi")], partitions);
    let share = json!({"shareID": "s", "consumedCapacity": {"memory": "70Gi"}});
    let tainted = json!({"name": "gpu-0", "taints": [{"key": "example.com/xid", "value": "79", "effect": "NoExecute"}]});
    let matched = json!({"spec": {"devices": {"constraints": [{"matchAttribute": "gpu.example.com/uuid"}]}}});
    let cases = [
        details([&partitions[..], &[holder("small", json!({}))]].concat(), one(json!({}))),
        details(
            vec![slice("a", [shareable("gpu-0", "80Gi"), shareable("gpu-1", "8Gi")]), holder("gpu-0", share)],
            one(share_of("16Gi")),
        ),
        details(vec![slice("a", [tainted])], one(json!({}))),
        details(vec![gpus("a", 3), taint_rule("v1", json!({}))], one(json!({}))),
        details(
            vec![gpus("a", 3), holder("gpu-0", json!({})), holder("gpu-1", json!({}))],
            one(json!({"count": 2})),
        ),
        details(vec![gpus("a", 1)], claim_of("c", vec![json!({}); 2])),
        details(vec![gpus("a", 2)], one(json!({"count": 2})).with(matched)),
        details(vec![gpus("a", 2)], one(selecting("false"))),
        details(vec![partitions[0].clone()], one(json!({}))),
        details(
            partitioned("a", vec![counter_set("gpu-0", "1")], vec![partition("p", "gpu-9", "1")]).into(),
            one(json!({})),
        ),
    ];
    insta::assert_snapshot!(cases.join("\n\n"));
}

#[test]
fn a_taint_rule_in_a_file_is_read_and_named() {
    let objects = [
        node("a", 8),
        device_class("gpu", "true"),
        gpus("a", 1),
        taint_rule("v1alpha3", json!({"driver": DRIVER})),
        claim_of("c", [json!({})]),
        user_of("c"),
    ];
    let shown = berth("explain c -f INPUT", documents(&objects)).stdout;
    let words = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("example.com/broken:NoSchedule from DeviceTaintRule broken"), "{shown}");
}
