//! A copy-on-write index from a key to a set of values.

use std::hash::Hash;
use std::sync::Arc;

use super::CowMap;

/// The values of one key. Most keys have only one, which then needs no allocation.
#[derive(Clone)]
enum Bag<V> {
    One(V),
    /// One key, such as a namespace's, may have a value for every pod. A write after a clone must not copy them all.
    Many(Arc<CowMap<V, ()>>),
}

/// A map from a key to a set of values, whose clones share memory. A key lasts only while it has a value.
#[derive(Clone)]
pub struct MultiMap<K, V>(CowMap<K, Bag<V>>);

impl<K, V> Default for MultiMap<K, V> {
    fn default() -> Self {
        Self(CowMap::default())
    }
}

impl<K: Clone + Eq + Hash, V: Clone + Eq + Hash> MultiMap<K, V> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a V> + use<'a, K, V> {
        let (one, many) = match self.0.get(key) {
            Some(Bag::One(value)) => (Some(value), None),
            Some(Bag::Many(values)) => (None, Some(values)),
            None => (None, None),
        };
        one.into_iter().chain(many.into_iter().flat_map(|values| values.keys()))
    }

    /// How many values the key has.
    pub fn count(&self, key: &K) -> usize {
        match self.0.get(key) {
            Some(Bag::One(_)) => 1,
            Some(Bag::Many(values)) => values.len(),
            None => 0,
        }
    }

    pub fn insert(&mut self, key: K, value: V) {
        let bag = self.0.get_or_insert_with(key, || Bag::One(value.clone()));
        match bag {
            Bag::One(only) if *only == value => {}
            Bag::One(only) => {
                let mut values = CowMap::default();
                values.insert(only.clone(), ());
                values.insert(value, ());
                *bag = Bag::Many(Arc::new(values));
            }
            Bag::Many(values) => {
                Arc::make_mut(values).insert(value, ());
            }
        }
    }

    pub fn remove(&mut self, key: &K, value: &V) {
        let is_emptied = match self.0.get_mut(key) {
            Some(Bag::One(only)) => only == value,
            Some(Bag::Many(values)) => Arc::make_mut(values).remove(value).is_some() && values.is_empty(),
            None => false,
        };
        if is_emptied {
            self.0.remove(key);
        }
    }

    /// Inserts the pair or removes it, so that one piece of code can both build an index and take it down.
    pub(crate) fn set(&mut self, key: K, value: V, is_present: bool) {
        if is_present { self.insert(key, value) } else { self.remove(&key, &value) }
    }
}
