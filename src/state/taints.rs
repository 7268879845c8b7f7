//! Finds the nodes whose taints a pod does not tolerate, without visiting each node or each taint.
//!
//! Cluster Autoscaler gives every node that it may remove a taint with a value of its own, so a
//! cluster can hold as many distinct taints as nodes. A pod has few tolerations, though. The index
//! therefore starts from all the tainted nodes, and takes away those that each toleration covers.

use std::sync::Arc;

use super::collections::{CowMap, NodeSet, Slot, SlotSet};
use crate::model::{Effect, Str, Taint, Toleration, TolerationOperator};

/// Up to this many distinct taints, testing each is cheaper than looking up each toleration.
const FEW_TAINTS: usize = 8;

/// Nodes by their taints, with one table for each position in a node's list.
///
/// A node has at most one taint at a position. So within a table, tolerating a taint clears its nodes
/// outright, and going through the tables in order meets each node's first untolerated taint first.
#[derive(Clone, Default)]
pub struct TaintIndex {
    positions: Vec<Arc<TaintTable>>,
}

/// The taints at one position, filed under each of the three things that a toleration can ask for.
#[derive(Clone, Default)]
struct TaintTable {
    by_effect: CowMap<Effect, SlotSet>,
    by_key: CowMap<(Effect, Str), SlotSet>,
    by_taint: CowMap<Taint, SlotSet>,
}

impl TaintIndex {
    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    pub(super) fn insert(&mut self, slot: Slot, position: usize, taint: &Taint) {
        if self.positions.len() <= position {
            self.positions.resize(position + 1, Arc::default());
        }
        let table = Arc::make_mut(&mut self.positions[position]);
        table.by_effect.add_node(taint.effect, slot);
        table.by_key.add_node((taint.effect, taint.key.clone()), slot);
        table.by_taint.add_node(taint.clone(), slot);
    }

    pub(super) fn remove(&mut self, slot: Slot, position: usize, taint: &Taint) {
        let Some(table) = self.positions.get_mut(position).map(Arc::make_mut) else { return };
        table.by_effect.remove_node(&taint.effect, slot);
        table.by_key.remove_node(&(taint.effect, taint.key.clone()), slot);
        table.by_taint.remove_node(taint, slot);
        while self.positions.last().is_some_and(|table| table.by_taint.is_empty()) {
            self.positions.pop();
        }
    }

    /// The nodes that have this very taint at `position`.
    pub(crate) fn nodes_with(&self, position: usize, taint: &Taint) -> Option<&SlotSet> {
        self.positions.get(position)?.by_taint.get(taint)
    }

    /// The nodes that have a taint of the same key and effect at `position`, whatever its value.
    pub(crate) fn nodes_with_key(&self, position: usize, taint: &Taint) -> Option<&SlotSet> {
        self.positions.get(position)?.by_key.get(&(taint.effect, taint.key.clone()))
    }

    /// Calls `visit` with a position and some nodes whose taint at that position is not tolerated.
    /// Positions come in order, and each node is reported once for each such taint.
    pub(crate) fn for_each_untolerated(
        &self,
        tolerations: &[Toleration],
        mut visit: impl FnMut(usize, &SlotSet),
    ) {
        for (position, table) in self.positions.iter().enumerate() {
            if table.by_taint.len() > FEW_TAINTS {
                visit(position, &table.untolerated(tolerations).into());
                continue;
            }
            for (taint, nodes) in table.by_taint.iter() {
                if !taint.is_tolerated(tolerations) {
                    visit(position, nodes);
                }
            }
        }
    }

    /// Takes out of `nodes` each one that has a taint which is not tolerated.
    pub(crate) fn retain_tolerated(&self, tolerations: &[Toleration], nodes: &mut NodeSet) {
        self.for_each_untolerated(tolerations, |_, tainted| tainted.remove_from(nodes));
    }
}

impl TaintTable {
    fn untolerated(&self, tolerations: &[Toleration]) -> NodeSet {
        let mut nodes = NodeSet::default();
        for (effect, tainted) in self.by_effect.iter() {
            tainted.add_to(&mut nodes);
            for toleration in tolerations {
                if toleration.effect == Effect::Any || toleration.effect == *effect {
                    self.remove_tolerated(toleration, *effect, &mut nodes);
                }
            }
        }
        nodes
    }

    /// Takes out of `nodes` those whose taint has this effect and matches the toleration.
    fn remove_tolerated(&self, toleration: &Toleration, effect: Effect, nodes: &mut NodeSet) {
        let Toleration { key, value, .. } = toleration;
        let tolerated = match toleration.operator {
            TolerationOperator::Exists if key.is_empty() => self.by_effect.get(&effect),
            TolerationOperator::Exists => self.by_key.get(&(effect, key.clone())),
            TolerationOperator::Equal if !key.is_empty() => {
                self.by_taint.get(&Taint { key: key.clone(), value: value.clone(), effect })
            }
            // A comparison has to try each value. So has a value without a key, which only a file can hold.
            TolerationOperator::Equal | TolerationOperator::Gt | TolerationOperator::Lt => {
                for (_, tolerated) in self.by_taint.iter().filter(|(taint, _)| toleration.tolerates(taint)) {
                    tolerated.remove_from(nodes);
                }
                None
            }
            TolerationOperator::Unknown => None,
        };
        if let Some(tolerated) = tolerated {
            tolerated.remove_from(nodes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick<T: Clone>(random: &mut fastrand::Rng, choices: &[T]) -> T {
        choices[random.usize(..choices.len())].clone()
    }

    fn random_taint(random: &mut fastrand::Rng) -> Taint {
        Taint {
            key: pick(random, &["a", "b", "c"]).into(),
            value: pick(random, &["", "1", "2", "3"]).into(),
            effect: pick(random, &[Effect::NoSchedule, Effect::NoExecute]),
        }
    }

    fn random_toleration(random: &mut fastrand::Rng) -> Toleration {
        use TolerationOperator::{Equal, Exists, Gt, Lt, Unknown};
        let Taint { key, value, effect } = random_taint(random);
        Toleration {
            key: if random.u8(..6) == 0 { Str::default() } else { key },
            operator: pick(random, &[Equal, Equal, Exists, Gt, Lt, Unknown]),
            value,
            effect: pick(random, &[effect, Effect::Any]),
            toleration_seconds: None,
        }
    }

    #[test]
    fn agrees_with_testing_each_taint_of_each_node() {
        for nodes in [4, 150] {
            let mut random = fastrand::Rng::with_seed(nodes as u64);
            let (mut index, mut plain) = (TaintIndex::default(), vec![Vec::new(); nodes]);
            for _ in 0..600 {
                let slot = random.usize(..nodes);
                for (position, taint) in plain[slot].iter().enumerate() {
                    index.remove(slot, position, taint);
                }
                plain[slot] = (0..random.usize(..4)).map(|_| random_taint(&mut random)).collect();
                for (position, taint) in plain[slot].iter().enumerate() {
                    index.insert(slot, position, taint);
                }

                let tolerations: Vec<_> =
                    (0..random.usize(..5)).map(|_| random_toleration(&mut random)).collect();
                let mut found = vec![Vec::new(); nodes];
                index.for_each_untolerated(&tolerations, |position, tainted| {
                    tainted.iter().for_each(|slot| found[slot].push(position));
                });
                for (taints, found) in plain.iter().zip(found) {
                    let expected = (0..taints.len()).filter(|at| !taints[*at].is_tolerated(&tolerations));
                    assert_eq!(found, expected.collect::<Vec<_>>(), "{taints:?} under {tolerations:?}");
                }
            }
        }
    }
}
