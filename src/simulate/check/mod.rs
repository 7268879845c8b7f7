//! `check`: what a change makes worse.
//!
//! The cluster first comes to rest, and each workload's pods are counted. The change is then played, and the pods
//! are counted again. Which of two equal nodes a pod gets, or which of two pods stops first, can decide whether a
//! rollout ends. So the change is played several times, and it fails if any attempt does.

mod losses;

use std::collections::BTreeMap;

use serde::Serialize;

pub(super) use losses::Domain;
pub use losses::Loss;

use super::cluster::{Mode, RosterId};
use super::what_if::{Upset, argument_error};
use super::{
    Blocked, Cluster, Code, Doubt, InputError, Inventory, Progress, Standing, Trouble, Warning, WhatIf,
    WorkloadName,
};
use crate::model::{Effect, Map, Str, counted};

/// An order of events that makes two rollouts collide can be as rare as one in a hundred.
const MAX_ATTEMPTS_AT_CHANGE: usize = 256;
/// There are many losses to try, and each has fewer steps than a rollout.
const MAX_ATTEMPTS_AT_LOSS: usize = 32;
/// Attempts are made until about this many pods have been handled, so a large change is played only once.
const PODS_FOR_ATTEMPTS: usize = 20_000;
/// Looking for a fix costs as much as an `explain`, so it is done only for the first few failures.
const MAX_ADVISED: usize = 20;

/// What is to be checked.
#[derive(Default)]
pub struct Change {
    pub manifests: Option<Inventory>,
    pub what_ifs: Vec<WhatIf>,
    /// Tried after the rest has been done.
    pub losses: Vec<Loss>,
}

/// The answer of `check`. Its JSON form is a stable interface.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    pub passed: bool,
    pub summary: Summary,
    /// The worst is first.
    pub failures: Vec<Failure>,
    /// The workloads that were applied or scaled, and that end as they should.
    pub changed: Vec<Standing>,
    pub not_simulated: Vec<WorkloadName>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub failures: usize,
    pub warnings: usize,
    pub workloads: usize,
    /// The workloads that were in trouble before the change.
    pub already_in_trouble: usize,
    /// How many nodes, zones or pools were lost, one at a time.
    pub losses: usize,
}

/// A workload that the change makes worse, or that keeps a drain from finishing.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    /// At its worst. It always has a trouble.
    #[serde(flatten)]
    pub standing: Standing,
    pub running_before: usize,
    /// The pods that a drain leaves on its nodes.
    pub blocked: Vec<Str>,
    /// Each node or domain whose loss brings it about, the worst first. It is empty if the change itself does.
    pub losses: Vec<Str>,
    /// It happened in so many of the `attempts`. If not in all, it depends on chance.
    pub failed_attempts: usize,
    pub attempts: usize,
}

/// The cluster on either side of a change that has been checked. Its losses have been taken back.
pub(crate) struct Played {
    before: Cluster,
    after: Cluster,
}

/// A workload before a change.
#[derive(Clone, Default)]
pub(super) struct Baseline {
    pub standing: Standing,
    updates: usize,
}

impl Baseline {
    fn is_better_than(&self, after: &Standing, updates: usize) -> bool {
        let before = &self.standing;
        let stalls_anew = after.outdated > 0 && (before.outdated == 0 || updates > self.updates);
        // A DaemonSet that loses a pod along with its node is no worse off.
        let is_daemon = matches!(after.workload.kind.as_str(), "DaemonSet" | "Node");
        let has_lost_pods = !is_daemon && after.running < before.running.min(after.wanted);
        stalls_anew || has_lost_pods || after.shortfall() > before.shortfall()
    }
}

/// A workload can fail in two ways at once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    LacksPods,
    HoldsDrain,
}

/// The failures found so far.
#[derive(Default)]
struct Findings {
    failures: BTreeMap<(WorkloadName, Harm), Failure>,
    advised: usize,
}

impl Findings {
    /// Notes a workload that has got worse. The cause is worked out only if it is the worst case so far.
    fn note(&mut self, cluster: &mut Cluster, id: RosterId, before: &Baseline) -> Option<&mut Failure> {
        let after = cluster.standing(id);
        if !before.is_better_than(&after, cluster.books.roster(id).updates) {
            return None;
        }
        let failure = self
            .failures
            .entry((after.workload.clone(), Harm::LacksPods))
            .or_insert_with(|| Failure::new(before));
        if failure.standing.trouble.is_none() || after.severity() < failure.standing.severity() {
            failure.standing = cluster.diagnosis(id);
            if self.advised < MAX_ADVISED {
                self.advised += 1;
                cluster.advise(id, &mut failure.standing);
            }
        }
        Some(failure)
    }

    fn note_leftovers(&mut self, cluster: &Cluster) {
        let mut by_owner: BTreeMap<&WorkloadName, Vec<&Blocked>> = BTreeMap::new();
        for blocked in cluster.report.blocked.iter().chain(&cluster.report.returned) {
            by_owner.entry(&blocked.owner).or_default().push(blocked);
        }
        for (owner, pods) in by_owner {
            let Some(id) = cluster.books.roster_ids.get(owner) else { continue };
            let failure = self.failures.entry((owner.clone(), Harm::HoldsDrain)).or_insert_with(|| {
                let (first, standing) = (&pods[0].trouble, cluster.standing(*id));
                let cause = format!("the drain cannot finish, as {}", first.cause);
                Failure {
                    running_before: standing.running,
                    standing: Standing { trouble: Some(Trouble { cause, ..first.clone() }), ..standing },
                    blocked: pods.iter().map(|pod| pod.name.clone()).collect(),
                    ..Failure::new(&Baseline::default())
                }
            });
            failure.failed_attempts += 1;
        }
    }
}

impl Failure {
    fn new(before: &Baseline) -> Self {
        Self {
            standing: Standing::default(),
            running_before: before.standing.running,
            blocked: Vec::new(),
            losses: Vec::new(),
            failed_attempts: 0,
            attempts: 0,
        }
    }

    pub fn reason(&self) -> Option<Code> {
        self.standing.trouble.as_ref().map(|trouble| trouble.reason)
    }
}

/// How many attempts to make, when one of them handles so many pods.
fn affordable_attempts(pods: usize) -> usize {
    (PODS_FOR_ATTEMPTS / pods.max(1)).max(1)
}

/// The same for a round of losses.
pub(super) fn attempts_for(pods: usize) -> usize {
    affordable_attempts(pods).min(MAX_ATTEMPTS_AT_LOSS)
}

impl Cluster {
    fn baseline(&self, id: RosterId) -> Baseline {
        Baseline { standing: self.standing(id), updates: self.books.roster(id).updates }
    }

    /// Every workload as it is now. For a CronJob, that is how its next run would fare.
    pub(super) fn baselines(&mut self) -> Map<RosterId, Baseline> {
        let mut baselines: Map<_, _> = self.books.ids().map(|id| (id, self.baseline(id))).collect();
        for id in self.periodic() {
            baselines.insert(id, self.try_run(id, |cluster| cluster.baseline(id)));
        }
        baselines
    }

    pub(super) fn is_worse_than(&self, id: RosterId, before: &Baseline) -> bool {
        before.is_better_than(&self.standing(id), self.books.roster(id).updates)
    }

    /// The nodes that have taints which evict.
    fn evicting_nodes(&self) -> BTreeMap<Str, Upset> {
        let nodes = self.engine.state().nodes.iter();
        let tainted =
            nodes.filter(|(_, node)| node.taints.iter().any(|taint| taint.effect == Effect::NoExecute));
        tainted.map(|(_, node)| (node.name.clone(), Upset { is_tainted: true, ..Upset::default() })).collect()
    }

    /// Finishes all that the cluster has under way, so that none of it is blamed on the change.
    fn come_to_rest(&mut self, progress: Progress<'_>) -> Result<(), InputError> {
        let terminating = self.books.pods.values().filter(|member| member.pod.is_terminating);
        self.agenda.dying = terminating.map(|member| member.pod.key.clone()).collect();
        self.evict_for_taints(&self.evicting_nodes());
        self.play(&[], progress)
    }

    /// Plays the change, but for its losses, on a copy of this cluster.
    fn attempt(&self, change: &Change, number: usize, progress: Progress<'_>) -> Result<Self, InputError> {
        let mut copy = self.fork();
        copy.start_attempt(number as u64);
        let pending = self.books.pods.values().filter(|member| member.is_pending());
        let mut pending: Vec<_> = pending.map(|member| &member.pod.key).collect();
        pending.sort();
        pending.into_iter().for_each(|key| copy.requeue(key));
        if let Some(manifests) = &change.manifests {
            copy.load(manifests.clone())?;
            copy.agenda.has_freed = true;
            if manifests.coverage.has("Node") {
                copy.evict_for_taints(&copy.evicting_nodes());
                copy.stir_daemon_sets();
            }
        }
        copy.play(&change.what_ifs, progress)?;
        Ok(copy)
    }

    /// Notes every workload that is worse than in `baselines`.
    fn compare(&mut self, baselines: &Map<RosterId, Baseline>, findings: &mut Findings) {
        let (periodic, new) = (self.periodic(), Baseline::default());
        for id in self.books.ids() {
            let mut note = |cluster: &mut Self| {
                if let Some(failure) = findings.note(cluster, id, baselines.get(&id).unwrap_or(&new)) {
                    failure.failed_attempts += 1;
                }
            };
            if periodic.binary_search(&id).is_ok() { self.try_run(id, note) } else { note(self) }
        }
        findings.note_leftovers(self);
    }

    fn warn_of_missing_kinds(&mut self, manifests: &Inventory) {
        let coverage = &self.rules.coverage;
        let mut warnings = vec![coverage.lacks("ResourceQuota", "they may refuse new pods")];
        for kind in
            ["Deployment", "StatefulSet", "DaemonSet"].into_iter().filter(|kind| manifests.coverage.has(kind))
        {
            warnings.push(coverage.lacks(kind, "a manifest that changes nothing looks like a rollout"));
        }
        if manifests.items.is_empty() {
            let text = "The files that were applied hold only kinds that scheduling does not read.";
            warnings.push(Some(Doubt::NotSimulated.about(text)));
        }
        if let Some(count) = manifests.skipped.get("HorizontalPodAutoscaler") {
            let autoscalers = counted(*count, "HorizontalPodAutoscaler");
            warnings.push(Some(Doubt::NotSimulated.about(format!(
                "The change has {autoscalers}, and no scaling is simulated. Try its most with --scale."
            ))));
        }
        self.warnings.extend(warnings.into_iter().flatten());
    }

    pub fn check(self, change: &Change, progress: Progress<'_>) -> Result<Check, InputError> {
        Ok(self.check_and_keep(change, progress)?.0)
    }

    /// The same, with the cluster as it was before the change and as the first attempt left it.
    pub(crate) fn check_and_keep(
        mut self,
        change: &Change,
        progress: Progress<'_>,
    ) -> Result<(Check, Played), InputError> {
        if change.manifests.as_ref().is_some_and(Inventory::is_empty) {
            return Err(argument_error("the files given to --apply hold no objects".into()));
        }
        let has_first_part = change.manifests.is_some() || !change.what_ifs.is_empty();
        if self.engine.state().nodes.is_empty() {
            return Err(argument_error(
                "there is no cluster to check; give a kubeconfig, or files with nodes".into(),
            ));
        }
        self.mode = Mode::Check;
        self.come_to_rest(progress)?;
        change.manifests.iter().for_each(|manifests| self.warn_of_missing_kinds(manifests));
        for id in self.books.ids() {
            if self.books.roster(id).is_changed {
                self.books.roster_mut(id).is_changed = false;
            }
        }
        let baselines = self.baselines();

        let mut findings = Findings::default();
        let mut changed = self.attempt(change, 0, progress)?;
        if has_first_part {
            // Every attempt also looks over the pods that stay, and applies the manifests again.
            let applied = change.manifests.as_ref().map_or(0, |manifests| manifests.items.len());
            let upkeep = self.books.pods.len() / 16 + applied / 4 + self.periodic().len();
            let handled = changed.report.pods.len() + upkeep;
            let attempts = affordable_attempts(handled).min(MAX_ATTEMPTS_AT_CHANGE);
            changed.compare(&baselines, &mut findings);
            for number in 1..attempts {
                self.attempt(change, number, &|_, _| {})?.compare(&baselines, &mut findings);
            }
            findings.failures.values_mut().for_each(|failure| failure.attempts = attempts);
        }
        changed.warnings.append(&mut self.warnings);
        let mut failures: Vec<_> = findings.failures.into_values().collect();
        let mut losses = 0;
        for loss in &change.losses {
            losses += changed.try_losses(loss, &mut failures, progress)?;
        }
        failures.sort_by_cached_key(|failure| (!failure.losses.is_empty(), failure.standing.severity()));

        let is_fine = |standing: &Standing| {
            !standing.is_troubled()
                && failures.iter().all(|failure| failure.standing.workload != standing.workload)
        };
        let applied = changed
            .books
            .ids()
            .filter(|id| changed.books.roster(*id).is_changed || !baselines.contains_key(id));
        let warnings = changed.all_warnings();
        let check = Check {
            passed: failures.is_empty(),
            summary: Summary {
                failures: failures.len(),
                warnings: warnings.len(),
                workloads: changed.books.ids().len(),
                already_in_trouble: baselines.values().filter(|before| before.standing.is_troubled()).count(),
                losses,
            },
            changed: applied
                .map(|id| changed.standing(id))
                .filter(|standing| standing.wanted > 0)
                .filter(is_fine)
                .collect(),
            not_simulated: [&self.report.not_simulated[..], &changed.report.not_simulated].concat(),
            failures,
            warnings,
        };
        Ok((check, Played { before: self, after: changed }))
    }
}
