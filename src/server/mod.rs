//! Serves health and metrics, over plain HTTP or as kube-scheduler does over HTTPS.

mod access;
mod certificates;
mod listener;
mod routes;
mod tls;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

pub use access::{Access, AccessSettings};
pub use listener::listen;
pub use routes::Routes;
pub use tls::{Tls, TlsSettings};

const MAX_CONNECTIONS: usize = 256;
/// For the handshake, and for a request's headers.
const SLOW_CLIENT: Duration = Duration::from_secs(5);
/// Every connection is then asked to finish, so that no client can keep a place for ever.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(60);

pub struct Server {
    pub routes: Arc<Routes>,
    /// Absent for plain HTTP.
    pub secure: Option<(Tls, Access)>,
    pub max_streams: u32,
}

impl Server {
    pub async fn run(self, listener: TcpListener) {
        let server = Arc::new(self);
        let upkeep = async {
            if let Some((tls, access)) = &server.secure {
                tokio::join!(tls.follow_files(), access.follow_authorities());
            }
        };
        let accept = async {
            let (places, mut tasks) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), JoinSet::new());
            let mut oldest_first = std::collections::VecDeque::<tokio::task::AbortHandle>::new();
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                while tasks.try_join_next().is_some() {}
                oldest_first.retain(|task| !task.is_finished());
                // Idle clients must not be able to lock the kubelet's probe out.
                if places.available_permits() == 0 {
                    oldest_first.pop_front().inspect(|task| task.abort());
                }
                let (server, place) = (Arc::clone(&server), Arc::clone(&places).acquire_owned().await);
                oldest_first.push_back(tasks.spawn(async move {
                    let _place = place;
                    let Some((tls, _)) = &server.secure else {
                        return server.converse(stream, Arc::default()).await;
                    };
                    if let Ok(Ok(stream)) =
                        tokio::time::timeout(SLOW_CLIENT, tls.acceptor().accept(stream)).await
                    {
                        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().into();
                        server.converse(stream, chain).await;
                    }
                }));
            }
        };
        tokio::join!(upkeep, accept);
    }

    async fn converse(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        chain: Arc<[CertificateDer<'static>]>,
    ) {
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).header_read_timeout(SLOW_CLIENT);
        builder.http2().max_concurrent_streams(self.max_streams);
        let service = service_fn(move |request: http::Request<_>| {
            let (server, chain, (head, _)) = (Arc::clone(&self), Arc::clone(&chain), request.into_parts());
            async move {
                let refusal = match &server.secure {
                    Some((_, access)) => access.check(&head, &chain).await.err(),
                    None => None,
                };
                Ok::<_, Infallible>(match refusal {
                    Some(refusal) => refusal,
                    None => server.routes.answer(&head.uri, server.secure.is_some()).await,
                })
            }
        });
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        if tokio::time::timeout(CONNECTION_LIFETIME, &mut connection).await.is_err() {
            connection.as_mut().graceful_shutdown();
            // Whatever went wrong is the client's to report.
            let _ = tokio::time::timeout(CONNECTION_LIFETIME, connection).await;
        }
    }
}
