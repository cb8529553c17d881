//! Which host a node advertises when it listens on a wildcard and was told none.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};

use anyhow::{Result, anyhow};

use super::address::Advertised;

/// Reserved for documentation, so that only a default route leads there.
const ELSEWHERE: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(203, 0, 113, 1)), IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1))];

/// `join` may hold the node's own address, which has `peer_port`.
pub fn choose(join: &[String], peer_port: u16, accepts_ipv6: bool) -> Result<Advertised> {
    let source = |target: SocketAddr| (accepts_ipv6 || target.is_ipv4()).then(|| source_for(target))?;
    let toward_peer = |peer: &String| {
        let (target, ip) = peer.to_socket_addrs().ok()?.find_map(|target| Some((target, source(target)?)))?;
        let is_own = target.port() == peer_port && (target.ip() == ip || target.ip().is_loopback());
        (!is_own).then(|| (ip.to_string(), format!("the address of the route to {peer}")))
    };
    let by_default_route = || {
        let ip = ELSEWHERE.into_iter().find_map(|ip| source((ip, peer_port).into()))?;
        Some((ip.to_string(), "the address of the default route".into()))
    };
    let host_name = || (rustix::system::uname().nodename().to_string_lossy().into(), "the host name".into());
    let (host, origin) =
        join.iter().find_map(toward_peer).or_else(by_default_route).unwrap_or_else(host_name);
    let chosen =
        host.parse().map_err(|_| anyhow!("others cannot connect to {host:?}: set --advertise HOST"))?;
    tracing::info!("advertising {host}, {origin}; --advertise sets another");
    Ok(chosen)
}

/// Connecting a UDP socket looks up the route, and sends nothing.
fn source_for(target: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(if target.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(target).ok()?;
    // A link-local address means nothing without the name of this machine's interface.
    let ip = socket.local_addr().ok()?.ip();
    (!matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())).then_some(ip)
}
