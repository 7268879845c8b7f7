//! Opens the listening socket.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Context;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

const BACKLOG: u32 = 1024;

/// Listens on an address. With `shares_port`, other processes may listen on the same port.
///
/// As in Go, both `0.0.0.0` and `::` mean every address of both families. The kubelet probes a pod at its own
/// address, so on an IPv6 cluster the default of `0.0.0.0` would otherwise fail every probe.
pub(crate) fn listen(address: SocketAddr, shares_port: bool) -> anyhow::Result<TcpListener> {
    let open = || {
        let (socket, local) = socket_for(address)?;
        socket.set_reuseaddr(true)?;
        socket.set_reuseport(shares_port)?;
        socket.bind(local)?;
        socket.listen(BACKLOG)
    };
    open().with_context(|| format!("cannot listen on {address}"))
}

/// A socket of the right family, and the address to bind it to.
fn socket_for(address: SocketAddr) -> io::Result<(TcpSocket, SocketAddr)> {
    if !address.ip().is_unspecified() {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        return Ok((socket, address));
    }
    match TcpSocket::new_v6() {
        Ok(socket) => {
            // The default comes from the system's `net.ipv6.bindv6only`.
            SockRef::from(&socket).set_only_v6(false)?;
            Ok((socket, (Ipv6Addr::UNSPECIFIED, address.port()).into()))
        }
        // The kernel was built or booted without IPv6.
        Err(_) => Ok((TcpSocket::new_v4()?, (Ipv4Addr::UNSPECIFIED, address.port()).into())),
    }
}
