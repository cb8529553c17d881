//! Keeps one link on each lane to every peer.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use framing::{ClusterId, Heartbeat, Hello, Lane, ProtocolVersion, VersionRange, invalid};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::answers::Answers;
use crate::complaints::Complaints;
use crate::handshake::{self, Failure, Side};
use crate::links::Links;
use crate::probe::MAX_PROBES;
use crate::rdma::{self, NoUpgrade, Upgrade};
use crate::stream::{self, Stream};
use crate::{ClusterKey, DataLink, Meter, RdmaSettings, Transport};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
pub const MAX_INCOMING_HANDSHAKES: usize = 128;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Names a node. Of two nodes, the one with the lower id decides which connections they keep.
pub trait PeerId: Copy + Ord + Display + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Copy + Ord + Display + Serialize + DeserializeOwned + Send + Sync + 'static> PeerId for T {}

pub struct Settings<Id> {
    pub id: Id,
    /// Greater at each start of the node.
    pub incarnation: u64,
    /// Random for each process: tells a node's own address from that of a copy of it.
    pub process: u64,
    /// What peers get with [`Event::Linked`].
    pub introduction: Bytes,
    /// Those that the node's build supports. Nodes link only if they have one in common.
    pub versions: VersionRange,
    pub max_message_bytes: usize,
    pub key: Option<ClusterKey>,
    /// With this, data links use RDMA wherever the peer can too.
    pub rdma: Option<RdmaSettings>,
    /// Addresses that are always dialed, each as `host:port`. The node's own may be among them.
    pub seeds: Vec<String>,
    /// For some addresses, another one that is dialed in their place.
    pub detours: BTreeMap<String, String>,
    pub heartbeat_interval: Duration,
    /// The links to a peer end when it is silent for this long.
    pub patience: Duration,
}

pub enum Event<Id> {
    /// Replaces any earlier link to the peer. Drop the link when it fails, and a new one will come.
    Linked {
        peer: Id,
        introduction: Bytes,
        link: DataLink,
    },
    Heartbeat {
        peer: Id,
        heartbeat: Bytes,
    },
    /// Most seeds have belonged to this other cluster for a while, and no node of this node's own was met.
    Misplaced {
        among: ClusterId,
    },
}

/// The node that a mesh serves.
pub trait Host<Id>: Send + Sync + 'static {
    fn deliver(&self, event: Event<Id>);

    /// While true, no heartbeats are sent and no links are made, so peers take the node for dead.
    fn is_stuck(&self) -> bool;

    /// All addresses of `host:port`, as of now. It may block.
    fn resolve(&self, address: &str) -> io::Result<Vec<SocketAddr>> {
        Ok(address.to_socket_addrs()?.collect())
    }
}

/// Its methods may be called from any thread.
pub struct Mesh<Id> {
    pub(crate) settings: Settings<Id>,
    pub(crate) host: Box<dyn Host<Id>>,
    pub(crate) links: watch::Sender<Links<Id>>,
    pub(crate) heartbeat: watch::Sender<Heartbeat>,
    pub(crate) probes: Arc<Semaphore>,
    addresses: watch::Sender<Vec<String>>,
    answers: Mutex<Answers<Id>>,
    complaints: Mutex<Complaints>,
}

impl<Id: PeerId> Mesh<Id> {
    pub fn new(settings: Settings<Id>, host: impl Host<Id>) -> Arc<Self> {
        Arc::new(Self {
            host: Box::new(host),
            links: watch::Sender::new(Links::new()),
            heartbeat: watch::Sender::new(Heartbeat {
                cluster: None,
                versions: settings.versions,
                payload: Bytes::new(),
            }),
            probes: Arc::new(Semaphore::new(MAX_PROBES)),
            addresses: watch::Sender::default(),
            answers: Mutex::new(Answers::new(&settings.seeds)),
            complaints: Mutex::default(),
            settings,
        })
    }

    /// Sent on every heartbeat lane at once, and then at every interval.
    pub fn set_heartbeat(&self, payload: Bytes) {
        self.heartbeat.send_modify(|heartbeat| heartbeat.payload = payload);
    }

    /// Nodes of other clusters are turned away from now on, also those that are linked.
    pub fn set_cluster(&self, cluster: ClusterId) {
        self.heartbeat.send_modify(|heartbeat| heartbeat.cluster = Some(cluster));
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.heartbeat.borrow().cluster
    }

    /// Nodes whose builds end before this version are turned away from now on, also those that are linked.
    pub fn set_cluster_version(&self, version: ProtocolVersion) {
        self.heartbeat.send_modify(|heartbeat| heartbeat.versions.oldest = version);
    }

    pub(crate) fn versions(&self) -> VersionRange {
        self.heartbeat.borrow().versions
    }

    /// Replaces the addresses that are dialed besides the seeds.
    pub fn set_addresses(&self, addresses: Vec<String>) {
        self.addresses.send_replace(addresses);
    }

    /// Each seed that is neither linked nor this node, with the cause.
    pub fn unlinked_seeds(&self) -> Vec<(String, String)> {
        let links = self.links.borrow();
        self.answers().unlinked_seeds(|peer| links.is_linked(peer))
    }

    /// What this node uses with peers that can too.
    pub fn transport(&self) -> Transport {
        if self.settings.rdma.is_some() { Transport::Rdma } else { Transport::Tcp }
    }

    /// Of each data link that is up.
    pub fn meters(&self) -> Vec<(Id, Arc<Meter>)> {
        self.links.borrow().meters()
    }

    /// Accepts and dials for as long as it is polled.
    pub async fn run(self: Arc<Self>, listener: TcpListener) {
        tokio::join!(self.accept_all(listener), self.dial_all());
    }

    async fn accept_all(self: &Arc<Self>, listener: TcpListener) {
        let permits = Arc::new(Semaphore::new(MAX_INCOMING_HANDSHAKES));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let (socket, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    self.complain(format!("cannot accept a peer: {error}"));
                    sleep(ACCEPT_RETRY).await;
                    continue;
                }
            };
            let mesh = self.clone();
            tokio::spawn(async move {
                if let Err(failure) = mesh.link(socket, Side::Acceptor).await
                    && failure.is_refusal()
                {
                    mesh.complain(format!("turned away a connection from {}: {failure}", address.ip()));
                }
                drop(permit);
            });
        }
    }

    async fn dial_all(self: &Arc<Self>) {
        let mut addresses = self.addresses.subscribe();
        let mut tasks = JoinSet::new();
        let mut dialers = BTreeMap::<String, AbortHandle>::new();
        loop {
            let wanted = [&self.settings.seeds[..], &addresses.borrow_and_update()].concat();
            dialers.extract_if(.., |address, _| !wanted.contains(address)).for_each(|(_, task)| task.abort());
            self.answers().keep_only(&wanted);
            while tasks.try_join_next().is_some() {}
            for address in wanted {
                dialers
                    .entry(address.clone())
                    .or_insert_with(|| tasks.spawn(self.clone().keep_dialing(address)));
            }
            addresses.changed().await.expect("the mesh holds the sender");
        }
    }

    /// Returns who is at the other end, also if the connection is dropped because the lane has one.
    pub(crate) async fn link(self: &Arc<Self>, socket: TcpStream, side: Side) -> Result<Id, Failure> {
        let (stream, theirs) = Self::in_time(self.greet(socket, side)).await?;
        let (peer, lane) = (theirs.id, side.lane().or(theirs.lane));
        match lane.ok_or_else(|| invalid("its hello has no lane"))? {
            Lane::TcpProbe | Lane::RdmaProbe => self.serve_probe(stream, theirs).await?,
            lane => Self::in_time(self.fill_lane(lane, stream, theirs)).await?,
        }
        Ok(peer)
    }

    pub(crate) async fn in_time<T>(step: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let too_slow =
            |_| io::Error::new(io::ErrorKind::TimedOut, "it accepts connections but does not answer");
        timeout(HANDSHAKE_TIMEOUT, step).await.map_err(too_slow)?
    }

    /// Authenticates the peer and returns its hello.
    pub(crate) async fn greet(&self, socket: TcpStream, side: Side) -> Result<(Stream, Hello<Id>), Failure> {
        if self.host.is_stuck() {
            return Err(io::Error::other("this node is stuck").into());
        }
        let Settings { ref key, patience, .. } = self.settings;
        stream::tune(&socket, patience)?;
        let mut stream = handshake::secure(socket, side, self.versions(), key.as_ref()).await?;
        let ours = self.hello(side);
        stream.send(&ours).await?;
        let theirs: Hello<Id> = stream.receive().await?;
        if theirs.id == ours.id {
            return Err(if theirs.process == ours.process { Failure::Myself } else { Failure::Twin });
        }
        self.meet(theirs.cluster)?;
        Ok((stream, theirs))
    }

    async fn fill_lane(
        self: &Arc<Self>,
        lane: Lane,
        mut stream: Stream,
        theirs: Hello<Id>,
    ) -> Result<(), Failure> {
        let peer = theirs.id;
        let is_decider = self.settings.id < peer;
        let keep = if is_decider {
            self.links.borrow().wants(peer, lane, theirs.incarnation)
        } else {
            stream.receive().await?
        };
        // The lane is taken before anything is awaited, so two connections can't both win it.
        let slot = keep.then(|| Slot::take(self, peer, lane, theirs.incarnation));
        if is_decider {
            stream.send(&keep).await?;
        }
        if let Some(mut slot) = slot {
            let (mesh, serial) = (self.clone(), slot.serial);
            tokio::spawn(async move {
                match lane {
                    Lane::Heartbeat => slot.hold_during(mesh.exchange_heartbeats(peer, stream)).await,
                    _ => slot.hold_during(mesh.lend_data_link(serial, stream, theirs)).await,
                }
            });
        }
        Ok(())
    }

    fn hello(&self, side: Side) -> Hello<Id> {
        let Settings { id, incarnation, process, ref introduction, ref rdma, .. } = self.settings;
        let (introduction, rdma) = (introduction.clone(), rdma.as_ref().map(Into::into));
        Hello { lane: side.lane(), id, incarnation, process, cluster: self.cluster(), introduction, rdma }
    }

    /// Checks the cluster that a peer names.
    pub(crate) fn meet(&self, theirs: Option<ClusterId>) -> Result<(), Failure> {
        let ours = self.cluster();
        handshake::check_cluster(ours, theirs)?;
        if ours.is_some() && theirs.is_some() {
            self.answers().has_met_own_cluster = true;
        }
        Ok(())
    }

    /// Gives the node a link, and returns when that has ended.
    async fn lend_data_link(&self, serial: u64, mut stream: Stream, theirs: Hello<Id>) {
        let upgrade = self.upgrade(&mut stream, &theirs).await;
        let is_fallback = matches!(upgrade, Ok(Err(NoUpgrade::Here(_) | NoUpgrade::There(_))));
        match upgrade.and_then(|upgrade| DataLink::new(stream, upgrade.ok(), self.settings.max_message_bytes))
        {
            Ok((link, tether)) => {
                let meter = link.meter().clone();
                self.host.deliver(Event::Linked { peer: theirs.id, introduction: theirs.introduction, link });
                self.links.send_modify(|links| links.set_lent(serial, meter, is_fallback));
                tether.hold().await;
            }
            Err(error) => tracing::debug!("a link to node {} ended as it began: {error}", theirs.id),
        }
    }

    pub(crate) fn answers(&self) -> MutexGuard<'_, Answers<Id>> {
        self.answers.lock().expect("no holder panics")
    }

    pub(crate) fn complain(&self, text: String) {
        self.complaints.lock().expect("logging does not panic").warn(text);
    }

    /// Tries to move a link to RDMA, and logs why it stays on TCP if both sides had offered RDMA.
    pub(crate) async fn upgrade(
        &self,
        stream: &mut Stream,
        hello: &Hello<Id>,
    ) -> io::Result<Result<Upgrade, NoUpgrade>> {
        let Settings { id, rdma: ours, patience, .. } = &self.settings;
        let outcome =
            rdma::upgrade(stream, ours.as_ref(), hello.rdma.as_ref(), *id < hello.id, *patience).await?;
        if let Err(cause @ (NoUpgrade::Here(_) | NoUpgrade::There(_))) = &outcome {
            self.complain(format!("cannot use RDMA with node {}, only TCP: {cause}", hello.id));
        }
        Ok(outcome)
    }
}

/// A link's place in its lane, which is free again when this is dropped.
struct Slot<Id: PeerId> {
    mesh: Arc<Mesh<Id>>,
    serial: u64,
    evicted: tokio::sync::oneshot::Receiver<()>,
}

impl<Id: PeerId> Slot<Id> {
    fn take(mesh: &Arc<Mesh<Id>>, peer: Id, lane: Lane, incarnation: u64) -> Self {
        let mut inserted = None;
        mesh.links.send_modify(|links| inserted = Some(links.insert(peer, lane, incarnation)));
        let (serial, evicted) = inserted.expect("the closure ran");
        Self { mesh: mesh.clone(), serial, evicted }
    }

    async fn hold_during(&mut self, life: impl Future<Output = ()>) {
        tokio::select! {
            // An evicted link must not reach the node, where it would replace its successor.
            biased;
            _ = &mut self.evicted => {}
            () = life => {}
        }
    }
}

impl<Id: PeerId> Drop for Slot<Id> {
    fn drop(&mut self) {
        self.mesh.links.send_modify(|links| links.remove(self.serial));
    }
}
