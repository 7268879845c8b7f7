//! Sends a Binding, and finds out what became of it. The pod keeps its room until that is certain.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use http::Method;
use serde::Serialize;
use tokio::time::Instant;

use super::Writer;
use super::events::Note;
use crate::cluster::retry::{Backoff, LANDING_TIME};
use crate::cluster::{ApiError, clock, paths};
use crate::engine::{Outcome, Placement};
use crate::model::{Kind, Map, Pod, Str};

const MAX_SENDS: u32 = 8;

/// For each binding under way, by its pod's UID, whether the engine has recalled it.
#[derive(Default)]
pub struct Recalls(Mutex<Map<Str, bool>>);

impl Recalls {
    fn lock(&self) -> MutexGuard<'_, Map<Str, bool>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn expect(&self, pod: &Pod) {
        self.lock().insert(pod.uid.clone(), false);
    }

    pub fn recall(&self, pod: &Pod) {
        self.lock().entry(pod.uid.clone()).and_modify(|is_recalled| *is_recalled = true);
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Binding<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: Subject<'a>,
    target: Target<'a>,
}

#[derive(Serialize)]
struct Subject<'a> {
    namespace: &'a str,
    name: &'a str,
    /// Without it, this could bind a new pod of the same name.
    uid: &'a str,
}

#[derive(Serialize)]
struct Target<'a> {
    kind: &'a str,
    name: &'a str,
}

enum Fate {
    Bound,
    /// Deleted, or bound by someone else. The watch will say which.
    Overtaken,
    Unbound,
}

impl Writer {
    pub(super) async fn bind(&self, placement: Placement) {
        let result = self.send_binding(&placement).await;
        self.recalls.lock().remove(&placement.pod.uid);
        if !matches!(result, Ok(false)) {
            self.metrics.observe_binding(&placement, result.is_ok(), clock());
        }
        if result.is_ok() {
            self.report(Outcome::Bound { pod: Arc::clone(&placement.pod), placement: placement.id }).await;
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
        let Placement { pod, node, .. } = placement;
        let check_recall = || match self.recalls.lock().get(&pod.uid) {
            Some(true) => Err(ApiError::refusal(format!("node {node:?} no longer fits the pod"))),
            _ => Ok(()),
        };
        if let Some(result) = self.extenders.bind(placement, check_recall).await {
            // A success is reported as such. A failure may leave a minute of doubt, which must not hold up other pods.
            if result.is_err() {
                self.report(Outcome::BinderFreed { pod: Arc::clone(pod) }).await;
            }
            return result;
        }
        self.api.await_turn(&Method::POST).await;
        check_recall()?;
        let metadata = Subject { namespace: &pod.key.namespace, name: &pod.key.name, uid: &pod.uid };
        let binding = Binding {
            api_version: "v1",
            kind: "Binding",
            metadata,
            target: Target { kind: "Node", name: node },
        };
        let (path, start) = (paths::object(Kind::Pod, &pod.key) + "/binding", Instant::now());
        self.api.send_now(Method::POST, &path, &binding).await?;
        if self.window.is_full() {
            self.pace.note_backlog(start.elapsed());
        }
        Ok(())
    }

    /// Returns whether this binding is the one that counts. An error means that it certainly never will.
    async fn send_binding(&self, placement: &Placement) -> Result<bool, ApiError> {
        let (mut backoff, mut in_doubt_until) = (Backoff::default(), None);
        loop {
            let Err(error) = self.post_binding(placement).await else { return Ok(true) };
            self.complaints.report("bind pods", &error);
            if error.leaves_doubt() {
                in_doubt_until = Some(Instant::now() + LANDING_TIME);
            }
            let is_last = backoff.failures + 1 >= MAX_SENDS
                || !(error.leaves_doubt() || matches!(error.code(), Some(401 | 429)));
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
