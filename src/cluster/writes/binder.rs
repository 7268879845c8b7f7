//! Sends a Binding, and finds out what became of it. The pod keeps its room until that is certain.

use std::time::Duration;

use http::Method;
use serde_json::json;
use tokio::time::Instant;

use super::Writer;
use super::events::Note;
use crate::cluster::retry::Backoff;
use crate::cluster::{ApiError, clock, paths};
use crate::engine::{Outcome, Placement};
use crate::model::Kind;

const MAX_SENDS: u32 = 8;
/// The API server abandons a request after a minute, so one that is older can no longer land.
const LANDING_TIME: Duration = Duration::from_secs(65);

enum Fate {
    Bound,
    /// Deleted, or bound by someone else. The watch will say which.
    Overtaken,
    Unbound,
}

/// Whether the write may have happened in spite of the error.
fn may_have_landed(error: &ApiError) -> bool {
    // Admission comes before the write, although its failure is a 500.
    error.code().is_none_or(|code| code >= 500) && !error.to_string().contains("failed calling webhook")
}

impl Writer {
    pub(super) async fn bind(&self, placement: Placement) {
        let result = self.send_binding(&placement).await;
        if !matches!(result, Ok(false)) {
            self.metrics.observe_binding(&placement, result.is_ok(), clock());
        }
        match result {
            Ok(true) => {
                tracing::debug!(pod = %placement.pod.key, node = %placement.node, "bound");
                self.events.record(placement.pod, placement.profile, Note::Scheduled(placement.node));
            }
            Ok(false) => {}
            Err(error) => {
                let prefix = if self.extenders.binds(&placement.pod) {
                    ""
                } else {
                    "running Bind plugin \"DefaultBinder\": "
                };
                self.report(Outcome::BindFailed { placement, cause: format!("{prefix}{error}") }).await;
            }
        }
    }

    async fn post_binding(&self, placement: &Placement) -> Result<(), ApiError> {
        if let Some(result) = self.extenders.bind(placement).await {
            return result;
        }
        let pod = &placement.pod;
        // Without the UID, this could bind a new pod of the same name.
        let binding = json!({
            "apiVersion": "v1", "kind": "Binding",
            "metadata": {"name": pod.key.name, "namespace": pod.key.namespace, "uid": pod.uid},
            "target": {"kind": "Node", "name": placement.node},
        });
        self.api
            .send(Method::POST, &(paths::object(Kind::Pod, &pod.key) + "/binding"), &binding)
            .await
            .map(drop)
    }

    /// Returns whether this binding is the one that counts. An error means that it certainly never will.
    async fn send_binding(&self, placement: &Placement) -> Result<bool, ApiError> {
        let (mut backoff, mut in_doubt_until) = (Backoff::default(), None);
        loop {
            let sent = Instant::now();
            let Err(error) = self.post_binding(placement).await else { return Ok(true) };
            self.complaints.report("bind pods", &error);
            if may_have_landed(&error) {
                in_doubt_until = Some(sent + LANDING_TIME);
            }
            let is_last = backoff.failures + 1 >= MAX_SENDS
                || !(may_have_landed(&error) || matches!(error.code(), Some(401 | 429)));
            // A repeat of a binding that succeeded is a conflict too, so look at where the pod is.
            while in_doubt_until.is_some() || matches!(error.code(), Some(404 | 409)) {
                let is_past_doubt = in_doubt_until.is_none_or(|until| until <= Instant::now());
                match self.fate(placement).await {
                    Ok(Fate::Bound) => return Ok(true),
                    Ok(Fate::Overtaken) => return Ok(false),
                    _ if !is_last => break,
                    Ok(Fate::Unbound) if is_past_doubt => break,
                    Err(_) if in_doubt_until.is_none() => break,
                    _ => backoff.wait(&error).await,
                }
            }
            if is_last {
                return Err(error);
            }
            backoff.wait(&error).await;
        }
    }

    async fn fate(&self, Placement { pod, node, .. }: &Placement) -> Result<Fate, ApiError> {
        Ok(match self.current(pod).await?.map(|current| current.node_name.clone()) {
            Some(None) => Fate::Unbound,
            Some(Some(actual)) if actual == *node => Fate::Bound,
            _ => Fate::Overtaken,
        })
    }
}
