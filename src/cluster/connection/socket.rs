//! An open connection, of one type whichever way it goes, and set up to make few system calls.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;
use tokio::io::BufReader;

/// rustls asks for only 4 KiB at a time, which would be several system calls for one large pod.
const READ_BUFFER_BYTES: usize = 64 << 10;

/// Who reads the requests that are written to a stream. hyper sends a proxy the whole URL, and a server only
/// the path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Peer {
    Server,
    Proxy,
}

pub(super) trait Io: Read + Write + Send + Unpin {}

impl<T: Read + Write + Send + Unpin> Io for T {}

/// An open stream of bytes.
///
/// It does not say that it can write several slices at once. If it did, HTTP/2 would flush after every body of over
/// 256 bytes, such as an Event's. As it is, it gathers all the requests that are ready into one write.
pub(super) struct Stream {
    io: Box<dyn Io>,
    is_proxied: bool,
    is_http2: bool,
}

impl Stream {
    /// The stream beneath TLS.
    pub fn to(peer: Peer, io: impl Io + 'static) -> Self {
        let buffered = TokioIo::new(BufReader::with_capacity(READ_BUFFER_BYTES, TokioIo::new(io)));
        Self { io: Box::new(buffered), is_proxied: peer == Peer::Proxy, is_http2: false }
    }

    /// The stream above TLS.
    pub fn for_http(io: impl Io + Connection + 'static) -> Self {
        let facts = io.connected();
        Self { io: Box::new(io), is_proxied: facts.is_proxied(), is_http2: facts.is_negotiated_h2() }
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        let facts = Connected::new().proxy(self.is_proxied);
        if self.is_http2 { facts.negotiated_h2() } else { facts }
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
