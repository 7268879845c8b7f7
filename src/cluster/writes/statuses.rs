//! Writes `PodScheduled` and `nominatedNodeName`. Autoscalers add nodes because of these, so they are
//! coalesced for each pod and retried, never dropped.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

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
use crate::model::{Kind, Map, Object, Pod, Set, Str};
use crate::telemetry::Metrics;

const MAX_CONFLICTS: usize = 4;

#[derive(Default)]
struct Pending {
    /// By UID.
    wanted: Map<Str, (Arc<Pod>, PodStatus)>,
    order: VecDeque<Str>,
    /// One write at a time for each pod, so that an older one cannot land last.
    writing: Set<Str>,
    /// Writes that failed but may yet land. Each is repeated before a newer one, which might change
    /// nothing, and so would leave the pod at the version that the old one names.
    unsettled: Map<Str, (Arc<Pod>, PodStatus)>,
}

pub struct Statuses {
    pending: Mutex<Pending>,
    arrived: Notify,
    pub backlog: IntGauge,
}

impl Statuses {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            pending: Mutex::default(),
            arrived: Notify::new(),
            backlog: metrics.write_backlog.with_label_values(&["conditions"]),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set(&self, pod: Arc<Pod>, status: PodStatus) {
        let (mut pending, uid) = (self.lock(), pod.uid.clone());
        if pending.wanted.insert(uid.clone(), (pod, status)).is_none() && !pending.writing.contains(&uid) {
            pending.order.push_back(uid);
        }
        self.backlog.set(pending.wanted.len() as i64);
        self.arrived.notify_one();
    }

    /// The pod is about to be bound, and a failed binding reports itself.
    pub fn cancel(&self, pod: &Pod) {
        let mut pending = self.lock();
        if pending.wanted.remove(&pod.uid).is_some() {
            pending.unsettled.remove(&pod.uid);
            self.backlog.set(pending.wanted.len() as i64);
        }
    }

    fn next(&self) -> Option<(Arc<Pod>, PodStatus)> {
        let mut pending = self.lock();
        while let Some(uid) = pending.order.pop_front() {
            if let Some(job) = pending.wanted.get(&uid).cloned()
                && pending.writing.insert(uid.clone())
            {
                return pending.unsettled.remove(&uid).or(Some(job));
            }
        }
        None
    }

    fn finish(&self, pod: Arc<Pod>, status: PodStatus, result: Result<(), ApiError>) {
        let (mut pending, uid) = (self.lock(), pod.uid.clone());
        pending.writing.remove(&uid);
        let Some((_, wanted)) = pending.wanted.get(&uid) else { return };
        if result.is_ok() && *wanted == status {
            pending.wanted.remove(&uid);
        } else {
            pending.order.push_back(uid.clone());
        }
        if result.is_err_and(|error| error.is_transient()) {
            pending.unsettled.insert(uid, (pod, status));
        }
        self.backlog.set(pending.wanted.len() as i64);
    }
}

impl Writer {
    pub(super) async fn write_statuses(&self) {
        let mut running = FuturesUnordered::new();
        loop {
            while running.len() < self.window.spare().max(4)
                && let Some((pod, status)) = self.statuses.next()
            {
                running.push(async move {
                    let result = self.write_status(Arc::clone(&pod), &status).await;
                    if let Err(error) = &result {
                        self.complaints.report("write pod conditions", error);
                        Backoff { failures: 4 }.wait(error).await;
                    }
                    self.statuses.finish(pod, status, result);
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

    #[test]
    fn a_write_in_doubt_is_settled_before_a_newer_one() {
        let statuses = Statuses::new(&Metrics::new(Vec::new()).unwrap());
        let pod: Arc<Pod> = serde_json::from_value(json!({"metadata": {"name": "a", "uid": "a"}})).unwrap();
        let nominated = PodStatus { nominated_node: Some("node".into()), ..PodStatus::default() };
        statuses.set(Arc::clone(&pod), nominated.clone());
        let (_, sent) = statuses.next().unwrap();
        statuses.set(Arc::clone(&pod), PodStatus::default());
        statuses.finish(pod, sent, Err(ApiError::Transport("lost".into())));
        for expected in [nominated, PodStatus::default()] {
            let (pod, sent) = statuses.next().unwrap();
            assert_eq!(sent, expected);
            statuses.finish(pod, sent, Ok(()));
        }
        assert!(statuses.next().is_none() && statuses.backlog.get() == 0);
    }
}
