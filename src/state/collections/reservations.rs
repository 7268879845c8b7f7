//! Things set aside for a purpose. Pods that share a claim share its reservation, which lasts until the last lets go.

use std::hash::Hash;

use super::CowMap;

#[derive(Clone, Default)]
pub struct Reservations<K, V>(CowMap<K, (V, u32)>);

impl<K: Clone + Eq + Hash, V: Clone> Reservations<K, V> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, thing: &K) -> Option<&V> {
        self.0.get(thing).map(|(purpose, _)| purpose)
    }

    /// Adds a holder for `purpose`, or takes one away if that is `None`.
    pub fn shift(&mut self, thing: K, purpose: Option<V>) {
        let held = match (self.0.remove(&thing), purpose) {
            (old, Some(purpose)) => Some((purpose, old.map_or(0, |(_, holders)| holders) + 1)),
            (old, None) => old.map(|(purpose, holders)| (purpose, holders - 1)),
        };
        self.0.set(thing, held.filter(|(_, holders)| *holders > 0));
    }
}
