//! Writes `PodScheduled` and `nominatedNodeName`. Autoscalers add nodes because of these, so they are
//! coalesced for each pod and retried, never dropped.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::Method;
use prometheus::IntGauge;
use serde_json::json;
use tokio::sync::Notify;

use super::Writer;
use crate::cluster::retry::Backoff;
use crate::cluster::{ApiError, paths};
use crate::engine::PodStatus;
use crate::model::{Kind, Map, Object, Pod, Str};
use crate::telemetry::Metrics;

const MAX_CONFLICTS: usize = 4;

/// A status, and the version of the pod that it was decided for.
#[derive(Clone)]
struct Write {
    pod: Arc<Pod>,
    status: PodStatus,
}

/// Where the status of one pod stands. A pod has one write at a time, so that an older one cannot land last.
enum Entry {
    Waiting {
        /// Its key in [`Backlog::order`].
        ticket: u64,
        wanted: Write,
        /// A write that failed but may yet land. It is repeated before `wanted`, which might change nothing, and
        /// so would leave the pod at the version that the failed write names.
        in_doubt: Option<Box<Write>>,
    },
    /// `wanted` is the latest status, which may be newer than the one being written. It is `None` once cancelled.
    Writing { wanted: Option<Write> },
}

/// The statuses that have yet to be written: at most one entry for each pod, however often its status changes.
#[derive(Default)]
struct Backlog {
    /// By the pod's UID.
    entries: Map<Str, Entry>,
    /// The UIDs of the waiting entries, the longest waiting first.
    order: BTreeMap<u64, Str>,
    last_ticket: u64,
}

impl Backlog {
    fn enqueue(&mut self, wanted: Write, in_doubt: Option<Box<Write>>) {
        self.last_ticket += 1;
        let uid = wanted.pod.uid.clone();
        self.order.insert(self.last_ticket, uid.clone());
        self.entries.insert(uid, Entry::Waiting { ticket: self.last_ticket, wanted, in_doubt });
    }

    fn set(&mut self, write: Write) {
        match self.entries.get_mut(&write.pod.uid) {
            Some(Entry::Waiting { wanted, .. }) => *wanted = write,
            Some(Entry::Writing { wanted }) => *wanted = Some(write),
            None => self.enqueue(write, None),
        }
    }

    fn cancel(&mut self, uid: &Str) {
        match self.entries.get_mut(uid) {
            Some(Entry::Waiting { ticket, .. }) => {
                self.order.remove(ticket);
                self.entries.remove(uid);
            }
            Some(Entry::Writing { wanted }) => *wanted = None,
            None => {}
        }
    }

    fn next(&mut self) -> Option<Write> {
        let (_, uid) = self.order.pop_first()?;
        let Entry::Waiting { wanted, in_doubt, .. } = self.entries.remove(&uid)? else { return None };
        let write = in_doubt.map_or_else(|| wanted.clone(), |write| *write);
        self.entries.insert(uid, Entry::Writing { wanted: Some(wanted) });
        Some(write)
    }

    fn finish(&mut self, sent: Write, result: Result<(), ApiError>) {
        let Some(Entry::Writing { wanted: Some(wanted) }) = self.entries.remove(&sent.pod.uid) else {
            return;
        };
        match result {
            Ok(()) if wanted.status == sent.status => {}
            Err(error) if error.is_transient() => self.enqueue(wanted, Some(Box::new(sent))),
            _ => self.enqueue(wanted, None),
        }
    }
}

/// The statuses that have yet to be written. Any thread may add to them.
pub struct Statuses {
    waiting: Mutex<Backlog>,
    arrived: Notify,
    /// Counts the pods whose status is waiting or being written.
    pub backlog: IntGauge,
}

impl Statuses {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            waiting: Mutex::default(),
            arrived: Notify::new(),
            backlog: metrics.write_backlog.with_label_values(&["conditions"]),
        }
    }

    /// Changes the backlog, and keeps its gauge in step.
    fn change<T>(&self, change: impl FnOnce(&mut Backlog) -> T) -> T {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut waiting);
        self.backlog.set(waiting.entries.len() as i64);
        result
    }

    /// Replaces any status of the same pod that is still waiting.
    pub fn set(&self, pod: Arc<Pod>, status: PodStatus) {
        self.change(|waiting| waiting.set(Write { pod, status }));
        self.arrived.notify_one();
    }

    /// The pod is about to be bound, so its status is out of date. If the binding fails, a new one is set.
    pub fn cancel(&self, pod: &Pod) {
        self.change(|waiting| waiting.cancel(&pod.uid));
    }
}

impl Writer {
    pub(super) async fn write_statuses(&self) {
        let mut running = FuturesUnordered::new();
        loop {
            while running.len() < self.window.spare().max(4)
                && let Some(write) = self.statuses.change(Backlog::next)
            {
                running.push(async move {
                    let result = self.write_status(Arc::clone(&write.pod), &write.status).await;
                    if let Err(error) = &result {
                        self.complaints.report("write pod conditions", error);
                        Backoff { failures: 4 }.wait(error).await;
                    }
                    self.statuses.change(|waiting| waiting.finish(write, result));
                });
            }
            tokio::select! { biased; Some(()) = running.next() => {}, () = self.statuses.arrived.notified() => {} }
        }
    }

    /// The pod as the server has it now, or `None` if it has gone or been replaced.
    pub(super) async fn current(&self, pod: &Pod) -> Result<Option<Arc<Pod>>, ApiError> {
        let json = match self.api.get(&paths::object(Kind::Pod, &pod.key)).await {
            Err(error) if error.code() == Some(404) => return Ok(None),
            reply => reply?,
        };
        match Object::from_value(Kind::Pod, &json).ok().or_else(|| Object::salvage_pod(&json, "")) {
            Some(Object::Pod(current)) => Ok(Some(current).filter(|current| current.uid == pod.uid)),
            _ => Err(ApiError::Transport("the reply is not a pod".into())),
        }
    }

    /// The patch names the version that it is for, so it can never land on a pod that has been bound since.
    async fn write_status(&self, mut pod: Arc<Pod>, status: &PodStatus) -> Result<(), ApiError> {
        for _ in 0..MAX_CONFLICTS {
            let Some(pending) = &pod.pending else { return Ok(()) };
            let mut patch = json!({
                "metadata": {"resourceVersion": pending.resource_version},
                "status": {"nominatedNodeName": status.nominated_node},
            });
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
            match self
                .api
                .send(Method::PATCH, &(paths::object(Kind::Pod, &pod.key) + "/status"), &patch)
                .await
            {
                Err(error) if error.code() == Some(404) => return Ok(()),
                Err(error) => match self.current(&pod).await? {
                    Some(current) if error.code() == Some(409) || current.pending.is_none() => pod = current,
                    Some(_) => return Err(error),
                    None => return Ok(()),
                },
                Ok(_) => return Ok(()),
            }
        }
        Err(ApiError::refusal("the pod keeps changing"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(name: &str, message: &str) -> Write {
        let pod = serde_json::from_value(json!({"metadata": {"name": name, "uid": name}})).unwrap();
        Write { pod, status: PodStatus { message: message.into(), ..PodStatus::default() } }
    }

    /// Empties the backlog, with every write succeeding.
    fn written(backlog: &mut Backlog) -> Vec<String> {
        let mut messages = Vec::new();
        while let Some(write) = backlog.next() {
            messages.push(write.status.message.clone());
            backlog.finish(write, Ok(()));
        }
        assert!(backlog.entries.is_empty());
        messages
    }

    #[test]
    fn a_write_in_doubt_is_repeated_before_a_newer_one() {
        let mut backlog = Backlog::default();
        backlog.set(write("a", "old"));
        let sent = backlog.next().unwrap();
        backlog.set(write("a", "new"));
        assert!(backlog.next().is_none());
        backlog.finish(sent, Err(ApiError::Transport("lost".into())));
        assert_eq!(written(&mut backlog), ["old", "new"]);
    }

    #[test]
    fn a_pod_waits_once_however_often_its_status_is_set_and_cancelled() {
        let mut backlog = Backlog::default();
        for round in 0..50 {
            backlog.set(write("parked", &format!("parked {round}")));
            backlog.cancel(&"refused".into());
            backlog.set(write("refused", &format!("refused {round}")));
            backlog.set(write("bound", "bound"));
            backlog.cancel(&"bound".into());
        }
        assert_eq!((backlog.entries.len(), backlog.order.len()), (2, 2));
        assert_eq!(written(&mut backlog), ["parked 49", "refused 49"]);
    }
}
