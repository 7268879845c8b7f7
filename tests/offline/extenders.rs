//! What the engine asks extenders while the cluster changes, and who waits for their answers.

use kube_berth::engine::*;
use serde_json::{Value, json};

use crate::stepping::{arrive, at, bound, evicted, fill, run};
use crate::support::objects::*;

const WIDGET: &str = "example.com/widget";

fn extended(extender: Value, manifests: impl IntoIterator<Item = Value>) -> Engine {
    let extender = json!({"urlPrefix": "http://127.0.0.1:1", "filterVerb": "filter"}).with(extender);
    fill(engine(json!({"extenders": [extender]}), Options::default()), manifests)
}

fn only_widgets() -> Value {
    json!({"managedResources": [{"name": WIDGET, "ignoredByScheduler": true}]})
}

fn with_widgets(name: &str, count: u32) -> Value {
    let mut pod = pod(name, "1");
    pod["spec"]["containers"][0]["resources"]["requests"][WIDGET] = count.to_string().into();
    pod
}

/// Each question among the actions, as the pod's name followed by the nodes, or by the word `victims`.
fn asked(actions: &[Action]) -> Vec<String> {
    let mut questions = Vec::new();
    for action in actions {
        if let Action::Consult { pod, question } = action {
            let subject = match question {
                Question::Nodes(nodes) => nodes.join(" "),
                Question::Victims(_) => "victims".into(),
            };
            questions.push(format!("{}: {subject}", pod.key.name));
        }
    }
    questions
}

fn answer(engine: &mut Engine, name: &str, answer: Answer, seconds: f64) -> Vec<Action> {
    let pod = decode_pod(&pod(name, "1"));
    engine.conclude(Outcome::Advised { pod, answer: Ok(answer) }, at(seconds));
    run(engine, seconds)
}

fn passing(node: &str) -> Answer {
    let passed = vec![PassedNode { node: node.into(), bonus: 0 }];
    Answer::Nodes(NodeAdvice { offered: vec![node.into()], passed, refused: Vec::new() })
}

#[test]
fn room_that_appears_during_the_preempt_call_is_put_to_the_filter() {
    let cluster = [node("a", 1), pod("victim", "1").with(on("a")), pod("high", "1").with(priority(9))];
    let mut engine = extended(json!({"preemptVerb": "preempt"}), cluster);
    assert_eq!(asked(&run(&mut engine, 0.0)), ["high: victims"]);
    arrive(&mut engine, &node("b", 1), 0.1);
    let approval = VictimAdvice { node: "a".into(), uids: vec!["victim".into()], violations: 0 };
    let actions = answer(&mut engine, "high", Answer::Victims(vec![approval]), 0.2);
    assert_eq!(
        (asked(&actions), bound(&actions), evicted(&actions)),
        (vec!["high: b".into()], vec![], vec![])
    );
    assert_eq!(bound(&answer(&mut engine, "high", passing("b"), 0.3)), ["high"]);
}

#[test]
fn nobody_is_evicted_while_a_node_is_free_that_the_extender_has_not_seen() {
    let mut engine = extended(json!({}), [node("a", 1), pod("high", "1").with(priority(9))]);
    assert_eq!(asked(&run(&mut engine, 0.0)), ["high: a"]);
    arrive(&mut engine, &pod("intruder", "1").with(on("a")), 0.1);
    arrive(&mut engine, &node("b", 1), 0.1);
    let actions = answer(&mut engine, "high", passing("a"), 0.2);
    assert_eq!((asked(&actions), evicted(&actions)), (vec!["high: b".into()], vec![]));
}

#[test]
fn an_urgent_pod_passes_a_backlog_that_waits_for_an_extender() {
    let backlog = (0..100).map(|n| pod(&format!("low-{n}"), "1"));
    let mut engine = extended(json!({}), [node("a", 200)].into_iter().chain(backlog));
    assert_eq!(asked(&run(&mut engine, 0.0)).len(), CALLS_PER_EXTENDER);
    arrive(&mut engine, &pod("urgent", "1").with(priority(9)), 0.1);
    assert_eq!(asked(&answer(&mut engine, "low-0", passing("a"), 0.1)), ["urgent: a"]);
}

#[test]
fn a_lesser_pod_waits_for_an_urgent_ones_call_but_not_for_a_slow_one() {
    let cluster = [node("a", 2), pod("low", "1"), with_widgets("high", 1).with(priority(9))];
    let mut engine = extended(only_widgets(), cluster);
    let actions = run(&mut engine, 0.0);
    assert_eq!((asked(&actions), actions.len()), (vec!["high: a".into()], 1));
    assert!(run(&mut engine, 0.9).is_empty());
    assert_eq!(engine.next_deadline(), at(1.0));
    assert_eq!(bound(&run(&mut engine, 1.0)), ["low"]);
}

#[test]
fn naming_a_managed_resource_is_enough_to_be_asked_about() {
    let mut engine = extended(only_widgets(), [node("a", 2), with_widgets("none", 0), pod("plain", "1")]);
    let actions = run(&mut engine, 0.0);
    assert_eq!((asked(&actions), bound(&actions)), (vec!["none: a".into()], vec!["plain"]));
}

#[test]
fn a_pod_whose_refusal_may_be_stale_is_retried_and_does_not_miss_new_room() {
    let refused_after_a_change = || {
        let mut engine = extended(only_widgets(), [node("a", 1), with_widgets("high", 1).with(priority(9))]);
        run(&mut engine, 0.0);
        arrive(&mut engine, &node("a", 2), 0.1);
        let refusal = Answer::Nodes(NodeAdvice { offered: vec!["a".into()], ..NodeAdvice::default() });
        assert!(asked(&answer(&mut engine, "high", refusal, 0.2)).is_empty());
        engine
    };
    assert_eq!(asked(&run(&mut refused_after_a_change(), 1.2)), ["high: a"]);

    let mut engine = refused_after_a_change();
    arrive(&mut engine, &node("b", 1), 0.3);
    arrive(&mut engine, &pod("low", "1"), 0.3);
    let actions = run(&mut engine, 0.3);
    assert_eq!((asked(&actions).len(), bound(&actions)), (1, vec![]));
}
