//! Keeps each pod's writes to claims in order. Otherwise the release that follows a failed attempt could
//! land after the next attempt has found the claim reserved, and the pod would be bound without it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::model::{Map, Pod, Str};

/// By UID, a channel that closes when the pod's latest turn ends.
#[derive(Default)]
pub struct Turns(Mutex<Map<Str, oneshot::Receiver<()>>>);

pub struct Turn {
    turns: Arc<Turns>,
    uid: Str,
    previous: Option<oneshot::Receiver<()>>,
    own: oneshot::Sender<()>,
}

impl Turns {
    fn lock(&self) -> MutexGuard<'_, Map<Str, oneshot::Receiver<()>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn next(self: &Arc<Self>, pod: &Pod) -> Turn {
        let (own, ended) = oneshot::channel();
        let previous = self.lock().insert(pod.uid.clone(), ended);
        Turn { turns: Arc::clone(self), uid: pod.uid.clone(), previous, own }
    }
}

impl Turn {
    pub async fn during(self, work: impl Future<Output = ()>) {
        if let Some(previous) = self.previous {
            let _ = previous.await;
        }
        work.await;
        drop(self.own);
        let mut latest = self.turns.lock();
        if latest.get_mut(&self.uid).is_some_and(|ended| ended.try_recv() == Err(TryRecvError::Closed)) {
            latest.remove(&self.uid);
        }
    }
}
