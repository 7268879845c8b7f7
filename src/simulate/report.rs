//! `simulate`, and its result. The JSON form of a [`Report`] is a stable interface.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::cluster::{NOW, RosterId};
use super::{Blocked, Cluster, Code, InputError, NodeUse, Progress, Standing, Warning, WhatIf, WorkloadName};
use crate::engine::QueueReport;
use crate::model::{Key, Map, Str};

/// Looking for a fix costs as much as an `explain`, so it is done only for the worst few workloads.
const MAX_ADVISED: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub summary: Summary,
    /// The workloads that had pods placed or evicted, or that are in trouble. The worst are first.
    pub workloads: Vec<WorkloadResult>,
    /// The pods that it tried to place.
    pub pods: Vec<PodResult>,
    pub evictions: Vec<Eviction>,
    /// The pods that a drain cannot evict.
    pub blocked: Vec<Blocked>,
    /// The pods that a drain evicts, only for them to come back.
    pub returned: Vec<Blocked>,
    pub skipped_nodes: Vec<SkippedNodes>,
    pub nodes: Vec<NodeUse>,
    /// The queues at the end, if the cluster has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queues: Option<QueueReport>,
    /// How many objects of each other kind were read and left out.
    pub skipped: BTreeMap<String, usize>,
    /// Those of them that would make pods.
    pub not_simulated: Vec<WorkloadName>,
    pub notes: Vec<String>,
    pub warnings: Vec<Warning>,
}

/// Numbers of pods, but for the last two.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub placed: usize,
    pub pending: usize,
    pub evicted: usize,
    /// Gone or on a failed node, with no replacement that can start.
    pub lost: usize,
    /// Wanted, and never created or started, as when a quota refuses them.
    pub missing: usize,
    pub blocked: usize,
    pub stalled_rollouts: usize,
    pub workloads_down: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct WorkloadResult {
    #[serde(flatten)]
    pub standing: Standing,
    pub placed: usize,
    pub pending: usize,
    pub evicted: usize,
    pub lost: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct PodResult {
    pub namespace: Str,
    pub name: Str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<WorkloadName>,
    pub node: Option<Str>,
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Code>,
    pub victims: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Taint,
    Failure,
    Drain,
    Preemption,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    pub namespace: Str,
    pub name: Str,
    pub owner: WorkloadName,
    pub node: Str,
    pub cause: Cause,
    pub after_seconds: i64,
    pub loses_empty_dir: bool,
    /// Why no new pod takes its place.
    pub no_replacement: Option<&'static str>,
    pub replacement_node: Option<Str>,
    #[serde(skip)]
    pub(super) roster: RosterId,
}

/// Nodes for which a DaemonSet makes no pod, so that nothing is ever Pending to show it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SkippedNodes {
    pub daemon_set: String,
    pub reason: String,
    pub nodes: Vec<Str>,
}

impl Report {
    pub fn pending(&self) -> impl Iterator<Item = &PodResult> {
        self.pods.iter().filter(|pod| pod.node.is_none())
    }

    fn summarise(&mut self) {
        let pending = self.pending().count();
        let mut summary = Summary {
            placed: self.pods.len() - pending,
            pending,
            evicted: self.evictions.len(),
            blocked: self.blocked.len(),
            ..Summary::default()
        };
        for WorkloadResult { standing, pending, lost, .. } in &self.workloads {
            summary.lost += lost;
            summary.missing += standing.shortfall().saturating_sub(pending + lost);
            summary.stalled_rollouts += usize::from(standing.outdated > 0);
            summary.workloads_down += usize::from(standing.is_down());
        }
        self.summary = summary;
    }
}

impl Cluster {
    /// Applies the changes, then places every pod that can be placed.
    pub fn simulate(mut self, changes: &[WhatIf], progress: Progress<'_>) -> Result<Report, InputError> {
        self.simulate_in_place(changes, progress)
    }

    /// The same, for a caller that wants to look at the cluster afterwards.
    pub(crate) fn simulate_in_place(
        &mut self,
        changes: &[WhatIf],
        progress: Progress<'_>,
    ) -> Result<Report, InputError> {
        self.play(changes, progress)?;
        self.refuse_faulty_manifests()?;
        let mut report = self.take_report(self.books.ids().collect());
        for id in self.periodic() {
            let is_stored = self.books.roster(id).workload.is_stored;
            let run = self.try_run(id, |cluster| {
                cluster.refuse_faulty_manifests().map(|()| cluster.take_report([id].into()))
            })?;
            // The next run of a CronJob that the cluster has is only worth a mention if it would not start.
            report
                .workloads
                .extend(run.workloads.into_iter().filter(|run| !is_stored || run.standing.is_troubled()));
            let is_own = |pod: &PodResult| {
                !is_stored && pod.owner.as_ref().is_some_and(|owner| owner.kind == "CronJob")
            };
            report.pods.extend(run.pods.into_iter().filter(is_own));
        }
        report.workloads.sort_by_cached_key(|result| {
            (result.evicted == 0 || !result.standing.is_troubled(), result.standing.severity())
        });
        report.summarise();
        Ok(Report {
            skipped_nodes: self.skipped_nodes(),
            nodes: self.usage(),
            queues: self.engine.queue_report(NOW),
            warnings: self.all_warnings(),
            ..report
        })
    }

    fn why_not_replaced(&self, eviction: &Eviction) -> &'static str {
        let roster = self.books.roster(eviction.roster);
        match eviction.owner.kind.as_str() {
            "Pod" => "it has no controller",
            "DaemonSet" | "Node" => "it belongs to its node",
            _ if roster.has_given_up() => "its Job has failed",
            _ if roster.refusal.is_some() => "its replacement is refused",
            _ if self.standing(eviction.roster).shortfall() == 0 => "its controller has enough others",
            "StatefulSet" if eviction.cause == Cause::Failure => {
                "a StatefulSet waits until the node is deleted"
            }
            _ => "its controller waits for another pod",
        }
    }

    /// Takes the report so far, and adds to it how each of these workloads has fared.
    fn take_report(&mut self, ids: BTreeSet<RosterId>) -> Report {
        let mut report = std::mem::take(&mut self.report);
        self.reported.clear();
        report.pods.retain(|pod| !pod.name.is_empty());
        let mut results: Map<RosterId, WorkloadResult> = Map::default();
        for eviction in &mut report.evictions {
            results.entry(eviction.roster).or_default().evicted += 1;
            let key = Key::new(eviction.namespace.clone(), eviction.name.clone());
            match self.books.roster(eviction.roster).members.get(&key) {
                Some(replacement) => eviction.replacement_node = replacement.pod.node_name.clone(),
                None => {
                    eviction.no_replacement =
                        eviction.no_replacement.or(Some(self.why_not_replaced(eviction)))
                }
            }
        }
        let mut reasons: Map<RosterId, Code> = Map::default();
        for pod in &mut report.pods {
            let key = Key::new(pod.namespace.clone(), pod.name.clone());
            let Some(member) = self.books.pods.get(&key).cloned() else { continue };
            pod.owner =
                Some(self.books.workload_of(&member).name.clone()).filter(|owner| owner.kind != "Pod");
            let result = results.entry(member.roster).or_default();
            if pod.node.is_some() {
                result.placed += 1;
            } else {
                result.pending += 1;
                pod.reason = Some(
                    *reasons.entry(member.roster).or_insert_with(|| self.why_not_running(&member).reason),
                );
            }
        }
        let mut all = Vec::new();
        for id in ids {
            let standing = self.diagnosis(id);
            if !standing.is_troubled() && !results.contains_key(&id) {
                continue;
            }
            let result = results.remove(&id).unwrap_or_default();
            let stranded = self.books.roster(id).members.values().filter(|member| member.is_stranded).count();
            let lost = standing.shortfall().saturating_sub(result.pending).min(result.evicted + stranded);
            all.push((id, WorkloadResult { standing, lost, ..result }));
        }
        all.sort_by_cached_key(|(_, result)| (result.evicted == 0, result.standing.severity()));
        for (id, result) in
            all.iter_mut().filter(|(_, result)| result.standing.is_troubled()).take(MAX_ADVISED)
        {
            self.advise(*id, &mut result.standing);
        }
        Report { workloads: all.into_iter().map(|(_, result)| result).collect(), ..report }
    }
}
