//! One attempt of a gang of 1,024 members that must share a block, on 10,000 nodes of 8 GPUs.

use std::sync::Arc;
use std::time::Duration;

use kube_berth::engine::{Action, Engine, Options};
use kube_berth::model::{Change, GangForm, Key, Object, Pod};
use serde_json::{Value, json};

use crate::common::{header, is_quick, is_wanted, row};
use crate::support::gangs::{BLOCK, Job, racked, requires, with_gpus, with_levels};
use crate::support::objects::{HOST, Merge, decode_pod, engine, pod, priority, upsert};
use crate::{cpu_time, median};

const NODES: usize = 10_000;
const NODES_IN_BLOCK: usize = 1250;
const NODES_IN_RACK: usize = 25;
const MEMBERS: usize = 1024;

/// What runs on the nodes beforehand.
#[derive(Clone, Copy)]
enum Load {
    /// One node in ten is taken.
    Light,
    /// Every node has so many lone pods, which share its GPUs.
    LonePods(u32),
    /// Every node has one member of a gang of 50.
    Gangs,
}

fn node_name(index: usize) -> String {
    format!("b{}-r{}-{index}", index / NODES_IN_BLOCK, index % NODES_IN_BLOCK / NODES_IN_RACK)
}

/// A cluster of nodes with 8 GPUs each, in blocks and racks.
pub fn gpu_cluster(nodes: usize) -> Engine {
    let mut engine = engine(with_levels(&["kube-berth"]), Options::default());
    (0..nodes).for_each(|index| upsert(&mut engine, &with_gpus(racked(&node_name(index), 96), 8)));
    engine
}

/// Adds a copy of the pod under another name, which is far quicker than decoding one.
pub fn add_copy(engine: &mut Engine, template: &Pod, name: &str, node: Option<usize>, now: Duration) {
    let mut pod = Pod { key: Key::new("default", name), uid: name.into(), ..template.clone() };
    if let Some(node) = node {
        pod = pod.placed_on(&node_name(node).into());
    }
    engine.apply(Change::Upsert(Object::Pod(Arc::new(pod))), now);
}

fn loaded_cluster(load: Load) -> Engine {
    let mut engine = gpu_cluster(NODES);
    let lone = |gpus| decode_pod(&with_gpus(pod("old", "4"), gpus));
    let (whole, share) = (lone(8), lone(if let Load::LonePods(count) = load { 8 / count } else { 8 }));
    for node in 0..NODES {
        let mut add = |template: &Pod, at| {
            add_copy(&mut engine, template, &format!("old-{node}-{at}"), Some(node), Duration::ZERO)
        };
        match load {
            Load::Light if node.is_multiple_of(10) => add(&whole, 0),
            Load::Light => {}
            Load::LonePods(count) => (0..count).for_each(|at| add(&share, at)),
            Load::Gangs => {
                let job = Job::new(GangForm::Labels, &format!("old{}", node / 50), 50);
                add(&decode_pod(&with_gpus(job.member(0, "4"), 8)), 0);
            }
        }
    }
    engine.tick(Duration::ZERO);
    engine
}

/// The milliseconds that the attempt takes, how many members it gives a node, and how many pods it evicts.
fn attempt(load: Load, pods: &[Value]) -> (f64, usize, usize) {
    let mut engine = loaded_cluster(load);
    pods.iter().for_each(|pod| upsert(&mut engine, pod));
    let (placed, start) = (engine.state().placed(), cpu_time());
    engine.schedule_next(Duration::ZERO);
    let elapsed = cpu_time() - start;
    let (mut members, mut victims) = (engine.state().placed() - placed, 0);
    for action in engine.take_actions() {
        match action {
            Action::SetStatus { status, .. } => members += usize::from(status.nominated_node.is_some()),
            Action::Evict { victims: more, .. } => victims += more.len(),
            _ => {}
        }
    }
    (elapsed.as_secs_f64() * 1000.0, members, victims)
}

pub fn run() {
    let job = Job::new(GangForm::Labels, "job", MEMBERS);
    let member = |index| with_gpus(job.member(index, "8"), 8).with(priority(10));
    let in_one_block: Vec<_> = (0..MEMBERS).map(|index| member(index).with(requires(BLOCK))).collect();
    let pin = |index: usize| json!({"spec": {"nodeSelector": {HOST: node_name(index * 2 + 1)}}});
    let pinned: Vec<_> = (0..MEMBERS).map(|index| member(index).with(pin(index))).collect();
    let lone = vec![with_gpus(pod("lone", "8"), 8).with(priority(10))];
    let rows = [
        ("plan in free room", Load::Light, &in_one_block),
        ("plan with a node for each member, as Kueue gives", Load::Light, &pinned),
        ("preempt 1 pod a node", Load::LonePods(1), &in_one_block),
        ("preempt 8 pods a node", Load::LonePods(8), &in_one_block),
        ("preempt gangs of 50", Load::Gangs, &in_one_block),
        ("preempt a gang of 50 for a lone pod", Load::Gangs, &lone),
    ];
    let rows: Vec<_> = rows.into_iter().filter(|(name, ..)| is_wanted(name)).collect();
    if !rows.is_empty() {
        header(&["One attempt on 10,000 nodes", "Members", "Victims", "CPU ms"]);
    }
    for (name, load, pods) in rows {
        let laps: Vec<_> = (0..if is_quick() { 1 } else { 5 }).map(|_| attempt(load, pods)).collect();
        let (_, members, victims) = laps[0];
        assert_eq!(members, pods.len(), "{name}");
        let milliseconds = median(laps.iter().map(|(milliseconds, ..)| *milliseconds).collect());
        row(&[name.into(), members.to_string(), victims.to_string(), format!("{milliseconds:.1}")]);
    }
}
