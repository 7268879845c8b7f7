//! Every rule that fails on each node, with nodes that fail alike in one group.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::model::Str;
use crate::plugins::node_resources::Needs;
use crate::plugins::{Filters, Overlay, Reason};
use crate::state::{NodeSet, Slot};

/// Up to this many failing nodes, a group's nodes agree on every number.
const EXACT_GROUPS: usize = 6;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    /// The one that comes closest to fitting is first.
    pub nodes: Vec<Str>,
    pub details: Vec<String>,
    /// The details are those of the first node, and others differ in their numbers or names.
    pub is_sample: bool,
}

pub(super) struct Failing {
    pub slot: Slot,
    pub reasons: Vec<Reason>,
    /// The parts of the pod's requests that the node lacks, added up.
    shortfall: f64,
}

/// Closest to fitting first.
pub(super) fn failing_nodes(filters: &Filters<'_>, feasible: &NodeSet, only: Option<&str>) -> Vec<Failing> {
    let (cycle, nodes) = (filters.cycle, &filters.cycle.state.nodes);
    let needs = Needs::new(cycle.state, cycle.profile, &cycle.pod.demand);
    let failing = |slot| Failing {
        slot,
        reasons: filters.iter().flat_map(|(_, filter)| filter.judge(slot, Overlay::default())).collect(),
        shortfall: needs
            .0
            .iter()
            .map(|need| (1.0 - need.free(slot) as f64 / need.amount as f64).max(0.0))
            .sum(),
    };
    let mut all: Vec<_> = nodes
        .live()
        .minus(feasible)
        .iter()
        .filter(|slot| only.is_none_or(|name| name == nodes.name(*slot)))
        .map(failing)
        .collect();
    all.sort_by(|a, b| {
        (a.reasons.len().cmp(&b.reasons.len()))
            .then(a.shortfall.total_cmp(&b.shortfall))
            .then_with(|| nodes.name(a.slot).cmp(nodes.name(b.slot)))
    });
    all
}

/// The resources of which some of these nodes have too little.
pub(super) fn lacking_resources(failing: &[Failing]) -> Vec<Str> {
    let mut lacking = BTreeSet::new();
    for reason in failing.iter().flat_map(|node| &node.reasons) {
        if let Reason::Insufficient { resource, .. } = reason {
            lacking.insert(resource);
        }
    }
    lacking.into_iter().cloned().collect()
}

fn details(filters: &Filters<'_>, slot: Slot) -> Vec<String> {
    let mut details = Vec::new();
    for (_, filter) in filters.iter() {
        let reasons = filter.judge(slot, Overlay::default());
        match Some(&reasons).filter(|reasons| !reasons.is_empty()).map(|_| filter.details(slot)) {
            Some(own) if !own.is_empty() => details.extend(own),
            _ => details.extend(reasons.iter().map(|reason| reason.text().into_owned())),
        }
    }
    if details.is_empty() {
        details.extend(
            filters.rivals(slot).map(|rival| format!("is holding room for the nominated pod {}", rival.key)),
        );
    }
    details
}

pub(super) fn group(filters: &Filters<'_>, failing: &[Failing]) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    let mut positions: BTreeMap<Vec<String>, usize> = BTreeMap::new();
    for Failing { slot, reasons, .. } in failing {
        let name = filters.cycle.state.nodes.name(*slot).clone();
        let likeness = match failing.len() <= EXACT_GROUPS {
            true => details(filters, *slot),
            false => reasons.iter().map(|reason| reason.text().into_owned()).collect(),
        };
        let at = *positions.entry(likeness).or_insert(groups.len());
        match groups.get_mut(at) {
            Some(group) => {
                group.is_sample = group.is_sample || group.details != details(filters, *slot);
                group.nodes.push(name);
            }
            None => {
                groups.push(Group { nodes: vec![name], details: details(filters, *slot), is_sample: false })
            }
        }
    }
    groups
}
