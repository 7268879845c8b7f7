//! Small HTTP servers that stand in for extenders, and a client for the scheduler's own endpoints.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use tokio::task::JoinHandle;

use super::client::RUNTIME;
use super::process::{finish, isolated};

pub struct Server {
    pub port: u16,
    task: JoinHandle<()>,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Serves HTTP/1.1 on loopback, over TLS if given the folder of a plane, whose certificate it borrows.
pub fn serve<B, F>(
    plane: Option<&Path>,
    handle: impl Fn(http::Request<Incoming>) -> F + Send + Sync + 'static,
) -> Server
where
    F: Future<Output = Result<http::Response<B>, std::io::Error>> + Send + 'static,
    B: hyper::body::Body<Data = Bytes, Error: Into<Box<dyn std::error::Error + Send + Sync>>>
        + Send
        + 'static,
{
    let tls = plane.map(|dir| {
        let (certificate, key) = (
            PemObject::from_pem_file(dir.join("server.crt")),
            PemObject::from_pem_file(dir.join("server.key")),
        );
        #[expect(deprecated, reason = "the one provider that is built in will do")]
        let config = rustls::ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.unwrap()], key.unwrap());
        tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()))
    });
    let (listener, handle) =
        (RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap(), Arc::new(handle));
    let port = listener.local_addr().unwrap().port();
    let task = RUNTIME.spawn(async move {
        let mut connections = tokio::task::JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            let (handle, tls, builder) =
                (Arc::clone(&handle), tls.clone(), hyper::server::conn::http1::Builder::new());
            let service = hyper::service::service_fn(move |request| handle(request));
            stream.set_nodelay(true).unwrap();
            connections.spawn(async move {
                match tls {
                    None => builder.serve_connection(TokioIo::new(stream), service).await.ok(),
                    Some(tls) => builder
                        .serve_connection(TokioIo::new(tls.accept(stream).await.ok()?), service)
                        .await
                        .ok(),
                }
            });
        }
    });
    Server { port, task }
}

/// `answer` gets the last part of the path and the body, and may block.
pub fn serve_json(
    plane: Option<&Path>,
    answer: impl Fn(&str, Value) -> Value + Send + Sync + 'static,
) -> Server {
    let answer = Arc::new(answer);
    serve::<http_body_util::combinators::BoxBody<Bytes, Infallible>, _>(plane, move |request| {
        let answer = Arc::clone(&answer);
        async move {
            let verb = request.uri().path().rsplit('/').next().unwrap().to_owned();
            let body =
                serde_json::from_slice(&request.collect().await.map_err(std::io::Error::other)?.to_bytes())?;
            let reply = tokio::task::spawn_blocking(move || answer(&verb, body)).await?;
            Ok(http::Response::builder()
                .header("content-type", "application/json")
                .body(Full::from(reply.to_string()).boxed())
                .unwrap())
        }
    })
}

/// The status and the body. The status is 0 if there was no answer.
pub fn curl(url: &str, flags: &[&str]) -> (u16, String) {
    let mut command = isolated("curl", Path::new("/nonexistent"));
    let output = finish(
        command
            .args(["--silent", "--insecure", "--max-time", "20", "--write-out", "\n%{http_code}", url])
            .args(flags),
    )
    .stdout;
    let (body, status) = output.rsplit_once('\n').unwrap();
    (status.parse().unwrap(), body.into())
}

/// The sum of the samples whose line starts so.
pub fn metric(exposition: &str, start: &str) -> f64 {
    exposition
        .lines()
        .filter(|line| line.starts_with(start))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}
