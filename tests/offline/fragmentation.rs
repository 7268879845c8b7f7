//! The Fragmentation plugin's choice of node and of device.

use std::time::Duration;

use kube_berth::engine::{Engine, Transaction, Verdict, rank};
use kube_berth::model::Str;
use kube_berth::plugins::{Plugin, Sieve};
use serde_json::{Value, json};

use crate::support::devices::*;
use crate::support::objects::*;
use crate::support::packing::{Placed, claiming, gpu_cluster, offer, packing_profile};
use crate::support::size;

fn packing(objects: impl IntoIterator<Item = Value>) -> Engine {
    gpu_cluster(&packing_profile(), 0, objects)
}

fn shared_node(name: &str, cpu: u32, gpus: usize) -> [Value; 2] {
    [node(name, cpu), slice(name, (0..gpus).map(|gpu| shareable(&format!("gpu-{gpu}"), "100Gi")))]
}

fn listing_node(name: &str, cpu: u32, gpus: usize) -> Value {
    node(name, cpu).with(json!({"status": {"allocatable": {GPU_RESOURCE: gpus.to_string()}}}))
}

fn partitioned_node(name: &str, gpus: usize) -> Vec<Value> {
    [node(name, 64)].into_iter().chain(quartered_gpus(name, gpus)).collect()
}

fn percent(share: u32) -> Value {
    share_of(&format!("{share}Gi"))
}

fn quarters(count: usize) -> Value {
    selecting(&format!("device.attributes['{DRIVER}'].size == {count}"))
}

/// Stores a running pod whose claim holds a device, or a share of it.
fn running(engine: &mut Engine, node: &str, device: &str, share: Option<u32>) {
    let name = format!("old-{}", engine.state().placed());
    let mut result = json!({"request": "r0", "driver": DRIVER, "pool": node, "device": device});
    if let Some(share) = share {
        result = result.with(json!({"shareID": name, "consumedCapacity": {"memory": format!("{share}Gi")}}));
    }
    let status = json!({"status": {"allocation": {"devices": {"results": [result]}}}});
    upsert(engine, &claim_of(&name, [json!({})]).with(status));
    upsert(engine, &pod(&name, "1").with(uses_device(&name)).with(on(node)));
}

fn place(engine: &mut Engine, needs: impl IntoIterator<Item = Value>) -> Placed {
    let name = format!("new-{}", engine.state().placed());
    offer(engine, &claiming(&name, "1", needs)).expect("the pod fits")
}

#[test]
fn a_share_goes_to_the_device_that_it_completes_and_only_with_the_plugin() {
    for (profile, expected) in [(packing_profile(), "gpu-2"), (json!({}), "gpu-0")] {
        let mut engine = gpu_cluster(&profile, 0, shared_node("a", 64, 3));
        running(&mut engine, "a", "gpu-1", Some(50));
        running(&mut engine, "a", "gpu-2", Some(70));
        assert_eq!(place(&mut engine, [percent(30)]).devices, [expected]);
    }
}

#[test]
fn the_running_mix_decides_which_remainder_is_worth_keeping() {
    // A fifth can come from 50, which is the tighter fit, or from 60. What is left must suit the pods that are common.
    for (common, expected) in [(30, "a"), (40, "b")] {
        let mut engine =
            packing([shared_node("a", 64, 1), shared_node("b", 64, 1), shared_node("full", 64, 30)].concat());
        running(&mut engine, "a", "gpu-0", Some(50));
        running(&mut engine, "b", "gpu-0", Some(40));
        upsert(&mut engine, &node("full", 64).with(json!({"spec": {"unschedulable": true}})));
        for gpu in (0..30).map(|gpu| format!("gpu-{gpu}")) {
            (0..2).for_each(|_| running(&mut engine, "full", &gpu, Some(common)));
        }
        assert_eq!(place(&mut engine, [percent(20)]).node, expected, "among shares of {common}");
    }
}

#[test]
fn a_partition_goes_beside_others_and_leaves_the_largest_free() {
    let mut engine = packing([partitioned_node("a", 2), partitioned_node("b", 2)].concat());
    running(&mut engine, "b", "gpu-1-3-4", None);
    let placed = place(&mut engine, [quarters(1)]);
    assert_eq!(placed, Placed { node: "b".into(), devices: vec!["gpu-1-2-3".into()] });
    assert_eq!(place(&mut engine, [quarters(2)]).devices, ["gpu-1-0-2"]);
}

#[test]
fn a_claim_that_accepts_any_partition_gets_the_same_size_as_without_the_plugin() {
    let mut engine = packing(partitioned_node("a", 2));
    running(&mut engine, "a", "gpu-1-3-4", None);
    assert_eq!(place(&mut engine, [json!({})]).devices, ["gpu-0-0-4"]);
}

#[test]
fn moving_a_share_respects_selectors_counts_and_constraints() {
    let on_board =
        |name, board: u32| shareable(name, "100Gi").with(json!({"attributes": {"board": {"int": board}}}));
    let cluster = || {
        let devices =
            [on_board("gpu-0", 0), on_board("gpu-1", 0), on_board("gpu-2", 1), shareable("odd", "100Gi")];
        let mut engine = packing([node("a", 64), slice("a", devices)]);
        running(&mut engine, "a", "gpu-2", Some(50));
        running(&mut engine, "a", "odd", Some(10));
        engine
    };
    // The selector fails on `odd`, which the plain search never reaches.
    let first_board = percent(25).with(selecting(&format!("device.attributes['{DRIVER}'].board == 0")));
    assert_eq!(place(&mut cluster(), [first_board]).devices, ["gpu-0"]);

    let devices = place(&mut cluster(), [percent(25).with(json!({"count": 2}))]).devices;
    assert!(devices.len() == 2 && devices[0] != devices[1], "{devices:?}");

    let mut objects = claiming("pair", "1", [percent(50), percent(100)]);
    objects[0]["spec"]["devices"]["constraints"] = json!([{"matchAttribute": format!("{DRIVER}/board")}]);
    assert_eq!(offer(&mut cluster(), &objects).unwrap().devices, ["gpu-0", "gpu-1"]);
}

#[test]
fn single_gpus_fill_one_node_and_leave_the_others_whole_in_every_form() {
    type Form = (fn(&str) -> Vec<Value>, fn(&str, u32) -> Vec<Value>);
    let published = |name: &str| vec![node(name, 64), gpus(name, 4)];
    let by_resource = |name: &str, count| vec![gpu_pod(name, count)];
    let forms: [Form; 3] = [
        (|name| vec![listing_node(name, 64, 4)], by_resource),
        (published, by_resource),
        (published, |name, count| claiming(name, "1m", [json!({"count": count})])),
    ];
    for (index, (gpu_node, user)) in forms.into_iter().enumerate() {
        let large_pods_placed = |profile: &Value| {
            let mut engine = gpu_cluster(profile, 0, ["a", "b", "c"].into_iter().flat_map(gpu_node));
            for at in 0..4 {
                let mut objects = user(&format!("small-{at}"), 1);
                objects.last_mut().unwrap()["spec"]["containers"][0]["resources"]["requests"]["cpu"] =
                    "8".into();
                offer(&mut engine, &objects).unwrap();
            }
            (0..3).filter_map(|at| offer(&mut engine, &user(&format!("large-{at}"), 4))).count()
        };
        assert_eq!(
            [large_pods_placed(&packing_profile()), large_pods_placed(&json!({}))],
            [2, 0],
            "form {index}"
        );
    }
}

#[test]
fn a_pod_without_gpus_leaves_the_cpu_that_free_gpus_need() {
    let mut trainer = gpu_pod("trainer", 1).with(on("busy"));
    trainer["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "8".into();
    let objects = [listing_node("idle", 64, 8), listing_node("busy", 32, 1), trainer];
    for (profile, expected) in [(packing_profile(), "busy"), (json!({}), "idle")] {
        let mut engine = gpu_cluster(&profile, 0, objects.clone());
        assert_eq!(offer(&mut engine, &[pod("web", "16")]).unwrap().node, expected);
    }
}

#[test]
fn other_extended_resources_are_not_taken_for_gpus() {
    let nodes =
        ["a", "b"].map(|name| node(name, 8).with(json!({"status": {"allocatable": {"rdma/hca": "4"}}})));
    let mut engine = packing(nodes);
    let [first, second] = ["first", "second"].map(|name| {
        let mut pod = pod(name, "2");
        pod["spec"]["containers"][0]["resources"]["requests"]["rdma/hca"] = "1".into();
        offer(&mut engine, &[pod]).unwrap().node
    });
    assert_ne!(first, second);
}

fn fragmentation_scores(engine: &mut Engine, pod: &Value) -> Vec<(Str, Option<i64>)> {
    scores_within(&mut engine.transaction(Duration::ZERO), pod)
}

fn scores_within(transaction: &mut Transaction<'_>, pod: &Value) -> Vec<(Str, Option<i64>)> {
    let ranked = transaction.inspect(&decode_pod(pod), |filters| {
        let mut sieve = Sieve::new(filters.cycle.state.nodes.live().clone());
        filters.sift(&mut sieve);
        rank(filters.cycle, &sieve.alive)
    });
    let own =
        |scores: &[(Plugin, i64)]| scores.iter().find(|it| it.0 == Plugin::Fragmentation).map(|it| it.1);
    ranked.unwrap().into_iter().map(|ranked| (ranked.node, own(&ranked.scores))).collect()
}

#[test]
fn a_plan_sees_its_own_steps_and_leaves_no_trace_when_it_is_dropped() {
    // A long plan also rewinds the logs from which the plugin repairs what it knows.
    for length in [1, 100] {
        let mut engine = packing((0..8).flat_map(|at| shared_node(&format!("node-{at}"), 64, 8)));
        running(&mut engine, "node-0", "gpu-0", Some(50));
        let mut pods = Vec::new();
        for at in 0..=length {
            let mut objects = claiming(&format!("member-{at}"), "1", [percent([50, 50, 30, 60][at % 4])]);
            pods.extend(objects.pop());
            upsert(&mut engine, &objects[0]);
        }
        let probe = pods.remove(0);
        let before = fragmentation_scores(&mut engine, &probe);
        let mut transaction = engine.transaction(Duration::ZERO);
        for pod in &pods {
            assert!(matches!(transaction.place(&decode_pod(pod), None), Verdict::Node(_)));
        }
        assert_ne!(scores_within(&mut transaction, &probe), before);
        drop(transaction);
        assert_eq!(fragmentation_scores(&mut engine, &probe), before);

        let (mut transaction, preemptor) = (engine.transaction(Duration::ZERO), decode_pod(&probe));
        assert!(transaction.evict(&decode_pod(&pod("old-0", "1")).key, &preemptor));
        // The victim was the only pod of its size, so no such pod is expected any more.
        assert_ne!(scores_within(&mut transaction, &probe), before);
        drop(transaction);
        assert_eq!(fragmentation_scores(&mut engine, &probe), before);
    }
}

#[test]
fn a_change_to_a_pool_of_very_many_slices_is_noticed() {
    // The state does not list the nodes of such a pool, but says that any node may have changed.
    let part_of_pool = |at: usize, gpus: usize| {
        let devices = (0..gpus).map(|gpu| shareable(&format!("gpu-{at}-{gpu}"), "100Gi"));
        slice(&format!("node-{at:02}"), devices)
            .with(json!({"spec": {"pool": {"name": "all", "resourceSliceCount": 70}}}))
    };
    let mut engine =
        packing((0..70).flat_map(|at| [node(&format!("node-{at:02}"), 64), part_of_pool(at, 1)]));
    let objects = claiming("probe", "1", [percent(100)]);
    upsert(&mut engine, &objects[0]);
    let before = fragmentation_scores(&mut engine, &objects[1]);
    upsert(&mut engine, &part_of_pool(69, 8));
    let after = fragmentation_scores(&mut engine, &objects[1]);
    assert_ne!(after, before);
    assert_eq!(after, fragmentation_scores(&mut engine.fork(), &objects[1]));
}

fn random_user(random: &mut fastrand::Rng, name: &str) -> Vec<Value> {
    let cpu = random.u32(0..6).to_string();
    match random.u32(0..6) {
        0 => vec![pod(name, &cpu)],
        1 => vec![gpu_pod(name, random.u32(1..3))],
        2 => {
            let size = format!("device.attributes['{DRIVER}'].?size.orValue(0) == {}", 1 << random.u32(0..3));
            claiming(name, &cpu, vec![selecting(&size); random.usize(1..3)])
        }
        _ => claiming(name, &cpu, (0..random.u32(1..3)).map(|_| percent(10 * random.u32(2..9)))),
    }
}

#[test]
fn scores_and_devices_after_any_changes_are_those_of_an_engine_that_starts_afresh() {
    let (seeds, mut opinions) = (size("PACKING_SEEDS", 10), 0);
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let supplies = [
            shared_node("a", 16, 4).to_vec(),
            shared_node("b", 32, 2).to_vec(),
            partitioned_node("c", 2),
            vec![listing_node("d", 16, 4)],
            vec![node("e", 16)],
        ];
        let (mut engine, mut users) = (packing(supplies.concat()), Vec::new());
        for step in 0..40 {
            match random.u32(0..8) {
                0 | 1 if !users.is_empty() => {
                    let objects: Vec<Value> = users.swap_remove(random.usize(..users.len()));
                    objects.iter().for_each(|object| remove(&mut engine, object));
                }
                2 => remove(&mut engine, random.choice(supplies.concat()).as_ref().unwrap()),
                3 => supplies.concat().iter().for_each(|object| upsert(&mut engine, object)),
                _ => {}
            }
            let objects = random_user(&mut random, &format!("pod-{step}"));
            let (user, claims) = objects.split_last().unwrap();
            claims.iter().for_each(|claim| upsert(&mut engine, claim));
            let mut fresh = engine.fork();
            let scores = fragmentation_scores(&mut engine, user);
            assert_eq!(scores, fragmentation_scores(&mut fresh, user), "seed {seed}, step {step}");
            opinions += u64::from(scores.iter().any(|(_, score)| *score != scores[0].1));
            let Some(placed) = offer(&mut engine, &objects) else { continue };
            let pinned = user.clone().with(json!({"spec": {"nodeSelector": {HOST: placed.node}}}));
            assert_eq!(offer(&mut fresh, &[pinned]), Some(placed), "seed {seed}, step {step}");
            users.push(objects);
        }
    }
    assert!(opinions > 5 * seeds, "the plugin told nodes apart only {opinions} times");
}

#[test]
fn a_soft_spread_with_a_small_lead_gives_way() {
    let replicas = (0..9).map(|at| pod(&format!("web-{at}"), "1m").with(on(["a", "b"][at % 2])));
    let nodes = [listing_node("a", 64, 8), listing_node("b", 64, 8), gpu_pod("trainer", 1).with(on("a"))];
    let mut engine = packing(nodes.into_iter().chain(replicas));
    let selector = json!({"matchLabels": {"app": "web"}});
    let spread = json!({"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector});
    let web = gpu_pod("web-9", 1).with(json!({"spec": {"topologySpreadConstraints": [spread]}}));
    assert_eq!(offer(&mut engine, &[web]).unwrap().node, "a");
}
