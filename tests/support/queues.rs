//! Manifests of queues, and of the pods and nodes that share GPUs through them.

use serde_json::{Value, json};

use super::gangs::{GPU, with_gpus};
use super::objects::{Merge, node, object, pod};

pub fn queue(name: &str, spec: Value) -> Value {
    object("scheduling.volcano.sh/v1beta1", "Queue", name).with(json!({"spec": spec}))
}

/// A Queue's list of resources, with only GPUs.
pub fn of_gpus(count: u32) -> Value {
    json!({GPU: count.to_string()})
}

/// What puts a pod or a namespace in a queue.
pub fn in_queue(name: &str) -> Value {
    json!({"metadata": {"annotations": {"scheduling.volcano.sh/queue-name": name}}})
}

/// Nodes named `n0` and so on, on which only GPUs are scarce.
pub fn gpu_nodes(count: usize, gpus: u32) -> Vec<Value> {
    (0..count).map(|index| with_gpus(node(&format!("n{index}"), 96), gpus)).collect()
}

/// A pod in the queue that its name starts with, up to the first dash.
pub fn worker(name: &str, gpus: u32) -> Value {
    with_gpus(pod(name, "10m"), gpus).with(in_queue(name.split('-').next().unwrap()))
}

/// Workers named `START-0` and so on.
pub fn workers(start: &str, count: usize, gpus: u32) -> Vec<Value> {
    (0..count).map(|index| worker(&format!("{start}-{index}"), gpus)).collect()
}

/// A configuration that gives the plugin Queues these arguments.
pub fn with_queue_args(args: Value) -> Value {
    json!({"profiles": [{"schedulerName": "kube-berth", "pluginConfig": [{"name": "Queues", "args": args}]}]})
}
