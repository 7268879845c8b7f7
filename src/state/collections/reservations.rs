//! Things that have been promised to pods whose writes the API server has not yet shown.

use std::hash::Hash;

use super::CowMap;

/// Things of type `K`, each set aside for a purpose of type `V`: a volume for a claim, say.
///
/// Pods that share a claim share its reservation, which lasts until the last of them lets go.
#[derive(Clone, Default)]
pub struct Reservations<K, V>(CowMap<K, Reservation<V>>);

#[derive(Clone)]
struct Reservation<V> {
    purpose: V,
    /// Never zero.
    holders: u32,
}

impl<K: Clone + Eq + Hash, V: Clone> Reservations<K, V> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, thing: &K) -> Option<&V> {
        self.0.get(thing).map(|reservation| &reservation.purpose)
    }

    /// Adds a holder for `purpose`, or takes one away if that is `None`.
    pub(crate) fn shift(&mut self, thing: K, purpose: Option<V>) {
        match purpose {
            Some(purpose) => self.hold(thing, purpose),
            None => self.release(&thing),
        }
    }

    fn hold(&mut self, thing: K, purpose: V) {
        let holders = self.0.get(&thing).map_or(0, |reservation| reservation.holders) + 1;
        self.0.insert(thing, Reservation { purpose, holders });
    }

    fn release(&mut self, thing: &K) {
        let Some(reservation) = self.0.get_mut(thing) else { return };
        reservation.holders -= 1;
        if reservation.holders == 0 {
            self.0.remove(thing);
        }
    }
}
