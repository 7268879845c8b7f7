//! Runs a [`Shadow`] against a live cluster. It is to `shadow` what the driver is to the scheduler, without a writer.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::{mpsc, oneshot, watch};

use super::paths::collection;
use super::readiness::Readiness;
use super::{Api, Input, RawObjects, ReleaseFollower, clock};
use crate::model::{Kind, printable};
use crate::simulate::shadow::{Shadow, ShadowReport};
use crate::telemetry::{Health, Metrics, ShadowMetrics, Thread};

const TICK: Duration = Duration::from_millis(100);
/// A binding that was made just before the request to stop is still on its way through the watch.
const LINGER: Duration = Duration::from_millis(500);

/// Asks for the report as it stands.
pub(crate) type ReportRequest = oneshot::Sender<ShadowReport>;

pub(crate) struct Observer {
    pub shadow: Shadow,
    pub release: ReleaseFollower,
    pub inputs: mpsc::Receiver<Input>,
    pub raw: Arc<RawObjects>,
    pub requests: mpsc::Receiver<ReportRequest>,
    pub health: Arc<Health>,
    pub metrics: Arc<Metrics>,
    pub shadow_metrics: ShadowMetrics,
}

/// Fails unless every required kind may be watched. The watches themselves would try again for ever, and someone
/// would come back after a day to an empty report.
pub(crate) async fn check_watches(api: &Api) -> Result<()> {
    // No object has this name, so the server has nothing to send. Any version will do, so it waits for none.
    const QUERY: &str = "watch=true&timeoutSeconds=1&resourceVersion=0&fieldSelector=metadata.name%3D-";
    let mut forbidden = Vec::new();
    for kind in Kind::ALL.iter().filter(|kind| kind.is_required()) {
        match api.open(&format!("{}?{QUERY}", collection(kind.api_version(), "", kind.plural())), None).await
        {
            Err(error) if error.code() == Some(403) => forbidden.push(kind.plural()),
            // A server that is only busy is left to the watches, which bear with it.
            Err(error) if error.code().is_none_or(|code| code == 401) => {
                bail!("cannot watch {}: {error}", kind.plural())
            }
            _ => {}
        }
    }
    if !forbidden.is_empty() {
        bail!(
            "missing the permission to watch, in all namespaces: {}; the ClusterRole kube-berth-reader grants it",
            forbidden.join(", ")
        );
    }
    Ok(())
}

impl Observer {
    /// Judges until `stop` is set, and then for the few seconds that it takes to settle the last suspicions.
    pub async fn run(mut self, stop: watch::Receiver<bool>) -> Result<Shadow> {
        let (mut readiness, mut closing_time) = (Readiness::new(), None);
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(input) = self.inputs.recv() => self.take(input, &mut readiness)?,
                // The caller may have given up meanwhile.
                Some(request) = self.requests.recv() => drop(request.send(self.shadow.report())),
                _ = ticks.tick() => {
                    let now = clock();
                    self.tick(now);
                    if *stop.borrow() && now >= *closing_time.get_or_insert(now + LINGER) {
                        self.shadow.close(now);
                        if self.shadow.is_settled() {
                            return Ok(self.shadow);
                        }
                    }
                }
            }
        }
    }

    fn tick(&mut self, now: Duration) {
        self.shadow.tick(now);
        self.health.beat(Thread::Engine);
        self.shadow_metrics.observe(self.shadow.tally(), self.shadow.conclusion().0);
        for news in self.shadow.take_news() {
            tracing::warn!("{}", printable(&news));
        }
    }

    fn take(&mut self, input: Input, readiness: &mut Readiness) -> Result<()> {
        match input {
            Input::Changes(changes) => {
                for change in changes {
                    let json = self.raw.take_json(&change);
                    self.shadow.apply(change, &json, clock());
                }
            }
            Input::Visibility(kind, visibility) => {
                let is_syncing = |readiness: &Readiness| matches!(readiness, Readiness::Syncing { .. });
                let (engine, was_syncing) = (self.shadow.engine(), is_syncing(readiness));
                let mut features = engine.state().features.clone();
                features.set_visibility(kind, visibility);
                readiness.update(kind, &features);
                engine.set_features(features, clock());
                if was_syncing && !is_syncing(readiness) {
                    let state = engine.state();
                    self.health.finish_syncing();
                    tracing::info!(
                        nodes = state.nodes.len(),
                        pods = state.pods().len(),
                        "watches are in sync"
                    );
                }
                if !is_syncing(readiness) {
                    self.shadow.review_sight(clock());
                }
            }
            Input::Release(release) => self.release.follow(release, self.shadow.engine(), &self.metrics)?,
            // Only a writer and an election send these.
            Input::Outcome(_) | Input::Nudge | Input::Drain => {}
        }
        Ok(())
    }
}
