//! Every pod that the scheduler knows, by name.

use std::sync::Arc;

use hashbrown::HashTable;

use super::collections::{CowVec, Slot};
use crate::model::{Key, Pod, hash_of};

/// A pod, and the node on which it is counted.
#[derive(Clone)]
pub struct PodRecord {
    pub pod: Arc<Pod>,
    /// The node that it runs on or is being bound to. It is `None` while the pod waits for one.
    pub slot: Option<Slot>,
}

impl PodRecord {
    /// Whether the pod is counted on a node although the API server has not yet shown it there.
    pub fn is_assumed(&self) -> bool {
        self.slot.is_some() && self.pod.node_name.is_none()
    }
}

/// What the index holds for one pod.
#[derive(Clone, Copy, PartialEq)]
struct Entry {
    /// Half of the key's hash. It is kept so that the index can grow without reading any pod.
    hash: u32,
    /// Where the pod is in `records`.
    position: u32,
}

/// A map from a pod's key to its record.
///
/// It is not a `CowMap`, because a burst of new pods would touch, and so copy, every shard after each
/// snapshot. Here records lie in order of arrival, so a burst copies a few chunks. The index is copied whole,
/// but it is plain numbers in one block of memory.
#[derive(Clone, Default)]
pub struct Pods {
    index: Arc<HashTable<Entry>>,
    records: CowVec<Option<PodRecord>>,
    /// The positions in `records` that removed pods have left empty.
    free: Vec<u32>,
}

fn half_hash(key: &Key) -> u32 {
    hash_of(key) as u32
}

/// Spreads half a hash over 64 bits, because the table takes its buckets from a hash's low bits and its tags
/// from the high ones.
fn widen(half: u32) -> u64 {
    u64::from(half).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Pods {
    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    fn find(&self, hash: u32, key: &Key) -> Option<Entry> {
        let is_wanted = |entry: &Entry| {
            entry.hash == hash
                && self.records[entry.position as usize].as_ref().is_some_and(|record| record.pod.key == *key)
        };
        self.index.find(widen(hash), is_wanted).copied()
    }

    pub fn get(&self, key: &Key) -> Option<&PodRecord> {
        let entry = self.find(half_hash(key), key)?;
        self.records[entry.position as usize].as_ref()
    }

    pub fn values(&self) -> impl Iterator<Item = &PodRecord> {
        (0..self.len() + self.free.len()).filter_map(|at| self.records[at].as_ref())
    }

    pub(super) fn insert(&mut self, record: PodRecord) -> Option<PodRecord> {
        let hash = half_hash(&record.pod.key);
        let entry = self.find(hash, &record.pod.key).unwrap_or_else(|| {
            let entry = Entry { hash, position: self.free.pop().unwrap_or(self.len() as u32) };
            Arc::make_mut(&mut self.index).insert_unique(widen(hash), entry, |other| widen(other.hash));
            entry
        });
        self.records.get_mut(entry.position as usize).replace(record)
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<PodRecord> {
        let entry = self.find(half_hash(key), key)?;
        Arc::make_mut(&mut self.index).find_entry(widen(entry.hash), |other| *other == entry).ok()?.remove();
        self.free.push(entry.position);
        self.records.get_mut(entry.position as usize).take()
    }
}
