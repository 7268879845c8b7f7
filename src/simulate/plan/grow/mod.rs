//! `plan grow`: the cheapest new nodes with which no pod is Pending.
//!
//! `types` finds the kinds of node to choose from, `packing` guesses which of them some stuck pods need, and
//! `search` goes from guesses to the cheapest mix that passes.

mod packing;
mod search;
mod types;

use std::collections::BTreeMap;

use serde::Serialize;

pub use types::Suppliers;

use super::proof::Prover;
use super::{Addition, Cost, Obstacle, Plan, Price};
use crate::model::counted;
use crate::simulate::cluster::RosterId;
use crate::simulate::{Cluster, InputError, Progress, WhatIf};
use search::Search;

/// Looking for a fix costs as much as an `explain`, so it is done only for the first few workloads.
const MAX_ADVISED: usize = 10;

/// The nodes to add, and what they cost.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Growth {
    pub add: Vec<Addition>,
    /// How many pods are Pending without them, and how many with them.
    pub pending_before: usize,
    pub pending_after: usize,
    #[serde(flatten)]
    pub cost: Cost,
}

/// Why each workload that still has Pending pods has them.
fn obstacles_in(cluster: &mut Cluster) -> Vec<Obstacle> {
    let mut obstacles = Vec::new();
    for (id, pods) in cluster.pending_by_workload() {
        let mut standing = cluster.diagnosis(id);
        if obstacles.len() < MAX_ADVISED {
            cluster.advise(id, &mut standing);
        }
        let trouble = standing.trouble.unwrap_or_else(|| cluster.why_short(id));
        let cause = format!("no new node helps {}, as {}", counted(pods, "Pending pod"), trouble.cause);
        obstacles.push(Obstacle { cause, ..trouble.into() }.of(&standing.workload));
    }
    obstacles
}

impl Cluster {
    fn pending_by_workload(&self) -> BTreeMap<RosterId, usize> {
        let mut pending = BTreeMap::new();
        self.pending_members().for_each(|member| *pending.entry(member.roster).or_default() += 1);
        pending
    }

    pub(crate) fn plan_grow(
        self,
        scales: &[WhatIf],
        prices: &[Price],
        suppliers: Suppliers,
        progress: Progress<'_>,
    ) -> Result<Plan<Growth>, InputError> {
        let mut prover = Prover::new(self, scales, progress)?;
        let types = suppliers.types_for(&mut prover.rested, prices)?;
        let pending_before = prover.rested.pending_members().count();
        let mut search = Search::new(&mut prover, &types);
        let lower_bound = search.run();
        let (counts, cost, mut after) = (search.best, search.cost, search.after);

        let chosen = types.iter().zip(counts).filter(|(_, count)| *count > 0);
        let add = chosen.map(|(kind, count)| Addition::of(&kind.offer.node, count)).collect();
        let last = after.as_mut().unwrap_or(&mut prover.rested);
        let pending_after = last.pending_members().count();
        let obstacles = obstacles_in(last);
        let growth = Growth { add, pending_before, pending_after, cost: Cost::new(cost, lower_bound) };
        Ok(prover.conclude(growth, obstacles, after))
    }
}
