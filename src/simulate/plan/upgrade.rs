//! `plan upgrade`: replaces nodes with new ones like them, in batches that are as large as the workloads allow.
//!
//! Each step starts where the last one left the pods, and that differs from seed to seed. So one cluster is kept for
//! each seed, and a step is taken only if it passes on all of them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::cover::{Cover, load_of, share_of};
use super::obstacles::is_control_plane;
use super::proof::{Outcome, Prover, QUIETLY, ROUNDS, Setback};
use super::{Addition, Obstacle, Plan, grouped};
use crate::model::{Node, Set, Str};
use crate::simulate::cluster::RosterId;
use crate::simulate::what_if::{across_zones, copy_of};
use crate::simulate::{Cluster, Doubt, InputError, NodeChoice, Progress, WhatIf, WorkloadName};
use crate::state::NodeSet;

/// How fast the nodes may be replaced.
#[derive(Clone, Copy)]
pub struct Pace {
    /// How many more nodes than now there may be at one time. `None` means as few as will do.
    pub spare: Option<usize>,
    pub max_batch: usize,
}

/// The steps that replace the nodes.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Upgrade {
    pub steps: Vec<Step>,
    /// The most nodes that there are at any time beyond today's number.
    pub spare: usize,
    /// With that many spares, it cannot be done in fewer batches.
    pub lower_bound: usize,
    /// The workloads that have all of their pods on one node, and so are down while those move.
    pub interrupted: BTreeSet<WorkloadName>,
    pub loses_empty_dirs: bool,
}

/// New nodes are added, and once they are ready, old ones are drained and deleted.
#[derive(Serialize)]
pub struct Step {
    pub add: Vec<Addition>,
    pub drain: Vec<Str>,
    /// Under the first seed.
    pub evictions: usize,
}

impl Step {
    fn new(added: &[Node], drained: &[Node], evictions: usize) -> Self {
        let alike = grouped(added, |node| {
            let copy = copy_of(node, Str::default());
            (copy.labels, copy.taints, copy.allocatable)
        });
        let add = alike.iter().map(|same| Addition::of(same[0], same.len())).collect();
        Self { add, drain: names_of(drained), evictions }
    }
}

fn names_of(nodes: &[Node]) -> Vec<Str> {
    nodes.iter().map(|node| node.name.clone()).collect()
}

impl Cluster {
    /// The services that draining these nodes would stop altogether, each with the number of its nodes.
    pub(super) fn stopped_by(&self, nodes: &[Str]) -> Vec<(RosterId, usize)> {
        let mut inside: BTreeMap<RosterId, Vec<_>> = BTreeMap::new();
        for member in
            self.drainable(&nodes.iter().cloned().collect()).into_iter().filter(|member| member.is_running())
        {
            inside.entry(member.roster).or_default().push(member);
        }
        inside.retain(|id, members| {
            let roster = self.books.roster(*id);
            !roster.workload.is_batch && members.len() == roster.running()
        });
        if inside.is_empty() {
            return Vec::new();
        }
        let (needs, mut stopped) = (self.budget_needs(), Vec::new());
        for (id, members) in inside {
            let budgets = self.budget_keys(&members[0]);
            let is_paced = members.len() > 1
                && budgets.iter().any(|budget| needs.get(budget).is_some_and(|need| need.desired > Some(0)));
            let homes: Set<_> = members.iter().map(|member| &member.pod.node_name).collect();
            stopped.extend((!is_paced).then_some((id, homes.len())));
        }
        stopped
    }

    /// Adds a replacement for each of the `models`, and deletes the nodes that were `drained` earlier.
    fn renew(&mut self, models: &[Node], drained: &[Str]) {
        if !models.is_empty() {
            self.add_nodes(models.to_vec(), models.len());
        }
        drained.iter().for_each(|name| self.delete_node(name));
        self.start_daemons();
        self.settle(QUIETLY);
    }
}

/// An upgrade that is under way.
struct Rollout<'a, 'p> {
    prover: &'a mut Prover<'p>,
    /// The cluster after the steps so far, under each seed.
    worlds: Vec<Cluster>,
    /// The last batch. Its nodes are deleted as the next step begins, since their replacements are copied from them.
    drained: Vec<Str>,
    /// Those of its nodes that have no replacement yet.
    owed: Vec<Node>,
    upgrade: Upgrade,
}

impl Rollout<'_, '_> {
    fn play(&mut self, round: usize, added: &[Node], batch: &[Str], stopped: &mut Vec<RosterId>) -> Outcome {
        let mut cluster = self.worlds[round].fork_with_pending();
        cluster.start_attempt(0);
        cluster.renew(added, &self.drained);
        for (id, nodes) in cluster.stopped_by(batch) {
            if nodes > 1 {
                let finding = Obstacle::new("all-at-once", "the batch holds all of its replicas");
                return Err(Setback::found(cluster, id, finding));
            }
            stopped.push(id);
        }
        cluster.come_through(batch);
        self.prover.judge(cluster, round, |_| true)
    }

    /// Takes one step if it passes. Up to `spare` of the batch get their replacements before they are drained.
    fn try_step(&mut self, batch: &[Node], spare: usize) -> Result<(), Box<Setback>> {
        let (early, late) = batch.split_at(spare.min(batch.len()));
        let (added, names) = ([&self.owed[..], early].concat(), names_of(batch));
        let (mut worlds, mut stopped) = (Vec::new(), Vec::new());
        for round in 0..ROUNDS {
            worlds.push(self.play(round, &added, &names, &mut stopped)?);
        }
        let upgrade = &mut self.upgrade;
        upgrade.steps.push(Step::new(&added, batch, worlds[0].report.evictions.len()));
        upgrade.spare = upgrade.spare.max(early.len());
        upgrade.loses_empty_dirs |= worlds.iter().any(Cluster::has_lost_empty_dirs);
        upgrade
            .interrupted
            .extend(stopped.into_iter().map(|id| worlds[0].books.roster(id).workload.name.clone()));
        (self.worlds, self.drained, self.owed) = (worlds, names, late.to_vec());
        Ok(())
    }

    /// Takes the largest batch that it finds from the front of `left`, starting from a guess. Returns its size.
    fn advance(&mut self, left: &[Node], guess: usize, spare: usize) -> Result<usize, Box<Setback>> {
        let mut size = guess.clamp(1, left.len());
        loop {
            match self.try_step(&left[..size], spare) {
                Ok(()) => return Ok(size),
                Err(setback) if size == 1 => return Err(setback),
                Err(_) => size = size * 3 / 4,
            }
        }
    }
}

impl Cluster {
    pub(crate) fn plan_upgrade(
        self,
        scales: &[WhatIf],
        choice: &NodeChoice,
        pace: Pace,
        progress: Progress<'_>,
    ) -> Result<Plan<Upgrade>, InputError> {
        let mut prover = Prover::new(self, scales, QUIETLY)?;
        prover.require_whole_cluster()?;
        let (rested, mut obstacles) = (&prover.rested, Vec::new());
        let (mut nodes, needs) = (rested.chosen(Some(choice), &Set::default())?, rested.budget_needs());
        nodes.retain(|node| {
            // Nothing here knows of etcd's quorum, which the wrong order would lose.
            let held = if is_control_plane(node) {
                let obstacle = Obstacle::new("control-plane", "it runs the control plane");
                Some(
                    obstacle
                        .with_fix("replace these one at a time, with the cluster's installer")
                        .on(&node.name),
                )
            } else {
                rested.why_undrainable(node, rested, &needs)
            };
            held.map(|held| obstacles.push(held)).is_none()
        });
        // The emptiest go first, and zones take turns, so that no batch takes much of one zone's room.
        nodes.sort_by_cached_key(|node| {
            let load = load_of(rested.members_on(&node.name).iter().map(|member| &*member.pod));
            (share_of(&load, &node.allocatable) * 1e6) as u64
        });
        across_zones(&mut nodes);
        let (cover, offers) = Cover::of_running_pods(rested);
        let positions = |names: &[Str]| -> NodeSet {
            names
                .iter()
                .filter_map(|name| offers.binary_search_by(|offer| offer.node.name.cmp(name)).ok())
                .collect()
        };
        let most = |names: &[Str], spare: usize| {
            cover.most_away(&positions(names), spare).clamp(1, pace.max_batch.max(1))
        };

        let mut worlds: Vec<_> = (0..ROUNDS).map(|round| prover.copy(round)).collect();
        worlds.iter_mut().for_each(|world| world.come_through(&[]));
        let (drained, owed, upgrade) = Default::default();
        let mut rollout = Rollout { prover: &mut prover, worlds, drained, owed, upgrade };
        let (mut left, mut spare) = (&nodes[..], pace.spare.unwrap_or(0));
        let mut guess = most(&names_of(&nodes), spare);
        while let Some(next) = left.first() {
            progress(nodes.len() - left.len(), nodes.len());
            let mut taken = rollout.advance(left, guess, spare);
            if taken.is_err() && pace.spare.is_none() && spare == 0 {
                taken = rollout.advance(left, 1, 1).inspect(|_| spare = 1);
            }
            let size = taken.unwrap_or_else(|mut setback| {
                obstacles.push(setback.obstacle().on(&next.name));
                1
            });
            left = &left[size..];
            guess = (size + size.div_ceil(4)).max(guess / 2).min(pace.max_batch);
        }

        let Rollout { mut worlds, drained, owed, mut upgrade, .. } = rollout;
        let replaced: Vec<_> = upgrade.steps.iter().flat_map(|step| step.drain.clone()).collect();
        upgrade.lower_bound =
            replaced.len().div_ceil(most(&replaced, upgrade.spare)).min(upgrade.steps.len());
        let mut after = worlds.swap_remove(0);
        after.renew(&owed, &drained);
        if !owed.is_empty() {
            upgrade.steps.push(Step::new(&owed, &[], 0));
        }
        for workload in &upgrade.interrupted {
            after.warn(Doubt::AllAtOnce.about(format!(
                "{workload} may have all of its pods on one node, and is then down while they move. Give it replicas on several nodes, or a budget."
            )));
        }
        let after = (!replaced.is_empty()).then_some(after);
        Ok(prover.conclude(upgrade, obstacles, after))
    }
}
