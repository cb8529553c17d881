//! Holding writes back, so that a command can be undone, or its writes sent elsewhere.

use std::ops::{Bound, Range};
use std::sync::Arc;

use bytes::Bytes;
use commands::acl::User;
use commands::rows::{self, KeyId};
use commands::{Counts, Event, Interest, ReadSurroundings, ReadView, Surroundings, TopicKind, View};
use protocol::{Access, Caller, Halt, ProtocolVersion, Wait, WriteSet};
use ring::{Arcs, Point};
use storage::{Direction, Interrupt, Layer, ReadRows, Result, Visitor};

use crate::cost::rows_in;
use crate::keyspace::{Keyspace, ReadKeyspace, Rows, apply_write_set, write_each};
use crate::rights::Rights;

/// The most that one command or `MULTI` may write, wherever its keys live.
pub(crate) const MAX_EFFECT_BYTES: usize = resp::MAX_REQUEST_BYTES + (64 << 20);

const WRITES_PER_TURN: usize = 1_024;

/// It takes writes even if what lies below it can only be read.
pub struct Staged<'a, B: ?Sized = dyn Keyspace + 'a> {
    below: &'a mut B,
    writes: WriteSet,
    written_bytes: usize,
    limit_bytes: usize,
    own_rows_seen: usize,
    write_count: usize,
    rights: Option<Rights<'a>>,
}

impl<'a, B: ?Sized> Staged<'a, B> {
    /// For one command or `MULTI`.
    pub fn new(below: &'a mut B) -> Self {
        Self {
            below,
            writes: WriteSet::default(),
            written_bytes: 0,
            limit_bytes: resp::size_limit(MAX_EFFECT_BYTES),
            own_rows_seen: 0,
            write_count: 0,
            rights: None,
        }
    }

    pub(super) fn with_rights(self, rights: Rights<'a>) -> Self {
        Self { rights: Some(rights), ..self }
    }

    /// Drops what was held back so far.
    pub fn undo(&mut self) {
        (self.writes, self.written_bytes) = Default::default();
    }

    /// For many, each of which keeps to the limit by itself.
    pub fn unlimited(below: &'a mut B) -> Self {
        Self { limit_bytes: usize::MAX, ..Self::new(below) }
    }

    pub fn below(&mut self) -> &mut B {
        self.below
    }

    pub fn written_bytes(&self) -> usize {
        self.written_bytes
    }

    pub fn is_too_large(&self) -> bool {
        self.written_bytes > self.limit_bytes
    }

    pub fn into_write_set(self) -> WriteSet {
        self.writes
    }

    fn check_size(&self) -> Result<()> {
        if self.is_too_large() { Err(Interrupt::TooLarge.into()) } else { Ok(()) }
    }

    fn is_flushed(&self, key: &[u8]) -> bool {
        !self.writes.flushed.is_empty()
            && rows::place(key).is_some_and(|(db, _)| self.writes.flushed.contains(&db))
    }
}

impl<B: ReadView + ?Sized> Staged<'_, B> {
    fn write(&mut self, key: Bytes, value: Option<Bytes>) {
        self.write_count += 1;
        if self.write_count.is_multiple_of(WRITES_PER_TURN) {
            self.offer_turn();
        }
        if !self.writes.watches.is_empty() {
            let changed = KeyId::of_row(&key);
            self.writes.watches.retain(|(watched, _)| Some(*watched) != changed);
        }
        self.written_bytes += self.writes.layer.write(key, value);
    }
}

impl Staged<'_> {
    pub fn commit(self) {
        apply_write_set(self.writes, self.below);
    }
}

/// The rows below the held writes. A flush hides them.
struct Below<'a, B: ?Sized> {
    rows: &'a mut B,
    is_flushed: bool,
}

impl<B: ReadRows + ?Sized> ReadRows for Below<'_, B> {
    fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        if self.is_flushed { Ok(None) } else { self.rows.get(key) }
    }

    fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
        if self.is_flushed { Ok(()) } else { self.rows.scan(range, direction, visit) }
    }
}

impl<B: ReadView + ?Sized> ReadRows for Staged<'_, B> {
    fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        self.check_size()?;
        match self.writes.layer.get(key) {
            Some(value) => {
                self.own_rows_seen += value.map_or(1, |value| rows_in(value));
                Ok(value.cloned())
            }
            None if self.is_flushed(key) => Ok(None),
            None => self.below.get(key),
        }
    }

    fn prefetch(&self, keys: &[&[u8]]) {
        self.below.prefetch(keys);
    }

    fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.check_size()?;
        let is_flushed = self.is_flushed(range.start);
        let below = &mut Below { rows: &mut *self.below, is_flushed };
        let layer = &self.writes.layer;
        if layer.is_empty() || range.is_empty() {
            return Layer::scan(&[], below, range, direction, visit).map(drop);
        }
        let mut last_key = None;
        Layer::scan(&[layer], below, range.clone(), direction, &mut |key, value| {
            let wanted = visit(key, value);
            last_key = (!wanted).then(|| key.to_vec());
            wanted
        })?;
        // The visitor does not see the deletes that were passed over.
        let walked = match (last_key.as_deref(), direction) {
            (Some(last), Direction::Forward) => (Bound::Included(range.start), Bound::Included(last)),
            (last, _) => (Bound::Included(last.unwrap_or(range.start)), Bound::Excluded(range.end)),
        };
        let rows = layer.rows.range::<[u8], _>(walked).map(|(_, value)| value.as_deref().map_or(1, rows_in));
        self.own_rows_seen += rows.sum::<usize>() + layer.deleted.range::<[u8], _>(walked).count();
        Ok(())
    }
}

impl<B: ReadView + ?Sized> ReadSurroundings for Staged<'_, B> {
    fn clock_us(&mut self) -> u64 {
        self.below.clock_us()
    }

    fn listeners(&self, kind: TopicKind, name: &[u8]) -> usize {
        self.below.listeners(kind, name)
    }

    fn receivers(&self, kind: TopicKind, channel: &[u8]) -> usize {
        self.below.receivers(kind, channel)
    }
}

impl<B: ReadView + ?Sized> Surroundings for Staged<'_, B> {
    fn emit(&mut self, event: Event) {
        self.written_bytes += event.bytes();
        self.writes.events.push(event);
    }
}

impl<B: ReadView + ?Sized> ReadView for Staged<'_, B> {
    fn cluster_version(&self) -> ProtocolVersion {
        self.below.cluster_version()
    }

    fn interest(&self) -> Interest {
        self.below.interest()
    }

    fn arcs(&self) -> &Arcs {
        self.below.arcs()
    }

    fn counts(&mut self, db: u8) -> Counts {
        let mut counts =
            if self.writes.flushed.contains(&db) { Counts::default() } else { self.below.counts(db) };
        for change in self.writes.count_changes(db) {
            counts += change;
            self.own_rows_seen += 1;
        }
        counts
    }

    fn pause(&mut self) -> Result<()> {
        self.check_size()?;
        self.below.pause()
    }

    fn offer_turn(&mut self) {
        self.below.offer_turn();
    }

    fn user(&self) -> Option<Arc<User>> {
        self.rights.map_or_else(|| self.below.user(), |rights| rights.users.with_id(rights.user).cloned())
    }

    fn refuses_writes(&self) -> bool {
        self.rights.map_or_else(|| self.below.refuses_writes(), |rights| rights.refuses_writes)
    }

    fn rows_seen(&self) -> usize {
        self.below.rows_seen() + self.own_rows_seen
    }

    fn now_ms(&self) -> u64 {
        self.below.now_ms()
    }

    fn clock_doubt_ms(&self) -> u64 {
        self.below.clock_doubt_ms()
    }

    fn random(&mut self) -> u64 {
        self.below.random()
    }
}

impl<B: ReadView + ?Sized> View for Staged<'_, B> {
    fn put(&mut self, key: Bytes, value: Bytes) {
        self.write(key, Some(value));
    }

    fn delete(&mut self, key: Bytes) {
        self.write(key, None);
    }

    fn delete_range(&mut self, range: Range<Bytes>) {
        self.written_bytes += self.writes.layer.delete_range(range);
    }

    fn add_counts(&mut self, db: u8, point: Point, change: Counts) {
        *self.writes.counts.entry((db, point)).or_default() += change;
    }

    fn flush(&mut self, db: u8) {
        // Reading the counts is what takes, or fails to get, the whole keyspace.
        self.below.counts(0);
        self.own_rows_seen += self.writes.flush(db);
    }
}

impl<B: ReadKeyspace + ?Sized> ReadKeyspace for Staged<'_, B> {
    fn admit(&mut self, db: u8, key: &[u8], access: Access) -> std::result::Result<(), Halt> {
        self.below.admit(db, key, access)
    }

    fn allow_interruption(&mut self, allowed: bool) {
        self.below.allow_interruption(allowed);
    }

    fn begin_command(&mut self) -> bool {
        self.below.begin_command()
    }

    fn take_halt(&mut self) -> Option<Halt> {
        self.below.take_halt()
    }

    fn spent_bytes(&self) -> usize {
        self.written_bytes + self.below.spent_bytes()
    }

    fn is_watched(&mut self, key: KeyId, caller: Caller) -> Result<bool> {
        let changed = self.writes.flushed.contains(&key.db())
            || self.writes.layer.rows.range(key.key_rows()).next().is_some();
        Ok(!changed && self.below.is_watched(key, caller)?)
    }

    fn must_yield(&self, wait: Wait, is_changed: bool) -> bool {
        let is_filled = self.writes.layer.rows.range(wait.key.key_rows()).any(|(_, value)| value.is_some());
        self.below.must_yield(wait, is_changed || is_filled)
    }
}

impl<B: ReadKeyspace + ?Sized> Keyspace for Staged<'_, B> {
    fn watch(&mut self, key: KeyId, caller: Caller) {
        self.writes.watches.insert((key, caller));
    }

    fn wait(&mut self, wait: Wait, waits: bool) {
        self.writes.waits.push((wait, waits));
    }

    fn events(&mut self) -> &mut Vec<Event> {
        &mut self.writes.events
    }

    fn write_many(&mut self, rows: Rows) {
        if !self.writes.watches.is_empty() || self.writes.layer.rows.len() > rows.len() {
            return write_each(rows, self);
        }
        self.written_bytes += self.writes.layer.write_many(rows);
    }
}
