//! One scenario per claim about speed or size.

mod across;
mod backup;
mod baseline;
mod beside;
mod bulk;
mod bystanders;
mod cold;
mod cpu;
mod expiry;
mod failover;
mod families;
mod figure;
mod footprint;
mod groups;
mod long;
mod metadata;
mod moving;
mod paths;
mod scaling;
mod sizes;
mod slow_disk;
mod space;
mod spill;
mod sweep;
mod throughput;
mod tools;
mod volumes;
mod wan;
mod workers;
mod ycsb;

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
    /// Values from 16 bytes to 1 MiB, and skewed keys
    Values,
    /// YCSB's workloads A to F
    Ycsb,
    /// Ten times as much data as memory
    Spill,
    /// GET, HGET and ZSCORE from files that the kernel has not cached
    Cold,
    /// Warm and cold GETs on a disk whose reads take 5 ms. Needs root, and runs only if it is named
    SlowDisk,
    /// What requests at their limits cost other clients, and in memory
    Bulk,
    /// The CPU time of several workers against one
    Workers,
    /// Every command, on small and large collections
    Sweep,
    /// valkey-benchmark, Celery and BullMQ
    Tools,
    /// Through a follower, a router, an observer, TLS and HTTP
    Paths,
    /// Ten minutes of writes, second by second
    Long,
    /// The peak size of the files while data is overwritten
    Space,
    /// Overwrite data that takes 70% of its disk. Needs root, and runs only if it is named
    SmallDisk,
    /// How soon each way of deleting gives the space back
    Deletions,
    /// How late expiry events come beside many lasting keys, and what the leader spends on them
    Expiry,
    /// SET with an expiry against SET without
    SetEx,
    /// Commands that need no value, on 10 MiB values against small ones
    Metadata,
    /// Pipelines, transactions and scripts over three groups against one
    Across,
    /// What long work and walks over all groups cost requests on other keys
    Beside,
    /// This build against the one given as --baseline. Runs only if it is named
    Baseline,
    /// The CPU time of nine nodes with three groups against three with one
    Scaling,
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
    /// Idle cost and throughput of 3, 16 and 64 groups against one
    Groups,
    /// Back up, restore, import from Valkey, and list a page of keys
    Backup,
    /// Read and write a volume over NVMe/TCP, beside keys and the disk itself
    Volumes,
}

impl Scenario {
    /// Whether `--stores` may leave Ringleader out.
    pub fn compares_stores(self) -> bool {
        self.default_stores().len() > 1 && !matches!(self, Self::LocalGet | Self::Sweep | Self::Tools)
    }

    pub fn default_stores(self) -> Vec<Kind> {
        use Peer::{Etcd, Kvrocks, Valkey, ZooKeeper};
        let peers: &[Peer] = match self {
            Self::Set => &[Valkey, Kvrocks, Etcd, ZooKeeper],
            // Without other traffic, Kvrocks stalls in `WAIT`.
            Self::Hundred | Self::Get => &[Valkey, Etcd, ZooKeeper],
            Self::Insert | Self::LocalGet | Self::Families | Self::Values | Self::Ycsb | Self::Sweep => {
                &[Valkey]
            }
            Self::Tools => &[Valkey],
            Self::Spill | Self::Cold => &[Kvrocks],
            Self::Expiry | Self::SetEx | Self::Metadata => &[],
            Self::Sizes => &[ZooKeeper],
            Self::Wan | Self::Across | Self::Volumes | Self::Paths | Self::Long | Self::Failover => &[],
            Self::Space | Self::SmallDisk | Self::Deletions | Self::Beside | Self::Scaling => &[],
            Self::Baseline | Self::SlowDisk | Self::Bulk | Self::Workers => &[],
            Self::Elections | Self::Footprint | Self::Move | Self::Groups | Self::Backup => &[],
        };
        [Kind::Ringleader].into_iter().chain(peers.iter().copied().map(Kind::Peer)).collect()
    }

    pub(super) fn run(self, bench: &Bench) -> Result<Table> {
        let stores = bench.options.stores_for(self);
        match self {
            Self::Set => throughput::random_access(bench, &stores, Operation::Update),
            Self::Get => throughput::random_access(bench, &stores, Operation::Get),
            Self::Insert => throughput::insert(bench, &stores),
            Self::Hundred => throughput::hundred(bench, &stores),
            Self::Families => families::families(bench, &stores),
            Self::Values => throughput::values(bench, &stores),
            Self::Ycsb => ycsb::ycsb(bench, &stores),
            Self::Spill => spill::spill(bench, &stores),
            Self::Cold => cold::cold(bench, &stores),
            Self::SlowDisk => slow_disk::slow_disk(bench),
            Self::Bulk => bulk::bulk(bench),
            Self::Workers => workers::workers(bench),
            Self::Sweep => sweep::sweep(bench),
            Self::Tools => tools::tools(bench),
            Self::Paths => paths::paths(bench),
            Self::Long => long::long(bench),
            Self::Space => space::roomy_disk(bench),
            Self::SmallDisk => space::small_disk(bench),
            Self::Deletions => space::deletions(bench),
            Self::Expiry => expiry::expiry(bench),
            Self::SetEx => expiry::set_ex(bench),
            Self::Metadata => metadata::metadata(bench),
            Self::Across => across::across(bench),
            Self::Baseline => baseline::baseline(bench),
            Self::Beside => beside::beside(bench),
            Self::Scaling => scaling::scaling(bench),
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
