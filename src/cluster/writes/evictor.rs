//! Deletes the victims of a preemption. This is the only place that deletes users' pods.

use std::sync::Arc;

use http::Method;
use serde_json::json;

use super::Writer;
use super::events::Note;
use crate::cluster::retry::patiently;
use crate::cluster::{ApiError, paths};
use crate::engine::Outcome;
use crate::model::{Kind, Pod, Str};

const TRIES: u32 = 4;

impl Writer {
    pub(super) async fn evict(&self, preemptor: Arc<Pod>, profile: usize, node: Str, victims: Vec<Arc<Pod>>) {
        self.metrics.preemption_victims.observe(victims.len() as f64);
        let evictions = victims.into_iter().map(|victim| async {
            let _permit = self.chores.acquire().await;
            let result = self.evict_one(&preemptor, &victim).await;
            if matches!(result, Ok(true)) {
                tracing::info!(victim = %victim.key, preemptor = %preemptor.key, %node, "preempted");
                let note = Note::Preempted { by: Arc::clone(&preemptor), node: node.clone() };
                self.events.record(Arc::clone(&victim), profile, note);
            }
            (victim, result)
        });
        let (mut deleted, mut spared) = (Vec::new(), Vec::new());
        for (victim, result) in futures::future::join_all(evictions).await {
            match result {
                Ok(_) => deleted.push(victim),
                Err(error) => {
                    self.complaints.report("preempt pods", &error);
                    spared.push(victim);
                }
            }
        }
        self.report(Outcome::Evicted { preemptor, deleted, spared }).await;
    }

    /// Returns false if the victim had gone already. Each write names its UID, so a new pod of that name is safe.
    async fn evict_one(&self, preemptor: &Pod, victim: &Pod) -> Result<bool, ApiError> {
        // Time may have passed in the queue of chores.
        let is_waiting = |pod: Arc<Pod>| pod.node_name.is_none() && !pod.is_terminating;
        if !patiently(TRIES, || self.current(preemptor)).await?.is_some_and(is_waiting) {
            return Err(ApiError::refusal(format!("{} no longer needs the room", preemptor.key)));
        }
        let path = paths::object(Kind::Pod, &victim.key);
        let condition = json!({
            "type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler",
            "message": format!("{}: preempting to accommodate a higher priority pod", preemptor.scheduler_name),
            "lastTransitionTime": jiff::Timestamp::now(),
        });
        let mark = json!({"metadata": {"uid": victim.uid}, "status": {"conditions": [condition]}});
        let delete =
            json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": victim.uid}});
        for (method, path, body) in
            [(Method::PATCH, format!("{path}/status"), mark), (Method::DELETE, path, delete)]
        {
            if let Err(error) = patiently(TRIES, || self.api.send(method.clone(), &path, &body)).await {
                if error.code() == Some(404) {
                    return Ok(false);
                }
                return match self.current(victim).await? {
                    None => Ok(false),
                    Some(current) if current.is_terminating => Ok(true),
                    Some(_) => Err(error),
                };
            }
        }
        Ok(true)
    }
}
