//! Every store behind one face: start it, load it, drop it.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use clap::ValueEnum;
use clap::builder::PossibleValue;
use testbed::{Cluster, Process};

use super::Bench;
use super::drivers::{Operation, Protocol, Wait};
use super::load::{Load, Outcome, Shape, random_keys};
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

    /// The ways to run `operation` on this store. Each write ends up on two replicas or more.
    pub fn protocols(self, operation: Operation) -> &'static [Protocol] {
        match self {
            Self::Peer(Peer::Etcd) => &[Protocol::Etcd],
            Self::Peer(Peer::ZooKeeper) => &[Protocol::ZooKeeper],
            Self::Peer(Peer::Valkey | Peer::Kvrocks) if operation != Operation::Get => {
                &[Protocol::Resp(Wait::Pipelined), Protocol::Resp(Wait::AfterReplies)]
            }
            _ => &[Protocol::Resp(Wait::Never)],
        }
    }
}

/// One way to load a store.
#[derive(Clone, Copy)]
pub struct Work {
    pub protocol: Protocol,
    pub operation: Operation,
    pub shape: Shape,
}

pub enum Store {
    Ringleader(Box<Cluster>),
    Peer(Peer, PeerCluster),
    Target(SocketAddr),
}

impl Bench {
    pub fn start(&self, kind: Kind) -> Result<Store> {
        Ok(match kind {
            Kind::Ringleader => Store::Ringleader(Box::new(self.start_ringleader(self.options.memory)?)),
            Kind::Peer(peer) => Store::Peer(peer, PeerCluster::start(peer, Size::TRIO, &self.dir)?),
            Kind::Target(addr) => Store::Target(addr),
        })
    }

    pub fn start_ringleader(&self, memory: Option<ByteSize>) -> Result<Cluster> {
        self.ringleader(memory).start()
    }

    pub fn ringleader(&self, memory: Option<ByteSize>) -> testbed::Builder {
        let mut builder = Cluster::builder(&self.binary).parent_dir(&self.dir).groups(self.options.groups);
        if let Some(memory) = memory {
            builder = builder.args(&["--memory", &format!("{}MiB", memory.as_u64() >> 20)]);
        }
        builder
    }

    /// Writes each of the first `--keys` keys, and warms up a JVM.
    pub fn preload(&self, store: &mut Store) -> Result<()> {
        if let Store::Peer(Peer::Kvrocks, PeerCluster { leader, .. }) = *store {
            // Its last `WAIT` without a timeout may never return.
            let work = Work {
                protocol: Protocol::Resp(Wait::Never),
                operation: Operation::Insert,
                shape: Shape::PIPELINED,
            };
            store.run(work, Duration::MAX, 0..self.options.keys)?;
            return testbed::retry("the replicas to catch up", || check_replication(leader)).map(drop);
        }
        store.saturate(Operation::Insert, Duration::MAX, 0..self.options.keys)?;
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
            Self::Ringleader(_) => Kind::Ringleader,
            Self::Peer(peer, _) => Kind::Peer(*peer),
            Self::Target(addr) => Kind::Target(*addr),
        }
    }

    pub fn ringleader(&mut self) -> Result<&mut Cluster> {
        match self {
            Self::Ringleader(cluster) => Ok(cluster),
            _ => bail!("{} is not a Ringleader cluster", self.kind().name()),
        }
    }

    /// Loads the leader until the keys or the time are used up.
    pub fn run(
        &mut self,
        work: Work,
        duration: Duration,
        keys: impl Iterator<Item = u64>,
    ) -> Result<Outcome> {
        let Work { protocol, operation, shape } = work;
        let outcome = Load { addrs: &self.leaders()?, protocol, operation, shape, duration }.run(keys);
        outcome.with_context(|| {
            let logs = if let Self::Ringleader(cluster) = self { cluster.log_tails() } else { String::new() };
            format!("{} failed {operation:?} at {shape}\n{logs}", self.kind().name())
        })
    }

    /// Runs the heaviest shape.
    pub fn saturate(
        &mut self,
        operation: Operation,
        duration: Duration,
        keys: impl Iterator<Item = u64>,
    ) -> Result<Outcome> {
        let protocol = self.kind().protocols(operation)[0];
        self.run(Work { protocol, operation, shape: Shape::PIPELINED }, duration, keys)
    }

    /// The CPU time of all replicas so far, if they are ours to see.
    pub fn cpu_time(&mut self) -> Result<Option<Duration>> {
        match self {
            Self::Ringleader(cluster) => {
                cluster.nodes.iter_mut().map(|node| node.process()?.cpu_time()).sum()
            }
            Self::Peer(_, cluster) => cluster.processes.iter().map(Process::cpu_time).sum::<Result<_>>(),
            Self::Target(_) => return Ok(None),
        }
        .map(Some)
    }

    pub fn leaders(&mut self) -> Result<Vec<SocketAddr>> {
        Ok(match self {
            Self::Ringleader(cluster) => {
                cluster.leaders()?.into_iter().map(|index| cluster.nodes[index].ports.client()).collect()
            }
            Self::Peer(_, cluster) => vec![cluster.leader],
            Self::Target(addr) => vec![*addr],
        })
    }
}
