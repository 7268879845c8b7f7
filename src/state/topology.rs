//! How one label key divides the nodes into domains.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::collections::{Counts, CowMap, CowVec, NodeSet, Slot, SlotSet};
use crate::model::{Operator, Requirement, Str};

/// The index of one label key. The nodes that share a value of it are a domain, such as one zone, and each
/// domain has a small number. It serves both node selectors and the rules that count pods by domain.
#[derive(Clone, Default)]
pub struct Topology {
    /// By slot: the number of the node's domain plus one, or 0 if the node lacks the key.
    domain_of: CowVec<u32>,
    /// The number of each value's domain.
    by_value: CowMap<Str, u32>,
    /// By domain: its nodes.
    members: CowVec<SlotSet>,
    /// The numbers of domains that have lost their last node, for reuse.
    free: Vec<u32>,
    labelled: SlotSet,
    /// The values that are integers, in order, each with its domain. `Gt` and `Lt` read a range of it.
    numbers: Arc<BTreeSet<(i64, u32)>>,
}

impl Topology {
    pub(super) fn insert(&mut self, slot: Slot, value: &Str) {
        let next = self.by_value.len() as u32;
        let domain = *self.by_value.get_or_insert_with(value.clone(), || self.free.pop().unwrap_or(next));
        if self.members[domain as usize].is_empty()
            && let Ok(number) = value.parse()
        {
            Arc::make_mut(&mut self.numbers).insert((number, domain));
        }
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
            if let Ok(number) = value.parse() {
                Arc::make_mut(&mut self.numbers).remove(&(number, domain as u32));
            }
        }
        *self.domain_of.get_mut(slot) = 0;
        self.labelled.remove(slot);
    }

    /// The number of the node's domain, if it has the key.
    #[inline]
    pub(crate) fn domain(&self, slot: Slot) -> Option<usize> {
        (self.domain_of[slot] as usize).checked_sub(1)
    }

    #[inline]
    pub(crate) fn has_key(&self, slot: Slot) -> bool {
        self.domain(slot).is_some()
    }

    /// The nodes that have the key.
    pub(crate) fn labelled(&self) -> &SlotSet {
        &self.labelled
    }

    /// The values that some node has.
    pub fn values(&self) -> impl Iterator<Item = &Str> {
        self.by_value.keys()
    }

    pub(crate) fn nodes_with(&self, value: &str) -> Option<&SlotSet> {
        self.by_value.get(value).map(|domain| &self.members[*domain as usize])
    }

    /// The nodes in the same domain as this one.
    pub(crate) fn neighbours(&self, slot: Slot) -> Option<&SlotSet> {
        self.domain(slot).map(|domain| &self.members[domain])
    }

    /// Whether each domain is a single node, as with hostnames.
    fn is_per_node(&self) -> bool {
        self.by_value.len() == self.labelled.len()
    }

    /// Every domain's number, including those that are free and so have no members.
    fn domain_ids(&self) -> std::ops::Range<usize> {
        0..self.by_value.len() + self.free.len()
    }

    /// The number of domains that have a node in `nodes`.
    pub(crate) fn domains_among(&self, nodes: &NodeSet) -> usize {
        if self.is_per_node() {
            return self.labelled.count_in(nodes);
        }
        self.domain_ids().filter(|domain| self.members[*domain].intersects(nodes)).count()
    }

    /// Narrows `nodes` to those whose value for this key satisfies the requirement.
    pub(crate) fn retain_matching(&self, requirement: &Requirement, nodes: &mut NodeSet) {
        let listed = requirement.values.iter().filter_map(|value| self.nodes_with(value));
        let mut admitted = NodeSet::default();
        match requirement.operator {
            Operator::NotIn => return listed.for_each(|members| members.remove_from(nodes)),
            Operator::DoesNotExist => return self.labelled.remove_from(nodes),
            Operator::In => listed.for_each(|members| members.add_to(&mut admitted)),
            Operator::Exists => self.labelled.add_to(&mut admitted),
            Operator::Gt | Operator::Lt => self.add_beyond_bound(requirement, &mut admitted),
            Operator::Unknown => {}
        }
        nodes.intersect(&admitted);
    }

    /// Adds the nodes whose value satisfies a `Gt` or `Lt` requirement.
    fn add_beyond_bound(&self, requirement: &Requirement, nodes: &mut NodeSet) {
        let Some(Ok(bound)) = requirement.values.first().map(|value| value.parse()) else { return };
        let beyond = if requirement.operator == Operator::Gt {
            self.numbers.range((bound, u32::MAX)..)
        } else {
            self.numbers.range(..(bound, 0))
        };
        beyond.for_each(|(_, domain)| self.members[*domain as usize].add_to(nodes));
    }

    /// Adds up counts on nodes into counts in domains. If `among` is given, only its nodes are counted.
    pub fn sum<'a>(&'a self, counts: &Counts, among: Option<&NodeSet>) -> DomainCounts<'a> {
        let narrowed = among.map(|among| counts.within(among));
        let counts = narrowed.as_ref().unwrap_or(counts);
        if self.is_per_node() {
            let labelled =
                self.labelled.dense().map_or_else(|| Cow::Owned(self.labelled.to_set()), Cow::Borrowed);
            return DomainCounts { topology: self, sums: Sums::PerNode(counts.within(&labelled)) };
        }
        let mut sums: SmallVec<[i64; 8]> = smallvec![0; self.domain_ids().len()];
        for (worth, nodes) in counts.digits() {
            // Either intersect the digit's nodes with each domain, or look up each node's domain, whichever is
            // cheaper. Looking up one node costs about as much as intersecting eight words.
            match nodes.dense().filter(|dense| sums.len() * dense.words().len() < 8 * nodes.len()) {
                Some(dense) => {
                    for domain in self.domain_ids() {
                        sums[domain] += worth * self.members[domain].count_in(dense) as i64;
                    }
                }
                None => {
                    let domains = nodes.iter().filter_map(|slot| self.domain(slot));
                    domains.for_each(|domain| sums[domain] += worth);
                }
            }
        }
        DomainCounts { topology: self, sums: Sums::PerDomain(sums) }
    }

    /// Like [`sum`](Self::sum) over every node, but the result may include pods on nodes that have been
    /// deleted. That saves a pass for callers that ask only about nodes that exist. `live` is how many do.
    pub(crate) fn sum_loosely<'a>(&'a self, counts: &Counts, live: usize) -> DomainCounts<'a> {
        if self.is_per_node() && self.labelled.len() == live {
            return DomainCounts { topology: self, sums: Sums::PerNode(counts.clone()) };
        }
        self.sum(counts, None)
    }
}

/// The two ways to hold a count for each domain.
#[derive(PartialEq)]
enum Sums {
    /// Each domain is one node, so the nodes' counts serve as they are.
    PerNode(Counts),
    /// Indexed by the domain's number.
    PerDomain(SmallVec<[i64; 8]>),
}

/// How many matching pods each domain of one topology holds.
pub struct DomainCounts<'a> {
    pub topology: &'a Topology,
    sums: Sums,
}

impl PartialEq for DomainCounts<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.topology, other.topology) && self.sums == other.sums
    }
}

/// Each domain whose count is not zero, with that count.
fn occupied(sums: &[i64]) -> impl Iterator<Item = (usize, i64)> {
    sums.iter().copied().enumerate().filter(|(_, count)| *count > 0)
}

impl DomainCounts<'_> {
    /// The count in the node's domain, or `None` if it lacks the key.
    pub(crate) fn at(&self, slot: Slot) -> Option<i64> {
        let domain = self.topology.domain(slot)?;
        Some(match &self.sums {
            Sums::PerNode(counts) => counts.get(slot),
            Sums::PerDomain(sums) => sums[domain],
        })
    }

    pub fn total(&self) -> i64 {
        match &self.sums {
            Sums::PerNode(counts) => counts.total(),
            Sums::PerDomain(sums) => sums.iter().sum(),
        }
    }

    /// Pairs of a count other than zero and a number of domains that have it. A count may come more than
    /// once.
    pub(crate) fn histogram(&self) -> SmallVec<[(i64, usize); 8]> {
        match &self.sums {
            Sums::PerNode(counts) => {
                counts.layers().iter().map(|(count, nodes)| (*count, nodes.len())).collect()
            }
            Sums::PerDomain(sums) => occupied(sums).map(|(_, count)| (count, 1)).collect(),
        }
    }

    /// Adds the nodes of each domain that holds more than `limit`, which is not negative.
    pub(crate) fn add_nodes_above(&self, limit: i64, nodes: &mut NodeSet) {
        match &self.sums {
            Sums::PerNode(counts) if limit == 0 => counts.add_holders(nodes),
            Sums::PerNode(counts) => {
                for (count, layer) in counts.layers() {
                    if count > limit {
                        nodes.unite(&layer);
                    }
                }
            }
            Sums::PerDomain(sums) => {
                for (domain, count) in occupied(sums) {
                    if count > limit {
                        self.topology.members[domain].add_to(nodes);
                    }
                }
            }
        }
    }

    /// Each count other than zero that occurs, with the nodes of the domains that have it.
    pub(crate) fn layers(&self) -> Vec<(i64, NodeSet)> {
        match &self.sums {
            Sums::PerNode(counts) => counts.layers(),
            Sums::PerDomain(sums) => {
                layers(occupied(sums), |domain, nodes| self.topology.members[domain].add_to(nodes))
            }
        }
    }
}

/// Gathers nodes by count. Each entry is an id and its count, and `add` puts the nodes of an id into a set.
pub fn layers(
    entries: impl Iterator<Item = (usize, i64)>,
    add: impl Fn(usize, &mut NodeSet),
) -> Vec<(i64, NodeSet)> {
    let mut layers: Vec<(i64, NodeSet)> = Vec::new();
    // For the low bits of a count, this remembers which layer such a count last went to. Counts are nearly
    // always small, so the guess is nearly always right, and saves a search.
    let mut guesses = [0u16; 128];
    for (key, count) in entries {
        let guess = &mut guesses[count as usize % 128];
        let mut at = usize::from(*guess);
        if layers.get(at).is_none_or(|(known, _)| *known != count) {
            at = layers.iter().position(|(known, _)| *known == count).unwrap_or_else(|| {
                layers.push((count, NodeSet::default()));
                layers.len() - 1
            });
            *guess = at as u16;
        }
        add(key, &mut layers[at].1);
    }
    layers
}
