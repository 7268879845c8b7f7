//! What follows when no node fits: the message, and the PostFilter plugins that try to make room.

use super::diagnosis::{histogram, unavailable};
use super::judge::Case;
use super::preemption::{Preemption, Preemptor, Rankings};
use super::{Diagnosis, Options, Question, Verdict};
use crate::plugins::{
    Cycle, Eviction, Filters, Plugin, PluginSet, Point, Refusal, Rejection, Sieve, dynamic_resources,
};
use crate::state::NodeSet;

pub(super) fn no_nodes() -> Diagnosis {
    let message = "no nodes available to schedule pods".into();
    // No plugin has had a say, so any change that would sway one of them is worth another attempt.
    Diagnosis { message, rejected_by: PluginSet::ALL.without(Plugin::Extender), ..Diagnosis::default() }
}

/// The diagnosis of a pod that a PreFilter has turned away from every node.
pub(super) fn refused(cycle: &Cycle<'_>, Refusal { plugin, reason }: Refusal) -> Diagnosis {
    let (profile, nodes) = (cycle.profile, cycle.state.nodes.len());
    let mut diagnosis = Diagnosis {
        message: unavailable(nodes, &reason),
        rejected_by: PluginSet::only(plugin),
        keeps_nomination: true,
        ..Diagnosis::default()
    };
    // Upstream's DynamicResources fails in PostFilter if its own PreFilter never ran. That ends PostFilter, so
    // the message then says nothing of preemption.
    let position = |wanted| profile.at(Point::PreFilter).iter().position(|plugin| *plugin == wanted);
    let ends_early = profile.runs(Point::PostFilter, Plugin::DynamicResources)
        && position(Plugin::DynamicResources).is_none_or(|at| Some(at) > position(plugin));
    if !ends_early && profile.runs(Point::PostFilter, Plugin::DefaultPreemption) {
        diagnosis.tried_preemption = true;
        Preemption::unhelpful(cycle.pod, nodes).record(
            &mut diagnosis,
            Vec::new(),
            cycle.state.features.release,
        );
    }
    diagnosis
}

/// A pod that the filters have refused on every node.
pub(super) struct Rejected<'a> {
    pub case: &'a Case<'a>,
    pub filters: &'a Filters<'a>,
    pub options: &'a Options,
    /// An extender has a say in the choice of victims.
    pub asks_extenders: bool,
}

impl Rejected<'_> {
    /// Runs the filters again to record their reasons, which the first run did not spend time on.
    pub fn diagnose(&self, rankings: &mut Rankings) -> Verdict {
        let cycle = self.filters.cycle;
        let sieve = self.case.sift(self.filters, Sieve::recording);
        // A search that was cut short may have missed room, or found some just now. Nobody is evicted for it.
        let is_cut_short = sieve.is_unfinished() || !sieve.alive.is_empty();
        let rejections = sieve.into_rejections();
        let mut diagnosis = self.summarise(&rejections);
        if is_cut_short {
            return Verdict::Unschedulable(Diagnosis { is_cut_short, ..diagnosis });
        }
        let mut notes = Vec::new();
        if cycle.profile.runs(Point::PostFilter, Plugin::DynamicResources)
            && let Some(claim) = dynamic_resources::stranding_claim(cycle, &rejections)
        {
            diagnosis.deallocation = Some(claim.clone());
            let remedy = if claim.is_for_extended_resources { "deletion" } else { "deallocation" };
            notes.push(format!("{remedy} of ResourceClaim completed"));
        }
        let mut preemption = Preemption::NotRun;
        if cycle.profile.runs(Point::PostFilter, Plugin::DefaultPreemption) {
            diagnosis.tried_preemption = true;
            let preemptor = Preemptor {
                case: self.case,
                filters: self.filters,
                options: self.options,
                asks_extenders: self.asks_extenders,
            };
            let resolvable = resolvable_nodes(&rejections);
            preemption = cycle
                .timed(Point::PostFilter, Plugin::DefaultPreemption, || preemptor.run(&resolvable, rankings));
        }
        if let Preemption::Ask(candidates) = preemption {
            return Verdict::Ask(Question::Victims(candidates));
        }
        preemption.record(&mut diagnosis, notes, cycle.state.features.release);
        Verdict::Unschedulable(diagnosis)
    }

    fn summarise(&self, rejections: &[Rejection]) -> Diagnosis {
        let counts = rejections.iter().map(|rejection| (&rejection.reason, rejection.nodes.len()));
        let reasons = histogram(counts, self.options.redacts_taints);
        let mut rejected_by: PluginSet = rejections.iter().map(|rejection| rejection.plugin).collect();
        // An extender may drop a node without giving a reason.
        if self.case.node_advice().is_some() {
            rejected_by = rejected_by.with(Plugin::Extender);
        }
        let message = unavailable(self.filters.cycle.state.nodes.len(), &reasons);
        Diagnosis { message, rejected_by, keeps_nomination: true, ..Diagnosis::default() }
    }
}

/// The nodes that failed only for reasons that an eviction might remove.
fn resolvable_nodes(rejections: &[Rejection]) -> NodeSet {
    let (mut resolvable, mut unresolvable) = (NodeSet::default(), NodeSet::default());
    for rejection in rejections {
        match rejection.reason.eviction() {
            Eviction::CanHelp => resolvable.unite(&rejection.nodes),
            Eviction::CannotHelp => unresolvable.unite(&rejection.nodes),
        }
    }
    resolvable.subtract(&unresolvable);
    resolvable
}
