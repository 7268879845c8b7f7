//! NodeAffinity: `nodeSelector`, required and preferred terms, and the profile's added affinity.

use super::{Cycle, Filter, Overlay, Prepared, Reason, Reasons, Scores, Sieve, Tally};
use crate::model::{NAME_FIELD, Node, NodeAffinity, Operator, Requirement, Str};
use crate::state::{NodeSet, SetSum, Slot};

/// Past this many preferred terms, their weights are summed before they reach the tally, where
/// each addition may visit every node.
const MAX_TALLIED_TERMS: usize = 32;

/// The nodes that the pod lists by name, if every required term lists some.
pub fn named_nodes(cycle: &Cycle<'_>) -> Result<Option<NodeSet>, String> {
    let Some(required) = cycle.pod.node_affinity.required.as_ref().filter(|r| !r.terms.is_empty()) else {
        return Ok(None);
    };
    let mut names: Vec<&Str> = Vec::new();
    for term in &required.terms {
        let lists =
            || term.fields.iter().filter(|field| field.key == NAME_FIELD && field.operator == Operator::In);
        let Some(first) = lists().next() else { return Ok(None) };
        names.extend(first.values.iter().filter(|name| lists().all(|list| list.values.contains(name))));
    }
    if names.is_empty() {
        return Err("pod affinity terms conflict".into());
    }
    Ok(Some(names.into_iter().filter_map(|name| cycle.state.nodes.slot(name)).collect()))
}

struct Affinity<'a>(&'a Cycle<'a>);

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let applies = cycle.pod.node_affinity.restricts() || cycle.profile.args.added_affinity.restricts();
    applies.then(|| Box::new(Affinity(cycle)) as _)
}

impl Filter for Affinity<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        if let Some(enforced) = &self.0.profile.args.added_affinity.required {
            sieve.keep(&self.0.state.nodes.matching_any(enforced), Reason::EnforcedAffinity);
        }
        sieve.keep(self.0.admitted(), Reason::NodeAffinity);
    }

    fn judge(&self, slot: Slot, _: Overlay<'_>) -> Reasons {
        let reason = match self.0.state.nodes.get(slot) {
            Some(node) if !self.0.profile.args.added_affinity.admits(node) => Some(Reason::EnforcedAffinity),
            _ => (!self.0.admitted().contains(slot)).then_some(Reason::NodeAffinity),
        };
        reason.into_iter().collect()
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let Some(node) = self.0.state.nodes.get(slot) else { return Vec::new() };
        let mut details = unmet(&self.0.profile.args.added_affinity, node, "the profile's addedAffinity");
        details.extend(unmet(&self.0.pod.node_affinity, node, "node affinity"));
        details
    }
}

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

pub fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Option<Scores> {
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
