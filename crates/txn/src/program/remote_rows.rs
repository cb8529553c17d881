//! All groups' rows, as a transaction's commands read them. A read that the cache can't answer stops the coroutine.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;
use commands::rows::{KeyId, key_id, key_row, point_of_row};
use commands::{Counts, Interest, ReadSurroundings, ReadView, TopicKind, code, value_row_of};
use execution::{PAUSE_ROWS, ReadKeyspace, Stretch, rows_in, stretches};
use protocol::{
    Access, Caller, Claim, DatabaseCounts, Fetch, Fetched, Halt, Operation, ProtocolVersion, Unavailable,
    Wait,
};
use pubsub::SharedSubscriptions;
use ring::{Arcs, GroupId, Ring};
use storage::{Direction, Interrupt, ReadRows, Result, StorageError, Visitor};

use super::Setting;
use super::fetcher::{Answers, Fetcher, Fetches};
use super::guesses::Guesses;
use super::named_keys::{NamedKeys, PIECE_ROWS};
use super::row_cache::RowCache;
use crate::code_cache::CodeCache;
use crate::lock_table::Target;

/// The loop gets a turn after this many rows, or their like in pauses.
const SLICE_ROWS: usize = 500;

/// A command that shares its transaction is handed back after this many rows, to run in one of its own.
const SHARED_ROWS: usize = 10_000;
/// What a round trip counts as towards that. A script's own limit does not count it.
const ROUND_TRIP_ROWS: usize = 200;

const FIRST_PAGE_ROWS: usize = 16;
const LONGEST_PAGE_ROWS: usize = 8_192;
/// The most stretches whose first pages one round trip fetches.
const MOST_STRETCHES: usize = 128;
/// After this many misses within one collection, another group's members are fetched by the page.
const MISSES_BEFORE_PAGING: usize = 8;

/// Only reads reach it: a transaction's writes are all held back above it.
pub(super) struct RemoteRows<'a> {
    fetcher: Fetcher<'a>,
    ring: Ring,
    subscriptions: SharedSubscriptions,
    now_us: u64,
    doubt_ms: u64,
    cluster_version: ProtocolVersion,
    seed: u64,
    rng: fastrand::Rng,
    home: GroupId,
    /// The home's copies.
    code: CodeCache,
    /// Whether the transaction is for one operation that is known to run long.
    pub is_long: bool,
    /// Those that were not fetched at the start.
    pub named_keys: NamedKeys<'a>,
    state: State,
}

#[derive(Default)]
struct State {
    cache: RowCache,
    guesses: Guesses,
    /// Keys that could not be locked.
    unavailable: BTreeMap<KeyId, Unavailable>,
    /// Known once every group is locked whole.
    counts: Option<std::result::Result<DatabaseCounts, Unavailable>>,
    /// At the declared keys.
    claims: BTreeMap<KeyId, Vec<Claim>>,
    /// The rows with the bytes of the large strings among those keys.
    value_rows: BTreeMap<Bytes, Bytes>,
    intact_watches: BTreeSet<(KeyId, Caller)>,
    clock_readings: u64,
    halt: Option<Halt>,
    is_interruptible: bool,
    has_locked_code: bool,
    /// The rows of code that the home had no copy of.
    fetched_code: Vec<(Bytes, Bytes)>,
    rows_seen: usize,
    slice_rows: usize,
    /// Of the command that can be interrupted now.
    command_rows: usize,
    /// How often each collection's members were waited for.
    misses: BTreeMap<KeyId, usize>,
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
            seed: setting.seed,
            rng: fastrand::Rng::with_seed(setting.seed),
            home,
            code: setting.code.clone(),
            is_long,
            named_keys: NamedKeys::default(),
            state: State::default(),
        }
    }

    pub fn into_fetched_code(self) -> Vec<(Bytes, Bytes)> {
        self.state.fetched_code
    }

    pub fn begin_request(&mut self) {
        self.state.guesses.begin_request();
        (self.state.halt, self.state.is_interruptible) = (None, false);
    }

    /// Whether this run has gone by a guess.
    pub fn has_missed(&self) -> bool {
        self.state.guesses.has_missed()
    }

    /// Fetches what the run has missed. Returns whether it stands, because every guess was right.
    pub fn end_run(&mut self) -> bool {
        self.named_keys.rewind();
        let run = self.state.guesses.end_run();
        let keys: Vec<_> = run.misses.keys().cloned().collect();
        for some in keys.chunks(PIECE_ROWS) {
            if self.state.cache.is_full() {
                self.state.guesses.give_up();
                break;
            }
            self.prefetch(some.to_vec(), Vec::new());
        }
        let State { cache, guesses, clock_readings, .. } = &mut self.state;
        guesses.learn(&run, |key| cache.get(key));
        // The next run must ask for the same keys, also if it makes their names of the time or by chance.
        (self.rng, *clock_readings) = (fastrand::Rng::with_seed(self.seed), 0);
        !run.is_cut && run.misses.iter().all(|(key, guess)| cache.get(key).as_ref() == Some(guess))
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
            let leaderless = std::iter::repeat(Fetched::Unavailable(Unavailable::NotServed));
            for pair in
                fetches.into_iter().zip(answers.remove(&group).into_iter().flatten().chain(leaderless))
            {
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
                    (fetch, Fetched::Unavailable(cause)) => {
                        if let Target::Key(key) = Target::of_fetch(&fetch) {
                            self.state.unavailable.insert(key, cause);
                        }
                    }
                    _ => {}
                }
            }
        }
    }

    /// Fetches the large strings that the operations will read in one more round, and not in one each.
    pub fn prefetch_strings<'o>(&mut self, operations: impl Iterator<Item = &'o Operation>) {
        let mut wanted = Vec::new();
        for requests in operations.filter_map(Operation::client_requests) {
            if self.state.value_rows.is_empty() {
                break;
            }
            requests.for_each_request(&mut |db, command, args| {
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
        self.lock_all().ok()?;
        let pinned = self.ask_all(&Fetch::Pin(caller));
        let is_pinned = |fetched: &Vec<Fetched>| matches!(fetched[..], [Fetched::Flag(true)]);
        (pinned.keys().eq(&self.ring.groups()) && pinned.values().all(is_pinned))
            .then(|| pinned.into_keys().collect())
    }

    fn lock_all(&mut self) -> std::result::Result<DatabaseCounts, Unavailable> {
        let counts = self.state.counts.unwrap_or_else(|| {
            let (answers, mut total) = (self.ask_all(&Fetch::Whole), DatabaseCounts::default());
            for group in self.ring.groups() {
                match answers.get(&group).and_then(|fetched| fetched.first()) {
                    Some(Fetched::Whole(arcs, counts)) if *arcs == self.ring.arcs_of(group) => {
                        total.iter_mut().zip(counts.iter()).for_each(|(total, &counts)| *total += counts)
                    }
                    Some(Fetched::Unavailable(cause)) => return Err(*cause),
                    // While arcs move, the ring and the groups disagree, and some keys would be missed.
                    _ => return Err(Unavailable::NotServed),
                }
            }
            Ok(total)
        });
        *self.state.counts.insert(counts)
    }

    fn ask_all(&mut self, fetch: &Fetch) -> Answers {
        self.fetcher.fetch(self.ring.groups().into_iter().map(|group| (group, vec![fetch.clone()])).collect())
    }

    fn ask(&mut self, group: GroupId, fetch: Fetch) -> Result<Fetched> {
        self.state.cache.make_room();
        self.state.command_rows += if group == self.home { 0 } else { ROUND_TRIP_ROWS };
        let fetched = self
            .fetcher
            .fetch([(group, vec![fetch])].into())
            .remove(&group)
            .and_then(|mut fetched| fetched.pop());
        match fetched.unwrap_or(Fetched::Unavailable(Unavailable::NotServed)) {
            Fetched::Unavailable(cause) => Err(self.interrupt(cause.into())),
            fetched => Ok(fetched),
        }
    }

    fn ask_row(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        let key = Bytes::copy_from_slice(key);
        let Fetched::Row(value, _) = self.ask(self.owner(&key), Fetch::Row(key.clone()))? else {
            return Err(self.interrupt(Halt::Elsewhere(None)));
        };
        self.state.cache.insert(key, value.clone());
        Ok(value)
    }

    fn interrupt(&mut self, halt: Halt) -> StorageError {
        self.state.halt = Some(halt);
        if self.fetcher.is_cancelled() { Interrupt::Cancelled } else { Interrupt::OutOfReach }.into()
    }

    fn check(&self, key: KeyId) -> std::result::Result<(), Halt> {
        self.state.unavailable.get(&key).map_or(Ok(()), |&cause| Err(cause.into()))
    }

    fn owner(&self, key: &[u8]) -> GroupId {
        self.ring.owner(point_of_row(key))
    }

    fn spend(&mut self, rows: usize) -> Result<()> {
        self.state.rows_seen += rows;
        self.state.slice_rows += rows;
        self.state.command_rows += rows;
        if self.state.is_interruptible && !self.is_long && self.state.command_rows >= SHARED_ROWS {
            self.state.halt = Some(Halt::NeedsTransaction { is_long: true });
            return Err(Interrupt::TooLong.into());
        }
        if self.state.slice_rows >= SLICE_ROWS {
            self.state.slice_rows = 0;
            self.offer_turn();
        }
        let goes_on = self.state.guesses.spend(rows) && !self.fetcher.is_cancelled();
        if goes_on { Ok(()) } else { Err(self.interrupt(Halt::Yield)) }
    }

    fn get_code(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        if !self.state.has_locked_code {
            self.ask(self.home, Fetch::CodeCopies)?;
            self.state.has_locked_code = true;
        }
        if let Some(known) = self.state.cache.get(key).or_else(|| self.code.get(key).map(Some)) {
            return Ok(known);
        }
        let value = self.ask_row(key)?;
        self.state.fetched_code.extend(value.clone().map(|value| (Bytes::copy_from_slice(key), value)));
        Ok(value)
    }

    fn get_missing(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        if let Some(piece) = self.named_keys.take_piece_with(key, &self.state.cache) {
            self.state.cache.make_room();
            self.prefetch(piece, Vec::new());
            if let Some(value) = self.state.cache.get(key) {
                return Ok(value);
            }
        }
        if let Some(Err(halt)) = KeyId::of_any_row(key).map(|key| self.check(key)) {
            return Err(self.interrupt(halt));
        }
        let group = self.owner(key);
        if group == self.home {
            return self.ask_row(key);
        }
        if self.state.guesses.are_made() {
            return self.state.guesses.guess(key).ok_or_else(|| self.interrupt(Halt::Yield));
        }
        let Some(collection) = KeyId::of_member_row(key) else { return self.ask_row(key) };
        let misses = self.state.misses.entry(collection).or_default();
        *misses += 1;
        let Some(pages) = misses.checked_sub(MISSES_BEFORE_PAGING) else { return self.ask_row(key) };
        // Members may be read in any order, so the collection is fetched from its start, for as long as all is kept.
        let Range { start, end } = collection.member_rows();
        let (start, most_rows) = match self.state.cache.has_overflowed() {
            true => (Bytes::copy_from_slice(key), FIRST_PAGE_ROWS),
            false => (
                self.state.cache.complete_from(&start).unwrap_or(start),
                LONGEST_PAGE_ROWS.min(FIRST_PAGE_ROWS << (2 * pages).min(16)),
            ),
        };
        let points = collection.point()..=collection.point();
        self.fetch_page(&Stretch { group, points, rows: start..end }, false, most_rows)?;
        self.state.cache.get(key).map_or_else(|| self.ask_row(key), Ok)
    }

    fn fetch_page(&mut self, stretch: &Stretch, backward: bool, most_rows: usize) -> Result<()> {
        let Fetched::Page { rows, is_last } =
            self.ask(stretch.group, page_of(stretch, backward, most_rows))?
        else {
            return Err(self.interrupt(Halt::Elsewhere(None)));
        };
        self.state.cache.insert_page(stretch.rows.clone(), rows, backward, is_last);
        Ok(())
    }

    /// Reads ahead in one round. What it does not get is asked for again when it is needed.
    fn fetch_first_pages(&mut self, stretches: &[Stretch], backward: bool) {
        self.state.cache.make_room();
        let mut fetches = Fetches::new();
        for stretch in
            stretches.iter().filter(|stretch| self.state.cache.complete_from(&stretch.rows.start).is_none())
        {
            fetches.entry(stretch.group).or_default().push(page_of(stretch, backward, FIRST_PAGE_ROWS));
        }
        for (group, fetched) in self.fetcher.fetch(fetches.clone()) {
            for pair in fetches.remove(&group).into_iter().flatten().zip(fetched) {
                if let (Fetch::Page { rows: range, .. }, Fetched::Page { rows, is_last }) = pair {
                    self.state.cache.insert_page(range, rows, backward, is_last);
                }
            }
        }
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

fn page_of(stretch: &Stretch, backward: bool, most_rows: usize) -> Fetch {
    Fetch::Page { rows: stretch.rows.clone(), points: stretch.points.clone(), backward, most_rows }
}

impl ReadRows for RemoteRows<'_> {
    fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        self.spend(1)?;
        if code::is_code_row(key) {
            return self.get_code(key);
        }
        let value = self.state.cache.get(key).map_or_else(|| self.get_missing(key), Ok)?;
        self.spend(value.as_deref().map_or(0, rows_in))?;
        Ok(value)
    }

    fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
        let mut page_rows = FIRST_PAGE_ROWS;
        let (all, backward) = (stretches(range, direction, &self.ring), direction == Direction::Backward);
        let (mut rest, mut at_once) = (&all[..], 1);
        while let Some(some) = rest.split_off(..at_once.min(rest.len())).filter(|some| !some.is_empty()) {
            if some.len() > 1 {
                self.fetch_first_pages(some, backward);
            }
            let earlier_rows = self.state.rows_seen;
            for stretch in some {
                if !self.scan_stretch(stretch.clone(), backward, &mut page_rows, visit)? {
                    return Ok(());
                }
            }
            // Where arcs hold few rows, each would otherwise cost a round trip.
            let is_sparse = self.state.rows_seen - earlier_rows < some.len() * FIRST_PAGE_ROWS;
            at_once = if is_sparse { MOST_STRETCHES.min(at_once * 8) } else { 1 };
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
        self.subscriptions.lock().listeners(kind, name)
    }

    fn receivers(&self, kind: TopicKind, channel: &[u8]) -> usize {
        self.subscriptions.lock().receivers(kind, channel)
    }
}

impl ReadView for RemoteRows<'_> {
    fn cluster_version(&self) -> ProtocolVersion {
        self.cluster_version
    }

    fn interest(&self) -> Interest {
        self.subscriptions.interest()
    }

    fn arcs(&self) -> &Arcs {
        Arcs::whole_ring()
    }

    fn pause(&mut self) -> Result<()> {
        self.spend(PAUSE_ROWS)
    }

    fn offer_turn(&mut self) {
        self.fetcher.fetch(Fetches::new());
    }

    fn counts(&mut self, db: u8) -> Counts {
        self.lock_all().map(|counts| counts[usize::from(db)]).unwrap_or_else(|cause| {
            self.interrupt(cause.into());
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
    fn admit(&mut self, db: u8, key: &[u8], _: Access) -> std::result::Result<(), Halt> {
        if self.state.unavailable.is_empty() { Ok(()) } else { self.check(key_id(db, key)) }
    }

    fn allow_interruption(&mut self, allowed: bool) {
        (self.state.is_interruptible, self.state.command_rows) = (allowed, 0);
    }

    fn begin_command(&mut self) -> bool {
        false
    }

    fn take_halt(&mut self) -> Option<Halt> {
        self.state.halt.take()
    }

    fn spent_bytes(&self) -> usize {
        0
    }

    fn is_watched(&mut self, key: KeyId, caller: Caller) -> Result<bool> {
        match self.check(key) {
            Ok(()) => Ok(self.state.intact_watches.contains(&(key, caller))),
            Err(halt) => Err(self.interrupt(halt)),
        }
    }

    fn must_yield(&self, wait: Wait, is_changed: bool) -> bool {
        self.state.claims.get(&wait.key).into_iter().flatten().any(|claim| claim.precedes(wait, is_changed))
    }
}
