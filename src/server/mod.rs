//! Serves health and metrics, over plain HTTP or as kube-scheduler does over HTTPS.
//!
//! [`listener`] opens a port, and a [`Server`] accepts its connections. On the secure port each goes through
//! [`tls`], and each request through [`access`], before [`routes`] answers it.

mod access;
mod authorities;
mod certificates;
mod listener;
mod reviews;
mod routes;
mod tls;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

pub(crate) use access::{Access, AccessSettings};
pub(crate) use listener::listen;
pub(crate) use routes::Routes;
pub(crate) use tls::{KeyPairFiles, Tls, TlsSettings};

use routes::{Port, Response};

const MAX_CONNECTIONS: usize = 256;
/// How long a client may take over the handshake, and over the headers of a request.
const SLOW_CLIENT: Duration = Duration::from_secs(5);
/// A connection of this age is asked to finish, and is closed if it takes as long again. So no client can keep
/// a place for ever.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(60);
/// Accepting fails when the process is out of file descriptors, and trying again at once would only spin.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Answers on one port.
pub(crate) struct Server {
    pub routes: Arc<Routes>,
    /// The certificate to present and the check on callers. It is `None` for plain HTTP.
    pub secure: Option<(Tls, Access)>,
    /// How many requests one HTTP/2 connection may have under way.
    pub max_streams: u32,
}

impl Server {
    /// Serves for as long as the process runs.
    pub async fn run(self, listener: TcpListener) {
        let server = Arc::new(self);
        let follow_changes = async {
            if let Some((tls, access)) = &server.secure {
                tokio::join!(tls.follow_files(), access.follow_authorities());
            }
        };
        tokio::join!(follow_changes, server.accept_all(listener));
    }

    async fn accept_all(self: &Arc<Self>, listener: TcpListener) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let mut tasks = JoinSet::new();
        let mut oldest_first = VecDeque::<AbortHandle>::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            };
            while tasks.try_join_next().is_some() {}
            oldest_first.retain(|task| !task.is_finished());
            // When every place is taken the oldest connection makes way, so that idle clients cannot lock out
            // the kubelet's probes.
            if places.available_permits() == 0
                && let Some(oldest) = oldest_first.pop_front()
            {
                oldest.abort();
            }
            let place = Arc::clone(&places).acquire_owned().await;
            let server = Arc::clone(self);
            oldest_first.push_back(tasks.spawn(async move {
                server.serve_connection(stream).await;
                drop(place);
            }));
        }
    }

    async fn serve_connection(self: Arc<Self>, stream: TcpStream) {
        let Some((tls, _)) = &self.secure else {
            return self.serve_requests(stream, Arc::default()).await;
        };
        if let Ok(Ok(stream)) = timeout(SLOW_CLIENT, tls.acceptor().accept(stream)).await {
            let (_, session) = stream.get_ref();
            let chain = session.peer_certificates().unwrap_or_default().into();
            self.serve_requests(stream, chain).await;
        }
    }

    /// `chain` holds the certificates that the client showed, which nothing has verified yet.
    async fn serve_requests(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        chain: Arc<[CertificateDer<'static>]>,
    ) {
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).header_read_timeout(SLOW_CLIENT);
        builder.http2().max_concurrent_streams(self.max_streams);
        let service = service_fn(move |request: http::Request<_>| {
            let server = Arc::clone(&self);
            let chain = Arc::clone(&chain);
            let (head, _body) = request.into_parts();
            async move { Ok::<_, Infallible>(server.answer(&head, &chain).await) }
        });
        // A connection that breaks is the client's to report, so its result is not looked at.
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        if timeout(CONNECTION_LIFETIME, &mut connection).await.is_err() {
            connection.as_mut().graceful_shutdown();
            let _ = timeout(CONNECTION_LIFETIME, connection).await;
        }
    }

    async fn answer(&self, request: &Parts, chain: &[CertificateDer<'_>]) -> Response {
        let Some((_, access)) = &self.secure else {
            return self.routes.answer(&request.uri, Port::Plain).await;
        };
        match access.check(request, chain).await {
            Ok(()) => self.routes.answer(&request.uri, Port::Secure).await,
            Err(refusal) => refusal,
        }
    }
}
