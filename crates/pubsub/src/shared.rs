//! A worker's access to its node's subscriptions. While nobody subscribes, it takes no lock.

use std::collections::VecDeque;
use std::sync::Arc;

use commands::Interest;
use parking_lot::{Mutex, MutexGuard};
use protocol::{MAIN_WORKER, NodeId, Outbox, PubSubItem};

use crate::link::{CONGESTED_BYTES, CROWDED_BYTES};
use crate::signals::Signals;
use crate::{Delivered, Subscriptions};

#[derive(Clone)]
pub struct SharedSubscriptions {
    state: Arc<Mutex<Subscriptions>>,
    signals: Arc<Signals>,
    worker: usize,
}

impl SharedSubscriptions {
    /// That of the main worker.
    pub fn new(me: NodeId, workers: usize, buffer_bytes: usize) -> Self {
        let signals = Arc::new(Signals::default());
        let state = Subscriptions::new(me, workers, buffer_bytes, signals.clone());
        Self { state: Arc::new(state.into()), signals, worker: MAIN_WORKER }
    }

    pub fn for_worker(&self, worker: usize) -> Self {
        Self { worker, ..self.clone() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Subscriptions> {
        self.state.lock()
    }

    pub fn interest(&self) -> Interest {
        self.signals.interest()
    }

    /// Whether every live node knows this node's topics as of `revision`.
    pub fn is_acked_by_all(&self, revision: u64) -> bool {
        !self.must_wait(|state| !state.is_acked_by_all(revision))
    }

    /// Whether a client that has published should wait.
    pub fn is_congested(&self) -> bool {
        self.must_wait(|state| state.backlog_bytes() > CONGESTED_BYTES)
    }

    /// Whether a client should wait even before its first message.
    pub fn is_crowded(&self) -> bool {
        self.must_wait(|state| state.backlog_bytes() > CROWDED_BYTES)
    }

    /// Whether one of the three answers above may have changed, since this worker was told to wait.
    pub fn take_release(&self) -> bool {
        self.signals.released.take(self.worker)
    }

    /// Appends what has come for this worker's clients. Follow with [`Self::end_delivery`].
    pub fn take_items(&self, items: &mut VecDeque<PubSubItem>) {
        if self.signals.has_items.take(self.worker) {
            items.append(&mut std::mem::take(&mut self.lock().inboxes[self.worker].items));
        }
    }

    pub fn end_delivery(&self, delivered: Delivered) {
        self.lock().end_delivery(self.worker, delivered);
    }

    /// Has this worker's clients drop their caches.
    pub fn invalidate_all(&self) {
        self.lock().inboxes[self.worker].push(PubSubItem::AllChanged);
        self.signals.note_items(self.worker);
    }

    pub fn has_items(&self) -> bool {
        self.signals.has_items.contains(self.worker)
    }

    pub fn has_work(&self) -> bool {
        self.signals.has_work(self.worker)
    }

    /// Call at the end of every turn, and wake these. They have got work.
    pub fn take_unwoken(&self) -> impl Iterator<Item = usize> + use<> {
        let workers = self.signals.take_unwoken(self.worker);
        (0..(u64::BITS - workers.leading_zeros()) as usize).filter(move |worker| workers & 1 << worker != 0)
    }

    /// For the main worker.
    pub fn send_batches(&self, outbox: &mut Outbox) {
        if self.signals.take_unsent() {
            self.lock().send_batches(outbox);
        }
    }

    fn must_wait(&self, condition: impl FnOnce(&Subscriptions) -> bool) -> bool {
        let mut state = self.lock();
        let must_wait = condition(&state);
        state.waiting |= u64::from(must_wait) << self.worker;
        must_wait
    }
}
