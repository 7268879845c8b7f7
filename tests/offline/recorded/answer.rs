//! Puts the engine's answer to a case, and the recorded one, into the same form.

use std::time::Duration;

use kube_berth::engine::{Action, Engine, Options, Placement, Verdict, rank};
use kube_berth::model::{Features, Quantity, Release};
use kube_berth::plugins::Sieve;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Case;
use crate::support::client::text;
use crate::support::objects::{Merge, decode_pod, engine, upsert};
use crate::support::without_filler;

const NOW: Duration = Duration::ZERO;

/// The recorded answer, less the words that kube-berth leaves out of its messages.
pub fn upstreams(case: &Case) -> Value {
    let mut answer = case.expect.clone();
    if let Some(message) = answer.get_mut("message") {
        *message = without_filler(text(message)).into();
    }
    canonical(answer)
}

pub fn ours(case: &Case) -> Value {
    let mut engine = cluster(case);
    let pod = decode_pod(&case.pod);
    canonical(match engine.preview(&pod) {
        Verdict::Node(node) => placement(&mut engine, case, &node),
        Verdict::Error(error) => json!({"error": error}),
        Verdict::Unschedulable(diagnosis) => match diagnosis.preemption {
            None => json!({"message": diagnosis.message}),
            Some(candidate) => {
                let victims: Vec<_> = candidate.victims.iter().map(|victim| &victim.key.name).collect();
                json!({"nominated": candidate.node, "victims": victims})
            }
        },
        other => panic!("unexpected verdict: {other:?}"),
    })
}

fn cluster(case: &Case) -> Engine {
    let profile = case.profile.clone().unwrap_or(json!({"schedulerName": "default-scheduler"}));
    let options = Options { redacts_taints: true, ..Options::default() };
    let mut engine = engine(json!({"profiles": [profile]}), options);
    let settings: Vec<_> = case.feature_gates.iter().map(|(gate, is_on)| format!("{gate}={is_on}")).collect();
    let settings: Vec<_> = settings.iter().map(String::as_str).collect();
    engine.set_features(Features::of(Release::v1(36), &settings).unwrap(), NOW);
    case.objects.iter().for_each(|object| upsert(&mut engine, object));
    engine
}

/// The answer for a pod that fits. `chosen` is the node that the engine picked.
fn placement(engine: &mut Engine, case: &Case, chosen: &str) -> Value {
    let ranked = engine.inspect(&decode_pod(&case.pod), |filters| {
        let mut sieve = Sieve::new(filters.cycle.state.nodes.live().clone());
        filters.sift(&mut sieve);
        rank(filters.cycle, &sieve.alive)
    });
    let ranked = ranked.unwrap();
    let feasible: Vec<_> = ranked.iter().map(|entry| entry.node.as_str()).collect();
    let best: Vec<_> = ranked
        .iter()
        .filter(|entry| entry.total == ranked[0].total)
        .map(|entry| entry.node.as_str())
        .collect();
    // Scheduling finds its node by a search that never adds up the scores that are compared here.
    assert!(best.contains(&chosen), "the engine chose {chosen}, which is not among its own best, {best:?}");
    let mut answer = json!({"feasible": feasible, "best": best, "scores": {}});
    for entry in &ranked {
        let scores = entry.scores.iter().map(|(plugin, score)| (plugin.name().to_owned(), json!(score)));
        answer["scores"][entry.node.as_str()] = Value::Object(scores.collect());
    }
    answer.with(devices(case, &schedule_on(engine, case, best[0])))
}

/// Runs a real attempt. The pod is nominated for the node, so that it goes there even if others tie with it.
fn schedule_on(engine: &mut Engine, case: &Case, node: &str) -> Placement {
    upsert(engine, &case.pod.clone().with(json!({"status": {"nominatedNodeName": node}})));
    while engine.schedule_next(NOW).is_some() {}
    let actions: Vec<_> = engine.take_actions().collect();
    for action in &actions {
        if let Action::Prepare(placement) | Action::Bind(placement) = action {
            assert_eq!(placement.node, node);
            return placement.clone();
        }
    }
    panic!("the preview found a node, but the attempt gave {actions:?}");
}

/// The fields that say which devices the pod gets.
fn devices(case: &Case, placement: &Placement) -> Value {
    let mut answer = json!({});
    for plan in &placement.devices {
        let mut claim = plan.claim.key.name.as_str();
        if let Some(creation) = &plan.creation {
            claim = &creation.generate_name;
            answer["requestMappings"] = json!(creation.mappings);
        }
        let allocation = match &plan.allocation {
            Some(new) => json!(new),
            None => earlier_allocation(case, claim),
        };
        for result in allocation["devices"]["results"].as_array().unwrap() {
            let request = text(&result["request"]);
            let count = &mut answer["allocated"][claim][request];
            *count = (count.as_u64().unwrap_or(0) + 1).into();
            if let Some(capacity) = result.get("consumedCapacity").filter(|capacity| !capacity.is_null()) {
                let shares = &mut answer["consumed"][claim][request];
                let earlier = shares.as_array().into_iter().flatten();
                *shares = earlier.chain([capacity]).cloned().collect();
            }
        }
    }
    answer
}

fn earlier_allocation(case: &Case, claim: &str) -> Value {
    let is_it = |object: &&Value| object["kind"] == "ResourceClaim" && object["metadata"]["name"] == claim;
    case.objects.iter().find(is_it).unwrap()["status"]["allocation"].clone()
}

/// Removes the differences that mean nothing: the order of sets, scores of 0, and the spelling of quantities.
fn canonical(mut answer: Value) -> Value {
    for set in ["feasible", "best", "victims"] {
        answer.get_mut(set).into_iter().for_each(sort);
    }
    for scores in answer.get_mut("scores").into_iter().flat_map(values) {
        scores.as_object_mut().unwrap().retain(|_, score| *score != 0);
    }
    for shares in answer.get_mut("consumed").into_iter().flat_map(values).flat_map(values) {
        for amount in shares.as_array_mut().unwrap().iter_mut().flat_map(values) {
            *amount = format!("{}m", Quantity::deserialize(&*amount).unwrap().milli()).into();
        }
        sort(shares);
    }
    answer
}

fn values(map: &mut Value) -> impl Iterator<Item = &mut Value> {
    map.as_object_mut().unwrap().values_mut()
}

fn sort(list: &mut Value) {
    list.as_array_mut().unwrap().sort_by_key(Value::to_string);
}
