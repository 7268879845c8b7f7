//! Teams' queues, on the engine and the clock of the tests of gangs.

mod holding;
mod limits;
mod questions;
mod reclaim;
mod sharing;
mod twin;

use kube_berth::engine::{Options, QueueFigures, ResourceFigures};
use kube_berth::model::GangForm;
use serde_json::{Value, json};

use crate::gangs::Yard;
use crate::support::gangs::{GPU, Job, with_gpus};
use crate::support::objects::{Merge, on, pod, priority};
use crate::support::queues::*;

/// Nodes of eight GPUs, and queues.
fn yard(nodes: usize, queues: &[(&str, Value)]) -> Yard {
    let queues = queues.iter().map(|(name, spec)| queue(name, spec.clone()));
    Yard::new(gpu_nodes(nodes, 8).into_iter().chain(queues))
}

/// Two queues of equal weight, `a` and `b`.
fn two_teams(nodes: usize) -> Yard {
    yard(nodes, &[("a", json!({})), ("b", json!({}))])
}

/// A Volcano gang in the queue that its name starts with.
fn gang(name: &str, members: usize, gpus: u32) -> Vec<Value> {
    let job = Job::new(GangForm::Volcano, name, members);
    let group = job.group_with(json!({"queue": name.split('-').next()}));
    [group].into_iter().chain((0..members).map(|index| with_gpus(job.member(index, "10m"), gpus))).collect()
}

fn each(pods: Vec<Value>, more: Value) -> Vec<Value> {
    pods.into_iter().map(|pod| pod.with(more.clone())).collect()
}

fn owned_by(kind: &str) -> Value {
    json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": "x", "uid": "x", "controller": true}]}})
}

impl Yard {
    fn figures(&mut self, queue: &str) -> QueueFigures {
        let report = self.engine.queue_report(self.now).unwrap();
        report.queues.into_iter().find(|figures| figures.name == queue).unwrap()
    }

    fn gpus(&mut self, queue: &str) -> ResourceFigures {
        self.figures(queue).resources.get(GPU).copied().unwrap_or_default()
    }

    fn counts<const N: usize>(&self, starts: [&str; N]) -> [usize; N] {
        starts.map(|start| self.count(start))
    }

    fn reason(&self, pod: &str) -> &str {
        &self.statuses[pod].reason
    }

    /// Ends a running pod whose name starts so.
    fn end_one(&mut self, start: &str) -> &mut Self {
        let running = self.bound.iter().find(|name| name.starts_with(start) && self.pod(name).is_some());
        self.delete(&running.unwrap().clone())
    }
}
