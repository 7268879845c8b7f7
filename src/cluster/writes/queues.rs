//! Writes the status of Queues, one at a time. Nothing waits for it, so it is not finished before a shutdown.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::sync::Notify;

use super::delivery::{Fate, Finding, Sort, Write, deliver};
use super::{Writer, lock};
use crate::cluster::retry::Backoff;
use crate::cluster::{ApiError, paths};
use crate::model::{Key, Kind, Object, QueueStatus, Str, TeamQueue};

/// The statuses that have yet to be written, by the queue's name. Any thread may add to them.
#[derive(Default)]
pub struct Queues {
    waiting: Mutex<BTreeMap<Str, (Arc<TeamQueue>, QueueStatus)>>,
    arrived: Notify,
}

impl Queues {
    /// Replaces any status of the same queue that is still waiting.
    pub fn set(&self, queue: Arc<TeamQueue>, status: QueueStatus) {
        lock(&self.waiting).insert(queue.name.clone(), (queue, status));
        self.arrived.notify_one();
    }

    /// Goes round the names, so that a busy queue early in the alphabet cannot keep the others waiting.
    fn take_after(&self, last: &Str) -> Option<(Arc<TeamQueue>, QueueStatus)> {
        let mut waiting = lock(&self.waiting);
        let later = waiting.range(last.clone()..).map(|(name, _)| name).find(|name| *name != last);
        let next = later.or_else(|| waiting.keys().next())?.clone();
        waiting.remove(&next)
    }
}

impl Writer {
    /// Writes statuses for as long as the process lives.
    pub(super) async fn write_queues(&self) {
        let (mut backoff, mut last) = (Backoff::default(), Str::default());
        loop {
            let Some((queue, status)) = self.queues.take_after(&last) else {
                self.queues.arrived.notified().await;
                continue;
            };
            last = queue.name.clone();
            let write = QueueWrite { writer: self, queue: Arc::clone(&queue), status: &status };
            let Fate::Failed { cause, .. } = deliver(write).await else {
                backoff = Backoff::default();
                continue;
            };
            self.complaints.report("write the status of queues", &cause);
            lock(&self.queues.waiting).entry(last.clone()).or_insert((queue, status));
            backoff.wait(&cause).await;
        }
    }
}

/// One status on its way to one queue. It names a version, so it cannot reopen a queue that has just been closed.
struct QueueWrite<'a> {
    writer: &'a Writer,
    /// The latest version that is known.
    queue: Arc<TeamQueue>,
    status: &'a QueueStatus,
}

impl QueueWrite<'_> {
    fn path(&self) -> String {
        paths::object(Kind::Queue, &Key::global(self.queue.name.clone()))
    }
}

impl Write for QueueWrite<'_> {
    const SORT: Sort = Sort::Status;

    fn version(&self) -> Option<Str> {
        Some(self.queue.resource_version.clone())
    }

    async fn send(&self) -> Result<(), ApiError> {
        // A merge patch removes a resource only if it is named with a null.
        let stale = self.queue.status.allocated.keys().map(|name| (name.to_string(), Value::Null));
        let current = self.status.allocated.iter().map(|(name, amount)| (name.to_string(), json!(amount)));
        let mut status = json!({"allocated": stale.chain(current).collect::<Value>()});
        if self.queue.status.state.is_empty() {
            status["state"] = json!(self.status.state);
        }
        let patch = json!({"metadata": {"resourceVersion": self.queue.resource_version}, "status": status});
        self.writer.api.merge(&format!("{}/status", self.path()), &patch).await
    }

    async fn read(&mut self) -> Result<Finding, ApiError> {
        let json = match self.writer.api.get(&self.path()).await {
            Err(error) if error.code() == Some(404) => return Ok(Finding::Overtaken),
            reply => reply?,
        };
        match Object::from_value(Kind::Queue, &json) {
            Ok(Object::Queue(queue)) if queue.uid == self.queue.uid => self.queue = queue,
            _ => return Ok(Finding::Overtaken),
        }
        Ok(Finding::Wanted { version: self.version() })
    }
}
