//! `plan shrink`: the dearest set of nodes that can be drained together.
//!
//! `sketch` guesses a set quickly, `trial` proves or refutes one, and `search` goes from guesses to the best set
//! that passes.

mod search;
mod sketch;
mod trial;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::cover::{Cover, load_of, share_of};
use super::obstacles::is_control_plane;
use super::prices::{rounded, size_of};
use super::proof::Prover;
use super::{Cost, Obstacle, Plan, Price};
use crate::model::{Node, Str, ZONE_LABEL, counted};
use crate::simulate::check::Loss;
use crate::simulate::usage::pool_of;
use crate::simulate::{Cluster, Doubt, InputError, Progress, WhatIf};
use search::Search;
use trial::Insurance;

/// The nodes to remove. Its cost is that of the nodes that stay.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Shrinkage {
    pub remove: Vec<Str>,
    /// Every other node, with what keeps it.
    pub keep: Vec<Obstacle>,
    pub evictions: usize,
    pub loses_empty_dirs: bool,
    pub saving: f64,
    pub cost_before: f64,
    #[serde(flatten)]
    pub cost: Cost,
}

/// One node of the cluster. The search knows it by its position among the others, which is by name.
struct Site {
    node: Arc<Node>,
    cost: f64,
    size: f64,
    /// How many pods would have to move.
    pods: usize,
    /// The largest share of any of its resources that those take.
    fullness: f64,
    /// What keeps it, whatever else goes.
    obstacle: Option<Obstacle>,
}

fn reason_to_keep(node: &Node, cost: f64) -> Option<Obstacle> {
    let obstacle = if is_control_plane(node) {
        Obstacle::new("control-plane", "it runs the control plane")
    } else if node.forbids_scale_down {
        Obstacle::new(
            "do-not-evict",
            "it has the annotation cluster-autoscaler.kubernetes.io/scale-down-disabled",
        )
    } else if cost == 0.0 {
        Obstacle::new("free", "it costs nothing")
    } else {
        return None;
    };
    Some(obstacle.on(&node.name))
}

fn survey(prover: &mut Prover<'_>, nodes: &[&Arc<Node>], prices: &[Price]) -> Result<Vec<Site>, InputError> {
    let costs = prover.rested.costs_of(&nodes.iter().map(|node| &***node).collect::<Vec<_>>(), prices)?;
    let (rested, mut sites) = (&prover.rested, Vec::new());
    let needs = rested.budget_needs();
    for (node, cost) in nodes.iter().zip(costs) {
        let guests = rested.drainable(&[node.name.clone()].into());
        sites.push(Site {
            node: Arc::clone(node),
            cost,
            size: size_of(node),
            pods: guests.len(),
            fullness: share_of(&load_of(guests.iter().map(|member| &*member.pod)), &node.allocatable),
            obstacle: reason_to_keep(node, cost)
                .or_else(|| rested.why_undrainable(node, &prover.start, &needs)),
        });
    }
    Ok(sites)
}

/// The plan keeps only the room that it was asked to, and a reader may not expect a pool to lose a whole zone.
fn warn_of_emptied_zones(cluster: &mut Cluster, sites: &[Site], gone: &[usize]) {
    let mut has_node: BTreeMap<_, bool> = BTreeMap::new();
    for (at, Site { node, .. }) in sites.iter().enumerate() {
        let Some(zone) = node.labels.get(ZONE_LABEL) else { continue };
        // No pool stands for the zone as a whole.
        for pool in [None, pool_of(node)] {
            *has_node.entry((pool, zone)).or_default() |= gone.binary_search(&at).is_err();
        }
    }
    let emptied = has_node.into_iter().filter(|(_, has_node)| !has_node).map(|(place, _)| match place {
        (Some(pool), zone) => format!("{zone} of the pool {pool}"),
        (None, zone) => zone.to_string(),
    });
    let emptied: Vec<_> = emptied.collect();
    if !emptied.is_empty() {
        let places = emptied.join(", ");
        let text =
            format!("No node is left in {places}. To survive losing a zone, give --lose {ZONE_LABEL}.");
        cluster.warn(Doubt::AllAtOnce.about(text));
    }
}

impl Cluster {
    /// The nodes that are left must hold the pods after any one of the `losses`, as well as they do now.
    pub(crate) fn plan_shrink(
        self,
        scales: &[WhatIf],
        prices: &[Price],
        losses: &[Loss],
        progress: Progress<'_>,
    ) -> Result<Plan<Shrinkage>, InputError> {
        let mut prover = Prover::new(self, scales, progress)?;
        prover.require_whole_cluster()?;
        let (mut cover, offers) = Cover::of_running_pods(&prover.rested);
        let sites = survey(&mut prover, &offers.iter().map(|offer| &offer.node).collect::<Vec<_>>(), prices)?;
        let mut insurances = Vec::new();
        for loss in losses {
            let insurance = Insurance::new(&mut prover, loss)?;
            cover.insure_against(&insurance.domains, &offers);
            insurances.push(insurance);
        }
        let pending = prover.rested.pending_members().count();
        if pending > 0 {
            prover.rested.warn(Doubt::NotSimulated.about(format!(
                "The plan keeps no room for {} that cannot be placed now. explain --all says why not.",
                counted(pending, "pod")
            )));
        }

        let mut search = Search::new(&mut prover, &sites, &cover, &insurances);
        let is_optimal = search.run();
        let keep = search.reasons_to_stay();
        let (saving, mut gone, mut after) = (search.saving, search.best, search.after);
        gone.sort_unstable();
        if !losses.contains(&Loss::Domain(ZONE_LABEL.into())) {
            warn_of_emptied_zones(&mut prover.rested, &sites, &gone);
        }
        let remove: Vec<_> = gone.iter().map(|at| sites[*at].node.name.clone()).collect();
        let stopped = prover.start.stopped_by(&remove);
        if let Some((id, _)) = stopped.first() {
            let (all, first) =
                (counted(stopped.len(), "workload"), &prover.start.books.roster(*id).workload.name);
            prover.rested.warn(Doubt::AllAtOnce.about(format!(
                "The drains move every pod of {all}, such as {first}. Without several replicas and a budget, each is down until its new pods are ready."
            )));
        }

        let cost_before: f64 = sites.iter().map(|site| site.cost).sum();
        let avoidable: Vec<_> =
            sites.iter().map(|site| if site.obstacle.is_some() { 0.0 } else { site.cost }).collect();
        let lower_bound = match is_optimal {
            true => cost_before - saving,
            false => cost_before - avoidable.iter().sum::<f64>() + cover.least_cost(&avoidable, 1.0),
        };
        if let Some(after) = &mut after {
            remove.iter().for_each(|name| after.delete_node(name));
        }
        let shrinkage = Shrinkage {
            remove,
            keep,
            evictions: after.as_ref().map_or(0, |after| after.report.evictions.len()),
            loses_empty_dirs: after.as_ref().is_some_and(Self::has_lost_empty_dirs),
            saving: rounded(saving),
            cost_before: rounded(cost_before),
            cost: Cost::new(cost_before - saving, lower_bound),
        };
        Ok(prover.conclude(shrinkage, Vec::new(), after))
    }
}
