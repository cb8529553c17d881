//! Keeps the node at one address linked.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use framing::Lane;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, sleep, timeout};

use crate::handshake::{Failure, Side};
use crate::links::Answer;
use crate::{Event, Mesh, PeerId, Transport};

const FIRST_RETRY: Duration = Duration::from_millis(5);
const SLOWEST_RETRY: Duration = Duration::from_millis(250);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const RDMA_RETRY: Duration = Duration::from_secs(10);

impl<Id: PeerId> Mesh<Id> {
    pub(crate) async fn keep_dialing(self: Arc<Self>, address: String) {
        let mut links = self.links.subscribe();
        let mut lane = Lane::Pulse;
        let mut pause = Duration::ZERO;
        let mut was_reached = false;
        loop {
            let outcome = self.dial(&address, lane).await;
            self.record(&address, &outcome);
            let is_back = !std::mem::replace(&mut was_reached, outcome.is_ok());
            match outcome {
                Ok(peer) => {
                    let linked_at = Instant::now();
                    let missing_lane = async {
                        let links = links.wait_for(|links| links.missing_lane(peer).is_some()).await;
                        links.ok()?.missing_lane(peer)
                    };
                    tokio::select! {
                        missing_lane = missing_lane => lane = missing_lane.unwrap_or(lane),
                        () = self.retry_rdma(&address, peer), if self.settings.id < peer => {}
                    }
                    // Links that end as soon as they are made are retried no faster than failures.
                    if is_back || linked_at.elapsed() > SLOWEST_RETRY {
                        pause = Duration::ZERO;
                    }
                }
                Err(Failure::Myself) => return,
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

    /// Ends a link that fell back to TCP, but only once a trial shows that RDMA works again. Never returns.
    async fn retry_rdma(&self, address: &str, peer: Id) {
        loop {
            sleep(RDMA_RETRY).await;
            let Some(serial) = self.links.borrow().fallback(peer) else { continue };
            if self.open_probe(address, Transport::Rdma).await.is_ok() {
                self.links.send_modify(|links| links.remove(serial));
            }
        }
    }

    async fn dial(self: &Arc<Self>, address: &str, lane: Lane) -> Result<Id, Failure> {
        self.link(self.connect(address).await?, Side::Dialer(lane)).await
    }

    /// Resolves the name anew each time, because a node may come back at another address.
    pub(crate) async fn connect(&self, address: &str) -> io::Result<TcpStream> {
        let mut error = io::Error::other("the name has no address");
        let address = self.settings.detours.get(address).map_or(address, String::as_str);
        for resolved in lookup_host(address).await? {
            match timeout(CONNECT_TIMEOUT, TcpStream::connect(resolved)).await {
                // TCP can connect a socket to itself when a local port in the ephemeral range is closed.
                Ok(Ok(socket)) if socket.local_addr()? == resolved => {
                    error = io::ErrorKind::ConnectionRefused.into()
                }
                Ok(Ok(socket)) => return Ok(socket),
                Ok(Err(refused)) => error = refused,
                Err(elapsed) => error = elapsed.into(),
            }
        }
        Err(error)
    }

    fn record(&self, address: &str, outcome: &Result<Id, Failure>) {
        let answer = match outcome {
            Ok(peer) => Answer::Peer(*peer),
            Err(Failure::Myself) => Answer::Myself,
            Err(failure) => {
                let other_cluster =
                    if let Failure::OtherCluster { theirs, .. } = failure { Some(*theirs) } else { None };
                Answer::Failed { cause: failure.to_string(), other_cluster }
            }
        };
        // No task waits for answers, so none is woken.
        self.links.send_if_modified(|links| {
            if let Some(seed) = links.seeds.get_mut(address) {
                *seed = answer;
            }
            false
        });
        let surrounding = self.links.borrow().surrounding_cluster();
        if let Some(among) = surrounding {
            self.host.deliver(Event::Misplaced { among });
        }
    }
}
