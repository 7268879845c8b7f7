//! The nodes in order of the harm that preempting on each would do, kept from one replica to the next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Miss;
use crate::model::{Demand, HostPort, Interned, Map, NodeAffinity, Toleration};
use crate::plugins::eviction_policy::Harm;
use crate::state::{NodeSet, Nodes, Slot};

/// A ranking takes about 60 bytes for each node.
const MAX_SHAPES: usize = 16;

/// No preemption on the node does less harm than this. After a trial it is the exact harm.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Estimate {
    pub harm: Harm,
    pub slot: Slot,
    /// The node's version when the estimate was made. A heap cannot remove an entry, so old ones are skipped.
    version: u32,
}

/// What is known about preempting on each node, for pods of one shape. A node is in at most one of the three
/// collections, and in none if no eviction there is allowed or could help.
#[derive(Default)]
pub(super) struct Ranking {
    estimates: BinaryHeap<Reverse<Estimate>>,
    /// Nodes where evicting everyone would not be enough. They are tried only to learn the reason for a message.
    pub hopeless: NodeSet,
    /// Nodes whose trial failed, grouped by why.
    pub misses: Vec<(Miss, NodeSet)>,
    versions: Vec<u32>,
    /// Where the log of changed nodes stood when this was last right.
    position: Option<u64>,
}

impl Ranking {
    /// Forgets the nodes that have changed, and returns those of them that are `resolvable`, to be estimated anew.
    pub fn outdated(&mut self, nodes: &Nodes, resolvable: &NodeSet) -> NodeSet {
        let is_cluttered = self.estimates.len() > 2 * nodes.len() || self.misses.len() > nodes.len();
        let changed = match self.position {
            Some(position) if !is_cluttered => nodes.log().since(position),
            _ => None,
        };
        let outdated = match changed {
            Some(changed) => {
                let changed: NodeSet = changed.collect();
                self.forget(&changed);
                changed.and(resolvable)
            }
            None => {
                *self = Self::default();
                resolvable.clone()
            }
        };
        self.position = Some(nodes.log().position());
        outdated
    }

    fn forget(&mut self, changed: &NodeSet) {
        for slot in changed.iter() {
            if self.versions.len() <= slot {
                self.versions.resize(slot + 1, 0);
            }
            self.versions[slot] = self.versions[slot].wrapping_add(1);
        }
        self.hopeless.subtract(changed);
        for (_, nodes) in &mut self.misses {
            nodes.subtract(changed);
        }
        self.misses.retain(|(_, nodes)| !nodes.is_empty());
    }

    pub fn estimate(&self, harm: Harm, slot: Slot) -> Estimate {
        Estimate { harm, slot, version: self.versions.get(slot).copied().unwrap_or(0) }
    }

    pub fn extend(&mut self, estimates: Vec<Estimate>) {
        self.estimates.extend(estimates.into_iter().map(Reverse));
    }

    pub fn push(&mut self, estimate: Estimate) {
        self.estimates.push(Reverse(estimate));
    }

    /// Takes out the node with the least estimate.
    pub fn pop(&mut self) -> Option<Estimate> {
        while let Some(Reverse(least)) = self.estimates.pop() {
            if least == self.estimate(least.harm, least.slot) {
                return Some(least);
            }
        }
        None
    }

    pub fn add_miss(&mut self, slot: Slot, miss: Miss) {
        match self.misses.iter_mut().find(|(known, _)| *known == miss) {
            Some((_, nodes)) => nodes.insert(slot),
            None => self.misses.push((miss, [slot].into_iter().collect())),
        }
    }
}

/// All that a trial reads of a pod, when every filter that it needs looks at one node only.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub profile: usize,
    pub priority: i32,
    pub demand: Interned<Demand>,
    pub ports: Interned<Vec<HostPort>>,
    pub tolerations: Interned<Vec<Toleration>>,
    pub node_affinity: Interned<NodeAffinity>,
}

/// A ranking for each shape of preemptor. They must be cleared when a disruption budget changes.
#[derive(Default)]
pub(in crate::engine) struct Rankings(Map<Shape, Ranking>);

impl Rankings {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn of(&mut self, shape: Shape) -> &mut Ranking {
        if self.0.len() >= MAX_SHAPES && !self.0.contains_key(&shape) {
            self.clear();
        }
        self.0.entry(shape).or_default()
    }
}
