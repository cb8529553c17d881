//! All groups' rows, as a transaction's commands read them. A read that the cache can't answer stops the coroutine.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;
use commands::rows::{KeyId, key_row, point_of_row};
use commands::{Counts, Interest, ReadSurroundings, ReadView, TopicKind, code, value_row_of};
use execution::{PAUSE_ROWS, ReadKeyspace, Stretch, rows_in, stretches};
use protocol::{Caller, Claim, DatabaseCounts, Fetch, Fetched, Halt, Operation, ProtocolVersion, Wait};
use pubsub::SharedSubscriptions;
use ring::{Arcs, GroupId, Point, Ring};
use storage::{Direction, Interrupt, ReadRows, Result, StorageError, Visitor, key_after};

use super::Setting;
use super::fetcher::{Answers, Fetcher, Fetches};
use super::row_cache::RowCache;
use crate::code_cache::CodeCache;

/// The loop gets a turn after this many rows, or their like in pauses.
const SLICE_ROWS: usize = 4_000;

/// What a fetch counts as towards a script's limit.
const OWN_FETCH_ROWS: usize = 10;
const ROUND_TRIP_ROWS: usize = 200;

const FIRST_PAGE_ROWS: usize = 16;
const LONGEST_PAGE_ROWS: usize = 8_192;
/// After this many misses in a row within one collection, another group's members are fetched by the page.
const MISSES_BEFORE_PAGING: usize = 8;

/// Only reads reach it: a transaction's writes are all held back above it.
pub(super) struct RemoteRows<'a> {
    fetcher: Fetcher<'a>,
    ring: Ring,
    subscriptions: SharedSubscriptions,
    now_us: u64,
    doubt_ms: u64,
    cluster_version: ProtocolVersion,
    rng: fastrand::Rng,
    home: GroupId,
    /// The home's copies.
    code: CodeCache,
    /// Whether the transaction is for one operation that is known to run long.
    is_long: bool,
    state: State,
}

#[derive(Default)]
struct State {
    cache: RowCache,
    /// Groups that could not serve the keys which commands declared.
    unavailable: BTreeSet<GroupId>,
    /// Known once every group is locked whole.
    counts: Option<DatabaseCounts>,
    /// At the declared keys.
    claims: BTreeMap<KeyId, Vec<Claim>>,
    /// The rows with the bytes of the large strings among those keys.
    value_rows: BTreeMap<Bytes, Bytes>,
    intact_watches: BTreeSet<(KeyId, Caller)>,
    clock_readings: u64,
    halt: Option<Halt>,
    is_interruptible: bool,
    holds_home_lock: bool,
    /// The rows of code that the home had no copy of.
    fetched_code: Vec<(Bytes, Bytes)>,
    rows_seen: usize,
    slice_rows: usize,
    /// The collection of the latest misses, and how many there were.
    misses: (Option<KeyId>, usize),
}

impl<'a> RemoteRows<'a> {
    pub fn new(fetcher: Fetcher<'a>, home: GroupId, is_long: bool, setting: &Setting) -> Self {
        Self {
            fetcher,
            ring: setting.ring.clone(),
            subscriptions: setting.subscriptions.clone(),
            now_us: setting.now_us,
            doubt_ms: setting.doubt_ms,
            cluster_version: setting.cluster_version,
            rng: fastrand::Rng::with_seed(setting.seed),
            home,
            code: setting.code.clone(),
            is_long,
            state: State::default(),
        }
    }

    pub fn into_fetched_code(self) -> Vec<(Bytes, Bytes)> {
        self.state.fetched_code
    }

    /// Locks and fetches the rows of keys, and asks after watches, in one round.
    pub fn prefetch(&mut self, key_rows: Vec<Bytes>, watches: Vec<(KeyId, Caller)>) {
        let mut fetches = Fetches::new();
        for key in key_rows {
            fetches.entry(self.owner(&key)).or_default().push(Fetch::Row(key));
        }
        for (key, caller) in watches {
            fetches.entry(self.ring.owner(key.point())).or_default().push(Fetch::Watched(key, caller));
        }
        let mut answers = self.fetcher.fetch(fetches.clone());
        for (group, fetches) in fetches {
            let Some(fetched) = answers.remove(&group) else {
                self.state.unavailable.insert(group);
                continue;
            };
            for pair in fetches.into_iter().zip(fetched) {
                match pair {
                    (Fetch::Row(key), Fetched::Row(value, claims)) => {
                        if !claims.is_empty() {
                            self.state.claims.extend(KeyId::of_row(&key).map(|key| (key, claims)));
                        }
                        if let Some(value_row) = value.as_ref().and_then(|value| value_row_of(&key, value)) {
                            self.state.value_rows.insert(key.clone(), value_row);
                        }
                        self.state.cache.insert(key, value);
                    }
                    (Fetch::Watched(key, caller), Fetched::Flag(true)) => {
                        self.state.intact_watches.insert((key, caller));
                    }
                    _ => {}
                }
            }
        }
    }

    /// Fetches the large strings that the operations will read in one more round, and not in one each.
    pub fn prefetch_strings<'o>(&mut self, operations: impl Iterator<Item = &'o Operation>) {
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
        let pinned = self.ask_all(&Fetch::Pin(caller));
        pinned.keys().eq(&self.ring.groups()).then(|| pinned.into_keys().collect())
    }

    fn lock_all(&mut self) -> Option<DatabaseCounts> {
        if self.state.counts.is_none() {
            let (findings, mut total) = (self.ask_all(&Fetch::Whole), DatabaseCounts::default());
            for group in self.ring.groups() {
                let Fetched::Whole(arcs, counts) = findings.get(&group)?.first()? else { return None };
                // While arcs move, the ring and the groups disagree, and some keys would be missed.
                (*arcs == self.ring.arcs_of(group)).then_some(())?;
                total.iter_mut().zip(counts.iter()).for_each(|(total, &counts)| *total += counts);
            }
            self.state.counts = Some(total);
        }
        self.state.counts
    }

    fn ask_all(&mut self, fetch: &Fetch) -> Answers {
        self.fetcher.fetch(self.ring.groups().into_iter().map(|group| (group, vec![fetch.clone()])).collect())
    }

    fn ask(&mut self, group: GroupId, fetch: Fetch) -> Result<Fetched> {
        self.state.cache.make_room();
        self.state.rows_seen += if group == self.home { OWN_FETCH_ROWS } else { ROUND_TRIP_ROWS };
        let fetched = self
            .fetcher
            .fetch([(group, vec![fetch])].into())
            .remove(&group)
            .and_then(|mut fetched| fetched.pop());
        fetched.ok_or_else(|| self.interrupt())
    }

    fn interrupt(&mut self) -> StorageError {
        self.state.halt = Some(self.fetcher.halt());
        if self.fetcher.is_cancelled() { Interrupt::Cancelled } else { Interrupt::OutOfReach }.into()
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
                return Err(Interrupt::TooLong.into());
            }
            self.state.slice_rows = 0;
            self.fetcher.fetch(Fetches::new());
        }
        if self.fetcher.is_cancelled() { Err(self.interrupt()) } else { Ok(()) }
    }

    /// While the transaction holds the home's lock, no flush can outdate the home's copies.
    fn get_code(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        if !self.state.holds_home_lock && self.fetcher.fetch([(self.home, Vec::new())].into()).is_empty() {
            return Err(self.interrupt());
        }
        self.state.holds_home_lock = true;
        if let Some(known) = self.state.cache.get(key).or_else(|| self.code.get(key).map(Some)) {
            return Ok(known);
        }
        let key = Bytes::copy_from_slice(key);
        let Fetched::Row(value, _) = self.ask(self.owner(&key), Fetch::Row(key.clone()))? else {
            return Err(self.interrupt());
        };
        self.state.fetched_code.extend(value.clone().map(|value| (key.clone(), value)));
        self.state.cache.insert(key, value.clone());
        Ok(value)
    }

    fn fetch_page(&mut self, stretch: &Stretch, backward: bool, most_rows: usize) -> Result<()> {
        let fetch =
            Fetch::Page { rows: stretch.rows.clone(), points: stretch.points.clone(), backward, most_rows };
        let Fetched::Page { rows, is_last } = self.ask(stretch.group, fetch)? else {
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

impl ReadRows for RemoteRows<'_> {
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
                    let Fetched::Row(value, _) = self.ask(group, Fetch::Row(key.clone()))? else {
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

impl ReadSurroundings for RemoteRows<'_> {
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
}

impl ReadView for RemoteRows<'_> {
    fn cluster_version(&self) -> ProtocolVersion {
        self.cluster_version
    }

    fn interest(&self) -> Interest {
        self.subscriptions.borrow().interest()
    }

    fn arcs(&self) -> &Arcs {
        Arcs::whole_ring()
    }

    fn pause(&mut self) -> Result<()> {
        self.spend(PAUSE_ROWS)
    }

    fn counts(&mut self, db: u8) -> Counts {
        self.lock_all().map(|counts| counts[usize::from(db)]).unwrap_or_else(|| {
            self.interrupt();
            Counts::default()
        })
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

impl ReadKeyspace for RemoteRows<'_> {
    fn admit(&mut self, point: Point) -> std::result::Result<(), Halt> {
        if self.state.unavailable.contains(&self.ring.owner(point)) {
            Err(self.fetcher.halt())
        } else {
            Ok(())
        }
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

    fn is_watched(&mut self, key: KeyId, caller: Caller) -> Result<bool> {
        match self.admit(key.point()) {
            Ok(()) => Ok(self.state.intact_watches.contains(&(key, caller))),
            Err(_) => Err(self.interrupt()),
        }
    }

    fn must_yield(&self, wait: Wait, is_changed: bool) -> bool {
        self.state.claims.get(&wait.key).into_iter().flatten().any(|claim| claim.precedes(wait, is_changed))
    }
}
