//! Pods with very long lists take shortcuts that ordinary pods do not. The answers must be the same.

use std::collections::BTreeMap;
use std::time::Duration;

use kube_berth::engine::{Engine, Options, Verdict, rank};
use kube_berth::model::{Change, Disk, DiskKind, Pod, Str};
use kube_berth::plugins::{Overlay, Sieve, Tuning};
use serde_json::{Value, json};

use crate::support::objects::{
    HOST, Merge, PREFERRED, REQUIRED, ZONE, decode_pod, engine, node, on, pod, priority, try_decode, upsert,
};
use crate::support::random::{Random, clean};
use crate::twin::Twin;

/// Each list that can be long, as a JSON pointer, with the most entries to give it.
fn lists() -> Vec<(String, usize)> {
    vec![
        ("/spec/tolerations".into(), 40),
        ("/spec/containers/0/ports".into(), 3),
        (format!("/spec/affinity/nodeAffinity/{PREFERRED}"), 80),
        (format!("/spec/affinity/podAffinity/{REQUIRED}"), 3),
        (format!("/spec/affinity/podAffinity/{PREFERRED}"), 40),
        (format!("/spec/affinity/podAntiAffinity/{REQUIRED}"), 12),
        (format!("/spec/affinity/podAntiAffinity/{PREFERRED}"), 40),
    ]
}

/// A random pod, some of whose lists are filled from those of `donors`.
fn long_pod(random: &mut Random, donors: &[Value]) -> Value {
    let mut pod = random.pod();
    for (pointer, most) in lists() {
        if random.chance(35) {
            let entries = donors.iter().filter_map(|donor| donor.pointer(&pointer)?.as_array()).flatten();
            let entries: Vec<_> = entries.collect();
            let list = (0..random.rng.usize(1..=most)).map(|_| random.pick(&entries).clone()).collect();
            let mut field = &mut pod;
            for step in pointer.split('/').skip(1) {
                field = if step == "0" { &mut field[0] } else { &mut field[step] };
            }
            *field = Value::Array(list);
        }
    }
    random.prioritised(pod)
}

/// Each feasible node's total score.
fn totals(engine: &mut Engine, pod: &Pod) -> BTreeMap<Str, i64> {
    let ranked = engine.inspect(pod, |filters| {
        let mut sieve = Sieve::new(filters.cycle.state.nodes.live().clone());
        filters.sift(&mut sieve);
        rank(filters.cycle, &sieve.alive)
    });
    ranked.unwrap_or_default().into_iter().map(|node| (node.node, node.total)).collect()
}

/// Why the pod fits nowhere, and whom it would evict.
fn refusal(engine: &mut Engine, pod: &Pod) -> Option<(String, Vec<Str>)> {
    let Verdict::Unschedulable(diagnosis) = engine.preview(pod) else { return None };
    let victims = diagnosis.preemption.iter().flat_map(|choice| &choice.victims);
    let victims = victims.map(|victim| victim.key.name.clone()).collect();
    Some((diagnosis.message, victims))
}

#[test]
fn long_lists_give_the_twins_answers_with_trackers_and_with_an_index() {
    let (mut placed, mut preempted) = (0, 0);
    for seed in 0..25 {
        let mut random = Random::new(seed);
        let mut manifests: Vec<_> = (0..8).map(|_| random.node(true)).collect();
        manifests.extend(["default", "shop"].map(|name| random.namespace(name)));
        let donors: Vec<_> = (0..120).map(|_| random.pod()).collect();
        for at in 0..25 {
            let pod = if at < 3 { long_pod(&mut random, &donors) } else { random.plain_pod() };
            let deleted = random.chance(10).then_some("2025-01-01T00:00:00Z");
            manifests.push(random.running(pod).with(json!({"metadata": {"deletionTimestamp": deleted}})));
        }
        let [mut indexed, mut tracked] = [0, usize::MAX].map(|max_tracked_cost| {
            let tuning = Tuning { max_tracked_cost, ..Tuning::default() };
            engine(json!({}), Options { tuning, ..Options::default() })
        });
        let mut twin = Twin::default();
        for change in manifests.iter().filter_map(try_decode).map(Change::Upsert) {
            twin.apply(&change);
            indexed.apply(change.clone(), Duration::ZERO);
            tracked.apply(change, Duration::ZERO);
        }
        for _ in 0..20 {
            let pod = decode_pod(&long_pod(&mut random, &donors));
            let expected = twin.view(&pod).totals();
            assert_eq!(totals(&mut indexed, &pod), expected, "seed {seed}");
            assert_eq!(totals(&mut tracked, &pod), expected, "seed {seed}");
            let refused = refusal(&mut indexed, &pod);
            assert_eq!(refused, refusal(&mut tracked, &pod), "seed {seed}");
            placed += usize::from(!expected.is_empty());
            preempted += usize::from(refused.is_some_and(|(_, victims)| !victims.is_empty()));
        }
    }
    assert!(placed > 100 && preempted > 20, "{placed} placed, {preempted} preempted");
}

#[test]
fn a_pod_with_thousands_of_terms_leaves_no_trackers_to_tax_later_pods() {
    let mut engine = engine(json!({}), Options::default());
    upsert(&mut engine, &node("free", 4));
    upsert(&mut engine, &node("taken", 64));
    upsert(&mut engine, &pod("web", "1").with(on("taken")));
    let avoiding = |terms: usize| {
        let term = |at| {
            let expression = json!({"key": "app", "operator": "NotIn", "values": [format!("v{at}")]});
            json!({"labelSelector": {"matchExpressions": [expression]}, "topologyKey": HOST})
        };
        let terms: Vec<_> = (0..terms).map(term).collect();
        decode_pod(
            &pod("shy", "1").with(json!({"spec": {"affinity": {"podAntiAffinity": {REQUIRED: terms}}}})),
        )
    };
    for (terms, trackers) in [(3000, 0), (3, 3)] {
        assert!(matches!(engine.preview(&avoiding(terms)), Verdict::Node(node) if node == "free"));
        assert_eq!(engine.state().matches.tracker_count(), trackers);
    }
}

#[test]
fn init_containers_run_beside_the_sidecars_before_them() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let (mut containers, mut running, mut peak) = (Vec::new(), [0; 4], [0; 4]);
        for at in 0..rng.usize(..12) {
            let (amounts, is_sidecar) = ([(); 4].map(|()| rng.i64(-6..6).max(0)), rng.bool());
            for (resource, amount) in amounts.into_iter().enumerate() {
                peak[resource] = peak[resource].max(running[resource] + amount);
                running[resource] += if is_sidecar { amount } else { 0 };
            }
            let named = amounts.iter().enumerate().filter(|(_, amount)| **amount > 0);
            let requests: Value =
                named.map(|(resource, amount)| (format!("x.io/{resource}"), *amount)).collect();
            let policy = is_sidecar.then_some("Always");
            containers.push(json!({"name": format!("i{at}"), "restartPolicy": policy, "resources": {"requests": requests}}));
        }
        let pod = decode_pod(&clean(pod("p", "1").with(json!({"spec": {"initContainers": containers}}))));
        assert_eq!([0, 1, 2, 3].map(|resource| pod.demand.requests.get(&format!("x.io/{resource}"))), peak);
    }
}

fn disks_conflict(a: &Disk, b: &Disk) -> bool {
    let one_writes = !(a.read_only && b.read_only);
    (a.kind, &a.id) == (b.kind, &b.id)
        && match a.kind {
            DiskKind::Ebs => true,
            DiskKind::GcePd | DiskKind::Iscsi => one_writes,
            DiskKind::Rbd => one_writes && a.monitors.iter().any(|monitor| b.monitors.contains(monitor)),
            DiskKind::AzureDisk | DiskKind::Cinder | DiskKind::Portworx => false,
        }
}

#[test]
fn pods_conflict_if_any_two_of_their_disks_do() {
    let mut random = Random::new(1);
    let mut with_disks = |name: &str| {
        let disk = |at| {
            let kinds = [
                ("awsElasticBlockStore", "volumeID"),
                ("gcePersistentDisk", "pdName"),
                ("rbd", "image"),
                ("cinder", "volumeID"),
            ];
            let (kind, id) = random.pick(&kinds);
            let monitors = [random.pick(&["m", "n", "o"]), random.pick(&["m", "p"])];
            let source =
                json!({id: random.pick(&["a", "b"]), "readOnly": random.chance(60), "monitors": monitors});
            json!({"name": format!("v{at}"), kind: source})
        };
        pod(name, "1").with(json!({"spec": {"volumes": (0..3).map(disk).collect::<Vec<_>>()}}))
    };
    let mut conflicts = 0;
    for _ in 0..300 {
        let mut engine = engine(json!({}), Options::default());
        let resident = with_disks("old").with(on("a"));
        upsert(&mut engine, &node("a", 4));
        upsert(&mut engine, &resident);
        let (old, new) = (decode_pod(&resident), decode_pod(&with_disks("new")));
        let expected = new.disks().any(|a| old.disks().any(|b| disks_conflict(a, b)));
        assert_eq!(totals(&mut engine, &new).is_empty(), expected, "{old:?} {new:?}");
        conflicts += usize::from(expected);
    }
    assert!((50..250).contains(&conflicts), "{conflicts}");
}

/// How many reasons the filters give for the first node, and how many sums they keep for each trial on it.
fn work_for_each_node(spec: Value) -> (usize, usize) {
    let mut engine = engine(json!({}), Options::default());
    upsert(&mut engine, &node("a", 4).with(json!({"metadata": {"labels": {ZONE: "z"}}})));
    let pod = decode_pod(&pod("large", "1").with(priority(10)).with(json!({"spec": spec})));
    let work = engine.inspect(&pod, |filters| {
        let reasons = filters.iter().map(|(_, filter)| filter.judge(0, Overlay::default()).len()).sum();
        (reasons, filters.iter().filter_map(|(_, filter)| filter.sums()).sum())
    });
    work.unwrap()
}

#[test]
fn the_work_on_each_node_does_not_grow_with_the_pod() {
    let key = |at: usize| if at.is_multiple_of(2) { HOST.to_owned() } else { format!("k{at}") };
    let term = |at: usize| json!({"labelSelector": {"matchLabels": {"app": format!("a{at}")}}, "topologyKey": key(at)});
    let specs = |length: usize| {
        let list = |entry: &dyn Fn(usize) -> Value| (0..length).map(entry).collect::<Vec<_>>();
        [
            json!({"containers": list(&|at| json!({"resources": {"requests": {format!("x.io/r{at}"): 1}}}))}),
            json!({"topologySpreadConstraints": list(&|at| json!({"maxSkew": 1, "topologyKey": key(at)}))}),
            json!({"affinity": {"podAffinity": {REQUIRED: list(&term)}}}),
            json!({"affinity": {"podAntiAffinity": {REQUIRED: list(&term)}}}),
        ]
    };
    assert_eq!(specs(1000).map(work_for_each_node), specs(100).map(work_for_each_node));
}
