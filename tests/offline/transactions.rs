//! Plans that are tried and then dropped leave no trace, and plans that are kept become actions.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube_berth::engine::{Action, CommitError, Engine, Options, Savepoint, Transaction, Verdict, rank};
use kube_berth::model::{Change, Key, Kind, Object, Pod, Str};
use kube_berth::plugins::{Sieve, Tuning};
use kube_berth::state::NodeSet;
use serde_json::{Value, json};

use crate::stepping::{at, bound, evicted, fill, run, with};
use crate::support::objects::*;
use crate::support::random::Random;
use crate::twin::Twin;

/// All that the engine will say about one pod.
#[derive(Debug, PartialEq)]
struct Opinion {
    /// The total score of each node that fits, or why a PreFilter refuses the pod.
    totals: Result<BTreeMap<Str, i64>, String>,
    /// If no node fits, the message and the victims.
    rejection: Option<(String, Vec<Key>)>,
}

fn opinion(transaction: &mut Transaction<'_>, pod: &Pod) -> Opinion {
    let totals = transaction.inspect(pod, |filters| {
        let mut sieve = Sieve::recording(filters.cycle.state.nodes.live().clone());
        filters.sift(&mut sieve);
        rank(filters.cycle, &sieve.alive).into_iter().map(|ranked| (ranked.node, ranked.total)).collect()
    });
    let rejection = match transaction.preview(pod) {
        Verdict::Unschedulable(diagnosis) => {
            let victims = diagnosis.preemption.into_iter().flat_map(|choice| choice.victims);
            Some((diagnosis.message, victims.map(|victim| victim.key.clone()).collect()))
        }
        // The choice among equals is random, but it must be one of them.
        Verdict::Node(node) => {
            let totals: &BTreeMap<Str, i64> = totals.as_ref().unwrap();
            assert_eq!(totals.get(&node), totals.values().max());
            None
        }
        Verdict::Error(_) | Verdict::Ask(_) => None,
    };
    Opinion { totals, rejection }
}

/// A random cluster whose running pods hold volumes and devices.
struct Scene {
    manifests: Vec<Value>,
    running: Vec<Key>,
    /// The pods to place. Only some of them are among the manifests, and so wait in the queue.
    pending: Vec<Arc<Pod>>,
    /// The pods that are only asked about.
    probes: Vec<Arc<Pod>>,
}

impl Scene {
    fn new(random: &mut Random) -> Self {
        let mut manifests: Vec<_> = (0..6).map(|_| random.node(true)).collect();
        manifests.extend(Random::storage_classes().into_iter().chain(Random::device_classes()));
        manifests.extend([random.budget(), random.grouping()]);
        let mut running = Vec::new();
        for _ in 0..6 {
            manifests.extend(random.storage_supply());
            let supply = random.device_supply();
            // The claim that comes with a slice is reserved for a pod whose UID is "holder".
            if let Some(claim) = supply.get(1).map(|claim| claim["metadata"]["name"].as_str().unwrap()) {
                let holder = pod(claim, "100m").with(uses_device(claim));
                let holder = random.running(holder).with(json!({"metadata": {"uid": "holder"}}));
                running.push(decode_pod(&holder).key.clone());
                manifests.push(holder);
            }
            manifests.extend(supply);
        }
        let (mut pending, mut probes) = (Vec::new(), Vec::new());
        for index in 0..66 {
            let mut objects = match index % 6 {
                0 => random.pod_with_volumes(&[]),
                1 => random.pod_with_devices(&[]),
                2 | 3 => vec![random.pod()],
                _ => vec![random.plain_pod()],
            };
            let pod = random.prioritised(objects.pop().unwrap());
            manifests.extend(objects);
            match index {
                0..6 => probes.push(decode_pod(&pod)),
                6..24 => {
                    running.push(decode_pod(&pod).key.clone());
                    manifests.push(random.running(pod));
                }
                _ => {
                    pending.push(decode_pod(&pod));
                    if random.chance(70) {
                        manifests.push(pod);
                    }
                }
            }
        }
        Self { manifests, running, pending, probes }
    }

    fn engine(&self, seed: u64) -> Engine {
        let tuning = if seed.is_multiple_of(2) { Tuning::TINY } else { Tuning::default() };
        let options = Options { seed, tuning, takes_every_pod: true, ..Options::default() };
        fill(engine(json!({}), options), self.manifests.clone())
    }

    fn twin(&self) -> Twin {
        let mut twin = Twin::default();
        self.manifests.iter().filter_map(try_decode).for_each(|object| twin.apply(&Change::Upsert(object)));
        twin
    }

    /// The engine's opinions of the probes. The twin, which knows nothing of claims, checks those that have none.
    fn opinions(&self, transaction: &mut Transaction<'_>, twin: &Twin) -> Vec<Opinion> {
        let mut opinions = Vec::new();
        for probe in &self.probes {
            let opinion = opinion(transaction, probe);
            if probe.volumes.is_empty() && probe.device_claims.is_empty() {
                assert_eq!(opinion.totals.clone().unwrap_or_default(), twin.view(probe).totals());
            }
            opinions.push(opinion);
        }
        opinions
    }
}

/// A savepoint, with what was true there.
struct Moment {
    savepoint: Savepoint,
    twin: Twin,
    opinions: Vec<Opinion>,
}

#[derive(Debug, Default)]
struct Tally {
    with_volumes: usize,
    with_devices: usize,
    evictions: usize,
    /// The most steps that one rollback undid. Past sixteen, the change logs are rewound as well.
    deepest: usize,
}

fn try_a_plan(engine: &mut Engine, scene: &Scene, random: &mut Random, tally: &mut Tally) {
    let mut transaction = engine.transaction(at(0.0));
    let mut twin = scene.twin();
    let opinions = scene.opinions(&mut transaction, &twin);
    let start = Moment { savepoint: transaction.savepoint(), twin: twin.clone(), opinions };
    let (mut moments, mut depths, mut depth) = (vec![start], vec![0], 0);
    for step in (0..70).rev() {
        let pod = random.pick(&scene.pending);
        match random.rng.u32(..30) {
            choice if choice == 0 || step == 0 => {
                let kept = if step == 0 { 0 } else { random.rng.usize(..moments.len()) };
                moments.truncate(kept + 1);
                depths.truncate(kept + 1);
                tally.deepest = tally.deepest.max(depth - depths[kept]);
                transaction.roll_back_to(&moments[kept].savepoint);
                (twin, depth) = (moments[kept].twin.clone(), depths[kept]);
                assert_eq!(scene.opinions(&mut transaction, &twin), moments[kept].opinions);
            }
            1..4 => {
                let opinions = scene.opinions(&mut transaction, &twin);
                moments.push(Moment { savepoint: transaction.savepoint(), twin: twin.clone(), opinions });
                depths.push(depth);
            }
            4..11 => {
                let victim = random.pick(&scene.running);
                let was_there = twin.objects.contains_key(&(Kind::Pod, victim.clone()));
                assert_eq!(transaction.evict(&victim, &pod), was_there);
                twin.apply(&Change::Remove(Kind::Pod, victim));
                depth += usize::from(was_there);
                tally.evictions += usize::from(was_there);
            }
            _ => {
                let nodes = &transaction.state().nodes;
                let within: NodeSet = nodes.live().iter().filter(|_| random.chance(70)).collect();
                let allowed: Vec<_> = within.iter().map(|slot| nodes.name(slot).clone()).collect();
                let Verdict::Node(node) = transaction.place(&pod, Some(&within)) else { continue };
                assert!(allowed.contains(&node) && twin.view(&pod).fits(&node));
                twin.apply(&Change::Upsert(Object::Pod(Arc::new(pod.placed_on(&node)))));
                depth += 1;
                tally.with_volumes += usize::from(!pod.volumes.is_empty());
                tally.with_devices += usize::from(!pod.device_claims.is_empty());
            }
        }
    }
}

#[test]
fn a_rollback_restores_every_answer_and_emits_nothing() {
    let mut tally = Tally::default();
    for seed in 0..30 {
        println!("seed {seed}");
        let mut random = Random::new(seed);
        let scene = Scene::new(&mut random);
        let (mut engine, mut untouched) = (scene.engine(seed), scene.engine(seed));
        for _ in 0..2 {
            try_a_plan(&mut engine, &scene, &mut random, &mut tally);
        }
        assert_eq!(
            (engine.take_actions().count(), engine.queue().arrivals()),
            (0, untouched.queue().arrivals())
        );
        // From here on it must do exactly as an engine that tried no plan, down to its choices among equals.
        assert_eq!(outline(&run(&mut engine, 0.0)), outline(&run(&mut untouched, 0.0)));
    }
    let Tally { with_volumes, with_devices, evictions, deepest } = tally;
    assert!(with_volumes > 30 && with_devices > 30 && evictions > 300 && deepest > 25, "{tally:?}");
}

/// The actions in full, but for the ids of placements, which are never used twice even if they are rolled back.
fn outline(actions: &[Action]) -> Vec<String> {
    let mut lines = Vec::new();
    for mut action in actions.iter().cloned() {
        if let Action::Bind(placement) | Action::Prepare(placement) = &mut action {
            placement.id = 0;
        }
        lines.push(format!("{action:?}"));
    }
    lines
}

fn fits(transaction: &mut Transaction<'_>, manifest: &Value) -> bool {
    matches!(transaction.place(&decode_pod(manifest), None), Verdict::Node(_))
}

#[test]
fn an_eviction_frees_the_victims_device() {
    let results = json!([{"request": "gpu", "driver": "gpu.example.com", "pool": "a", "device": "gpu-0"}]);
    let reserved = json!([{"resource": "pods", "name": "old", "uid": "old"}]);
    let status = json!({"allocation": {"devices": {"results": results}}, "reservedFor": reserved});
    let new = pod("new", "1").with(uses_device("new"));
    let mut engine = with([
        node("a", 8),
        device_class("gpu", "true"),
        gpus("a", 1),
        device_claim("old").with(json!({"status": status})),
        pod("old", "1").with(on("a")).with(uses_device("old")),
        device_claim("new"),
    ]);
    let mut transaction = engine.transaction(at(0.0));
    let start = transaction.savepoint();
    assert!(!fits(&mut transaction, &new));
    assert!(
        transaction.evict(&Key::new("default", "old"), &decode_pod(&new)) && fits(&mut transaction, &new)
    );
    transaction.roll_back_to(&start);
    assert!(!fits(&mut transaction, &new));
}

#[test]
fn a_commit_binds_all_or_else_evicts_and_nominates_all() {
    let pods = [pod("one", "1"), pod("two", "1")];
    let commit = |victim: Option<&str>, planned: &[Value]| {
        let cluster = [node("a", 3), pod("victim", "1").with(on("a"))];
        let mut engine = with(cluster.into_iter().chain(pods.clone()));
        let mut transaction = engine.transaction(at(0.0));
        if let Some(victim) = victim {
            transaction.evict(&Key::new("default", victim), &decode_pod(&pods[0]));
        }
        assert!(planned.iter().all(|pod| fits(&mut transaction, pod)));
        let result = transaction.commit();
        let actions: Vec<_> = engine.take_actions().collect();
        let nominees = engine.state().nominations.on("a").len();
        (result, bound(&actions).len(), evicted(&actions).len(), nominees, engine.state().placed())
    };
    let key = |name| Key::new("default", name);
    assert_eq!(commit(None, &pods), (Ok(()), 2, 0, 0, 3));
    assert_eq!(commit(Some("victim"), &pods), (Ok(()), 0, 1, 2, 1));
    assert_eq!(
        commit(Some("victim"), &pods[1..]),
        (Err(CommitError::UselessEviction(key("one"))), 0, 0, 0, 1)
    );
    let with_stranger = [pods[0].clone(), pod("stranger", "1")];
    assert_eq!(commit(None, &with_stranger), (Err(CommitError::NotWaiting(key("stranger"))), 0, 0, 0, 1));
}
