//! Writes a pending pod's `PodScheduled` condition and `nominatedNodeName`. Autoscalers add nodes because of these,
//! so a pod's latest status is retried until it is written, and is never dropped.

mod backlog;

use std::sync::{Arc, Mutex};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::Method;
use prometheus::IntGauge;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::delivery::{Fate, Finding, Sort, Write, deliver};
use super::{Writer, lock};
use crate::cluster::retry::Backoff;
use crate::cluster::{ApiError, paths};
use crate::engine::PodStatus;
use crate::model::{Kind, PendingStatus, Pod, Str};
use crate::telemetry::Metrics;
use backlog::{Backlog, Ending, Update};

/// However busy the bindings are, this many statuses may be written at once.
const MIN_IN_FLIGHT: usize = 4;
/// A write that fails keeps its place for up to about three seconds, so that an outage is not met with a flood.
const AFTER_FAILURE: Backoff = Backoff { failures: 4 };

/// The statuses that have yet to be written. Any thread may add to them.
pub struct Statuses {
    waiting: Mutex<Backlog>,
    arrived: Notify,
    /// Shows how many pods have a status that is waiting or being written.
    gauge: IntGauge,
}

impl Statuses {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            waiting: Mutex::default(),
            arrived: Notify::new(),
            gauge: metrics.write_backlog.with_label_values(&["conditions"]),
        }
    }

    /// Changes the backlog, and keeps its gauge in step.
    fn change<T>(&self, change: impl FnOnce(&mut Backlog) -> T) -> T {
        let mut waiting = lock(&self.waiting);
        let result = change(&mut waiting);
        self.gauge.set(waiting.len() as i64);
        result
    }

    pub fn is_idle(&self) -> bool {
        lock(&self.waiting).len() == 0
    }

    /// Replaces any status of the same pod that is still waiting.
    pub fn set(&self, pod: Arc<Pod>, status: PodStatus) {
        self.change(|waiting| waiting.set(Update { pod, status }));
        self.arrived.notify_one();
    }

    /// The pod is about to be bound, so its status is out of date. If the binding fails, a new one is set.
    pub fn cancel(&self, pod: &Pod) {
        self.change(|waiting| waiting.cancel(&pod.uid));
    }
}

impl Writer {
    /// Writes statuses for as long as the process lives.
    pub(super) async fn write_statuses(&self) {
        let mut running = FuturesUnordered::new();
        loop {
            while running.len() < self.window.lesser_writes().max(MIN_IN_FLIGHT)
                && let Some(update) = self.statuses.change(|waiting| waiting.start_next(Instant::now()))
            {
                running.push(self.write_update(update));
            }
            tokio::select! {
                biased;
                Some(()) = running.next() => {}
                () = self.statuses.arrived.notified() => {}
            }
        }
    }

    async fn write_update(&self, update: Update) {
        let write = StatusWrite { writer: self, pod: Arc::clone(&update.pod), status: &update.status };
        let ending = match deliver(write).await {
            Fate::Landed | Fate::Overtaken => Ending::Done,
            Fate::Failed { cause, doubt } => {
                self.complaints.report("write pod conditions", &cause);
                let mut backoff = AFTER_FAILURE;
                backoff.wait(&cause).await;
                Ending::Failed(doubt)
            }
        };
        self.statuses.change(|waiting| waiting.finish(update, ending));
    }
}

/// One status on its way to one pod.
struct StatusWrite<'a> {
    writer: &'a Writer,
    /// The version that the engine saw, or a newer one that was read after a conflict.
    pod: Arc<Pod>,
    status: &'a PodStatus,
}

impl Write for StatusWrite<'_> {
    const SORT: Sort = Sort::Status;

    fn version(&self) -> Option<Str> {
        self.pod.pending.as_ref().map(|pending| pending.resource_version.clone())
    }

    async fn send(&self) -> Result<(), ApiError> {
        let Some(pending) = &self.pod.pending else { return Ok(()) };
        let path = format!("{}/status", paths::object(Kind::Pod, &self.pod.key));
        self.writer.api.send(Method::PATCH, &path, &status_patch(pending, self.status)).await.map(drop)
    }

    async fn read(&mut self) -> Result<Finding, ApiError> {
        match self.writer.read_pod(&self.pod).await? {
            Some(pod) if pod.pending.is_some() => {
                self.pod = pod;
                Ok(Finding::Wanted { version: self.version() })
            }
            _ => Ok(Finding::Overtaken),
        }
    }
}

/// The patch names the version that it is for, so it can never land on a pod that has been bound since.
fn status_patch(pending: &PendingStatus, status: &PodStatus) -> Value {
    let mut patch = json!({
        "metadata": {"resourceVersion": pending.resource_version},
        "status": {"nominatedNodeName": status.nominated_node},
    });
    // A pod that has not failed yet has no reason, and only its nomination changes.
    if !status.reason.is_empty() {
        let mut condition = json!({
            "type": "PodScheduled", "status": "False", "reason": status.reason, "message": status.message,
            "observedGeneration": status.generation,
        });
        if pending.condition.as_ref().is_none_or(|old| old.status != "False") {
            condition["lastTransitionTime"] = json!(jiff::Timestamp::now());
        }
        patch["status"]["conditions"] = json!([condition]);
    }
    patch
}
