//! How commands see a leader's overlay.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use commands::rows::{self, KeyId, point_of_row};
use commands::{
    Counts, DATABASES, Event, Interest, ReadSurroundings, ReadView, Surroundings, TopicKind, View, code,
};
use execution::{Keyspace, PAUSE_ROWS, ROW_BYTES, ReadKeyspace, rows_in, span};
use protocol::{Caller, Halt, ProtocolVersion, Wait};
use replication::Overlay;
use ring::{Arcs, Point};
use storage::{Direction, Interrupt, ReadRows, StorageError, Visitor};

use crate::row_ranges::row_ranges;
use crate::shard::Shard;

/// A command that reads more rows than this starts over in a transaction, which can pause.
const ROW_BUDGET: usize = 10_000;

pub(crate) struct OverlayView<'a, 'b> {
    pub overlay: &'a mut Overlay<'b>,
    pub shard: &'a mut Shard,
    now_ms: u64,
    doubt_ms: u64,
    cluster_version: ProtocolVersion,
    /// Whether it poses as the whole keyspace, to a client's command that holds no lock.
    guarded: bool,
    pub rows_seen: usize,
    interrupt_at_rows: usize,
    halt: Option<Halt>,
    /// A read that failed within a write, which has no way to say so.
    failure: Option<StorageError>,
}

impl<'a, 'b> OverlayView<'a, 'b> {
    /// For the group's own work, which knows what it may touch.
    pub fn new(overlay: &'a mut Overlay<'b>, shard: &'a mut Shard, now_ms: u64) -> Self {
        Self {
            overlay,
            shard,
            now_ms,
            doubt_ms: 0,
            cluster_version: ProtocolVersion::BASE,
            guarded: false,
            rows_seen: 0,
            interrupt_at_rows: usize::MAX,
            halt: None,
            failure: None,
        }
    }

    pub fn guarded(
        overlay: &'a mut Overlay<'b>,
        shard: &'a mut Shard,
        now_ms: u64,
        doubt_ms: u64,
        cluster_version: ProtocolVersion,
    ) -> Self {
        Self { guarded: true, doubt_ms, cluster_version, ..Self::new(overlay, shard, now_ms) }
    }

    pub fn finish(self) -> storage::Result<()> {
        self.shard.save_counts(self.overlay);
        self.shard.expiries.save(self.overlay);
        self.failure.map_or(Ok(()), Err)
    }

    /// Tells watchers, waiters and a running move of a change to a row.
    fn follow(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.shard.watches.update(|watches| watches.touch(key));
        self.shard.wait_queues.touch(key, value.is_some());
        if let Some(export) = self.shard.export.as_mut().filter(|export| export.stream.has_copied(key)) {
            // The old value is only wanted for counting keys, and a member's may be large.
            match KeyId::of_row(key).map_or(Ok(None), |_| self.overlay.get(key)) {
                Ok(old) => export.stream.follow(key, old.as_deref(), value),
                Err(failure) => self.failure = Some(failure),
            }
        }
    }

    /// The keys of a bounded command were admitted before it began, so only the others are checked.
    fn reach(&mut self, points: RangeInclusive<Point>) -> storage::Result<()> {
        if self.guarded && self.interrupt_at_rows < usize::MAX && !self.shard.is_free(points) {
            self.halt.get_or_insert(Halt::NeedsTransaction { is_long: false });
        }
        self.spend(1)
    }

    fn spend(&mut self, rows: usize) -> storage::Result<()> {
        self.rows_seen += rows;
        if self.rows_seen >= self.interrupt_at_rows {
            self.halt.get_or_insert(Halt::NeedsTransaction { is_long: true });
        }
        match self.halt {
            None => Ok(()),
            Some(Halt::NeedsTransaction { is_long: true }) => Err(Interrupt::TooLong.into()),
            Some(_) => Err(Interrupt::OutOfReach.into()),
        }
    }
}

impl ReadRows for OverlayView<'_, '_> {
    fn get(&mut self, key: &[u8]) -> storage::Result<Option<Bytes>> {
        let is_code = code::is_code_row(key)
            && !self.shard.ownership.arcs.is_empty()
            && !self.shard.locks().awaits_flush();
        if is_code && let Some(copy) = self.shard.code.read(self.overlay).get(key) {
            return self.spend(1).map(|()| Some(copy));
        }
        let point = point_of_row(key);
        self.reach(point..=point)?;
        let value = self.overlay.get(key)?;
        if is_code
            && self.guarded
            && let Some(value) = &value
        {
            self.shard.code.update(|code| code.insert(key, value));
        }
        self.rows_seen += value.as_deref().map_or(0, rows_in);
        Ok(value)
    }

    fn prefetch(&self, keys: &[&[u8]]) {
        self.overlay.prefetch(keys);
    }

    fn scan(
        &mut self,
        range: Range<&[u8]>,
        direction: Direction,
        visit: &mut Visitor,
    ) -> storage::Result<()> {
        self.reach(span(&range).map_or(0..=Point::MAX, |(_, points)| points))?;
        let (mut rows, most_rows) = (0, self.interrupt_at_rows.saturating_sub(self.rows_seen));
        self.overlay.scan(range, direction, &mut |key, value| {
            rows += rows_in(value);
            visit(key, value) && rows < most_rows
        })?;
        self.spend(rows)
    }
}

impl ReadSurroundings for OverlayView<'_, '_> {
    fn clock_us(&mut self) -> u64 {
        self.shard.clock_us += 1;
        self.shard.clock_us
    }

    fn listeners(&self, kind: TopicKind, name: &[u8]) -> usize {
        self.shard.subscriptions.borrow().listeners(kind, name)
    }

    fn receivers(&self, kind: TopicKind, channel: &[u8]) -> usize {
        self.shard.subscriptions.borrow().receivers(kind, channel)
    }
}

impl Surroundings for OverlayView<'_, '_> {
    fn emit(&mut self, event: Event) {
        self.shard.events.push(event);
    }
}

impl ReadView for OverlayView<'_, '_> {
    fn cluster_version(&self) -> ProtocolVersion {
        self.cluster_version
    }

    fn interest(&self) -> Interest {
        self.shard.subscriptions.borrow().interest()
    }

    fn arcs(&self) -> &Arcs {
        if self.guarded { Arcs::whole_ring() } else { &self.shard.ownership.arcs }
    }

    fn counts(&mut self, db: u8) -> Counts {
        // The halt is kept, and is noticed when the command ends.
        drop(self.reach(0..=Point::MAX));
        self.shard.counts.read(self.overlay)[usize::from(db)]
    }

    fn pause(&mut self) -> storage::Result<()> {
        self.spend(PAUSE_ROWS)
    }

    fn expect_long_work(&mut self) -> storage::Result<()> {
        if self.guarded && self.interrupt_at_rows == usize::MAX {
            self.halt.get_or_insert(Halt::NeedsTransaction { is_long: true });
        }
        self.spend(0)
    }

    fn rows_seen(&self) -> usize {
        self.rows_seen
    }

    fn now_ms(&self) -> u64 {
        self.now_ms
    }

    fn clock_doubt_ms(&self) -> u64 {
        self.doubt_ms
    }

    fn random(&mut self) -> u64 {
        self.shard.rng.u64(..)
    }
}

impl View for OverlayView<'_, '_> {
    fn put(&mut self, key: Bytes, value: Bytes) {
        let old = rows::expiry(&key, &value).map_or(Ok(None), |_| self.overlay.get(&key));
        let old = old.unwrap_or_else(|failure| {
            self.failure = Some(failure);
            None
        });
        let old_expiry_ms = old.and_then(|old| rows::expiry(&key, &old));
        self.put_key(key, value, old_expiry_ms);
    }

    fn put_key(&mut self, key: Bytes, value: Bytes, old_expiry_ms: Option<u64>) {
        self.shard.expiries.note(&key, &value, old_expiry_ms);
        self.follow(&key, Some(&value));
        self.overlay.put(key, value);
    }

    fn delete(&mut self, key: Bytes) {
        self.follow(&key, None);
        self.overlay.delete(key);
    }

    fn delete_range(&mut self, range: Range<Bytes>) {
        if let Some(export) = &mut self.shard.export {
            export.stream.follow_member_range(&range);
        }
        self.overlay.delete_range(range);
    }

    fn add_counts(&mut self, db: u8, _point: Point, change: Counts) {
        self.shard.counts.update(|counts| counts[usize::from(db)] += change);
    }

    fn flush(&mut self, db: u8) {
        row_ranges(db..db + 1, &self.shard.ownership.arcs).for_each(|range| self.overlay.delete_range(range));
        if let Some(export) = &mut self.shard.export {
            export.stream.follow_flush(db);
        }
        if usize::from(db) >= DATABASES {
            return self.shard.code.update(|code| code.clear());
        }
        self.shard.counts.update(|counts| counts[usize::from(db)] = Counts::default());
        let key_counts = self.shard.key_counts(self.overlay);
        self.shard.expiries.clear_if_needless(key_counts, self.overlay);
        self.shard.watches.update(|watches| watches.end_where(|key, _| key.db() == db));
        self.shard.wait_queues.flush(db);
        if self.interest().is_tracking {
            self.emit(Event::AllChanged);
        }
    }
}

impl ReadKeyspace for OverlayView<'_, '_> {
    fn admit(&mut self, point: Point) -> Result<(), Halt> {
        if self.shard.is_free(point..=point) {
            Ok(())
        } else if self.shard.serves(point..=point) {
            // A transaction waits its turn for the lock, where a retry could starve.
            Err(Halt::NeedsTransaction { is_long: false })
        } else {
            Err(Halt::Elsewhere(self.shard.new_owner_of(point)))
        }
    }

    fn allow_interruption(&mut self, allowed: bool) {
        self.interrupt_at_rows = if allowed { self.rows_seen + ROW_BUDGET } else { usize::MAX };
    }

    fn take_halt(&mut self) -> Option<Halt> {
        self.halt.take()
    }

    fn spent_bytes(&self) -> usize {
        self.overlay.written_bytes() + self.rows_seen * ROW_BYTES
    }

    fn is_watched(&mut self, key: KeyId, caller: Caller) -> storage::Result<bool> {
        self.reach(key.point()..=key.point())?;
        Ok(self.shard.watches.read(self.overlay).is_intact(key, caller))
    }

    fn must_yield(&self, wait: Wait, is_changed: bool) -> bool {
        let queues = &self.shard.wait_queues;
        queues
            .claims(wait.key)
            .any(|claim| claim.precedes(wait, is_changed || queues.is_wake_up_due_before(wait)))
    }
}

impl Keyspace for OverlayView<'_, '_> {
    fn watch(&mut self, key: KeyId, caller: Caller) {
        self.shard.watches.update(|watches| watches.insert(key, caller));
    }

    fn wait(&mut self, wait: Wait, waits: bool) {
        if waits { self.shard.wait_queues.join(wait) } else { self.shard.wait_queues.leave(wait) }
    }

    fn events(&mut self) -> &mut Vec<Event> {
        &mut self.shard.events
    }
}
