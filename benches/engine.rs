//! The engine alone, on one thread. A pod's time covers its arrival, its attempt and the watch's confirmation.

mod common;
#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use common::{WORKLOADS, header, is_quick, is_wanted, replica, row, service, varied_node};
use kube_berth::engine::{Action, AttemptResult, Engine, Options, Outcome, Placement, Verdict};
use kube_berth::model::*;
use kube_berth::state::State;
use serde_json::{Value, json};
use support::devices::*;
use support::objects::*;
use support::process::{cap_memory, memory_of};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const NOW: Duration = Duration::ZERO;
const APPS: usize = 1000;

fn named(model: &Pod, name: String) -> Pod {
    Pod { uid: name.as_str().into(), key: Key::new(model.key.namespace.clone(), name), ..model.clone() }
}

fn add(engine: &mut Engine, pod: Pod) {
    engine.apply(Change::Upsert(Object::Pod(Arc::new(pod))), NOW);
}

fn cluster(nodes: usize) -> Engine {
    configured_cluster(nodes, json!({}))
}

fn configured_cluster(nodes: usize, configuration: Value) -> Engine {
    let mut engine = engine(configuration, Options::default());
    let models: Vec<Node> =
        (0..90).map(|index| serde_json::from_value(varied_node(index)).unwrap()).collect();
    for (index, model) in (0..nodes).zip(models.iter().cycle()) {
        let name = Str::from(format!("node-{index}"));
        let labels = model.labels.iter().cloned().chain([(HOST.into(), name.clone())]).collect();
        engine.apply(Change::Upsert(Object::Node(Arc::new(Node { name, labels, ..model.clone() }))), NOW);
    }
    engine
}

/// Scatters running replicas, no two of one application on a node.
fn load(engine: &mut Engine, models: &[Arc<Pod>], running: usize) {
    let (nodes, mut rng, mut taken) =
        (engine.state().nodes.len(), fastrand::Rng::with_seed(1), HashSet::new());
    for index in 0..running {
        let app = index % models.len();
        let node =
            std::iter::repeat_with(|| rng.usize(..nodes)).find(|node| taken.insert((app, *node))).unwrap();
        add(engine, named(&models[app], format!("old-{index}")).placed_on(&format!("node-{node}").into()));
    }
}

/// Does at once what the writer and the controllers would.
fn write_claims(engine: &mut Engine, placement: Placement) {
    for (claim, volume) in &placement.volumes.bindings {
        let holder = ClaimRef {
            namespace: claim.key.namespace.clone(),
            name: claim.key.name.clone(),
            uid: claim.uid.clone(),
        };
        let bound = VolumeClaim {
            is_bound: true,
            volume_name: Some(volume.name.clone()),
            ..VolumeClaim::clone(claim)
        };
        engine.conclude(
            Outcome::Written(Object::Volume(Arc::new(Volume {
                claim: Some(holder),
                ..Volume::clone(volume)
            }))),
            NOW,
        );
        engine.conclude(Outcome::Written(Object::VolumeClaim(Arc::new(bound))), NOW);
    }
    for plan in &placement.devices {
        let allocation = plan.allocation.clone();
        engine.conclude(
            Outcome::Written(Object::DeviceClaim(Arc::new(DeviceClaim {
                allocation,
                ..DeviceClaim::clone(&plan.claim)
            }))),
            NOW,
        );
    }
    engine.conclude(Outcome::Prepared { pod: placement.pod, result: Ok(()) }, NOW);
}

/// Pods a second. Snapshots go to a reader twice as often as in production.
fn rate(engine: &mut Engine, pods: Vec<Pod>) -> f64 {
    rate_amid(engine, pods, |_, _| {})
}

/// `disturb` runs before each pod, and its time counts.
fn rate_amid(engine: &mut Engine, pods: Vec<Pod>, disturb: impl Fn(&mut Engine, usize)) -> f64 {
    let (count, (snapshots, received)) = (pods.len(), sync_channel::<State>(1));
    let reader = std::thread::spawn(move || {
        received
            .iter()
            .map(|state| state.pods().values().filter(|record| record.is_assumed()).count())
            .sum::<usize>()
    });
    // So that a profile can tell the timed part from the rest.
    let name_thread = |name| std::fs::write("/proc/thread-self/comm", name).ok();
    name_thread("timed");
    let (start, mut next_snapshot, mut actions) = (Instant::now(), Duration::ZERO, Vec::new());
    for (index, pod) in pods.into_iter().enumerate() {
        if index % 64 == 0 && start.elapsed() >= next_snapshot {
            next_snapshot += Duration::from_millis(500);
            let _ = snapshots.try_send(engine.state().clone());
        }
        disturb(engine, index);
        add(engine, pod);
        // A long search for devices takes several turns.
        while engine.schedule_next(NOW).is_some_and(|attempt| attempt.result == AttemptResult::Undecided) {}
        while let Some(action) = actions.pop().or_else(|| {
            actions.extend(engine.take_actions());
            actions.pop()
        }) {
            match action {
                Action::Bind(placement) => add(engine, placement.pod.placed_on(&placement.node)),
                Action::Prepare(placement) => write_claims(engine, placement),
                // The victims go at once, and the preemptor's second attempt counts towards its time.
                Action::Evict { preemptor, victims, .. } => {
                    engine.conclude(
                        Outcome::Evicted { preemptor, deleted: victims.clone(), spared: Vec::new() },
                        NOW,
                    );
                    for victim in victims {
                        engine.apply(Change::Remove(Kind::Pod, victim.key.clone()), NOW);
                    }
                    engine.schedule_next(NOW);
                }
                _ => {}
            }
        }
    }
    let rate = count as f64 / start.elapsed().as_secs_f64();
    name_thread("engine");
    drop(snapshots);
    assert_eq!(reader.join().unwrap(), 0);
    rate
}

/// Every new pod has a node that admits it, no node is overfilled, and anti-affinity holds.
fn check(engine: &Engine) {
    let state = engine.state();
    assert_eq!(state.placed(), state.pods().len());
    for (slot, node) in state.nodes.iter() {
        let pods: Vec<_> = state.nodes.residents(slot).iter().map(|resident| &resident.pod).collect();
        for pod in pods.iter().filter(|pod| pod.key.name.starts_with("new")) {
            let is_loner = pod.pod_affinity.of_kind(TermKind::AntiAffinity).next().is_some();
            assert!(
                pod.node_affinity.admits(node)
                    && (!is_loner
                        || pods
                            .iter()
                            .filter(|other| (&other.labels, &other.key.namespace)
                                == (&pod.labels, &pod.key.namespace))
                            .count()
                            == 1)
            );
            assert!(pods.iter().map(|pod| pod.demand.requests.cpu).sum::<i64>() <= node.allocatable.cpu);
        }
    }
}

/// A loaded cluster, and the replicas to place on it.
fn backlog(
    workload: &str,
    nodes: usize,
    running: usize,
    count: usize,
    apps: usize,
    edit: fn(Value, usize) -> Value,
) -> (Engine, Vec<Pod>) {
    let mut engine = cluster(nodes);
    let models: Vec<_> =
        (0..apps).map(|app| decode_pod(&edit(replica(workload, app, "model"), app))).collect();
    (0..apps).filter_map(|app| service(workload, app)).for_each(|service| upsert(&mut engine, &service));
    load(&mut engine, &models, running);
    (engine, (0..count).map(|index| named(&models[index % apps], format!("new-{index}"))).collect())
}

fn replicas(
    workload: &str,
    nodes: usize,
    running: usize,
    count: usize,
    apps: usize,
    edit: fn(Value, usize) -> Value,
) -> f64 {
    let (mut engine, pods) = backlog(workload, nodes, running, count, apps, edit);
    let rate = rate(&mut engine, pods);
    check(&engine);
    rate
}

fn mix_amid(disturb: fn(&mut Engine, usize)) -> f64 {
    let (mut engine, pods) = backlog("mix", 5000, 150_000, 50_000, APPS, same);
    let rate = rate_amid(&mut engine, pods, disturb);
    check(&engine);
    rate
}

fn move_a_node_to_another_zone(engine: &mut Engine, index: usize) {
    let node = Node::clone(engine.state().nodes.named(&format!("node-{}", index % 5000)).unwrap());
    let zone = (ZONE.into(), format!("zone-{}", (index + 1) % 3).into());
    let labels = node.labels.iter().cloned().chain([zone]).collect();
    engine.apply(Change::Upsert(Object::Node(Arc::new(Node { labels, ..node }))), NOW);
}

/// Every object arrives again as a fresh copy, halfway through.
fn relist(engine: &mut Engine, index: usize) {
    if index != 25_000 {
        return;
    }
    let state = engine.state().clone();
    let nodes = state.nodes.iter().map(|(_, node)| Object::Node(Arc::new(Node::clone(node))));
    let pods = state.pods().values().map(|record| Object::Pod(Arc::new(Pod::clone(&record.pod))));
    let ends =
        [Kind::Node, Kind::Pod].map(|kind| Change::Retain(kind, state.keys(kind).into_iter().collect()));
    nodes.chain(pods).map(Change::Upsert).chain(ends).for_each(|change| engine.apply(change, NOW));
}

fn same(pod: Value, _: usize) -> Value {
    pod
}

fn own_size(mut pod: Value, app: usize) -> Value {
    pod["spec"]["containers"][0]["resources"]["requests"] =
        json!({"cpu": format!("{}m", 100 + app % 700), "memory": (256 << 20) + app * 4096});
    pod
}

fn own_namespace(pod: Value, app: usize) -> Value {
    let pod: Value = pod.to_string().replace(&format!("\"app{app}\""), "\"web\"").parse().unwrap();
    pod.with(json!({"metadata": {"namespace": format!("team-{app}")}}))
}

fn counts_every_pod(mut pod: Value, _: usize) -> Value {
    for constraint in pod["spec"]["topologySpreadConstraints"].as_array_mut().unwrap() {
        constraint["labelSelector"] = json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]});
    }
    pod
}

fn all_different() -> f64 {
    let mut engine = cluster(5000);
    load(
        &mut engine,
        &(0..APPS).map(|app| decode_pod(&replica("mix", app, "model"))).collect::<Vec<_>>(),
        150_000,
    );
    let pods = (APPS..APPS + 20_000)
        .map(|app| Pod::clone(&decode_pod(&own_size(replica("mix", app, &format!("new-{app}")), app))));
    let rate = rate(&mut engine, pods.collect());
    check(&engine);
    rate
}

/// `rank` is the priority of the pods that arrive at a full cluster.
fn preemption(rank: i32) -> f64 {
    let (mut engine, mut rng) = (cluster(5000), fastrand::Rng::with_seed(1));
    let model = decode_pod(&pod("model", "1"));
    for (name, cpu) in engine
        .state()
        .nodes
        .iter()
        .map(|(_, node)| (node.name.clone(), node.allocatable.cpu))
        .collect::<Vec<_>>()
    {
        for index in 0..30 {
            let demand = Interned::new(model.demand.with_request(CPU, cpu / 30 + [-300, 0, 300][index % 3]));
            let resident = Pod {
                demand,
                priority: rng.i32(0..5),
                start_time: rng.i64(0..1 << 30),
                ..named(&model, format!("old-{name}-{index}"))
            };
            add(&mut engine, resident.placed_on(&name));
        }
    }
    let arrival = |index: usize| Pod {
        priority: rank,
        demand: Interned::new(model.demand.with_request(CPU, 1000 + index as i64 % 5 * 1000)),
        ..named(&model, format!("new-{index}"))
    };
    let rate = rate(&mut engine, (0..2000).map(arrival).collect());
    let pending = engine.state().pods().len() - engine.state().placed();
    assert_eq!(pending, if rank > 0 { 0 } else { 2000 });
    rate
}

/// Places 1,000 replicas of one application in a transaction and rolls them back, several times over.
fn trial_placements(workload: &str) -> f64 {
    const LAPS: usize = 21;
    let (mut engine, _) = backlog(workload, 5000, 150_000, 0, APPS, same);
    let model = decode_pod(&replica(workload, APPS, "model"));
    let pods: Vec<_> = (0..1000).map(|index| Arc::new(named(&model, format!("new-{index}")))).collect();
    pods.iter().for_each(|pod| engine.apply(Change::Upsert(Object::Pod(Arc::clone(pod))), NOW));
    let start = Instant::now();
    for _ in 0..LAPS {
        let mut transaction = engine.transaction(NOW);
        assert!(pods.iter().all(|pod| matches!(transaction.place(pod, None), Verdict::Node(_))));
    }
    let rate = (LAPS * pods.len()) as f64 / start.elapsed().as_secs_f64();
    assert_eq!((engine.state().placed(), engine.take_actions().count()), (150_000, 0));
    rate
}

fn claims(
    release: Release,
    supplies: impl Iterator<Item = Value>,
    claim: fn(&str) -> Value,
    uses: fn(&str) -> Value,
) -> f64 {
    let mut engine = cluster(5000);
    engine.set_features(Features::of(release, &[]).unwrap(), NOW);
    claims_in(engine, supplies, |name, _| (Some(claim(name)), pod(name, "100m").with(uses(name))))
}

/// `user` makes the claim, if any, and the pod that have a name and a number.
fn claims_in(
    mut engine: Engine,
    supplies: impl Iterator<Item = Value>,
    user: impl Fn(&str, usize) -> (Option<Value>, Value),
) -> f64 {
    supplies.for_each(|object| upsert(&mut engine, &object));
    let mut pods = Vec::new();
    for index in 0..15_000 {
        let (claim, pod) = user(&format!("new-{index}"), index);
        claim.iter().for_each(|claim| upsert(&mut engine, claim));
        pods.push(Pod::clone(&decode_pod(&pod)));
    }
    let rate = rate(&mut engine, pods);
    check(&engine);
    rate
}

/// A cluster of 1.37 whose 5,000 nodes each have these slices.
fn gpu_cluster(slices: fn(&str) -> Vec<Value>, user: impl Fn(&str, usize) -> (Option<Value>, Value)) -> f64 {
    gpus_in(cluster(5000), slices, user)
}

fn gpus_in(
    mut engine: Engine,
    slices: fn(&str) -> Vec<Value>,
    user: impl Fn(&str, usize) -> (Option<Value>, Value),
) -> f64 {
    engine.set_features(Features::of(Release::v1(37), &[]).unwrap(), NOW);
    let class = device_class("gpu", "device.driver == 'gpu.example.com'").with(backing_class());
    claims_in(engine, (0..5000).flat_map(|n| slices(&format!("node-{n}"))).chain([class]), user)
}

fn shared_gpus(node: &str) -> Vec<Value> {
    vec![slice(node, (0..8).map(|gpu| shareable(&format!("gpu-{gpu}"), "80Gi")))]
}

fn partitioned_gpus(node: &str) -> Vec<Value> {
    quartered_gpus(node, 8)
}

fn devices_of_1_37() -> [Case; 7] {
    let claiming =
        |name: &str, need| (Some(claim_of(name, [need])), pod(name, "100m").with(uses_device(name)));
    let share = move |name: &str, index: usize| claiming(name, share_of(["10Gi", "20Gi", "40Gi"][index % 3]));
    let part = move |name: &str, index: usize| {
        claiming(
            name,
            selecting(&format!("device.attributes['gpu.example.com'].size == {}", 1 << (index % 3))),
        )
    };
    let plain = |name: &str, _| (None, pod(name, "100m"));
    let packing = || configured_cluster(5000, json!({"profiles": [support::packing::packing_profile()]}));
    [
        case("devices: three sizes of share", Some(20_000.0), move || gpu_cluster(shared_gpus, share)),
        case("devices: three sizes of partition", Some(20_000.0), move || {
            gpu_cluster(partitioned_gpus, part)
        }),
        case("devices: shares, with Fragmentation", None, move || gpus_in(packing(), shared_gpus, share)),
        case("devices: partitions, with Fragmentation", None, move || {
            gpus_in(packing(), partitioned_gpus, part)
        }),
        case("devices: an extended resource", None, || {
            gpu_cluster(|node| vec![gpus(node, 8)], |name, _| (None, gpu_pod(name, 1)))
        }),
        case("devices: no claims, among partitions", None, move || gpu_cluster(partitioned_gpus, plain)),
        case("devices: no claims, and no devices", None, move || gpu_cluster(|_| Vec::new(), plain)),
    ]
}

struct Case {
    name: String,
    target: Option<f64>,
    measure: Box<dyn Fn() -> f64>,
}

fn case(name: impl Into<String>, target: Option<f64>, measure: impl Fn() -> f64 + 'static) -> Case {
    Case { name: name.into(), target, measure: Box::new(measure) }
}

/// Prints and returns the median rate of each wanted case. Cases take turns, since a shared core's pace drifts.
fn report(cases: impl IntoIterator<Item = Case>, rounds: usize) -> Vec<f64> {
    let cases: Vec<_> = cases.into_iter().filter(|case| is_wanted(&case.name)).collect();
    let mut rates = vec![Vec::new(); cases.len()];
    for _ in 0..rounds {
        cases.iter().zip(&mut rates).for_each(|(case, rates)| rates.push((case.measure)()));
    }
    let show = |(case, mut rates): (Case, Vec<f64>)| {
        rates.sort_by(f64::total_cmp);
        let (median, range) = (rates[rounds / 2], format!("{:.0} to {:.0}", rates[0], rates[rounds - 1]));
        let [target, ratio] = case.target.map_or_else(Default::default, |target| {
            [format!("{target:.0}"), format!("{:.2}", median / target)]
        });
        row(&[case.name, format!("{median:.0}"), range, target, ratio]);
        median
    };
    cases.into_iter().zip(rates).map(show).collect()
}

fn a_million_nodes() {
    let place = |count, edit: fn(Value, usize) -> Value| {
        move || replicas("plain", 1_000_000, 1_000_000, count, APPS, edit)
    };
    let replicas = case("a million nodes, a million plain replicas", Some(15_000.0), place(1_000_000, same));
    if !report([replicas], 1).is_empty() {
        let mut peak: [String; 5] = Default::default();
        peak[0] = format!("(peak memory {} MiB)", memory_of("self", "VmHWM") >> 20);
        row(&peak);
    }
    report(
        [case("a million nodes, a size for each application", Some(15_000.0), place(200_000, own_size))],
        1,
    );
}

fn workloads() -> impl Iterator<Item = Case> {
    let of_workload = |workload| {
        case(format!("150,000 running: {workload}"), Some(100_000.0), move || {
            replicas(workload, 5000, 150_000, 50_000, APPS, same)
        })
    };
    let different = case("150,000 running: all different", Some(50_000.0), all_different);
    WORKLOADS.into_iter().map(of_workload).chain([different])
}

fn cliffs() -> [Case; 7] {
    let cliff = |name: &str, workload, count, apps, edit: fn(Value, usize) -> Value| {
        case(format!("cliff: {name}"), None, move || replicas(workload, 5000, 150_000, count, apps, edit))
    };
    [
        cliff("each application its own size", "mix", 50_000, APPS, own_size),
        cliff("more sizes than the cache holds", "mix", 50_000, 5000, own_size),
        cliff("20,000 applications", "mix", 50_000, 20_000, same),
        cliff("5,000 namespaces with the same labels", "anti-affinity", 50_000, 5000, own_namespace),
        cliff("a selector that matches every pod", "spread", 10_000, APPS, counts_every_pod),
        case("cliff: a node relabelled before every pod", None, || mix_amid(move_a_node_to_another_zone)),
        case("cliff: a full relist among 50,000 pods", None, || mix_amid(relist)),
    ]
}

fn preemption_and_claims() -> [Case; 5] {
    let volumes = || {
        (0..20_000)
            .map(|n| local_volume(&format!("disk-{n}"), &format!("node-{}", n % 5000)))
            .chain([storage_class("local", "kubernetes.io/no-provisioner")])
    };
    let devices = || {
        (0..5000)
            .map(|n| gpus(&format!("node-{n}"), 8))
            .chain([device_class("gpu", "device.driver == 'gpu.example.com'")])
    };
    [
        case("preemption on full nodes", Some(10_000.0), || preemption(10)),
        case("preemption impossible: an ordinary failure", None, || preemption(0)),
        case("claims: 20,000 local volumes", Some(2000.0), move || {
            claims(Release::DEFAULT, volumes(), |name| volume_claim(name, "local"), uses_volume)
        }),
        case("claims: 20,000 local volumes, scored as in 1.37", Some(2000.0), move || {
            claims(Release::v1(37), volumes(), |name| volume_claim(name, "local"), uses_volume)
        }),
        case("claims: eight GPUs on each node", Some(2000.0), move || {
            claims(Release::DEFAULT, devices(), device_claim, uses_device)
        }),
    ]
}

/// The target is 1,000 pods in 20 ms.
fn transactions() -> [Case; 3] {
    ["plain", "anti-affinity", "spread"].map(|workload| {
        case(format!("placed and rolled back: {workload}"), Some(50_000.0), move || {
            trial_placements(workload)
        })
    })
}

/// Cost against the size of the cluster, with a chart.
fn scale(rounds: usize) {
    let name = |nodes: usize| format!("scale: the mix on {nodes} nodes");
    let sizes: Vec<_> = [1000, 3000, 10_000, 30_000, 100_000]
        .into_iter()
        .filter(|nodes| (*nodes < 30_000 || !is_quick()) && is_wanted(&name(*nodes)))
        .collect();
    let of_size = |&nodes: &usize| {
        case(name(nodes), (nodes == 100_000).then_some(75_000.0), move || {
            replicas("mix", nodes, nodes * 10, (nodes * 10).min(100_000), APPS, same)
        })
    };
    let costs: Vec<_> = report(sizes.iter().map(of_size), rounds).iter().map(|rate| 1e6 / rate).collect();
    if !sizes.is_empty() {
        println!(
            "\n```mermaid\nxychart-beta\n  x-axis \"Nodes\" {sizes:?}\n  y-axis \"Microseconds a pod\"\n  line {costs:.1?}\n```"
        );
    }
}

fn main() {
    cap_memory(12 << 30);
    header(&["Case", "Pods a second", "Range", "Target", "Ratio"]);
    // First, so that the peak is its own.
    if !is_quick() {
        a_million_nodes();
    }
    let rounds = if is_quick() { 1 } else { 5 };
    report(
        workloads()
            .chain(cliffs())
            .chain(preemption_and_claims())
            .chain(devices_of_1_37())
            .chain(transactions()),
        rounds,
    );
    scale(rounds);
}
