//! NodeAffinity: `nodeSelector`, required and preferred terms, and the profile's added affinity.

use super::{Cycle, Declaration, Enabled, Eviction, Filter, Filtering, Overlay, Point, PreFilter, Prepared};
use super::{Reads, Reason, Reasons, Scores, Scoring, Shortlist, Sieve, Tally};
use crate::model::{NAME_FIELD, Node, NodeAffinity, Operator, Requirement, Str};
use crate::state::{NodeSet, SetSum, Slot};

pub(super) const PLUGIN: Declaration = Declaration {
    name: "NodeAffinity",
    enabled: Enabled::ByDefault,
    pre_enqueue: None,
    filter: Some(Filtering {
        pre_filter: Some(PreFilter::Narrows(named_nodes)),
        prepare,
        reads: Reads::OwnNode,
        might_pass: Some(|waiter, _, node| waiter.node_affinity().admits(node)),
    }),
    score: Some(Scoring { default_weight: 2, score }),
    other_points: &[Point::PreScore],
    wakes: &[],
};

pub(crate) const MISMATCH: Reason =
    Reason::Fixed("node(s) didn't match Pod's node affinity/selector", Eviction::CannotHelp);
const ENFORCED_MISMATCH: Reason =
    Reason::Fixed("node(s) didn't match scheduler-enforced node affinity", Eviction::CannotHelp);
const NOT_NAMED: Reason =
    Reason::Fixed("node(s) didn't satisfy plugin(s) [NodeAffinity]", Eviction::CannotHelp);

/// Past this many preferred terms, their weights are summed before they reach the tally, where
/// each addition may visit every node.
const MAX_TALLIED_TERMS: usize = 32;

/// The nodes that the pod lists by name, if every required term lists some.
fn named_nodes(cycle: &Cycle<'_>) -> Result<Option<Shortlist>, String> {
    let Some(required) = cycle.pod.node_affinity.required.as_ref().filter(|r| !r.terms.is_empty()) else {
        return Ok(None);
    };
    let mut names: Vec<&Str> = Vec::new();
    for term in &required.terms {
        // A term may have several lists of names, and admits the names that are in them all.
        let lists =
            || term.fields.iter().filter(|field| field.key == NAME_FIELD && field.operator == Operator::In);
        let Some(first) = lists().next() else { return Ok(None) };
        names.extend(first.values.iter().filter(|name| lists().all(|list| list.values.contains(name))));
    }
    if names.is_empty() {
        return Err("pod affinity terms conflict".into());
    }
    let nodes = names.into_iter().filter_map(|name| cycle.state.nodes.slot(name)).collect();
    Ok(Some(Shortlist { nodes, reason: NOT_NAMED }))
}

/// The filter for a pod that, by itself or through its profile, requires something of a node's labels.
struct Affinity<'a> {
    cycle: &'a Cycle<'a>,
}

fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    if !cycle.pod.node_affinity.restricts() && !cycle.profile.args.added_affinity.restricts() {
        return None;
    }
    Some(Box::new(Affinity { cycle }))
}

impl Filter for Affinity<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        if let Some(enforced) = &self.cycle.profile.args.added_affinity.required {
            sieve.keep(&self.cycle.state.nodes.matching_any(enforced), ENFORCED_MISMATCH);
        }
        sieve.keep(self.cycle.admitted(), MISMATCH);
    }

    fn judge(&self, slot: Slot, _: Overlay<'_>) -> Reasons {
        let enforced = &self.cycle.profile.args.added_affinity;
        if self.cycle.state.nodes.get(slot).is_some_and(|node| !enforced.admits(node)) {
            return ENFORCED_MISMATCH.into();
        }
        MISMATCH.when(!self.cycle.admitted().contains(slot))
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let Some(node) = self.cycle.state.nodes.get(slot) else { return Vec::new() };
        let mut details = unmet(&self.cycle.profile.args.added_affinity, node, "the profile's addedAffinity");
        details.extend(unmet(&self.cycle.pod.node_affinity, node, "node affinity"));
        details
    }
}

/// The requirements that the node fails. `source` says whose affinity it is.
fn unmet(affinity: &NodeAffinity, node: &Node, source: &str) -> Vec<String> {
    let fails = |requirement: &&Requirement| !requirement.admits(node.labels.get(&requirement.key));
    let selector = affinity.selector.requirements().iter().filter(fails);
    let mut details: Vec<_> =
        selector.map(|requirement| format!("does not match nodeSelector {requirement}")).collect();
    if let Some(required) = affinity.required.as_ref().filter(|required| !required.matches(node)) {
        let terms = required.terms.iter().map(|term| {
            let fields = term.fields.iter().filter(|field| !field.admits(Some(&node.name)));
            let failing: Vec<_> =
                term.labels.iter().filter(fails).chain(fields).map(ToString::to_string).collect();
            if term.can_match { failing.join(" and ") } else { "(an empty or invalid term)".into() }
        });
        details.push(format!("does not match {source} {}", terms.collect::<Vec<_>>().join(", or ")));
    }
    details
}

/// The weights of the preferred terms that each node matches, scaled so that the best node has 100.
fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Option<Scores> {
    let (own, added) = (&cycle.pod.node_affinity.preferred, &cycle.profile.args.added_affinity.preferred);
    if own.is_empty() && added.is_empty() {
        return None;
    }
    let mut tally = Tally::new(feasible, cycle.tuning.max_cells);
    let mut rest = SetSum::default();
    for (at, term) in own.iter().chain(added).enumerate() {
        let nodes = cycle.state.nodes.matching_term(&term.preference);
        match u32::try_from(term.weight) {
            Ok(weight) if at >= MAX_TALLIED_TERMS => rest.add(&nodes, weight),
            _ => tally.add(&nodes, term.weight.into()),
        }
    }
    for (worth, nodes) in rest.into_digits() {
        tally.add(&nodes, worth as f64);
    }
    Some(tally.finish(|raw, _, highest| if highest <= 0 { 0 } else { 100 * raw / highest }))
}
