//! The stage of a transaction. It runs inside the coroutine, and suspends it to fetch rows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;
use commands::rows::{KeyId, key_row, point_of_row};
use commands::{Counts, Event, Interest, Surroundings, TopicKind, View, code, value_row_of};
use corosensei::Yielder;
use execution::{PAUSE_ROWS, Stage, Stretch, rows_in, stretches};
use protocol::{Caller, Claim, DatabaseCounts, Found, Halt, Operation, Wait, Want};
use pubsub::SharedSubscriptions;
use ring::{Arcs, GroupId, Point, Ring};
use storage::{Direction, ReadRows, Result, StorageError, Visitor, key_after};

use super::cache::Cache;
use crate::code::CodeCache;

/// The loop gets a turn after this many rows, or their like in pauses.
const SLICE_ROWS: usize = 4_000;

/// What a fetch counts as towards a script's limit.
const OWN_FETCH_ROWS: usize = 10;
const ROUND_TRIP_ROWS: usize = 200;

const FIRST_PAGE_ROWS: usize = 16;
const LONGEST_PAGE_ROWS: usize = 8_192;
/// After this many misses in a row within one collection, another group's members are fetched by the page.
const MISSES_BEFORE_PAGING: usize = 8;

/// What the coroutine asks of each group. With nothing, it only gives the loop a turn.
pub(super) type Wants = BTreeMap<GroupId, Vec<Want>>;
/// A group that can't serve its wants now is left out.
type Answers = BTreeMap<GroupId, Vec<Found>>;

#[derive(Default)]
pub(super) struct Findings {
    pub found: Answers,
    /// The groups that are left out because long work has their seat.
    pub busy: BTreeSet<GroupId>,
}

/// Only reads reach it: a transaction's writes are all held back above it.
pub(super) struct Remote<'a> {
    pub yielder: &'a Yielder<Option<Findings>, Wants>,
    pub ring: Ring,
    pub subscriptions: SharedSubscriptions,
    pub now_us: u64,
    pub doubt_ms: u64,
    pub rng: fastrand::Rng,
    pub home: GroupId,
    /// The home's copies.
    pub code: CodeCache,
    /// Whether the transaction is for one operation that is known to run long.
    pub is_long: bool,
    pub state: State,
}

#[derive(Default)]
pub(super) struct State {
    cache: Cache,
    /// Groups that could not serve the keys which commands declared.
    unavailable: BTreeSet<GroupId>,
    /// Known once every group is locked whole.
    counts: Option<DatabaseCounts>,
    busy: BTreeSet<GroupId>,
    /// At the declared keys.
    claims: BTreeMap<KeyId, Vec<Claim>>,
    /// The rows with the bytes of the large strings among those keys.
    value_rows: BTreeMap<Bytes, Bytes>,
    intact_watches: BTreeSet<(KeyId, Caller)>,
    clock_readings: u64,
    events: Vec<Event>,
    halt: Option<Halt>,
    is_cancelled: bool,
    is_interruptible: bool,
    is_seated_at_home: bool,
    /// The rows of code that the home had no copy of.
    pub fetched_code: Vec<(Bytes, Bytes)>,
    rows_seen: usize,
    slice_rows: usize,
    /// The collection of the latest misses, and how many there were.
    misses: (Option<KeyId>, usize),
}

impl Remote<'_> {
    /// Locks and fetches the rows of keys, and asks after watches, in one round.
    pub fn prefetch(&mut self, key_rows: Vec<Bytes>, watches: Vec<(KeyId, Caller)>) {
        let mut wants = Wants::new();
        for key in key_rows {
            wants.entry(self.owner(&key)).or_default().push(Want::Row(key));
        }
        for (key, caller) in watches {
            wants.entry(self.ring.owner(key.point())).or_default().push(Want::Watched(key, caller));
        }
        let mut answers = self.suspend(wants.clone());
        for (group, wants) in wants {
            let Some(found) = answers.remove(&group) else {
                self.state.unavailable.insert(group);
                continue;
            };
            for pair in wants.into_iter().zip(found) {
                match pair {
                    (Want::Row(key), Found::Row(value, claims)) => {
                        if !claims.is_empty() {
                            self.state.claims.extend(KeyId::of_row(&key).map(|key| (key, claims)));
                        }
                        if let Some(value_row) = value.as_ref().and_then(|value| value_row_of(&key, value)) {
                            self.state.value_rows.insert(key.clone(), value_row);
                        }
                        self.state.cache.insert(key, value);
                    }
                    (Want::Watched(key, caller), Found::Flag(true)) => {
                        self.state.intact_watches.insert((key, caller));
                    }
                    _ => {}
                }
            }
        }
    }

    /// Fetches the large strings that the operations will read in one more round, and not in one each.
    pub fn prefetch_strings<'a>(&mut self, operations: impl Iterator<Item = &'a Operation>) {
        let mut wanted = Vec::new();
        for operation in operations {
            if self.state.value_rows.is_empty() {
                break;
            }
            operation.for_each_request(&mut |db, command, args| {
                let keys = command.keys(args).filter(|_| command.reads_strings());
                wanted.extend(keys.filter_map(|key| self.state.value_rows.remove(&key_row(db, key)[..])));
            });
        }
        if !wanted.is_empty() {
            self.prefetch(wanted, Vec::new());
        }
    }

    /// Has every group keep a snapshot of this instant. Returns the groups, unless some can't.
    pub fn pin(&mut self, caller: Caller) -> Option<Vec<GroupId>> {
        self.lock_all()?;
        let pinned = self.ask_all(&Want::Pin(caller));
        pinned.keys().eq(&self.ring.groups()).then(|| pinned.into_keys().collect())
    }

    fn lock_all(&mut self) -> Option<DatabaseCounts> {
        if self.state.counts.is_none() {
            let (findings, mut total) = (self.ask_all(&Want::Whole), DatabaseCounts::default());
            for group in self.ring.groups() {
                let Found::Whole(arcs, counts) = findings.get(&group)?.first()? else { return None };
                // While arcs move, the ring and the groups disagree, and some keys would be missed.
                (*arcs == self.ring.arcs_of(group)).then_some(())?;
                total.iter_mut().zip(counts.iter()).for_each(|(total, &counts)| *total += counts);
            }
            self.state.counts = Some(total);
        }
        self.state.counts
    }

    fn suspend(&mut self, mut wants: Wants) -> Answers {
        wants.retain(|group, _| !self.state.busy.contains(group));
        let findings = if self.state.is_cancelled { None } else { self.yielder.suspend(wants) };
        self.state.is_cancelled = findings.is_none();
        let Findings { found, busy } = findings.unwrap_or_default();
        self.state.busy.extend(busy);
        found
    }

    fn ask_all(&mut self, want: &Want) -> Answers {
        self.suspend(self.ring.groups().into_iter().map(|group| (group, vec![want.clone()])).collect())
    }

    fn ask(&mut self, group: GroupId, want: Want) -> Result<Found> {
        self.state.cache.make_room();
        self.state.rows_seen += if group == self.home { OWN_FETCH_ROWS } else { ROUND_TRIP_ROWS };
        let found =
            self.suspend([(group, vec![want])].into()).remove(&group).and_then(|mut found| found.pop());
        found.ok_or_else(|| self.interrupt())
    }

    fn interrupt(&mut self) -> StorageError {
        self.state.halt = Some(self.lack());
        StorageError::Interrupted
    }

    /// Why a group's rows are not to be had. Only waiting for long work has no time limit.
    fn lack(&self) -> Halt {
        if self.state.busy.is_empty() { Halt::Elsewhere(None) } else { Halt::Yield }
    }

    fn owner(&self, key: &[u8]) -> GroupId {
        self.ring.owner(point_of_row(key))
    }

    fn spend(&mut self, rows: usize) -> Result<()> {
        self.state.rows_seen += rows;
        self.state.slice_rows += rows;
        if self.state.slice_rows >= SLICE_ROWS {
            // The next try finds the code at home, and so does not hold the group that stores it.
            if self.state.is_interruptible && !self.is_long && !self.state.fetched_code.is_empty() {
                self.state.halt = Some(Halt::NeedsTransaction { is_long: true });
                return Err(StorageError::Interrupted);
            }
            self.state.slice_rows = 0;
            self.suspend(Wants::new());
        }
        if self.state.is_cancelled { Err(self.interrupt()) } else { Ok(()) }
    }

    /// While the transaction holds the home's seat, no flush can outdate the home's copies.
    fn get_code(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        if !self.state.is_seated_at_home && self.suspend([(self.home, Vec::new())].into()).is_empty() {
            return Err(self.interrupt());
        }
        self.state.is_seated_at_home = true;
        if let Some(known) = self.state.cache.get(key).or_else(|| self.code.get(key).map(Some)) {
            return Ok(known);
        }
        let key = Bytes::copy_from_slice(key);
        let Found::Row(value, _) = self.ask(self.owner(&key), Want::Row(key.clone()))? else {
            return Err(self.interrupt());
        };
        self.state.fetched_code.extend(value.clone().map(|value| (key.clone(), value)));
        self.state.cache.insert(key, value.clone());
        Ok(value)
    }

    fn fetch_page(&mut self, stretch: &Stretch, backward: bool, most_rows: usize) -> Result<()> {
        let want =
            Want::Page { rows: stretch.rows.clone(), points: stretch.points.clone(), backward, most_rows };
        let Found::Page { rows, is_last } = self.ask(stretch.group, want)? else {
            return Err(self.interrupt());
        };
        let mut known = stretch.rows.clone();
        match rows.last().filter(|_| !is_last) {
            Some((key, _)) if backward => known.start = key.clone(),
            Some((key, _)) => known.end = key_after(key).into(),
            None => {}
        }
        rows.into_iter().for_each(|(key, value)| self.state.cache.insert(key, Some(value)));
        self.state.cache.mark_complete(known);
        Ok(())
    }

    /// Returns whether the visitor wants more.
    fn scan_stretch(
        &mut self,
        mut rest: Stretch,
        backward: bool,
        page_rows: &mut usize,
        visit: &mut Visitor,
    ) -> Result<bool> {
        while !rest.rows.is_empty() {
            let Range { start, end } = rest.rows.clone();
            let known = match backward {
                false => self.state.cache.complete_from(&start).map(|known_end| start..known_end.min(end)),
                true => self.state.cache.complete_below(&end).map(|known_start| known_start.max(start)..end),
            };
            let Some(known) = known else {
                self.fetch_page(&rest, backward, *page_rows)?;
                *page_rows = LONGEST_PAGE_ROWS.min(*page_rows * 4);
                continue;
            };
            let (mut rows, mut seen) = (self.state.cache.range(&known), 0);
            let wanted = std::iter::from_fn(|| if backward { rows.next_back() } else { rows.next() }).all(
                |(key, value)| {
                    seen += rows_in(value);
                    visit(key, value)
                },
            );
            drop(rows);
            self.spend(seen)?;
            if !wanted {
                return Ok(false);
            }
            rest.rows = if backward { rest.rows.start..known.start } else { known.end..rest.rows.end };
        }
        Ok(true)
    }
}

impl ReadRows for Remote<'_> {
    fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        self.spend(1)?;
        if code::is_code_row(key) {
            return self.get_code(key);
        }
        if let Some(value) = self.state.cache.get(key) {
            self.spend(value.as_deref().map_or(0, rows_in))?;
            return Ok(value);
        }
        let (group, key, collection) =
            (self.owner(key), Bytes::copy_from_slice(key), KeyId::of_member_row(key));
        let (last, count) = self.state.misses;
        self.state.misses = (collection, if last == collection { count + 1 } else { 1 });
        let value =
            match collection.filter(|_| group != self.home && self.state.misses.1 > MISSES_BEFORE_PAGING) {
                Some(id) => {
                    let rows = self.state.cache.unknown_start_of(key.clone()..id.member_rows().end);
                    // Members may be read in any order, so reading far ahead pays only while all of it is kept.
                    let most_rows =
                        if self.state.cache.has_overflowed() { FIRST_PAGE_ROWS } else { LONGEST_PAGE_ROWS };
                    let rest = Stretch { group, points: id.point()..=id.point(), rows };
                    self.fetch_page(&rest, false, self.state.misses.1.min(most_rows))?;
                    self.state.cache.get(&key).flatten()
                }
                None => {
                    let Found::Row(value, _) = self.ask(group, Want::Row(key.clone()))? else {
                        return Err(self.interrupt());
                    };
                    self.state.cache.insert(key, value.clone());
                    value
                }
            };
        self.spend(value.as_deref().map_or(0, rows_in))?;
        Ok(value)
    }

    fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
        let mut page_rows = FIRST_PAGE_ROWS;
        for stretch in stretches(range, direction, &self.ring) {
            if !self.scan_stretch(stretch, direction == Direction::Backward, &mut page_rows, visit)? {
                break;
            }
        }
        Ok(())
    }
}

impl Surroundings for Remote<'_> {
    fn clock_us(&mut self) -> u64 {
        self.state.clock_readings += 1;
        self.now_us + self.state.clock_readings
    }

    fn listeners(&self, kind: TopicKind, name: &[u8]) -> usize {
        self.subscriptions.borrow().listeners(kind, name)
    }

    fn receivers(&self, kind: TopicKind, channel: &[u8]) -> usize {
        self.subscriptions.borrow().receivers(kind, channel)
    }

    fn emit(&mut self, event: Event) {
        self.state.events.push(event);
    }
}

impl View for Remote<'_> {
    fn interest(&self) -> Interest {
        self.subscriptions.borrow().interest()
    }

    fn put(&mut self, _: Bytes, _: Bytes) {}

    fn delete(&mut self, _: Bytes) {}

    fn delete_range(&mut self, _: Range<Bytes>) {}

    fn arcs(&self) -> &Arcs {
        Arcs::whole_ring()
    }

    fn counts(&mut self, db: u8) -> Counts {
        self.lock_all().map(|counts| counts[usize::from(db)]).unwrap_or_else(|| {
            self.interrupt();
            Counts::default()
        })
    }

    fn add_counts(&mut self, _: u8, _: Point, _: Counts) {}

    fn flush(&mut self, _: u8) {}

    fn pause(&mut self) -> Result<()> {
        self.spend(PAUSE_ROWS)
    }

    fn rows_seen(&self) -> usize {
        self.state.rows_seen
    }

    fn now_ms(&self) -> u64 {
        self.now_us / 1000
    }

    fn clock_doubt_ms(&self) -> u64 {
        self.doubt_ms
    }

    fn random(&mut self) -> u64 {
        self.rng.u64(..)
    }
}

impl Stage for Remote<'_> {
    fn admit(&mut self, point: Point) -> std::result::Result<(), Halt> {
        if self.state.unavailable.contains(&self.ring.owner(point)) { Err(self.lack()) } else { Ok(()) }
    }

    fn allow_interruption(&mut self, allowed: bool) {
        self.state.is_interruptible = allowed;
    }

    fn take_halt(&mut self) -> Option<Halt> {
        self.state.halt.take()
    }

    fn spent_bytes(&self) -> usize {
        0
    }

    fn watch(&mut self, _: KeyId, _: Caller) {}

    fn is_watched(&mut self, key: KeyId, caller: Caller) -> Result<bool> {
        match self.admit(key.point()) {
            Ok(()) => Ok(self.state.intact_watches.contains(&(key, caller))),
            Err(_) => Err(self.interrupt()),
        }
    }

    fn wait(&mut self, _: Wait, _: bool) {}

    fn must_yield(&self, wait: Wait, is_changed: bool) -> bool {
        self.state.claims.get(&wait.key).into_iter().flatten().any(|claim| claim.precedes(wait, is_changed))
    }

    fn events(&mut self) -> &mut Vec<Event> {
        &mut self.state.events
    }
}
