//! Pods that are left Pending, and evictions.

use kube_berth::model::GangForm;
use serde_json::{Value, json};

use super::{Watch, replay, turned_away};
use crate::support::gangs::Job;
use crate::support::objects::*;
use crate::support::queues::{in_queue, queue};

#[test]
fn a_pod_that_is_turned_away_from_room_is_serious_until_it_goes_there() {
    let stuck = pod("stuck", "1").with(turned_away());
    let mut watch = Watch::of([node("a", 4), pod("huge", "8").with(turned_away())]);
    watch.put(&stuck);
    watch.wait(9);
    assert_eq!(watch.report()["disagreements"], json!([]), "it may only be backing off");
    watch.wait(60);
    let finding = watch.finding();
    assert_eq!(finding["detail"], "was left Pending, although it fits on a. Its scheduler says: No.");
    assert_eq!((&watch.report()["verdict"], &replay(&finding)["status"]), (&json!("unsafe"), &json!("fits")));
    watch.bind(&stuck, "a");
    assert_eq!(
        (&watch.finding()["serious"], &watch.report()["verdict"]),
        (&json!(false), &json!("unproven"))
    );
}

#[test]
fn room_that_came_later_is_serious_only_once_the_scheduler_must_have_looked_again() {
    let full = pod("full", "4").with(on("a"));
    let mut watch = Watch::of([node("a", 4), full.clone()]);
    watch.put(&pod("stuck", "1").with(turned_away()));
    watch.wait(2);
    watch.delete(&full);
    watch.wait(300);
    let report = watch.report();
    assert_eq!(report["pending"], json!({"turnedAway": 0, "placedLater": 0, "overlooked": 1}));
    assert!(
        report["verdict"] == "unproven" && report["reasons"].to_string().contains("room for 1 Pending pod")
    );
    watch.wait(600);
    let report = watch.report();
    assert_eq!((&report["verdict"], &report["pending"]["turnedAway"]), (&json!("unsafe"), &json!(1)));
}

#[test]
fn a_short_run_still_notes_a_pod_that_had_room_from_the_start() {
    let full = pod("full", "3").with(on("a"));
    let mut watch = Watch::of([node("a", 4), full.clone(), pod("freed", "2").with(turned_away())]);
    watch.put(&pod("stuck", "1").with(turned_away()));
    watch.delete(&full);
    watch.wait(4);
    watch.shadow.close(watch.now);
    assert_eq!(watch.finding()["name"], "stuck");
}

#[test]
fn pods_that_we_would_not_place_either_are_not_noted() {
    let gang = Job::new(GangForm::Coscheduling, "train", 3).all(3, "2", turned_away());
    let gated = pod("gated", "1").with(json!({"spec": {"schedulingGates": [{"name": "wait"}]}}));
    let misspelt = pod("misspelt", "1").with(json!({"spec": {"schedulerName": "defualt"}}));
    let unanswered = pod("unanswered", "1").with(json!({"spec": {"schedulerName": "default-scheduler"}}));
    let gated = gated.with(json!({"spec": {"schedulerName": "default-scheduler"}}));
    let mut watch = Watch::of([node("a", 4), gated, misspelt, unanswered].into_iter().chain(gang));
    watch.wait(90);
    let finding = watch.finding();
    assert_eq!((&finding["name"], &finding["serious"]), (&json!("unanswered"), &json!(false)));
}

#[test]
fn a_pod_for_which_only_we_would_evict_is_noted() {
    let urgent = pod("urgent", "4").with(priority(10)).with(turned_away());
    let mut watch = Watch::of([node("a", 4), pod("low", "4").with(on("a")), urgent]);
    watch.wait(20);
    let finding = watch.finding();
    assert_eq!(
        (&finding["ourVictims"], &replay(&finding)["victims"]),
        (&json!(["default/low"]), &json!(["default/low"]))
    );
}

fn resident(name: &str, value: i32, node: &str) -> Value {
    pod(name, "4").with(priority(value)).with(on(node))
}

/// The victim has gone before the preemptor's nomination says whom it made way for.
fn preempt(watch: &mut Watch, victim: &Value, more: Value) {
    let (urgent, node) = (pod("urgent", "4").with(priority(10)).with(more), &victim["spec"]["nodeName"]);
    watch.put(&urgent);
    let mark = json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"});
    watch.put(&victim.clone().with(json!({"status": {"conditions": [mark]}})));
    watch.delete(victim);
    watch.put(&urgent.with(turned_away()).with(json!({"status": {"nominatedNodeName": node}})));
}

#[test]
fn evictions_are_held_against_the_harm_that_we_would_have_done() {
    let evictions_after = |residents: &[Value], more: Value| {
        let mut watch = Watch::of([node("a", 4), node("b", 4)].into_iter().chain(residents.to_vec()));
        preempt(&mut watch, &residents[0], more);
        let report = watch.report();
        let totals = ["agreed", "otherVictims", "needless", "unsure"]
            .map(|name| report["evictions"][name].as_u64().unwrap());
        (totals, watch)
    };
    let equals = [resident("x", 1, "b"), resident("y", 1, "a")];
    assert_eq!(evictions_after(&equals, json!({})).0, [1, 0, 0, 0]);

    let (totals, mut watch) = evictions_after(&[resident("x", 5, "a"), resident("y", 1, "b")], json!({}));
    assert_eq!((totals, &watch.report()["verdict"]), ([0, 1, 0, 0], &json!("unproven")));
    assert_eq!(replay(&watch.finding())["victims"], json!(["default/y"]));

    let (totals, mut watch) = evictions_after(&equals[..1], json!({}));
    assert_eq!((totals, &watch.report()["verdict"]), ([0, 0, 1, 0], &json!("unsafe")));
    assert_eq!(
        watch.finding()["detail"],
        "had default/x evicted from b, although it fits on a as things stood"
    );

    assert_eq!(evictions_after(&equals, json!({"spec": {"preemptionPolicy": "Never"}})).0, [0, 0, 1, 0]);
    assert_eq!(evictions_after(&equals, priority(1)).0, [0, 0, 0, 1], "nobody can have evicted it");
}

#[test]
fn room_that_was_about_to_be_taken_does_not_make_an_eviction_needless() {
    let (victim, rival) = (resident("x", 1, "a"), pod("rival", "4").with(priority(10)));
    let mut watch = Watch::of([node("a", 4), node("b", 4), victim.clone()]);
    watch.put(&rival);
    preempt(&mut watch, &victim, json!({}));
    watch.bind(&rival, "b");
    assert_eq!(
        watch.report()["evictions"],
        json!({"agreed": 0, "otherVictims": 0, "needless": 0, "unsure": 1})
    );
}

#[test]
fn a_node_that_came_later_is_not_one_where_the_pod_had_fitted() {
    let stuck = pod("stuck", "1").with(turned_away());
    let mut watch = Watch::of([node("a", 4)]);
    watch.put(&stuck);
    watch.wait(60);
    watch.delete(&node("a", 4));
    watch.put(&node("b", 4));
    watch.bind(&stuck, "b");
    let report = watch.report();
    assert_eq!((&report["verdict"], &report["pending"]["placedLater"]), (&json!("unsafe"), &json!(0)));
}

#[test]
fn a_pod_that_its_queue_holds_back_is_not_noted() {
    let mut watch = Watch::of([node("a", 4), queue("team", json!({"capability": {"cpu": "1"}}))]);
    watch.put(&pod("large", "2").with(in_queue("team")).with(turned_away()));
    watch.wait(60);
    assert_eq!(watch.report()["disagreements"], json!([]));
}
