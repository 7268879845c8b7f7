//! The queue's entries, found by the names of their pods.

use hashbrown::HashTable;

use super::Entry;
use crate::model::{Key, hash_of};

/// An entry is large. If the table held it in place, then beside thousands of waiting pods each new one would land
/// in memory that has left the processor's cache. A box instead takes the memory of the last entry that was freed.
#[derive(Default)]
pub(super) struct Entries(HashTable<Hashed>);

struct Hashed {
    /// It is kept so that the table can grow without reading any name.
    hash: u64,
    entry: Box<Entry>,
}

/// The key's hash, and the test for its entry.
fn search_for(key: &Key) -> (u64, impl Fn(&Hashed) -> bool) {
    let hash = hash_of(key);
    (hash, move |other| other.hash == hash && other.entry.pod.key == *key)
}

impl Entries {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: &Key) -> Option<&Entry> {
        let (hash, is_match) = search_for(key);
        Some(&self.0.find(hash, is_match)?.entry)
    }

    pub fn get_mut(&mut self, key: &Key) -> Option<&mut Entry> {
        let (hash, is_match) = search_for(key);
        Some(&mut self.0.find_mut(hash, is_match)?.entry)
    }

    pub fn values(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().map(|hashed| &*hashed.entry)
    }

    /// Replaces any entry for a pod of the same name.
    pub fn insert(&mut self, entry: Entry) {
        let (hash, is_match) = search_for(&entry.pod.key);
        let place = self.0.entry(hash, is_match, |other| other.hash);
        place.insert(Hashed { hash, entry: Box::new(entry) });
    }

    pub fn remove(&mut self, key: &Key) -> Option<Box<Entry>> {
        let (hash, is_match) = search_for(key);
        Some(self.0.find_entry(hash, is_match).ok()?.remove().0.entry)
    }

    /// Frees the memory of a past backlog.
    pub fn shrink(&mut self) {
        if self.0.capacity() > 4 * self.len() {
            self.0.shrink_to(2 * self.len(), |other| other.hash);
        }
    }
}
