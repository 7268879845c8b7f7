//! Reaches an API server or an extender by client-go's rules, so that whatever works for kubectl or
//! kube-scheduler works here.
//!
//! Settings become a connection in three steps:
//!
//! 1. A [`Source`] says where to look: in [`kubeconfig`] files, at `--master`, or in the pod's own account.
//! 2. Loading it gives an [`Endpoint`]: an [`address`], the [`proxy`] that leads there, whom to trust
//!    ([`tls`]), and the [`credentials`] to show, which a [`plugin`] may supply.
//! 3. [`transport`] turns the endpoint into a service that sends requests over a [`pool`] of connections,
//!    each opened by [`dial`].
//!
//! kube's own client is not used. It speaks only HTTP/1.1, leaves Nagle's algorithm on, never notices a dead
//! connection, and silently repeats POSTs.

mod address;
mod credentials;
mod dial;
mod endpoint;
mod kubeconfig;
mod plugin;
mod pool;
mod proxy;
mod socket;
mod source;
mod tls;

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, service_fn};

pub(super) use endpoint::Endpoint;
pub(super) use source::Found;
pub use source::Source;
pub(crate) use tls::{Identity, crypto_provider};

use dial::Dialer;
use pool::Pool;

/// A server's answer, whose body has yet to be read.
pub type Reply = Response<UnsyncBoxBody<Bytes, std::io::Error>>;

/// Sends a request whose URI is only a path and a query. Tests put a model of the API server in its place.
pub type Transport = BoxCloneSyncService<Request<Full<Bytes>>, Reply, BoxError>;

/// Builds the service for an endpoint. Nothing is dialled, and no plugin runs, until the first request.
pub(super) fn transport(endpoint: Endpoint) -> Result<Transport> {
    let impersonation = endpoint.impersonation.clone();
    let client = Arc::new(Client { dialer: Dialer::new(&endpoint)?, endpoint, pool: Mutex::default() });
    let service = service_fn(move |request| {
        let client = Arc::clone(&client);
        async move { client.send(request).await }
    });
    Ok(BoxCloneSyncService::new(impersonation.layer(service)))
}

/// What all requests through one [`Transport`] share.
struct Client {
    endpoint: Endpoint,
    dialer: Dialer,
    /// Empty until the first request.
    pool: Mutex<Option<Arc<Pool>>>,
}

impl Client {
    async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Reply, BoxError> {
        let Endpoint { address, credentials, identity, .. } = &self.endpoint;
        let credential = credentials.current().await?;
        *request.uri_mut() = format!("{}{}{}", address.origin(), address.path, request.uri()).parse()?;
        if let Some(value) = &credential.authorization {
            request.headers_mut().insert(header::AUTHORIZATION, value.clone());
        }
        if let Some(value) = self.dialer.forwarding_authorization() {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, value);
        }
        let reply = self.pool_for(credential.identity.as_ref().or(identity.as_ref())).send(request).await?;
        if reply.status() == StatusCode::UNAUTHORIZED {
            credentials.refused(&credential);
        }
        Ok(reply.map(|body| body.map_err(std::io::Error::other).boxed_unsync()))
    }

    /// A certificate is shown only when a connection opens. So when a plugin issues a new one, the old
    /// connections are left to finish their requests, and a new pool takes over.
    fn pool_for(&self, identity: Option<&Identity>) -> Arc<Pool> {
        let mut current = self.pool.lock().unwrap_or_else(PoisonError::into_inner);
        match &*current {
            Some(pool) if pool.identity() == identity => Arc::clone(pool),
            _ => Arc::clone(current.insert(Arc::new(Pool::new(&self.dialer, identity.cloned())))),
        }
    }
}

/// The value of an environment variable. Go treats an empty one as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
