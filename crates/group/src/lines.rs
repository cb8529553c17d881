//! The clients that wait for a key to change.
//!
//! A wake-up is only a hint to try again, and the lines live in the leader's memory: clients try by
//! themselves when the leader changes, and now and then. Rivals are woken one per change, in the order
//! that they came. One that was woken in vain gets a head start the next time, so none starves.

use std::collections::{BTreeMap, BTreeSet};

use commands::Rivalry;
use commands::rows::KeyId;
use protocol::{Caller, Claim, NodeMessage, Outbox, Wait};

/// Doubles with each loss, until it is enough for a client across a WAN.
const HEAD_START_MS: u64 = 25;
const MOST_DOUBLINGS: u32 = 6;

/// A waiter that has not tried between two such sweeps is gone, and its word was lost.
const SWEEP_MS: u64 = 5_000;

type LineId = (KeyId, Rivalry);

#[derive(Default)]
pub(super) struct Lines {
    lines: BTreeMap<LineId, Line>,
    /// Those in which somebody may have to be woken.
    stirred: BTreeSet<LineId>,
    /// Who has a head start, and until when.
    favourites: BTreeMap<LineId, (Caller, u64)>,
    arrivals: u64,
    swept_ms: u64,
}

#[derive(Default)]
struct Line {
    waiters: BTreeMap<Caller, Waiter>,
    /// Those that are not woken, by arrival.
    asleep: BTreeMap<u64, Caller>,
    /// How many to wake.
    owed: usize,
    key_exists: bool,
}

struct Waiter {
    arrival: u64,
    losses: u32,
    has_tried_since_sweep: bool,
}

impl Lines {
    /// A waiter that tried in vain keeps its place.
    pub fn join(&mut self, wait: Wait) {
        let line = self.lines.entry((wait.key, wait.rivalry)).or_default();
        self.arrivals += 1;
        let is_known = line.waiters.contains_key(&wait.caller);
        let newcomer = Waiter { arrival: self.arrivals, losses: 0, has_tried_since_sweep: true };
        let waiter = line.waiters.entry(wait.caller).or_insert(newcomer);
        let was_woken = line.asleep.insert(waiter.arrival, wait.caller).is_none() && is_known;
        waiter.losses = waiter.losses.saturating_add(was_woken.into());
        waiter.has_tried_since_sweep = true;
        self.end_head_start(wait);
    }

    pub fn leave(&mut self, wait: Wait) {
        let id = (wait.key, wait.rivalry);
        let Some(line) = self.lines.get_mut(&id) else { return };
        let Some(waiter) = line.waiters.remove(&wait.caller) else { return };
        // It may have been served at another key, or not at all, so its wake-up goes to the next.
        if line.asleep.remove(&waiter.arrival).is_none()
            && line.key_exists
            && wait.rivalry != Rivalry::Reading
        {
            line.owed = line.owed.max(1);
            self.stirred.insert(id);
        }
        if line.waiters.is_empty() {
            self.lines.remove(&id);
        }
        self.end_head_start(wait);
    }

    pub fn touch(&mut self, row_key: &[u8], exists: bool) {
        if let Some(key) = KeyId::of_row(row_key).filter(|_| !self.lines.is_empty()) {
            self.stir(key, exists);
        }
    }

    pub fn flush(&mut self, db: u8) {
        let keys: Vec<_> = self.lines.keys().map(|&(key, _)| key).filter(|key| key.db() == db).collect();
        keys.into_iter().for_each(|key| self.stir(key, false));
    }

    fn stir(&mut self, key: KeyId, exists: bool) {
        for (&id, line) in self.lines.range_mut((key, Rivalry::FIRST)..=(key, Rivalry::LAST)) {
            line.key_exists = exists;
            line.owed = match (id.1, exists) {
                (Rivalry::Reading | Rivalry::Elements, false) => 0,
                // The readers of a group that is gone must all hear so.
                (Rivalry::Reading, true) | (Rivalry::Group(_), false) => usize::MAX,
                (Rivalry::Elements | Rivalry::Group(_), true) => line.owed.saturating_add(1),
            };
            self.stirred.insert(id);
        }
    }

    pub fn claims(&self, key: KeyId) -> impl Iterator<Item = Claim> {
        let favourites = self.favourites.range((key, Rivalry::FIRST)..=(key, Rivalry::LAST));
        let rivalry = Rivalry::Elements;
        let first = self.lines.get(&(key, rivalry)).and_then(|line| line.asleep.values().next());
        favourites
            .map(|(&(key, rivalry), &(caller, _))| Claim::Favourite(Wait { key, rivalry, caller }))
            .chain(first.map(|&caller| Claim::FirstAsleep(Wait { key, rivalry, caller })))
    }

    /// Whether a wake-up is due at the key that `wait`, a newcomer, would forestall.
    pub fn is_owed_before(&self, wait: Wait) -> bool {
        let line = self.lines.get(&(wait.key, wait.rivalry));
        line.is_some_and(|line| line.owed > 0 && !line.waiters.contains_key(&wait.caller))
    }

    pub fn is_stirred(&self) -> bool {
        !self.stirred.is_empty()
    }

    pub fn wake(&mut self, outbox: &mut Outbox, now_ms: u64) {
        for id in std::mem::take(&mut self.stirred) {
            let Some(line) = self.lines.get_mut(&id) else { continue };
            for (_, caller) in
                std::iter::from_fn(|| line.asleep.pop_first()).take(std::mem::take(&mut line.owed))
            {
                outbox.send(caller.node, NodeMessage::Wake(caller.client));
                let losses = line.waiters[&caller].losses;
                if losses > 0 && id.1 != Rivalry::Reading {
                    let until_ms = now_ms + (HEAD_START_MS << losses.min(MOST_DOUBLINGS));
                    self.favourites.entry(id).or_insert((caller, until_ms));
                }
            }
        }
    }

    pub fn tick(&mut self, now_ms: u64) {
        self.favourites.retain(|_, (_, until_ms)| now_ms < *until_ms);
        if now_ms >= self.swept_ms + SWEEP_MS {
            self.swept_ms = now_ms;
            self.dismiss(|_, waiter| !std::mem::take(&mut waiter.has_tried_since_sweep));
        }
    }

    pub fn dismiss_where(&mut self, is_gone: impl Fn(Caller) -> bool) {
        self.dismiss(|caller, _| is_gone(caller));
    }

    fn dismiss(&mut self, is_gone: impl Fn(Caller, &mut Waiter) -> bool) {
        let mut gone = Vec::new();
        for (&(key, rivalry), line) in &mut self.lines {
            let callers = line
                .waiters
                .iter_mut()
                .filter_map(|(&caller, waiter)| is_gone(caller, waiter).then_some(caller));
            gone.extend(callers.map(|caller| Wait { key, rivalry, caller }));
        }
        gone.into_iter().for_each(|wait| self.leave(wait));
    }

    fn end_head_start(&mut self, wait: Wait) {
        let id = (wait.key, wait.rivalry);
        if self.favourites.get(&id).is_some_and(|&(caller, _)| caller == wait.caller) {
            self.favourites.remove(&id);
        }
    }
}
