//! The choice of victims under another policy than priority, and with its cache warm or cold.

use std::sync::Arc;

use kube_berth::engine::{Engine, Options, Verdict};
use kube_berth::model::Pod;
use kube_berth::plugins::eviction_policy::EvictionPolicy;
use kube_berth::state::State;
use serde_json::json;

use crate::stepping::{evicted, fill, run};
use crate::support::objects::*;
use crate::support::random::Random;

/// Pods that borrow room may be evicted whatever their priority, and all those of one application go together.
#[derive(Debug)]
struct Borrowers;

impl EvictionPolicy for Borrowers {
    fn may_evict(&self, _preemptor: &Pod, other: &Pod) -> bool {
        other.labels.get("borrows").is_some()
    }

    fn unit_of(&self, state: &State, victim: &Pod) -> Vec<Arc<Pod>> {
        let pods = state.pods().values().map(|record| &record.pod);
        pods.filter(|pod| pod.labels == victim.labels).cloned().collect()
    }
}

#[test]
fn a_policy_may_evict_equals_and_pays_for_whole_units() {
    let borrower =
        |name, node| pod(name, "1").with(on(node)).with(json!({"metadata": {"labels": {"borrows": "yes"}}}));
    let cluster = ["a", "b", "c", "d"].map(|name| node(name, 1)).into_iter().chain([
        pod("owner", "1").with(on("a")).with(priority(-5)),
        borrower("pair-1", "b"),
        borrower("pair-2", "c"),
        borrower("single", "d"),
        pod("first", "1"),
    ]);
    let options = Options { eviction_policy: &Borrowers, ..Options::default() };
    let mut engine = fill(engine(json!({}), options), cluster);
    assert_eq!(evicted(&run(&mut engine, 0.0)), ["single"]);
    upsert(&mut engine, &pod("second", "1"));
    assert_eq!(evicted(&run(&mut engine, 0.0)), ["pair-1", "pair-2"]);
}

/// The node and the victims, or else the message.
fn preemption(engine: &mut Engine, pod: &Pod) -> Option<Result<String, String>> {
    let Verdict::Unschedulable(diagnosis) = engine.preview(pod) else { return None };
    let Some(choice) = diagnosis.preemption else { return Some(Err(diagnosis.message)) };
    let victims: Vec<_> = choice.victims.iter().map(|victim| victim.key.to_string()).collect();
    Some(Ok(format!("{}: {victims:?}", choice.node)))
}

#[test]
fn remembered_rankings_choose_the_victims_that_a_cold_engine_would() {
    let mut preemptions = 0;
    for seed in 0..25 {
        let mut random = Random::new(seed);
        let nodes: Vec<_> = (0..6).map(|_| random.node(false)).collect();
        let options = Options { takes_every_pod: true, ..Options::default() };
        let mut engine = fill(engine(json!({}), options), nodes.clone());
        let shapes = [("2", 10), ("3", 100), ("7", 100)];
        let probes = shapes.map(|(cpu, rank)| decode_pod(&pod("probe", cpu).with(priority(rank))));
        let mut pods = Vec::new();
        for step in 0..160 {
            let fresh = random.plain_pod();
            let fresh = random.prioritised(fresh);
            match if step < 60 { 0 } else { random.rng.u32(..10) } {
                0..4 => {
                    pods.push(random.running(fresh));
                    upsert(&mut engine, pods.last().unwrap());
                }
                4..6 => remove(&mut engine, &random.pick(&pods)),
                6 => upsert(&mut engine, &random.budget()),
                7 => {
                    let node = random.pick(&nodes);
                    upsert(&mut engine, &random.reshape(&node));
                }
                _ => {
                    upsert(&mut engine, &fresh);
                    run(&mut engine, 0.0);
                }
            }
            for probe in probes.iter().filter(|_| step >= 60) {
                let cold = preemption(&mut engine.fork(), probe);
                assert_eq!(preemption(&mut engine, probe), cold, "seed {seed}, step {step}");
                preemptions += usize::from(matches!(cold, Some(Ok(_))));
            }
        }
    }
    assert!(preemptions > 500, "{preemptions}");
}
