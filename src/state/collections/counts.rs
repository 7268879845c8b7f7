//! How many of something each node holds, in a form that can be summed and compared for all nodes at once.

use std::hash::Hash;

use smallvec::SmallVec;

use super::{CowMap, NodeSet, Slot, SlotSet};

/// A number for each node, stored as one set of nodes for each binary digit.
///
/// A node with a count of 5 is in the sets for 1 and for 4. Most counts are small and most nodes have none,
/// so this takes little memory, a change flips a few bits, and "the nodes that hold any" is a union of a few
/// sets. The lowest digit comes first, and the last set is never empty.
#[derive(Clone, Default, PartialEq)]
pub struct Counts(SmallVec<[SlotSet; 2]>);

impl Counts {
    /// Adds counts together, node by node.
    pub(crate) fn sum_of<'a>(mut parts: impl Iterator<Item = &'a Self>) -> Self {
        let mut sum = parts.next().cloned().unwrap_or_default();
        for (worth, nodes) in parts.flat_map(Self::digits) {
            nodes.iter().for_each(|slot| sum.shift(slot, worth));
        }
        sum
    }

    /// What each digit is worth, and the nodes whose count has it.
    pub(crate) fn digits(&self) -> impl DoubleEndedIterator<Item = (i64, &SlotSet)> {
        self.0.iter().enumerate().map(|(digit, nodes)| (1 << digit, nodes))
    }

    /// The same counts on these nodes, and zero on all others.
    pub(crate) fn within(&self, nodes: &NodeSet) -> Self {
        let mut narrowed = Self(self.0.iter().map(|digit| digit.within(nodes)).collect());
        narrowed.trim();
        narrowed
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The sum over all nodes.
    pub fn total(&self) -> i64 {
        self.digits().map(|(worth, nodes)| worth * nodes.len() as i64).sum()
    }

    /// Roughly the memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        self.0.iter().map(SlotSet::bytes).sum()
    }

    pub fn get(&self, slot: Slot) -> i64 {
        self.digits().map(|(worth, nodes)| worth * i64::from(nodes.contains(slot))).sum()
    }

    /// Adds to `holders` each node whose count is not zero.
    pub(crate) fn add_holders(&self, holders: &mut NodeSet) {
        self.0.iter().for_each(|nodes| nodes.add_to(holders));
    }

    /// The nodes whose count is not zero in at least one of `all`.
    pub(crate) fn holders<'a>(all: impl IntoIterator<Item = &'a Self>) -> NodeSet {
        let mut holders = NodeSet::default();
        all.into_iter().for_each(|counts| counts.add_holders(&mut holders));
        holders
    }

    /// Each count other than zero that occurs, with the nodes that have it.
    pub(crate) fn layers(&self) -> Vec<(i64, NodeSet)> {
        let mut layers: Vec<(i64, NodeSet)> = Vec::new();
        for (worth, nodes) in self.digits().rev() {
            // Each digit splits every layer so far into the nodes that have the digit and those that do not.
            // The nodes that remain have no higher digit, and start a layer of their own.
            let mut rest = nodes.to_set();
            for at in 0..layers.len() {
                let (count, layer) = &mut layers[at];
                if layer.intersects(&rest) {
                    let raised_count = *count + worth;
                    let raised = layer.split_off(&rest);
                    rest.subtract(&raised);
                    layers.push((raised_count, raised));
                }
            }
            layers.push((worth, rest));
            layers.retain(|(_, layer)| !layer.is_empty());
        }
        layers
    }

    /// Adds `by`, which may be negative, to one node's count. A count never goes below zero.
    pub(crate) fn shift(&mut self, slot: Slot, by: i64) {
        let old = self.get(slot);
        let new = (old + by).max(0);
        for digit in super::bits((old ^ new) as u64) {
            if self.0.len() <= digit {
                self.0.resize(digit + 1, SlotSet::Empty);
            }
            self.0[digit].set(slot, new >> digit & 1 == 1);
        }
        self.trim();
    }

    fn trim(&mut self) {
        while self.0.last().is_some_and(SlotSet::is_empty) {
            self.0.pop();
        }
    }
}

/// For each thing that pods can use, such as a port, how many use it on each node. A key is present only
/// while some node uses it.
pub type Usage<K> = CowMap<K, Counts>;

impl<K: Clone + Eq + Hash> Usage<K> {
    /// Adds `by` to the key's count on one node. Returns whether the key came into use or fell out of it.
    pub(crate) fn shift(&mut self, key: &K, slot: Slot, by: i32) -> bool {
        let counts = self.get_or_insert_with(key.clone(), Counts::default);
        let was_unused = counts.is_empty();
        counts.shift(slot, by.into());
        let is_unused = counts.is_empty();
        if is_unused {
            self.remove(key);
        }
        was_unused != is_unused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_plain_numbers_whether_sparse_or_dense() {
        for (seed, stride) in [(1, 1), (2, 7), (3, 500)] {
            let (mut rng, mut counts, mut plain) =
                (fastrand::Rng::with_seed(seed), Counts::default(), [0; 90]);
            for _ in 0..600 {
                let (at, by) = (rng.usize(..plain.len()), rng.i64(-4..6));
                plain[at] = (plain[at] + by).max(0);
                counts.shift(at * stride, by);
                let even = (0..plain.len()).step_by(2).map(|at| at * stride).collect();
                let (doubled, layers) = (Counts::sum_of([&counts; 2].into_iter()), counts.layers());
                let layered = layers.iter().filter(|(_, nodes)| nodes.contains(at * stride));
                assert_eq!(layered.map(|(count, _)| count).sum::<i64>(), plain[at]);
                assert_eq!((counts.total(), doubled.get(at * stride)), (plain.iter().sum(), 2 * plain[at]));
                assert_eq!(counts.within(&even).total(), plain.iter().step_by(2).sum::<i64>());
                assert!(counts == Counts::sum_of([&Counts::default(), &counts].into_iter()));
            }
        }
    }
}
