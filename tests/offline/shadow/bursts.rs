//! A scheduler with our own rules is never accused, however late and disordered its bindings are.

use std::time::Duration;

use kube_berth::engine::{Options, Verdict};
use serde_json::{Value, json};

use super::{Watch, spread_by};
use crate::support::objects::*;
use crate::support::size;

fn random_pod(random: &mut fastrand::Rng, number: usize) -> Value {
    let app = random.choice(["plain", "spread", "apart", "together", "port"]).unwrap();
    let term =
        |key| json!({REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}]});
    let mut pod = pod(&format!("{app}-{number}"), &format!("{}m", random.u32(1..8) * 100));
    match app {
        "spread" => return pod.with(spread_by(ZONE, app)),
        "apart" => pod["spec"]["affinity"] = json!({"podAntiAffinity": term(HOST)}),
        "together" => pod["spec"]["affinity"] = json!({"podAffinity": term(ZONE)}),
        "port" => pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]),
        _ => {}
    }
    pod
}

#[test]
fn no_order_of_landing_makes_a_sound_binding_lower_or_refused() {
    let (mut best, mut doubted) = (0, 0);
    for seed in 0..size("SHADOW_SEEDS", 20) {
        let mut random = fastrand::Rng::with_seed(seed);
        let zoned = |n| {
            node(&format!("n{n}"), 3).with(json!({"metadata": {"labels": {ZONE: format!("z{}", n % 3)}}}))
        };
        let (mut watch, mut theirs) =
            (Watch::of((0..7).map(zoned)), engine(json!({}), Options { seed, ..Options::default() }));
        (0..7).map(zoned).for_each(|node| upsert(&mut theirs, &node));
        let (mut queued, mut in_flight, mut bound) = (Vec::new(), Vec::new(), Vec::new());
        for number in 0..400 {
            let choice = random.u32(0..10);
            let mut take = |pods: &mut Vec<Value>| {
                (!pods.is_empty()).then(|| pods.swap_remove(random.usize(..pods.len())))
            };
            match choice {
                0..2 => {
                    let pod = random_pod(&mut random, number);
                    watch.put(&pod);
                    queued.push(pod);
                }
                2..5 => {
                    let Some(pod) = take(&mut queued) else { continue };
                    let Verdict::Node(node) = theirs.preview(&decode_pod(&pod)) else {
                        watch.delete(&pod);
                        continue;
                    };
                    let pod = pod.with(on(&node));
                    upsert(&mut theirs, &pod);
                    in_flight.push(pod);
                }
                5..8 => {
                    let Some(pod) = take(&mut in_flight) else { continue };
                    watch.put(&pod);
                    bound.push(pod);
                }
                // The other scheduler hears of a deletion late, although before any pod that is created after it.
                8 => {
                    let Some(pod) = take(&mut bound) else { continue };
                    watch.delete(&pod);
                    if let Some(next) = take(&mut queued)
                        && let Verdict::Node(node) = theirs.preview(&decode_pod(&next))
                    {
                        in_flight.push(next.with(on(&node)));
                        upsert(&mut theirs, in_flight.last().unwrap());
                    }
                    remove(&mut theirs, &pod);
                }
                _ => watch.now += Duration::from_millis(100),
            }
        }
        let report = watch.report();
        let counts = &report["counts"];
        assert!(
            counts["refused"] == 0 && counts["lower"] == 0,
            "seed {seed}: {}",
            report["disagreements"][0]["detail"]
        );
        best += counts["best"].as_u64().unwrap();
        doubted += counts["unsure"].as_u64().unwrap() - report["unsure"]["allowed"].as_u64().unwrap();
    }
    assert!(best > 100 && doubted > 0, "{best} were best, and {doubted} landed where they seemed forbidden");
}
