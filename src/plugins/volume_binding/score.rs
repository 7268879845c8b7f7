//! Scores a node by how much of its storage the pod's unbound claims would use, under StorageCapacityScoring.
//!
//! Scoring one node takes a search of its volumes, so few nodes are scored for each pod. Where storage is zonal, one
//! node answers for its zone. Where it is local, scores are kept until a node's volumes or capacity change.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::matching::Shape;
use super::provisioning::{FEW_CAPACITIES, measured_class};
use super::{Claims, Source};
use crate::model::{Gate, Map, Node, Str, VolumeClaim};
use crate::plugins::node_resources::percent;
use crate::plugins::{Curve, Cycle, Scores};
use crate::state::{NodeSet, Slot, State};

/// Each entry takes a byte for each node, and a bit for each node and distinct score.
const MAX_CACHED: usize = 32;

/// What a pod would use of one class's storage on one node, in bytes.
#[derive(Default)]
struct Usage {
    requested: i64,
    capacity: i64,
}

impl Usage {
    fn utilization(&self) -> i64 {
        if self.capacity <= 0 || self.requested > self.capacity {
            100
        } else {
            percent(self.requested, self.capacity)
        }
    }
}

/// The capacity from which the claim would be provisioned on the node. Upstream takes any that has room, and we take
/// the largest. It is `None` if the driver publishes none.
fn capacity_for(state: &State, claim: &VolumeClaim, node: &Node) -> Option<i64> {
    let capacities = state.storage.capacities_on(&measured_class(state, claim)?.name, node);
    capacities
        .filter(|capacity| capacity.largest_volume >= Some(claim.bytes))
        .map(|capacity| capacity.bytes)
        .max()
}

/// The mean score of the classes that the pod would draw on. If it would take any existing volume, only those count.
fn score_node(claims: &Claims<'_>, curve: &Curve, slot: Slot) -> i64 {
    let Some(node) = claims.state.nodes.get(slot) else { return 0 };
    let volumes = claims.volumes_on(node);
    let takes_existing = volumes.iter().any(Option::is_some);
    let mut by_class: BTreeMap<&Str, Usage> = BTreeMap::new();
    for (unbound, volume) in claims.unbound.iter().zip(volumes) {
        let claim = unbound.claim;
        let capacity = if takes_existing {
            volume.map(|volume| volume.bytes)
        } else {
            capacity_for(claims.state, claim, node)
        };
        let Some(capacity) = capacity else { continue };
        let usage = by_class.entry(&claim.flavor.class).or_default();
        usage.requested = usage.requested.saturating_add(claim.bytes);
        // Each claim has a volume of its own, but all that are provisioned share one capacity.
        usage.capacity = if takes_existing { usage.capacity.saturating_add(capacity) } else { capacity };
    }
    if by_class.is_empty() {
        return 0;
    }
    let sum: i64 = by_class.values().map(|usage| curve.score(usage.utilization())).sum();
    (sum as f64 / by_class.len() as f64).round() as i64
}

/// Divides the nodes so that those in one part see the same volumes and capacities, unless there are too many of either.
fn alike_nodes(claims: &Claims<'_>, nodes: &NodeSet) -> Option<Vec<NodeSet>> {
    let state = claims.state;
    let mut boundaries = Vec::new();
    for (_, group) in &claims.competitors {
        boundaries.extend(
            group.few_affinities()?.into_iter().flatten().map(|affinity| state.nodes.matching_any(affinity)),
        );
    }
    for unbound in &claims.unbound {
        if let Source::Held(volume) = unbound.source {
            boundaries.push(claims.out_of_reach(volume, nodes));
        }
        let Some(class) = measured_class(state, unbound.claim) else { continue };
        if state.storage.capacities_of(&class.name).nth(FEW_CAPACITIES).is_some() {
            return None;
        }
        for selector in
            state.storage.capacities_of(&class.name).filter_map(|capacity| capacity.nodes.as_ref())
        {
            let mut described = NodeSet::default();
            state.nodes.add_matching(selector, &mut described);
            boundaries.push(described);
        }
    }
    Some(super::matching::partition(nodes, boundaries))
}

/// All that a node's score depends on, besides the node and its supplies.
#[derive(PartialEq, Eq, Hash)]
struct Demand {
    /// Each claim, and whether its driver publishes capacity.
    claims: Vec<(Shape, bool)>,
    curve: Curve,
}

/// The scores for one [`Demand`], of the nodes that have not changed since they were scored.
#[derive(Default)]
struct Known {
    /// How far into the log of changed supplies this is up to date.
    position: u64,
    scored: NodeSet,
    /// Indexed by slot. It is meaningful only for the nodes of `scored`.
    by_node: Vec<u8>,
    by_score: BTreeMap<u8, NodeSet>,
}

impl Known {
    fn catch_up(&mut self, state: &State) {
        match state.supply_log().since(self.position) {
            Some(changed) => changed.for_each(|slot| self.forget(slot)),
            None => *self = Self::default(),
        }
        self.position = state.supply_log().position();
    }

    fn forget(&mut self, slot: Slot) {
        if self.scored.contains(slot) {
            self.scored.remove(slot);
            self.by_score.entry(self.by_node[slot]).or_default().remove(slot);
        }
    }

    fn insert(&mut self, slot: Slot, score: u8) {
        if self.by_node.len() <= slot {
            self.by_node.resize(slot + 1, 0);
        }
        self.by_node[slot] = score;
        self.scored.insert(slot);
        self.by_score.entry(score).or_default().insert(slot);
    }
}

/// Scores of nodes with local storage, kept from one replica to the next.
#[derive(Default)]
pub(super) struct ScoreCache(RefCell<Map<Demand, Known>>);

impl ScoreCache {
    fn scores(&self, claims: &Claims<'_>, curve: &Curve, feasible: &NodeSet) -> Scores {
        let describe = |claim| (Shape::of(claim), measured_class(claims.state, claim).is_some());
        let demand = Demand {
            claims: claims.unbound.iter().map(|unbound| describe(unbound.claim)).collect(),
            curve: curve.clone(),
        };
        let mut cached = self.0.borrow_mut();
        if cached.len() >= MAX_CACHED && !cached.contains_key(&demand) {
            cached.clear();
        }
        let known = cached.entry(demand).or_default();
        known.catch_up(claims.state);
        for slot in feasible.minus(&known.scored).iter() {
            known.insert(slot, score_node(claims, curve, slot) as u8);
        }
        let levels = known.by_score.iter().filter(|(_, nodes)| nodes.intersects(feasible));
        Scores::Levels(levels.map(|(score, nodes)| (i64::from(*score), nodes.and(feasible))).collect())
    }
}

pub(super) fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Option<Scores> {
    if cycle.pod.volumes.is_empty() || !cycle.state.features.gates.is_on(Gate::StorageCapacityScoring) {
        return None;
    }
    let (claims, curve) = (Claims::of(cycle.state, cycle.pod), &cycle.profile.args.storage_shape);
    if claims.unbound.is_empty() {
        return None;
    }
    if let Some(parts) = alike_nodes(&claims, feasible) {
        let mut by_score: BTreeMap<i64, NodeSet> = BTreeMap::new();
        for part in parts {
            let Some(slot) = part.first() else { continue };
            by_score.entry(score_node(&claims, curve, slot)).or_default().unite(&part);
        }
        return Some(Scores::Levels(by_score.into_iter().collect()));
    }
    // A claim that already has its node or its volume is like no other, so nothing is gained by keeping its scores.
    if claims.unbound.iter().any(|unbound| !matches!(unbound.source, Source::Free)) {
        return Some(Scores::from_nodes(
            feasible.iter().map(|slot| (slot, score_node(&claims, curve, slot))),
        ));
    }
    Some(cycle.caches.volumes.scores.scores(&claims, curve, feasible))
}
