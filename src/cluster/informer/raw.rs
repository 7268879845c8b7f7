//! Whole objects, as the API server sent them. Extenders and `shadow` need what the slim model leaves out.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::value::RawValue;

use crate::model::{Change, Key, Kind, Map, Object};

type Objects = Map<(Kind, Key), Arc<RawValue>>;
/// For each kind, the objects that are on their way to the engine, oldest first.
type InTransit = Map<Kind, VecDeque<(Object, String)>>;

/// The JSON of the pods and nodes that the configured extenders will be sent. Without extenders it stays empty.
#[derive(Default)]
pub struct RawObjects {
    /// Every extender is sent the pod that it is asked about, so this is false only if there are none.
    pub(in crate::cluster) keeps_pending_pods: bool,
    pub(in crate::cluster) keeps_placed_pods: bool,
    pub(in crate::cluster) keeps_nodes: bool,
    pub(in crate::cluster) objects: Mutex<Objects>,
    /// `None` unless the receiver of the changes takes the JSON of every one.
    pub(in crate::cluster) in_transit: Option<Mutex<InTransit>>,
}

impl RawObjects {
    /// Holds each object's JSON until [`take_json`](Self::take_json) is called for its change.
    pub(crate) fn passing_json() -> Self {
        Self { in_transit: Some(Mutex::default()), ..Self::default() }
    }

    /// The JSON of an upsert that has arrived. It is empty for any other change.
    pub(in crate::cluster) fn take_json(&self, change: &Change) -> String {
        let (Change::Upsert(object), Some(in_transit)) = (change, &self.in_transit) else {
            return String::new();
        };
        let mut in_transit = in_transit.lock().unwrap_or_else(PoisonError::into_inner);
        let queue = in_transit.entry(object.id().0).or_default();
        // A watch that is called off drops the changes that it had not sent, and their JSON is passed over here.
        let found = std::iter::from_fn(|| queue.pop_front()).find(|(sent, _)| sent == object);
        found.map(|(_, json)| json).unwrap_or_default()
    }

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
        if let (Change::Upsert(object), Some(in_transit)) = (change, &self.in_transit) {
            let mut in_transit = in_transit.lock().unwrap_or_else(PoisonError::into_inner);
            in_transit.entry(object.id().0).or_default().push_back((object.clone(), json.into()));
        }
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
