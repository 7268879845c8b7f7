//! The `ScheduleAnyway` constraints.

use std::borrow::Cow;
use std::ptr;

use super::{counted_nodes, counts_of, selection, soft_constraints, unless_all, with_all_keys};
use crate::model::HOSTNAME_LABEL;
use crate::plugins::{Cycle, Scores, Tally};
use crate::state::NodeSet;

/// A node's raw score grows with the matching pods in its domains, and the lowest is best. Pods weigh more where
/// there are more domains to choose from.
pub(super) fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Option<Scores> {
    let constraints = soft_constraints(cycle);
    constraints.first()?;
    let nodes = &cycle.state.nodes;
    // The system defaults must also work on nodes without zone labels.
    let is_lenient = cycle.pod.spread.is_empty() && cycle.profile.args.is_system_spread;
    let required = if is_lenient { &[] } else { &constraints[..] };
    let scored = with_all_keys(cycle, required, feasible);
    if scored.is_empty() {
        return Some(Scores::Flat(0));
    }
    let mut tally = Tally::new(&scored, cycle.tuning.max_cells);
    for constraint in &constraints {
        let topology = nodes.topology(&constraint.topology_key);
        let labelled = with_all_keys(cycle, &[constraint], &scored);
        let unlabelled =
            if ptr::eq(&*labelled, &*scored) { NodeSet::default() } else { scored.minus(&labelled) };
        let pods = counts_of(selection(cycle, constraint).as_ref());
        let (size, occupied) = if constraint.topology_key == HOSTNAME_LABEL {
            // The tally passes over the nodes that are not scored, so only the unlabelled need be taken out.
            let pods = if unlabelled.is_empty() { pods } else { pods.within(&labelled) };
            (scored.len(), pods.layers())
        } else {
            let counted = counted_nodes(cycle, constraint, with_all_keys(cycle, required, nodes.live()));
            // Nodes without the key count as the domain "".
            let has_blank = topology.nodes_with("").is_some_and(|blank| blank.intersects(&scored));
            let size = topology.domains_among(&scored) + usize::from(!has_blank && !unlabelled.is_empty());
            (size, topology.sum(&pods, unless_all(cycle, &counted)).layers())
        };
        // Each node gets one addition for each constraint, so the floats round as upstream's do.
        let (weight, slack) = (((size + 2) as f64).ln(), (constraint.max_skew - 1) as f64);
        let amounts = occupied.iter().map(|(count, nodes)| (nodes, *count as f64 * weight + slack));
        tally.add_layers(amounts.chain([(&unlabelled, 0.0)]), slack);
    }
    let scores = tally.finish(|raw, low, high| if high == 0 { 100 } else { 100 * (high + low - raw) / high });
    Some(match scored {
        Cow::Borrowed(_) => scores,
        Cow::Owned(scored) => {
            let ignored = feasible.minus(&scored);
            scores.with_zeros(scored, ignored)
        }
    })
}
