//! The clients that wait for a key to change.
//!
//! A wake-up is only a hint to try again, and the queues live in the leader's memory: clients try by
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

type QueueId = (KeyId, Rivalry);

#[derive(Default)]
pub(crate) struct WaitQueues {
    queues: BTreeMap<QueueId, WaitQueue>,
    /// Those in which somebody may have to be woken.
    to_wake: BTreeSet<QueueId>,
    /// Who has a head start, and until when.
    head_starts: BTreeMap<QueueId, (Caller, u64)>,
    arrivals: u64,
    swept_ms: u64,
}

#[derive(Default)]
struct WaitQueue {
    waiters: BTreeMap<Caller, Waiter>,
    /// Those that are not woken, by arrival.
    asleep: BTreeMap<u64, Caller>,
    /// How many to wake.
    due_wake_ups: usize,
    key_exists: bool,
}

struct Waiter {
    arrival: u64,
    losses: u32,
    has_tried_since_sweep: bool,
}

impl WaitQueues {
    /// A waiter that tried in vain keeps its place.
    pub fn join(&mut self, wait: Wait) {
        let queue = self.queues.entry((wait.key, wait.rivalry)).or_default();
        self.arrivals += 1;
        let is_known = queue.waiters.contains_key(&wait.caller);
        let newcomer = Waiter { arrival: self.arrivals, losses: 0, has_tried_since_sweep: true };
        let waiter = queue.waiters.entry(wait.caller).or_insert(newcomer);
        let was_woken = queue.asleep.insert(waiter.arrival, wait.caller).is_none() && is_known;
        waiter.losses = waiter.losses.saturating_add(was_woken.into());
        waiter.has_tried_since_sweep = true;
        self.end_head_start(wait);
    }

    pub fn leave(&mut self, wait: Wait) {
        let id = (wait.key, wait.rivalry);
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let Some(waiter) = queue.waiters.remove(&wait.caller) else { return };
        // It may have been served at another key, or not at all, so its wake-up goes to the next.
        if queue.asleep.remove(&waiter.arrival).is_none()
            && queue.key_exists
            && wait.rivalry != Rivalry::Reading
        {
            queue.due_wake_ups = queue.due_wake_ups.max(1);
            self.to_wake.insert(id);
        }
        if queue.waiters.is_empty() {
            self.queues.remove(&id);
        }
        self.end_head_start(wait);
    }

    pub fn touch(&mut self, row_key: &[u8], exists: bool) {
        if let Some(key) = KeyId::of_row(row_key).filter(|_| !self.queues.is_empty()) {
            self.note_change(key, exists);
        }
    }

    pub fn flush(&mut self, db: u8) {
        let keys: Vec<_> = self.queues.keys().map(|&(key, _)| key).filter(|key| key.db() == db).collect();
        keys.into_iter().for_each(|key| self.note_change(key, false));
    }

    fn note_change(&mut self, key: KeyId, exists: bool) {
        for (&id, queue) in self.queues.range_mut((key, Rivalry::FIRST)..=(key, Rivalry::LAST)) {
            queue.key_exists = exists;
            queue.due_wake_ups = match (id.1, exists) {
                (Rivalry::Reading | Rivalry::Elements, false) => 0,
                // The readers of a group that is gone must all hear so.
                (Rivalry::Reading, true) | (Rivalry::Group(_), false) => usize::MAX,
                (Rivalry::Elements | Rivalry::Group(_), true) => queue.due_wake_ups.saturating_add(1),
            };
            self.to_wake.insert(id);
        }
    }

    pub fn claims(&self, key: KeyId) -> impl Iterator<Item = Claim> {
        let head_starts = self.head_starts.range((key, Rivalry::FIRST)..=(key, Rivalry::LAST));
        let rivalry = Rivalry::Elements;
        let first = self.queues.get(&(key, rivalry)).and_then(|queue| queue.asleep.values().next());
        head_starts
            .map(|(&(key, rivalry), &(caller, _))| Claim::Woken(Wait { key, rivalry, caller }))
            .chain(first.map(|&caller| Claim::NextToWake(Wait { key, rivalry, caller })))
    }

    /// Whether a wake-up is due at the key that `wait`, a newcomer, would forestall.
    pub fn is_wake_up_due_before(&self, wait: Wait) -> bool {
        let queue = self.queues.get(&(wait.key, wait.rivalry));
        queue.is_some_and(|queue| queue.due_wake_ups > 0 && !queue.waiters.contains_key(&wait.caller))
    }

    pub fn has_wake_ups(&self) -> bool {
        !self.to_wake.is_empty()
    }

    pub fn wake(&mut self, outbox: &mut Outbox, now_ms: u64) {
        for id in std::mem::take(&mut self.to_wake) {
            let Some(queue) = self.queues.get_mut(&id) else { continue };
            for (_, caller) in
                std::iter::from_fn(|| queue.asleep.pop_first()).take(std::mem::take(&mut queue.due_wake_ups))
            {
                outbox.send(caller.node, NodeMessage::Wake(caller.client));
                let losses = queue.waiters[&caller].losses;
                if losses > 0 && id.1 != Rivalry::Reading {
                    let until_ms = now_ms + (HEAD_START_MS << losses.min(MOST_DOUBLINGS));
                    self.head_starts.entry(id).or_insert((caller, until_ms));
                }
            }
        }
    }

    pub fn tick(&mut self, now_ms: u64) {
        self.head_starts.retain(|_, (_, until_ms)| now_ms < *until_ms);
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
        for (&(key, rivalry), queue) in &mut self.queues {
            let callers = queue
                .waiters
                .iter_mut()
                .filter_map(|(&caller, waiter)| is_gone(caller, waiter).then_some(caller));
            gone.extend(callers.map(|caller| Wait { key, rivalry, caller }));
        }
        gone.into_iter().for_each(|wait| self.leave(wait));
    }

    fn end_head_start(&mut self, wait: Wait) {
        let id = (wait.key, wait.rivalry);
        if self.head_starts.get(&id).is_some_and(|&(caller, _)| caller == wait.caller) {
            self.head_starts.remove(&id);
        }
    }
}
