//! Requests to one server, each with a deadline and none repeated silently.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use arc_swap::ArcSwap;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use tower::ServiceExt;

use super::clock;
use super::connection::{Reply, Source, Transport, transport};
use crate::config::{ClientConnection, Extender};
use crate::telemetry::Metrics;

const USER_AGENT: &str = concat!("kube-berth/", env!("CARGO_PKG_VERSION"));
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);
const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);
/// A page of 500 of the largest objects that etcd accepts.
const MAX_REPLY_BYTES: usize = 800 << 20;

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ApiError {
    /// The server answered with an error.
    #[error("{}", if *code == 401 { "the server refused the credentials (401 Unauthorized)" } else { message })]
    Status { code: u16, message: String, retry_after: Duration },
    /// The request may or may not have arrived.
    #[error("{0}")]
    Transport(String),
    /// The request was called off before it was sent, or an extender turned it down. It certainly had no effect.
    #[error("{0}")]
    Refusal(String),
}

impl ApiError {
    /// The HTTP status, if the server answered with one.
    pub fn code(&self) -> Option<u16> {
        if let Self::Status { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Status { code, .. } => matches!(code, 401 | 429 | 500..),
            Self::Transport(_) => true,
            Self::Refusal(_) => false,
        }
    }

    /// Whether a write may have happened, or may yet happen, in spite of the error.
    pub(super) fn leaves_doubt(&self) -> bool {
        match self {
            // Admission comes before the write, although its failure is a 500.
            Self::Status { code, message, .. } => *code >= 500 && !message.contains("failed calling webhook"),
            Self::Transport(_) => true,
            Self::Refusal(_) => false,
        }
    }

    pub(super) fn retry_after(&self) -> Duration {
        if let Self::Status { retry_after, .. } = self { *retry_after } else { Duration::ZERO }
    }

    pub(super) fn refusal(message: impl Into<String>) -> Self {
        Self::Refusal(message.into())
    }

    pub(super) fn unreadable(error: serde_json::Error) -> Self {
        Self::Transport(format!("the reply could not be read: {error}"))
    }
}

/// The time until which this process may write, in microseconds on [`clock`].
#[derive(Default)]
pub struct Fence(AtomicU64);

impl Fence {
    pub fn open_until(&self, deadline: Duration) {
        self.0.store(deadline.as_micros().try_into().unwrap_or(u64::MAX), Ordering::Release);
    }

    pub fn is_open(&self) -> bool {
        clock().as_micros() < self.0.load(Ordering::Acquire).into()
    }
}

pub struct Api {
    /// `None` for a server whose settings cannot change.
    source: Option<Source>,
    transport: ArcSwap<Transport>,
    last_reconnect: tokio::sync::Mutex<Instant>,
    pub server: String,
    pub default_namespace: String,
    pub timeout: Duration,
    pub metrics: Option<Arc<Metrics>>,
    pub limiter: Option<Arc<DefaultDirectRateLimiter>>,
    pub fence: Option<Arc<Fence>>,
}

/// The innermost error is the one that says what happened.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

impl Api {
    pub async fn connect(source: &Source) -> anyhow::Result<Self> {
        Ok(Self { source: Some(source.clone()), ..Self::from_config(&source.load().await?)? })
    }

    /// A client whose paths are relative to the extender's `urlPrefix`.
    pub(super) fn for_extender(settings: &Extender) -> anyhow::Result<Self> {
        let mut config = kube::Config::new(
            settings.url_prefix.trim_end_matches('/').parse().context("urlPrefix is not a URL")?,
        );
        let tls = settings.tls_config.clone().unwrap_or_default();
        let authority = match (&tls.ca_data, &tls.ca_file) {
            (Some(data), _) => Some(BASE64_STANDARD.decode(data).context("tlsConfig.caData is not base64")?),
            (_, Some(path)) => Some(std::fs::read(path).with_context(|| format!("cannot read {path}"))?),
            _ => None,
        };
        config.accept_invalid_certs = tls.insecure || (settings.enable_https && authority.is_none());
        let roots = authority
            .map(|pem| CertificateDer::pem_slice_iter(&pem).map(|der| der.map(|der| der.to_vec())).collect());
        config.root_cert = roots.transpose().context("the CA in tlsConfig is not PEM")?;
        if config.accept_invalid_certs || config.cluster_url.scheme_str() != Some("https") {
            // The system's roots would go unused, and an image may have none.
            config.root_cert.get_or_insert_default();
        }
        config.tls_server_name = tls.server_name;
        let identity = &mut config.auth_info;
        (identity.client_certificate, identity.client_certificate_data) = (tls.cert_file, tls.cert_data);
        (identity.client_key, identity.client_key_data) = (tls.key_file, tls.key_data.map(Into::into));
        Self::from_config(&config)
    }

    fn from_config(config: &kube::Config) -> anyhow::Result<Self> {
        let url = &config.cluster_url;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let server =
            format!("{}://{}{port}", url.scheme_str().unwrap_or("https"), url.host().unwrap_or_default());
        let transport = transport(config).with_context(|| format!("cannot set up a client for {server}"))?;
        Ok(Self { default_namespace: config.default_namespace.clone(), ..Self::over(transport, server) })
    }

    pub fn over(transport: Transport, server: String) -> Self {
        Self {
            source: None,
            transport: ArcSwap::from_pointee(transport),
            last_reconnect: Instant::now().into(),
            server,
            default_namespace: String::new(),
            timeout: REQUEST_TIMEOUT,
            metrics: None,
            limiter: None,
            fence: None,
        }
    }

    pub fn limiter_for(connection: &ClientConnection) -> Option<Arc<DefaultDirectRateLimiter>> {
        let period = Duration::try_from_secs_f32(connection.qps.recip()).ok()?.min(Duration::from_secs(3600));
        let burst = NonZeroU32::new(connection.burst.unsigned_abs()).or(NonZeroU32::new(100))?;
        Some(Arc::new(RateLimiter::direct(Quota::with_period(period)?.allow_burst(burst))))
    }

    /// Reads the credentials again and drops the pooled connections.
    pub(super) async fn reconnect(&self) {
        let (Some(source), Ok(mut last)) = (&self.source, self.last_reconnect.try_lock()) else { return };
        if last.elapsed() > RECONNECT_INTERVAL {
            *last = Instant::now();
            let Ok(config) = source.load().await else { return };
            if let Ok(Ok(fresh)) = tokio::task::spawn_blocking(move || transport(&config)).await {
                self.transport.store(Arc::new(fresh));
            }
        }
    }

    pub(super) fn lost(&self, error: &(dyn std::error::Error + 'static)) -> ApiError {
        ApiError::Transport(format!("no answer from {}: {}", self.server, root_cause(error)))
    }

    fn host(&self) -> &str {
        self.server.rsplit('/').next().unwrap_or_default()
    }

    /// Waits until the rate limit allows one more request.
    pub(super) async fn await_turn(&self, method: &Method) {
        let Some(limiter) = &self.limiter else { return };
        let start = Instant::now();
        limiter.until_ready().await;
        if let Some(metrics) = &self.metrics {
            let waits = metrics.rate_limiter_duration.with_label_values(&[method.as_str(), self.host()]);
            waits.observe(start.elapsed().as_secs_f64());
        }
    }

    /// Returns a successful reply with its body unread.
    pub(super) async fn open(&self, path: &str) -> Result<Reply, ApiError> {
        self.await_turn(&Method::GET).await;
        self.request(Method::GET, path, Vec::new()).await
    }

    async fn request(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Reply, ApiError> {
        let start = Instant::now();
        let content_type = if method == Method::PATCH {
            "application/strategic-merge-patch+json"
        } else {
            "application/json"
        };
        if method != Method::GET && self.fence.as_ref().is_some_and(|fence| !fence.is_open()) {
            return Err(ApiError::refusal("this process no longer holds the lease"));
        }
        let request = Request::builder()
            .method(method.clone())
            .uri(path)
            .header(header::USER_AGENT, HeaderValue::from_static(USER_AGENT))
            .header(header::ACCEPT, HeaderValue::from_static("application/json"))
            .header(header::CONTENT_TYPE, HeaderValue::from_static(content_type))
            .body(Full::from(body))
            .map_err(|error| ApiError::refusal(error.to_string()))?;
        let call = Transport::clone(&self.transport.load()).oneshot(request);
        let reply = tokio::time::timeout(self.timeout, call).await.unwrap_or_else(|late| Err(late.into()));
        if let Some(metrics) = &self.metrics {
            let status = reply.as_ref().map(Response::status).ok();
            metrics.observe_request(
                method.as_str(),
                self.host(),
                status.as_ref().map_or("<error>", |s| s.as_str()),
                start.elapsed(),
            );
        }
        let error = match reply {
            Ok(reply) if reply.status().is_success() => return Ok(reply),
            Ok(reply) => self.refused(reply).await,
            Err(error) => self.lost(&*error),
        };
        if matches!(error.code(), None | Some(401)) {
            self.reconnect().await;
        }
        Err(error)
    }

    async fn refused(&self, reply: Reply) -> ApiError {
        let status = reply.status();
        let seconds =
            reply.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let body: Value =
            serde_json::from_slice(&self.read(reply).await.unwrap_or_default()).unwrap_or_default();
        let message =
            body["message"].as_str().map_or_else(|| format!("the server answered {status}"), str::to_owned);
        ApiError::Status {
            code: status.as_u16(),
            message,
            retry_after: Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_RETRY_AFTER),
        }
    }

    async fn read(&self, reply: Reply) -> Result<Bytes, ApiError> {
        let body =
            tokio::time::timeout(self.timeout, Limited::new(reply.into_body(), MAX_REPLY_BYTES).collect())
                .await;
        Ok(body.map_err(|late| self.lost(&late))?.map_err(|error| self.lost(&*error))?.to_bytes())
    }

    pub async fn get_bytes(&self, path: &str) -> Result<Bytes, ApiError> {
        self.read(self.open(path).await?).await
    }

    pub async fn get(&self, path: &str) -> Result<Value, ApiError> {
        serde_json::from_slice(&self.get_bytes(path).await?).map_err(ApiError::unreadable)
    }

    /// A PATCH is a strategic merge.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: &(impl serde::Serialize + Sync),
    ) -> Result<Bytes, ApiError> {
        self.await_turn(&method).await;
        self.send_now(method, path, body).await
    }

    /// For a caller that has awaited its turn.
    pub(super) async fn send_now(
        &self,
        method: Method,
        path: &str,
        body: &(impl serde::Serialize + Sync),
    ) -> Result<Bytes, ApiError> {
        let body = serde_json::to_vec(body).map_err(|error| ApiError::refusal(error.to_string()))?;
        self.read(self.request(method, path, body).await?).await
    }

    /// Like `send`, for a reply that will be read. It is always a JSON object.
    pub async fn exchange(&self, method: Method, path: &str, body: &Value) -> Result<Value, ApiError> {
        serde_json::from_slice(&self.send(method, path, body).await?)
            .map(Value::Object)
            .map_err(ApiError::unreadable)
    }
}
