//! Proves that a set of nodes can be drained, or says which of them had better stay.

use super::Site;
use crate::model::{Map, Pod, Str, counted};
use crate::plugins::{Overlay, Plugin};
use crate::simulate::check::{Domain, Loss, attempts_for};
use crate::simulate::cluster::RosterId;
use crate::simulate::plan::cover::{load_of, share_of};
use crate::simulate::plan::proof::{Outcome, Prover, ROUNDS, Setback};
use crate::simulate::{Cluster, Doubt, InputError};

/// In a cluster with more pods than this, each round tries only its share of the losses.
const PODS_FOR_EVERY_LOSS: usize = 5_000;
/// Looking for the nodes that would help a workload costs a pass over them all, so only this many are asked.
const MAX_CONSULTED: usize = 200;

/// One `--lose`: the domains that may be lost, one at a time.
pub(super) struct Insurance {
    pub domains: Vec<Domain>,
    /// The most pods that each workload lacks after a loss as things are now. A plan is not blamed for those.
    tolerated: Map<RosterId, usize>,
}

impl Cluster {
    /// Loses the domain and takes that back. Returns how many pods each workload that it touches then lacks.
    fn shortfalls_after(&mut self, domain: &Domain, prover: &mut Prover<'_>) -> Vec<(RosterId, usize)> {
        self.tentatively(|cluster| {
            cluster.lose(domain);
            prover.spend(1 + cluster.report.pods.len());
            let touched = std::mem::take(&mut cluster.agenda.touched);
            touched.into_iter().map(|id| (id, cluster.standing(id).shortfall())).collect()
        })
    }
}

impl Insurance {
    pub fn new(prover: &mut Prover<'_>, loss: &Loss) -> Result<Self, InputError> {
        let domains = prover.rested.domains(loss)?;
        let mut cluster = prover.rested.fork();
        let mut tolerated: Map<_, _> =
            cluster.books.ids().map(|id| (id, cluster.standing(id).shortfall())).collect();
        let before = tolerated.clone();
        for domain in &domains {
            for (id, shortfall) in cluster.shortfalls_after(domain, prover) {
                tolerated.entry(id).and_modify(|most| *most = shortfall.max(*most));
            }
        }
        let fragile = before.iter().filter(|(id, shortfall)| tolerated[id] > **shortfall).count();
        if fragile > 0 {
            let what = if let Loss::Domain(key) = loss { key } else { "node" };
            prover.rested.warn(Doubt::AllAtOnce.about(format!(
                "Even now, a loss leaves {} short of pods, as check --lose {what} shows. The plan makes none worse.",
                counted(fragile, "workload")
            )));
        }
        Ok(Self { domains, tolerated })
    }

    /// Loses each domain in turn. On a small cluster, the first round makes as many attempts as `check` would.
    fn test(&self, prover: &mut Prover<'_>, cluster: Cluster, round: usize, is_thorough: bool) -> Outcome {
        let pods = cluster.books.pods.len();
        let attempts = if is_thorough { 1..attempts_for(pods + self.domains.len()) } else { 0..1 };
        let shares = if pods > PODS_FOR_EVERY_LOSS && !is_thorough { ROUNDS } else { 1 };
        let mut copy = cluster.fork();
        for attempt in attempts {
            for domain in self.domains.iter().skip(round % shares).step_by(shares) {
                copy.start_attempt(attempt as u64);
                let mut harmed = copy.shortfalls_after(domain, prover);
                harmed.retain(|(id, shortfall)| self.tolerated.get(id).is_some_and(|most| shortfall > most));
                if !harmed.is_empty() {
                    copy.start_attempt(attempt as u64);
                    copy.lose(domain);
                    let mut setback = Setback::of(copy, harmed.into_iter().map(|(id, _)| id).collect());
                    setback.loss = Some(domain.name.clone());
                    return Err(setback);
                }
            }
        }
        Ok(cluster)
    }
}

/// Drains the nodes under every seed, and then tries the losses on what is left.
pub(super) fn prove(prover: &mut Prover<'_>, nodes: &[Str], insurances: &[Insurance]) -> Outcome {
    let cluster = prover.prove(|prover, round| {
        let mut cluster = prover.copy(round);
        cluster.come_through(nodes);
        let cluster = prover.judge(cluster, round, |_| true)?;
        insurances
            .iter()
            .try_fold(cluster, |cluster, insurance| insurance.test(prover, cluster, round, false))
    })?;
    insurances.iter().try_fold(cluster, |cluster, insurance| insurance.test(prover, cluster, 0, true))
}

/// Those of the drained sites that would take the pod if they were not cordoned, the last first.
fn hosts_for(cluster: &mut Cluster, pod: &Pod, sites: &[Site], drained: &[usize]) -> Vec<usize> {
    let hosts = cluster.engine.inspect(pod, |filters| {
        let takes = |slot| {
            let mut rules = filters.iter().filter(|(plugin, _)| *plugin != Plugin::NodeUnschedulable);
            rules.all(|(_, filter)| filter.judge(slot, Overlay::default()).is_empty())
        };
        let nodes = &filters.cycle.state.nodes;
        drained
            .iter()
            .rev()
            .copied()
            .filter(|at| nodes.slot(&sites[*at].node.name).is_some_and(takes))
            .collect()
    });
    hosts.unwrap_or_default()
}

/// The drained sites to keep after all, so that the harmed workloads get `factor` times the room that they lacked.
/// There is at least one. The sites that were chosen last are given up first.
pub(super) fn sites_to_restore(
    setback: &mut Setback,
    before: &Cluster,
    sites: &[Site],
    drained: &[usize],
    factor: usize,
) -> Vec<usize> {
    let (cluster, harmed) = (&mut setback.cluster, &setback.harmed);
    let consulted = harmed.len().min(MAX_CONSULTED);
    let weight = factor as f64 * harmed.len() as f64 / consulted as f64;
    // The share of each restored site that no workload has claimed yet.
    let mut unclaimed: Map<usize, f64> = Map::default();
    for id in &harmed[..consulted] {
        let stuck = cluster.stuck_member(*id).filter(|member| member.is_pending());
        let hosts =
            stuck.as_ref().map(|member| hosts_for(cluster, &member.pod, sites, drained)).unwrap_or_default();
        let (Some(stuck), Some(first)) = (stuck, hosts.first()) else {
            // More room would not help, so its pods must stay where they were.
            let homes: Vec<_> =
                before.books.roster(*id).members.values().filter_map(|m| m.pod.node_name.as_ref()).collect();
            let own = drained.iter().rev().filter(|at| homes.contains(&&sites[**at].node.name));
            own.take(factor).for_each(|at| _ = unclaimed.entry(*at).or_insert(1.0));
            continue;
        };
        let each = share_of(&load_of([&*stuck.pod]), &sites[*first].node.allocatable);
        let mut wanted =
            weight * (each * cluster.standing(*id).shortfall() as f64).max(1.0 / harmed.len() as f64);
        for at in hosts {
            let left = unclaimed.entry(at).or_insert(1.0);
            let taken = wanted.min(*left);
            (*left, wanted) = (*left - taken, wanted - taken);
            if wanted < 1e-6 {
                break;
            }
        }
    }
    if unclaimed.is_empty() {
        return drained[drained.len().saturating_sub(factor)..].to_vec();
    }
    drained.iter().copied().filter(|at| unclaimed.contains_key(at)).collect()
}
