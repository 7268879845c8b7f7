//! Lets the engine call back a binding that has not been sent yet, because its node no longer fits the pod.

use std::sync::Mutex;

use super::lock;
use crate::cluster::ApiError;
use crate::engine::Placement;
use crate::model::{Map, Pod, Str};

/// The bindings that are under way, by their pods' UIDs.
#[derive(Default)]
pub struct Recalls(Mutex<Map<Str, Standing>>);

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Wanted,
    Recalled,
}

impl Recalls {
    pub fn begin(&self, pod: &Pod) {
        lock(&self.0).insert(pod.uid.clone(), Standing::Wanted);
    }

    /// Does nothing if the pod's binding has already ended.
    pub fn recall(&self, pod: &Pod) {
        if let Some(standing) = lock(&self.0).get_mut(&pod.uid) {
            *standing = Standing::Recalled;
        }
    }

    /// Fails if the binding has been recalled. Call it after every wait, just before the binding is sent.
    pub fn check(&self, placement: &Placement) -> Result<(), ApiError> {
        if lock(&self.0).get(&placement.pod.uid) == Some(&Standing::Recalled) {
            return Err(ApiError::refusal(format!("node {:?} no longer fits the pod", placement.node)));
        }
        Ok(())
    }

    pub fn end(&self, pod: &Pod) {
        lock(&self.0).remove(&pod.uid);
    }
}
