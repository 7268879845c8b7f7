//! The nodes: their slots, the pods on each, and indexes over their labels, taints and images.

use std::cmp::Reverse;
use std::sync::Arc;

use super::collections::{ChangeLog, Checkpoint, CowMap, CowVec, NameIndex, NodeSet, Slot, SlotSet};
use super::{Ledger, TaintIndex, Topology};
use crate::model::{
    Effect, Node, NodeAffinity, NodeFeature, NodeSelector, NodeTerm, Operator, Pod, Requirement, Resources,
    Selector, Str, Taint,
};

/// A pod on a node. The copied fields let preemption walk a node without following pointers.
#[derive(Clone)]
pub struct Resident {
    pub priority: i32,
    pub start_time: i64,
    pub cpu: i64,
    pub memory: i64,
    pub pod: Arc<Pod>,
}

#[derive(Clone, Default)]
struct Row {
    name: Str,
    /// Absent while pods name a node that has not arrived or has gone.
    node: Option<Arc<Node>>,
    /// Most important first.
    residents: Arc<Vec<Resident>>,
}

/// A container image, and the nodes that have pulled it.
#[derive(Clone, Default)]
pub struct Image {
    /// As the first node to report the name gave it.
    pub bytes: i64,
    pub holders: SlotSet,
}

/// Every node, each in a slot, with the pods on it and the indexes that filters use.
///
/// A slot lasts while its node exists or any pod names that node, so a slot need not be [`live`](Self::live).
#[derive(Clone, Default)]
pub struct Nodes {
    slots: NameIndex,
    free: Vec<Slot>,
    rows: CowVec<Row>,
    live: Arc<NodeSet>,
    len: usize,
    cordoned: SlotSet,
    /// The nodes that declare each feature. Indexed by [`NodeFeature`].
    declaring: [SlotSet; NodeFeature::ALL.len()],
    hard_taints: TaintIndex,
    soft_taints: TaintIndex,
    topologies: CowMap<Str, Arc<Topology>>,
    no_topology: Arc<Topology>,
    images: CowMap<Str, Image>,
    ledger: Ledger,
    log: ChangeLog,
    /// Slots left empty after each node, so that a small test cluster spans many words and chunks.
    gap: usize,
}

impl Nodes {
    pub(super) fn with_gap(gap: usize) -> Self {
        Self { gap, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn live(&self) -> &NodeSet {
        &self.live
    }

    pub fn cordoned(&self) -> &SlotSet {
        &self.cordoned
    }

    pub(crate) fn declaring(&self, feature: NodeFeature) -> &SlotSet {
        &self.declaring[feature as usize]
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// The nodes that have changed, or whose residents or nominees have.
    pub fn log(&self) -> &ChangeLog {
        &self.log
    }

    pub(super) fn touch(&mut self, slot: Slot) {
        self.log.touch(slot, self.len / 8 + 4);
    }

    pub(super) fn rewind_log(&mut self, checkpoint: Checkpoint) {
        self.log.rewind(checkpoint);
    }

    /// The slot of a node that exists.
    pub fn slot(&self, name: &str) -> Option<Slot> {
        self.claimed_slot(name).filter(|slot| self.live.contains(*slot))
    }

    fn claimed_slot(&self, name: &str) -> Option<Slot> {
        self.slots.find(name, |slot| self.name(slot) == name)
    }

    pub fn name(&self, slot: Slot) -> &Str {
        &self.rows[slot].name
    }

    pub fn get(&self, slot: Slot) -> Option<&Arc<Node>> {
        self.rows[slot].node.as_ref()
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Node>> {
        self.get(self.slot(name)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, &Arc<Node>)> {
        self.live.iter().filter_map(|slot| Some((slot, self.get(slot)?)))
    }

    pub fn residents(&self, slot: Slot) -> &[Resident] {
        &self.rows[slot].residents
    }

    /// The `NoSchedule` and `NoExecute` taints, which keep pods off a node.
    pub(crate) fn hard_taints(&self) -> &TaintIndex {
        &self.hard_taints
    }

    /// The `PreferNoSchedule` taints, which only lower a node's score.
    pub(crate) fn soft_taints(&self) -> &TaintIndex {
        &self.soft_taints
    }

    pub fn topology(&self, key: &str) -> &Topology {
        self.topologies.get(key).unwrap_or(&self.no_topology)
    }

    pub(crate) fn label_keys(&self) -> impl Iterator<Item = &Str> {
        self.topologies.keys()
    }

    pub fn image(&self, name: &str) -> Option<&Image> {
        self.images.get(name)
    }

    pub(crate) fn matching_all(&self, requirements: &[Requirement]) -> NodeSet {
        let mut nodes = self.live().clone();
        for requirement in requirements {
            self.topology(&requirement.key).retain_matching(requirement, &mut nodes);
        }
        nodes
    }

    /// Adds the nodes that a selector matches. One that names a single label costs only its matches.
    pub(crate) fn add_matching(&self, selector: &Selector, nodes: &mut NodeSet) {
        match selector.requirements() {
            [Requirement { key, operator: Operator::In, values }] => {
                values
                    .iter()
                    .filter_map(|value| self.topology(key).nodes_with(value))
                    .for_each(|set| set.add_to(nodes));
            }
            requirements => nodes.unite(&self.matching_all(requirements)),
        }
    }

    pub(crate) fn matching_term(&self, term: &NodeTerm) -> NodeSet {
        if !term.can_match {
            return NodeSet::default();
        }
        let mut nodes = self.matching_all(&term.labels);
        for field in &term.fields {
            let named = field.values.iter().filter_map(|name| self.slot(name)).collect();
            if field.operator == Operator::In { nodes.intersect(&named) } else { nodes.subtract(&named) }
        }
        nodes
    }

    pub(crate) fn matching_any(&self, selector: &NodeSelector) -> NodeSet {
        let mut terms = selector.terms.iter().map(|term| self.matching_term(term));
        let mut nodes = terms.next().unwrap_or_default();
        terms.for_each(|more| nodes.unite(&more));
        nodes
    }

    pub(crate) fn admitted_by(&self, affinity: &NodeAffinity) -> NodeSet {
        let required = affinity.required.as_ref();
        let mut nodes = required.map_or_else(|| self.live().clone(), |required| self.matching_any(required));
        for requirement in affinity.selector.requirements() {
            self.topology(&requirement.key).retain_matching(requirement, &mut nodes);
        }
        nodes
    }

    pub(super) fn claim_slot(&mut self, name: &Str) -> Slot {
        if let Some(slot) = self.claimed_slot(name) {
            return slot;
        }
        let slot = self.free.pop().unwrap_or(self.slots.len() * (self.gap + 1));
        self.slots.insert(name.as_str(), slot);
        self.rows.get_mut(slot).name = name.clone();
        slot
    }

    fn release_if_unused(&mut self, slot: Slot) {
        if self.get(slot).is_none() && self.residents(slot).is_empty() {
            let row = std::mem::take(self.rows.get_mut(slot));
            self.slots.remove(row.name.as_str(), slot);
            self.free.push(slot);
        }
    }

    /// Adds, replaces or removes a node.
    pub(super) fn set(&mut self, name: &Str, new: Option<Arc<Node>>) -> Slot {
        let slot = self.claim_slot(name);
        let old = std::mem::replace(&mut self.rows.get_mut(slot).node, new.clone());
        self.len = self.len + usize::from(new.is_some()) - usize::from(old.is_some());
        Arc::make_mut(&mut self.live).set(slot, new.is_some());
        static ABSENT: std::sync::LazyLock<Node> = std::sync::LazyLock::new(Node::default);
        let (old, new) = (old.as_deref().unwrap_or(&ABSENT), new.as_deref().unwrap_or(&ABSENT));
        self.cordoned.set(slot, new.unschedulable);
        for feature in NodeFeature::ALL {
            self.declaring[feature as usize].set(slot, new.declared_features.contains(feature));
        }
        self.reindex_labels(slot, old, new);
        self.reindex_taints(slot, old, new);
        self.reindex_images(slot, old, new);
        self.restate(slot, &old.allocatable, &new.allocatable);
        self.release_if_unused(slot);
        slot
    }

    fn reindex_labels(&mut self, slot: Slot, old: &Node, new: &Node) {
        for (key, value) in old.labels.iter().filter(|(key, value)| new.labels.get(key) != Some(value)) {
            let Some(topology) = self.topologies.get_mut(key).map(Arc::make_mut) else { continue };
            topology.remove(slot, value);
            if topology.labelled().is_empty() {
                self.topologies.remove(key);
            }
        }
        for (key, value) in new.labels.iter().filter(|(key, value)| old.labels.get(key) != Some(value)) {
            Arc::make_mut(self.topologies.get_or_insert_with(key.clone(), Arc::default)).insert(slot, value);
        }
    }

    fn reindex_taints(&mut self, slot: Slot, old: &Node, new: &Node) {
        if old.taints == new.taints {
            return;
        }
        for (position, taint) in old.taints.iter().enumerate() {
            if let Some(index) = self.index_for(taint) {
                index.remove(slot, position, taint);
            }
        }
        for (position, taint) in new.taints.iter().enumerate() {
            if let Some(index) = self.index_for(taint) {
                index.insert(slot, position, taint);
            }
        }
    }

    fn index_for(&mut self, taint: &Taint) -> Option<&mut TaintIndex> {
        match taint.effect {
            Effect::NoSchedule | Effect::NoExecute => Some(&mut self.hard_taints),
            Effect::PreferNoSchedule => Some(&mut self.soft_taints),
            Effect::Any | Effect::Unknown => None,
        }
    }

    fn reindex_images(&mut self, slot: Slot, old: &Node, new: &Node) {
        if old.images == new.images {
            return;
        }
        for (name, _) in old.images.iter() {
            let Some(image) = self.images.get_mut(name) else { continue };
            image.holders.remove(slot);
            if image.holders.is_empty() {
                self.images.remove(name);
            }
        }
        for (name, bytes) in new.images.iter() {
            let first_seen = || Image { bytes: *bytes, holders: SlotSet::Empty };
            self.images.get_or_insert_with(name.clone(), first_seen).holders.insert(slot);
        }
    }

    fn restate(&mut self, slot: Slot, old: &Resources, new: &Resources) {
        let demands = self.rows[slot].residents.iter().map(|resident| &*resident.pod.demand);
        self.ledger.restate(slot, old, new, demands);
        self.touch(slot);
    }

    fn seat(&mut self, slot: Slot, pod: &Arc<Pod>) {
        let residents = Arc::make_mut(&mut self.rows.get_mut(slot).residents);
        // A new pod nearly always belongs at the end, so a binary search would only miss the cache more.
        let at = residents
            .iter()
            .rposition(|other| (Reverse(other.priority), other.start_time) <= pod.importance())
            .map_or(0, |before| before + 1);
        let Resources { cpu, memory, .. } = pod.demand.requests;
        let (priority, start_time) = (pod.priority, pod.start_time);
        residents.insert(at, Resident { priority, start_time, cpu, memory, pod: Arc::clone(pod) });
    }

    fn unseat(&mut self, slot: Slot, pod: &Arc<Pod>) {
        Arc::make_mut(&mut self.rows.get_mut(slot).residents).retain(|other| !Arc::ptr_eq(&other.pod, pod));
    }

    /// Swaps a pod for a newer version that takes the same resources.
    pub(super) fn refresh_resident(&mut self, slot: Slot, old: &Arc<Pod>, new: &Arc<Pod>) {
        let residents = Arc::make_mut(&mut self.rows.get_mut(slot).residents);
        match residents.iter_mut().rfind(|other| Arc::ptr_eq(&other.pod, old)) {
            Some(resident) if old.importance() == new.importance() => resident.pod = Arc::clone(new),
            _ => {
                self.unseat(slot, old);
                self.seat(slot, new);
                self.touch(slot);
            }
        }
    }

    /// Moves a resident to another index among those that are as important as it is.
    pub(super) fn move_resident(&mut self, slot: Slot, pod: &Arc<Pod>, index: usize) {
        let residents = Arc::make_mut(&mut self.rows.get_mut(slot).residents);
        if let Some(now_at) = residents.iter().rposition(|other| Arc::ptr_eq(&other.pod, pod)) {
            let resident = residents.remove(now_at);
            residents.insert(index.min(residents.len()), resident);
        }
    }

    pub(super) fn add_resident(&mut self, slot: Slot, pod: &Arc<Pod>) {
        self.seat(slot, pod);
        self.ledger.shift(slot, &pod.demand, 1);
        self.touch(slot);
    }

    pub(super) fn remove_resident(&mut self, slot: Slot, pod: &Arc<Pod>) {
        self.unseat(slot, pod);
        if !self.ledger.shift(slot, &pod.demand, -1) {
            let allocatable = self.get(slot).map(|node| node.allocatable.clone()).unwrap_or_default();
            self.restate(slot, &allocatable, &allocatable);
        }
        self.touch(slot);
        self.release_if_unused(slot);
    }
}
