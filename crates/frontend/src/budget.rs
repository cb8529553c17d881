//! The memory that all clients of a node share.
//!
//! A client may hold a few kilobytes without asking. For more it asks, and may have to wait. It gets the memory
//! if it would then hold at most half of what other clients are not using, so a smaller request always finds room.
//! The client that has waited longest may overdraw the budget, one at a time. So a request of any size can finish,
//! and there is no deadlock.
//!
//! When memory is short, clients that hold much and have stopped reading or sending are closed.

mod pool;

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use foldhash::fast::FixedState;
use protocol::{ClientId, SMALL_BYTES};

pub(crate) use self::pool::Pool;

/// The most that is read at once, and the most that waits for a client before its commands stop.
pub(super) const READ_BYTES: usize = 256 << 10;
const UNSENT_BYTES: usize = 1 << 20;
/// Replies share the link with Raft.
const WINDOW_BYTES: usize = 16 << 20;

/// What a client can get without asking does not count, or a crowd would use up the budget by that alone.
const UNCOUNTED_BYTES: usize = 3 * SMALL_BYTES;

/// A client that takes longer to send or read this much has stalled.
const PROGRESS_BYTES: usize = 64 << 10;
const STALL_MS: u64 = 2_000;
/// How long a client that makes progress may keep others from overdrawing.
const OVERDRAFT_MS: u64 = 60_000;
/// How long those that read slowly may hold up the messages of all.
const DELIVERY_MS: u64 = 2 * STALL_MS;
const REVIEW_MS: u64 = 50;
/// Nothing tells a worker when the clients of others free memory, so it looks this often while its own wait.
const POLL_MS: u64 = 1;

#[derive(Clone, Copy, Default)]
struct Account {
    /// What its session holds.
    held_bytes: usize,
    /// Replies that wait for its socket, and those of this turn, which the driver has yet to report.
    unsent_bytes: usize,
    fresh_bytes: usize,
    /// What it may take besides.
    granted_bytes: usize,
    demand: Option<Demand>,
    /// Whether the node is working for it. If so, a stall is not its fault, and it is not evicted.
    is_served: bool,
    moved_bytes: usize,
    progress_ms: u64,
}

/// A request for memory that waits to be granted.
#[derive(Clone, Copy)]
struct Demand {
    bytes: usize,
    /// With what the client held when it asked.
    total_bytes: usize,
    arrival: u64,
}

impl Account {
    fn used_bytes(&self) -> usize {
        self.held_bytes + self.unsent_bytes + self.fresh_bytes
    }

    fn bytes(&self) -> usize {
        self.used_bytes() + self.granted_bytes
    }

    fn counted_bytes(&self) -> usize {
        self.bytes().saturating_sub(UNCOUNTED_BYTES)
    }

    fn is_needless(&self) -> bool {
        self.held_bytes <= SMALL_BYTES && self.bytes() == self.held_bytes && self.demand.is_none()
    }
}

/// The accounts of one worker's clients.
#[derive(Default)]
pub(super) struct Budget {
    pool: Arc<Pool>,
    worker: usize,
    limit_bytes: usize,
    now_ms: u64,
    /// Most clients have none.
    accounts: HashMap<ClientId, Account, FixedState>,
    total_bytes: usize,
    /// The accounts that have fresh bytes.
    fresh: Vec<ClientId>,
    /// The clients that wait, by what they would then hold and by arrival.
    by_size: BTreeSet<(usize, ClientId)>,
    by_arrival: BTreeSet<(u64, ClientId)>,
    overdrawer: Option<ClientId>,
    /// Since when others have waited for the overdraft.
    contested_ms: Option<u64>,
    /// Since when messages have waited for room.
    undelivered_ms: Option<u64>,
    review_ms: u64,
}

impl Budget {
    pub fn new(pool: Arc<Pool>, worker: usize) -> Self {
        Self { limit_bytes: pool.limit_bytes, pool, worker, ..Self::default() }
    }

    /// By now the driver has reported what it could not write of the last turn's replies.
    pub fn begin_turn(&mut self, now_ms: u64) {
        self.now_ms = now_ms;
        while let Some(client) = self.fresh.pop() {
            self.edit(client, |account| account.fresh_bytes = 0);
        }
    }

    pub fn total_bytes(&self) -> usize {
        self.total_bytes
    }

    pub fn waiting_clients(&self) -> usize {
        self.by_arrival.len()
    }

    pub fn is_full(&self) -> bool {
        self.pooled_bytes() >= self.limit_bytes
    }

    /// How much to read from a client that has asked for nothing.
    pub fn read_bytes(&self) -> usize {
        (self.spare_bytes() / 32).clamp(SMALL_BYTES / 2, READ_BYTES)
    }

    /// A client's commands stop while more than this waits for it to read.
    pub fn unsent_limit_bytes(&self) -> usize {
        (self.spare_bytes() / 8).clamp(SMALL_BYTES, UNSENT_BYTES)
    }

    /// How many bytes of replies may come that nobody has asked room for.
    pub fn window_bytes(&self) -> usize {
        (self.spare_bytes() / 2).min(WINDOW_BYTES)
    }

    /// The room to ask for in case long work has a large reply, which spares it a second run. It is offered only
    /// while nobody needs much, and only if it would be granted at once.
    pub fn advance_bytes(&self, client: ClientId) -> usize {
        let is_calm = !self.pool.is_overdrawn()
            && !self.is_anyone_waiting()
            && self.pooled_bytes() < self.limit_bytes / 8;
        Some(self.spare_bytes() / 3).filter(|&bytes| is_calm && self.fits(client, bytes)).unwrap_or(0)
    }

    /// Records what the client's session holds.
    pub fn hold(&mut self, client: ClientId, bytes: usize) {
        if bytes > SMALL_BYTES || self.accounts.contains_key(&client) {
            self.edit(client, |account| account.held_bytes = bytes);
        }
    }

    pub fn set_served(&mut self, client: ClientId, is_served: bool) {
        if let Some(account) = self.accounts.get_mut(&client)
            && std::mem::replace(&mut account.is_served, is_served)
        {
            account.progress_ms = self.now_ms;
        }
    }

    /// The client has sent or read so much, and used up `granted_bytes` of its grant by that.
    pub fn note_progress(&mut self, client: ClientId, bytes: usize, granted_bytes: usize) {
        if !self.accounts.contains_key(&client) {
            return;
        }
        let now_ms = self.now_ms;
        self.edit(client, |account| {
            account.granted_bytes = account.granted_bytes.saturating_sub(granted_bytes);
            account.moved_bytes += bytes;
            if account.moved_bytes >= PROGRESS_BYTES {
                (account.moved_bytes, account.progress_ms) = (0, now_ms);
            }
        });
    }

    pub fn note_reply(&mut self, client: ClientId, bytes: usize) {
        if bytes > SMALL_BYTES {
            self.fresh.push(client);
            self.edit(client, |account| account.fresh_bytes += bytes);
        }
    }

    /// A subscriber that had read everything gets a message. The time that it was idle is no stall.
    pub fn note_first_push(&mut self, client: ClientId) {
        if let Some(account) = self.accounts.get_mut(&client).filter(|account| account.unsent_bytes == 0) {
            account.progress_ms = self.now_ms;
        }
    }

    pub fn note_delivery(&mut self, lacks_memory: bool) {
        self.undelivered_ms = lacks_memory.then(|| self.undelivered_ms.unwrap_or(self.now_ms));
    }

    pub fn unsent_bytes(&self, client: ClientId) -> usize {
        self.accounts.get(&client).map_or(0, |account| account.unsent_bytes)
    }

    pub fn set_unsent(&mut self, client: ClientId, bytes: usize) {
        self.edit(client, |account| account.unsent_bytes = bytes);
    }

    /// Whether the client may take `bytes` more than it holds. If not, it waits for [`Self::admit`].
    /// This replaces what it asked for before.
    pub fn ask(&mut self, client: ClientId, bytes: usize) -> bool {
        if bytes == 0 && !self.accounts.contains_key(&client) {
            return true;
        }
        self.edit(client, |account| account.granted_bytes = account.granted_bytes.min(bytes));
        self.end_needless_overdraft();
        let account = self.account(client);
        if bytes > account.granted_bytes && self.overdrawer != Some(client) && !self.fits(client, bytes) {
            let arrival = account.demand.map_or_else(|| self.pool.next_arrival(), |demand| demand.arrival);
            self.set_demand(
                client,
                Some(Demand { bytes, total_bytes: account.used_bytes() + bytes, arrival }),
            );
            return false;
        }
        self.grant(client, bytes);
        true
    }

    /// Grants one demand, if any can be.
    pub fn admit(&mut self) -> Option<ClientId> {
        self.is_anyone_waiting().then(|| self.end_needless_overdraft())?;
        let (&(arrival, oldest), &(_, least)) = (self.by_arrival.first()?, self.by_size.first()?);
        let client = if self.fits(least, self.account(least).demand?.bytes) {
            least
        } else if self.pool.take_overdraft(arrival, self.account(oldest).counted_bytes()) {
            *self.overdrawer.insert(oldest)
        } else {
            return None;
        };
        self.grant(client, self.account(client).demand?.bytes);
        Some(client)
    }

    /// When [`Self::admit`] or [`Self::evict`] may have something to do without further input.
    pub fn next_due_ms(&self) -> Option<u64> {
        let has_others = self.pool.total_bytes() != self.total_bytes
            || self.pool.is_overdrawn() != self.overdrawer.is_some()
            || self.pool.waiting_clients() != self.by_arrival.len();
        let polls = !self.by_arrival.is_empty() && (has_others || !self.pool.is_overdrawn());
        let due_ms = if polls { self.review_ms.min(self.now_ms + POLL_MS) } else { self.review_ms };
        self.is_pressed().then_some(if self.fresh.is_empty() { due_ms } else { 0 })
    }

    /// The clients that must be closed, each with what it held.
    pub fn evict(&mut self) -> Vec<(ClientId, usize)> {
        if !self.is_anyone_waiting() {
            self.contested_ms = None;
        }
        if self.now_ms < self.review_ms || !self.is_pressed() {
            return Vec::new();
        }
        self.review_ms = self.now_ms + REVIEW_MS;
        self.end_needless_overdraft();
        let mut victims = self.excess_holders();
        victims.extend(self.obstructing_overdrawer());
        if victims.is_empty() {
            victims.extend(self.obstructing_reader());
        }
        let evict = |client| {
            let bytes = self.account(client).bytes();
            self.set_demand(client, None);
            self.edit(client, |account| *account = Account::default());
            (client, bytes)
        };
        victims.into_iter().map(evict).collect()
    }

    fn obstructing_overdrawer(&mut self) -> Option<ClientId> {
        let client = self.overdrawer.filter(|_| self.is_anyone_waiting())?;
        let is_overdue = self.now_ms - *self.contested_ms.get_or_insert(self.now_ms) > OVERDRAFT_MS;
        let account = self.account(client);
        (!account.is_served && (is_overdue || self.has_stalled(&account))).then_some(client)
    }

    /// The one that is furthest behind, however steadily it reads.
    fn obstructing_reader(&self) -> Option<ClientId> {
        self.undelivered_ms.filter(|since_ms| self.now_ms - since_ms > DELIVERY_MS)?;
        let behind = self.accounts.iter().filter(|&(&client, account)| {
            account.unsent_bytes > 0 && !account.is_served && self.overdrawer != Some(client)
        });
        behind.map(|(&client, account)| (account.bytes(), client)).max().map(|(_, client)| client)
    }

    /// The clients to evict so that two limits hold, taking the biggest. Stalled clients may together keep half
    /// the budget. The others can get much without asking, as by a large reply that the node made itself, and may
    /// together keep twice the budget, not counting the biggest client.
    fn excess_holders(&self) -> Vec<ClientId> {
        let mut holders: Vec<_> = (self.accounts.iter())
            .filter(|&(&client, account)| self.overdrawer != Some(client) && !account.is_served)
            .collect();
        holders.sort_unstable_by_key(|&(&client, account)| (account.bytes(), Reverse(client)));
        // A client that waits for memory and does not read may be stuck in sending a pipeline. It is evicted
        // only for a waiting client that does read.
        let is_reader_waiting = self.pool.waiting_clients() > self.by_arrival.len()
            || self.by_arrival.iter().any(|&(_, client)| self.account(client).unsent_bytes == 0);
        let is_stalled = |account: &Account| {
            self.has_stalled(account)
                && (account.demand.is_none() || (account.unsent_bytes > 0 && is_reader_waiting))
        };
        // Each worker answers for the part of the budget that matches what its clients hold.
        let overdrawn_bytes = self.overdrawer.map_or(0, |client| self.account(client).counted_bytes());
        let part = (self.total_bytes - overdrawn_bytes + 1) as f64 / (self.pooled_bytes() + 1) as f64;
        let limit_bytes = (self.limit_bytes as f64 * part) as usize;
        let (mut stalled_bytes, mut large_bytes, mut victims) = (0, 0, Vec::new());
        for (rank, &(&client, account)) in holders.iter().enumerate() {
            let is_excess = if account.counted_bytes() > 0 && is_stalled(account) {
                stalled_bytes += account.counted_bytes();
                stalled_bytes > limit_bytes / 2
            } else if account.bytes() > PROGRESS_BYTES && rank + 1 < holders.len() {
                large_bytes += account.bytes();
                large_bytes / 2 > limit_bytes
            } else {
                false
            };
            victims.extend(is_excess.then_some(client));
        }
        victims
    }

    fn has_stalled(&self, account: &Account) -> bool {
        self.now_ms - account.progress_ms > STALL_MS
    }

    fn is_pressed(&self) -> bool {
        self.is_anyone_waiting() || self.spare_bytes() < self.limit_bytes / 64
    }

    fn is_anyone_waiting(&self) -> bool {
        self.pool.waiting_clients() > 0
    }

    fn pooled_bytes(&self) -> usize {
        self.pool.pooled_bytes()
    }

    /// Clients that grow by steps could fill the budget and then all wait. So the last quarter is kept for
    /// those that hold little and ask for all that they need.
    fn growth_limit_bytes(&self) -> usize {
        self.limit_bytes / 4 * 3
    }

    /// What is taken without asking comes out of this.
    fn spare_bytes(&self) -> usize {
        self.growth_limit_bytes().saturating_sub(self.pooled_bytes())
    }

    fn fits(&self, client: ClientId, bytes: usize) -> bool {
        let account = self.account(client);
        let own_bytes = if self.overdrawer == Some(client) { 0 } else { account.counted_bytes() };
        let is_growing = account.used_bytes() > 2 * SMALL_BYTES;
        let limit_bytes = if is_growing { self.growth_limit_bytes() } else { self.limit_bytes };
        let left_bytes = limit_bytes.saturating_sub(self.pooled_bytes().saturating_sub(own_bytes));
        account.used_bytes() + bytes <= (left_bytes / 2).max(2 * SMALL_BYTES)
    }

    fn end_needless_overdraft(&mut self) {
        if self.overdrawer.is_some_and(|client| self.fits(client, self.account(client).granted_bytes)) {
            (self.overdrawer, self.contested_ms) = (None, None);
            self.pool.end_overdraft();
        }
    }

    fn grant(&mut self, client: ClientId, bytes: usize) {
        let now_ms = self.now_ms;
        self.edit(client, |account| {
            if account.demand.is_some() || bytes >= account.granted_bytes + PROGRESS_BYTES {
                account.progress_ms = now_ms;
            }
            account.granted_bytes = bytes;
        });
        self.set_demand(client, None);
    }

    fn set_demand(&mut self, client: ClientId, demand: Option<Demand>) {
        let waiting_before = self.by_arrival.len();
        if let Some(Demand { total_bytes, arrival, .. }) = self.account(client).demand {
            self.by_size.remove(&(total_bytes, client));
            self.by_arrival.remove(&(arrival, client));
        }
        if let Some(Demand { total_bytes, arrival, .. }) = demand {
            self.by_size.insert((total_bytes, client));
            self.by_arrival.insert((arrival, client));
        }
        if self.by_arrival.len() != waiting_before {
            let oldest_arrival = self.by_arrival.first().map(|&(arrival, _)| arrival);
            self.pool.set_waiting(self.worker, (waiting_before, self.by_arrival.len()), oldest_arrival);
        }
        self.edit(client, |account| account.demand = demand);
    }

    fn account(&self, client: ClientId) -> Account {
        self.accounts.get(&client).copied().unwrap_or_default()
    }

    fn edit(&mut self, client: ClientId, change: impl FnOnce(&mut Account)) {
        let opened = Account { progress_ms: self.now_ms, ..Account::default() };
        let account = self.accounts.entry(client).or_insert(opened);
        let old_bytes = account.counted_bytes();
        change(account);
        let new_bytes = account.counted_bytes();
        if account.is_needless() {
            self.accounts.remove(&client);
        }
        if new_bytes != old_bytes {
            self.total_bytes = self.total_bytes + new_bytes - old_bytes;
            self.pool.resize_account(old_bytes, new_bytes, self.overdrawer == Some(client));
        }
    }
}

#[cfg(test)]
mod tests;
