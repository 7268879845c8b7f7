//! Changes to preemption after 1.34.

use std::time::Duration;

use kube_berth::engine::{Action, Options, Outcome, Verdict};
use kube_berth::model::Key;
use serde_json::{Value, json};

use super::{cluster, features, run};
use crate::support::objects::*;

fn terminating() -> Value {
    json!({"metadata": {"deletionTimestamp": "2025-01-01T00:00:00Z"}})
}

fn urgent(cpu: &str) -> Value {
    pod("urgent", cpu).with(priority(10))
}

fn deleted(actions: &[Action]) -> Vec<&str> {
    let mut names = Vec::new();
    for action in actions {
        if let Action::Evict { victims, .. } = action {
            names.extend(victims.iter().map(|victim| victim.key.name.as_str()));
        }
    }
    names.sort_unstable();
    names
}

fn bound(actions: &[Action]) -> Vec<&str> {
    let bindings = actions
        .iter()
        .filter_map(|action| if let Action::Bind(placement) = action { Some(placement) } else { None });
    bindings.map(|placement| placement.pod.key.name.as_str()).collect()
}

#[test]
fn from_1_35_a_terminating_victim_is_only_waited_for() {
    let going = pod("going", "1").with(on("a")).with(terminating());
    let objects = [node("a", 2), going.clone(), pod("staying", "1").with(on("a")), urgent("2")];
    assert_eq!(deleted(&run(&mut cluster(features(34), &objects))), ["going", "staying"]);
    assert_eq!(deleted(&run(&mut cluster(features(35), &objects))), ["staying"]);

    let mut engine = cluster(features(35), &[node("a", 1), going.clone(), urgent("1")]);
    assert!(deleted(&run(&mut engine)).is_empty());
    assert_eq!(engine.state().nominations.node_of(&Key::new("default", "urgent")).unwrap(), "a");
    remove(&mut engine, &going);
    assert_eq!(bound(&run(&mut engine)), ["urgent"]);
}

#[test]
fn a_simulation_lets_a_terminating_victim_go() {
    let going = pod("going", "1").with(on("a")).with(terminating());
    let input = crate::documents(&[priority_class(10), node("a", 1), going, urgent("1")]);
    let finished = crate::berth("simulate --kubernetes-version 1.35 -f INPUT -o json", input);
    assert!(
        finished.code == Some(0) && finished.stdout.contains("default/going"),
        "{}{}",
        finished.stdout,
        finished.stderr
    );
}

#[test]
fn from_1_35_a_profile_without_post_filters_clears_the_nomination() {
    let config = json!({"profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}]});
    for (minor, is_kept) in [(34, true), (35, false)] {
        let mut engine = engine(config.clone(), Options { features: features(minor), ..Options::default() });
        upsert(&mut engine, &node("a", 1));
        upsert(&mut engine, &urgent("2").with(json!({"status": {"nominatedNodeName": "a"}})));
        let actions = run(&mut engine);
        let Some(Action::SetStatus { status, .. }) = actions.last() else { panic!("{actions:?}") };
        assert_eq!(status.nominated_node.is_some(), is_kept, "1.{minor}");
    }
}

#[test]
fn from_1_35_an_assumed_pod_frees_its_room_when_it_starts_terminating() {
    for (minor, expected) in [(34, vec![]), (35, vec!["second"])] {
        let mut engine = cluster(features(minor), &[node("a", 1), pod("first", "1"), pod("second", "1")]);
        let Action::Bind(placement) = run(&mut engine).remove(0) else { panic!("nothing was placed") };
        upsert(&mut engine, &pod("first", "1").with(terminating()));
        assert_eq!(bound(&run(&mut engine)), expected, "1.{minor}");
        engine.conclude(Outcome::BindFailed { placement, cause: "is being deleted".into() }, Duration::ZERO);
        run(&mut engine);
        assert_eq!((engine.state().placed(), engine.queue().in_flight()), (1, 1), "1.{minor}");
    }
}

#[test]
fn from_1_36_a_victim_that_waits_for_its_volume_is_queued_again_and_not_deleted() {
    let start = |minor| {
        let victim = pod("db", "1").with(uses_volume("data"));
        let storage = [storage_class("local", ""), local_volume("disk", "a"), volume_claim("data", "local")];
        let mut engine = cluster(features(minor), &[&storage[..], &[node("a", 1), victim]].concat());
        let Some(Action::Prepare(placement)) = run(&mut engine).pop() else { panic!("nothing was placed") };
        upsert(&mut engine, &urgent("1"));
        let actions = run(&mut engine);
        (engine, placement, actions)
    };
    assert_eq!(deleted(&start(35).2), ["db"]);
    let (mut engine, placement, actions) = start(36);
    assert_eq!((deleted(&actions), bound(&actions)), (vec![], vec!["urgent"]));
    assert!(
        actions
            .iter()
            .any(|action| matches!(action, Action::Displaced { victim, .. } if victim.key.name == "db"))
    );

    // Its writes end only now. They must not lead to a binding, or leave the volume reserved.
    engine.conclude(Outcome::Prepared { pod: placement.pod, result: Ok(()) }, Duration::ZERO);
    assert!(run(&mut engine).is_empty());
    assert_eq!(engine.state().storage.reservations(), 0);
    remove(&mut engine, &urgent("1"));
    engine.tick(Duration::from_secs(5));
    assert!(matches!(run(&mut engine).last(), Some(Action::Prepare(_))));
}

#[test]
fn from_1_37_the_message_says_that_victims_were_found() {
    let objects = [node("a", 1), pod("old", "1").with(on("a")), urgent("1")];
    let message = |minor| match run(&mut cluster(features(minor), &objects)).remove(0) {
        Action::Failed { message, .. } => message,
        other => panic!("{other:?}"),
    };
    assert_eq!(message(36), "0/1 nodes are available: 1 Insufficient cpu.");
    assert_eq!(
        message(37),
        "0/1 nodes are available: 1 Insufficient cpu. \
         preemption: found a potential placement for pod on node a, preempting 1 victims"
    );
}

#[test]
fn from_1_37_a_victim_is_charged_to_no_budget_after_the_first_that_it_violates() {
    // Both budgets cover `both`, which is charged first. The second also covers `one`, and has room for one pod.
    // Budgets are in no particular order, so each takes a turn at being the first.
    let violations = |minor, [spent, shared]: [&str; 2]| {
        let covering = |name: &str, allowed| {
            budget(name, allowed)
                .with(json!({"spec": {"selector": {"matchLabels": {"app": null, name: "yes"}}}}))
        };
        let labelled =
            |name, labels| pod(name, "1").with(on("a")).with(json!({"metadata": {"labels": labels}}));
        let objects = [
            node("a", 2),
            labelled("both", json!({spent: "yes", shared: "yes"})).with(priority(5)),
            labelled("one", json!({shared: "yes"})),
            covering(spent, 0),
            covering(shared, 1),
        ];
        let objects = objects.map(crate::support::random::clean);
        match cluster(features(minor), &objects).preview(&decode_pod(&urgent("2"))) {
            Verdict::Unschedulable(diagnosis) => diagnosis.preemption.unwrap().harm.violations,
            other => panic!("{other:?}"),
        }
    };
    let fewest = |minor| [["a", "b"], ["b", "a"]].map(|names| violations(minor, names)).into_iter().min();
    assert_eq!([fewest(36), fewest(37)], [Some(2), Some(1)]);
}
