//! Finds a thing by its name in a vector that somebody else keeps.

use std::hash::Hash;
use std::sync::Arc;

use hashbrown::HashTable;

use crate::model::hash_of;

/// A hash table of positions. It holds no names, so it is small enough to stay in the processor's cache, and a
/// search asks the caller whether the name at a position is the one.
///
/// Clones share it. The first write afterwards copies it whole, but it is plain numbers in one block of memory.
#[derive(Clone, Default)]
pub struct NameIndex(Arc<HashTable<Entry>>);

#[derive(Clone, Copy, PartialEq)]
struct Entry {
    /// Half of the name's hash. It is kept so that the table can grow without reading any name.
    hash: u32,
    position: u32,
}

/// Spreads half a hash over 64 bits, because the table takes its buckets from a hash's low bits and its tags
/// from the high ones.
fn widen(half: u32) -> u64 {
    u64::from(half).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl NameIndex {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn find(&self, name: impl Hash, is_at: impl Fn(usize) -> bool) -> Option<usize> {
        let hash = hash_of(name) as u32;
        let entry = self.0.find(widen(hash), |entry| entry.hash == hash && is_at(entry.position as usize))?;
        Some(entry.position as usize)
    }

    /// The name must not be there already.
    pub fn insert(&mut self, name: impl Hash, position: usize) {
        let entry = Entry { hash: hash_of(name) as u32, position: position as u32 };
        Arc::make_mut(&mut self.0).insert_unique(widen(entry.hash), entry, |other| widen(other.hash));
    }

    pub fn remove(&mut self, name: impl Hash, position: usize) {
        let entry = Entry { hash: hash_of(name) as u32, position: position as u32 };
        if let Ok(found) = Arc::make_mut(&mut self.0).find_entry(widen(entry.hash), |other| *other == entry) {
            found.remove();
        }
    }
}
