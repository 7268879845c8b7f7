//! A set of nodes that is compact enough to store in an index.

use std::hash::Hash;
use std::sync::Arc;

use super::{CowMap, NodeSet, Slot};

/// A set of nodes that takes memory in proportion to its members.
///
/// An index has a set for each hostname, and a bitset for each would make its size quadratic in the nodes. So
/// a small set is a list, and becomes a [`NodeSet`] as it grows. Clones share memory.
#[derive(Clone, Default)]
pub enum SlotSet {
    #[default]
    Empty,
    One(u32),
    /// A sorted list.
    Few(Arc<Vec<u32>>),
    /// A bitset, and how many members it has.
    Many(Arc<NodeSet>, u32),
}

impl SlotSet {
    pub fn len(&self) -> usize {
        match self {
            Self::Many(_, len) => *len as usize,
            _ => self.listed().len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    /// Its members if it is a list, and nothing if it is a bitset.
    fn listed(&self) -> &[u32] {
        match self {
            Self::One(only) => std::slice::from_ref(only),
            Self::Few(slots) => slots,
            Self::Empty | Self::Many(..) => &[],
        }
    }

    pub fn insert(&mut self, slot: Slot) {
        match self {
            Self::Empty => *self = Self::One(slot as u32),
            Self::One(only) => {
                *self = Self::Few(Arc::new(vec![*only]));
                self.insert(slot);
            }
            Self::Few(slots) => {
                if let Err(at) = slots.binary_search(&(slot as u32)) {
                    Arc::make_mut(slots).insert(at, slot as u32);
                }
                // From here on a bitset takes at most four times the list's memory.
                if slots.len() > 8 && slots.last().is_some_and(|last| slots.len() * 128 > *last as usize) {
                    let set = slots.iter().map(|slot| *slot as Slot).collect();
                    *self = Self::Many(Arc::new(set), slots.len() as u32);
                }
            }
            Self::Many(set, len) => {
                *len += u32::from(!set.contains(slot));
                Arc::make_mut(set).insert(slot);
            }
        }
    }

    pub fn remove(&mut self, slot: Slot) {
        match self {
            Self::One(only) if *only as Slot == slot => *self = Self::Empty,
            Self::Empty | Self::One(_) => {}
            Self::Few(slots) => Arc::make_mut(slots).retain(|known| *known as Slot != slot),
            Self::Many(set, len) => {
                *len -= u32::from(set.contains(slot));
                Arc::make_mut(set).remove(slot);
            }
        }
        if matches!(self, Self::Many(_, 0)) || matches!(self, Self::Few(slots) if slots.is_empty()) {
            *self = Self::Empty;
        }
    }

    pub(crate) fn set(&mut self, slot: Slot, is_member: bool) {
        if is_member { self.insert(slot) } else { self.remove(slot) }
    }

    #[inline]
    pub fn contains(&self, slot: Slot) -> bool {
        match self {
            Self::Many(set, _) => set.contains(slot),
            _ => self.listed().binary_search(&(slot as u32)).is_ok(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        self.listed().iter().map(|slot| *slot as Slot).chain(self.dense().into_iter().flat_map(NodeSet::iter))
    }

    pub(crate) fn intersects(&self, other: &NodeSet) -> bool {
        match self {
            Self::Many(set, _) => set.intersects(other),
            _ => self.listed().iter().any(|slot| other.contains(*slot as Slot)),
        }
    }

    /// How many of its nodes are in `other`.
    pub(crate) fn count_in(&self, other: &NodeSet) -> usize {
        match self {
            Self::Many(set, _) => set.count_in(other),
            _ => self.listed().iter().filter(|slot| other.contains(**slot as Slot)).count(),
        }
    }

    /// A new set of its nodes that are also in `other`.
    pub(crate) fn within(&self, other: &NodeSet) -> Self {
        match (self, self.count_in(other)) {
            (_, 0) => Self::Empty,
            (_, kept) if kept == self.len() => self.clone(),
            (Self::Many(set, _), kept) => Self::Many(Arc::new(set.and(other)), kept as u32),
            _ => {
                let kept = self.listed().iter().filter(|slot| other.contains(**slot as Slot));
                Self::Few(Arc::new(kept.copied().collect()))
            }
        }
    }

    /// Its bitset, if it is large enough to have one.
    pub(crate) fn dense(&self) -> Option<&NodeSet> {
        if let Self::Many(set, _) = self { Some(set) } else { None }
    }

    /// Roughly the memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        self.dense().map_or(size_of_val(self.listed()), |set| size_of_val(set.words()))
    }

    pub(crate) fn add_to(&self, target: &mut NodeSet) {
        match self {
            Self::Many(set, _) => target.unite(set),
            // Highest first, so that the set grows once.
            _ => target.extend(self.listed().iter().rev().map(|slot| *slot as Slot)),
        }
    }

    pub(crate) fn remove_from(&self, target: &mut NodeSet) {
        match self {
            Self::Many(set, _) => target.subtract(set),
            _ => self.listed().iter().for_each(|slot| target.remove(*slot as Slot)),
        }
    }

    pub(crate) fn to_set(&self) -> NodeSet {
        match self {
            Self::Many(set, _) => NodeSet::clone(set),
            // Highest first, so that the set grows once.
            _ => self.listed().iter().rev().map(|slot| *slot as Slot).collect(),
        }
    }
}

impl From<NodeSet> for SlotSet {
    fn from(nodes: NodeSet) -> Self {
        match nodes.len() {
            0 => Self::Empty,
            len => Self::Many(Arc::new(nodes), len as u32),
        }
    }
}

/// An index from a key to nodes, in which a key lasts only while some node has it.
impl<K: Clone + Eq + Hash> CowMap<K, SlotSet> {
    pub(in crate::state) fn add_node(&mut self, key: K, slot: Slot) {
        self.get_or_insert_with(key, SlotSet::default).insert(slot);
    }

    pub(in crate::state) fn remove_node(&mut self, key: &K, slot: Slot) {
        let Some(nodes) = self.get_mut(key) else { return };
        nodes.remove(slot);
        if nodes.is_empty() {
            self.remove(key);
        }
    }
}

impl PartialEq for SlotSet {
    fn eq(&self, other: &Self) -> bool {
        if self.len() != other.len() {
            return false;
        }
        match other.dense() {
            Some(set) => self.count_in(set) == self.len(),
            None => self.iter().eq(other.iter()),
        }
    }
}
