//! TaintToleration. Each distinct list of taints is judged once, however many nodes carry it.

use super::{Cycle, Filter, Overlay, Prepared, Reason, Reasons, Scores, Sieve, Tally};
use crate::model::{Effect, Interned, Taint, Toleration};
use crate::state::{NodeSet, Slot, layers};

/// The taints that keep a pod with these tolerations away, with their positions.
pub fn repelling<'a>(
    taints: &'a [Taint],
    tolerations: &'a [Toleration],
) -> impl Iterator<Item = (usize, &'a Taint)> {
    taints.iter().enumerate().filter(|(_, taint)| taint.is_hard() && !taint.is_tolerated(tolerations))
}

struct Taints<'a>(&'a Cycle<'a>);

pub(super) fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    cycle.state.nodes.taint_sets().next().map(|_| Box::new(Taints(cycle)) as _)
}

impl Taints<'_> {
    fn reason(&self, taints: &Interned<Vec<Taint>>) -> Option<Reason> {
        repelling(taints, &self.0.pod.tolerations).next().map(|(at, _)| Reason::Taint(taints.clone(), at))
    }
}

impl Filter for Taints<'_> {
    fn sift(&self, sieve: &mut Sieve) {
        for (taints, nodes) in self.0.state.nodes.taint_sets() {
            if let Some(reason) = self.reason(taints) {
                sieve.reject_stored(nodes, reason);
            }
        }
    }

    fn judge(&self, slot: Slot, _: Overlay<'_>) -> Reasons {
        self.0.state.nodes.get(slot).and_then(|node| self.reason(&node.taints)).into_iter().collect()
    }

    fn details(&self, slot: Slot) -> Vec<String> {
        let taints = self.0.state.nodes.get(slot).map_or(&[][..], |node| &node.taints);
        repelling(taints, &self.0.pod.tolerations)
            .map(|(_, taint)| format!("has untolerated taint {taint}"))
            .collect()
    }
}

pub(super) fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Scores {
    let deters = |taint: &&Taint| {
        taint.effect == Effect::PreferNoSchedule && !taint.is_tolerated(&cycle.pod.tolerations)
    };
    let counted =
        cycle.state.nodes.taint_sets().map(|(taints, nodes)| (nodes, taints.iter().filter(deters).count()));
    let sets: Vec<_> = counted.filter(|(_, count)| *count > 0).collect();
    let mut tally = Tally::new(feasible, cycle.tuning.max_cells);
    let entries = sets.iter().enumerate().map(|(at, (_, count))| (at, *count as i64));
    for (count, nodes) in layers(entries, |at, nodes| sets[at].0.add_to(nodes)) {
        tally.add(&nodes, count as f64);
    }
    tally.finish(|raw, _, highest| if highest == 0 { 100 } else { 100 - 100 * raw / highest })
}
