//! Listening sockets.

use std::io;
use std::net::{SocketAddr, TcpListener};

use anyhow::{Result, anyhow};
use socket2::{Domain, Socket, Type};

/// Room for a crowd of clients that connect at once. The kernel may cap it.
const BACKLOG: i32 = 4096;

/// A non-blocking listener. An error tells the operator to change `flag`.
pub fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    listen(address).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => {
            anyhow!(
                "{address} is already in use: stop what listens there, or choose another port with {flag}"
            )
        }
        _ => anyhow!("cannot listen on {address}: {error}: check {flag}"),
    })
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
