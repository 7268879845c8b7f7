//! DefaultPreemption: which pods to evict, and from which node, so that a more important one fits.
//!
//! Finding the victims on one node takes a trial through the ordinary filters, in `victims`. Most nodes never
//! get one: the eviction policy gives a cheap lower bound on each node's harm, and nodes are tried in that
//! order until one does no more harm than the next node's bound.

mod budgets;
mod costs;
mod ranking;
mod victims;

use std::borrow::Cow;
use std::sync::Arc;

pub(super) use costs::Costs;
pub(super) use ranking::Rankings;

use super::diagnosis::{histogram, unavailable};
use super::judge::Case;
use super::{Diagnosis, Options};
use crate::model::{Pod, Release, Str};
use crate::plugins::default_preemption::{NO_VICTIMS, UNHELPFUL};
use crate::plugins::eviction_policy::Harm;
use crate::plugins::node_resources::Needs;
use crate::plugins::{Filters, Plugin, PluginSet, Reads, Reasons};
use crate::state::{NodeSet, Resident, Slot};
use ranking::{Ranking, Shape};

/// How many of the best candidates an extender is offered.
const EXTENDER_CANDIDATES: usize = 100;

/// One way to make room for a pod.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub node: Str,
    /// Most important first, and never empty.
    pub victims: Vec<Arc<Pod>>,
    pub harm: Harm,
}

impl Candidate {
    /// The harm already counts the gangs that the victims bring down. Their members are listed only now, since
    /// there may be thousands for each node that was considered.
    fn choose(mut self, costs: &mut Costs<'_>) -> Preemption {
        self.victims = costs.with_their_gangs(&self.victims);
        Preemption::Chosen(self)
    }
}

/// What came of looking for victims.
pub(super) enum Preemption {
    /// The profile does not preempt.
    NotRun,
    Chosen(Candidate),
    /// The extenders must choose among these.
    Ask(Vec<Candidate>),
    /// The pod may not preempt now, for this reason. It keeps its nomination.
    Ineligible(&'static str),
    /// No eviction would help. It comes with the message, and the plugins that stood in the way.
    Impossible(String, PluginSet),
}

const NEVER: &str = "not eligible due to preemptionPolicy=Never.";

impl Preemption {
    /// For a pod that a PreFilter has turned away from every node.
    pub fn unhelpful(pod: &Pod, nodes: usize) -> Self {
        if pod.never_preempts {
            return Self::Ineligible(NEVER);
        }
        Self::Impossible(unavailable(nodes, &histogram([(&UNHELPFUL, nodes)], false)), PluginSet::default())
    }

    /// Completes the diagnosis. `notes` holds what earlier PostFilters had to say.
    pub fn record(self, diagnosis: &mut Diagnosis, mut notes: Vec<String>, release: Release) {
        match self {
            Self::NotRun | Self::Ask(_) => {}
            Self::Chosen(candidate) => {
                notes.clear();
                if release >= Release::v1(37) {
                    let (node, victims) = (&candidate.node, candidate.victims.len());
                    notes.push(format!("preemption: found a potential placement for pod on node {node}, preempting {victims} victims"));
                }
                diagnosis.preemption = Some(candidate);
            }
            Self::Ineligible(why) => notes.push(format!("preemption: {why}")),
            Self::Impossible(why, plugins) => {
                notes.push(format!("preemption: {why}"));
                diagnosis.keeps_nomination = false;
                diagnosis.rejected_by = diagnosis.rejected_by.or(plugins);
            }
        }
        if !notes.is_empty() {
            let remarks = format!(" {}", notes.join(", "));
            diagnosis.post_filter_bytes += remarks.len();
            diagnosis.message += &remarks;
        }
    }
}

/// A pod that fits nowhere, looking for victims.
pub(super) struct Preemptor<'a> {
    pub case: &'a Case<'a>,
    pub filters: &'a Filters<'a>,
    pub options: &'a Options,
    pub asks_extenders: bool,
}

/// Why evicting from a node would not do: the plugin that still refuses, and its reasons.
type Miss = (Plugin, Reasons);

impl<'a> Preemptor<'a> {
    /// `resolvable` holds the nodes that failed for reasons that an eviction might remove.
    pub fn run(&self, resolvable: &NodeSet, rankings: &mut Rankings) -> Preemption {
        let cycle = self.filters.cycle;
        if cycle.pod.never_preempts {
            return Preemption::Ineligible(NEVER);
        }
        if self.is_waiting_for_victims(resolvable) {
            return Preemption::Ineligible("not eligible due to a terminating pod on the nominated node.");
        }
        let mut costs = Costs::new(cycle.state, self.options, cycle.policy);
        if let Some(advice) = self.case.advice().and_then(|advice| advice.victims.as_ref()) {
            let approved = advice.iter().filter_map(|advice| self.verify(advice, &mut costs));
            return match approved.min_by_key(|candidate| candidate.harm) {
                Some(candidate) => candidate.choose(&mut costs),
                None => Preemption::Impossible(
                    "no candidate node for preemption".into(),
                    PluginSet::only(Plugin::Extender),
                ),
            };
        }
        let mut fresh = Ranking::default();
        if !cycle.policy.may_evict_anywhere(cycle.pod, cycle.state) {
            return self.impossible(resolvable, &fresh);
        }
        let ranking = self.shape().map_or(&mut fresh, |shape| rankings.of(shape));
        self.update(ranking, resolvable);
        let wanted = if self.asks_extenders { EXTENDER_CANDIDATES } else { 1 };
        let mut best = self.best_candidates(ranking, wanted, &mut costs);
        if best.is_empty() {
            for slot in std::mem::take(&mut ranking.hopeless).iter() {
                if let Err(miss) = self.try_node(slot, &mut costs) {
                    ranking.add_miss(slot, miss);
                }
            }
            return self.impossible(resolvable, ranking);
        }
        if self.asks_extenders { Preemption::Ask(best) } else { best.remove(0).choose(&mut costs) }
    }

    /// The pods on the node that this one may evict, most important first.
    fn evictable(&self, slot: Slot) -> Cow<'a, [Resident]> {
        let cycle = self.filters.cycle;
        cycle.policy.evictable(cycle.pod, cycle.state.nodes.residents(slot))
    }

    /// A pod whose earlier victims are still leaving its nominated node evicts nobody else.
    fn is_waiting_for_victims(&self, resolvable: &NodeSet) -> bool {
        let (state, pod) = (self.filters.cycle.state, self.filters.cycle.pod);
        let nominated = state.nominations.node_of(&pod.key).and_then(|name| state.nodes.slot(name));
        nominated.is_some_and(|slot| {
            resolvable.contains(slot)
                && self.evictable(slot).iter().any(|other| state.is_being_evicted(&other.pod))
        })
    }

    /// The pod's shape, if what is learnt about a node holds for every pod of that shape until the node changes.
    fn shape(&self) -> Option<Shape> {
        let (cycle, pod) = (self.filters.cycle, self.filters.cycle.pod);
        let is_local = cycle.policy.is_local()
            && self.filters.iter().all(|(plugin, _)| plugin.reads(Reads::OwnNode))
            // A strict budget's allowance follows the pods that it covers on every node.
            && (!self.options.respects_budgets || cycle.state.groupings.budgets().is_empty());
        // A pod is no rival of its own nomination, though it would be one of its siblings'.
        let is_typical = cycle.state.nominations.node_of(&pod.key).is_none()
            && self.case.within.is_none()
            && self.case.node_advice().is_none();
        (is_local && is_typical).then(|| Shape {
            profile: self.case.profile,
            priority: pod.priority,
            demand: pod.demand.clone(),
            ports: pod.ports.clone(),
            tolerations: pod.tolerations.clone(),
            node_affinity: pod.node_affinity.clone(),
        })
    }

    /// Bounds the harm on each node that the ranking knows nothing current about.
    fn update(&self, ranking: &mut Ranking, resolvable: &NodeSet) {
        let cycle = self.filters.cycle;
        let nodes = &cycle.state.nodes;
        let needs = Needs::new(cycle.state, cycle.profile, &cycle.pod.demand);
        // Looking at every node's residents before working on any lets the cache misses overlap.
        let outdated = ranking.outdated(nodes, resolvable);
        let with_victims: Vec<_> = outdated
            .iter()
            .map(|slot| (slot, nodes.residents(slot)))
            .filter(|(_, residents)| cycle.policy.may_evict_among(cycle.pod, residents))
            .collect();
        let mut estimates = Vec::with_capacity(with_victims.len());
        for (slot, residents) in with_victims {
            match cycle.policy.least_harm(cycle.pod, &needs, slot, residents) {
                Some(harm) => estimates.push(ranking.estimate(harm, slot)),
                None => ranking.hopeless.insert(slot),
            }
        }
        ranking.extend(estimates);
    }

    /// The `wanted` candidates of least harm, best first. Among equals the lowest slot wins, so the answer does not
    /// depend on what the ranking knew beforehand.
    fn best_candidates(&self, ranking: &mut Ranking, wanted: usize, costs: &mut Costs<'a>) -> Vec<Candidate> {
        let mut tried = Vec::new();
        let mut best: Vec<(ranking::Estimate, Candidate)> = Vec::new();
        while let Some(least) = ranking.pop() {
            if best.get(wanted - 1).is_some_and(|(worst_kept, _)| *worst_kept < least) {
                ranking.push(least);
                break;
            }
            match self.try_node(least.slot, costs) {
                Ok(candidate) => {
                    let exact = ranking.estimate(candidate.harm, least.slot);
                    // What a gang's member costs depends on other nodes, so only the bound can be remembered.
                    let has_gangs = self.evictable(least.slot).iter().any(|other| other.pod.gang.is_some());
                    tried.push(if has_gangs { least } else { exact });
                    best.insert(best.partition_point(|(other, _)| *other < exact), (exact, candidate));
                    best.truncate(wanted);
                }
                Err(miss) => ranking.add_miss(least.slot, miss),
            }
        }
        ranking.extend(tried);
        best.into_iter().map(|(_, candidate)| candidate).collect()
    }

    fn impossible(&self, resolvable: &NodeSet, ranking: &Ranking) -> Preemption {
        let nodes = self.filters.cycle.state.nodes.len();
        let mut counts = vec![(&UNHELPFUL, nodes - resolvable.len())];
        let mut without_victims = resolvable.len();
        let mut plugins = PluginSet::default();
        for ((plugin, reasons), missed) in &ranking.misses {
            let count = missed.count_in(resolvable);
            counts.extend(reasons.iter().map(|reason| (reason, count)));
            without_victims -= count;
            plugins = plugins.with(*plugin);
        }
        counts.push((&NO_VICTIMS, without_victims));
        Preemption::Impossible(unavailable(nodes, &histogram(counts, self.options.redacts_taints)), plugins)
    }
}
