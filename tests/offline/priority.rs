//! Priority holds in backoff and across nominations, and nobody is evicted twice.

use std::collections::BTreeSet;

use kube_berth::engine::{Action, Engine, Outcome, QueueName};
use serde_json::json;

use crate::stepping::{arrive, at, bound, evicted, run, with};
use crate::support::objects::*;

/// Reports every eviction among the actions as accepted.
fn accept_evictions(engine: &mut Engine, actions: &[Action], seconds: f64) {
    for action in actions {
        if let Action::Evict { preemptor, victims, .. } = action {
            let (preemptor, deleted) = (preemptor.clone(), victims.clone());
            engine.conclude(Outcome::Evicted { preemptor, deleted, spared: Vec::new() }, at(seconds));
        }
    }
}

#[test]
fn new_room_goes_to_the_higher_priority_whichever_backoff_has_ended() {
    // The backoff of the low pod ends at 1.0, and that of the high pod at 1.1.
    for arrival in [0.2, 1.05, 2.0] {
        let mut engine = with([node("tiny", 0), pod("low", "1").with(priority(1))]);
        run(&mut engine, 0.0);
        arrive(&mut engine, &pod("high", "1").with(priority(1000)), 0.1);
        run(&mut engine, 0.1);
        arrive(&mut engine, &node("new", 1), arrival);
        let actions = run(&mut engine, arrival);
        assert_eq!((bound(&actions), evicted(&actions)), (vec!["high"], vec![]), "at {arrival}");
    }
}

#[test]
fn a_woken_pod_goes_before_a_newcomer_of_lower_priority() {
    let mut engine = with([node("tiny", 0), pod("high", "1").with(priority(1000))]);
    run(&mut engine, 0.0);
    arrive(&mut engine, &pod("low", "1"), 0.1);
    arrive(&mut engine, &node("new", 1), 0.1);
    assert_eq!(bound(&run(&mut engine, 0.1)), ["high"]);
}

#[test]
fn a_nominee_whose_victim_lingers_takes_a_new_node_first() {
    let victim = pod("victim", "1").with(on("a"));
    let mut engine =
        with([node("a", 1), victim.clone(), pod("low", "1"), pod("high", "1").with(priority(9))]);
    let actions = run(&mut engine, 0.0);
    assert_eq!(evicted(&actions), ["victim"]);
    accept_evictions(&mut engine, &actions, 0.0);
    arrive(
        &mut engine,
        &victim.with(json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}})),
        0.1,
    );
    run(&mut engine, 0.1);
    arrive(&mut engine, &node("new", 1), 2.0);
    let actions = run(&mut engine, 2.0);
    assert_eq!((bound(&actions), evicted(&actions)), (vec!["high"], vec![]));
    assert!(engine.state().nominations.is_empty());
}

#[test]
fn waves_of_rising_priority_evict_each_victim_once() {
    let mut engine = with((0..10).map(|n| node(&format!("n{n}"), 4)));
    for n in 0..40 {
        upsert(&mut engine, &pod(&format!("victim-{n}"), "1").with(on(&format!("n{}", n % 10))));
    }
    // The watch never shows a victim going, so each wave finds the room of the wave before it still taken.
    let mut victims = Vec::new();
    for wave in 1..=8 {
        let seconds = f64::from(wave);
        for n in 0..12 {
            arrive(&mut engine, &pod(&format!("wave{wave}-{n}"), "2").with(priority(wave)), seconds);
        }
        let actions = run(&mut engine, seconds);
        victims.extend(evicted(&actions).into_iter().map(str::to_owned));
        accept_evictions(&mut engine, &actions, seconds);
    }
    assert_eq!((victims.len(), victims.iter().collect::<BTreeSet<_>>().len()), (40, 40));
}

#[test]
fn urgent_pods_that_are_woken_in_vain_do_not_starve_the_others() {
    let picky = |n| pod(&format!("picky-{n}"), "9").with(priority(9));
    let mut engine = with([node("small", 1)].into_iter().chain((0..5000).map(picky)));
    run(&mut engine, 0.0);
    // A node that would do wakes them all, and is gone before any is tried.
    arrive(&mut engine, &node("brief", 9), 0.1);
    remove(&mut engine, &node("brief", 9));
    arrive(&mut engine, &pod("modest", "1"), 0.1);
    let mut attempts = 0;
    while engine.queue().size(QueueName::Active) > 0 {
        engine.schedule_next(at(0.1 + f64::from(attempts) / 1000.0));
        attempts += 1;
    }
    assert_eq!(bound(&engine.take_actions().collect::<Vec<_>>()), ["modest"]);
    assert!(
        (50..150).contains(&attempts),
        "a tenth of a second went on {attempts} attempts of a millisecond"
    );
}
