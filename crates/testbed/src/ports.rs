//! Free loopback ports that no parallel test takes, even while their node is down.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Keeps the four ranges apart, and below the ports that outgoing connections get.
const CLIENT_PORTS: Range<u16> = 14_000..16_000;
const HTTP_OFFSET: u16 = 2000;
const NVME_OFFSET: u16 = 4000;
const PEER_OFFSET: u16 = 10_000;

/// The ports P, P+2000, P+4000 and P+10000 of one node, reserved until dropped.
pub struct Ports {
    port: u16,
    /// UDP port P is a lock that all processes see, and that ends with its owner.
    _lock: UdpSocket,
}

impl Ports {
    pub fn reserve() -> Result<Self> {
        Ok(Self::reserve_consecutive(1)?.remove(0))
    }

    /// Ports for `count` nodes at P, P+1, ..., as `ringleader dev` uses them.
    pub fn reserve_consecutive(count: u16) -> Result<Vec<Self>> {
        let attempt = |_| {
            let first = fastrand::u16(CLIENT_PORTS.start..CLIENT_PORTS.end - count);
            (first..first + count).map(Self::try_reserve).collect()
        };
        (0..1000).find_map(attempt).context("no free loopback ports")
    }

    fn try_reserve(port: u16) -> Option<Self> {
        let ports = Self { port, _lock: UdpSocket::bind(loopback(port)).ok()? };
        let addrs = [ports.client(), ports.http(), ports.nvme(), ports.peer()];
        addrs.iter().all(|addr| TcpListener::bind(addr).is_ok()).then_some(ports)
    }

    pub fn client(&self) -> SocketAddr {
        loopback(self.port)
    }

    pub fn http(&self) -> SocketAddr {
        loopback(self.port + HTTP_OFFSET)
    }

    pub fn nvme(&self) -> SocketAddr {
        loopback(self.port + NVME_OFFSET)
    }

    pub fn peer(&self) -> SocketAddr {
        loopback(self.port + PEER_OFFSET)
    }
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reserved_ports_are_bindable_and_not_given_out_twice() {
        let ports = Ports::reserve_consecutive(3).unwrap();
        assert_eq!(ports[2].port, ports[0].port + 2);
        assert!(Ports::try_reserve(ports[1].port).is_none());
        assert!(TcpListener::bind(ports[1].peer()).is_ok());
    }
}
