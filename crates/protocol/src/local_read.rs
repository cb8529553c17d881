//! Reads from a node's own replicas, as its frontend asks for them.
//!
//! They are calls and not messages, because they wait for nothing.

use std::sync::Arc;

use bytes::Bytes;
use commands::acl::User;
use commands::{Command, Executed};
use resp::Writer;
use ring::GroupId;

use crate::Frontier;

/// How many requests are prefetched at once. Their rows still fit the processor's cache.
pub const PREFETCHED_REQUESTS: usize = 256;

/// All that a frontend may know of the replicas on its node.
pub trait LocalReplicas {
    /// Unless it succeeds, the caller must discard what was written to `out`.
    fn read(&mut self, read: LocalRead, out: &mut Writer) -> LocalAnswer;
    /// Says which requests come next, so that their waits for memory and disk overlap.
    fn prefetch(&mut self, db: u8, requests: &mut dyn Iterator<Item = &Bytes>);
    /// Whether every replica has reached `frontier`.
    fn has_reached(&mut self, frontier: &Frontier) -> bool;
    /// Call after a session's run. The replicas that it has used apply nothing until then.
    fn release(&mut self);
    /// Whether what an [`Obstacle::Cold`] waits for has been read.
    fn has_fetched(&self, fetch: u64) -> bool;
    /// How long ago the replica last had all that its leader had announced. `None` if it never had.
    fn staleness_ms(&self, group: GroupId) -> Option<u64>;
    /// That of the stalest replica of a data group.
    fn worst_staleness_ms(&self) -> Option<u64>;
    /// `None` without a replica of the group.
    fn voter_count(&self, group: GroupId) -> Option<usize>;
}

pub struct LocalRead<'a> {
    pub command: &'a Command,
    pub args: &'a [&'a [u8]],
    pub db: u8,
    pub user: &'a Arc<User>,
    /// The read is no older than this, and moves it up to what it has seen.
    pub frontier: &'a mut Frontier,
}

pub struct LocalAnswer {
    pub result: Result<Executed, Obstacle>,
    /// What it cost, in bytes of replies or their like.
    pub work_bytes: usize,
}

/// Why a read can't be answered here.
#[derive(Debug)]
pub enum Obstacle {
    /// The replica should have caught up in a moment.
    Behind,
    /// Another worker is in the middle of changing the replica.
    Busy,
    /// Rows are on their way from the disk, by the fetch of this number at the latest.
    Cold(u64),
    /// There is no usable replica, it is damaged, or the read is too long.
    Unsuitable,
    /// The replica is staler than the operator allows.
    Stale,
    /// A key of this group is due. Only its leader knows whether it was renewed in time.
    Due(GroupId),
}
