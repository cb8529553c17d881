//! What a data command runs against.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ids::ProtocolVersion;
use ring::{Arcs, Point};
use serde::{Deserialize, Serialize};
use storage::ReadRows;

use crate::acl::User;
use crate::{Event, Interest, TopicKind};

pub const DATABASES: usize = 16;

/// The size of a database, or a change to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub keys: i64,
    /// Keys that have an expiry time.
    pub expiring: i64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, change: Self) {
        self.keys += change.keys;
        self.expiring += change.expiring;
    }
}

impl std::ops::Neg for Counts {
    type Output = Self;

    fn neg(self) -> Self {
        Self { keys: -self.keys, expiring: -self.expiring }
    }
}

/// What every command can look at, wherever it runs.
pub trait ReadSurroundings {
    /// Unix time. Unlike [`ReadView::now_ms`] it moves on, because scripts make unique names of it.
    fn clock_us(&mut self) -> u64;
    /// How many connections of the cluster listen to exactly this topic.
    fn listeners(&self, kind: TopicKind, name: &[u8]) -> usize;
    /// How many would get a message on this channel, also by patterns.
    fn receivers(&self, kind: TopicKind, channel: &[u8]) -> usize;
}

/// The same, and a way to publish.
pub trait Surroundings: ReadSurroundings {
    /// The event is delivered once the command's writes are committed.
    fn emit(&mut self, event: Event);
}

/// The half of a [`View`] that only reads. Rows that can't be written, such as a follower's, implement only this.
pub trait ReadView: ReadRows + ReadSurroundings {
    /// The points whose keys this view holds. Rows at other points may exist and must be ignored.
    fn arcs(&self) -> &Arcs;

    fn counts(&mut self, db: u8) -> Counts;

    fn interest(&self) -> Interest;

    /// No row of a later format may be written. Rows of any format must be read: this node may lag behind another.
    fn cluster_version(&self) -> ProtocolVersion;

    /// Call about every 50 µs of work that reads no row, and pass an error on as from a read.
    fn pause(&mut self) -> storage::Result<()>;

    /// Lets other work run first, where that is possible. Unlike a pause, it counts for no limit and never fails.
    fn offer_turn(&mut self) {}

    /// Says that a bounded command has met far more work than its request shows, and has changed no key yet.
    /// A view that could not pause it interrupts it, and it runs again where it can be paused.
    fn expect_long_work(&mut self) -> storage::Result<()> {
        Ok(())
    }

    /// Whose command this is. With `None`, whatever needs rights beyond its request is refused.
    fn user(&self) -> Option<Arc<User>> {
        None
    }

    /// Whether a full disk keeps writes out. Commands that are marked as writes are refused before they run.
    fn refuses_writes(&self) -> bool {
        false
    }

    /// How many rows were read, or their like in bytes and pauses. A script's limit counts them.
    fn rows_seen(&self) -> usize {
        0
    }

    /// Unix time. It stands still during a command.
    fn now_ms(&self) -> u64;

    /// How much later than [`ReadView::now_ms`] it may be, while clocks disagree and none is known to be right.
    fn clock_doubt_ms(&self) -> u64 {
        0
    }

    fn random(&mut self) -> u64;
}

/// Ordered rows that show a command its own writes. An error reply undoes nothing, so a command checks first.
///
/// A command that is not [`crate::Command::is_bounded`] can be interrupted at any read or pause, by an error
/// that it must pass on. Its writes are then dropped, and it runs again from the start.
///
/// A command reads a key's row before it writes any row of that key, and writes the key's row whenever it
/// changes the key. A range delete stays within one key's members.
pub trait View: ReadView + Surroundings {
    fn put(&mut self, key: Bytes, value: Bytes);
    /// Writes a key's own row, given the expiry of the row that it replaces. That can save the view a lookup.
    fn put_key(&mut self, key: Bytes, value: Bytes, _old_expiry_ms: Option<u64>) {
        self.put(key, value);
    }
    fn delete(&mut self, key: Bytes);
    fn delete_range(&mut self, range: Range<Bytes>);

    fn add_counts(&mut self, db: u8, point: Point, change: Counts);
    /// Removes every row at [`ReadView::arcs`] of a database, and zeroes its counts.
    fn flush(&mut self, db: u8);
}
