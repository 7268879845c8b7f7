//! Every pod that the scheduler knows, by name.

use std::sync::Arc;

use super::collections::{CowVec, NameIndex, Slot};
use crate::model::{Key, Pod};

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

/// A map from a pod's key to its record.
///
/// It is not a `CowMap`, because a burst of new pods would touch, and so copy, every shard after each
/// snapshot. Here records lie in order of arrival, so a burst copies a few chunks.
#[derive(Clone, Default)]
pub struct Pods {
    index: NameIndex,
    records: CowVec<Option<PodRecord>>,
    /// The positions in `records` that removed pods have left empty.
    free: Vec<u32>,
}

impl Pods {
    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn find(&self, key: &Key) -> Option<usize> {
        self.index.find(key, |at| self.records[at].as_ref().is_some_and(|record| record.pod.key == *key))
    }

    pub fn get(&self, key: &Key) -> Option<&PodRecord> {
        self.records[self.find(key)?].as_ref()
    }

    pub fn values(&self) -> impl Iterator<Item = &PodRecord> {
        (0..self.len() + self.free.len()).filter_map(|at| self.records[at].as_ref())
    }

    pub(super) fn insert(&mut self, record: PodRecord) -> Option<PodRecord> {
        let position = self.find(&record.pod.key).unwrap_or_else(|| {
            let position = self.free.pop().map_or(self.len(), |free| free as usize);
            self.index.insert(&record.pod.key, position);
            position
        });
        self.records.get_mut(position).replace(record)
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<PodRecord> {
        let position = self.find(key)?;
        self.index.remove(key, position);
        self.free.push(position as u32);
        self.records.get_mut(position).take()
    }
}
