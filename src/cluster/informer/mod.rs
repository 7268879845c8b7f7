//! Keeps the engine's view of the cluster current: every kind of object, and the server's release.

mod cues;
mod decode;
mod raw;
mod reflector;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::retry::Backoff;
use super::{Api, Complaints, Input, discovery};
use crate::model::{Kind, Release, Visibility};
use crate::telemetry::{Health, Metrics};
pub use cues::Cues;
pub use raw::RawObjects;
use reflector::Reflector;

/// The control plane can be upgraded under a running scheduler.
const RELEASE_INTERVAL: Duration = Duration::from_secs(15);

/// Reads the cluster, and sends what it learns to the engine as [`Input`]s. Each kind's task has a clone.
#[derive(Clone)]
pub struct Informer {
    pub api: Arc<Api>,
    pub inputs: mpsc::Sender<Input>,
    pub raw: Arc<RawObjects>,
    pub cues: Arc<Cues>,
    pub health: Arc<Health>,
    pub metrics: Arc<Metrics>,
    pub complaints: Arc<Complaints>,
}

impl Informer {
    /// Follows every kind. It returns only if one of its tasks has died.
    pub async fn run(self) {
        self.health.start_syncing();
        for kind in Kind::ALL.iter().filter(|kind| kind.is_required()) {
            self.metrics.set_visibility(*kind, Visibility::Interrupted);
        }
        // The release comes first, so that no pod is judged by the rules of another release. The request also opens
        // the connection that all the watches then share.
        let release = self.read_release().await.unwrap_or_else(|| {
            tracing::warn!(
                "the API server does not give its version, so it is taken to be {}",
                Release::DEFAULT
            );
            Release::DEFAULT
        });
        self.send(Input::Release(release)).await;
        let restores = watch::Sender::new(());
        let mut tasks = JoinSet::new();
        for kind in Kind::ALL {
            tasks.spawn(Reflector::new(self.clone(), *kind, restores.clone()).run());
        }
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(RELEASE_INTERVAL).await;
                if let Some(release) = self.read_release().await {
                    self.send(Input::Release(release)).await;
                }
            }
        });
        tasks.join_next().await;
    }

    /// Asks for the server's release until it answers or refuses to.
    async fn read_release(&self) -> Option<Release> {
        let mut backoff = Backoff::default();
        loop {
            match discovery::release(&self.api).await {
                Ok(release) => return release,
                Err(error) => {
                    self.complaints.report("read the cluster's version", &error);
                    backoff.wait(&error).await;
                }
            }
        }
    }

    async fn send(&self, input: Input) {
        if let Input::Changes(changes) = &input {
            self.give_cues(changes).await;
        }
        // The engine stops only when the process does.
        let _ = self.inputs.send(input).await;
    }
}
