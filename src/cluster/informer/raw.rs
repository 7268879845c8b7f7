//! Whole objects, as the API server sent them. Extenders need fields that the slim model leaves out.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::value::RawValue;

use crate::model::{Change, Key, Kind, Map, Object};

type Objects = Map<(Kind, Key), Arc<RawValue>>;

/// The JSON of the pods and nodes that the configured extenders will be sent. Without extenders it stays empty.
#[derive(Default)]
pub struct RawObjects {
    /// Every extender is sent the pod that it is asked about, so this is false only if there are none.
    pub(in crate::cluster) keeps_pending_pods: bool,
    pub(in crate::cluster) keeps_placed_pods: bool,
    pub(in crate::cluster) keeps_nodes: bool,
    pub(in crate::cluster) objects: Mutex<Objects>,
}

impl RawObjects {
    fn lock(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(in crate::cluster) fn get(&self, kind: Kind, key: Key) -> Option<Arc<RawValue>> {
        self.lock().get(&(kind, key)).cloned()
    }

    fn keeps(&self, object: &Object) -> bool {
        match object {
            Object::Pod(pod) => pod.node_name.is_none() || self.keeps_placed_pods,
            Object::Node(_) => self.keeps_nodes,
            _ => false,
        }
    }

    /// Applies a change that is on its way to the engine. `json` is read only for an upsert.
    pub(super) fn follow(&self, change: &Change, json: &str) {
        if !self.keeps_pending_pods {
            return;
        }
        match change {
            Change::Upsert(object) => {
                if self.keeps(object)
                    && let Ok(raw) = RawValue::from_string(json.to_owned())
                {
                    self.lock().insert(object.id(), raw.into());
                } else {
                    self.lock().remove(&object.id());
                }
            }
            Change::Remove(kind, key) => {
                self.lock().remove(&(*kind, key.clone()));
            }
            Change::Relist(_) => {}
            Change::Retain(kind, keys) => {
                self.lock().retain(|(other, key), _| other != kind || keys.contains(key));
            }
        }
    }
}
