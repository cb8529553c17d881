//! One scenario per claim about speed or size.

mod across;
mod backup;
mod failover;
mod families;
mod figure;
mod footprint;
mod groups;
mod moving;
mod sizes;
mod throughput;
mod volumes;
mod wan;

use anyhow::Result;
use clap::ValueEnum;

use super::Bench;
use super::drivers::Operation;
use super::peers::Peer;
use super::stores::Kind;
use super::table::Table;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// Overwrite random keys
    Set,
    /// Read random keys
    Get,
    /// Write fresh keys for long enough that compaction counts
    Insert,
    /// Write each data type, a transaction and a script
    Families,
    /// Transactions and pipelines over three groups against one
    Across,
    /// Kill and hang the leader under a client of another node
    Failover,
    /// Count elections under full load
    Elections,
    /// Memory and CPU when idle, memory when loaded, and time to restart
    Footprint,
    /// Time 100 writes from one client
    Hundred,
    /// Latency and the stream at observers 200 ms away
    Wan,
    /// Writes against cluster size, with and without observers
    Sizes,
    /// Read an observer's own copy
    LocalGet,
    /// Move keys to another group, idle and under load
    Move,
    /// Idle cost and throughput of 64 groups against one
    Groups,
    /// Back up, restore, import from Valkey, and list a page of keys
    Backup,
    /// Read and write a volume over NVMe/TCP, beside keys and the disk itself
    Volumes,
}

impl Scenario {
    /// The others measure Ringleader alone.
    pub fn compares_stores(self) -> bool {
        matches!(self, Self::Set | Self::Get | Self::Insert | Self::Hundred | Self::Sizes | Self::Families)
    }

    pub fn default_stores(self) -> Vec<Kind> {
        match self {
            Self::Set => Kind::value_variants().to_vec(),
            // Without other traffic, Kvrocks stalls in `WAIT`.
            Self::Hundred => {
                let peers = [Peer::Valkey, Peer::Etcd, Peer::ZooKeeper].map(Kind::Peer);
                [Kind::Ringleader].into_iter().chain(peers).collect()
            }
            Self::Get => vec![Kind::Ringleader, Kind::Peer(Peer::Valkey), Kind::Peer(Peer::Etcd)],
            Self::Wan | Self::Across | Self::Volumes => vec![Kind::Ringleader],
            Self::Sizes => vec![Kind::Ringleader, Kind::Peer(Peer::ZooKeeper)],
            Self::LocalGet | Self::Families => vec![Kind::Ringleader, Kind::Peer(Peer::Valkey)],
            Self::Insert => vec![Kind::Ringleader, Kind::Peer(Peer::Kvrocks)],
            Self::Failover | Self::Elections | Self::Footprint | Self::Move | Self::Groups | Self::Backup => {
                vec![Kind::Ringleader]
            }
        }
    }

    pub(super) fn run(self, bench: &Bench) -> Result<Table> {
        let stores = bench.options.stores_for(self);
        match self {
            Self::Set => throughput::random_access(bench, &stores, Operation::Update),
            Self::Get => throughput::random_access(bench, &stores, Operation::Get),
            Self::Insert => throughput::insert(bench, &stores),
            Self::Hundred => throughput::hundred(bench, &stores),
            Self::Families => families::families(bench, &stores),
            Self::Across => across::across(bench),
            Self::Wan => wan::wan(bench),
            Self::Sizes => sizes::sizes(bench, &stores),
            Self::LocalGet => wan::local_get(bench),
            Self::Failover => failover::failover(bench),
            Self::Elections => failover::elections(bench),
            Self::Footprint => footprint::footprint(bench),
            Self::Move => moving::moving(bench),
            Self::Groups => groups::groups(bench),
            Self::Backup => backup::backup(bench),
            Self::Volumes => volumes::volumes(bench),
        }
    }
}
