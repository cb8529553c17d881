//! What the cluster and the NVMe target both know of block volumes.
//!
//! The cluster gives a target its [`Catalog`], and carries out the [`Io`] that the target asks for.

mod secret;

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use secret::Secret;

pub const BLOCK_BYTES: usize = 4096;
/// The most that one read or write moves.
pub const MAX_TRANSFER_BYTES: usize = 128 << 10;

/// Random. It is part of the key of each of the volume's rows, and so survives a backup.
pub type VolumeId = u64;

/// Tells a volume from every other that the cluster has had, also from a restored copy of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct VolumeKey {
    pub id: VolumeId,
    /// The version of the topology that made it.
    pub created: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub id: VolumeId,
    pub name: String,
    /// Hosts take paths with one UUID for one disk, so a restored copy gets a new one.
    pub uuid: [u8; 16],
    pub blocks: u64,
    pub secret: Option<Secret>,
}

impl Volume {
    pub fn bytes(&self) -> u64 {
        self.blocks.saturating_mul(BLOCK_BYTES as u64)
    }

    /// The name by which hosts connect. It differs between volumes that share a name, in time or across clusters.
    pub fn nqn(&self) -> String {
        format!("nqn.2026-01.ringleader.volume:{}:{}", self.name, &self.serial_number()[..8])
    }

    /// 20 digits, as many as Identify has room for.
    pub fn serial_number(&self) -> String {
        self.uuid[..10].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

/// Where hosts reach one node's target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Path {
    pub host: String,
    pub port: u16,
    /// Whether it serves RDMA beside TCP.
    pub rdma: bool,
}

/// Unique among a cluster's targets, which keeps their controller ids apart.
pub type PathNumber = u8;
pub const MAX_PATH_NUMBER: PathNumber = 254;

/// What a target serves.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// Rises with every change.
    pub version: u64,
    /// `None` until the cluster has given this node one.
    pub own_number: Option<PathNumber>,
    pub volumes: Vec<(VolumeKey, Volume)>,
    pub paths: Vec<(PathNumber, Path)>,
}

/// One host's right to write to a volume through one controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Writer {
    /// A hash of the host's name.
    pub host: [u8; 16],
    /// Random, and claimed only once.
    pub token: u64,
}

/// Each block is read or written atomically. A request as a whole is not, and one that fails may have run in part.
#[derive(Clone, Debug)]
pub enum Io {
    Read(Range<u64>),
    Write {
        writer: Writer,
        first_block: u64,
        data: Bytes,
    },
    /// Makes blocks read as zeros, and frees their space.
    Erase {
        writer: Writer,
        ranges: Vec<Range<u64>>,
    },
    /// Once this has succeeded, no write of the host's earlier writers takes effect.
    Claim(Writer),
}

/// The blocks of a read, and none otherwise. Joining them would cost a copy.
pub type IoResult = Result<Vec<Bytes>, IoError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IoError {
    /// There is no quorum within reach. A write may still take effect, until its host's next claim.
    Unavailable,
    /// The host has a later writer.
    Fenced,
    DiskFull,
    Deleted,
}
