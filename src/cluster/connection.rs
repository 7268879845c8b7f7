//! Finds the cluster, and builds an HTTP stack for it. kube's own speaks only HTTP/1.1, leaves Nagle's
//! algorithm on, never notices a dead connection, and silently repeats POSTs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use tokio::sync::Semaphore;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, service_fn};

pub type Reply = Response<UnsyncBoxBody<Bytes, std::io::Error>>;
pub type Transport = BoxCloneSyncService<Request<Full<Bytes>>, Reply, BoxError>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(10);
/// The API server allows 100 streams on a connection, and hyper queues the rest rather than open another.
const REQUESTS_PER_CONNECTION: usize = 96;
const MAX_CONNECTIONS: usize = 64;

/// Where the address and credentials come from. They are read again when they stop working.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub server: Option<Uri>,
}

impl Source {
    /// As kubectl does: the named file, else `KUBECONFIG`, else `~/.kube/config`, else the pod's own account.
    pub async fn load(&self) -> Result<Config> {
        let has_default_file = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty())
            || std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.server) {
            (None, Some(server)) if self.context.is_none() => Config::new(server.clone()),
            (None, _) if !has_default_file && self.context.is_none() => Config::incluster()
                .ok()
                .context("no cluster found: there is no kubeconfig, and this is not a pod; pass --kubeconfig or set KUBECONFIG")?,
            (path, _) => {
                let name = path.as_ref().map_or("the default kubeconfig".into(), |path| path.display().to_string());
                let file = path.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(|error| match error {
                    // The parser's message quotes the file, which holds credentials.
                    kube::config::KubeconfigError::Parse(_) => anyhow::anyhow!("it is not a valid kubeconfig"),
                    other => anyhow::anyhow!("{other}"),
                });
                let file = file.with_context(|| format!("cannot read {name}"))?;
                let loaded = Config::from_custom_kubeconfig(file, &options).await;
                loaded.map_err(|error| anyhow::anyhow!("cannot use {name}: {error}"))?
            }
        };
        config.cluster_url = self.server.clone().unwrap_or(config.cluster_url);
        Ok(config)
    }
}

/// May run a credential plugin, and so may block.
pub fn transport(config: &Config) -> Result<Transport> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let name = config
        .tls_server_name
        .clone()
        .map(TryInto::try_into)
        .transpose()
        .context("tls-server-name is not a host name")?;
    let mut tls =
        HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = name {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    macro_rules! over {
        ($connector:expr) => {
            // client-go reads the same variable.
            match std::env::var_os("DISABLE_HTTP2").is_some_and(|value| !value.is_empty()) {
                true => stack(config, tls.enable_http1().wrap_connector($connector)),
                false => stack(config, tls.enable_all_versions().wrap_connector($connector)),
            }
        };
    }
    match config.proxy_url.as_ref().map(|proxy| (proxy.scheme_str(), proxy.clone())) {
        None => over!(tcp),
        Some((Some("http"), proxy)) => over!(Tunnel::new(proxy, tcp)),
        Some((Some("socks5" | "socks5h"), proxy)) => over!(SocksV5::new(proxy, tcp)),
        Some(_) => bail!("the proxy must be an http or socks5 URL"),
    }
}

fn stack(config: &Config, connector: impl Connect + Clone + Send + Sync + 'static) -> Result<Transport> {
    let mut builder = Client::builder(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_timeout(PING_INTERVAL);
    // Each connects only when those before it are full.
    let lanes: Arc<[_; MAX_CONNECTIONS]> = Arc::new(std::array::from_fn(|_| {
        (builder.build(connector.clone()), Semaphore::new(REQUESTS_PER_CONNECTION))
    }));
    let client = service_fn(move |request| {
        let lanes = Arc::clone(&lanes);
        async move {
            let free = lanes.iter().find_map(|(client, room)| Some((client, room.try_acquire().ok()?)));
            free.as_ref().map_or(&lanes[0].0, |(client, _)| client).request(request).await
        }
    });
    let layers = ServiceBuilder::new()
        .map_response(|reply: Response<Incoming>| {
            reply.map(|body| body.map_err(std::io::Error::other).boxed_unsync())
        })
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from);
    Ok(BoxCloneSyncService::new(layers.service(client)))
}
