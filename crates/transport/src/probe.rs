//! Measures the fabric, over links that are made for the purpose and are otherwise like data links.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use framing::{Hello, Lane, invalid};
use serde::{Deserialize, Serialize};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::data::Tether;
use crate::dial::{connect, first_success};
use crate::handshake::{Failure, Side};
use crate::stream::Stream;
use crate::{BlockingLink, DataLink, Mesh, PeerId, Transport};

pub const MAX_PROBE_TIME: Duration = Duration::from_secs(10);
/// How many probes a node takes part in at once, at either end. Each has a thread.
pub const MAX_PROBES: usize = 4;

const FLOOD_MESSAGE_BYTES: usize = 64 << 10;
const FLOOD_QUEUE_BYTES: usize = 256 << 10;
const MAX_PINGS: usize = 100_000;

/// What the measuring node asks of the other. Each answer ends with an empty message.
#[derive(Serialize, Deserialize)]
enum Order {
    Ping,
    Flood(Duration),
}

#[derive(Clone, Copy, Debug)]
pub struct Measurement {
    pub is_encrypted: bool,
    pub median_round_trip: Duration,
    pub p99_round_trip: Duration,
    /// From the peer to this node.
    pub bytes_per_second: f64,
}

impl<Id: PeerId> Mesh<Id> {
    /// Pings the nodes at `addresses` for a quarter of `time`. Then they all send here at once, for `time`.
    pub async fn measure(
        self: &Arc<Self>,
        addresses: &[String],
        transport: Transport,
        time: Duration,
    ) -> io::Result<Vec<Measurement>> {
        let mut links = Vec::new();
        for address in addresses {
            let opened =
                first_success(self.resolve(address).await?, |at| self.open_probe(at, transport)).await;
            links.push(opened.map_err(io::Error::other)?.1);
        }
        let time = time.min(MAX_PROBE_TIME);
        let floods_start = Instant::now() + time / 4;
        let start = |link| self.start_probe(link, move |link| measure(link, floods_start, time));
        let probes = links.into_iter().map(start).collect::<io::Result<Vec<_>>>()?;
        let mut measurements = Vec::new();
        for probe in probes {
            measurements.push(probe.await??);
        }
        Ok(measurements)
    }

    /// Also says who answered.
    pub(crate) async fn open_probe(
        &self,
        address: SocketAddr,
        transport: Transport,
    ) -> Result<(Id, (DataLink, Tether)), Failure> {
        let socket = connect(address).await?;
        let side = Side::Dialer(if transport == Transport::Rdma { Lane::RdmaProbe } else { Lane::TcpProbe });
        let (mut stream, theirs) = Self::in_time(self.greet(socket, side)).await?;
        let upgrade = match transport {
            Transport::Tcp => None,
            Transport::Rdma => Some(self.upgrade(&mut stream, &theirs).await?.map_err(io::Error::other)?),
        };
        Ok((theirs.id, DataLink::new(stream, upgrade, FLOOD_MESSAGE_BYTES)?))
    }

    pub(crate) async fn serve_probe(&self, mut stream: Stream, theirs: Hello<Id>) -> io::Result<()> {
        let upgrade = match theirs.lane {
            Some(Lane::RdmaProbe) => {
                Some(self.upgrade(&mut stream, &theirs).await?.map_err(io::Error::other)?)
            }
            _ => None,
        };
        self.start_probe(DataLink::new(stream, upgrade, FLOOD_MESSAGE_BYTES)?, obey).map(drop)
    }

    fn start_probe<T: Send + 'static>(
        &self,
        (link, tether): (DataLink, Tether),
        work: impl FnOnce(&mut BlockingLink) -> io::Result<T> + Send + 'static,
    ) -> io::Result<JoinHandle<io::Result<T>>> {
        let busy = |_| io::Error::other("this node is busy with other measurements");
        let permit = self.probes.clone().try_acquire_owned().map_err(busy)?;
        let mut link = BlockingLink::new(link, self.settings.patience)?;
        tokio::spawn(tether.hold());
        Ok(spawn_blocking(move || {
            let _permit = permit;
            work(&mut link)
        }))
    }
}

fn measure(link: &mut BlockingLink, floods_start: Instant, time: Duration) -> io::Result<Measurement> {
    let mut round_trips = Vec::new();
    while round_trips.is_empty() || (Instant::now() < floods_start && round_trips.len() < MAX_PINGS) {
        round_trips.push(ask(link, &Order::Ping)?.1);
    }
    std::thread::sleep(floods_start.saturating_duration_since(Instant::now()));
    let (bytes, elapsed) = ask(link, &Order::Flood(time))?;
    round_trips.sort_unstable();
    Ok(Measurement {
        is_encrypted: link.link().meter().is_encrypted,
        median_round_trip: round_trips[round_trips.len() / 2],
        p99_round_trip: round_trips[round_trips.len() * 99 / 100],
        bytes_per_second: bytes as f64 / elapsed.as_secs_f64(),
    })
}

/// Returns the size of the answer, and the time until its end.
fn ask(link: &mut BlockingLink, order: &Order) -> io::Result<(usize, Duration)> {
    link.queue(&postcard::to_stdvec(order).map_err(invalid)?)?;
    let (start, mut bytes, mut has_ended) = (Instant::now(), 0, false);
    while !has_ended {
        link.turn(|message| (bytes, has_ended) = (bytes + message.len(), message.is_empty()))?;
    }
    Ok((bytes, start.elapsed()))
}

/// Returns when the link closes.
fn obey(link: &mut BlockingLink) -> io::Result<()> {
    loop {
        let mut order = None;
        link.turn(|message| order = Some(postcard::from_bytes(message)))?;
        match order.transpose().map_err(invalid)? {
            None => continue,
            Some(Order::Ping) => {}
            Some(Order::Flood(time)) => flood(link, time.min(MAX_PROBE_TIME))?,
        }
        link.queue(&[])?;
    }
}

fn flood(link: &mut BlockingLink, time: Duration) -> io::Result<()> {
    let (start, message) = (Instant::now(), vec![0x5a; FLOOD_MESSAGE_BYTES]);
    while start.elapsed() < time {
        if !link.has_unsent() {
            (0..FLOOD_QUEUE_BYTES / FLOOD_MESSAGE_BYTES).try_for_each(|_| link.queue(&message))?;
        }
        link.turn(|_| {})?;
    }
    Ok(())
}

#[test]
fn golden_bytes() {
    golden::Golden::default().with::<Order>("order").check("golden/wire-probe.txt");
}
