//! One shared copy of each value that replicas have in common.
//!
//! A thousand replicas have the same labels, tolerations and requests. Each such value is looked up in a
//! table as its object is decoded, and all the pods then point to one copy. There is one table for each type
//! in the whole process, behind a lock that is held only for the lookup.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Deserializer};
use smallvec::SmallVec;

use super::{Map, hash_of};

/// A pointer to the one shared copy of a value. Equal values share an allocation, so comparing, hashing and
/// cloning cost one word, however large the value is.
pub struct Interned<T>(Arc<Hashed<T>>);

struct Hashed<T> {
    hash: u64,
    value: T,
}

/// A type that has a table of shared values. Implement it with the `internable!` macro.
pub trait Internable: Eq + Hash + Sized + 'static {
    fn table() -> &'static Mutex<Table<Self>>;
}

/// Every interned value of one type, including some that nothing uses any more.
pub struct Table<T> {
    by_hash: Map<u64, SmallVec<[Interned<T>; 1]>>,
    /// The size at which unused values are next freed.
    sweep_at: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { by_hash: Map::default(), sweep_at: 0 }
    }
}

impl<T> Table<T> {
    /// Frees the values that only the table holds. It runs each time the table has doubled, so its cost for
    /// each value is constant.
    fn sweep(&mut self) {
        self.by_hash.retain(|_, values| {
            values.retain(|value| Arc::strong_count(&value.0) > 1);
            !values.is_empty()
        });
        self.sweep_at = (self.by_hash.len() * 2).max(256);
        self.by_hash.shrink_to(self.sweep_at);
    }
}

/// Gives each of the listed types a table, so that it can be [`Interned`].
macro_rules! internable {
    ($($kind:ty),+ $(,)?) => {$(
        impl $crate::model::intern::Internable for $kind {
            fn table() -> &'static std::sync::Mutex<$crate::model::intern::Table<Self>> {
                static TABLE: std::sync::LazyLock<
                    std::sync::Mutex<$crate::model::intern::Table<$kind>>,
                > = std::sync::LazyLock::new(Default::default);
                &TABLE
            }
        }
    )+};
}
pub(crate) use internable;

impl<T: Internable> Interned<T> {
    /// The shared copy of this value, which is made if there is none. It takes the table's lock.
    pub fn new(value: T) -> Self {
        let hash = hash_of(&value);
        let mut table = T::table().lock().unwrap_or_else(PoisonError::into_inner);
        if table.by_hash.len() >= table.sweep_at {
            table.sweep();
        }
        let values = table.by_hash.entry(hash).or_default();
        if let Some(known) = values.iter().find(|known| known.0.value == value) {
            return known.clone();
        }
        let fresh = Self(Arc::new(Hashed { hash, value }));
        values.push(fresh.clone());
        fresh
    }
}

impl<T> Clone for Interned<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for Interned<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> PartialEq for Interned<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Interned<T> {}

impl<T> Hash for Interned<T> {
    // The content's hash, not the address, so that map order does not depend on the allocator.
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl<T: fmt::Debug> fmt::Debug for Interned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.value.fmt(f)
    }
}

impl<T: Internable + Default> Default for Interned<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<'de, T: Internable + Deserialize<'de>> Deserialize<'de> for Interned<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        T::deserialize(input).map(Self::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(PartialEq, Eq, Hash, Debug)]
    pub struct Token(u32);
    internable!(Token);

    #[test]
    fn shares_equal_values_and_frees_unused_ones() {
        let kept = Interned::new(Token(0));
        for number in 1..10_000 {
            assert_ne!(Interned::new(Token(number)), kept);
        }
        assert_eq!(Interned::new(Token(0)), kept);
        assert!(Token::table().lock().unwrap().by_hash.len() <= 256);
    }
}
