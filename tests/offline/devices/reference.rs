//! Holds the allocator, with its pruning, its ledgers and its cached verdicts, to one that has none of them.

use std::collections::BTreeMap;

use fastrand::Rng;
use kube_berth::engine::Outcome;
use kube_berth::plugins::Sieve;

use super::*;
use crate::support::devices::*;
use crate::support::objects::{Merge, ZONE, device_claim, node_selector, remove};
use crate::support::packing::{gpu_cluster, packing_profile};
use crate::support::size;

const NODES: [&str; 4] = ["a", "b", "c", "d"];
/// What each of a pool's two counter sets holds.
const COUNTER: u32 = 4;

#[derive(Clone, Copy)]
struct Gpu {
    model: u32,
    numa: u32,
    memory: u32,
    is_shareable: bool,
    is_tainted: bool,
    /// Which set it draws on, and how much.
    draw: Option<(u32, u32)>,
}

struct Pool {
    /// The nodes that reach it: one, the first two, or all.
    nodes: &'static [&'static str],
    gpus: Vec<Gpu>,
}

#[derive(Clone, Copy)]
struct Need {
    model: Option<u32>,
    /// `None` means all.
    count: Option<usize>,
    memory: Option<u32>,
    is_tolerant: bool,
}

struct Claim {
    /// Each request's alternatives.
    requests: Vec<Vec<Need>>,
    constraint: Option<&'static str>,
}

/// A device or a share that is held, or has been chosen.
#[derive(Clone, Debug, PartialEq)]
struct Holding {
    pool: String,
    gpu: usize,
    share: Option<u32>,
}

#[derive(Default)]
struct Model {
    pools: BTreeMap<String, Pool>,
    /// By claim.
    held: BTreeMap<String, Vec<Holding>>,
    /// The pool that a DeviceTaintRule selects.
    ruled_out: Option<String>,
}

fn maybe<T>(rng: &mut Rng, percent: u32, value: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u32(..100) < percent).then(|| value(rng))
}

impl Pool {
    fn random(rng: &mut Rng) -> Self {
        let mut gpus: Vec<Gpu> = Vec::new();
        for _ in 0..rng.usize(1..=5) {
            let fresh = Gpu {
                model: rng.u32(..2),
                numa: rng.u32(..3),
                memory: rng.u32(2..=4),
                is_shareable: rng.u32(..3) == 0,
                is_tainted: rng.u32(..8) == 0,
                draw: maybe(rng, 40, |rng| (rng.u32(..2), rng.u32(1..=3))),
            };
            // Equal devices are what the pruning looks for.
            gpus.push(gpus.last().copied().filter(|_| rng.bool()).unwrap_or(fresh));
        }
        let nodes = match rng.usize(..7) {
            4 | 5 => &NODES[..2],
            6 => &NODES[..],
            one => &NODES[one..=one],
        };
        Self { nodes, gpus }
    }

    fn manifests(&self, name: &str) -> [Value; 2] {
        let device = |(at, gpu): (usize, &Gpu)| {
            let name = format!("d{at}");
            let base = gpu
                .draw
                .map_or(json!({}), |(set, amount)| partition(&name, &format!("s{set}"), &amount.to_string()));
            base.with(shareable(&name, &gpu.memory.to_string())).with(json!({
                "allowMultipleAllocations": gpu.is_shareable,
                "attributes": {"model": {"int": gpu.model}, "numa": {"int": gpu.numa}},
                "taints": gpu.is_tainted.then(|| json!([{"key": "a", "effect": "NoSchedule"}])),
            }))
        };
        let reach = match self.nodes {
            [node] => json!({"nodeName": node}),
            [_, _] => json!({"nodeName": null, "nodeSelector": node_selector(ZONE, "first")}),
            _ => json!({"nodeName": null, "allNodes": true}),
        };
        let sets = ["s0", "s1"].map(|set| counter_set(set, &COUNTER.to_string())).into();
        let slices = partitioned(name, sets, self.gpus.iter().enumerate().map(device).collect());
        slices.map(|slice| slice.with(json!({"spec": reach})))
    }
}

impl Claim {
    fn random(rng: &mut Rng) -> Self {
        let constraint =
            maybe(rng, 35, |rng| if rng.bool() { "matchAttribute" } else { "distinctAttribute" });
        let need = |rng: &mut Rng| Need {
            model: maybe(rng, 40, |rng| rng.u32(..2)),
            // With a constraint, a request for all devices can be an error, which this model does not have.
            count: maybe(rng, if constraint.is_some() { 100 } else { 92 }, |rng| {
                [1, 1, 1, 2][rng.usize(..4)]
            }),
            memory: maybe(rng, 60, |rng| rng.u32(1..=3)),
            is_tolerant: rng.u32(..4) == 0,
        };
        let mut requests: Vec<Vec<Need>> = Vec::new();
        for _ in 0..rng.usize(1..=4) {
            let fresh = (0..[1, 1, 1, 2][rng.usize(..4)]).map(|_| need(rng)).collect();
            requests.push(requests.last().filter(|_| rng.bool()).cloned().unwrap_or(fresh));
        }
        Self { requests, constraint }
    }

    fn manifest(&self, name: &str) -> Value {
        let need = |need: &Need| {
            let selector = need
                .model
                .map_or("true".into(), |model| format!("device.attributes[device.driver].model == {model}"));
            let share = need.memory.map_or(json!({}), |memory| share_of(&memory.to_string()));
            selecting(&selector).with(share).with(json!({
                "deviceClassName": "gpu", "count": need.count, "allocationMode": need.count.is_none().then_some("All"),
                "tolerations": need.is_tolerant.then(|| json!([{"operator": "Exists"}])),
            }))
        };
        let request = |(at, needs): (usize, &Vec<Need>)| match &needs[..] {
            [only] => json!({"name": format!("r{at}"), "exactly": need(only)}),
            _ => {
                let named =
                    needs.iter().zip(["x", "y"]).map(|(one, name)| need(one).with(json!({"name": name})));
                json!({"name": format!("r{at}"), "firstAvailable": named.collect::<Value>()})
            }
        };
        let requests: Vec<_> = self.requests.iter().enumerate().map(request).collect();
        let constraints = self.constraint.map(|rule| json!([{rule: "gpu.example.com/numa"}]));
        device_claim(name)
            .with(json!({"spec": {"devices": {"requests": requests, "constraints": constraints}}}))
    }
}

impl Model {
    fn gpu(&self, pool: &str, at: usize) -> Option<Gpu> {
        self.pools.get(pool)?.gpus.get(at).copied()
    }

    /// Works out from nothing whether the last of `chosen` may join the rest.
    fn allows_last(&self, claim: &Claim, need: Need, chosen: &[Holding]) -> bool {
        let Some((new, earlier)) = chosen.split_last() else { return true };
        let gpu = self.gpu(&new.pool, new.gpu).unwrap();
        let others: Vec<_> =
            self.held.values().flatten().chain(earlier).filter(|other| other.pool == new.pool).collect();
        let users: Vec<_> = others.iter().filter(|other| other.gpu == new.gpu).collect();
        let is_free = users.iter().all(|user| user.share.is_some() && gpu.is_shareable);
        let memory =
            users.iter().filter_map(|user| user.share).sum::<u32>() + need.memory.unwrap_or(gpu.memory);
        let drawn_from = |set| {
            let in_use = (0..8).filter(|at| *at == new.gpu || others.iter().any(|other| other.gpu == *at));
            let draws = in_use.filter_map(|at| self.gpu(&new.pool, at)?.draw);
            draws.filter(|(from, _)| *from == set).map(|(_, amount)| amount).sum::<u32>()
        };
        let has_counters =
            gpu.draw.is_none() || !users.is_empty() || (drawn_from(0) <= COUNTER && drawn_from(1) <= COUNTER);
        let is_tainted = gpu.is_tainted || self.ruled_out.as_ref() == Some(&new.pool);
        let agrees = earlier.iter().all(|other| {
            let is_same = self.gpu(&other.pool, other.gpu).unwrap().numa == gpu.numa;
            claim.constraint.is_none_or(|rule| is_same == (rule == "matchAttribute"))
        });
        is_free && memory <= gpu.memory && has_counters && (need.is_tolerant || !is_tainted) && agrees
    }

    /// Tries every combination of devices for the request at `index` and those after it.
    fn solve(&self, claim: &Claim, node: &str, index: usize, chosen: &[Holding]) -> Option<Vec<Holding>> {
        let Some(needs) = claim.requests.get(index) else { return Some(chosen.to_vec()) };
        needs.iter().find_map(|need| {
            let mut selected = Vec::new();
            for (name, pool) in self.pools.iter().filter(|(_, pool)| pool.nodes.contains(&node)) {
                for (at, gpu) in pool
                    .gpus
                    .iter()
                    .enumerate()
                    .filter(|(_, gpu)| need.model.is_none_or(|model| model == gpu.model))
                {
                    let share = gpu.is_shareable.then(|| need.memory.unwrap_or(gpu.memory));
                    if need.memory.unwrap_or(0) <= gpu.memory {
                        selected.push(Holding { pool: name.clone(), gpu: at, share });
                    }
                }
            }
            combinations(&selected, need.count.unwrap_or(selected.len().max(1))).into_iter().find_map(
                |more| {
                    let all = [chosen, &more].concat();
                    let is_allowed =
                        (chosen.len() + 1..=all.len()).all(|end| self.allows_last(claim, *need, &all[..end]));
                    is_allowed.then(|| self.solve(claim, node, index + 1, &all)).flatten()
                },
            )
        })
    }
}

impl Model {
    /// Whether these results meet every request of the claim on the node, although they need not be the first that do.
    fn accepts(&self, claim: &Claim, node: &str, allocation: &Value) -> bool {
        let (results, chosen) = (allocation["devices"]["results"].as_array().unwrap(), holdings(allocation));
        let mut end = 0;
        let by_request: Vec<_> = results.chunk_by(|a, b| a["request"] == b["request"]).collect();
        for (needs, results) in claim.requests.iter().zip(&by_request) {
            let need = needs[usize::from(results[0]["request"].as_str().unwrap().ends_with("/y"))];
            let start = end;
            for new in &chosen[start..start + results.len()] {
                let gpu = self.gpu(&new.pool, new.gpu).unwrap();
                let is_right = self.pools[&new.pool].nodes.contains(&node)
                    && need.model.is_none_or(|model| model == gpu.model)
                    && need.count.is_none_or(|count| count == results.len())
                    && new.share == gpu.is_shareable.then(|| need.memory.unwrap_or(gpu.memory))
                    && chosen[start..end]
                        .iter()
                        .all(|other| (&other.pool, other.gpu) != (&new.pool, new.gpu));
                end += 1;
                if !is_right || !self.allows_last(claim, need, &chosen[..end]) {
                    return false;
                }
            }
        }
        by_request.len() == claim.requests.len()
    }
}

fn combinations(items: &[Holding], count: usize) -> Vec<Vec<Holding>> {
    match items.split_first() {
        _ if count == 0 => vec![Vec::new()],
        Some((first, rest)) if count <= items.len() => {
            let with_first =
                combinations(rest, count - 1).into_iter().map(|more| [vec![first.clone()], more].concat());
            with_first.chain(combinations(rest, count)).collect()
        }
        _ => Vec::new(),
    }
}

fn holdings(allocation: &Value) -> Vec<Holding> {
    let holding = |result: &Value| Holding {
        pool: result["pool"].as_str().unwrap().into(),
        gpu: result["device"].as_str().unwrap()[1..].parse().unwrap(),
        share: result["consumedCapacity"]["memory"].as_str().map(|amount| amount.parse().unwrap()),
    };
    allocation["devices"]["results"].as_array().unwrap().iter().map(holding).collect()
}

fn disturb(model: &mut Model, engine: &mut Engine, rng: &mut Rng) {
    let name = format!("p{}", rng.u32(..5));
    match rng.u32(..8) {
        0 | 1 => {
            let pool = Pool::random(rng);
            pool.manifests(&name).iter().for_each(|slice| upsert(engine, slice));
            model.pools.insert(name, pool);
        }
        2 if model.ruled_out.take().is_some() => remove(engine, &taint_rule("v1", json!({}))),
        2 => {
            upsert(engine, &taint_rule("v1", json!({"driver": rng.bool().then_some(DRIVER), "pool": name})));
            model.ruled_out = Some(name);
        }
        _ => {
            if let Some(claim) = rng.choice(model.held.keys()).cloned().filter(|_| rng.bool()) {
                model.held.remove(&claim);
                remove(engine, &device_claim(&claim));
            }
        }
    }
}

/// How many claims came to each end.
#[derive(Debug, Default)]
struct Ends {
    refused: usize,
    first_solution: usize,
    other_solution: usize,
}

fn compare(model: &mut Model, engine: &mut Engine, claim: &Claim, name: &str, ends: &mut Ends) {
    let (manifest, pod) = (claim.manifest(name), user_of(name));
    upsert(engine, &manifest);
    let feasible = engine.inspect(&decode_pod(&pod), |filters| {
        let nodes = &filters.cycle.state.nodes;
        let mut sieve = Sieve::new(nodes.live().clone());
        filters.sift(&mut sieve);
        NODES.map(|node| sieve.alive.contains(nodes.slot(node).unwrap()))
    });
    assert_eq!(feasible, Ok(NODES.map(|node| model.solve(claim, node, 0, &[]).is_some())), "{manifest}");
    upsert(engine, &pod);
    let actions = run(engine, NOW);
    let placement = prepared(&actions).pop();
    if let Some(placement) = placement {
        let allocation = json!(placement.devices[0].allocation);
        assert!(model.accepts(claim, &placement.node, &allocation), "{manifest} got {allocation}");
        if Some(holdings(&allocation)) == model.solve(claim, &placement.node, 0, &[]) {
            ends.first_solution += 1;
        } else {
            println!("{manifest} got {allocation}, which is not the first solution");
            ends.other_solution += 1;
        }
        model.held.insert(name.into(), holdings(&allocation));
        upsert(engine, &manifest.with(json!({"status": {"allocation": allocation}})));
        engine.conclude(Outcome::Prepared { pod: placement.pod.clone(), result: Ok(()) }, NOW);
    } else {
        ends.refused += 1;
    }
    remove(engine, &pod);
}

fn compare_on_random_clusters(profile: &Value) -> Ends {
    let mut ends = Ends::default();
    for seed in 0..size("ALLOCATOR_SEEDS", 40) {
        println!("seed {seed}");
        let zoned = NODES.map(|name| {
            node(name, 8).with(json!({"metadata": {"labels": {ZONE: (name < "c").then_some("first")}}}))
        });
        let (mut engine, mut model, mut rng) =
            (gpu_cluster(profile, 0, zoned), Model::default(), Rng::with_seed(seed));
        // Few shapes of claim, so that cached verdicts have to survive the changes between them.
        let claims: Vec<_> = (0..4).map(|_| Claim::random(&mut rng)).collect();
        for round in 0..40 {
            for _ in 0..if round == 0 { 12 } else { 1 } {
                disturb(&mut model, &mut engine, &mut rng);
            }
            compare(&mut model, &mut engine, &claims[rng.usize(..4)], &format!("c{round}"), &mut ends);
        }
    }
    assert!(ends.first_solution > ends.refused / 4 && ends.refused > ends.first_solution / 4, "{ends:?}");
    ends
}

#[test]
fn the_allocator_finds_the_first_solution_that_trying_everything_would() {
    assert_eq!(compare_on_random_clusters(&json!({})).other_solution, 0);
}

#[test]
fn fragmentation_moves_devices_only_to_another_solution() {
    let ends = compare_on_random_clusters(&packing_profile());
    assert!(ends.other_solution > 0, "{ends:?}");
}
