//! Commands that read every key, run off the loop over a snapshot.

use std::ops::Range;

use bytes::Bytes;
use commands::{Counts, View, rows};
use replication::{Fault, Host, NodeId, Replica};
use resp::Writer;
use ring::{Arcs, Point};
use storage::{Direction, ReadRows, Snapshot, Visitor};

use super::shard::Shard;
use super::view::DraftView;
use super::{Leading, Scene, evaluate};
use crate::job::Finished;
use crate::operation::{Dialect, Outcome, Ticket};
use crate::{Done, Output};

pub(crate) struct WalkDone {
    pub origin: NodeId,
    pub ticket: Ticket,
    outcome: Outcome,
    /// The rows of keys that the walk took for expired, each with a hash of the value that it saw.
    expired: Vec<(Bytes, u64)>,
}

/// Applied rows hold every acknowledged write. That this node still leads is proved afterwards.
pub(super) fn start(
    origin: NodeId,
    ticket: Ticket,
    dialect: Dialect,
    frame: Bytes,
    replica: &mut Replica,
    scene: &mut Scene,
) {
    let (mut rows, now_ms) = (replica.snapshot(), scene.wall_ms);
    let walk = move || {
        let shard = Shard::load(rows.as_mut())?;
        let mut view = SnapshotView { rows, shard, now_ms, deleted: Vec::new() };
        let mut reply = Vec::new();
        let mut out = Writer::new(&mut reply, dialect.protocol);
        let args = resp::arguments(&frame).unwrap_or_default();
        match evaluate::resolve(dialect, &args) {
            Ok(command) if command.is_slow_walk() => {
                commands::execute(command, &args, dialect.db, &mut view, &mut out)?
            }
            _ => out.error("ERR this command is no walk"),
        }
        let seen = |key: Bytes| Ok((key.clone(), fingerprint(view.rows.get(&key)?.as_deref())));
        let expired = view.deleted.into_iter().map(seen).collect::<storage::Result<_>>()?;
        let outcome = Outcome::Partial { arcs: view.shard.ownership.arcs, bytes: reply.into() };
        Ok(WalkDone { origin, ticket, outcome, expired })
    };
    scene.mail.outputs.push(Output::Job(Box::new(move || Done(Finished::Walk(walk())))));
}

impl Leading {
    /// Deletes what the walk left out as expired, so that no leader with a slower clock can revive it.
    pub fn finish_walk(
        &mut self,
        walk: WalkDone,
        replica: &mut Replica,
        host: &mut Host,
    ) -> Result<(), Fault> {
        let mut outcome = Outcome::Elsewhere(None);
        if let (Some(mut draft), Some(shard)) = (replica.draft(), &mut self.shard) {
            let mut view = DraftView::new(&mut draft, shard, &mut host.rng, 0);
            if delete_unchanged(walk.expired, &mut view)? {
                outcome = walk.outcome;
            }
            view.finish()?;
            shard.save_counts(&mut draft);
        }
        self.hold(walk.origin, walk.ticket, vec![outcome], replica.barrier(None));
        Ok(())
    }
}

/// Returns whether all the rows were still this group's to delete.
fn delete_unchanged(expired: Vec<(Bytes, u64)>, view: &mut DraftView) -> storage::Result<bool> {
    for (key, seen) in expired {
        let Some((db, point)) = rows::place(&key).filter(|&(_, point)| view.shard.serves(point)) else {
            return Ok(false);
        };
        if let Some(value) = view.get(&key)?.filter(|value| fingerprint(Some(value)) == seen) {
            view.add_counts(db, point, -rows::counts(&key, &value));
            view.delete(key);
        }
    }
    Ok(true)
}

fn fingerprint(value: Option<&[u8]>) -> u64 {
    xxhash_rust::xxh3::xxh3_64(value.unwrap_or_default())
}

/// A walk writes only to delete expired keys. Those deletes are noted for later.
struct SnapshotView {
    rows: Snapshot,
    shard: Shard,
    now_ms: u64,
    deleted: Vec<Bytes>,
}

impl ReadRows for SnapshotView {
    fn get(&mut self, key: &[u8]) -> storage::Result<Option<Bytes>> {
        self.rows.get(key)
    }

    fn scan(
        &mut self,
        range: Range<&[u8]>,
        direction: Direction,
        visit: &mut Visitor,
    ) -> storage::Result<()> {
        self.rows.scan(range, direction, visit)
    }
}

impl View for SnapshotView {
    fn put(&mut self, _: Bytes, _: Bytes) {}

    fn delete(&mut self, key: Bytes) {
        self.deleted.push(key);
    }

    fn delete_range(&mut self, _: Range<Bytes>) {}

    fn arcs(&self) -> &Arcs {
        &self.shard.ownership.arcs
    }

    fn counts(&mut self, db: u8) -> Counts {
        self.shard.counts[usize::from(db)]
    }

    fn add_counts(&mut self, _: u8, _: Point, _: Counts) {}

    fn flush(&mut self, _: u8) {}

    fn note_expiry(&mut self, _: Point, _: u64) {}

    fn now_ms(&self) -> u64 {
        self.now_ms
    }

    fn random(&mut self) -> u64 {
        self.now_ms
    }
}
