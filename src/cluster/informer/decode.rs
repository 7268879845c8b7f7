//! Turns the JSON of lists and watches into changes for the engine.

use serde::Deserialize;
use serde_json::Value;

use super::Informer;
use crate::model::{Change, Key, Kind, Object, Set, Str};

/// The fields that every object has, however odd the rest of it is.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Identity {
    name: Str,
    namespace: Str,
    pub resource_version: String,
}

impl Identity {
    /// Whatever cannot be read is left empty.
    pub fn of(json: &str) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Envelope {
            metadata: Identity,
        }
        serde_json::from_str::<Envelope>(json).unwrap_or_default().metadata
    }

    fn into_key(self) -> Key {
        Key { namespace: self.namespace, name: self.name }
    }
}

impl Informer {
    /// The change for an object that was listed, added or modified.
    pub(super) fn update(&self, kind: Kind, json: &str) -> Change {
        let change = match Object::from_json(kind, json) {
            Ok(object) => Change::Upsert(object),
            Err(error) => self.salvage(kind, json, &error),
        };
        self.raw.follow(&change, json);
        change
    }

    /// The change for an object that was deleted.
    pub(super) fn removal(&self, kind: Kind, json: &str) -> Change {
        let change = Change::Remove(kind, Identity::of(json).into_key());
        self.raw.follow(&change, json);
        change
    }

    /// The change that removes every object of a kind but those named.
    pub(super) fn retention(&self, kind: Kind, keys: Set<Key>) -> Change {
        let change = Change::Retain(kind, keys);
        self.raw.follow(&change, "");
        change
    }

    /// One bad object affects only itself: a pod keeps what can be read of it, and anything else is left out.
    fn salvage(&self, kind: Kind, json: &str, error: &serde_json::Error) -> Change {
        let key = Identity::of(json).into_key();
        let value: Value = serde_json::from_str(json).unwrap_or_default();
        // Decoding from a value is slower, but its error names the field.
        let cause = Object::from_value(kind, &value).err().unwrap_or_else(|| error.to_string());
        self.metrics.count_unreadable(kind);
        self.complaints.say(kind.name().into(), || format!("cannot read {} {key}: {cause}", kind.name()));
        if kind == Kind::Pod
            && let Some(pod) = Object::salvage_pod(&value, &cause)
        {
            return Change::Upsert(pod);
        }
        Change::Remove(kind, key)
    }
}
