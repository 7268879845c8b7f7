//! Objects that are huge, odd or unreadable. Each must affect only itself.

use std::time::Duration;

use kube_berth::engine::{Options, Verdict};
use kube_berth::model::{Change, Kind, Object};
use serde_json::{Value, json};

use crate::support::objects::*;
use crate::support::random::Random;

fn outcome(engine: &mut kube_berth::engine::Engine, pod: &Value) -> String {
    match engine.preview(&decode_pod(pod)) {
        Verdict::Node(node) => node.into(),
        Verdict::Unschedulable(diagnosis) => diagnosis.message,
        other => format!("{other:?}"),
    }
}

#[test]
fn the_largest_quantities_neither_wrap_nor_linger() {
    let mut engine = engine(json!({}), Options::default());
    let giants = ["one", "two", "three"].map(|name| pod(name, "9223372036854775807e9").with(on("a")));
    giants
        .iter()
        .chain([&node("a", 2), &pod("small", "1").with(on("a"))])
        .for_each(|object| upsert(&mut engine, object));
    assert!(outcome(&mut engine, &pod("new", "1")).contains("Insufficient cpu"));
    giants.iter().for_each(|giant| remove(&mut engine, giant));
    assert_eq!(outcome(&mut engine, &pod("new", "1")), "a");
    assert!(outcome(&mut engine, &pod("new", "1001m")).contains("Insufficient cpu"));
}

#[test]
fn thousands_of_taints_and_terms_are_judged() {
    let mut engine = engine(json!({}), Options::default());
    let taints: Vec<_> = (0..2000).map(|n| json!({"key": format!("k{n}"), "effect": "NoSchedule"})).collect();
    let terms: Vec<_> = (0..2000)
        .map(|n| json!({"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": format!("a{n}")}}}))
        .collect();
    let rules = json!({"spec": {"tolerations": taints, "affinity": {"podAntiAffinity": {REQUIRED: terms}}}});
    upsert(&mut engine, &node("a", 8).with(json!({"spec": {"taints": taints}})));
    upsert(&mut engine, &pod("first", "1").with(on("a")).with(rules.clone()));
    assert_eq!(outcome(&mut engine, &pod("other", "1").with(rules.clone())), "a");
    assert!(outcome(&mut engine, &pod("a1999", "1").with(rules)).contains("existing pods anti-affinity"));
}

#[test]
fn an_unreadable_running_pod_still_occupies_its_node() {
    let mut engine = engine(json!({}), Options::default());
    let mut odd = pod("odd", "2").with(on("a")).with(json!({"spec": {"tolerations": "all", "unheard": 1}}));
    odd["spec"]["containers"][0]["ports"] = json!("none");
    let cause = Object::from_value(Kind::Pod, &odd).unwrap_err();
    assert!(cause.starts_with("spec.containers[0].ports: "), "{cause}");
    upsert(&mut engine, &node("a", 2));
    engine.apply(Change::Upsert(Object::salvage_pod(&odd, &cause).unwrap()), Duration::ZERO);
    assert!(outcome(&mut engine, &pod("new", "1")).contains("Insufficient cpu"));
}

#[test]
fn a_field_that_is_not_implemented_is_named() {
    let mut engine = engine(json!({}), Options::default());
    let mut claim = device_claim("gpu");
    claim["spec"]["devices"]["requests"][0]["exactly"]["novelty"] = json!(true);
    [node("a", 2), device_class("gpu", "true"), gpus("a", 1), claim]
        .iter()
        .for_each(|object| upsert(&mut engine, object));
    for (rule, named) in [
        (json!({"spec": {"workloadRef": {"name": "gang"}}}), "uses spec.workloadRef, which"),
        (
            json!({"spec": {"tolerations": [{"key": "a", "operator": "Near", "value": "1"}]}}),
            "a toleration operator",
        ),
        (uses_device("gpu"), "resource claim default/gpu uses novelty, which"),
    ] {
        assert!(outcome(&mut engine, &pod("new", "1").with(rule)).contains(named), "{named}");
    }
}

/// Replaces one value somewhere in the tree.
fn mangle(value: &mut Value, rng: &mut fastrand::Rng) {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    match rng.choice(children).filter(|_| rng.u8(..8) > 0) {
        Some(child) => mangle(child, rng),
        None => {
            *value = rng
                .choice([
                    json!(null),
                    json!(-1),
                    json!(i64::MAX),
                    json!(i32::MAX),
                    json!(""),
                    json!("\u{1b}é"),
                    json!([]),
                    json!([1]),
                    json!({}),
                    json!(true),
                    json!("9e99"),
                ])
                .unwrap()
        }
    }
}

#[test]
fn mangled_manifests_give_an_answer_or_an_error() {
    let examples =
        ["spread", "local-volumes", "devices", "daemonset", "eviction", "preemption"].map(|name| {
            serde_saphyr::from_multiple::<Value>(
                &std::fs::read_to_string(crate::support::repository(&format!("examples/{name}.yaml")))
                    .unwrap(),
            )
            .unwrap()
        });
    let (mut answers, mut errors) = (0, 0);
    for seed in 0..crate::support::size("MANGLED_INPUTS", 1500) {
        let mut random = Random::new(seed);
        let mut manifests =
            vec![random.node(true), random.node(false), random.pod(), Random::runtime_class()];
        manifests.extend(random.pick(&examples));
        let at = random.rng.usize(..manifests.len());
        mangle(&mut manifests[at], &mut random.rng);
        let mut inventory = kube_berth::simulate::Inventory::new("default");
        let config = kube_berth::config::Config::named("kube-berth").unwrap();
        let cluster = inventory
            .read("input", json!(manifests).to_string().as_bytes())
            .and_then(|()| kube_berth::simulate::Cluster::new(inventory, config, Options::default()));
        match cluster.and_then(|cluster| cluster.simulate(&[], &|_, _| {})) {
            Ok(_) => answers += 1,
            Err(error) => errors += usize::from(error.to_string().starts_with("input:")),
        }
    }
    assert!(answers > 100 && errors > 100, "{answers} {errors}");
}
