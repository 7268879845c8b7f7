//! Opens one connection to a server: TCP, through a proxy if there is one, and then TLS.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::{HeaderValue, Uri};
use hyper_rustls::{DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, ResolveServerName};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use rustls::ClientConfig;
use rustls::client::Resumption;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt, service_fn};

use super::address::{Address, Login, Scheme};
use super::socket::{Io, Peer, Stream};
use super::tls::{Identity, Trust};
use super::{Endpoint, variable};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Given a server's URI, opens a connection that is ready for HTTP.
pub(super) type Connector = BoxCloneSyncService<Uri, Stream, BoxError>;

/// Given a server's URI, opens a stream of bytes that leads to it.
type Path = BoxCloneSyncService<Uri, Stream, BoxError>;

/// The way to a server.
enum Route {
    Direct,
    /// An HTTP proxy opens a tunnel on `CONNECT`, and TLS runs through it.
    Tunnel {
        proxy: Uri,
        authorization: Option<HeaderValue>,
    },
    /// An HTTP proxy is sent each request whole. Go does this for a server without TLS, and proxies such as
    /// Squid refuse to tunnel to one.
    Forward {
        proxy: Uri,
        authorization: Option<HeaderValue>,
    },
    Socks {
        proxy: Uri,
        login: Option<Login>,
    },
}

impl Route {
    fn new(server: &Address, proxy: Option<&Address>) -> Result<Self> {
        let Some(address) = proxy else { return Ok(Self::Direct) };
        let proxy = address.to_uri()?;
        let authorization = address.login.as_ref().map(Login::basic_header).transpose()?;
        Ok(match (address.scheme, server.scheme) {
            (Scheme::Socks5, _) => Self::Socks { proxy, login: address.login.clone() },
            (_, Scheme::Https) => Self::Tunnel { proxy, authorization },
            _ => Self::Forward { proxy, authorization },
        })
    }
}

/// All that it takes to connect to one server, except the client's certificate, which can change.
pub(super) struct Dialer {
    route: Route,
    tls: ClientConfig,
    server_name: Arc<dyn ResolveServerName + Send + Sync>,
}

impl Dialer {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let mut hops = std::iter::once(&endpoint.address).chain(&endpoint.proxy);
        let mut tls = if hops.any(|hop| hop.scheme == Scheme::Https) {
            endpoint.trust.client_config()?
        } else {
            // No handshake will happen, so it must not matter that the system may have no authorities.
            Trust::Bundle(Vec::new()).client_config()?
        };
        // A resumed session would carry on under the certificate that first opened it.
        tls.resumption = Resumption::disabled();
        let server_name: Arc<dyn ResolveServerName + Send + Sync> = match &endpoint.server_name {
            Some(name) => Arc::new(FixedServerNameResolver::new(name.clone())),
            None => Arc::new(DefaultServerNameResolver::default()),
        };
        Ok(Self { route: Route::new(&endpoint.address, endpoint.proxy.as_ref())?, tls, server_name })
    }

    /// The `Proxy-Authorization` that each request must carry. It is `None` for a tunnel, where the server
    /// would be the one to read it.
    pub fn forwarding_authorization(&self) -> Option<HeaderValue> {
        match &self.route {
            Route::Forward { authorization, .. } => authorization.clone(),
            _ => None,
        }
    }

    pub fn connector(&self, identity: Option<&Identity>) -> Connector {
        let mut tls = self.tls.clone();
        if let Some(identity) = identity {
            tls.client_auth_cert_resolver = identity.resolver();
        }
        let path = self.path(tls.clone());
        // client-go reads the same variable.
        if variable("DISABLE_HTTP2").is_none() {
            tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        }
        Connector::new(self.secured(path, tls).map_response(Stream::for_http))
    }

    /// Go holds an `https` proxy to the same TLS settings as the server behind it, and so does this.
    fn path(&self, tls: ClientConfig) -> Path {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        match &self.route {
            Route::Direct => boxed(tcp, Peer::Server),
            Route::Tunnel { proxy, authorization } => {
                let mut tunnel = Tunnel::new(proxy.clone(), self.secured(tcp, tls));
                if let Some(authorization) = authorization {
                    tunnel = tunnel.with_auth(authorization.clone());
                }
                boxed(tunnel, Peer::Server)
            }
            Route::Forward { proxy, .. } => {
                let proxy = proxy.clone();
                boxed(self.secured(tcp, tls).map_request(move |_server: Uri| proxy.clone()), Peer::Proxy)
            }
            Route::Socks { proxy, login: None } => boxed(SocksV5::new(proxy.clone(), tcp), Peer::Server),
            Route::Socks { proxy, login: Some(login) } => {
                let anonymous = SocksV5::new(proxy.clone(), tcp);
                let named = anonymous.clone().with_auth(login.user.clone(), login.password.clone());
                // Go lets the proxy choose between a login and none. hyper-util offers only one at a time.
                let either = service_fn(move |server: Uri| {
                    let (named, anonymous) = (named.clone(), anonymous.clone());
                    async move {
                        match named.oneshot(server.clone()).await {
                            Ok(stream) => Ok(stream),
                            Err(refusal) => anonymous.oneshot(server).await.map_err(|_| refusal),
                        }
                    }
                });
                boxed(either, Peer::Server)
            }
        }
    }

    /// Adds TLS to the connections that `inner` opens for `https` URIs.
    fn secured<C>(&self, inner: C, tls: ClientConfig) -> HttpsConnector<C> {
        let refuses_plain_http = false;
        HttpsConnector::new(inner, tls, refuses_plain_http, Arc::clone(&self.server_name))
    }
}

fn boxed<C>(connector: C, peer: Peer) -> Path
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Io + 'static,
    C::Error: Into<BoxError>,
    C::Future: Send + 'static,
{
    Path::new(connector.map_response(move |io| Stream::to(peer, io)).map_err(Into::into))
}
