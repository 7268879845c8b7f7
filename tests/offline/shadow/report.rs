//! When a swap is called safe, and that a long run stays small.

use kube_berth::config::{Config, Document};
use kube_berth::model::{Kind, Visibility};
use kube_berth::simulate::shadow::Settings;
use serde_json::json;

use super::{Watch, tainted, turned_away};
use crate::support::objects::*;
use crate::support::queues::{in_queue, queue};
use crate::support::size;

/// Pods that come and go, on the only node that is empty and has no taint.
fn churn(watch: &mut Watch, count: usize, node: &str) {
    for number in 0..count {
        let pod = pod(&format!("web-{number}"), "1");
        watch.place(&pod, node);
        watch.delete(&pod);
    }
}

fn cluster() -> [serde_json::Value; 4] {
    [node("good", 4), node("busy", 4), pod("old", "2").with(on("busy")), node("bad", 4).with(tainted())]
}

#[track_caller]
fn assert_verdict(watch: &mut Watch, verdict: &str, reason: &str) {
    let report = watch.report();
    assert!(report["verdict"] == verdict && report["reasons"].to_string().contains(reason), "{report}");
}

#[test]
fn safe_takes_enough_sure_verdicts_and_one_refusal_undoes_it() {
    let mut watch = Watch::of(cluster());
    assert_verdict(&mut watch, "unproven", "0 bindings had a sure verdict");
    churn(&mut watch, 99, "good");
    assert_verdict(&mut watch, "unproven", "99 bindings had a sure verdict");
    churn(&mut watch, 1, "busy");
    assert_verdict(&mut watch, "safe", "[]");
    churn(&mut watch, 1, "bad");
    assert_verdict(&mut watch, "unsafe", "refused 1 binding (TaintToleration)");
}

#[test]
fn doubt_is_never_safe() {
    let proven = || {
        let mut watch = Watch::of(cluster());
        churn(&mut watch, 100, "good");
        watch
    };
    let mut watch = proven();
    churn(&mut watch, 6, "unknown");
    assert_verdict(&mut watch, "unproven", "For 6 of 106 bindings, it is not known");

    let mut watch = proven();
    watch.put(&pod("in-hand", "1"));
    churn(&mut watch, 101, "busy");
    assert_verdict(&mut watch, "unproven", "Most verdicts are unsure: 101 of 201");

    let mut watch = proven();
    watch.see(Kind::Node, Visibility::Interrupted);
    assert_verdict(&mut watch, "unproven", "A watch was down for 3 seconds");

    let extenders = json!({"extenders": [{"urlPrefix": "http://127.0.0.1:1", "filterVerb": "filter"}]});
    let config = Config::resolve(Document::parse(&config_file(extenders)).unwrap(), "kube-berth").unwrap();
    let mut watch = Watch::just_started(config, Settings::default(), cluster());
    churn(&mut watch, 100, "good");
    assert_verdict(&mut watch, "unproven", "extenders were not called");
}

#[test]
fn a_long_run_stays_bounded_and_still_has_room_for_a_new_cause() {
    let mut watch = Watch::of(cluster());
    let mut footprints = Vec::new();
    let rounds = size("SHADOW_ROUNDS", 600);
    for round in 0..rounds {
        let passing = [node(&format!("n{round}"), 0), device_claim(&format!("c{round}"))];
        passing.iter().for_each(|object| watch.put(object));
        watch.wait(3);
        for node in ["good", "busy", "bad"] {
            let pod = pod(&format!("{node}-{round}"), "1")
                .with(json!({"spec": {"schedulerName": format!("s{round}")}}));
            watch.place(&pod, node);
            watch.delete(&pod);
        }
        passing.iter().for_each(|object| watch.delete(object));
        watch.wait(7);
        watch.shadow.take_news();
        footprints.push(watch.shadow.footprint());
    }
    let (early, late) = footprints.split_at(300);
    assert!(late.iter().max() <= early.iter().max(), "{footprints:?}");

    watch.put(&pod("more", "1").with(on("busy")));
    watch.place(&pod("widest", "1"), "busy");
    watch.place(&pod("huge", "8"), "good");
    let report = watch.report();
    assert_eq!(
        report["counts"],
        json!({"best": rounds, "lower": rounds + 1, "refused": rounds + 1, "unsure": 0})
    );
    let findings = report["disagreements"].as_array().unwrap();
    assert_eq!((findings.len(), &report["omitted"]), (151, &json!(2 * rounds + 2 - 151)));
    assert_eq!((&findings[50]["name"], &findings[51]["name"]), (&json!("huge"), &json!("widest")));
    assert!(findings[51..].is_sorted_by_key(|finding| -finding["points"].as_i64().unwrap()));
    assert_eq!(report["schedulers"].as_object().unwrap().len(), 32);
}

#[test]
fn bindings_that_a_queue_would_have_held_back_are_not_safe() {
    let mut watch = Watch::of(cluster().into_iter().chain([queue("team", json!({}))]));
    churn(&mut watch, 100, "good");
    assert_verdict(&mut watch, "safe", "[]");
    watch.place(&pod("lost", "1").with(in_queue("misspelt")), "good");
    assert_verdict(&mut watch, "unproven", "would have held back 1 bound pod");
}

#[test]
fn a_volume_that_is_being_made_does_not_hide_a_pod_that_was_turned_away() {
    let storage = [storage_class("slow", "csi.example.com"), volume_claim("data", "slow")];
    let mut watch = Watch::of(cluster().into_iter().chain(storage));
    churn(&mut watch, 100, "good");
    watch.put(&pod("db", "1").with(uses_volume("data")));
    watch.put(&pod("stuck", "1").with(turned_away()));
    watch.wait(480);
    assert_verdict(&mut watch, "unproven", "room for 1 Pending pod");
}
