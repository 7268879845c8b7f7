//! How many more replicas fit, found by placing them one by one.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::cluster::{Identity, Member, Refusal, RosterId};
use super::gang::{GangCapacity, count_gangs};
use super::what_if::argument_error;
use super::workloads::{Controller, Workload};
use super::{Cluster, Code, InputError, Trouble, Warning, WhatIf, WorkloadName};
use crate::engine::Verdict;
use crate::model::{Key, Object, Pod, Str};
use crate::plugins::Overlay;

/// The answer of `capacity`. Its JSON form is a stable interface.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    pub workload: String,
    pub owner: WorkloadName,
    /// Beyond those that are running.
    pub replicas: usize,
    /// Why there is no room for the next. `None` if counting stopped at the limit.
    pub message: Option<String>,
    pub reason: Option<Code>,
    /// What stops the next replica on the nodes that took any, commonest first.
    pub runs_out: Vec<Shortage>,
    pub nodes: BTreeMap<Str, usize>,
    pub warnings: Vec<Warning>,
    /// Set if the replicas are members of gangs, and so were counted in whole gangs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gang: Option<GangCapacity>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Shortage {
    pub reason: String,
    pub nodes: usize,
}

/// What is being counted.
enum Subject {
    Workload(RosterId),
    /// A pod that has no workload, with the claims that were made for it.
    Pod(Arc<Member>, Vec<Object>),
}

/// Without a reference, the subject is the one workload or pod that was written by hand in `file`.
fn take_subject(cluster: &mut Cluster, reference: Option<&str>, file: &str) -> Result<Subject, InputError> {
    let workload = |id: &RosterId| &cluster.books.roster(*id).workload;
    let in_file: Vec<_> = cluster
        .books
        .ids()
        .filter(|id| *workload(id).origin.file == *file && workload(id).template.is_some())
        .collect();
    let id = match (reference, &in_file[..]) {
        (Some(reference), _) => cluster.find_workload(reference)?,
        (None, [id]) => *id,
        (None, []) => {
            let pod =
                cluster.rules.last_manifest_pod.as_ref().and_then(|key| cluster.books.pods.get(key)).cloned();
            let pod = pod.ok_or_else(|| argument_error("name a workload, or give one with -f".into()))?;
            let claims = cluster.own_claims(&pod.pod);
            cluster.delete(&pod);
            return Ok(Subject::Pod(pod, claims));
        }
        (None, several) => {
            let names: Vec<_> = several.iter().take(10).map(|id| workload(id).stem()).collect();
            return Err(argument_error(format!(
                "{file} has several workloads; name one of {}",
                names.join(", ")
            )));
        }
    };
    let roster = cluster.books.roster_mut(id);
    if roster.workload.belongs_to_nodes() {
        return Err(argument_error("a DaemonSet has no replicas; use simulate".into()));
    }
    // It keeps the pods that it has, and makes no others until they are counted.
    roster.workload = Arc::new(Workload { is_paused: true, ..Workload::clone(&roster.workload) });
    (roster.wanted, roster.sized_for) = (roster.members.len(), roster.members.len());
    roster.revisions.iter_mut().for_each(|revision| revision.size = revision.pods);
    Ok(Subject::Workload(id))
}

/// Makes the subject's next replica. `ordinal` is where a StatefulSet's search for a free one goes on from.
fn next_replica(cluster: &mut Cluster, subject: &Subject, ordinal: &mut usize) -> Result<Member, Refusal> {
    *ordinal += 1;
    let id = match subject {
        Subject::Pod(pod, claims) => return cluster.make_twin(pod, claims, *ordinal - 1),
        Subject::Workload(id) => *id,
    };
    let roster = cluster.books.roster(id);
    let revision = roster.current().name.clone();
    let Controller::StatefulSet(ordering) = roster.workload.controller else {
        return cluster.make_replica(id, &revision, Identity::Any);
    };
    let (name, number) = (&roster.workload.name, |ordinal: usize| ordering.first_ordinal + ordinal - 1);
    while cluster
        .books
        .pods
        .get(&Key::new(name.namespace.clone(), format!("{}-{}", name.name, number(*ordinal))))
        .is_some()
    {
        *ordinal += 1;
    }
    cluster.make_replica(id, &revision, Identity::Ordinal(number(*ordinal)))
}

impl Capacity {
    fn stop_for(&mut self, trouble: Trouble) {
        (self.reason, self.message) = (Some(trouble.reason), Some(trouble.cause));
    }

    /// Places one more replica, or notes why it cannot. Returns whether it did.
    fn place(&mut self, cluster: &mut Cluster, member: Member) -> bool {
        // Room that only an eviction would make is not spare room.
        let pod = Arc::new(Pod { never_preempts: true, ..Pod::clone(&member.pod) });
        let member = Member { pod: Arc::clone(&pod), ..member };
        if member.is_pending() {
            cluster.enrol(member);
            cluster.schedule_all(&|_, _| {});
        } else {
            cluster.start(&member, Pod::clone(&pod));
        }
        let message = cluster.withdraw_result(&pod.key).and_then(|result| result.message);
        let Some(member) = cluster.books.pods.get(&pod.key).cloned() else { return false };
        match &member.pod.node_name {
            Some(node) if member.is_running() => {
                *self.nodes.entry(node.clone()).or_default() += 1;
                self.replicas += 1;
                return true;
            }
            Some(_) => self.stop_for(cluster.why_not_running(&member)),
            None => {
                let trouble = cluster.why_not_running(&member);
                if trouble.reason == Code::Queue {
                    self.stop_for(trouble);
                    return false;
                }
                self.reason = Some(trouble.reason);
                self.message = Some(match cluster.engine.preview(&pod) {
                    Verdict::Unschedulable(diagnosis) => diagnosis.filter_message().to_owned(),
                    _ => message.unwrap_or_default(),
                });
                self.runs_out = shortages(cluster, &pod, &self.nodes);
            }
        }
        false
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
    cluster.refuse_faulty_manifests()?;
    let name = match &subject {
        Subject::Workload(id) => cluster.books.roster(*id).workload.name.clone(),
        Subject::Pod(member, _) => WorkloadName::new("Pod", &member.pod.key),
    };
    let mut capacity = Capacity { workload: name.to_string(), owner: name, ..Capacity::default() };
    let mut ordinal = 0;
    while capacity.replicas < limit {
        match next_replica(&mut cluster, &subject, &mut ordinal) {
            Ok(member) => {
                if let Some(counted) = count_gangs(&mut cluster.engine, &member.pod, limit) {
                    let counted = counted.map_err(argument_error)?;
                    capacity.replicas = counted.nodes.values().sum();
                    capacity.reason = counted.message.is_some().then_some(Code::Unschedulable);
                    (capacity.gang, capacity.nodes, capacity.message) =
                        (Some(counted.capacity), counted.nodes, counted.message);
                    break;
                }
                if !capacity.place(&mut cluster, member) {
                    break;
                }
            }
            Err(Refusal { error: Some(error), .. }) => return Err(InputError::clone(&error)),
            Err(refusal) => {
                capacity.stop_for(refusal.trouble);
                break;
            }
        }
        if capacity.replicas.is_multiple_of(256) {
            progress(capacity.replicas, 0);
        }
    }
    cluster.warn(cluster.rules.coverage.lacks("ResourceQuota", "they may allow fewer"));
    Ok(Capacity { warnings: cluster.all_warnings(), ..capacity })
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
