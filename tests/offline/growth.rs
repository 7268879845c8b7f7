//! Clusters in which each node has a taint, a volume or a capacity of its own. They take other paths
//! than small clusters do, and must get the same answers, in messages that do not grow with them.

use std::collections::{BTreeMap, BTreeSet};

use kube_berth::engine::{Engine, Options, Verdict};
use kube_berth::plugins::Sieve;
use serde_json::{Value, json};

use crate::support::objects::*;
use crate::{berth, documents};

fn tainted(name: &str, key: &str, value: &str) -> Value {
    node(name, 4).with(json!({"spec": {"taints": [{"key": key, "value": value, "effect": "NoSchedule"}]}}))
}

fn cluster(objects: impl IntoIterator<Item = Value>) -> Engine {
    let mut engine = engine(json!({}), Options::default());
    objects.into_iter().for_each(|object| upsert(&mut engine, &object));
    engine
}

fn refusal(engine: &mut Engine, pod: &Value) -> String {
    match engine.preview(&decode_pod(pod)) {
        Verdict::Unschedulable(diagnosis) => diagnosis.message,
        other => panic!("expected a refusal, and got {other:?}"),
    }
}

fn with_reasons(nodes: usize, reasons: &str) -> String {
    format!(
        "0/{nodes} nodes are available: {reasons}. preemption: 0/{nodes} nodes are available: \
         {nodes} Preemption is not helpful for scheduling."
    )
}

#[test]
fn fifty_taints_are_all_named() {
    let mut engine = cluster((10..60).map(|n| tainted(&format!("n{n}"), "team", &n.to_string())));
    let named: Vec<_> = (10..60).map(|n| format!("1 node(s) had untolerated taint {{team: {n}}}")).collect();
    assert_eq!(refusal(&mut engine, &pod("web", "1")), with_reasons(50, &named.join(", ")));
}

#[test]
fn a_taint_with_a_value_for_each_node_is_named_once() {
    let leaving = (0..300).map(|n| tainted(&format!("n{n}"), "ToBeDeleted", &n.to_string()));
    let mut engine =
        cluster(leaving.chain([tainted("g1", "gpu", "present"), tainted("g2", "gpu", "present")]));
    let reasons = "2 node(s) had untolerated taint {gpu: present}, \
                   300 node(s) had untolerated taint {ToBeDeleted: (various values)}";
    assert_eq!(refusal(&mut engine, &pod("web", "1")), with_reasons(302, reasons));

    let tolerant =
        pod("web", "1").with(json!({"spec": {"tolerations": [{"key": "ToBeDeleted", "value": "77"}]}}));
    assert!(matches!(engine.preview(&decode_pod(&tolerant)), Verdict::Node(node) if node == "n77"));
}

#[test]
fn taints_with_a_key_for_each_node_are_only_counted() {
    let mut engine = cluster((0..300).map(|n| tainted(&format!("n{n}"), &format!("tenant-{n}"), "")));
    assert_eq!(
        refusal(&mut engine, &pod("web", "1")),
        with_reasons(300, "300 node(s) had untolerated taint(s)")
    );
}

#[test]
fn a_report_in_text_stays_short_however_many_things_it_could_list() {
    let mut objects: Vec<_> =
        (0..300).map(|n| tainted(&format!("n{n}"), "ToBeDeleted", &n.to_string())).collect();
    objects.extend((0..300).map(|n| object("example.com/v1", &format!("Kind{n}"), "other")));
    objects
        .push(object("apps/v1", "DaemonSet", "agent").with(json!({"spec": {"template": pod("agent", "1")}})));
    let labels: BTreeMap<_, _> = (0..300).map(|n| (format!("label-{n}"), "x".repeat(60))).collect();
    objects.push(pod("picky", "1").with(json!({"spec": {"nodeSelector": labels}})));
    for (command, most_bytes) in [("simulate", 5_000), ("explain picky", 50_000)] {
        let short = berth(&format!("{command} -f INPUT"), documents(&objects)).stdout;
        assert!(short.contains("... and 280 more; -o wide shows all"), "{short}");
        assert!(short.len() < most_bytes, "{command} wrote {} bytes", short.len());
    }
    let wide = berth("simulate -o wide -f INPUT", documents(&objects)).stdout;
    assert_eq!(wide.matches("DaemonSet default/agent skips 1 node").count(), 300);
}

#[test]
fn a_drain_takes_each_budget_one_pod_at_a_time_until_the_room_runs_out() {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "set", "controller": true});
    let mut objects = vec![node("old", 100), node("new", 50), budget("a", 1), budget("b", 1), budget("c", 0)];
    for name in (10..50).flat_map(|n| [format!("a-{n}"), format!("b-{n}")]).chain(["c-0".into()]) {
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let more = json!({"metadata": {"ownerReferences": [owner]}, "status": ready});
        objects.push(pod(&name, "1").with(on("old")).with(more));
    }
    let report: Value =
        berth("simulate -o json --drain old -f INPUT", documents(&objects)).stdout.parse().unwrap();
    let names = |list: &str| -> Vec<String> {
        report[list].as_array().unwrap().iter().map(|pod| pod["name"].as_str().unwrap().into()).collect()
    };
    // Fifty replacements fit. The next of each app stays Pending, and uses up its budget.
    let in_turn: Vec<_> = (10..36).flat_map(|n| [format!("a-{n}"), format!("b-{n}")]).collect();
    assert_eq!(names("evictions"), in_turn);
    let rest = ["a", "b"].into_iter().flat_map(|app| (36..50).map(move |n| format!("{app}-{n}")));
    assert_eq!(names("blocked"), rest.chain(["c-0".into()]).collect::<Vec<_>>());
}

const NODES: usize = 40;
const VOLUMES: usize = 70;
const CLAIMS: usize = 8;

fn pick<'a>(random: &mut fastrand::Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// A volume, a claim or a capacity. Volumes of the class `zonal` have few affinities, and the others many.
fn random_storage(random: &mut fastrand::Rng) -> Value {
    let class = pick(random, &["local", "local", "zonal", "lvm"]);
    let host = format!("n{}", random.usize(..NODES));
    let size = pick(random, &["1Gi", "2Gi", "3Gi"]);
    let mode = pick(random, &["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOnce", "ReadWriteMany"]);
    let labels = json!({"tier": pick(random, &["a", "a", "a", "b"])});
    let claim = format!("c{}", random.usize(..CLAIMS));
    let volume = format!("v{}", random.usize(..VOLUMES));
    let common = json!({"spec": {"storageClassName": class, "accessModes": [mode]}});
    match random.u8(..10) {
        0..=5 => {
            let mut volume = local_volume(&volume, &host)
                .with(common)
                .with(json!({"metadata": {"labels": labels}, "spec": {"capacity": {"storage": size}}}));
            if class == "zonal" {
                volume["spec"]["nodeAffinity"]["required"] = node_selector(ZONE, pick(random, &["z0", "z1"]));
            }
            if random.u8(..25) == 0 {
                volume["spec"]["claimRef"] = json!({"namespace": "default", "name": claim});
            }
            volume
        }
        6..=7 => {
            let more = match random.u8(..10) {
                0..=2 => json!({"spec": {"selector": {"matchLabels": labels}}}),
                3 => json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": host}}}),
                4 => json!({
                    "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
                    "spec": {"volumeName": volume},
                }),
                _ => json!({}),
            };
            let request = json!({"spec": {"resources": {"requests": {"storage": size}}}});
            volume_claim(&claim, class).with(common).with(request).with(more)
        }
        _ => object("storage.k8s.io/v1", "CSIStorageCapacity", &host).with(
            json!({"storageClassName": "lvm", "capacity": size, "nodeTopology": {"matchLabels": {HOST: host}}}),
        ),
    }
}

/// The nodes that have a volume or the space for a claim, found by reading every object.
fn nodes_that_can_serve(claim: &Value, objects: &BTreeMap<String, Value>) -> BTreeSet<String> {
    let wanted = &claim["spec"];
    let is_enough = |size: &Value| size.as_str() >= wanted["resources"]["requests"]["storage"].as_str();
    let mut nodes = BTreeSet::new();
    for object in objects.values() {
        let spec = &object["spec"];
        if object["storageClassName"] == wanted["storageClassName"] && is_enough(&object["capacity"]) {
            nodes.insert(object["metadata"]["name"].as_str().unwrap().to_owned());
        }
        let suits = object["kind"] == "PersistentVolume"
            && spec["claimRef"].is_null()
            && spec["storageClassName"] == wanted["storageClassName"]
            && spec["accessModes"] == wanted["accessModes"]
            && is_enough(&spec["capacity"]["storage"])
            && (wanted["selector"].is_null()
                || wanted["selector"]["matchLabels"] == object["metadata"]["labels"]);
        for n in (0..NODES).filter(|_| suits) {
            let affinities =
                [node_selector(HOST, &format!("n{n}")), node_selector(ZONE, &format!("z{}", n % 3))];
            if affinities.contains(&spec["nodeAffinity"]["required"]) {
                nodes.insert(format!("n{n}"));
            }
        }
    }
    nodes
}

/// Checks that filtering all nodes at once gives each the reasons that it gets alone, and returns those that pass.
fn feasible_nodes(engine: &mut Engine, claims: &[String]) -> Option<BTreeSet<String>> {
    let volume = |name: &String| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
    let volumes: Vec<_> = claims.iter().map(volume).collect();
    let pod = decode_pod(&pod("db", "1").with(json!({"spec": {"volumes": volumes}})));
    let feasible = engine.inspect(&pod, |filters| {
        let nodes = &filters.cycle.state.nodes;
        let [mut quiet, mut recording] = [Sieve::new, Sieve::recording].map(|new| new(nodes.live().clone()));
        filters.sift(&mut quiet);
        filters.sift(&mut recording);
        let rejections = recording.into_rejections();
        for (slot, node) in nodes.iter() {
            let alone =
                filters.trial(slot).verdict().map(|(_, reasons)| reasons.to_vec()).unwrap_or_default();
            let together = rejections.iter().filter(|rejection| rejection.nodes.contains(slot));
            let together: Vec<_> = together.map(|rejection| rejection.reason.clone()).collect();
            assert_eq!(
                (quiet.alive.contains(slot), &together),
                (alone.is_empty(), &alone),
                "on {}",
                node.name
            );
        }
        quiet.alive.iter().map(|slot| nodes.name(slot).to_string()).collect()
    });
    feasible.ok()
}

#[test]
fn volumes_are_found_alike_whether_they_are_zonal_local_or_provisioned() {
    let mut compared = 0;
    for seed in 0..3 {
        let mut random = fastrand::Rng::with_seed(seed);
        let zoned = |n| json!({"metadata": {"labels": {ZONE: format!("z{}", n % 3)}}});
        let mut engine = cluster(
            (0..NODES).map(|n| node(&format!("n{n}"), 4).with(zoned(n))).chain([
                storage_class("local", "kubernetes.io/no-provisioner"),
                storage_class("zonal", "kubernetes.io/no-provisioner"),
                storage_class("lvm", "lvm.example.com"),
                object("storage.k8s.io/v1", "CSIDriver", "lvm.example.com")
                    .with(json!({"spec": {"storageCapacity": true}})),
            ]),
        );
        let mut objects = BTreeMap::new();
        for _ in 0..500 {
            let object = random_storage(&mut random);
            let name = object["metadata"]["name"].as_str().unwrap().to_owned();
            if random.u8(..10) == 0 {
                remove(&mut engine, &object);
                objects.remove(&name);
            } else {
                upsert(&mut engine, &object);
                objects.insert(name, object);
            }

            let first = random.usize(..CLAIMS);
            let claims: Vec<_> = (0..3).map(|offset| format!("c{}", (first + offset) % CLAIMS)).collect();
            feasible_nodes(&mut engine, &claims[..random.usize(2..=3)]);
            let Some(feasible) = feasible_nodes(&mut engine, &claims[..1]) else { continue };
            let claim = &objects[&claims[0]];
            let is_named = objects.values().any(|object| object["spec"]["claimRef"]["name"] == claims[0]);
            if claim["metadata"]["annotations"].is_null() && !is_named {
                assert_eq!(feasible, nodes_that_can_serve(claim, &objects), "seed {seed}: {claim}");
                compared += 1;
            }
        }
    }
    assert!(compared > 500, "only {compared} claims were compared");
}
