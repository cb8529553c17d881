//! Puts distance between nodes that run on one machine, for `ringleader dev`, tests and benchmarks.
//!
//! Each site gets a delaying TCP proxy on loopback for every node of another site, and its nodes are told
//! to dial those. Links inside a site are direct. A proxy adds delay only: no loss, and no limit on the rate.

mod proxy;
mod timer;

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{oneshot, watch};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub name: String,
    /// To the home site. Traffic between two other sites takes the sum of theirs.
    pub round_trip: Duration,
}

impl Site {
    pub fn new(name: &str, round_trip: Duration) -> Self {
        Self { name: name.to_owned(), round_trip }
    }

    /// The zone of a voter. Any two zones are `round_trip` apart.
    pub fn zone(voter: usize, round_trip: Duration) -> Self {
        Self::new(&format!("zone{voter}"), round_trip / 2)
    }

    /// The site of a node that names none.
    pub fn home() -> Self {
        Self::new("default", Duration::ZERO)
    }
}

/// Where a site meets the others.
struct Gateway {
    round_trip: Duration,
    is_cut: watch::Sender<bool>,
    bytes_in: AtomicU64,
}

/// Dropping it ends the proxies.
pub struct Wan {
    gateways: BTreeMap<String, Arc<Gateway>>,
    /// By site, the proxy for each node of another.
    detours: BTreeMap<String, BTreeMap<SocketAddr, SocketAddr>>,
    _stop: oneshot::Sender<()>,
}

impl Wan {
    /// Takes the site and the peer address of every node.
    pub fn start(nodes: &[(Site, SocketAddr)]) -> io::Result<Self> {
        let gateway = |site: &Site| Gateway {
            round_trip: site.round_trip,
            is_cut: watch::Sender::new(false),
            bytes_in: 0.into(),
        };
        let gateways: BTreeMap<_, _> =
            nodes.iter().map(|(site, _)| (site.name.clone(), Arc::new(gateway(site)))).collect();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut detours = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (name, near) in &gateways {
            for (site, node) in nodes.iter().filter(|(site, _)| site.name != *name) {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
                detours.entry(name.clone()).or_default().insert(*node, listener.local_addr()?);
                listener.set_nonblocking(true)?;
                let _context = runtime.enter();
                tokio::spawn(proxy::serve(
                    listener.try_into()?,
                    *node,
                    near.clone(),
                    gateways[&site.name].clone(),
                ));
            }
        }
        let (_stop, stopped) = oneshot::channel();
        std::thread::Builder::new().name("wan".into()).spawn(move || runtime.block_on(stopped))?;
        Ok(Self { gateways, detours, _stop })
    }

    /// The arguments of `ringleader serve` that put a node into `site`.
    pub fn serve_args(&self, site: &str) -> Vec<String> {
        let detours = self
            .detours
            .get(site)
            .into_iter()
            .flatten()
            .map(|(node, proxy)| format!("--detour={node}={proxy}"));
        detours.chain([format!("--site={site}")]).collect()
    }

    /// Where `site` must connect to reach `node`.
    pub fn route(&self, site: &str, node: SocketAddr) -> SocketAddr {
        self.detours.get(site).and_then(|detours| detours.get(&node)).copied().unwrap_or(node)
    }

    /// While a site is cut off, its links to the others are silent. Panics if there is no such site.
    pub fn set_cut(&self, site: &str, is_cut: bool) {
        self.gateways[site].is_cut.send_replace(is_cut);
    }

    /// How much has arrived from other sites so far. Panics if there is no such site.
    pub fn bytes_into(&self, site: &str) -> u64 {
        self.gateways[site].bytes_in.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;
    use std::time::Instant;

    use super::*;

    #[test]
    fn bytes_are_delayed_counted_and_held_by_a_cut() -> io::Result<()> {
        let (far, round_trip) = (TcpListener::bind("127.0.0.1:0")?, Duration::from_millis(40));
        let near = TcpListener::bind("127.0.0.1:0")?;
        let wan = Wan::start(&[
            (Site::home(), near.local_addr()?),
            (Site::new("us", round_trip), far.local_addr()?),
        ])?;
        let mut dialer = TcpStream::connect(wan.route("default", far.local_addr()?))?;
        let (mut acceptor, start) = (far.accept()?.0, Instant::now());
        dialer.write_all(b"ping")?;
        acceptor.read_exact(&mut [0; 4])?;
        acceptor.write_all(b"!")?;
        dialer.read_exact(&mut [0])?;
        assert!(start.elapsed() >= round_trip);
        assert_eq!((wan.bytes_into("us"), wan.bytes_into("default")), (4, 1));

        wan.set_cut("us", true);
        dialer.write_all(b"held")?;
        drop(dialer);
        acceptor.set_read_timeout(Some(round_trip * 2))?;
        assert!(acceptor.read(&mut [0]).is_err());
        wan.set_cut("us", false);
        acceptor.set_read_timeout(None)?;
        assert_eq!(io::read_to_string(acceptor)?, "held");
        Ok(())
    }
}
