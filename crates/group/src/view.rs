//! How commands see a leader's overlay.

use std::ops::Range;

use bytes::Bytes;
use commands::rows::{self, KeyId};
use commands::{
    Counts, DATABASES, Event, Interest, ReadSurroundings, ReadView, Surroundings, TopicKind, View, code,
};
use execution::{Keyspace, PAUSE_ROWS, ROW_BYTES, ReadKeyspace, Rows, rows_in, span};
use protocol::{Access, Caller, Halt, LockMode, LogIndex, ProtocolVersion, TransactionId, Wait};
use replication::Overlay;
use ring::{Arcs, Point};
use storage::{Direction, Interrupt, ReadRows, StorageError, Visitor};
use txn::Target;

use crate::row_ranges::row_ranges;
use crate::shard::Shard;

/// A command that reads more rows than this starts over in a transaction, which can pause.
const ROW_BUDGET: usize = 10_000;

const NEEDS_TRANSACTION: Halt = Halt::NeedsTransaction { is_long: false };

/// What a view lets commands touch.
pub(crate) enum Guard {
    /// Anything. The group's own work knows what it may touch. In all other cases the view poses as the whole keyspace.
    None,
    /// The group's keys that are not locked.
    Unlocked,
    /// Of those, the ones that were not written after this entry.
    UnchangedSince(LogIndex),
    /// The group's keys that a transaction can lock at once, or that `holder` has. They are collected.
    Lockable { holder: Option<TransactionId>, keys: Vec<KeyId> },
}

pub(crate) struct OverlayView<'a, 'b> {
    pub overlay: &'a mut Overlay<'b>,
    pub shard: &'a mut Shard,
    now_ms: u64,
    doubt_ms: u64,
    cluster_version: ProtocolVersion,
    pub guard: Guard,
    pub rows_seen: usize,
    interrupt_at_rows: usize,
    halt: Option<Halt>,
    /// Whether the work could still be dropped without a trace. Only then does it halt for rows that are on disk.
    may_restart: bool,
    /// A read that failed within a write, which has no way to say so.
    failure: Option<StorageError>,
}

impl<'a, 'b> OverlayView<'a, 'b> {
    pub fn new(overlay: &'a mut Overlay<'b>, shard: &'a mut Shard, now_ms: u64) -> Self {
        Self {
            overlay,
            shard,
            now_ms,
            doubt_ms: 0,
            cluster_version: ProtocolVersion::BASE,
            guard: Guard::None,
            rows_seen: 0,
            interrupt_at_rows: usize::MAX,
            halt: None,
            may_restart: false,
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
        Self { guard: Guard::Unlocked, doubt_ms, cluster_version, ..Self::new(overlay, shard, now_ms) }
    }

    /// Runs work of the group's own. `None` if it was dropped before its first write, because rows are on disk.
    pub fn unless_cold<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> storage::Result<T>,
    ) -> storage::Result<Option<T>> {
        self.may_restart = true;
        let outcome = work(self);
        self.may_restart = false;
        if self.halt.take_if(|halt| matches!(halt, Halt::Cold)).is_some() {
            Ok(None)
        } else {
            outcome.map(Some)
        }
    }

    pub fn finish(self) -> storage::Result<()> {
        self.shard.save_counts(self.overlay);
        self.shard.expiries.save(self.overlay);
        self.failure.map_or(Ok(()), Err)
    }

    /// Tells watchers, waiters and a running move of a change to a row.
    fn follow(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.may_restart = false;
        self.shard.watches.update(|watches| watches.touch(key));
        self.shard.wait_queues.touch(key, value.is_some());
        self.shard.recent_writes.record(key, self.overlay.open_index());
        if let Some(export) = self.shard.export.as_mut().filter(|export| export.stream.has_copied(key)) {
            // The old value is only wanted for counting keys, and a member's may be large.
            match KeyId::of_row(key).map_or(Ok(None), |_| self.overlay.get(key)) {
                Ok(old) => export.stream.follow(key, old.as_deref(), value),
                Err(failure) => self.failure = Some(failure),
            }
        }
    }

    /// Of the row that `value` will replace, if `value` has an expiry itself.
    fn replaced_expiry_ms(&mut self, key: &[u8], value: &[u8]) -> Option<u64> {
        rows::expiry(key, value)?;
        let old = self.overlay.get(key).unwrap_or_else(|failure| {
            self.failure = Some(failure);
            None
        });
        rows::expiry(key, &old?)
    }

    /// The keys of a bounded command were admitted before it began, so only the others are checked.
    fn reach(&mut self, target: impl FnOnce() -> Target) -> storage::Result<()> {
        if self.interrupt_at_rows < usize::MAX && self.halt.is_none() {
            // Its keys are not known ahead, so no other group could run it whole either.
            self.halt = self.check(target(), Access::Write).err().map(|halt| match halt {
                Halt::Elsewhere(_) => NEEDS_TRANSACTION,
                halt => halt,
            });
        }
        self.spend(1)
    }

    fn check(&mut self, target: Target, access: Access) -> Result<(), Halt> {
        let points = target.points().expect("commands touch keys");
        if self.is_guarded() && !self.shard.serves(points.clone()) {
            return Err(Halt::Elsewhere(self.shard.new_owner_of(*points.start())));
        }
        match (&mut self.guard, target) {
            (Guard::None, _) => Ok(()),
            // A transaction waits its turn for the lock, where a retry could starve.
            (Guard::Unlocked, _) => self.passes_locks(target, access).then_some(()).ok_or(NEEDS_TRANSACTION),
            (&mut Guard::UnchangedSince(since), Target::Key(key)) => {
                let is_unchanged =
                    self.shard.recent_writes.last_write(key, self.overlay.newest_index()) <= since;
                (is_unchanged && self.passes_locks(target, Access::Read)).then_some(()).ok_or(Halt::Conflict)
            }
            (Guard::Lockable { holder, keys }, Target::Key(key)) => {
                self.shard.locks().is_open(key, *holder).then(|| keys.push(key)).ok_or(Halt::Conflict)
            }
            _ => Err(NEEDS_TRANSACTION),
        }
    }

    /// A read may share a key with readers, unless it would delete the key as expired.
    fn passes_locks(&mut self, target: Target, access: Access) -> bool {
        match (self.shard.locks().held(target), target) {
            (None, _) => true,
            (Some(mode), Target::Key(key)) if mode < LockMode::Exclusive && access == Access::Read => {
                let (own, latest_ms, mut is_due) = (key.key_rows(), self.now_ms + self.doubt_ms, false);
                let scanned = self.overlay.scan(
                    &own.start[..]..&own.end[..],
                    Direction::Forward,
                    &mut |row_key, value| {
                        is_due |= rows::expiry(row_key, value).is_some_and(|at_ms| at_ms <= latest_ms);
                        true
                    },
                );
                self.failure = self.failure.take().or(scanned.err());
                !is_due
            }
            _ => false,
        }
    }

    fn read<T>(&mut self, read: impl FnOnce(&mut Overlay) -> storage::Result<T>) -> storage::Result<T> {
        self.overlay.may_wait = !self.may_restart;
        let outcome = read(self.overlay);
        self.overlay.may_wait = true;
        if let Err(StorageError::WouldBlock) = outcome {
            self.halt = Some(Halt::Cold);
            return Err(Interrupt::OutOfReach.into());
        }
        outcome
    }

    fn is_guarded(&self) -> bool {
        !matches!(self.guard, Guard::None)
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
            && self.shard.locks().held(Target::CodeCopies) != Some(LockMode::Exclusive);
        if is_code && let Some(copy) = self.shard.code.read(self.overlay).get(key) {
            return self.spend(1).map(|()| Some(copy));
        }
        self.reach(|| Target::of_row(key))?;
        let value = self.read(|overlay| overlay.get(key))?;
        if is_code
            && self.is_guarded()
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
        self.reach(|| {
            span(&range).map_or(Target::Whole, |(_, points)| Target::of_rows(range.clone(), points))
        })?;
        let (mut rows, most_rows) = (0, self.interrupt_at_rows.saturating_sub(self.rows_seen));
        self.read(|overlay| {
            overlay.scan(range, direction, &mut |key, value| {
                rows += rows_in(value);
                visit(key, value) && rows < most_rows
            })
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
        self.shard.subscriptions.lock().listeners(kind, name)
    }

    fn receivers(&self, kind: TopicKind, channel: &[u8]) -> usize {
        self.shard.subscriptions.lock().receivers(kind, channel)
    }
}

impl Surroundings for OverlayView<'_, '_> {
    fn emit(&mut self, event: Event) {
        self.may_restart = false;
        self.shard.events.push(event);
    }
}

impl ReadView for OverlayView<'_, '_> {
    fn cluster_version(&self) -> ProtocolVersion {
        self.cluster_version
    }

    fn interest(&self) -> Interest {
        self.shard.subscriptions.interest()
    }

    fn arcs(&self) -> &Arcs {
        if self.is_guarded() { Arcs::whole_ring() } else { &self.shard.ownership.arcs }
    }

    fn counts(&mut self, db: u8) -> Counts {
        // The halt is kept, and is noticed when the command ends.
        drop(self.reach(|| Target::Whole));
        self.shard.counts.read(self.overlay)[usize::from(db)]
    }

    fn pause(&mut self) -> storage::Result<()> {
        self.spend(PAUSE_ROWS)
    }

    fn expect_long_work(&mut self) -> storage::Result<()> {
        if self.is_guarded() && self.interrupt_at_rows == usize::MAX {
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
        let old_expiry_ms = self.replaced_expiry_ms(&key, &value);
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
        self.may_restart = false;
        if let Some(export) = &mut self.shard.export {
            export.stream.follow_member_range(&range);
        }
        self.overlay.delete_range(range);
    }

    fn add_counts(&mut self, db: u8, _point: Point, change: Counts) {
        self.may_restart = false;
        self.shard.counts.update(|counts| counts[usize::from(db)] += change);
    }

    fn flush(&mut self, db: u8) {
        self.may_restart = false;
        row_ranges(db..db + 1, &self.shard.ownership.arcs).for_each(|range| self.overlay.delete_range(range));
        if let Some(export) = &mut self.shard.export {
            export.stream.follow_flush(db);
        }
        self.shard.recent_writes.forget();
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
    fn admit(&mut self, db: u8, key: &[u8], access: Access) -> Result<(), Halt> {
        // Mostly nothing is locked, and the key needn't be hashed twice.
        if matches!(self.guard, Guard::Unlocked) && self.shard.locks().is_empty() {
            let point = ring::point_of(key);
            if self.shard.serves(point..=point) {
                return Ok(());
            }
        }
        self.check(Target::Key(rows::key_id(db, key)), access)
    }

    fn allow_interruption(&mut self, allowed: bool) {
        self.interrupt_at_rows = if allowed { self.rows_seen + ROW_BUDGET } else { usize::MAX };
    }

    fn begin_command(&mut self) -> bool {
        self.may_restart = true;
        self.overlay.is_cold
    }

    fn take_halt(&mut self) -> Option<Halt> {
        self.halt.take()
    }

    fn spent_bytes(&self) -> usize {
        self.overlay.written_bytes() + self.rows_seen * ROW_BYTES
    }

    fn is_watched(&mut self, key: KeyId, caller: Caller) -> storage::Result<bool> {
        self.reach(|| Target::Key(key))?;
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

    fn write_many(&mut self, rows: Rows) {
        for (key, value) in &rows {
            if let Some(value) = value {
                let old_expiry_ms = self.replaced_expiry_ms(key, value);
                self.shard.expiries.note(key, value, old_expiry_ms);
            }
            self.follow(key, value.as_deref());
        }
        self.overlay.write_many(rows);
    }
}
