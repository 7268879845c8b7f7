//! How many more replicas fit, found by placing them one by one.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::disruption::unplaced;
use super::what_if::argument_error;
use super::workloads::Workload;
use super::{Cluster, InputError, WhatIf};
use crate::engine::Verdict;
use crate::model::{Key, Pod, Str};
use crate::plugins::Overlay;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    pub workload: String,
    /// Beyond those that are running.
    pub replicas: usize,
    /// The scheduler's message for the first that does not fit. `None` if counting stopped at the limit.
    pub message: Option<String>,
    /// What stops the next replica on the nodes that took any, commonest first.
    pub runs_out: Vec<Shortage>,
    pub nodes: BTreeMap<Str, usize>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Shortage {
    pub reason: String,
    pub nodes: usize,
}

enum Subject {
    Workload(Box<Workload>),
    Pod(Arc<Pod>),
}

/// Without a reference, the subject is the one workload or pod that was written by hand in `file`.
fn take_subject(cluster: &mut Cluster, reference: Option<&str>, file: &str) -> Result<Subject, InputError> {
    let in_file = cluster.workloads.iter().enumerate().filter(|(_, workload)| *workload.origin.file == *file);
    let in_file: Vec<_> = in_file.map(|(at, workload)| (at, workload.key.name.as_str())).collect();
    let at = match (reference, &in_file[..]) {
        (Some(reference), _) => cluster.find_workload(reference)?,
        (None, [(at, _)]) => *at,
        (None, []) => {
            let key = cluster.last_manifest_pod.as_ref();
            let at = cluster.waiting.iter().position(|pod| Some(&pod.key) == key);
            let pod = at.map(|at| Subject::Pod(cluster.waiting.remove(at)));
            return pod.ok_or_else(|| argument_error("name a workload, or give one with -f".into()));
        }
        (None, several) => {
            let names: Vec<_> = several.iter().take(10).map(|(_, name)| *name).collect();
            return Err(argument_error(format!(
                "{file} has several workloads; name one of {}",
                names.join(", ")
            )));
        }
    };
    match cluster.workloads.remove(at) {
        workload if workload.kind == "DaemonSet" => {
            Err(argument_error("a DaemonSet has no replicas; use simulate".into()))
        }
        workload => Ok(Subject::Workload(Box::new(workload))),
    }
}

pub fn capacity(
    mut cluster: Cluster,
    changes: &[WhatIf],
    reference: Option<&str>,
    file: &str,
    limit: usize,
    progress: &dyn Fn(usize, usize),
) -> Result<Capacity, InputError> {
    let subject = take_subject(&mut cluster, reference, file)?;
    cluster.play(changes, progress)?;
    let mut existing = cluster.existing();
    let (name, mut stamp) = match &subject {
        Subject::Workload(workload) => {
            (format!("{} {}", workload.kind, workload.key), Some(cluster.stamp(workload, &existing)))
        }
        Subject::Pod(pod) => (format!("Pod {}", pod.key), None),
    };
    let mut capacity =
        Capacity { workload: name, replicas: 0, message: None, runs_out: Vec::new(), nodes: BTreeMap::new() };
    while capacity.replicas < limit {
        let replica = match (&subject, &mut stamp) {
            (Subject::Workload(workload), Some(stamp)) => cluster
                .next_replica(stamp, &mut existing)
                .map_err(|fault| fault.at(&workload.origin, workload.kind, &workload.key))?,
            (Subject::Pod(pod), _) => Pod {
                key: Key::new(pod.key.namespace.clone(), format!("{}#{}", pod.key.name, capacity.replicas)),
                ..Pod::clone(pod)
            },
            (Subject::Workload(_), None) => break,
        };
        // Room that only an eviction would make is not spare room.
        let replica = Arc::new(Pod { never_preempts: true, ..unplaced(&replica) });
        cluster.admit(Arc::clone(&replica));
        cluster.schedule_all(&|_, _| {});
        let result = cluster
            .reported
            .remove(&replica.key)
            .map(|at| std::mem::take(&mut cluster.report.pods[at]))
            .unwrap_or_default();
        let Some(node) = result.node else {
            capacity.message = Some(match cluster.engine.preview(&replica) {
                Verdict::Unschedulable(diagnosis) => diagnosis.filter_message().to_owned(),
                _ => result.message.unwrap_or_default(),
            });
            capacity.runs_out = shortages(&mut cluster, &replica, &capacity.nodes);
            break;
        };
        *capacity.nodes.entry(node).or_default() += 1;
        capacity.replicas += 1;
        if capacity.replicas.is_multiple_of(256) {
            progress(capacity.replicas, 0);
        }
    }
    Ok(capacity)
}

fn shortages(cluster: &mut Cluster, pod: &Pod, used: &BTreeMap<Str, usize>) -> Vec<Shortage> {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    let _ = cluster.engine.inspect(pod, |filters| {
        for (slot, _) in filters
            .cycle
            .state
            .nodes
            .iter()
            .filter(|(_, node)| used.is_empty() || used.contains_key(&node.name))
        {
            for reason in filters.iter().flat_map(|(_, filter)| filter.judge(slot, Overlay::default())) {
                *counts.entry(reason.redacted_text().into()).or_default() += 1;
            }
        }
    });
    let mut shortages: Vec<_> =
        counts.into_iter().map(|(reason, nodes)| Shortage { reason, nodes }).collect();
    shortages.sort_by_key(|shortage| std::cmp::Reverse(shortage.nodes));
    shortages
}
