//! Every object as JSON, stripped as for `snapshot`. The engine's own model cannot be written back out.

use std::sync::Arc;

use serde_json::{Map as Fields, Value};

use crate::model::{Key, Kind, Object, Set};
use crate::simulate::snapshot::Stripper;
use crate::state::CowMap;

/// An object as it once was, for the engine and for the archive.
#[derive(Clone)]
pub(super) struct Version {
    pub object: Object,
    pub json: Option<Arc<str>>,
}

/// It changes in step with the engine's state. A clone shares nearly all of its memory.
#[derive(Clone)]
pub(super) struct Archive {
    salt: Arc<str>,
    objects: CowMap<(Kind, Key), Arc<str>>,
    /// Each ResourceClaim that has been allocated for a pod that is not bound yet, as it was before.
    pub unallocated: CowMap<Key, Version>,
}

impl Archive {
    pub fn new(salt: String) -> Self {
        Self { salt: salt.into(), objects: CowMap::default(), unallocated: CowMap::default() }
    }

    pub fn len(&self) -> usize {
        self.objects.len() + self.unallocated.len()
    }

    pub fn get(&self, kind: Kind, key: &Key) -> Option<&Arc<str>> {
        self.objects.get(&(kind, key.clone()))
    }

    pub fn set(&mut self, kind: Kind, key: Key, stripped: Option<Arc<str>>) {
        self.objects.set((kind, key), stripped);
    }

    /// Stores an object as the API server sent it.
    pub fn store(&mut self, kind: Kind, key: Key, json: &str) {
        let stripped = serde_json::from_str::<Fields<String, Value>>(json).ok().map(|mut fields| {
            // The items of a list do not say what they are.
            fields.entry("apiVersion").or_insert_with(|| kind.api_version().into());
            fields.insert("kind".into(), kind.name().into());
            Stripper { salt: &self.salt, keeps_verdicts: false }.object(&fields.into()).to_string().into()
        });
        self.set(kind, key, stripped);
    }

    /// The objects of a kind that a new list no longer has.
    pub fn missing_from(&self, kind: Kind, listed: &Set<Key>) -> Vec<Key> {
        let missing = self.objects.keys().filter(|(other, key)| *other == kind && !listed.contains(key));
        missing.map(|(_, key)| key.clone()).collect()
    }
}
