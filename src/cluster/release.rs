//! Keeps the engine on the cluster's release, which an upgrade of the control plane can change at any time.

use anyhow::{Result, bail};

use super::clock;
use crate::engine::Engine;
use crate::model::Release;
use crate::telemetry::Metrics;

/// Chooses the release to follow from what the operator asked for and what the API server says.
pub(crate) struct ReleaseFollower {
    pinned: Option<Release>,
    /// What the API server said last. It is `None` during start-up.
    served: Option<Release>,
}

impl ReleaseFollower {
    pub fn new(pinned: Option<Release>) -> Self {
        Self { pinned, served: None }
    }

    /// Takes the API server's release. It fails only at start-up, if that release cannot have the gates asked for.
    pub fn follow(&mut self, served: Release, engine: &mut Engine, metrics: &Metrics) -> Result<()> {
        let previous = self.served.replace(served);
        if previous == Some(served) {
            return Ok(());
        }
        let release = self.pinned.unwrap_or(served);
        let mut features = engine.state().features.clone();
        features.set_release(release);
        match (features.check_gates(), previous) {
            (Ok(()), _) => {}
            (Err(cause), None) => bail!("--feature-gates: {cause}"),
            // Stopping now would leave the cluster without a scheduler in the middle of its upgrade.
            (Err(cause), Some(_)) => {
                tracing::error!("{cause}, so it is ignored, and the next start will fail")
            }
        }
        engine.set_features(features, clock());
        metrics.set_release(release.followed(), served);
        tracing::info!(server = %served, "deciding as kube-scheduler {} does", release.followed());
        if let Some(caveat) = release.caveat() {
            tracing::warn!("{caveat}");
        }
        Ok(())
    }
}
