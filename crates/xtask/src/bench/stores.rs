//! Every store behind one face: start it, load it, drop it.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use clap::ValueEnum;
use clap::builder::PossibleValue;
use rustls::ClientConfig;
use testbed::{Cluster, Process};

use super::Bench;
use super::drivers::{Operation, Protocol, Wait};
use super::load::{Load, Outcome, Pick, Shape, Work, random_keys};
use super::peers::{Peer, PeerCluster, Size, check_replication};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ringleader,
    Peer(Peer),
    /// A RESP server that someone else started.
    Target(SocketAddr),
}

impl ValueEnum for Kind {
    fn value_variants<'a>() -> &'a [Self] {
        use Peer::{Etcd, Kvrocks, Valkey, ZooKeeper};
        &[Self::Ringleader, Self::Peer(Valkey), Self::Peer(Kvrocks), Self::Peer(Etcd), Self::Peer(ZooKeeper)]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()))
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ringleader => "ringleader",
            Self::Peer(peer) => peer.name(),
            Self::Target(_) => "target",
        }
    }

    /// The ways to run `work` on this store. Each write ends up on two replicas or more.
    pub fn ways(self, work: Work) -> impl Iterator<Item = Work> {
        let protocols: &[Protocol] = match self {
            Self::Peer(Peer::Etcd) => &[Protocol::Etcd],
            Self::Peer(Peer::ZooKeeper) => &[Protocol::ZooKeeper],
            Self::Peer(Peer::Valkey | Peer::Kvrocks) if work.operation.is_write() => {
                &[Protocol::Resp(Wait::Pipelined), Protocol::Resp(Wait::AfterReplies)]
            }
            _ => &[Protocol::Resp(Wait::Never)],
        };
        protocols.iter().map(move |&protocol| Work { protocol, ..work })
    }

    pub fn first_way(self, work: Work) -> Work {
        self.ways(work).next().expect("every store has a way")
    }
}

/// The one port that takes all the load.
pub struct Entry {
    pub addr: SocketAddr,
    pub tls: Option<Arc<ClientConfig>>,
}

pub enum Store {
    /// Without an entry, the load goes to the leaders.
    Ringleader(Box<Cluster>, Option<Entry>),
    Peer(Peer, PeerCluster),
    Target(SocketAddr),
}

impl From<Cluster> for Store {
    fn from(cluster: Cluster) -> Self {
        Self::Ringleader(Box::new(cluster), None)
    }
}

pub fn each_node<T>(cluster: &mut Cluster, measure: impl Fn(&Process) -> Result<T>) -> Result<Vec<T>> {
    cluster.nodes.iter_mut().map(|node| measure(node.process()?)).collect()
}

pub fn worst_node(cluster: &mut Cluster, measure: impl Fn(&Process) -> Result<u64>) -> Result<u64> {
    each_node(cluster, measure).map(largest)
}

fn largest(measures: Vec<u64>) -> u64 {
    measures.into_iter().max().unwrap_or_default()
}

impl Bench {
    pub fn start(&self, kind: Kind) -> Result<Store> {
        self.start_with(kind, self.options.memory)
    }

    pub fn start_all(&self, kinds: &[Kind]) -> Result<Vec<Store>> {
        kinds.iter().map(|&kind| self.start(kind)).collect()
    }

    /// Only Ringleader and Kvrocks heed `memory`.
    pub fn start_with(&self, kind: Kind, memory: Option<ByteSize>) -> Result<Store> {
        Ok(match kind {
            Kind::Ringleader => self.ringleader(memory).start()?.into(),
            Kind::Peer(peer) => Store::Peer(
                peer,
                PeerCluster::start(
                    peer,
                    Size { memory, round_trip: self.options.apart, ..Size::TRIO },
                    &self.dir,
                )?,
            ),
            Kind::Target(addr) => Store::Target(addr),
        })
    }

    pub fn ringleader(&self, memory: Option<ByteSize>) -> testbed::Builder {
        self.ringleader_from(&self.binary, memory)
    }

    pub fn ringleader_from(&self, binary: &Path, memory: Option<ByteSize>) -> testbed::Builder {
        let mut builder = Cluster::builder(binary)
            .parent_dir(&self.dir)
            .groups(self.options.groups)
            .voter_round_trip(self.options.apart);
        if let Some(memory) = memory {
            builder = builder.args(&["--memory", &format!("{}MiB", memory.as_u64() >> 20)]);
        }
        builder
    }

    /// Writes each of the first `--keys` keys, and warms up a JVM.
    pub fn preload(&self, store: &mut Store) -> Result<()> {
        store.fill(Work::new(Operation::Insert, Shape::PIPELINED), 0..self.options.keys)?;
        if store.kind() == Kind::Peer(Peer::ZooKeeper) {
            let duration = Duration::from_secs(self.options.jvm_warmup.unwrap_or(40));
            store.saturate(Operation::Update, duration, random_keys(self.options.keys))?;
        }
        Ok(())
    }
}

impl Store {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Ringleader(..) => Kind::Ringleader,
            Self::Peer(peer, _) => Kind::Peer(*peer),
            Self::Target(addr) => Kind::Target(*addr),
        }
    }

    pub fn ringleader(&mut self) -> Result<&mut Cluster> {
        match self {
            Self::Ringleader(cluster, _) => Ok(cluster),
            _ => bail!("{} is not a Ringleader cluster", self.kind().name()),
        }
    }

    /// Loads the leader until the keys or the time are used up.
    pub fn run(
        &mut self,
        work: Work,
        duration: Duration,
        keys: impl Iterator<Item = impl Pick>,
    ) -> Result<Outcome> {
        let addrs = self.leaders()?;
        Load { addrs: &addrs, tls: self.tls().as_ref(), work, duration }.run(keys).with_context(|| {
            let logs =
                if let Self::Ringleader(cluster, _) = self { cluster.log_tails() } else { String::new() };
            format!("{} failed at {}\n{logs}", self.kind().name(), work.shape)
        })
    }

    pub fn tls(&self) -> Option<Arc<ClientConfig>> {
        if let Self::Ringleader(_, Some(entry)) = self { entry.tls.clone() } else { None }
    }

    /// Runs the heaviest shape.
    pub fn saturate(
        &mut self,
        operation: Operation,
        duration: Duration,
        keys: impl Iterator<Item = u64>,
    ) -> Result<Outcome> {
        self.run(self.kind().first_way(Work::new(operation, Shape::PIPELINED)), duration, keys)
    }

    /// Writes all of `keys` to every replica, untimed.
    pub fn fill(&mut self, work: Work, keys: impl Iterator<Item = u64>) -> Result<()> {
        // Without `WAIT`: the last one that Kvrocks gets may never return.
        let protocol = self.kind().first_way(Work::new(Operation::Get, work.shape)).protocol;
        self.run(Work { protocol, ..work }, Duration::MAX, keys)?;
        if let Self::Peer(Peer::Valkey | Peer::Kvrocks, cluster) = self {
            testbed::retry("the replicas to catch up", || check_replication(cluster.leader))?;
        }
        Ok(())
    }

    /// Holds the files of all replicas.
    pub fn dir(&self) -> Result<&Path> {
        match self {
            Self::Ringleader(cluster, _) => Ok(cluster.dir()),
            Self::Peer(_, cluster) => Ok(cluster.root.path()),
            Self::Target(_) => bail!("the files of a target are not ours to see"),
        }
    }

    /// Measures each replica. A target has none.
    pub fn each_process<T>(&mut self, measure: impl Fn(&Process) -> Result<T>) -> Result<Vec<T>> {
        match self {
            Self::Ringleader(cluster, _) => each_node(cluster, measure),
            Self::Peer(_, cluster) => cluster.processes.iter().map(measure).collect(),
            Self::Target(_) => Ok(Vec::new()),
        }
    }

    pub fn worst_process(&mut self, measure: impl Fn(&Process) -> Result<u64>) -> Result<u64> {
        self.each_process(measure).map(largest)
    }

    /// The CPU time of all replicas so far, if they are ours to see.
    pub fn cpu_time(&mut self) -> Result<Option<Duration>> {
        Ok(self.each_process(Process::cpu_time)?.into_iter().reduce(|sum, time| sum + time))
    }

    /// Waits until its flushes and merges are over, which would otherwise slow the next store's round.
    pub fn settle(&mut self) -> Result<()> {
        const INTERVAL: Duration = Duration::from_millis(60);
        testbed::wait_until("a store to come to rest", || {
            let before = self.cpu_time()?.unwrap_or_default();
            std::thread::sleep(INTERVAL);
            Ok(self.cpu_time()?.unwrap_or_default() - before <= INTERVAL / 4)
        })
    }

    pub fn leaders(&mut self) -> Result<Vec<SocketAddr>> {
        Ok(match self {
            Self::Ringleader(_, Some(entry)) => vec![entry.addr],
            Self::Ringleader(cluster, None) => {
                cluster.leaders()?.into_iter().map(|index| cluster.nodes[index].ports.client()).collect()
            }
            Self::Peer(_, cluster) => vec![cluster.leader],
            Self::Target(addr) => vec![*addr],
        })
    }
}
