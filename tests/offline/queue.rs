//! Order, gates, backoff and reservations, on a clock that the test holds.

use std::time::Duration;

use kube_berth::engine::{Action, Outcome, QueueName};
use serde_json::json;

use crate::stepping::{bound, run, with};
use crate::support::objects::*;

#[test]
fn priority_comes_first_then_arrival_and_gates_hold_a_pod_back() {
    let gated = pod("gated", "1").with(json!({"spec": {"schedulingGates": [{"name": "wait"}]}}));
    let foreign = pod("foreign", "1").with(json!({"spec": {"schedulerName": "other"}}));
    let mut engine = with([
        node("a", 8),
        gated,
        foreign,
        pod("z", "1"),
        pod("a", "1"),
        pod("urgent", "1").with(priority(5)),
    ]);
    let actions = run(&mut engine, 0.0);
    assert_eq!((bound(&actions), actions.len()), (vec!["urgent", "z", "a"], 3));
    upsert(&mut engine, &pod("gated", "1"));
    assert_eq!(bound(&run(&mut engine, 0.0)), ["gated"]);
}

#[test]
fn a_placement_is_recalled_only_when_its_node_stops_fitting() {
    let labelled = node("a", 2).with(json!({"metadata": {"labels": {"new": "label"}}}));
    let cordoned = node("a", 2).with(json!({"spec": {"unschedulable": true}}));
    let other = |cpu| pod("other", cpu).with(on("a"));
    for (change, recalls) in
        [(labelled, 0), (other("1"), 0), (other("2"), 1), (cordoned, 1), (node("a", 0), 1)]
    {
        let mut engine = with([node("a", 2), pod("web", "1")]);
        assert_eq!(bound(&run(&mut engine, 0.0)), ["web"]);
        upsert(&mut engine, &change);
        assert_eq!(
            engine.take_actions().filter(|action| matches!(action, Action::Recall(_))).count(),
            recalls,
            "{change}"
        );
    }
}

#[test]
fn a_volume_stays_reserved_until_every_pod_that_shares_its_claim_has_finished_writing() {
    let storage = [
        storage_class("local", "kubernetes.io/no-provisioner"),
        local_volume("disk", "a"),
        volume_claim("data", "local"),
    ];
    let pods = ["one", "two"].map(|name| pod(name, "1").with(uses_volume("data")));
    let mut engine = with([node("a", 2)].into_iter().chain(storage).chain(pods.clone()));
    assert_eq!(run(&mut engine, 0.0).len(), 2);
    for (pod, left) in pods.iter().zip([1, 0]) {
        engine.conclude(
            Outcome::Prepared { pod: decode_pod(pod), result: Err("refused".into()) },
            Duration::ZERO,
        );
        assert_eq!(engine.state().storage.reservations(), left);
    }
}

#[test]
fn failed_binds_back_off_by_doubling_up_to_ten_seconds() {
    let (mut engine, mut now) = (with([node("a", 1), pod("web", "1")]), 0.0);
    for delay in [1.0, 2.0, 4.0, 8.0, 10.0, 10.0] {
        let Some(Action::Bind(placement)) = run(&mut engine, now).pop() else { panic!("no bind at {now}") };
        engine.conclude(
            Outcome::BindFailed { placement, cause: "refused".into() },
            Duration::from_secs_f64(now),
        );
        now += delay;
        assert!(bound(&run(&mut engine, now - 0.01)).is_empty());
    }
}

#[test]
fn a_parked_pod_ignores_useless_changes_until_the_sweep() {
    let mut engine = with([node("a", 1), pod("huge", "9")]);
    assert!(matches!(&run(&mut engine, 0.0)[..], [Action::Failed { .. }, Action::SetStatus { .. }]));
    upsert(&mut engine, &node("a", 2));
    assert!(run(&mut engine, 299.0).is_empty() && engine.queue().size(QueueName::Unschedulable) == 1);
    assert!(
        matches!(&run(&mut engine, 331.0)[..], [Action::Failed { .. }]),
        "the same status is not written twice"
    );
}

#[test]
fn another_schedulers_nomination_holds_room() {
    let foreign = pod("foreign", "1")
        .with(json!({"spec": {"schedulerName": "other"}, "status": {"nominatedNodeName": "a"}}));
    let mut engine = with([node("a", 1), foreign.clone(), pod("ours", "1")]);
    assert!(bound(&run(&mut engine, 0.0)).is_empty());
    remove(&mut engine, &foreign);
    assert_eq!(bound(&run(&mut engine, 0.0)), ["ours"]);
}

#[test]
fn a_failed_write_gives_the_volume_and_the_device_to_the_next_pod() {
    let user = |name: &str| {
        [
            volume_claim(name, "local"),
            device_claim(name),
            pod(name, "1").with(uses_volume(name)).with(uses_device(name)),
        ]
    };
    let supplies = [
        node("a", 8),
        storage_class("local", "kubernetes.io/no-provisioner"),
        local_volume("disk", "a"),
        device_class("gpu", "true"),
        gpus("a", 1),
    ];
    let mut engine = with(supplies.into_iter().chain(user("first")).chain(user("second")));
    for name in ["first", "second"] {
        let mut prepared = run(&mut engine, 0.0).into_iter().filter_map(|action| {
            if let Action::Prepare(placement) = action { Some(placement.pod) } else { None }
        });
        let pod = prepared.next().unwrap();
        assert_eq!((pod.key.name.as_str(), prepared.count()), (name, 0));
        engine.conclude(Outcome::Prepared { pod, result: Err("refused".into()) }, Duration::ZERO);
        assert_eq!(
            (
                engine.state().storage.reservations(),
                engine.state().devices.reservations(),
                engine.state().placed()
            ),
            (0, 0, 0)
        );
    }
}

#[test]
fn a_pod_that_waited_for_its_volume_is_checked_again_before_it_is_bound() {
    let mut engine = with([
        node("a", 1),
        storage_class("local", "made.example.com"),
        volume_claim("data", "local"),
        pod("db", "1").with(uses_volume("data")),
    ]);
    let Some(Action::Prepare(placement)) = run(&mut engine, 0.0).pop() else {
        panic!("nothing was prepared")
    };
    upsert(&mut engine, &pod("intruder", "1").with(on("a")));
    upsert(
        &mut engine,
        &local_volume("disk", "a")
            .with(json!({"spec": {"claimRef": {"namespace": "default", "name": "data"}}})),
    );
    upsert(&mut engine, &volume_claim("data", "local").with(json!({"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "spec": {"volumeName": "disk"}})));
    engine.conclude(Outcome::Prepared { pod: placement.pod, result: Ok(()) }, Duration::ZERO);
    let actions = run(&mut engine, 0.0);
    let [Action::Unprepared(_), Action::Failed { message, .. }, _] = &actions[..] else {
        panic!("{actions:?}")
    };
    assert_eq!(message, "node \"a\" no longer fits the pod");
}

#[test]
fn a_pod_is_counted_if_only_the_sweep_woke_it() {
    for (seconds, expected) in [(299, 0), (331, 1)] {
        let mut engine = with([node("a", 1), pod("huge", "9")]);
        run(&mut engine, 0.0);
        engine.tick(Duration::from_secs(seconds));
        upsert(&mut engine, &node("a", 9));
        assert_eq!(bound(&run(&mut engine, 332.0)), ["huge"]);
        assert_eq!(engine.queue().placed_after_sweep(), expected);
    }
}

#[test]
fn a_pod_over_a_volume_limit_wakes_when_another_brings_its_volume() {
    let drivers = json!([{"name": "disk.example.com", "allocatable": {"count": 0}}]);
    let mut engine = with([
        node("a", 8),
        object("storage.k8s.io/v1", "CSINode", "a").with(json!({"spec": {"drivers": drivers}})),
        storage_class("disk", "disk.example.com"),
        volume_claim("shared", "disk"),
        pod("reader", "1").with(uses_volume("shared")),
    ]);
    run(&mut engine, 0.0);
    upsert(&mut engine, &pod("bystander", "1").with(on("a")));
    assert_eq!(engine.queue().size(QueueName::Unschedulable), 1);
    upsert(&mut engine, &pod("writer", "1").with(uses_volume("shared")).with(on("a")));
    assert!(matches!(run(&mut engine, 0.0)[..], [Action::Prepare(_)]));
}
