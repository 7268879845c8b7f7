//! Plays a proposal on copies of the cluster, as `simulate` does, under one seed after another.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::obstacles::protection_of;
use super::{Obstacle, Plan};
use crate::model::{Key, Kind, Map, Set, Str, counted};
use crate::simulate::check::Baseline;
use crate::simulate::cluster::{Member, RosterId};
use crate::simulate::what_if::argument_error;
use crate::simulate::{
    Cause, Cluster, Code, Comparison, Doubt, Eviction, InputError, NodeChoice, Progress, WhatIf,
};

/// How many seeds a plan must pass under. They are counted up from the cluster's own.
pub(super) const ROUNDS: usize = 5;
/// A search stops improving its plan once it has handled about this many pods. Counting work instead of time
/// gives the same plan on every machine.
const MAX_EFFORT: usize = 250_000;
/// A small cluster is given less, since there is less to gain: this much, and some more for each pod.
const LEAST_EFFORT: usize = 40_000;
const EFFORT_PER_POD: usize = 100;
/// About this many nodes or workloads that are only looked at cost as much as one pod that is placed.
const GLANCES_PER_POD: usize = 4;

pub(super) const QUIETLY: Progress<'static> = &|_, _| {};

/// How the cluster fares under one seed if nothing is done. A plan is not blamed for any of it.
pub(super) struct Control {
    pub workloads: Map<RosterId, Baseline>,
    preempted: Set<Key>,
}

/// A proposal that failed, with the cluster as it was left.
pub(super) struct Setback {
    pub cluster: Cluster,
    /// The workloads that suffered. There is at least one.
    pub harmed: Vec<RosterId>,
    /// What went wrong, if it does not show in the workloads' pods.
    pub finding: Option<Obstacle>,
    /// The node or the domain whose loss brought it about.
    pub loss: Option<Str>,
}

/// The cluster as a proposal left it, if that passed.
pub(super) type Outcome = Result<Cluster, Box<Setback>>;

impl Setback {
    pub fn of(cluster: Cluster, harmed: Vec<RosterId>) -> Box<Self> {
        Box::new(Self { cluster, harmed, finding: None, loss: None })
    }

    pub fn found(cluster: Cluster, id: RosterId, finding: Obstacle) -> Box<Self> {
        let finding = Some(finding.of(&cluster.books.roster(id).workload.name));
        Box::new(Self { finding, ..*Self::of(cluster, vec![id]) })
    }

    pub fn obstacle(&mut self) -> Obstacle {
        if let Some(finding) = &self.finding {
            return finding.clone();
        }
        let is_short = |id: &RosterId| self.cluster.standing(*id).is_troubled();
        let id = self.harmed.iter().copied().find(is_short).unwrap_or(self.harmed[0]);
        let standing = self.cluster.diagnosis(id);
        let obstacle = match (standing.trouble.clone(), &self.loss) {
            // The cordon is the plan's own, so it would be a confusing thing to blame.
            (Some(trouble), None) if trouble.reason == Code::Cordoned => Obstacle::new(
                Code::NodeAffinity.name(),
                "its node selector or affinity suits no node that stays",
            ),
            (Some(trouble), None) => {
                let lacking = counted(standing.shortfall(), "pod");
                Obstacle { cause: format!("it would lack {lacking}, as {}", trouble.cause), ..trouble.into() }
            }
            (Some(trouble), Some(loss)) => Obstacle::new(
                "loss",
                format!("it would not survive the loss of {loss}, as {}", trouble.cause),
            ),
            (None, _) => {
                let report = &self.cluster.report;
                let left =
                    report.blocked.iter().chain(&report.returned).find(|pod| pod.owner == standing.workload);
                left.map_or_else(
                    || Obstacle::new(Code::Lost.name(), "it would lose pods"),
                    |pod| pod.trouble.clone().into(),
                )
            }
        };
        obstacle.of(&standing.workload)
    }
}

fn preemptions(cluster: &Cluster) -> impl Iterator<Item = (Key, &Eviction)> {
    let preempted = cluster.report.evictions.iter().filter(|eviction| eviction.cause == Cause::Preemption);
    preempted.map(|eviction| (Key::new(eviction.namespace.clone(), eviction.name.clone()), eviction))
}

/// Holds the cluster that a plan is for, and keeps count of the work that has been spent on it.
pub(super) struct Prover<'a> {
    /// The cluster as it was read. Every play starts from a copy of it.
    pub start: Cluster,
    /// The same once it has come to rest under the first seed.
    pub rested: Cluster,
    /// One for each round, made when it is first needed.
    controls: [Option<Arc<Control>>; ROUNDS],
    /// The round that failed last. It goes first, as the likeliest to fail again.
    strictest: usize,
    effort: usize,
    limit: usize,
    progress: Progress<'a>,
}

impl<'a> Prover<'a> {
    /// `scales` are changes to workloads, which the plan takes as given.
    pub fn new(mut start: Cluster, scales: &[WhatIf], progress: Progress<'a>) -> Result<Self, InputError> {
        start.make_changes(scales)?;
        let mut rested = start.duplicate();
        rested.come_through(&[]);
        rested.refuse_faulty_manifests()?;
        let limit = (LEAST_EFFORT + EFFORT_PER_POD * rested.books.pods.len()).min(MAX_EFFORT);
        Ok(Self { start, rested, controls: Default::default(), strictest: 0, effort: 0, limit, progress })
    }

    /// Fails unless the input shows every pod, as a plan that takes nodes away needs.
    pub fn require_whole_cluster(&self) -> Result<(), InputError> {
        if self.start.engine.state().nodes.is_empty() {
            return Err(argument_error(
                "there is no cluster to plan for; give a kubeconfig, or files with nodes".into(),
            ));
        }
        match &self.start.rules.coverage.only_namespace {
            Some(namespace) => Err(argument_error(format!(
                "only the pods of the namespace {namespace} could be read, so no node is known to be safe to drain"
            ))),
            None => Ok(()),
        }
    }

    pub fn spend(&mut self, pods: usize) {
        self.effort += pods;
        (self.progress)(self.effort, self.limit);
    }

    pub fn can_afford(&self, pods: usize) -> bool {
        self.effort.saturating_add(pods) < self.limit
    }

    pub fn is_spent(&self) -> bool {
        !self.can_afford(0)
    }

    pub fn seed(&self, round: usize) -> u64 {
        self.start.seed.wrapping_add(round as u64)
    }

    /// A copy of the cluster as it was read, which makes the choices of one round.
    pub fn copy(&self, round: usize) -> Cluster {
        let mut copy = self.start.duplicate();
        copy.seed = self.seed(round);
        copy.start_attempt(0);
        copy
    }

    pub fn control(&mut self, round: usize) -> Arc<Control> {
        if let Some(control) = &self.controls[round] {
            return Arc::clone(control);
        }
        let mut cluster = self.copy(round);
        cluster.come_through(&[]);
        let preempted = preemptions(&cluster).map(|(key, _)| key).collect();
        Arc::clone(
            self.controls[round].insert(Arc::new(Control { workloads: cluster.baselines(), preempted })),
        )
    }

    /// Why a pod that has been preempted should not have been.
    fn objection_to_preempting(&self, victim: &Member) -> Option<Obstacle> {
        let obstacle = protection_of(victim).or_else(|| {
            let budget = self.start.budget_keys(victim).pop()?;
            Some(Obstacle::new(
                Code::Budget.name(),
                format!("preemption need not respect its budget {budget}"),
            ))
        })?;
        let cause = format!("a more urgent pod would preempt {}, and {}", victim.pod.key, obstacle.cause);
        Some(Obstacle { cause, ..obstacle })
    }

    /// Judges a cluster on which a proposal has been played. It fails if a drain has not finished, if a pod that
    /// must stay has been preempted, or if a workload that `matters` is worse off than without the proposal.
    pub fn judge(
        &mut self,
        mut cluster: Cluster,
        round: usize,
        matters: impl Fn(RosterId) -> bool,
    ) -> Outcome {
        let (control, periodic) = (self.control(round), cluster.periodic());
        let glances = cluster.books.ids().len() + cluster.engine.state().nodes.len();
        self.spend(1 + cluster.report.pods.len() + periodic.len() + glances / GLANCES_PER_POD);

        let is_worse = |cluster: &Cluster, id: RosterId| {
            matters(id) && control.workloads.get(&id).is_some_and(|before| cluster.is_worse_than(id, before))
        };
        let is_running = |id: &RosterId| periodic.binary_search(id).is_err();
        let mut harmed: BTreeSet<_> =
            cluster.books.ids().filter(is_running).filter(|id| is_worse(&cluster, *id)).collect();
        let left = cluster.report.blocked.iter().chain(&cluster.report.returned);
        harmed.extend(left.filter_map(|pod| cluster.books.roster_ids.get(&pod.owner)));
        if !harmed.is_empty() {
            return Err(Setback::of(cluster, harmed.into_iter().collect()));
        }
        let objection = preemptions(&cluster).filter(|(key, _)| !control.preempted.contains(key)).find_map(
            |(key, eviction)| {
                Some((eviction.roster, self.objection_to_preempting(self.start.books.pods.get(&key)?)?))
            },
        );
        if let Some((id, objection)) = objection {
            return Err(Setback::found(cluster, id, objection));
        }
        // A CronJob has no pods between its runs, and still needs room for the next.
        for id in periodic {
            if cluster.try_run(id, |cluster| is_worse(cluster, id)) {
                cluster.wake(id);
                cluster.settle(QUIETLY);
                return Err(Setback::of(cluster, vec![id]));
            }
        }
        Ok(cluster)
    }

    /// Runs `play` for each round until one fails. If none does, it returns the cluster of the first.
    pub fn prove(&mut self, mut play: impl FnMut(&mut Self, usize) -> Outcome) -> Outcome {
        let first = self.strictest;
        let mut kept = play(self, first)?;
        for round in (0..ROUNDS).filter(|round| *round != first) {
            let cluster = play(self, round).inspect_err(|_| self.strictest = round)?;
            if round == 0 {
                kept = cluster;
            }
        }
        Ok(kept)
    }

    /// Wraps up a plan. `after` is the cluster as the plan leaves it, unless there is nothing to do.
    pub fn conclude<T>(mut self, actions: T, obstacles: Vec<Obstacle>, after: Option<Cluster>) -> Plan<T> {
        let mut map =
            Comparison::between(self.start.layout(), after.as_ref().unwrap_or(&self.rested).layout());
        if let Some(mut after) = after {
            let control = self.control(0);
            let preempted = preemptions(&after).filter(|(key, _)| !control.preempted.contains(key)).count();
            if preempted > 0 {
                let pods = counted(preempted, "pod");
                after.warn(
                    Doubt::NotSimulated.about(format!("On the way, more urgent pods may preempt {pods}.")),
                );
            }
            self.rested.warnings.append(&mut after.warnings);
            map.caption = Some(format!(
                "The scheduler chooses each pod's node. This is how it chose with seed {}.",
                self.seed(0)
            ));
        }
        Plan {
            complete: obstacles.is_empty(),
            actions,
            obstacles,
            seeds: (0..ROUNDS).map(|round| self.seed(round)).collect(),
            warnings: self.rested.all_warnings(),
            map,
        }
    }
}

impl Cluster {
    /// Drains the nodes, if there are any, and lets the cluster come to rest.
    pub(super) fn come_through(&mut self, drained: &[Str]) {
        let drains: Vec<_> = drained.iter().map(|name| WhatIf::Drain(NodeChoice::named(name))).collect();
        // A play fails only if a change names no node, and these names are the cluster's own.
        let _ = self.play(&drains, QUIETLY);
    }

    /// Deletes a node that has been drained, with the pods that are left on it.
    pub(super) fn delete_node(&mut self, name: &Str) {
        self.members_on(name).iter().for_each(|member| self.delete(member));
        self.remove(Kind::Node, &Key::global(name.clone()));
    }

    /// Whether a drain has evicted a pod that keeps data in an emptyDir.
    pub(super) fn has_lost_empty_dirs(&self) -> bool {
        self.report.evictions.iter().any(|eviction| eviction.loses_empty_dir)
    }
}
