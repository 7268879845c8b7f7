//! Replays a production trace of GPU pods, and reports the share of the cluster's GPU that each profile allocates.
//!
//!     cargo bench --bench packing -- FOLDER [--quick] [--first-seed=N] [WORD...]
//!
//! Words pick the rows that hold them. The target is for the seeds 0 to 9, so tune the plugin on others.
//!
//! The folder holds `openb_node_list_gpu_node.csv` and `openb_pod_list_default.csv`. They are Alibaba's 2023 GPU trace,
//! which Weng and others published with "Beware of Fragmentation: Scheduling GPU-Sharing Workloads with Fragmentation
//! Gradient Descent" (USENIX ATC 2023), in the repository `hkust-adsl/kubernetes-scheduler-simulator`. The experiment is
//! that paper's: pods are drawn from the list and added to it until they ask for 130% of the GPUs, and then they are
//! offered in random order. None ever leaves.

mod common;
#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use common::{header, is_quick, row};
use serde_json::{Value, json};
use support::devices::{GPU_RESOURCE, gpu_pod, share_of, shareable, slice};
use support::objects::{Merge, node, pod};
use support::packing::{Placed, claiming, gpu_cluster, offer, packing_profile};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The mean that Fragmentation must reach with parts of GPUs, in percent.
const TARGET: f64 = 95.5;

/// How pods ask for GPUs.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// By claims on consumable capacity.
    Parts,
    /// By an extended resource, with each part rounded up to a GPU.
    Whole,
}

/// A node or a pod of the trace.
#[derive(Clone, Copy)]
struct Line {
    millicores: u64,
    mebibytes: u64,
    gpus: u64,
    /// How much of each GPU.
    thousandths: u64,
}

impl Line {
    fn gpu(&self, form: Form) -> u64 {
        self.gpus * if form == Form::Parts { self.thousandths } else { 1000 }
    }

    fn resources(&self) -> Value {
        json!({"cpu": format!("{}m", self.millicores), "memory": format!("{}Mi", self.mebibytes)})
    }

    fn as_node(&self, name: &str, form: Form) -> Vec<Value> {
        let node = node(name, 1).with(json!({"status": {"allocatable": self.resources()}}));
        match form {
            Form::Parts => {
                vec![node, slice(name, (0..self.gpus).map(|gpu| shareable(&format!("gpu-{gpu}"), "1000Mi")))]
            }
            Form::Whole => {
                vec![node.with(json!({"status": {"allocatable": {GPU_RESOURCE: self.gpus.to_string()}}}))]
            }
        }
    }

    /// The pod comes last, after any claim.
    fn as_pod(&self, name: &str, form: Form) -> Vec<Value> {
        let share = share_of(&format!("{}Mi", self.thousandths)).with(json!({"count": self.gpus}));
        let mut objects = match form {
            _ if self.gpus == 0 => vec![pod(name, "0")],
            Form::Parts => claiming(name, "0", [share]),
            Form::Whole => vec![gpu_pod(name, self.gpus as u32)],
        };
        let requests = &mut objects.last_mut().unwrap()["spec"]["containers"][0]["resources"]["requests"];
        *requests = requests.take().with(self.resources());
        objects
    }
}

/// `gpu_column` names the column that counts GPUs.
fn read(path: &Path, gpu_column: &str) -> Result<Vec<Line>, String> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let mut lines = text.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let names = lines.next().unwrap_or_default();
    let parse = |(index, cells): (usize, Vec<&str>)| {
        let number = |name: &str| {
            let cell = names.iter().position(|known| *known == name).and_then(|at| cells.get(at));
            let number = cell.and_then(|cell| cell.parse().ok());
            number.ok_or_else(|| format!("{}: line {} has no number for {name}", path.display(), index + 2))
        };
        Ok(Line {
            millicores: number("cpu_milli")?,
            mebibytes: number("memory_mib")?,
            gpus: number(gpu_column)?,
            thousandths: if names.contains(&"gpu_milli") { number("gpu_milli")? } else { 1000 },
        })
    };
    // A quick run has a tenth of the cluster and of its pods.
    let lines = lines.enumerate().step_by(if is_quick() { 10 } else { 1 }).map(parse);
    let lines: Vec<Line> = lines.collect::<Result<_, String>>()?;
    if lines.iter().all(|line| line.gpu(Form::Parts) == 0) {
        return Err(format!("{}: no line has any GPU", path.display()));
    }
    Ok(lines)
}

/// Adds up the trace's own numbers, so that a figure cannot come from overfilling a node or a GPU.
fn check(nodes: &[Line], placed: &[(Line, Placed)], form: Form) {
    let (mut left, mut taken_of_gpu) = (nodes.to_vec(), HashMap::new());
    let take = |left: &mut u64, amount: u64| *left = left.checked_sub(amount).expect("a node is overfilled");
    for (pod, Placed { node, devices }) in placed {
        let room = &mut left[node.trim_start_matches("node-").parse::<usize>().unwrap()];
        take(&mut room.millicores, pod.millicores);
        take(&mut room.mebibytes, pod.mebibytes);
        match form {
            Form::Parts => assert_eq!(devices.len() as u64, pod.gpus),
            Form::Whole => take(&mut room.gpus, pod.gpus),
        }
        for device in devices {
            *taken_of_gpu.entry((node, device)).or_insert(0) += pod.thousandths;
        }
    }
    assert!(taken_of_gpu.values().all(|taken| *taken <= 1000), "a GPU is overfilled");
}

/// What one replay came to.
struct Replay {
    percent_allocated: f64,
    pods_placed: usize,
    /// Of the pods that want eight GPUs.
    large_pods_placed: usize,
    pods_a_second: f64,
}

fn replay(nodes: &[Line], list: &[Line], form: Form, profile: &Value, seed: u64) -> Replay {
    let capacity: u64 = nodes.iter().map(|node| node.gpu(form)).sum();
    let (mut random, mut pods) = (fastrand::Rng::with_seed(seed), list.to_vec());
    let mut demand: u64 = pods.iter().map(|pod| pod.gpu(form)).sum();
    while demand * 10 < capacity * 13 {
        let drawn = list[random.usize(..list.len())];
        demand += drawn.gpu(form);
        pods.push(drawn);
    }
    random.shuffle(&mut pods);
    let objects = nodes.iter().enumerate().flat_map(|(at, node)| node.as_node(&format!("node-{at}"), form));
    let (mut engine, start, offered) = (gpu_cluster(profile, seed, objects), Instant::now(), pods.len());
    let mut placed = Vec::new();
    for (at, pod) in pods.into_iter().enumerate() {
        placed.extend(offer(&mut engine, &pod.as_pod(&format!("pod-{at}"), form)).map(|place| (pod, place)));
    }
    let pods_a_second = offered as f64 / start.elapsed().as_secs_f64();
    check(nodes, &placed, form);
    let pods: Vec<_> = placed.into_iter().map(|(pod, _)| pod).collect();
    Replay {
        percent_allocated: 100.0 * pods.iter().map(|pod| pod.gpu(form)).sum::<u64>() as f64 / capacity as f64,
        pods_placed: pods.len(),
        large_pods_placed: pods.iter().filter(|pod| pod.gpus == 8).count(),
        pods_a_second,
    }
}

fn profiles() -> [(&'static str, Value); 4] {
    let resources = ["cpu", "memory", GPU_RESOURCE].map(|name| json!({"name": name, "weight": 1}));
    let strategy = json!({"scoringStrategy": {"type": "MostAllocated", "resources": resources}});
    [
        ("default scores", json!({})),
        ("MostAllocated", json!({"pluginConfig": [{"name": "NodeResourcesFit", "args": strategy}]})),
        (
            "Fragmentation, no weight given",
            json!({"plugins": {"multiPoint": {"enabled": [{"name": "Fragmentation"}]}}}),
        ),
        ("Fragmentation, weight 5", packing_profile()),
    ]
}

fn seeds() -> Result<Range<u64>, String> {
    let given =
        std::env::args().find_map(|argument| Some(argument.strip_prefix("--first-seed=")?.parse::<u32>()));
    let first = u64::from(given.unwrap_or(Ok(0)).map_err(|error| format!("--first-seed: {error}"))?);
    Ok(first..first + if is_quick() { 1 } else { 10 })
}

/// Prints one row, and returns its mean share allocated.
fn report(name: &str, mut replays: Vec<Replay>) -> f64 {
    replays.sort_by(|a, b| a.percent_allocated.total_cmp(&b.percent_allocated));
    let mean = |figure: fn(&Replay) -> f64| replays.iter().map(figure).sum::<f64>() / replays.len() as f64;
    let allocated = mean(|replay| replay.percent_allocated);
    let (lowest, highest) = (&replays[0], &replays[replays.len() - 1]);
    row(&[
        name.into(),
        format!("{allocated:.2}%"),
        format!("{:.2} to {:.2}", lowest.percent_allocated, highest.percent_allocated),
        format!("{:.0}", mean(|replay| replay.pods_placed as f64)),
        format!("{:.0}", mean(|replay| replay.large_pods_placed as f64)),
        format!("{:.0}", mean(|replay| replay.pods_a_second)),
    ]);
    allocated
}

fn run() -> Result<(), String> {
    let words: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let (folder, words) = words
        .split_first()
        .ok_or("name the folder that holds the trace; docs/gpu-packing.md says where it is from")?;
    let nodes = read(&Path::new(folder).join("openb_node_list_gpu_node.csv"), "gpu")?;
    let pods = read(&Path::new(folder).join("openb_pod_list_default.csv"), "num_gpu")?;
    let (seeds, mut result) = (seeds()?, Ok(()));
    header(&["Case", "GPU allocated", "Range", "Pods placed", "Of them, with 8 GPUs", "Pods a second"]);
    for (form_name, form) in [("parts", Form::Parts), ("whole GPUs", Form::Whole)] {
        for (profile_name, profile) in profiles() {
            let name = format!("{form_name}: {profile_name}");
            if !words.is_empty() && !words.iter().any(|word| name.contains(word)) {
                continue;
            }
            let replays = seeds.clone().map(|seed| replay(&nodes, &pods, form, &profile, seed));
            let allocated = report(&name, replays.collect());
            let has_target = form == Form::Parts && profile == packing_profile() && seeds == (0..10);
            if has_target && allocated < TARGET {
                result = Err(format!("Fragmentation allocates {allocated:.2}%, and the target is {TARGET}%"));
            }
        }
    }
    result
}

fn main() -> ExitCode {
    support::process::cap_memory(8 << 30);
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
