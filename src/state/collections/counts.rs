//! How many of something each node holds, kept only for the nodes that hold any.

use std::hash::Hash;
use std::sync::Arc;

use super::{CowMap, Slot};

/// Sorted by slot, without zeros.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts(Arc<Vec<(u32, u32)>>);

impl Counts {
    pub fn sum_of(mut parts: Vec<&Self>) -> Self {
        if parts.len() <= 1 {
            return parts.pop().cloned().unwrap_or_default();
        }
        let mut entries: Vec<_> = parts.iter().flat_map(|part| part.0.iter().copied()).collect();
        entries.sort_unstable();
        entries.dedup_by(|next, kept| {
            let is_same = next.0 == kept.0;
            kept.1 += if is_same { next.1 } else { 0 };
            is_same
        });
        entries.shrink_to_fit();
        Self(Arc::new(entries))
    }

    /// Each count is keyed by its position.
    pub fn from_dense(counts: &[i64]) -> Self {
        let entries = counts.iter().enumerate().filter(|(_, count)| **count > 0);
        Self(Arc::new(entries.map(|(at, count)| (at as u32, *count as u32)).collect()))
    }

    pub fn filtered(&self, keeps: impl Fn(Slot) -> bool) -> Self {
        if self.slots().all(&keeps) {
            return self.clone();
        }
        Self(Arc::new(self.0.iter().copied().filter(|(slot, _)| keeps(*slot as Slot)).collect()))
    }

    /// The number of nodes that hold any.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, slot: Slot) -> i64 {
        self.find(slot).map_or(0, |at| self.0[at].1.into())
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Slot, i64)> + ExactSizeIterator {
        self.0.iter().map(|(slot, count)| (*slot as Slot, i64::from(*count)))
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.iter().map(|(slot, _)| slot)
    }

    pub fn shift(&mut self, slot: Slot, by: i32) {
        let found = self.find(slot);
        let entries = Arc::make_mut(&mut self.0);
        match found {
            Ok(at) => match entries[at].1.saturating_add_signed(by) {
                0 => drop(entries.remove(at)),
                count => entries[at].1 = count,
            },
            Err(at) if by > 0 => entries.insert(at, (slot as u32, by.unsigned_abs())),
            Err(_) => {}
        }
    }

    fn find(&self, slot: Slot) -> Result<usize, usize> {
        self.0.binary_search_by_key(&(slot as u32), |(known, _)| *known)
    }
}

/// Counts for each key that is in use anywhere.
pub type Usage<K> = CowMap<K, Counts>;

impl<K: Clone + Eq + Hash> Usage<K> {
    /// Returns whether the key came into use or fell out of it.
    pub fn shift(&mut self, key: &K, slot: Slot, by: i32) -> bool {
        let counts = self.get_or_insert_with(key.clone(), Counts::default);
        let was_unused = counts.is_empty();
        counts.shift(slot, by);
        let is_unused = counts.is_empty();
        if is_unused {
            self.remove(key);
        }
        was_unused != is_unused
    }
}
