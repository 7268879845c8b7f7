//! Requests to one server, each with a deadline and none repeated silently.

use std::io::Read;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use arc_swap::ArcSwap;
use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use serde_json::Value;
use tower::ServiceExt;

use super::clock;
use super::connection::{Endpoint, Found, Reply, Source, Transport, transport};
use super::protobuf::{self, Message};
use crate::config::{ClientConnection, Extender};
use crate::telemetry::Metrics;

const USER_AGENT: &str = concat!("kube-berth/", env!("CARGO_PKG_VERSION"));
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
/// A server that asks for a longer pause than this is tried again sooner.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);
/// However many requests fail, the settings are read again no more often than this.
const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);
/// A rate limit that is slower than one request in this time is raised to that.
const LONGEST_RATE_PERIOD: Duration = Duration::from_secs(3600);
/// kube-scheduler's default for `clientConnection.burst`.
const DEFAULT_BURST: NonZeroU32 = NonZeroU32::new(100).unwrap();
/// Enough for a page of 500 of the largest objects that etcd accepts.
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
    pub(crate) fn is_transient(&self) -> bool {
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

    pub(super) fn unreadable(error: impl std::fmt::Display) -> Self {
        Self::Transport(format!("the reply could not be read: {error}"))
    }
}

/// Stops a process from writing once its lease may have passed to another.
///
/// It holds a deadline, in microseconds on [`clock`], which each renewal of the lease moves on. So it closes by
/// itself, even if the process was frozen and has not yet noticed that it lost the lease. It starts closed.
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

/// Where a client's settings came from, so that it can read them again when they stop working.
#[derive(Clone)]
enum Origin {
    Cluster(Source),
    Extender(Box<Extender>),
}

impl Origin {
    /// Reads files, and so may block.
    fn load(&self) -> anyhow::Result<Transport> {
        transport(match self {
            Self::Cluster(source) => source.load()?.endpoint,
            Self::Extender(settings) => Endpoint::of_extender(settings)?,
        })
    }
}

/// A client for one API server or extender. Paths start at the server's address, and bodies are JSON.
///
/// A failed request is never sent again from here, since only the caller knows whether that is safe. After a 401
/// or a broken connection the client reads its settings again, so that the caller's next try can succeed.
pub struct Api {
    /// `None` if the transport was handed in ready made.
    origin: Option<Origin>,
    transport: ArcSwap<Transport>,
    last_reconnect: tokio::sync::Mutex<Instant>,
    /// The proxy's address, for error messages.
    proxy: Option<String>,
    asks_for_gzip: bool,
    /// Whether pods and nodes are listed and watched in protobuf, which yields only the fields that the model reads.
    pub reads_protobuf: bool,
    /// Such as `https://10.0.0.1:6443`. It holds no credentials, so it may be logged.
    pub(crate) server: String,
    /// The namespace of the kubeconfig's context, or of the pod.
    pub(crate) default_namespace: String,
    /// The time allowed for a reply to begin, and then again for its body.
    pub(crate) timeout: Duration,
    /// Where requests are counted and timed, if anywhere.
    pub(crate) metrics: Option<Arc<Metrics>>,
    /// The limit on requests a second, if there is one.
    pub(crate) limiter: Option<Arc<DefaultDirectRateLimiter>>,
    /// If there is one, everything but a GET is refused while it is closed.
    pub fence: Option<Arc<Fence>>,
}

/// The innermost error is the one that says what happened.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

fn gunzip(compressed: &[u8], limit: usize) -> std::io::Result<Bytes> {
    let mut plain = Vec::new();
    MultiGzDecoder::new(compressed).take(limit as u64 + 1).read_to_end(&mut plain)?;
    if plain.len() > limit {
        return Err(std::io::Error::other("it is too large"));
    }
    Ok(plain.into())
}

impl Api {
    /// A client for the scheduler. It checks the settings but contacts nobody, so a server or a credential
    /// plugin that is not ready yet only fails requests, which are tried again.
    pub async fn connect(source: &Source) -> anyhow::Result<Self> {
        Self::for_cluster(source.load()?)
    }

    /// A client for a command that lists the cluster once, often from far away. It asks for gzip, which the
    /// scheduler does not, since beside the API server compression only costs CPU. It cannot watch.
    pub(crate) async fn connect_to_read(source: &Source) -> anyhow::Result<Self> {
        let found = source.load()?;
        found.endpoint.log_in().await?;
        let asks_for_gzip = found.endpoint.allows_compression;
        Ok(Self { asks_for_gzip, ..Self::for_cluster(found)? })
    }

    fn for_cluster(found: Found) -> anyhow::Result<Self> {
        let api = Self::for_endpoint(found.endpoint, Origin::Cluster(found.source))?;
        Ok(Self { default_namespace: found.namespace, ..api })
    }

    /// A client whose paths are relative to the extender's `urlPrefix`.
    pub(super) fn for_extender(settings: &Extender) -> anyhow::Result<Self> {
        Self::for_endpoint(Endpoint::of_extender(settings)?, Origin::Extender(Box::new(settings.clone())))
    }

    fn for_endpoint(endpoint: Endpoint, origin: Origin) -> anyhow::Result<Self> {
        let server = endpoint.server();
        let proxy = endpoint.proxy();
        let transport =
            transport(endpoint).with_context(|| format!("cannot set up a client for {server}"))?;
        Ok(Self { origin: Some(origin), proxy, ..Self::over(transport, server) })
    }

    /// A client that sends its requests through `transport`. `server` is only the name to use in messages.
    pub fn over(transport: Transport, server: String) -> Self {
        Self {
            origin: None,
            transport: ArcSwap::from_pointee(transport),
            last_reconnect: Instant::now().into(),
            proxy: None,
            asks_for_gzip: false,
            reads_protobuf: false,
            server,
            default_namespace: String::new(),
            timeout: REQUEST_TIMEOUT,
            metrics: None,
            limiter: None,
            fence: None,
        }
    }

    /// The rate limit that the configuration asks for. There is none unless `qps` is positive.
    pub(crate) fn limiter_for(connection: &ClientConnection) -> Option<Arc<DefaultDirectRateLimiter>> {
        // The conversion fails for a rate of zero or less, whose period is infinite or negative.
        let period = Duration::try_from_secs_f32(connection.qps.recip()).ok()?;
        let burst = NonZeroU32::new(connection.burst.unsigned_abs()).unwrap_or(DEFAULT_BURST);
        let quota = Quota::with_period(period.min(LONGEST_RATE_PERIOD))?.allow_burst(burst);
        Some(Arc::new(RateLimiter::direct(quota)))
    }

    /// Reads the settings and credentials again, and leaves the old connections behind. If the files cannot be
    /// used just now, perhaps because they are half written, the old settings stay.
    pub(super) async fn reconnect(&self) {
        let Some(origin) = &self.origin else { return };
        // Many requests fail together, and one of them reconnects for all.
        let Ok(mut last) = self.last_reconnect.try_lock() else { return };
        if last.elapsed() <= RECONNECT_INTERVAL {
            return;
        }
        *last = Instant::now();
        let origin = origin.clone();
        if let Ok(Ok(fresh)) = tokio::task::spawn_blocking(move || origin.load()).await {
            self.transport.store(Arc::new(fresh));
        }
    }

    /// The error for a request or a reply that broke off on the way.
    pub(super) fn lost(&self, error: &(dyn std::error::Error + 'static)) -> ApiError {
        let route =
            self.proxy.as_ref().map(|proxy| format!(" through the proxy {proxy}")).unwrap_or_default();
        ApiError::Transport(format!("no answer from {}{route}: {}", self.server, root_cause(error)))
    }

    /// The server without its scheme, as metrics label it.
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

    /// Returns a successful reply with its body unread. Given a schema, it may ask for protobuf, and it gives the
    /// schema back if that is what came.
    pub(super) async fn open(
        &self,
        path: &str,
        schema: Option<Message>,
    ) -> Result<(Reply, Option<Message>), ApiError> {
        self.await_turn(&Method::GET).await;
        let schema = schema.filter(|_| self.reads_protobuf);
        let media_type = if schema.is_some() { protobuf::MEDIA_TYPE } else { "application/json" };
        let reply = self.request_as(Method::GET, path, media_type, Vec::new()).await?;
        let schema = schema.filter(|_| protobuf::is_used_by(&reply));
        Ok((reply, schema))
    }

    fn build(
        &self,
        method: &Method,
        path: &str,
        content_type: &'static str,
        body: Vec<u8>,
    ) -> http::Result<Request<Full<Bytes>>> {
        let accepted =
            if content_type == protobuf::MEDIA_TYPE { protobuf::ACCEPTED } else { "application/json" };
        let mut request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::USER_AGENT, HeaderValue::from_static(USER_AGENT))
            .header(header::ACCEPT, HeaderValue::from_static(accepted))
            .header(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        if self.asks_for_gzip {
            request = request.header(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        request.body(Full::from(body))
    }

    async fn request(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Reply, ApiError> {
        let content_type = if method == Method::PATCH {
            "application/strategic-merge-patch+json"
        } else {
            "application/json"
        };
        self.request_as(method, path, content_type, body).await
    }

    /// Sends one request, and turns any reply but a success into an error.
    async fn request_as(
        &self,
        method: Method,
        path: &str,
        content_type: &'static str,
        body: Vec<u8>,
    ) -> Result<Reply, ApiError> {
        let start = Instant::now();
        if method != Method::GET && self.fence.as_ref().is_some_and(|fence| !fence.is_open()) {
            return Err(ApiError::refusal("this process no longer holds the lease"));
        }
        let request = self
            .build(&method, path, content_type, body)
            .map_err(|error| ApiError::refusal(error.to_string()))?;
        let call = Transport::clone(&self.transport.load()).oneshot(request);
        let reply = tokio::time::timeout(self.timeout, call).await.unwrap_or_else(|late| Err(late.into()));
        if let Some(metrics) = &self.metrics {
            let status = reply.as_ref().map(Response::status);
            let code = status.as_ref().map_or("<error>", |status| status.as_str());
            metrics.observe_request(method.as_str(), self.host(), code, start.elapsed());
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

    /// The error for a reply whose status is not a success.
    async fn refused(&self, reply: Reply) -> ApiError {
        let status = reply.status();
        let seconds =
            reply.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let body = self.read(reply).await.unwrap_or_default();
        let body = protobuf::status_as_json(&body).map_or(body, Bytes::from);
        let parsed: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message = if let Some(message) = parsed["message"].as_str() {
            message.to_owned()
        } else if body.starts_with(b"Client sent an HTTP request to an HTTPS server") {
            // Go's servers say this, and an address without a scheme is the usual cause.
            format!("{} expects HTTPS: start its address with https://", self.host())
        } else {
            format!("the server answered {status}")
        };
        ApiError::Status {
            code: status.as_u16(),
            message,
            retry_after: Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_RETRY_AFTER),
        }
    }

    /// The whole body, which has a deadline of its own.
    async fn read(&self, reply: Reply) -> Result<Bytes, ApiError> {
        let is_gzip = reply.headers().get(header::CONTENT_ENCODING).is_some_and(|name| name == "gzip");
        let collecting = Limited::new(reply.into_body(), MAX_REPLY_BYTES).collect();
        let body = match tokio::time::timeout(self.timeout, collecting).await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) => return Err(self.lost(&*error)),
            Err(late) => return Err(self.lost(&late)),
        };
        if is_gzip && self.asks_for_gzip {
            return gunzip(&body, MAX_REPLY_BYTES).map_err(ApiError::unreadable);
        }
        Ok(body)
    }

    pub async fn get_bytes(&self, path: &str) -> Result<Bytes, ApiError> {
        self.get_page(path, None).await
    }

    /// The JSON of a page of a list. Given a schema, its items may have only the fields which that names.
    pub(super) async fn get_page(&self, path: &str, schema: Option<Message>) -> Result<Bytes, ApiError> {
        let (reply, schema) = self.open(path, schema).await?;
        let body = self.read(reply).await?;
        let Some(schema) = schema else { return Ok(body) };
        protobuf::list_as_json(schema, &body).map(Bytes::from).map_err(ApiError::unreadable)
    }

    pub async fn get(&self, path: &str) -> Result<Value, ApiError> {
        serde_json::from_slice(&self.get_bytes(path).await?).map_err(ApiError::unreadable)
    }

    /// Sends a body once the rate limit allows it, and returns that of the reply. A PATCH is a strategic merge.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: &(impl serde::Serialize + Sync),
    ) -> Result<Bytes, ApiError> {
        self.await_turn(&method).await;
        self.send_now(method, path, body).await
    }

    /// Like [`Self::send`], for a caller that has already been through [`Self::await_turn`].
    pub(super) async fn send_now(
        &self,
        method: Method,
        path: &str,
        body: &(impl serde::Serialize + Sync),
    ) -> Result<Bytes, ApiError> {
        let body = serde_json::to_vec(body).map_err(|error| ApiError::refusal(error.to_string()))?;
        self.read(self.request(method, path, body).await?).await
    }

    /// Sends a JSON merge patch. Custom resources accept no strategic one.
    pub async fn merge(&self, path: &str, patch: &Value) -> Result<(), ApiError> {
        self.await_turn(&Method::PATCH).await;
        let body = patch.to_string().into_bytes();
        self.read(self.request_as(Method::PATCH, path, "application/merge-patch+json", body).await?)
            .await
            .map(drop)
    }

    /// Like [`Self::send`], but parses the reply. Anything but a JSON object is an error, so callers can index it.
    pub async fn exchange(&self, method: Method, path: &str, body: &Value) -> Result<Value, ApiError> {
        serde_json::from_slice(&self.send(method, path, body).await?)
            .map(Value::Object)
            .map_err(ApiError::unreadable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compressed_reply_must_be_whole_and_within_the_limit() {
        let mut compressed = Vec::new();
        let mut encoder = flate2::read::GzEncoder::new(&[b'x'; 1000][..], flate2::Compression::fast());
        encoder.read_to_end(&mut compressed).unwrap();
        assert_eq!(gunzip(&compressed, 1000).unwrap(), &[b'x'; 1000][..]);
        assert!(gunzip(&compressed, 999).is_err());
        assert!(gunzip(&compressed[..compressed.len() - 4], 1000).is_err());
    }
}
