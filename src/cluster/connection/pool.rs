//! Spreads requests over as few HTTP/2 connections as can carry them.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::client::legacy::{Client, Error};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::sync::Semaphore;

use super::dial::{Connector, Dialer};
use super::tls::Identity;

/// A quiet connection is pinged this often, and dropped if the answer takes as long again.
const PING_INTERVAL: Duration = Duration::from_secs(10);
/// The API server allows 100 requests at once on a connection.
const REQUESTS_PER_LANE: usize = 96;
const MAX_LANES: usize = 64;

/// One HTTP/2 connection, which is opened when it is first used.
///
/// hyper's client keeps a single connection to a server, and queues the requests that do not fit on it. A
/// hundred slow requests would then hold up all others, so each connection gets a client of its own.
struct Lane {
    client: Client<Connector, Full<Bytes>>,
    room: Semaphore,
}

/// Connections to one server, which all show the same client certificate.
pub(super) struct Pool {
    identity: Option<Identity>,
    lanes: [Lane; MAX_LANES],
}

impl Pool {
    pub fn new(dialer: &Dialer, identity: Option<Identity>) -> Self {
        let connector = dialer.connector(identity.as_ref());
        let mut builder = Client::builder(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http2_keep_alive_interval(PING_INTERVAL)
            .http2_keep_alive_timeout(PING_INTERVAL);
        let lanes = std::array::from_fn(|_| Lane {
            client: builder.build(connector.clone()),
            room: Semaphore::new(REQUESTS_PER_LANE),
        });
        Self { identity, lanes }
    }

    pub fn identity(&self) -> Option<&Identity> {
        self.identity.as_ref()
    }

    /// Uses the first lane that has room. If none has, the request queues on the first.
    pub async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Error> {
        for lane in &self.lanes {
            if let Ok(_place) = lane.room.try_acquire() {
                return lane.client.request(request).await;
            }
        }
        self.lanes[0].client.request(request).await
    }
}
