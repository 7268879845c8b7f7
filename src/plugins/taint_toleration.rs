//! TaintToleration: a pod stays off nodes whose hard taints it does not tolerate, and avoids soft ones.

use super::{Cycle, Declaration, Enabled, Eviction, Filter, Filtering, Overlay, Point, Prepared};
use super::{Reads, Reason, Reasons, Scores, Scoring, Sieve, Tally, UNNAMED_TAINTS, Waiter};
use crate::model::{Node, Taint, Toleration, TolerationOperator, canonical_integer};
use crate::state::{NodeSet, Slot, SlotSet};

pub(super) const PLUGIN: Declaration = Declaration {
    name: "TaintToleration",
    enabled: Enabled::ByDefault,
    pre_enqueue: None,
    filter: Some(Filtering {
        pre_filter: None,
        prepare,
        reads: Reads::OwnNode,
        might_pass: Some(might_pass),
    }),
    score: Some(Scoring { default_weight: 3, score: |cycle, feasible| Some(score(cycle, feasible)) }),
    other_points: &[Point::PreScore],
    wakes: &[],
};

/// Stands for taints that have too many keys to name.
const MANY_TAINTS: Reason = Reason::Fixed(UNNAMED_TAINTS, Eviction::CannotHelp);

/// A message names at most this many taints. Cluster Autoscaler gives each node's taint a value of its
/// own, and naming them all would put tens of kilobytes into the status of every Pending pod.
const MAX_NAMED_TAINTS: usize = 50;

/// The taints that keep a pod with these tolerations away, with their positions.
pub(crate) fn repelling<'a>(
    taints: &'a [Taint],
    tolerations: &'a [Toleration],
) -> impl Iterator<Item = (usize, &'a Taint)> {
    taints.iter().enumerate().filter(|(_, taint)| taint.is_hard() && !taint.is_tolerated(tolerations))
}

fn might_pass(waiter: &Waiter<'_>, _: Slot, node: &Node) -> bool {
    repelling(&node.taints, &waiter.tolerations()).next().is_none()
}

/// The filter, in a cluster where some node has a hard taint.
struct Taints<'a> {
    cycle: &'a Cycle<'a>,
}

fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    if cycle.state.nodes.hard_taints().is_empty() {
        return None;
    }
    Some(Box::new(Taints { cycle }))
}

/// Nodes whose first untolerated taint is at the same position in their lists.
struct Refused {
    position: usize,
    nodes: NodeSet,
}

/// Refused nodes that one entry of a message can stand for.
struct Alike<'a> {
    position: usize,
    nodes: NodeSet,
    /// The taint of the first of them.
    taint: &'a Taint,
}

impl<'a> Taints<'a> {
    /// For a taint that a `Gt` or `Lt` toleration was meant for, a clause that says why it does not match.
    fn failed_comparison(&self, taint: &Taint) -> Option<String> {
        let mut stated = self.cycle.pod.tolerations.iter();
        let toleration = stated.find(|toleration| toleration.compares() && toleration.is_aimed_at(taint))?;
        let Toleration { operator, value, .. } = toleration;
        if !toleration.is_in_force(&self.cycle.state.features) {
            return Some(format!(
                ", since {operator:?} needs the feature gate TaintTolerationComparisonOperators"
            ));
        }
        if let Some(text) = [&taint.value, value].into_iter().find(|text| canonical_integer(text).is_none()) {
            return Some(format!(", and {operator:?} cannot read {text:?} as a whole number"));
        }
        let wanted = if *operator == TolerationOperator::Gt { "greater" } else { "less" };
        Some(format!(", and {} is not {wanted} than {value}", taint.value))
    }

    /// Splits the nodes into groups, or returns `None` as soon as there are too many to name.
    /// `alike` gives the nodes that belong in one group with a taint at a position.
    fn split(
        &self,
        refused: &[Refused],
        alike: impl Fn(usize, &Taint) -> Option<&'a SlotSet>,
    ) -> Option<Vec<Alike<'a>>> {
        let mut groups = Vec::new();
        for Refused { position, nodes } in refused {
            let mut rest = nodes.clone();
            while let Some(slot) = rest.first() {
                if groups.len() == MAX_NAMED_TAINTS {
                    return None;
                }
                let taint = self.cycle.state.nodes.get(slot)?.taints.get(*position)?;
                let nodes = rest.split_off(&alike(*position, taint)?.to_set());
                groups.push(Alike { position: *position, nodes, taint });
            }
        }
        Some(groups)
    }

    /// Names each taint, as upstream does. If there are too many it names each key, and failing that none.
    fn give_reasons(&self, refused: &[Refused], sieve: &mut Sieve) {
        let index = self.cycle.state.nodes.hard_taints();
        let groups = self
            .split(refused, |position, taint| index.nodes_with(position, taint))
            .or_else(|| self.split(refused, |position, taint| index.nodes_with_key(position, taint)));
        let Some(groups) = groups else {
            for Refused { nodes, .. } in refused {
                sieve.reject(nodes, MANY_TAINTS);
            }
            return;
        };
        for Alike { position, nodes, taint } in groups {
            let with_same_value = index.nodes_with(position, taint).map_or(0, |same| same.count_in(&nodes));
            if with_same_value == nodes.len() {
                sieve.reject(&nodes, Reason::Taint(Box::new(taint.clone())));
            } else {
                sieve.reject(&nodes, Reason::TaintKey(taint.key.clone()));
            }
        }
    }
}

impl Filter for Taints<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        let (index, tolerations) = (self.cycle.state.nodes.hard_taints(), &self.cycle.tolerations());
        if !sieve.is_recording() {
            return index.retain_tolerated(tolerations, &mut sieve.alive);
        }
        let mut passing = sieve.alive.clone();
        let mut refused = Vec::new();
        index.for_each_untolerated(tolerations, |position, tainted| {
            if tainted.intersects(&passing) {
                refused.push(Refused { position, nodes: passing.split_off(&tainted.to_set()) });
            }
        });
        self.give_reasons(&refused, sieve);
    }

    fn judge(&self, slot: Slot, _: Overlay<'_>) -> Reasons {
        let Some(node) = self.cycle.state.nodes.get(slot) else { return Reasons::new() };
        let tolerations = self.cycle.tolerations();
        let first = repelling(&node.taints, &tolerations).take(1);
        first.map(|(_, taint)| Reason::Taint(Box::new(taint.clone()))).collect()
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let taints = self.cycle.state.nodes.get(slot).map_or(&[][..], |node| &node.taints);
        repelling(taints, &self.cycle.tolerations())
            .map(|(_, taint)| {
                format!("has untolerated taint {taint}{}", self.failed_comparison(taint).unwrap_or_default())
            })
            .collect()
    }
}

fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Scores {
    let mut tally = Tally::new(feasible, cycle.tuning.max_cells);
    // Each untolerated soft taint counts one against its node. Those at one position are added together.
    let mut by_position: Vec<NodeSet> = Vec::new();
    cycle.state.nodes.soft_taints().for_each_untolerated(&cycle.tolerations(), |position, tainted| {
        by_position.resize_with(position + 1, NodeSet::default);
        tainted.add_to(&mut by_position[position]);
    });
    for tainted in &by_position {
        tally.add(tainted, 1.0);
    }
    tally.finish(|raw, _, highest| if highest == 0 { 100 } else { 100 - 100 * raw / highest })
}
