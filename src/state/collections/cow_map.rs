//! A hash map cut into shared shards. A clone copies pointers, and a write copies one shard.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::fast::FixedState;

use crate::model::Map;

const ENTRIES_PER_SHARD: usize = 256;
/// Differs from the shards' own seed, or each shard would see only a few hash values.
const SHARD_HASHER: FixedState = FixedState::with_seed(1);

/// A hash map whose clones share memory. After a clone, the first write to a shard copies only that shard.
#[derive(Clone)]
pub struct CowMap<K, V> {
    /// Their number is a power of two, so that masking a hash picks one.
    shards: Vec<Arc<Map<K, V>>>,
    len: usize,
}

impl<K, V> Default for CowMap<K, V> {
    fn default() -> Self {
        Self { shards: vec![Arc::default()], len: 0 }
    }
}

impl<K: Clone + Eq + Hash, V: Clone> CowMap<K, V> {
    fn shard_of<Q: Hash + ?Sized>(&self, key: &Q) -> usize {
        match self.shards.len() {
            1 => 0,
            count => (SHARD_HASHER.hash_one(key) >> 24) as usize & (count - 1),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.shards[self.shard_of(key)].get(key)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let shard = self.shard_of(key);
        Arc::make_mut(&mut self.shards[shard]).get_mut(key)
    }

    pub(crate) fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        let shard = self.make_room_for(&key);
        Arc::make_mut(&mut self.shards[shard]).entry(key).or_insert_with(|| {
            self.len += 1;
            make()
        })
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let shard = self.make_room_for(&key);
        let old = Arc::make_mut(&mut self.shards[shard]).insert(key, value);
        self.len += usize::from(old.is_none());
        old
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let shard = self.shard_of(key);
        let old = Arc::make_mut(&mut self.shards[shard]).remove(key)?;
        self.len -= 1;
        Some(old)
    }

    /// Inserts or removes, and returns what was there.
    pub(crate) fn set(&mut self, key: K, value: Option<V>) -> Option<V> {
        match value {
            Some(value) => self.insert(key, value),
            None => self.remove(&key),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.shards.iter().flat_map(|shard| shard.iter())
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    /// Returns the key's shard, which then has room for one more entry.
    ///
    /// Removals leave marks that use up a table's room, and the standard table then doubles if it is half full. In a
    /// cluster whose pods keep changing, nearly every shard would double in time. So a shard is sized by its entries.
    fn make_room_for(&mut self, key: &K) -> usize {
        self.grow_if_full();
        let index = self.shard_of(key);
        let len = self.shards[index].len();
        if len == self.shards[index].capacity() {
            let fresh = Map::with_capacity_and_hasher(len + len / 4 + 1, Default::default());
            let shard = Arc::make_mut(&mut self.shards[index]);
            let old = std::mem::replace(shard, fresh);
            shard.extend(old);
        }
        index
    }

    /// Spreads the entries over more shards, so that the cost of copying one stays bounded.
    fn grow_if_full(&mut self) {
        if self.len < self.shards.len() * ENTRIES_PER_SHARD {
            return;
        }
        let count = self.shards.len() * 4;
        let old = std::mem::replace(&mut self.shards, (0..count).map(|_| Arc::default()).collect());
        for (key, value) in old.into_iter().flat_map(Arc::unwrap_or_clone) {
            let shard = self.shard_of(&key);
            Arc::make_mut(&mut self.shards[shard]).insert(key, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replacing_keys_for_ever_takes_no_more_room() {
        let mut map = CowMap::default();
        for n in 0..100_000_u32 {
            map.insert(n, ());
            map.remove(&n.wrapping_sub(150));
            assert!(map.shards[0].capacity() < 256);
        }
        assert_eq!((map.len(), map.shards.len()), (150, 1));
    }

    #[test]
    fn a_clone_keeps_its_contents_while_the_original_grows_and_shrinks() {
        let mut map = CowMap::default();
        (0..300).for_each(|n| assert_eq!(map.insert(n, n), None));
        let snapshot = map.clone();
        (0..5000).for_each(|n| *map.get_or_insert_with(n, || n) += 1);
        (0..100).for_each(|n| assert_eq!(map.remove(&n), Some(n + 1)));
        assert_eq!((map.len(), map.iter().count(), snapshot.len()), (4900, 4900, 300));
        assert!((0..300).all(|n| snapshot.get(&n) == Some(&n)));
    }
}
