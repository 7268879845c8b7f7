//! How one label key divides the nodes into domains.

use std::borrow::Cow;

use super::collections::{Counts, CowMap, CowVec, NodeSet, Slot, SlotSet};
use crate::model::{Operator, Requirement, Str};

#[derive(Clone, Default)]
pub struct Topology {
    /// A node's domain plus one, or 0 if it lacks the key.
    domain_of: CowVec<u32>,
    by_value: CowMap<Str, u32>,
    members: CowVec<SlotSet>,
    free: Vec<u32>,
    labelled: SlotSet,
}

impl Topology {
    pub(super) fn insert(&mut self, slot: Slot, value: &Str) {
        let next = self.by_value.len() as u32;
        let domain = *self.by_value.get_or_insert_with(value.clone(), || self.free.pop().unwrap_or(next));
        self.members.get_mut(domain as usize).insert(slot);
        *self.domain_of.get_mut(slot) = domain + 1;
        self.labelled.insert(slot);
    }

    pub(super) fn remove(&mut self, slot: Slot, value: &Str) {
        let Some(domain) = self.domain(slot) else { return };
        self.members.get_mut(domain).remove(slot);
        if self.members[domain].is_empty() {
            self.by_value.remove(value);
            self.free.push(domain as u32);
        }
        *self.domain_of.get_mut(slot) = 0;
        self.labelled.remove(slot);
    }

    #[inline]
    fn domain(&self, slot: Slot) -> Option<usize> {
        (self.domain_of[slot] as usize).checked_sub(1)
    }

    #[inline]
    pub fn has_key(&self, slot: Slot) -> bool {
        self.domain(slot).is_some()
    }

    /// The nodes that have the key.
    pub fn labelled(&self) -> &SlotSet {
        &self.labelled
    }

    pub fn values(&self) -> impl Iterator<Item = &Str> {
        self.by_value.keys()
    }

    pub fn nodes_with(&self, value: &str) -> Option<&SlotSet> {
        self.by_value.get(value).map(|domain| &self.members[*domain as usize])
    }

    /// The nodes in the same domain as this one.
    pub fn neighbours(&self, slot: Slot) -> Option<&SlotSet> {
        self.domain(slot).map(|domain| &self.members[domain])
    }

    /// Whether each domain is a single node, as with hostnames.
    fn is_per_node(&self) -> bool {
        self.by_value.len() == self.labelled.len()
    }

    fn domain_ids(&self) -> std::ops::Range<usize> {
        0..self.by_value.len() + self.free.len()
    }

    /// The number of domains that have a node in `nodes`.
    pub fn domains_among(&self, nodes: &NodeSet) -> usize {
        if self.is_per_node() {
            return self.labelled.to_set().and(nodes).len();
        }
        self.domain_ids().filter(|domain| self.members[*domain].intersects(nodes)).count()
    }

    /// Narrows `nodes` to those whose value for this key satisfies the requirement.
    pub fn retain_matching(&self, requirement: &Requirement, nodes: &mut NodeSet) {
        let listed = requirement.values.iter().filter_map(|value| self.nodes_with(value));
        let mut admitted = NodeSet::default();
        match requirement.operator {
            Operator::NotIn => return listed.for_each(|members| members.remove_from(nodes)),
            Operator::DoesNotExist => return self.labelled.remove_from(nodes),
            Operator::In => listed.for_each(|members| members.add_to(&mut admitted)),
            Operator::Exists => self.labelled.add_to(&mut admitted),
            Operator::Gt | Operator::Lt | Operator::Unknown => {
                for (_, domain) in self.by_value.iter().filter(|(value, _)| requirement.admits(Some(value))) {
                    self.members[*domain as usize].add_to(&mut admitted);
                }
            }
        }
        nodes.intersect(&admitted);
    }

    /// Sums per-node counts into domains, over the nodes in `among` if that is given.
    pub fn sum<'a>(&'a self, counts: &Counts, among: Option<&NodeSet>) -> DomainCounts<'a> {
        let is_counted = |slot| among.is_none_or(|among| among.contains(slot));
        let mut entries = Vec::new();
        if self.is_per_node() {
            entries.reserve(counts.len());
            entries
                .extend(counts.iter().filter(|(slot, _)| is_counted(*slot) && self.labelled.contains(*slot)));
        } else if !counts.is_empty() {
            let mut sums = vec![0; self.domain_ids().len() + 1];
            for (slot, count) in counts.iter() {
                // Multiplying avoids a branch that would be mispredicted.
                sums[self.domain_of[slot] as usize] += count * i64::from(is_counted(slot));
            }
            entries.extend(sums.into_iter().skip(1).enumerate().filter(|(_, sum)| *sum > 0));
        }
        DomainCounts { topology: self, is_per_node: self.is_per_node(), entries }
    }
}

/// Matching pods in each domain that holds any.
pub struct DomainCounts<'a> {
    pub topology: &'a Topology,
    /// Entries are then keyed by slot, which saves a lookup for each.
    is_per_node: bool,
    entries: Vec<(usize, i64)>,
}

impl DomainCounts<'_> {
    /// The count in the node's domain, or `None` if it lacks the key.
    pub fn at(&self, slot: Slot) -> Option<i64> {
        let domain = self.topology.domain(slot)?;
        let key = if self.is_per_node { slot } else { domain };
        Some(self.entries.binary_search_by_key(&key, |(key, _)| *key).map_or(0, |at| self.entries[at].1))
    }

    /// The counts that are not zero.
    pub fn values(&self) -> impl ExactSizeIterator<Item = i64> {
        self.entries.iter().map(|(_, count)| *count)
    }

    fn members(&self, key: usize) -> Cow<'_, SlotSet> {
        if self.is_per_node {
            Cow::Owned(SlotSet::One(key as u32))
        } else {
            Cow::Borrowed(&self.topology.members[key])
        }
    }

    /// Adds the nodes of each domain whose count is not zero and passes the test.
    pub fn add_nodes(&self, nodes: &mut NodeSet, test: impl Fn(i64) -> bool) {
        let passing = self.entries.iter().rev().filter(|(_, count)| test(*count));
        if self.is_per_node {
            nodes.extend(passing.map(|(slot, _)| *slot));
        } else {
            passing.for_each(|(key, _)| self.members(*key).add_to(nodes));
        }
    }

    /// The nodes at each count other than zero.
    pub fn layers(&self) -> Vec<(i64, NodeSet)> {
        layers(self.entries.iter().rev().copied(), |key, nodes| match self.is_per_node {
            true => nodes.insert(key),
            false => self.members(key).add_to(nodes),
        })
    }
}

/// Groups entries by count. `add` puts an entry's nodes into its group.
pub fn layers(
    entries: impl Iterator<Item = (usize, i64)>,
    add: impl Fn(usize, &mut NodeSet),
) -> Vec<(i64, NodeSet)> {
    let mut layers: Vec<(i64, NodeSet)> = Vec::new();
    let mut at = 0;
    for (key, count) in entries {
        if layers.get(at).is_none_or(|(known, _)| *known != count) {
            at = layers.binary_search_by_key(&count, |(known, _)| *known).unwrap_or_else(|at| {
                layers.insert(at, (count, NodeSet::default()));
                at
            });
        }
        add(key, &mut layers[at].1);
    }
    layers
}
