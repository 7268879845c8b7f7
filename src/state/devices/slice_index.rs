//! Finds the slices that reach a node without looking at those of other nodes.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::model::{DeviceSlice, NAME_FIELD, Node, NodeTerm, Operator, Reach, Set, Str};
use crate::state::collections::CowMap;

/// Something that a node must have for a slice to reach it.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Anchor {
    Name(Str),
    Label {
        key: Str,
        value: Str,
    },
    /// The slice reaches every node, or its selector requires no particular value.
    Nothing,
}

/// Finds the slices that a node may see, without looking at every slice.
#[derive(Clone, Default)]
pub(super) struct SliceIndex {
    slices: CowMap<Anchor, SmallVec<[Arc<DeviceSlice>; 2]>>,
    /// How many of the anchors are labels. In most clusters none is, and a node's labels need not be looked up.
    label_anchors: usize,
}

fn add_term_anchors(term: &NodeTerm, anchors: &mut Set<Anchor>) {
    let by_name = term.fields.iter().find(|field| field.key == NAME_FIELD && field.operator == Operator::In);
    let by_label = term.labels.iter().find(|label| label.operator == Operator::In);
    if let Some(field) = by_name {
        anchors.extend(field.values.iter().cloned().map(Anchor::Name));
    } else if let Some(label) = by_label {
        anchors.extend(
            label.values.iter().map(|value| Anchor::Label { key: label.key.clone(), value: value.clone() }),
        );
    } else {
        anchors.insert(Anchor::Nothing);
    }
}

fn anchors_of(slice: &DeviceSlice) -> Set<Anchor> {
    let mut anchors = Set::default();
    for reach in slice.reaches() {
        match reach {
            Reach::Node(name) => _ = anchors.insert(Anchor::Name(name.clone())),
            Reach::Selected(selector) => {
                selector.terms.iter().for_each(|term| add_term_anchors(term, &mut anchors))
            }
            Reach::AllNodes => _ = anchors.insert(Anchor::Nothing),
        }
    }
    anchors
}

impl SliceIndex {
    pub fn add(&mut self, slice: &Arc<DeviceSlice>) {
        for anchor in anchors_of(slice) {
            self.label_anchors += usize::from(matches!(anchor, Anchor::Label { .. }));
            self.slices.get_or_insert_with(anchor, SmallVec::new).push(Arc::clone(slice));
        }
    }

    pub fn remove(&mut self, slice: &Arc<DeviceSlice>) {
        for anchor in anchors_of(slice) {
            self.label_anchors -= usize::from(matches!(anchor, Anchor::Label { .. }));
            let Some(slices) = self.slices.get_mut(&anchor) else { continue };
            slices.retain(|other| !Arc::ptr_eq(other, slice));
            if slices.is_empty() {
                self.slices.remove(&anchor);
            }
        }
    }

    /// The slices that reach the node or have a device that does, sorted by pool and then by name.
    pub fn reaching(&self, node: &Node) -> SmallVec<[&DeviceSlice; 4]> {
        let mut found: SmallVec<[&DeviceSlice; 4]> = SmallVec::new();
        let mut look_up = |anchor: Anchor| {
            let slices = self.slices.get(&anchor).into_iter().flatten().map(|slice| &**slice);
            found.extend(slices.filter(|slice| slice.reaches().any(|reach| reach.includes(node))));
        };
        look_up(Anchor::Name(node.name.clone()));
        look_up(Anchor::Nothing);
        if self.label_anchors > 0 {
            for (key, value) in node.labels.iter() {
                look_up(Anchor::Label { key: key.clone(), value: value.clone() });
            }
        }
        found.sort_unstable_by_key(|slice| (&slice.pool, &slice.name));
        found.dedup_by(|a, b| std::ptr::eq(*a, *b));
        found
    }
}
