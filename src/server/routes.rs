//! What each path answers.

use std::fmt::Write;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::{HeaderValue, StatusCode, Uri, header};
use http_body_util::Full;
use serde_json::{Value, json};

use crate::cluster::ReportRequest;
use crate::state::State;
use crate::telemetry::{Check, Health, Metrics, encode, pod_resources};

pub type Response = http::Response<Full<Bytes>>;

const TEXT: &str = "text/plain; charset=utf-8";
const EXPOSITION: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Which kind of port a request came to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Port {
    /// Anyone may call it, so it serves only probes and metrics that name no pod.
    Plain,
    /// The caller has passed the access check.
    Secure,
}

/// All that is needed to answer a request for health, metrics or the configuration.
pub struct Routes {
    pub health: Arc<Health>,
    pub metrics: Arc<Metrics>,
    pub snapshots: Arc<ArcSwap<State>>,
    pub config: Value,
    pub disabled_metrics: Vec<String>,
    /// Where to ask for `/report`. Only `shadow` has one.
    pub reports: Option<tokio::sync::mpsc::Sender<ReportRequest>>,
    /// `/metrics/resources` and `/report` are large, so one is built at a time.
    pub building: tokio::sync::Mutex<()>,
}

pub(super) fn reply(status: StatusCode, content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn verdict(probe: &str, mut checks: Vec<Check>, query: &str) -> Response {
    checks.retain(|check| query.split('&').all(|part| part.strip_prefix("exclude=") != Some(check.name)));
    let has_failed = checks.iter().any(|check| check.fault.is_some());
    if !has_failed && !query.split('&').any(|part| part.starts_with("verbose")) {
        return reply(StatusCode::OK, TEXT, "ok".into());
    }
    let lines = checks.iter().map(|Check { name, fault }| match fault {
        None => format!("[+]{name} ok\n"),
        Some(fault) => format!("[-]{name} failed: {fault}\n"),
    });
    let (status, outcome) =
        if has_failed { (StatusCode::INTERNAL_SERVER_ERROR, "failed") } else { (StatusCode::OK, "passed") };
    reply(status, TEXT, format!("{}{probe} check {outcome}\n", lines.collect::<String>()))
}

impl Routes {
    /// Plain HTTP has no authentication, so it serves nothing that names a pod.
    pub(super) async fn answer(&self, uri: &Uri, port: Port) -> Response {
        let is_secure = port == Port::Secure;
        let not_found = || reply(StatusCode::NOT_FOUND, TEXT, "404 page not found\n".into());
        let path = uri.path().trim_start_matches('/');
        match path.split_once('/').unwrap_or((path, "")) {
            (probe @ ("healthz" | "livez" | "readyz"), only) => {
                let mut checks =
                    if probe == "readyz" { self.health.readiness() } else { self.health.liveness() };
                checks.retain(|check| only.is_empty() || check.name == only);
                if checks.is_empty() {
                    not_found()
                } else {
                    verdict(probe, checks, uri.query().unwrap_or_default())
                }
            }
            ("metrics", "") => {
                let mut families = self.metrics.gather();
                families.retain(|family| self.disabled_metrics.iter().all(|name| name != family.name()));
                reply(StatusCode::OK, EXPOSITION, encode(&families))
            }
            ("metrics", "slis") if is_secure => reply(StatusCode::OK, EXPOSITION, self.slis()),
            ("metrics", "resources") if is_secure => {
                let _turn = self.building.lock().await;
                let snapshot = self.health.is_leading().then(|| self.snapshots.load_full());
                let text = tokio::task::spawn_blocking(move || pod_resources(&*snapshot?).ok()).await;
                reply(StatusCode::OK, EXPOSITION, text.ok().flatten().unwrap_or_default())
            }
            ("report", "") if is_secure => self
                .report()
                .await
                .map_or_else(not_found, |json| reply(StatusCode::OK, "application/json", json)),
            ("configz", "") if is_secure => {
                let mut config = self.config.clone();
                for extender in config["extenders"].as_array_mut().into_iter().flatten() {
                    extender
                        .pointer_mut("/tlsConfig/keyData")
                        .into_iter()
                        .for_each(|key| *key = json!("REDACTED"));
                }
                reply(StatusCode::OK, "application/json", json!({"componentconfig": config}).to_string())
            }
            _ => not_found(),
        }
    }

    async fn report(&self) -> Option<String> {
        let _turn = self.building.lock().await;
        let (request, answer) = tokio::sync::oneshot::channel();
        self.reports.as_ref()?.send(request).await.ok()?;
        let report = answer.await.ok()?;
        tokio::task::spawn_blocking(move || serde_json::to_string(&report).ok()).await.ok()?
    }

    fn slis(&self) -> String {
        let mut text = String::from(
            "# HELP kubernetes_healthcheck 1 while a check passes.\n# TYPE kubernetes_healthcheck gauge\n",
        );
        for (probe, checks) in [
            ("healthz", self.health.liveness()),
            ("livez", self.health.liveness()),
            ("readyz", self.health.readiness()),
        ] {
            for Check { name, fault } in checks {
                let _ = writeln!(
                    text,
                    "kubernetes_healthcheck{{name=\"{name}\",type=\"{probe}\"}} {}",
                    u8::from(fault.is_none())
                );
            }
        }
        text
    }
}
