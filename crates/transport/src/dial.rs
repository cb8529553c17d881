//! Keeps the node at one address linked.
//!
//! Nothing that an address answered is taken to last: a name may be stale, and a port may be forwarded elsewhere.
//! So every address is dialed again from time to time, whatever came of it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use framing::Lane;
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use crate::answers::Answer;
use crate::handshake::{Failure, Side};
use crate::{Event, Mesh, PeerId, Transport};

const FIRST_RETRY: Duration = Duration::from_millis(5);
const SLOWEST_RETRY: Duration = Duration::from_millis(250);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// An address that led to a linked node is checked this often. One that may well hide another node is checked sooner.
const RECHECK: Duration = Duration::from_secs(10);
const DOUBTFUL_RECHECK: Duration = Duration::from_secs(1);
const RDMA_RETRY: Duration = Duration::from_secs(10);

/// Where a dialer last reached a peer.
#[derive(Clone, Copy)]
struct Reached<Id> {
    peer: Id,
    at: SocketAddr,
    /// Whether the name had other addresses, at which there may be other nodes.
    has_others: bool,
}

/// Why a dialer goes to an address again that led to a peer.
enum Cause {
    Missing(Lane),
    Recheck,
}

impl<Id: PeerId> Mesh<Id> {
    pub(crate) async fn keep_dialing(self: Arc<Self>, address: String) {
        let mut cause = Cause::Missing(Lane::Heartbeat);
        let mut pause = Duration::ZERO;
        let mut last = None;
        let mut was_reached = false;
        let mut rdma_retry_at = Instant::now() + RDMA_RETRY;
        loop {
            let outcome = self.dial(&address, &cause, last).await;
            self.record(&address, &outcome);
            let is_back = !std::mem::replace(&mut was_reached, outcome.is_ok());
            match outcome {
                Ok(reached) => {
                    let linked_at = Instant::now();
                    last = Some(reached.at);
                    cause = tokio::select! {
                        lane = self.missing_lane(reached.peer) => Cause::Missing(lane),
                        () = self.wait_to_recheck(&address, reached, &mut rdma_retry_at) => Cause::Recheck,
                    };
                    // Links that end as soon as they are made are retried no faster than failures.
                    if is_back || linked_at.elapsed() > SLOWEST_RETRY {
                        pause = Duration::ZERO;
                    }
                }
                Err(Failure::Myself) => pause = DOUBTFUL_RECHECK,
                Err(failure) if failure.is_refusal() => {
                    self.complain(format!("cannot link to {address}: {failure}"));
                    pause = SLOWEST_RETRY;
                }
                Err(_) => {}
            }
            sleep(pause).await;
            pause = (pause * 2).clamp(FIRST_RETRY, SLOWEST_RETRY);
        }
    }

    async fn missing_lane(&self, peer: Id) -> Lane {
        let mut links = self.links.subscribe();
        let links = links.wait_for(|links| links.missing_lane(peer).is_some()).await;
        links.ok().and_then(|links| links.missing_lane(peer)).expect("the mesh holds the sender")
    }

    async fn wait_to_recheck(&self, address: &str, reached: Reached<Id>, rdma_retry_at: &mut Instant) {
        let recheck_at = Instant::now() + RECHECK;
        loop {
            sleep(DOUBTFUL_RECHECK).await;
            if self.settings.id < reached.peer && *rdma_retry_at <= Instant::now() {
                *rdma_retry_at = Instant::now() + RDMA_RETRY;
                self.retry_rdma(reached).await;
            }
            if reached.has_others || self.answers().has_alias(address) || recheck_at <= Instant::now() {
                return;
            }
        }
    }

    /// Ends a link that fell back to TCP, but only once a trial shows that RDMA to that very node works again.
    async fn retry_rdma(&self, Reached { peer, at, .. }: Reached<Id>) {
        let Some(serial) = self.links.borrow().fallback(peer) else { return };
        if self.open_probe(at, Transport::Rdma).await.is_ok_and(|(answerer, _)| answerer == peer) {
            self.links.send_modify(|links| links.remove(serial));
        }
    }

    /// Tries all that the name resolves to, until one is a peer. It begins at `last`, or on a recheck after it.
    async fn dial(
        self: &Arc<Self>,
        address: &str,
        cause: &Cause,
        last: Option<SocketAddr>,
    ) -> Result<Reached<Id>, Failure> {
        let (lane, step) = match *cause {
            Cause::Missing(lane) => (lane, 0),
            Cause::Recheck => (Lane::Heartbeat, 1),
        };
        let mut resolved = self.resolve(address).await?;
        let first = resolved.iter().position(|&at| Some(at) == last).map_or(0, |position| position + step);
        resolved.rotate_left(first);
        let has_others = resolved.len() > 1;
        let link = |at| async move {
            let peer = self.link(connect(at).await?, Side::Dialer(lane)).await?;
            Ok(Reached { peer, at, has_others })
        };
        first_success(resolved, link).await
    }

    /// Never from a cache, because a node may come back at another address.
    pub(crate) async fn resolve(self: &Arc<Self>, address: &str) -> io::Result<Vec<SocketAddr>> {
        let address = self.settings.detours.get(address).map_or(address, String::as_str);
        if let Ok(literal) = address.parse() {
            return Ok(vec![literal]);
        }
        let (mesh, name) = (self.clone(), address.to_owned());
        spawn_blocking(move || mesh.host.resolve(&name)).await?
    }

    fn record(&self, address: &str, outcome: &Result<Reached<Id>, Failure>) {
        let answer = match outcome {
            Ok(reached) => Answer::Peer(reached.peer),
            Err(Failure::Myself) => Answer::Myself,
            Err(failure) => {
                let other_cluster =
                    if let Failure::OtherCluster { theirs, .. } = failure { Some(*theirs) } else { None };
                Answer::Failed { cause: failure.to_string(), other_cluster }
            }
        };
        self.answers().record(address, answer);
        let surrounding = self.answers().surrounding_cluster();
        if let Some(among) = surrounding {
            self.host.deliver(Event::Misplaced { among });
        }
    }
}

/// If all attempts fail, gives the failure that tells most: that it is this node, or else a refusal.
pub(crate) async fn first_success<T, Attempt: Future<Output = Result<T, Failure>>>(
    addresses: Vec<SocketAddr>,
    attempt: impl Fn(SocketAddr) -> Attempt,
) -> Result<T, Failure> {
    let mut failures = Vec::new();
    for address in addresses {
        match attempt(address).await {
            Err(failure) => failures.push(failure),
            success => return success,
        }
    }
    let telling =
        failures.into_iter().max_by_key(|failure| (matches!(failure, Failure::Myself), failure.is_refusal()));
    Err(telling.unwrap_or_else(|| io::Error::other("the name has no address").into()))
}

pub(crate) async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    // TCP can connect a socket to itself when a local port in the ephemeral range is closed.
    if socket.local_addr()? == address { Err(io::ErrorKind::ConnectionRefused.into()) } else { Ok(socket) }
}
