//! DefaultPreemption: which pods to evict, and from which node, so that a more important one fits.

mod bound;
mod evictions;
mod victims;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

pub(super) use evictions::Evictions;

use super::diagnosis::{histogram, unavailable};
use super::{Diagnosis, Options, VictimAdvice};
use crate::config::{Plugin, PluginSet};
use crate::model::{Pod, Str};
use crate::plugins::node_resources::Needs;
use crate::plugins::{Filters, Reason, Reasons};
use crate::state::{NodeSet, Resident, Slot};

/// How many of the best candidates an extender is offered.
const EXTENDER_CANDIDATES: usize = 100;

/// Upstream's criteria in order, so that the least is the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Harm {
    pub violations: usize,
    pub top_priority: i32,
    pub priority_sum: i64,
    pub victims: usize,
    /// The earliest start among the victims of top priority.
    pub start: Reverse<i64>,
}

/// Shifted so that every victim adds to a sum, whatever its sign.
fn shifted(priority: i32) -> i64 {
    i64::from(priority) - i64::from(i32::MIN)
}

#[derive(Clone, Debug)]
pub struct Candidate {
    pub node: Str,
    /// Most important first, and never empty.
    pub victims: Vec<Arc<Pod>>,
    pub harm: Harm,
}

impl Candidate {
    pub fn new(node: Str, mut victims: Vec<Arc<Pod>>, violations: usize) -> Option<Self> {
        victims.sort_by_key(|victim| victim.importance());
        let top = victims.first()?;
        let harm = Harm {
            violations,
            top_priority: top.priority,
            priority_sum: victims.iter().map(|victim| shifted(victim.priority)).sum(),
            victims: victims.len(),
            start: Reverse(top.start_time),
        };
        Some(Self { node, victims, harm })
    }
}

pub(super) enum Preemption {
    NotRun,
    Chosen(Candidate),
    Ask(Vec<Candidate>),
    Ineligible(&'static str),
    /// With the plugins that stood in the way.
    Impossible(String, PluginSet),
}

const NEVER: &str = "not eligible due to preemptionPolicy=Never.";

impl Preemption {
    /// For a pod that a PreFilter has turned away from every node.
    pub fn unhelpful(pod: &Pod, nodes: usize) -> Self {
        if pod.never_preempts {
            return Self::Ineligible(NEVER);
        }
        Self::Impossible(
            unavailable(nodes, &histogram([(&Reason::PreemptionUnhelpful, nodes)], false)),
            PluginSet::default(),
        )
    }

    /// Completes the diagnosis. `notes` holds what earlier PostFilters had to say.
    pub fn record(self, diagnosis: &mut Diagnosis, notes: &mut Vec<String>) {
        match self {
            Self::NotRun | Self::Ask(_) => {}
            Self::Chosen(candidate) => return diagnosis.preemption = Some(candidate),
            Self::Ineligible(why) => notes.push(format!("preemption: {why}")),
            Self::Impossible(why, plugins) => {
                notes.push(format!("preemption: {why}"));
                diagnosis.keeps_nomination = false;
                diagnosis.rejected_by = diagnosis.rejected_by.or(plugins);
            }
        }
        if !notes.is_empty() {
            diagnosis.message = format!("{} {}", diagnosis.message, notes.join(", "));
        }
    }
}

pub(super) struct Preemptor<'a> {
    pub filters: &'a Filters<'a>,
    pub evictions: &'a Evictions,
    pub options: &'a Options,
    pub asks_extenders: bool,
}

type Miss = (Plugin, Reasons);

impl<'a> Preemptor<'a> {
    /// The pods on the node that this one outranks, most important first.
    fn outranked(&self, slot: Slot) -> &'a [Resident] {
        let cycle = self.filters.cycle;
        let residents = cycle.state.nodes.residents(slot);
        &residents[residents.partition_point(|other| other.priority >= cycle.pod.priority)..]
    }

    fn is_waiting_for_victims(&self, resolvable: &NodeSet) -> bool {
        let cycle = self.filters.cycle;
        let nominated =
            cycle.state.nominations.node_of(&cycle.pod.key).and_then(|name| cycle.state.nodes.slot(name));
        let is_leaving =
            |pod: &Pod| (pod.is_terminating && pod.is_preempted) || self.evictions.is_doomed(pod);
        nominated.is_some_and(|slot| {
            resolvable.contains(slot) && self.outranked(slot).iter().any(|other| is_leaving(&other.pod))
        })
    }

    /// `resolvable` holds the nodes that failed for reasons that an eviction might remove.
    pub fn run(&self, resolvable: &NodeSet, advice: Option<&[VictimAdvice]>) -> Preemption {
        let cycle = self.filters.cycle;
        if cycle.pod.never_preempts {
            return Preemption::Ineligible(NEVER);
        }
        if self.is_waiting_for_victims(resolvable) {
            return Preemption::Ineligible("not eligible due to a terminating pod on the nominated node.");
        }
        let mut allowances = victims::Allowances::default();
        if let Some(advice) = advice {
            let approved = advice.iter().filter_map(|advice| self.verify(advice, &mut allowances));
            let none = || Preemption::Impossible("no candidate node for preemption".into(), PluginSet::ALL);
            return approved.min_by_key(|candidate| candidate.harm).map_or_else(none, Preemption::Chosen);
        }
        let (mut hopeful, mut hopeless) = (Vec::new(), Vec::new());
        if cycle.state.lowest_priority().is_some_and(|lowest| lowest < cycle.pod.priority) {
            let needs = Needs::new(cycle.state.nodes.ledger(), cycle.profile, &cycle.pod.demand);
            let residents = resolvable.iter().map(|slot| (slot, cycle.state.nodes.residents(slot)));
            // Finding the tails first lets their cache misses overlap.
            let outranks =
                |pods: &[Resident]| pods.last().is_some_and(|least| least.priority < cycle.pod.priority);
            for (slot, residents) in residents.filter(|(_, pods)| outranks(pods)).collect::<Vec<_>>() {
                match bound::least_harm(&needs, slot, residents, cycle.pod.priority) {
                    Some(harm) => hopeful.push(Reverse((harm, slot))),
                    None => hopeless.push(slot),
                }
            }
        }
        let wanted = if self.asks_extenders { EXTENDER_CANDIDATES } else { 1 };
        let (mut best, mut misses): (Vec<Candidate>, Vec<Miss>) = (Vec::new(), Vec::new());
        let mut hopeful = BinaryHeap::from(hopeful);
        while let Some(Reverse((least, slot))) = hopeful.pop() {
            if best.get(wanted - 1).is_some_and(|worst_kept| worst_kept.harm <= least) {
                break;
            }
            match self.try_node(slot, &mut allowances) {
                Ok(candidate) => {
                    best.insert(best.partition_point(|other| other.harm <= candidate.harm), candidate);
                    best.truncate(wanted);
                }
                Err(miss) => misses.push(miss),
            }
        }
        if !best.is_empty() {
            return if self.asks_extenders {
                Preemption::Ask(best)
            } else {
                Preemption::Chosen(best.remove(0))
            };
        }
        // Only the message needs these trials.
        misses.extend(hopeless.into_iter().filter_map(|slot| self.try_node(slot, &mut allowances).err()));
        self.impossible(resolvable.len(), &misses)
    }

    fn impossible(&self, resolvable: usize, misses: &[Miss]) -> Preemption {
        let nodes = self.filters.cycle.state.nodes.len();
        let mut counts = vec![
            (&Reason::PreemptionUnhelpful, nodes - resolvable),
            (&Reason::NoVictims, resolvable - misses.len()),
        ];
        for reason in misses.iter().flat_map(|(_, reasons)| reasons) {
            match counts.iter_mut().find(|(known, _)| *known == reason) {
                Some((_, count)) => *count += 1,
                None => counts.push((reason, 1)),
            }
        }
        let plugins = misses.iter().fold(PluginSet::default(), |plugins, (plugin, _)| plugins.with(*plugin));
        Preemption::Impossible(unavailable(nodes, &histogram(counts, self.options.redacts_taints)), plugins)
    }
}
