//! How a workload fares: how many of its pods run, and why the others do not.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::Serialize;

use super::cluster::{Member, NOW, Roster, RosterId};
use super::explain::why_pending;
use super::workloads::Controller;
use super::{Cluster, Code, Doubt, Trouble, Warning, WorkloadName};
use crate::engine::Verdict;
use crate::model::{Pod, Str, nearest};

/// A workload's pods, counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    #[serde(flatten)]
    pub workload: WorkloadName,
    pub wanted: usize,
    /// Those that are on a working node and can start there, whatever their revision.
    pub running: usize,
    /// Those of `running` that have the newest template.
    pub updated: usize,
    /// The pods that its rollout should have replaced, and has not.
    pub outdated: usize,
    /// Set if it lacks pods or its rollout stalls.
    #[serde(flatten)]
    pub trouble: Option<Trouble>,
}

impl Standing {
    pub(crate) fn shortfall(&self) -> usize {
        self.wanted.saturating_sub(self.running)
    }

    pub(crate) fn is_troubled(&self) -> bool {
        self.shortfall() > 0 || self.outdated > 0
    }

    /// It wants pods and has none.
    pub(crate) fn is_down(&self) -> bool {
        self.wanted > 0 && self.running == 0
    }

    /// How many pods are as they should be. In a rollout that stalls, the old ones are not.
    pub(crate) fn achieved(&self) -> usize {
        if self.outdated > 0 { self.updated } else { self.running }
    }

    /// A key that sorts the worst first: what is down, and then by the share and the number of pods lacking.
    pub(crate) fn severity(&self) -> impl Ord + use<> {
        let share = self.shortfall().saturating_mul(100) / self.wanted.max(1);
        (Reverse((share, self.shortfall(), self.outdated)), self.workload.clone())
    }
}

impl Cluster {
    /// The counts alone, which cost next to nothing.
    pub(super) fn standing(&self, id: RosterId) -> Standing {
        let roster = self.books.roster(id);
        let workload = &roster.workload;
        let wanted = match workload.controller {
            _ if roster.is_dormant => 0,
            Controller::Unknown if workload.belongs_to_nodes() => {
                roster.members.values().filter(|member| !member.is_stranded).count() + roster.vacancies.len()
            }
            _ => roster.wanted,
        };
        // A Job that gives up deletes the rest of its pods.
        let running = if roster.has_given_up() { 0 } else { roster.running() };
        Standing {
            workload: workload.name.clone(),
            wanted,
            running,
            updated: roster.current().running.min(running),
            outdated: roster.outdated(),
            trouble: None,
        }
    }

    /// The counts, and the cause of any trouble.
    pub(super) fn diagnosis(&mut self, id: RosterId) -> Standing {
        let standing = self.standing(id);
        if !standing.is_troubled() {
            return standing;
        }
        let mut trouble = self.why_short(id);
        if standing.outdated > 0 {
            let (cause, underlying_reason) =
                (format!("the rollout stalls, as {}", trouble.cause), Some(trouble.reason));
            trouble = Trouble { reason: Code::RolloutStalled, underlying_reason, cause, ..trouble };
        }
        Standing { trouble: Some(trouble), ..standing }
    }

    /// The workload's pod that best shows why it is short: one of the newest revision, if any of those is stuck.
    pub(super) fn stuck_member(&self, id: RosterId) -> Option<Arc<Member>> {
        let roster = self.books.roster(id);
        let is_excused = |member: &Member| member.is_stranded && roster.workload.belongs_to_nodes();
        let stuck = roster.members.values().filter(|member| !member.is_running() && !is_excused(member));
        stuck
            .min_by_key(|member| {
                (member.revision != roster.current().name, !member.is_pending(), &member.pod.key)
            })
            .cloned()
    }

    pub(super) fn why_short(&mut self, id: RosterId) -> Trouble {
        let roster = Arc::clone(self.books.roster(id));
        if roster.has_given_up() {
            return Trouble::new(
                Code::JobFailed,
                "each eviction counts as a failure, and its backoffLimit allows no more",
            )
            .with_fix("add a podFailurePolicy that ignores DisruptionTarget");
        }
        if let Some(refusal) = &roster.refusal {
            return refusal.trouble.clone();
        }
        let Some(member) = self.stuck_member(id) else { return why_absent(&roster) };
        let trouble = self.why_not_running(&member);
        let stuck = roster.leaving.values().filter(|old| old.is_stranded && member.is_pending());
        match stuck.min_by_key(|old| &old.pod.key).filter(|old| self.stands_in_the_way(old, &member.pod)) {
            Some(old) => {
                let node = old.pod.node_name.as_deref().unwrap_or_default();
                let cause = format!("{}, while its old pod stays Terminating on {node}", trouble.cause);
                Trouble { cause, ..trouble }.with_fix(fence(node))
            }
            None => trouble,
        }
    }

    /// Whether the pod would fit if the old one, which is on a failed node, had gone.
    fn stands_in_the_way(&mut self, old: &Member, pod: &Arc<Pod>) -> bool {
        let mut transaction = self.engine.transaction(NOW);
        transaction.evict(&old.pod.key, pod) && matches!(transaction.preview(pod), Verdict::Node(_))
    }

    pub(super) fn why_not_running(&mut self, member: &Member) -> Trouble {
        let Some(node) = &member.pod.node_name else {
            return self
                .misspelt_scheduler(&member.pod)
                .unwrap_or_else(|| why_pending(&mut self.engine, &member.pod));
        };
        if let Some(claim) = &member.awaited_claim {
            let holder = self.holder_elsewhere(claim, node);
            let elsewhere =
                holder.and_then(|holder| holder.pod.node_name.as_deref()).unwrap_or("another node");
            let cause = format!(
                "its pod on {node} cannot start while the volume of claim {claim} is attached to {elsewhere}"
            );
            return Trouble::new(Code::VolumeInUse, cause).with_fix(match holder {
                Some(holder) if holder.is_stranded => fence(elsewhere),
                _ => "run one replica with the strategy Recreate, or use a ReadWriteMany volume".into(),
            });
        }
        let nodes = &self.engine.state().nodes;
        if nodes.named(node).is_none() {
            let fix = match nearest(node, nodes.iter().map(|(_, node)| node.name.as_str())) {
                Some(meant) => format!("set nodeName to {meant}, or remove it"),
                None => "create the pod again without nodeName".into(),
            };
            return Trouble::new(
                Code::NodeMissing,
                format!("its nodeName is {node}, and no such node exists"),
            )
            .with_fix(fix);
        }
        Trouble::new(Code::NodeFailed, format!("its pod stays on {node}, which has failed"))
            .with_fix("limit its tolerationSeconds for node.kubernetes.io/unreachable, or delete the node")
    }

    fn is_scheduler_known(&self, pod: &Pod) -> bool {
        self.rules.schedulers.contains(&pod.scheduler_name)
    }

    /// The trouble of a pod whose `schedulerName` is all but one that exists. Nothing will ever place it.
    pub(super) fn misspelt_scheduler(&self, pod: &Pod) -> Option<Trouble> {
        if self.is_scheduler_known(pod) {
            return None;
        }
        let name = &pod.scheduler_name;
        let meant = nearest(name, self.rules.schedulers.iter().map(Str::as_str))?;
        // A second profile is often named like the first, with something added.
        let is_variant = name
            .strip_prefix(meant)
            .is_some_and(|rest| rest.contains(|c: char| c == '-' || c.is_ascii_digit()));
        let cause = format!("no scheduler will take it, as none is called {name:?}");
        (!is_variant).then(|| {
            Trouble::new(Code::UnknownScheduler, cause).with_fix(format!("set schedulerName: {meant}"))
        })
    }

    /// A warning for a pod that is placed all the same, although nothing shows that its scheduler exists.
    pub(super) fn unknown_scheduler(&self, pod: &Pod) -> Option<Warning> {
        (!self.is_scheduler_known(pod)).then(|| {
            Doubt::UnknownScheduler.about(format!(
                "Some pods have the schedulerName {:?}, which nothing shows to exist. Unless it does, no scheduler will take them.",
                pod.scheduler_name
            ))
        })
    }

    /// Everything that the reader of an answer should be told.
    pub(super) fn all_warnings(&self) -> Vec<Warning> {
        let mut warnings = self.warnings.clone();
        warnings.extend(self.rules.coverage.warnings());
        for roster in self.books.ids().map(|id| self.books.roster(id)).filter(|roster| roster.updates > 0) {
            let name = &roster.workload.name;
            if matches!(roster.workload.controller, Controller::StatefulSet(order) if order.has_own_pace) {
                warnings.insert(Doubt::NotSimulated.about(format!(
                    "{name} sets maxUnavailable, which is not simulated, so its pods were updated one at a time."
                )));
            }
            let kept = roster.old_pods() - roster.outdated();
            if kept > 0 {
                warnings.insert(Doubt::NotSimulated.about(format!(
                    "{name} is paused, partitioned or updated on deletion, so its new template was not tried on {kept} of its pods."
                )));
            }
        }
        warnings.into_iter().collect()
    }
}

/// How to make Kubernetes give up on the pods of a failed node.
fn fence(node: &str) -> String {
    format!("once {node} is surely off, delete it or taint it node.kubernetes.io/out-of-service")
}

/// Why a workload whose pods all run is still not as it should be.
fn why_absent(roster: &Roster) -> Trouble {
    let name = |member: &Arc<Member>| member.pod.key.name.clone();
    let on_failed_node =
        roster.leaving.values().chain(roster.members.values()).filter(|member| member.is_stranded);
    let failed_node = on_failed_node.filter_map(|member| member.pod.node_name.clone()).min();
    let unready = roster.members.values().filter(|member| !member.is_ready()).map(name).min();
    match (roster.workload.name.kind.as_str(), failed_node, unready) {
        ("Pod", ..) => Trouble::new(Code::Lost, "it has no controller, so nothing replaces it")
            .with_fix("run it from a Deployment or a Job"),
        (_, Some(node), _) => Trouble::new(
            Code::NodeFailed,
            format!("it waits for its pod on {node} to terminate, and that node has failed"),
        )
        .with_fix(fence(&node)),
        (_, _, Some(pod)) => Trouble::new(Code::NotReady, format!("it waits for {pod} to be ready")),
        _ => match roster.leaving.values().map(name).min() {
            Some(pod) => Trouble::new(Code::NotReady, format!("it waits for {pod} to terminate")),
            None => Trouble::new(Code::Lost, "nothing replaces its pods"),
        },
    }
}
