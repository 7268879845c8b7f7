//! Keeps each pod's writes to claims in order. Otherwise the release that follows a failed attempt could
//! land after the next attempt has found the claim reserved, and the pod would be bound without it.

use std::sync::{Arc, Mutex};

use tokio::sync::oneshot::{self, error::TryRecvError};

use super::lock;
use crate::model::{Map, Pod, Str};

/// For each pod with writes under way, by its UID, a channel that closes when its latest turn ends.
#[derive(Default)]
pub struct Turns(Mutex<Map<Str, oneshot::Receiver<()>>>);

/// A place in one pod's line of writes. Nothing is ever sent on its channels: a turn ends by closing its own.
pub struct Turn {
    turns: Arc<Turns>,
    uid: Str,
    previous: Option<oneshot::Receiver<()>>,
    own: oneshot::Sender<()>,
}

impl Turns {
    /// Joins the end of the pod's line. Call it before spawning the work, since tasks start in any order.
    pub fn next(self: &Arc<Self>, pod: &Pod) -> Turn {
        let (own, ended) = oneshot::channel();
        let previous = lock(&self.0).insert(pod.uid.clone(), ended);
        Turn { turns: Arc::clone(self), uid: pod.uid.clone(), previous, own }
    }
}

impl Turn {
    /// Waits for the pod's previous turn to end, and then does the work.
    pub async fn during(self, work: impl Future<Output = ()>) {
        if let Some(previous) = self.previous {
            let _ = previous.await;
        }
        work.await;
        drop(self.own);
        // If the pod's latest turn has ended, it was this one, and the pod can be forgotten.
        let mut latest = lock(&self.turns.0);
        if latest.get_mut(&self.uid).is_some_and(|ended| ended.try_recv() == Err(TryRecvError::Closed)) {
            latest.remove(&self.uid);
        }
    }
}
