//! Writes the status of PodGroups. Operators wait for it, so a group's latest status is retried until it is written.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use futures::future::join_all;
use http::Method;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::delivery::{Fate, Finding, Sort, Write, deliver};
use super::{Writer, lock};
use crate::cluster::retry::Backoff;
use crate::cluster::{ApiError, paths, served_version};
use crate::model::{GangForm, GangId, GroupCondition, GroupStatus, Kind, Map, PodGroup, Str};

/// How many groups are written at once, when bindings leave room for more than one.
const MAX_IN_FLIGHT: usize = 8;

/// A status, and the version of the group that it was decided for.
struct Update {
    group: Arc<PodGroup>,
    status: GroupStatus,
}

/// At most one status for each group, the longest waiting first.
#[derive(Default)]
struct Backlog {
    order: VecDeque<GangId>,
    updates: Map<GangId, Update>,
}

impl Backlog {
    fn set(&mut self, update: Update) {
        let id = update.group.id.clone();
        if self.updates.insert(id.clone(), update).is_none() {
            self.order.push_back(id);
        }
    }

    fn take(&mut self, count: usize) -> Vec<Update> {
        let count = count.min(self.order.len());
        self.order.drain(..count).filter_map(|id| self.updates.remove(&id)).collect()
    }
}

/// The statuses that have yet to be written. Any thread may add to them.
#[derive(Default)]
pub struct Groups {
    waiting: Mutex<Backlog>,
    is_writing: AtomicBool,
    arrived: Notify,
}

impl Groups {
    /// Replaces any status of the same group that is still waiting.
    pub fn set(&self, group: Arc<PodGroup>, status: GroupStatus) {
        lock(&self.waiting).set(Update { group, status });
        self.arrived.notify_one();
    }

    pub fn is_idle(&self) -> bool {
        lock(&self.waiting).order.is_empty() && !self.is_writing.load(SeqCst)
    }
}

impl Writer {
    /// Writes statuses for as long as the process lives. One batch ends before the next, so a group has one write at a time.
    pub(super) async fn write_groups(&self) {
        let mut backoff = Backoff::default();
        loop {
            self.groups.is_writing.store(true, SeqCst);
            let batch = lock(&self.groups.waiting).take(self.window.lesser_writes().min(MAX_IN_FLIGHT));
            if batch.is_empty() {
                self.groups.is_writing.store(false, SeqCst);
                self.groups.arrived.notified().await;
                continue;
            }
            let fates = join_all(batch.iter().map(|update| self.write_group(update))).await;
            let mut failure = None;
            for (update, fate) in batch.into_iter().zip(fates) {
                let Fate::Failed { cause, .. } = fate else {
                    backoff = Backoff::default();
                    continue;
                };
                self.complaints.report("write the status of pod groups", &cause);
                failure = Some(cause);
                let mut waiting = lock(&self.groups.waiting);
                if !waiting.updates.contains_key(&update.group.id) {
                    waiting.set(update);
                }
            }
            if let Some(cause) = failure {
                backoff.wait(&cause).await;
            }
        }
    }

    async fn write_group(&self, update: &Update) -> Fate {
        let GangId { form, key } = &update.group.id;
        let Some(kind) = form.kind() else { return Fate::Overtaken };
        // Kubernetes' own groups move to a new version with each release.
        let served = if kind == Kind::PodGroup {
            served_version(&self.api, kind.plural(), kind.api_versions()).await
        } else {
            Some(kind.api_version())
        };
        let Some(api_version) = served else { return Fate::Overtaken };
        let collection = paths::collection(api_version, &key.namespace, kind.plural());
        let path = format!("{collection}/{}", paths::escape(&key.name));
        let version = update.group.resource_version.clone();
        deliver(GroupWrite { writer: self, update, api_version, path, version }).await
    }
}

/// One status on its way to one group. It names a version, so a late try cannot land on top of a newer status.
struct GroupWrite<'a> {
    writer: &'a Writer,
    update: &'a Update,
    api_version: &'a str,
    path: String,
    version: Str,
}

impl GroupWrite<'_> {
    fn condition(&self, condition: &GroupCondition) -> Value {
        let now = jiff::Timestamp::now();
        let mut json = json!({
            "reason": condition.reason, "message": condition.message, "lastTransitionTime": format!("{now:.0}"),
        });
        let (kind, is_true) = match self.update.group.id.form {
            GangForm::Upstream if self.api_version.ends_with("v1alpha2") => {
                ("PodGroupScheduled", condition.is_scheduled)
            }
            GangForm::Upstream => ("PodGroupInitiallyScheduled", condition.is_scheduled),
            _ => (if condition.is_scheduled { "Scheduled" } else { "Unschedulable" }, true),
        };
        (json["type"], json["status"]) = (kind.into(), if is_true { "True" } else { "False" }.into());
        if self.update.group.id.form == GangForm::Upstream {
            json["observedGeneration"] = self.update.group.generation.into();
        } else {
            json["transitionID"] = format!("{:x}", now.as_nanosecond()).into();
        }
        json
    }
}

impl Write for GroupWrite<'_> {
    const SORT: Sort = Sort::Status;

    fn version(&self) -> Option<Str> {
        Some(self.version.clone())
    }

    async fn send(&self) -> Result<(), ApiError> {
        let GroupStatus { phase, running, succeeded, failed, condition } = &self.update.status;
        let conditions: Vec<_> = condition.iter().map(|condition| self.condition(condition)).collect();
        let mut patch = json!({
            "metadata": {"resourceVersion": self.version},
            "status": {"phase": phase, "running": running, "succeeded": succeeded, "failed": failed},
        });
        let (api, subresource) = (&self.writer.api, format!("{}/status", self.path));
        match self.update.group.id.form {
            GangForm::Upstream => {
                patch["status"] = json!({"conditions": conditions});
                api.send(Method::PATCH, &subresource, &patch).await.map(drop)
            }
            // Volcano's CRD has no status subresource.
            GangForm::Volcano => {
                patch["status"]["conditions"] = conditions.into();
                api.merge(&self.path, &patch).await
            }
            GangForm::Coscheduling | GangForm::Labels => api.merge(&subresource, &patch).await,
        }
    }

    async fn read(&mut self) -> Result<Finding, ApiError> {
        let group = match self.writer.api.get(&self.path).await {
            Err(error) if error.code() == Some(404) => return Ok(Finding::Overtaken),
            reply => reply?,
        };
        if group["metadata"]["uid"] != self.update.group.uid.as_str() {
            return Ok(Finding::Overtaken);
        }
        self.version = group["metadata"]["resourceVersion"].as_str().unwrap_or_default().into();
        Ok(Finding::Wanted { version: self.version() })
    }
}
