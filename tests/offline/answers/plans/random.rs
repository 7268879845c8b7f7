//! Plans for random clusters, held against `simulate`, against the obvious method and against exhaustive search.
//!
//! `PLANNED_CLUSTERS` makes a longer run. With `--nocapture` it prints the averages.

use std::collections::BTreeMap;

use fastrand::Rng;
use kube_berth::config::Config;
use kube_berth::engine::Options;
use kube_berth::simulate::{Cluster, Inventory, Report, WhatIf};

use super::*;
use crate::support::size;

/// CPUs and GiB.
const SHAPES: [(u32, u32); 3] = [(4, 16), (8, 16), (16, 64)];

/// A cluster, and a price for each of its nodes.
struct Case {
    nodes: Vec<Value>,
    prices: Vec<f64>,
    /// The workloads, their pods and their budgets.
    rest: Vec<Value>,
}

fn random_workload(random: &mut Rng, app: &str, replicas: usize) -> Value {
    let mut workload = deployment(app, replicas, random.choice(["500m", "1", "1500m", "2", "3"]).unwrap());
    let memory = random.choice(["1Gi", "2Gi", "4Gi", "8Gi"]).unwrap();
    workload["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["memory"] = memory.into();
    let spread = json!({"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": app}}});
    match random.u8(..8) {
        0 => workload.with(one_per(HOST, app)),
        1 => workload.with(pod_spec(json!({"topologySpreadConstraints": [spread]}))),
        2 => workload.with(pod_spec(json!({"nodeSelector": {ZONE: "z0"}}))),
        _ => workload,
    }
}

fn inventory(objects: &[Value]) -> Inventory {
    let mut inventory = Inventory::new("default");
    inventory
        .read("input", json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string().as_bytes())
        .unwrap();
    inventory
}

fn simulate(inventory: &Inventory, changes: &[WhatIf], seed: u64) -> Report {
    let options = Options { seed, ..Options::default() };
    let cluster = Cluster::new(inventory.clone(), Config::named("kube-berth").unwrap(), options).unwrap();
    cluster.simulate(changes, &|_, _| {}).unwrap()
}

fn is_clean(report: &Report) -> bool {
    let summary = &report.summary;
    summary.pending + summary.lost + summary.missing + summary.blocked == 0
}

fn passes(inventory: &Inventory, changes: &[WhatIf]) -> bool {
    (0..5).all(|seed| is_clean(&simulate(inventory, changes, seed)))
}

fn drains<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<WhatIf> {
    names.into_iter().map(|name| WhatIf::Drain(name.parse().unwrap())).collect()
}

impl Case {
    /// The scheduler has placed about so many pods for each node, and none is Pending.
    fn new(random: &mut Rng, count: usize, pods_per_node: usize) -> Self {
        let rates = SHAPES.map(|_| f64::from(random.u8(7..14)) / 8.0);
        let (mut nodes, mut prices, mut rest) = (Vec::new(), Vec::new(), Vec::new());
        for n in 0..count {
            let shape = if n < SHAPES.len() { n } else { random.usize(..SHAPES.len()) };
            let (cpu, memory) = SHAPES[shape];
            let allocatable = json!({"status": {"allocatable": {"memory": format!("{memory}Gi")}}});
            nodes.push(zoned(&format!("n{n}"), &format!("z{}", n % 2), cpu).with(allocatable));
            prices.push(f64::from(cpu) * rates[shape]);
        }
        let apps = 0..count * pods_per_node / 3;
        let workloads: Vec<_> = apps
            .map(|app| {
                let replicas = random.usize(2..5);
                random_workload(random, &format!("app{app}"), replicas)
            })
            .chain([daemon_set("250m")])
            .collect();
        let placed = simulate(&inventory(&[&nodes[..], &workloads].concat()), &[], random.u64(..));
        for workload in workloads {
            let own = placed.pods.iter().filter(|pod| pod.owner.as_ref().unwrap().name == name(&workload));
            let hosts: Vec<_> = own.filter_map(|pod| pod.node.as_deref()).collect();
            if workload["kind"] == "DaemonSet" {
                rest.extend(if hosts.len() == count { running(&workload, &hosts) } else { Vec::new() });
                continue;
            }
            if random.u8(..4) == 0 {
                let allowed = usize::from(random.u8(..6) > 0);
                rest.push(guard(name(&workload), name(&workload), json!({"maxUnavailable": allowed})));
            }
            rest.extend(running(&workload.with(json!({"spec": {"replicas": hosts.len()}})), &hosts));
        }
        Self { nodes, prices, rest }
    }

    fn objects(&self) -> Vec<Value> {
        [&self.nodes[..], &self.rest].concat()
    }

    fn plan(&self, command: &str) -> Value {
        let prices = self
            .nodes
            .iter()
            .zip(&self.prices)
            .map(|(node, price)| format!(" --price {}:{price}", name(node)));
        plan(&format!("{command}{}", String::from_iter(prices)), &self.objects())
    }

    fn price_of(&self, node: &str) -> f64 {
        self.prices[node[1..].parse::<usize>().unwrap()]
    }

    fn total(&self, nodes: &[&str]) -> f64 {
        nodes.iter().map(|node| self.price_of(node)).sum()
    }

    /// What is saved by trying the emptiest node first, and draining each that can go too.
    fn saving_one_by_one(&self, inventory: &Inventory) -> f64 {
        let mut nodes = simulate(inventory, &[], 0).nodes;
        nodes.sort_by_key(|node| {
            // The DaemonSet's pod would not have to move.
            ((node.cpu.requested - 250) * 1000 / node.cpu.allocatable)
                .max(node.memory.requested * 1000 / node.memory.allocatable)
        });
        let mut gone = Vec::new();
        for node in &nodes {
            gone.push(node.name.as_str());
            if !passes(inventory, &drains(gone.clone())) {
                gone.pop();
            }
        }
        self.total(&gone)
    }

    /// The most that any set saves. One that leaves too few CPUs need not be played.
    fn best_saving(&self, inventory: &Inventory) -> f64 {
        let nodes = simulate(inventory, &[], 0).nodes;
        let spare: i64 = nodes.iter().map(|node| node.cpu.allocatable - node.cpu.requested).sum();
        let mut sets = Vec::new();
        for mask in 0..1 << nodes.len() {
            let chosen =
                || nodes.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1).map(|(_, node)| node);
            if chosen().map(|node| node.cpu.allocatable - 250).sum::<i64>() <= spare {
                sets.push(chosen().map(|node| node.name.as_str()).collect::<Vec<_>>());
            }
        }
        sets.sort_by(|a, b| self.total(b).total_cmp(&self.total(a)));
        self.total(&sets.into_iter().find(|set| passes(inventory, &drains(set.clone()))).unwrap())
    }

    /// The least that a mix of copies costs, among those that cost less than `limit` and use at most so many `kinds`.
    fn cheapest_mix(&self, inventory: &Inventory, limit: f64, kinds: usize) -> Option<f64> {
        let mut mixes = vec![(0.0, Vec::new())];
        for (node, price) in self.nodes.iter().zip(&self.prices) {
            for (cost, changes) in mixes.clone().into_iter().filter(|(_, changes)| changes.len() < kinds) {
                for count in (1..).take_while(|count| cost + price * f64::from(*count) < limit) {
                    let more = WhatIf::add_nodes(&format!("{}:{count}", name(node))).unwrap();
                    mixes.push((cost + price * f64::from(count), [&changes[..], &[more]].concat()));
                }
            }
        }
        mixes.retain(|(cost, _)| *cost < limit);
        mixes.sort_by(|a, b| a.0.total_cmp(&b.0));
        mixes.into_iter().find(|(_, changes)| passes(inventory, changes)).map(|(cost, _)| cost)
    }
}

fn mean(numbers: &[f64]) -> f64 {
    numbers.iter().sum::<f64>() / numbers.len() as f64
}

#[test]
fn shrink_passes_beats_one_by_one_and_is_close_to_the_best() {
    let (mut savings, mut plain_savings, mut shares_of_best) = (Vec::new(), Vec::new(), Vec::new());
    for seed in 0..size("PLANNED_CLUSTERS", 5) {
        let mut random = Rng::with_seed(seed);
        // One cluster in eight is too large for the plan, or for this test, to try every set.
        let count = if seed % 8 == 7 { random.usize(17..25) } else { random.usize(5..8) };
        let case = Case::new(&mut random, count, 2);
        let (shrunk, inventory) = (case.plan("shrink"), inventory(&case.objects()));
        let removed = strings(&shrunk["remove"]);
        assert!(passes(&inventory, &drains(removed.clone())), "seed {seed}");
        assert_eq!(removed.len() + shrunk["keep"].as_array().unwrap().len(), count);
        let (saving, plain) = (case.total(&removed), case.saving_one_by_one(&inventory));
        assert!(saving >= plain && shrunk["saving"] == saving, "seed {seed}: {saving} against {plain}");
        savings.push(saving);
        plain_savings.push(plain);
        if count < 8 {
            let best = case.best_saving(&inventory);
            assert!(
                shrunk["lowerBound"].as_f64().unwrap() <= shrunk["costBefore"].as_f64().unwrap() - best,
                "seed {seed}"
            );
            shares_of_best.push(if best > 0.0 { saving / best } else { 1.0 });
        }
    }
    let [saving, plain, share] = [savings, plain_savings, shares_of_best].map(|numbers| mean(&numbers));
    println!("shrink saves {saving:.2}, one by one {plain:.2}, and on small clusters {share:.3} of the best");
    assert!(saving > plain && share >= 0.95);
}

#[test]
fn grow_passes_beats_any_single_type_and_is_close_to_the_best() {
    let mut ratios = Vec::new();
    for seed in 0..size("PLANNED_CLUSTERS", 5) {
        let mut random = Rng::with_seed(seed);
        let mut case = Case::new(&mut random, 3, 4);
        for app in 0..3 {
            let replicas = random.usize(3..7);
            case.rest.push(random_workload(&mut random, &format!("new{app}"), replicas));
        }
        let (grown, inventory) = (case.plan("grow"), inventory(&case.objects()));
        let (mut changes, mut cost) = (Vec::new(), 0.0);
        for new in grown["add"].as_array().unwrap() {
            changes.push(WhatIf::add_nodes(&format!("{}:{}", text(&new["like"]), new["count"])).unwrap());
            cost += case.price_of(text(&new["like"])) * new["count"].as_f64().unwrap();
        }
        assert!(passes(&inventory, &changes) && grown["cost"] == cost, "seed {seed}: {grown:#}");
        assert_eq!(case.cheapest_mix(&inventory, cost, 1), None, "seed {seed}");
        let best = case.cheapest_mix(&inventory, cost, usize::MAX).unwrap_or(cost);
        assert!(grown["lowerBound"].as_f64().unwrap() <= best, "seed {seed}");
        ratios.push(if best > 0.0 { cost / best } else { 1.0 });
    }
    println!("grow costs {:.3} of the best", mean(&ratios));
    assert!(mean(&ratios) <= 1.05);
}

/// Puts each pod that is named on its new node, with the label that its ReplicaSet gives a new pod.
fn move_pods(objects: &mut [Value], places: &BTreeMap<String, String>) {
    for object in objects.iter_mut().filter(|object| object["kind"] == "Pod") {
        if let Some(node) = places.get(name(object)) {
            object["spec"]["nodeName"] = node.as_str().into();
            object["metadata"]["labels"]["pod-template-hash"] = "v1".into();
        }
    }
}

#[test]
fn the_moves_of_room_let_the_pod_in() {
    let mut planned = 0;
    for seed in 0..size("PLANNED_CLUSTERS", 5) * 2 {
        let mut objects = Case::new(&mut Rng::with_seed(seed), 6, 3).objects();
        let nodes = simulate(&inventory(&objects), &[], 0).nodes;
        let most_free = nodes.iter().map(|node| node.cpu.allocatable - node.cpu.requested).max().unwrap();
        objects.push(stored(pod("big", &format!("{}m", most_free + 1000))));
        let room = plan("room big", &objects);
        if room["complete"] == false {
            continue;
        }
        // Without their nodes, and with the cordon in place, the pods that move are placed again by `simulate`.
        let moved = column(&room["moves"], "name");
        let mut evicted = objects[..objects.len() - 1].to_vec();
        evicted
            .iter_mut()
            .filter(|object| moved.contains(&name(object)))
            .for_each(|pod| pod["spec"]["nodeName"] = Value::Null);
        let cordon = [WhatIf::Cordon(text(&room["nodes"][0]).parse().unwrap())];
        for round in 0..5 {
            let report = simulate(&inventory(&evicted), &cordon, round);
            assert!(is_clean(&report) && report.pods.len() == moved.len(), "seed {seed}");
            let places =
                report.pods.iter().map(|pod| (pod.name.to_string(), pod.node.as_deref().unwrap().into()));
            move_pods(&mut objects, &places.collect());
            assert!(is_clean(&simulate(&inventory(&objects), &[], round)), "seed {seed}");
        }
        planned += 1;
    }
    assert!(planned >= 3, "only {planned} clusters had a plan");
}

#[test]
fn each_step_of_upgrade_passes_where_the_last_left_the_pods() {
    for seed in 0..size("PLANNED_CLUSTERS", 5) {
        let case = Case::new(&mut Rng::with_seed(seed), 6, 4);
        let mut objects = case.objects();
        let upgrade = plan(&format!("upgrade {ZONE}"), &objects);
        let (mut added, mut drained) = (0, 0);
        for step in upgrade["steps"].as_array().unwrap() {
            for new in step["add"].as_array().unwrap() {
                let model = case.nodes.iter().find(|node| node["metadata"]["name"] == new["like"]).unwrap();
                for _ in 0..new["count"].as_u64().unwrap() {
                    added += 1;
                    let name = format!("new-node-{added}");
                    objects.push(
                        model.clone().with(json!({"metadata": {"name": name, "labels": {HOST: name}}})),
                    );
                }
            }
            assert!(added <= drained + upgrade["spare"].as_u64().unwrap() as usize, "seed {seed}");
            // The DaemonSet's pods for the new nodes are made afresh by each run, and come before the drain.
            let batch = strings(&step["drain"]);
            let report = simulate(&inventory(&objects), &drains(batch.clone()), 0);
            assert!(is_clean(&report), "seed {seed}: {step}");
            let places = report
                .evictions
                .iter()
                .map(|gone| (gone.name.to_string(), gone.replacement_node.as_deref().unwrap().into()));
            move_pods(&mut objects, &places.collect());
            objects.retain(|object| {
                !batch.contains(&name(object)) && !batch.contains(&text(&object["spec"]["nodeName"]))
            });
            drained += batch.len();
        }
        assert_eq!(
            (added, drained + upgrade["obstacles"].as_array().unwrap().len()),
            (drained, 6),
            "seed {seed}"
        );
    }
}
