//! Listening sockets.

use std::io;
use std::net::{SocketAddr, TcpListener};

use anyhow::{Result, anyhow};
use socket2::{Domain, SockRef, Socket, Type};
use transport::RdmaSettings;

/// Room for a crowd of clients that connect at once. The kernel may cap it.
const BACKLOG: i32 = 4096;
const SMALL_BUFFER_BYTES: u32 = 64 << 10;

/// A non-blocking listener. An error tells the operator to change `flag`.
pub fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    listen(address).map_err(|error| explain(&error, address, flag))
}

/// The kernel would let each connection's buffers grow to megabytes, and they count against a memory limit.
pub fn keep_buffers_small(listener: &TcpListener) -> io::Result<()> {
    let socket = SockRef::from(listener);
    socket.set_recv_buffer_size(SMALL_BUFFER_BYTES as usize)?;
    socket.set_tcp_notsent_lowat(SMALL_BUFFER_BYTES)
}

/// An address that is not on an RDMA device serves TCP alone: hosts and peers may be on different networks.
pub fn bind_nvme(address: SocketAddr, rdma: Option<&RdmaSettings>) -> Result<nvme::Listeners> {
    const FLAG: &str = "--nvme-listen";
    let tcp = bind(address, FLAG)?;
    let rdma = match rdma.map(|settings| listen_for_rdma(address, settings)).transpose() {
        Ok(rdma) => rdma,
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(explain(&error, address, FLAG)),
        Err(error) => {
            tracing::warn!("serving volumes over TCP only, as {FLAG} is not on an RDMA device: {error}");
            None
        }
    };
    Ok(nvme::Listeners { tcp, rdma })
}

fn listen_for_rdma(address: SocketAddr, settings: &RdmaSettings) -> io::Result<verbs::Listener> {
    // The kernel takes a loopback address for a wildcard, and would let in the whole fabric.
    if address.ip().to_canonical().is_loopback() {
        return Err(io::Error::other(format!("{address} is a loopback address")));
    }
    verbs::Listener::bind(address, settings.type_of_service)
}

fn explain(error: &io::Error, address: SocketAddr, flag: &str) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::AddrInUse => {
            anyhow!(
                "{address} is already in use: stop what listens there, or choose another port with {flag}"
            )
        }
        _ => anyhow!("cannot listen on {address}: {error}: check {flag}"),
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
