//! Every pod, by name. Records lie in order of arrival and the index is plain numbers, so a change
//! after a snapshot copies a few records and one block of memory, not a pointer for every pod.

use std::sync::Arc;

use hashbrown::HashTable;

use super::collections::{CowVec, Slot};
use crate::model::{Key, Pod, hash_of};

#[derive(Clone)]
pub struct PodRecord {
    pub pod: Arc<Pod>,
    /// Where it is, or has been sent.
    pub slot: Option<Slot>,
}

impl PodRecord {
    /// It counts on a node although the API server has not yet shown it there.
    pub fn is_assumed(&self) -> bool {
        self.slot.is_some() && self.pod.node_name.is_none()
    }
}

/// Half of a key's hash, so that the index grows without reading any pod, and the record's position.
type Entry = (u32, u32);

#[derive(Clone, Default)]
pub struct Pods {
    index: Arc<HashTable<Entry>>,
    records: CowVec<Option<PodRecord>>,
    free: Vec<u32>,
}

/// The table takes its buckets from a hash's low bits and its tags from the high ones.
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

    fn find(&self, key: &Key) -> (u32, Option<u32>) {
        let half = hash_of(key) as u32;
        let is_named =
            |at: u32| self.records[at as usize].as_ref().is_some_and(|record| record.pod.key == *key);
        (half, self.index.find(widen(half), |(known, at)| *known == half && is_named(*at)).map(|(_, at)| *at))
    }

    pub fn get(&self, key: &Key) -> Option<&PodRecord> {
        self.records[self.find(key).1? as usize].as_ref()
    }

    pub fn values(&self) -> impl Iterator<Item = &PodRecord> {
        (0..self.len() + self.free.len()).filter_map(|at| self.records[at].as_ref())
    }

    pub(super) fn insert(&mut self, record: PodRecord) -> Option<PodRecord> {
        let (half, known) = self.find(&record.pod.key);
        let at = known.unwrap_or_else(|| {
            let at = self.free.pop().unwrap_or(self.len() as u32);
            Arc::make_mut(&mut self.index).insert_unique(widen(half), (half, at), |(half, _)| widen(*half));
            at
        });
        self.records.get_mut(at as usize).replace(record)
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<PodRecord> {
        let (half, Some(at)) = self.find(key) else { return None };
        Arc::make_mut(&mut self.index).find_entry(widen(half), |entry| *entry == (half, at)).ok()?.remove();
        self.free.push(at);
        self.records.get_mut(at as usize).take()
    }
}
