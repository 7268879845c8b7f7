//! Stands between the scheduler and the API server, and misbehaves on request.

use std::io::Error;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use hyper::body::Frame;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;

use crate::support::http::{Server, serve};
use crate::support::plane::Plane;

const DELAY: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Answers without passing the request on.
    Answer(u16),
    /// Answers with this body, without passing the request on.
    Body(&'static str),
    /// Opens a watch, and ends it with an ERROR event that has this code.
    ErrorEvent(u16),
    /// Opens a stream at once, and holds back each chunk.
    Lag,
    LoseReply,
    /// Fails at once, and passes the request on later.
    DeliverLate,
    Stall,
    /// Ends a stream halfway through its first chunk.
    Cut,
    /// Opens a stream and sends nothing.
    Silence,
    /// Turns each `{"garble":"me"}` in a stream into a list.
    Garble,
    /// Replaces some text in the reply with other text of the same length.
    Swap(&'static str, &'static str),
    /// Sends a request for one API group to a custom resource in another. Those take only plain merge patches.
    Redirect(&'static str, &'static str),
}

/// `choose` sees each request's path and query.
pub fn proxy(plane: &Plane, choose: impl Fn(&str) -> Option<Fault> + Send + Sync + 'static) -> Server {
    let kubeconfig =
        kube::config::Kubeconfig::read_from(plane.kubeconfig_via(plane.port, serde_json::json!({})));
    let connector = kube::Config::try_from(kubeconfig.unwrap()).unwrap().rustls_https_connector().unwrap();
    let (client, port) =
        (Client::builder(TokioExecutor::new()).build::<_, Full<Bytes>>(connector), plane.port);
    serve::<UnsyncBoxBody<Bytes, Error>, _>(Some(plane.dir.path()), move |request| {
        let (client, fault, (mut head, body)) =
            (client.clone(), choose(&request.uri().to_string()), request.into_parts());
        async move {
            if let Some(Fault::Redirect(from, to)) = fault {
                head.uri = head.uri.to_string().replacen(from, to, 1).parse().unwrap();
                head.headers.insert("content-type", "application/merge-patch+json".parse().unwrap());
            }
            if matches!(fault, Some(Fault::Garble | Fault::Swap(..))) {
                // These edit text, so the reply must be JSON.
                head.headers.remove("accept");
            }
            head.uri = format!("https://127.0.0.1:{port}{}", head.uri).parse().unwrap();
            let body = Full::new(body.collect().await.map_err(Error::other)?.to_bytes());
            let forward = async move {
                if matches!(fault, Some(Fault::DeliverLate | Fault::Stall)) {
                    tokio::time::sleep(DELAY).await;
                }
                client.request(http::Request::from_parts(head, body)).await.map_err(Error::other)
            };
            let reply = match fault {
                Some(Fault::Answer(code)) => {
                    return Ok(http::Response::builder()
                        .status(code)
                        .header("retry-after", "1")
                        .body(UnsyncBoxBody::default())
                        .unwrap());
                }
                Some(Fault::Body(body)) => {
                    return Ok(http::Response::new(Full::from(body).map_err(Error::other).boxed_unsync()));
                }
                Some(Fault::ErrorEvent(code)) => {
                    let status =
                        serde_json::json!({"kind": "Status", "code": code, "message": "from the proxy"});
                    let line = format!("{}\n", serde_json::json!({"type": "ERROR", "object": status}));
                    return Ok(http::Response::new(Full::from(line).map_err(Error::other).boxed_unsync()));
                }
                Some(Fault::DeliverLate) => {
                    return Err(Error::other(format!("{:?}", tokio::spawn(forward).id())));
                }
                Some(Fault::LoseReply) => return forward.await.and(Err(Error::other("lost"))),
                _ => forward.await?,
            };
            Ok(reply.map(|body| match fault {
                Some(Fault::Silence) => StreamBody::new(futures::stream::pending()).boxed_unsync(),
                Some(Fault::Lag) => {
                    let late = BodyStream::new(body).then(async |frame| {
                        tokio::time::sleep(DELAY).await;
                        frame.map_err(Error::other)
                    });
                    StreamBody::new(late).boxed_unsync()
                }
                Some(Fault::Cut) => {
                    let half = |data: Bytes| Frame::data(data.slice(..data.len() / 2));
                    let first = BodyStream::new(body)
                        .take(1)
                        .map(move |frame| Ok(half(frame.map_err(Error::other)?.into_data().unwrap())));
                    StreamBody::new(first).boxed_unsync()
                }
                Some(Fault::Garble) => {
                    let garble = |data: Bytes| {
                        String::from_utf8_lossy(&data).replace(r#"{"garble":"me"}"#, "[1]").into()
                    };
                    body.map_frame(move |frame| frame.map_data(garble)).map_err(Error::other).boxed_unsync()
                }
                Some(Fault::Swap(from, to)) => {
                    let swap = move |data: Bytes| String::from_utf8_lossy(&data).replace(from, to).into();
                    body.map_frame(move |frame| frame.map_data(swap)).map_err(Error::other).boxed_unsync()
                }
                _ => body.map_err(Error::other).boxed_unsync(),
            }))
        }
    })
}
