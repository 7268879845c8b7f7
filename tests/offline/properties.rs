//! Seeded properties of single decisions, checked against the twin.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kube_berth::engine::{Engine, Options, Verdict};
use kube_berth::model::{Change, Kind, Object, Pod};
use kube_berth::simulate::explain::explain_pod;
use serde_json::{Value, json};

use crate::support::objects::{Merge, decode_pod, engine, node, on, pod, try_decode, upsert};
use crate::support::random::Random;
use crate::twin::Twin;

fn both(manifests: &[Value]) -> (Engine, Twin) {
    let (mut engine, mut twin) = (engine(json!({}), Options::default()), Twin::default());
    for object in manifests.iter().filter_map(try_decode) {
        twin.apply(&Change::Upsert(object.clone()));
        engine.apply(Change::Upsert(object), Duration::ZERO);
    }
    (engine, twin)
}

fn crowded(random: &mut Random, has_priorities: bool) -> (Engine, Twin) {
    let mut manifests: Vec<_> = (0..5).map(|_| random.node(false)).collect();
    for _ in 0..40 {
        let pod = if random.chance(75) { random.plain_pod() } else { random.pod() };
        let pod = if has_priorities { random.prioritised(pod) } else { pod };
        manifests.push(random.running(pod).with(
            json!({"metadata": {"deletionTimestamp": random.chance(8).then_some("2025-01-01T00:00:00Z")}}),
        ));
    }
    manifests.extend([random.budget(), random.budget()]);
    both(&manifests)
}

#[test]
fn victims_are_outranked_sufficient_and_each_needed() {
    let mut preemptions = 0;
    for seed in 0..150 {
        let mut random = Random::new(seed);
        let (mut engine, twin) = crowded(&mut random, true);
        for _ in 0..15 {
            let pod = random.pod();
            let pod = decode_pod(&random.prioritised(pod));
            let Verdict::Unschedulable(kube_berth::engine::Diagnosis { preemption: Some(choice), .. }) =
                engine.preview(&pod)
            else {
                continue;
            };
            let fits_keeping = |kept: Option<&Arc<Pod>>| {
                let mut after = twin.clone();
                choice
                    .victims
                    .iter()
                    .filter(|victim| Some(*victim) != kept)
                    .for_each(|victim| after.apply(&Change::Remove(Kind::Pod, victim.key.clone())));
                after.view(&pod).fits(&choice.node)
            };
            assert!(!pod.never_preempts && fits_keeping(None), "seed {seed}");
            assert!(
                choice
                    .victims
                    .iter()
                    .all(|victim| victim.priority < pod.priority && !fits_keeping(Some(victim))),
                "seed {seed}"
            );
            preemptions += 1;
        }
    }
    assert!(preemptions > 100, "{preemptions}");
}

#[test]
fn every_fix_that_explain_offers_works() {
    let mut kinds = BTreeSet::new();
    for seed in 0..100 {
        let mut random = Random::new(seed);
        let (mut engine, twin) = crowded(&mut random, false);
        for _ in 0..8 {
            let pod = decode_pod(&random.pod());
            for fix in explain_pod(&mut engine, &pod, None).fixes {
                let (mut fixed, mut after) = (Pod::clone(&pod), twin.clone());
                fix.edits
                    .iter()
                    .filter_map(|edit| edit.apply(&mut fixed))
                    .for_each(|node| after.apply(&Change::Upsert(Object::Node(Arc::new(node)))));
                assert!(
                    twin.view(&pod).totals().is_empty() && after.view(&fixed).fits(&fix.node),
                    "seed {seed}: {fix:?}"
                );
                kinds.extend(fix.edits.iter().map(|edit| format!("{:?}", std::mem::discriminant(edit))));
            }
        }
    }
    assert!(kinds.len() >= 9, "{kinds:?}");
}

#[test]
fn the_vector_kernel_is_exact_at_the_extremes() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..400 {
        // Near a power of two, and near a hundredth of the whole, is where rounding would show.
        let scale = 1i64 << rng.choice([3, 20, 44, 45, 52, 53, 62]).unwrap();
        let mut manifests = Vec::new();
        for name in ["a", "b", "c"] {
            let [cpu, memory] = [(); 2].map(|()| if rng.u8(..12) == 0 { 0 } else { scale + rng.i64(-3..=3) });
            let [used_cpu, used_memory] =
                [cpu, memory].map(|whole| (whole / 100 * rng.i64(40..43) + rng.i64(0..3)).max(0));
            manifests.push(
                node(name, 0)
                    .with(json!({"status": {"allocatable": {"cpu": format!("{cpu}m"), "memory": memory}}})),
            );
            let containers =
                json!([{"resources": {"requests": {"cpu": format!("{used_cpu}m"), "memory": used_memory}}}]);
            manifests.push(pod(name, "0").with(on(name)).with(json!({"spec": {"containers": containers}})));
        }
        let (mut engine, twin) = both(&manifests);
        let pod = decode_pod(&pod("new", rng.choice(["0", "1m"]).unwrap()));
        let totals = twin.view(&pod).totals();
        for _ in 0..6 {
            let chosen =
                if let Verdict::Node(node) = engine.preview(&pod) { Some(totals[&node]) } else { None };
            assert_eq!(chosen, totals.values().max().copied(), "{manifests:?}");
        }
    }
}

#[test]
fn ties_do_not_herd() {
    let mut engine = engine(json!({}), Options::default());
    (0..300).for_each(|n| upsert(&mut engine, &node(&format!("n{n}"), 4)));
    let pod = decode_pod(&pod("web", "1"));
    let picks: BTreeSet<_> = (0..3000).map(|_| format!("{:?}", engine.preview(&pod))).collect();
    assert!(picks.len() > 290, "{}", picks.len());
}
