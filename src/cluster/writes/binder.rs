//! Sends a Binding, and finds out what became of it. The pod keeps its room until that is certain.

use std::sync::Arc;

use http::Method;
use serde::Serialize;
use tokio::time::Instant;

use super::Writer;
use super::delivery::{Fate, Finding, Sort, Write, deliver};
use super::events::Note;
use crate::cluster::{ApiError, clock, paths};
use crate::engine::{Outcome, Placement};
use crate::model::Kind;

/// The body of a POST to a pod's `binding` subresource.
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

/// One pod's binding on its way to the API server, or to the extender that binds it.
struct BindingWrite<'a> {
    writer: &'a Writer,
    placement: &'a Placement,
}

impl Write for BindingWrite<'_> {
    const SORT: Sort = Sort::Binding;

    async fn send(&self) -> Result<(), ApiError> {
        let result = self.writer.post_binding(self.placement).await;
        result.inspect_err(|error| self.writer.complaints.report("bind pods", error))
    }

    async fn read(&mut self) -> Result<Finding, ApiError> {
        let Some(pod) = self.writer.read_pod(&self.placement.pod).await? else {
            return Ok(Finding::Overtaken);
        };
        Ok(match &pod.node_name {
            None => Finding::Wanted { version: None },
            Some(node) if *node == self.placement.node => Finding::Landed,
            Some(_) => Finding::Overtaken,
        })
    }
}

impl Writer {
    /// Binds the pod, and tells the engine how that ended.
    pub(super) async fn bind(&self, placement: Placement) {
        let fate = deliver(BindingWrite { writer: self, placement: &placement }).await;
        self.recalls.end(&placement.pod);
        if matches!(fate, Fate::Landed | Fate::Overtaken) {
            self.report(Outcome::Bound { pod: Arc::clone(&placement.pod), placement: placement.id }).await;
        }
        match fate {
            Fate::Landed => {
                self.metrics.observe_binding(&placement, true, clock());
                tracing::debug!(pod = %placement.pod.key, node = %placement.node, "bound");
                self.events.record(&placement.pod, placement.profile, Note::Scheduled(placement.node));
            }
            Fate::Overtaken => {}
            Fate::Failed { cause: error, .. } => {
                self.metrics.observe_binding(&placement, false, clock());
                let cause = if self.extenders.binds(&placement.pod) {
                    error.to_string()
                } else {
                    format!("running Bind plugin \"DefaultBinder\": {error}")
                };
                self.report(Outcome::BindFailed { placement, cause }).await;
            }
        }
    }

    async fn post_binding(&self, placement: &Placement) -> Result<(), ApiError> {
        let Placement { pod, node, .. } = placement;
        if let Some(result) = self.extenders.bind(placement, || self.recalls.check(placement)).await {
            // A success is reported as such. A failure may leave a minute of doubt, which must not hold up other pods.
            if result.is_err() {
                self.report(Outcome::BinderFreed { pod: Arc::clone(pod) }).await;
            }
            return result;
        }
        self.api.await_turn(&Method::POST).await;
        self.recalls.check(placement)?;
        let metadata = Subject { namespace: &pod.key.namespace, name: &pod.key.name, uid: &pod.uid };
        let binding = Binding {
            api_version: "v1",
            kind: "Binding",
            metadata,
            target: Target { kind: "Node", name: node },
        };
        let path = paths::object(Kind::Pod, &pod.key) + "/binding";
        let start = Instant::now();
        self.api.send_now(Method::POST, &path, &binding).await?;
        if self.window.is_busy() {
            self.pace.note_backlog(start.elapsed());
        }
        Ok(())
    }
}
