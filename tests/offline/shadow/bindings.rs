//! Each verdict, and the races that do and do not excuse a binding.

use kube_berth::config::Config;
use kube_berth::model::{Change, Key, Kind, Visibility};
use kube_berth::simulate::shadow::Settings;
use serde_json::{Value, json};

use super::{Watch, kept, replay, spread_by, tainted};
use crate::support::devices::{backing_class, gpu_pod};
use crate::support::objects::*;

fn many_nodes() -> impl Iterator<Item = Value> {
    (0..200).map(|n| {
        node(&format!("n{n}"), 4).with(json!({"metadata": {"labels": {ZONE: format!("z{}", n % 2)}}}))
    })
}

#[test]
fn a_lower_binding_has_its_points_and_a_snapshot_of_two_nodes() {
    let mut watch = Watch::of(many_nodes().chain([pod("old", "2").with(on("n7"))]));
    watch.place(&pod("first", "1"), "n9");
    watch.place(&pod("second", "1"), "n7");
    assert_eq!(watch.counts(), [1, 1, 0, 0]);
    let finding = watch.finding();
    assert_eq!((&finding["serious"], kept(&finding, "Node")), (&json!(false), vec!["n0", "n7"]));
    let scores = replay(&finding)["feasible"].clone();
    assert_eq!(scores[1]["node"], "n7");
    assert_eq!(
        finding["points"],
        scores[0]["total"].as_i64().unwrap() - scores[1]["total"].as_i64().unwrap()
    );
}

#[test]
fn a_refusal_names_its_rule_and_its_snapshot_is_small_and_has_no_secret() {
    let secret = json!({"metadata": {"annotations": {"token": "hunter2"}}});
    let neighbours = (0..5).map(|n| pod(&format!("old-{n}"), "1m").with(on("gpu")));
    let mut watch = Watch::of(many_nodes().chain([node("gpu", 4).with(tainted())]).chain(neighbours));
    let mut web = pod("web", "1").with(secret);
    web["spec"]["containers"][0]["env"] = json!([{"name": "PASSWORD", "value": "hunter2"}]);
    watch.place(&web, "gpu");
    let finding = watch.finding();
    assert_eq!(watch.report()["rules"], json!({"TaintToleration": 1}));
    assert_eq!((kept(&finding, "Node"), kept(&finding, "Pod")), (vec!["gpu"], vec!["web"]));
    assert!(!finding.to_string().contains("hunter2"));
    assert!(replay(&finding)["message"].as_str().unwrap().contains("untolerated taint {gpu: }"));
}

#[test]
fn a_snapshot_grows_to_hold_the_pods_that_a_spread_constraint_counts() {
    let web = |name: &str| pod(name, "1m").with(spread_by(ZONE, "web"));
    let mut watch =
        Watch::of(many_nodes().chain([web("web-0").with(on("n2")), pod("db", "1").with(on("n2"))]));
    watch.place(&web("web-1"), "n4");
    let finding = watch.finding();
    assert_eq!(finding["rule"], "PodTopologySpread");
    assert_eq!(
        (kept(&finding, "Node"), kept(&finding, "Pod")),
        (vec!["n1", "n2", "n4"], vec!["web-0", "web-1"])
    );
    assert_eq!(replay(&finding)["feasible"].as_array().unwrap().len(), 1);
}

#[test]
fn a_taint_excuses_a_binding_only_if_it_changed_at_about_that_time() {
    let mut watch = Watch::of([node("a", 4), node("b", 4).with(tainted()), node("c", 4).with(tainted())]);
    watch.put(&node("a", 4).with(tainted()));
    watch.place(&pod("they-had-not-seen-it", "1"), "a");
    watch.place(&pod("we-had-not-seen-it-go", "1"), "b");
    watch.place(&pod("only-a-label-changed", "1"), "c");
    watch.wait(1);
    watch.put(&node("b", 4));
    watch.put(&node("c", 4).with(tainted()).with(json!({"metadata": {"labels": {"new": "yes"}}})));
    assert_eq!(watch.counts(), [0, 0, 1, 2]);
    watch.place(&pod("long-after", "1"), "a");
    assert_eq!(watch.counts(), [0, 0, 2, 2]);
}

#[test]
fn a_full_node_is_excused_by_a_stranger_and_not_by_the_schedulers_own_pods() {
    let other_scheduler = json!({"spec": {"schedulerName": "other"}});
    let mut watch = Watch::of(["a", "b", "c"].map(|name| node(name, 4)));
    let [one, two, three, four] = ["one", "two", "three", "four"].map(|name| pod(name, "3"));
    [&one, &two, &three, &four].into_iter().for_each(|pod| watch.put(pod));
    watch.put(&pod("pinned", "3").with(on("a")));
    watch.bind(&one, "a");
    watch.place(&pod("stranger", "3").with(other_scheduler), "b");
    watch.bind(&two, "b");
    watch.bind(&three, "c");
    watch.bind(&four, "c");
    assert_eq!(watch.counts(), [2, 0, 1, 2]);
    let finding = watch.finding();
    assert_eq!((&finding["name"], &finding["rule"]), (&json!("four"), &json!("NodeResourcesFit")));
    assert_eq!(watch.report()["pinned"], 1);
}

#[test]
fn what_was_not_seen_in_time_is_unsure() {
    let nodes = [node("a", 4).with(tainted()), node("b", 4)];
    let [early, later, unseen] = ["early", "later", "unseen"].map(|name| pod(name, "1"));
    let objects = nodes.into_iter().chain([early.clone(), later.clone()]);
    let mut watch = Watch::just_started(Config::named("kube-berth").unwrap(), Settings::default(), objects);
    watch.bind(&early, "a");
    watch.wait(3);
    watch.bind(&later, "a");
    assert_eq!(watch.counts(), [0, 0, 1, 1]);

    watch.see(Kind::Pod, Visibility::Interrupted);
    watch.wait(7);
    watch.bind(&unseen, "b");
    watch.shadow.apply(
        Change::Retain(Kind::Pod, [Key::new("default", "unseen")].into_iter().collect()),
        "",
        watch.now,
    );
    watch.see(Kind::Pod, Visibility::Current);
    watch.see(Kind::ResourceSlice, Visibility::Forbidden);
    watch.place(&pod("gpu", "1").with(uses_device("gpu")), "b");
    let report = watch.report();
    assert_eq!(report["unsure"], json!({"raced": 0, "late": 2, "unseen": 1, "allowed": 0}));
    assert_eq!((&report["blindSeconds"], watch.shadow.engine().state().placed()), (&json!(7), 2));
    assert!(report["reasons"].to_string().contains("Watching resourceslices is forbidden"));
}

#[test]
fn a_pod_that_we_could_not_schedule_at_all_is_refused() {
    let mut watch = Watch::of([node("a", 4)]);
    watch.place(&pod("new", "1").with(json!({"spec": {"workloadRef": {"name": "w"}}})), "a");
    assert_eq!(watch.finding()["rule"], "Unsupported");
}

#[test]
fn a_volume_refuses_a_node_unless_its_claim_was_only_late() {
    let bound = |name: &str| {
        let annotations = json!({"pv.kubernetes.io/bind-completed": "yes"});
        volume_claim(name, "local")
            .with(json!({"metadata": {"annotations": annotations}, "spec": {"volumeName": name}}))
    };
    let storage =
        [storage_class("local", "none"), local_volume("far", "a"), local_volume("late", "b"), bound("far")];
    let mut watch = Watch::of([node("a", 4), node("b", 4)].into_iter().chain(storage));
    watch.place(&pod("late", "1").with(uses_volume("late")), "b");
    watch.put(&bound("late"));
    watch.place(&pod("far", "1").with(uses_volume("far")), "b");
    assert_eq!(watch.counts(), [0, 0, 1, 1]);
    let finding = watch.finding();
    assert_eq!(
        (&finding["rule"], kept(&finding, "PersistentVolume")),
        (&json!("VolumeBinding"), vec!["far"])
    );
}

fn allocated(claim: Value, pod: &str, node: &str) -> Value {
    let result = json!({"request": "gpu", "driver": "gpu.example.com", "pool": node, "device": "gpu-0"});
    let allocation = json!({"devices": {"results": [result]}, "nodeSelector": node_selector(HOST, node)});
    claim.with(json!({"status": {"allocation": allocation, "reservedFor": [{"resource": "pods", "name": pod, "uid": pod}]}}))
}

#[test]
fn devices_are_judged_as_they_were_before_the_other_scheduler_allocated_them() {
    let mut watch = Watch::of([node("a", 4), gpus("a", 1), device_class("gpu", "true")]);
    for name in ["first", "second"] {
        let user = pod(name, "1").with(uses_device(name));
        watch.put(&device_claim(name));
        watch.put(&user);
        watch.put(&allocated(device_claim(name), name, "a"));
        watch.bind(&user, "a");
        watch.wait(3);
    }
    assert_eq!(watch.counts(), [1, 0, 1, 0]);
    let finding = watch.finding();
    assert_eq!(
        (&finding["rule"], &replay(&finding)["status"]),
        (&json!("DynamicResources"), &json!("pending"))
    );
    let claims = watch.shadow.engine().state().devices.claims();
    assert!(claims.values().all(|claim| claim.allocation.is_some()));
}

#[test]
fn the_claim_that_a_scheduler_made_for_an_extended_resource_is_no_obstacle() {
    let mut watch = Watch::of([node("a", 4), gpus("a", 1), backing_class()]);
    let features = kube_berth::model::Features::of(kube_berth::model::Release::v1(36), &[]).unwrap();
    watch.shadow.engine().set_features(features, watch.now);
    let (user, owner) =
        (gpu_pod("train", 1), json!({"kind": "Pod", "name": "train", "uid": "train", "controller": true}));
    let annotations = json!({"resource.kubernetes.io/extended-resource-claim": "true"});
    let claim = device_claim("made")
        .with(json!({"metadata": {"annotations": annotations, "ownerReferences": [owner]}}));
    watch.put(&user);
    watch.put(&allocated(claim, "train", "a"));
    watch.bind(&user, "a");
    assert_eq!(watch.counts(), [1, 0, 0, 0]);
}

#[test]
fn only_the_named_schedulers_are_judged() {
    let settings = Settings { schedulers: vec!["other".into()], ..Settings::default() };
    let mut watch = Watch::just_started(Config::named("kube-berth").unwrap(), settings, [node("a", 4)]);
    watch.place(&pod("ignored", "3"), "a");
    watch.place(&pod("judged", "3").with(json!({"spec": {"schedulerName": "other"}})), "a");
    assert_eq!(watch.counts(), [0, 0, 1, 0]);
}

#[test]
fn a_taint_on_another_node_does_not_excuse_a_broken_anti_affinity() {
    let term = json!({"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "db"}}});
    let db =
        |name| pod(name, "1").with(json!({"spec": {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}}));
    let mut watch = Watch::of([node("a", 4), node("b", 4), db("db-0").with(on("a"))]);
    watch.put(&node("b", 4).with(tainted()));
    watch.place(&db("db-1"), "a");
    assert_eq!(watch.counts(), [0, 0, 1, 0]);
}
