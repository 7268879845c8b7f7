//! Deletes the victims of a preemption. This is the only place that deletes users' pods.

use std::sync::Arc;

use futures::future::join_all;
use http::Method;
use serde_json::{Value, json};

use super::Writer;
use super::delivery::{Fate, Finding, Sort, Write, deliver};
use super::events::Note;
use crate::cluster::retry::patiently;
use crate::cluster::{ApiError, paths};
use crate::engine::Outcome;
use crate::model::{Kind, Pod, Str};

/// How often the preemptor is read before its victim is spared for want of an answer.
const PREEMPTOR_READS: u32 = 4;

/// One of the two writes that evict a pod. Each names the victim's UID, so a new pod of that name is safe.
struct VictimWrite<'a> {
    writer: &'a Writer,
    victim: &'a Pod,
    method: Method,
    path: String,
    body: Value,
}

impl<'a> VictimWrite<'a> {
    /// Adds the condition that tells the victim's controller why it is going. A Job may then not count the failure.
    fn mark(writer: &'a Writer, victim: &'a Pod, preemptor: &Pod) -> Self {
        let why = match (&preemptor.queue, &victim.queue) {
            (Some(taker), Some(giver)) if taker != giver => {
                format!("reclaiming what queue {} has borrowed, for queue {}", **giver, **taker)
            }
            _ => "preempting to accommodate a higher priority pod".into(),
        };
        let condition = json!({
            "type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler",
            "message": format!("{}: {why}", preemptor.scheduler_name),
            "lastTransitionTime": jiff::Timestamp::now(),
        });
        let body = json!({"metadata": {"uid": victim.uid}, "status": {"conditions": [condition]}});
        let path = format!("{}/status", paths::object(Kind::Pod, &victim.key));
        Self { writer, victim, method: Method::PATCH, path, body }
    }

    fn delete(writer: &'a Writer, victim: &'a Pod) -> Self {
        let body = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": victim.uid}});
        Self { writer, victim, method: Method::DELETE, path: paths::object(Kind::Pod, &victim.key), body }
    }
}

impl Write for VictimWrite<'_> {
    const SORT: Sort = Sort::Eviction;

    async fn send(&self) -> Result<(), ApiError> {
        self.writer.api.send(self.method.clone(), &self.path, &self.body).await.map(drop)
    }

    async fn read(&mut self) -> Result<Finding, ApiError> {
        Ok(match self.writer.read_pod(self.victim).await? {
            None => Finding::Overtaken,
            Some(victim) if victim.is_terminating => Finding::Landed,
            Some(_) => Finding::Wanted { version: None },
        })
    }
}

impl Writer {
    /// Evicts the victims side by side, and tells the engine when every call has ended.
    pub(super) async fn evict(&self, preemptor: Arc<Pod>, profile: usize, node: Str, victims: Vec<Arc<Pod>>) {
        self.metrics.preemption_victims.observe(victims.len() as f64);
        let evictions =
            victims.iter().map(|victim| self.evict_and_record(&preemptor, profile, &node, victim));
        let fates = join_all(evictions).await;
        let (mut deleted, mut spared) = (Vec::new(), Vec::new());
        for (victim, fate) in victims.into_iter().zip(fates) {
            match fate {
                Fate::Landed | Fate::Overtaken => deleted.push(victim),
                Fate::Failed { .. } => spared.push(victim),
            }
        }
        self.report(Outcome::Evicted { preemptor, deleted, spared }).await;
    }

    async fn evict_and_record(&self, preemptor: &Arc<Pod>, profile: usize, node: &Str, victim: &Pod) -> Fate {
        let _permit = self.removals.acquire().await;
        let fate = self.evict_one(preemptor, victim).await;
        match &fate {
            Fate::Landed => {
                tracing::info!(victim = %victim.key, preemptor = %preemptor.key, %node, "preempted");
                let note = Note::Preempted { by: Arc::clone(preemptor), node: node.clone() };
                self.events.record(victim, profile, note);
            }
            Fate::Overtaken => {}
            Fate::Failed { cause, .. } => self.complaints.report("preempt pods", cause),
        }
        fate
    }

    async fn evict_one(&self, preemptor: &Pod, victim: &Pod) -> Fate {
        if let Err(cause) = self.check_still_waiting(preemptor).await {
            return Fate::Failed { cause, doubt: None };
        }
        match deliver(VictimWrite::mark(self, victim, preemptor)).await {
            Fate::Landed => deliver(VictimWrite::delete(self, victim)).await,
            other => other,
        }
    }

    /// The eviction may have waited long for its permit, and the preemptor may have been bound or deleted meanwhile.
    async fn check_still_waiting(&self, preemptor: &Pod) -> Result<(), ApiError> {
        match patiently(PREEMPTOR_READS, || self.read_pod(preemptor)).await? {
            Some(pod) if pod.node_name.is_none() && !pod.is_terminating => Ok(()),
            _ => Err(ApiError::refusal(format!("{} no longer needs the room", preemptor.key))),
        }
    }
}
