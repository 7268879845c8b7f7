//! Seeded random clusters that change between pods, judged by kube-scheduler and by the engine.
//! `DIFFERENTIAL_PODS` and `DIFFERENTIAL_SEED` make a longer run, or another one, and `DIFFERENTIAL_RELEASE`
//! names a release other than 1.34.3.

mod duel;
mod oracle;

use serde_json::{Value, json};

use crate::support::http::serve_json;
use crate::support::objects::{HOST, Merge, ZONE, config_file, priority};
use crate::support::plane::Plane;
use crate::support::random::{NAMESPACES, Random};
use crate::support::size;
use duel::{Duel, Tally, names};

const PODS_PER_CLUSTER: u64 = 125;

/// The release of the control plane and its kube-scheduler, which the engines are told to follow.
fn version() -> String {
    std::env::var("DIFFERENTIAL_RELEASE").unwrap_or("1.34.3".into())
}

fn plane_with(flags: &[&str]) -> Plane {
    Plane::with(&version(), flags)
}

/// kube-scheduler names the taint in its messages up to 1.34.1.
fn redacts_taints() -> bool {
    !["1.34.0", "1.34.1"].contains(&version().as_str())
}

fn run(
    default_size: u64,
    counted: fn(&Tally) -> u64,
    cluster: impl FnMut(&Plane, u64, &mut Tally) -> Result<(), String>,
) -> Tally {
    run_on(plane_with(&[]), default_size, counted, cluster)
}

/// Runs fresh clusters until `counted` reaches the size of the run.
fn run_on(
    plane: Plane,
    default_size: u64,
    counted: fn(&Tally) -> u64,
    mut cluster: impl FnMut(&Plane, u64, &mut Tally) -> Result<(), String>,
) -> Tally {
    let (mut tally, wanted) = (Tally::default(), size("DIFFERENTIAL_PODS", default_size));
    for seed in size("DIFFERENTIAL_SEED", 1).. {
        cluster(&plane, seed, &mut tally).unwrap_or_else(|difference| panic!("seed {seed}: {difference}"));
        if counted(&tally) >= wanted {
            break;
        }
    }
    println!("{tally:?}");
    assert!(tally.repeated * 10 < tried(&tally), "too many pods needed a second try: {tally:?}");
    tally
}

fn tried(tally: &Tally) -> u64 {
    tally.placed + tally.refused + tally.preempted
}

fn profile(body: Value) -> Value {
    json!({"profiles": [body.with(json!({"schedulerName": "default-scheduler"}))]})
}

fn populate(duel: &mut Duel<'_>, nodes: std::ops::Range<usize>, config: &Value) {
    for _ in 0..duel.random.rng.usize(nodes) {
        let node = duel.random.node(true);
        duel.put(node);
    }
    duel.start_oracle(config);
}

/// Upstream's counts of an image's holders go stale, so nodes with images neither come nor go.
fn churn(duel: &mut Duel<'_>) {
    let (pod, node) = (duel.any("Pod"), duel.any("Node").unwrap());
    let made = match (duel.random.rng.u32(..20), pod) {
        (0..8, Some(pod)) if duel.all("Pod").len() > 25 => return duel.delete(&pod),
        (8, Some(pod)) => return duel.terminate(&pod),
        (9, _) if node["status"]["images"] == json!([]) && duel.all("Node").len() > 3 => {
            return duel.delete(&node);
        }
        (10, _) => duel.random.node(false),
        (11, _) => duel.random.reshape(&node),
        (12, _) => {
            let name = duel.random.pick(&NAMESPACES);
            return duel.relabel(name);
        }
        (13, _) => duel.random.grouping(),
        (14..17, _) => {
            let pod = duel.random.pod();
            duel.random.running(pod)
        }
        _ => return,
    };
    duel.put(made);
}

fn ordinary_cluster(duel: &mut Duel<'_>, config: &Value, pods: u64) -> Result<(), String> {
    populate(duel, 4..24, config);
    for _ in 0..6 {
        let grouping = duel.random.grouping();
        duel.put(grouping);
    }
    (0..pods).try_for_each(|_| {
        churn(duel);
        let pod = duel.random.pod();
        duel.try_pod(&pod, true)
    })
}

#[test]
fn scores_and_messages_match() {
    let config = profile(json!({}));
    let tally = run(500, tried, |plane, seed, tally| {
        ordinary_cluster(&mut Duel::new(plane, seed, &config, tally), &config, PODS_PER_CLUSTER)
    });
    assert!(tally.placed > 100 && tally.refused > 50 && tally.reasons.len() >= 15, "{tally:?}");
}

#[test]
fn random_profiles_match() {
    run(400, tried, |plane, seed, tally| {
        let config = profile(Random::new(seed).profile(""));
        ordinary_cluster(&mut Duel::new(plane, seed, &config, tally), &config, 50)
    });
}

#[test]
fn the_binary_matches_with_an_extender() {
    let extender = serve_json(None, |verb, request| crate::extenders::fickle(verb, &request));
    let url = format!("http://127.0.0.1:{}", extender.port);
    let config = json!({"extenders": [{"urlPrefix": url, "filterVerb": "filter", "prioritizeVerb": "score", "weight": 2, "nodeCacheCapable": true}]});
    let tally = run(200, tried, |plane, seed, tally| {
        let mut duel = Duel::new(plane, seed, &config, tally);
        let file = plane.file("config.json", &config_file(config.clone()));
        let redaction = format!("--redact-taints={}", redacts_taints());
        duel.berth = Some(plane.berth(&[&redaction, &format!("--config={}", file.display())]));
        ordinary_cluster(&mut duel, &config, 100)
    });
    assert!(tally.reasons.contains("bad luck"), "{tally:?}");
}

#[test]
fn a_plugin_that_is_off_by_a_little_is_caught() {
    let (plane, mut tally) = (plane_with(&[]), Tally::default());
    let skewed = json!({"name": "InterPodAffinity", "args": {"hardPodAffinityWeight": 2}});
    let mut duel = Duel::new(&plane, 1, &profile(json!({"pluginConfig": [skewed]})), &mut tally);
    let difference = ordinary_cluster(&mut duel, &profile(json!({})), 400).unwrap_err();
    assert!(difference.starts_with("scores of"), "{difference}");
}

#[test]
fn preemption_matches() {
    let config = profile(
        json!({"pluginConfig": [{"name": "DefaultPreemption", "args": {"minCandidateNodesPercentage": 100}}]}),
    );
    run(
        80,
        |tally| tally.preempted,
        |plane, seed, tally| {
            let mut duel = Duel::new(plane, seed, &config, tally);
            populate(&mut duel, 3..8, &config);
            let crowd = duel.all("Node").len() * 9;
            for _ in 0..PODS_PER_CLUSTER {
                while duel.all("Pod").len() < crowd {
                    let pod =
                        if duel.random.chance(70) { duel.random.plain_pod() } else { duel.random.pod() };
                    let (pod, is_nominee) = (duel.random.prioritised(pod), duel.random.chance(8));
                    // The gate keeps a nominee pending, and so keeps its nomination.
                    let nomination = json!({"spec": {"schedulingGates": [{"name": "example.com/hold"}]}, "status": {"nominatedNodeName": duel.random.any_node()}});
                    let pod = if is_nominee { pod.with(nomination) } else { duel.random.running(pod) };
                    duel.put(pod);
                }
                if duel.random.chance(15) {
                    let budget = duel.random.budget();
                    duel.put(budget);
                }
                let mut pod =
                    if duel.random.chance(40) { duel.random.plain_pod() } else { duel.random.pod() };
                if pod["spec"]["resources"].is_null() && duel.random.chance(60) {
                    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] =
                        duel.random.pick(&["2", "3", "6"]).into();
                }
                let pod = if duel.random.chance(60) {
                    pod.with(priority(100))
                } else {
                    duel.random.prioritised(pod)
                };
                duel.try_pod(&pod, false)?;
                let leaver = duel.any("Pod").unwrap();
                duel.delete(&leaver);
            }
            Ok(())
        },
    );
}

/// kube-scheduler is told to write no claims, since no controller here would answer.
fn claims_match(
    plane: Plane,
    classes: Vec<Value>,
    kind: &str,
    supply: fn(&mut Random) -> Vec<Value>,
    user: fn(&mut Random, &[String]) -> Vec<Value>,
) -> Tally {
    let off = json!({"disabled": [{"name": "*"}]});
    let config = profile(json!({"plugins": {"reserve": off, "preBind": off}}));
    run_on(plane, 250, tried, |plane, seed, tally| {
        let mut duel = Duel::new(plane, seed, &config, tally);
        classes.iter().for_each(|class| duel.put(class.clone()));
        populate(&mut duel, 4..10, &config);
        for round in 0..PODS_PER_CLUSTER {
            let supplies = if round == 0 { 10 } else { usize::from(duel.random.chance(12)) };
            (0..supplies)
                .for_each(|_| supply(&mut duel.random).into_iter().for_each(|object| duel.put(object)));
            let shared = names(&duel.all(kind));
            let mut needs = user(&mut duel.random, &shared);
            let pod = needs.pop().unwrap();
            needs.iter().for_each(|object| duel.put(object.clone()));
            let keeps = kind == "PersistentVolumeClaim" && duel.random.chance(25);
            if let Err(difference) = duel.try_pod(&pod, keeps) {
                let is_supply = |object: &&Value| object["kind"] != "Pod";
                let supplies: Vec<_> = duel.objects.values().filter(is_supply).collect();
                return Err(format!("{difference}\n{}\namong {}", json!(needs), json!(supplies)));
            }
            needs.iter().filter(|_| !keeps).for_each(|object| duel.delete(object));
        }
        Ok(())
    })
}

#[test]
fn volumes_match() {
    let tally = claims_match(
        plane_with(&[]),
        Random::storage_classes(),
        "PersistentVolumeClaim",
        Random::storage_supply,
        Random::pod_with_volumes,
    );
    assert!(tally.placed > 50 && tally.reasons.contains("node(s) exceed max volume count"), "{tally:?}");
}

/// Where several capacities have room, upstream scores by any one of them. So here a node has at most one, which in
/// some clusters is its own and in others its zone's.
fn unambiguous_storage(random: &mut Random) -> Vec<Value> {
    let mut objects = [random.storage_supply(), random.storage_supply(), random.storage_supply()].concat();
    for capacity in objects.iter_mut().filter(|object| object["kind"] == "CSIStorageCapacity") {
        let (key, value) = if random.nodes.len().is_multiple_of(2) {
            (HOST, random.any_node())
        } else {
            (ZONE, random.pick(&["a", "b", "c"]).into())
        };
        capacity["metadata"]["name"] = json!(value);
        capacity["nodeTopology"] = json!({"matchLabels": {key: value}});
    }
    objects
}

#[test]
fn storage_scores_match() {
    let plane =
        plane_with(&["--feature-gates=StorageCapacityScoring=true,NominatedNodeNameForExpectation=true"]);
    let tally = claims_match(
        plane,
        Random::storage_classes(),
        "PersistentVolumeClaim",
        unambiguous_storage,
        Random::pod_with_volumes,
    );
    assert!(tally.scores["VolumeBinding"].len() >= 5, "{tally:?}");
}

#[test]
fn devices_match() {
    let tally = claims_match(
        plane_with(&[]),
        Random::device_classes(),
        "ResourceClaim",
        Random::device_supply,
        Random::pod_with_devices,
    );
    assert!(tally.placed > 50 && tally.reasons.contains("cannot allocate all claims"), "{tally:?}");
}

/// Later releases forbid the slices that this generates, so it always runs against 1.34.3.
#[test]
fn partitions_taints_and_extended_resources_match() {
    let gates = "--feature-gates=DRAPartitionableDevices=true,DRADeviceTaints=true,DRADeviceBindingConditions=true,\
        DRAExtendedResource=true";
    let tally = claims_match(
        Plane::with("1.34.3", &[gates, "--runtime-config=resource.k8s.io/v1alpha3=true"]),
        Random::gated_device_classes(),
        "ResourceClaim",
        Random::gated_device_supply,
        Random::pod_with_gated_devices,
    );
    assert!(tally.placed > 25 && tally.reasons.contains("cannot allocate all claims"), "{tally:?}");
}

#[test]
fn shares_match() {
    let tally = claims_match(
        plane_with(&["--feature-gates=DRAConsumableCapacity=true"]),
        Random::device_classes(),
        "ResourceClaim",
        Random::shared_device_supply,
        Random::pod_with_shares,
    );
    assert!(tally.placed > 25 && tally.reasons.contains("cannot allocate all claims"), "{tally:?}");
}
