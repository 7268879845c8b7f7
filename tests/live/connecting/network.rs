//! A network of a test's own, and the proxies in it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

use crate::support::client::RUNTIME;
use crate::support::process::{binaries, finish, isolated, succeed};

const INSIDE: &str = "KUBE_BERTH_TEST_HAS_OWN_NETWORK";

/// Runs `body` in a new network namespace that has only loopback. Nothing there can reach another host or a name
/// server, and nothing outside can reach a wildcard listener.
///
/// A process with threads cannot enter a user namespace, so the test of this name is started again inside one.
pub fn in_own_network(test: &str, body: fn()) {
    let home = tempfile::tempdir().unwrap();
    if std::env::var_os(INSIDE).is_some() {
        succeed(
            isolated("ip", home.path())
                .env("PATH", "/usr/sbin:/sbin:/usr/bin")
                .args(["link", "set", "lo", "up"]),
        );
        return body();
    }
    let mut command = isolated("unshare", home.path());
    command.args(["--map-root-user", "--net"]).arg(std::env::current_exe().unwrap()).args(["--exact", test]);
    let inner = finish(command.env(INSIDE, "1").env("KUBE_BERTH_BINARIES", binaries("1.34.3")));
    assert!(inner.stdout.contains("ok. 1 passed"), "{}{}", inner.stdout, inner.stderr);
}

/// A proxy on loopback that speaks both HTTP and SOCKS5.
///
/// It alone knows names under `.test` and two addresses from the ranges for documentation, and takes them all to
/// mean 127.0.0.1. So a client that reaches one of those has used the proxy. It refuses every other host.
pub struct Proxy {
    pub port: u16,
    relay: Arc<Relay>,
    task: JoinHandle<()>,
}

struct Relay {
    /// The `user:password` that clients must give, if any.
    login: Option<&'static str>,
    downloaded: AtomicUsize,
}

trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

impl Proxy {
    pub fn start(login: Option<&'static str>, tls: Option<TlsAcceptor>) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let relay = Arc::new(Relay { login, downloaded: AtomicUsize::new(0) });
        let shared = Arc::clone(&relay);
        let task = RUNTIME.spawn(async move {
            let mut connections = tokio::task::JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (relay, tls) = (Arc::clone(&shared), tls.clone());
                connections.spawn(async move {
                    stream.set_nodelay(true)?;
                    match tls {
                        Some(tls) => relay.serve(tls.accept(stream).await?).await,
                        None => relay.serve(stream).await,
                    }
                });
            }
        });
        Self { port, relay, task }
    }

    /// The bytes that servers have sent through it since the last call.
    pub fn take_downloaded(&self) -> usize {
        self.relay.downloaded.swap(0, Ordering::Relaxed)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn dial(host: &str, port: u16) -> Option<TcpStream> {
    let host = host.trim_matches(['[', ']']).to_lowercase();
    if !(host.ends_with(".test") || host == "192.0.2.1" || host == "2001:db8::1") {
        return None;
    }
    let stream = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
    stream.set_nodelay(true).ok()?;
    Some(stream)
}

/// A SOCKS field: a length of one byte, and then that many bytes.
async fn read_field(client: &mut impl Stream) -> io::Result<String> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

async fn send(client: &mut impl Stream, bytes: &[u8]) -> io::Result<()> {
    client.write_all(bytes).await?;
    client.flush().await
}

impl Relay {
    async fn serve(&self, client: impl Stream) -> io::Result<()> {
        let mut client = BufReader::new(client);
        let is_socks = client.fill_buf().await?.first() == Some(&5);
        let server =
            if is_socks { self.open_socks(&mut client).await? } else { self.open_http(&mut client).await? };
        let Some(server) = server else { return client.shutdown().await };
        let (mut from_client, mut to_client) = tokio::io::split(client);
        let (mut from_server, mut to_server) = server.into_split();
        let download = async {
            let mut buffer = vec![0; 16 << 10];
            while let length @ 1.. = from_server.read(&mut buffer).await? {
                self.downloaded.fetch_add(length, Ordering::Relaxed);
                to_client.write_all(&buffer[..length]).await?;
                to_client.flush().await?;
            }
            Ok(())
        };
        tokio::select! {
            ended = download => ended,
            ended = tokio::io::copy(&mut from_client, &mut to_server) => ended.map(drop),
        }
    }

    async fn open_http(&self, client: &mut BufReader<impl Stream>) -> io::Result<Option<TcpStream>> {
        let mut head = String::new();
        while client.read_line(&mut head).await? > "\r\n".len() {}
        let target: http::Uri =
            head.split(' ').nth(1).unwrap_or_default().parse().map_err(io::Error::other)?;
        let has_header = |line: &str, value: &str| {
            line.to_lowercase().starts_with("proxy-authorization:") && line.ends_with(value)
        };
        let expected = self.login.map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)));
        if expected.is_some_and(|value| !head.lines().any(|line| has_header(line, &value))) {
            send(client, b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n").await?;
            return Ok(None);
        }
        let Some(mut server) = dial(target.host().unwrap_or_default(), target.port_u16().unwrap_or(80)).await
        else {
            send(client, b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n").await?;
            return Ok(None);
        };
        if head.starts_with("CONNECT ") {
            send(client, b"HTTP/1.1 200 OK\r\n\r\n").await?;
        } else {
            send(&mut server, head.as_bytes()).await?;
        }
        Ok(Some(server))
    }

    /// Follows RFC 1928, and RFC 1929 for the login.
    async fn open_socks(&self, client: &mut impl Stream) -> io::Result<Option<TcpStream>> {
        let _version = client.read_u8().await?;
        let offered_methods = read_field(client).await?;
        let method = if self.login.is_some() { 2 } else { 0 };
        if !offered_methods.as_bytes().contains(&method) {
            send(client, &[5, 0xff]).await?;
            return Ok(None);
        }
        send(client, &[5, method]).await?;
        if let Some(login) = self.login {
            let _version = client.read_u8().await?;
            let is_wrong = format!("{}:{}", read_field(client).await?, read_field(client).await?) != login;
            send(client, &[1, is_wrong.into()]).await?;
            if is_wrong {
                return Ok(None);
            }
        }
        let [_version, _command, _reserved, address_type] = client.read_u32().await?.to_be_bytes();
        let host = match address_type {
            1 => Ipv4Addr::from(client.read_u32().await?).to_string(),
            4 => Ipv6Addr::from(client.read_u128().await?).to_string(),
            _ => read_field(client).await?,
        };
        let server = dial(&host, client.read_u16().await?).await;
        send(client, &[5, server.is_none().into(), 0, 1, 0, 0, 0, 0, 0, 0]).await?;
        Ok(server)
    }
}
