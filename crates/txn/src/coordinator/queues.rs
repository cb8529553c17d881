//! The batches that wait for a transaction.

use std::collections::{BTreeMap, VecDeque};

use protocol::{Age, Batch, Lane, NodeId};

use crate::records::BatchName;

/// A transaction takes no further batch once its requests are this large.
const REQUEST_BYTES: usize = 512 << 10;
const RESTART_MS: u64 = 1;

/// Batches, each with the node that sent it.
pub(super) type Batches = Vec<(NodeId, Batch)>;

/// The batches of one queue can share a transaction. Readers have their own, because they share their locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueId {
    pub lane: Lane,
    pub writes: bool,
}

/// The batches of one transaction.
pub struct Start {
    pub batches: Batches,
    pub(super) queue: QueueId,
    pub(super) age: Age,
}

#[derive(Default)]
struct Queue {
    batches: VecDeque<(NodeId, Batch)>,
    /// Of the transactions that have started over. The batches of the last are at the front.
    ages: Vec<Age>,
    resume_ms: u64,
}

#[derive(Default)]
pub(super) struct Queues {
    by_id: BTreeMap<QueueId, Queue>,
    /// Batches that were sent again while their transaction is undecided.
    repeats: Batches,
}

impl Queues {
    pub fn push(&mut self, origin: NodeId, batch: Batch) {
        let id = QueueId { lane: batch.lane, writes: batch.receipt_slot.is_some() };
        self.by_id.entry(id).or_default().batches.push_back((origin, batch));
    }

    /// The queues that hold batches, each with when it may go on.
    pub fn waiting(&self) -> impl Iterator<Item = (QueueId, u64)> {
        self.by_id
            .iter()
            .filter(|(_, queue)| !queue.batches.is_empty())
            .map(|(&id, queue)| (id, queue.resume_ms))
    }

    /// Whether the next batch of its queue takes the place of one in `start`.
    pub fn is_repeated_next(&self, start: &Start) -> bool {
        self.by_id.get(&start.queue).and_then(|queue| queue.batches.front()).is_some_and(|(origin, next)| {
            start.batches.iter().any(|(node, earlier)| node == origin && earlier.is_superseded_by(next))
        })
    }

    pub fn into_batches(self) -> impl Iterator<Item = (NodeId, Batch)> {
        self.by_id.into_values().flat_map(|queue| queue.batches)
    }

    /// `is_new` is false for a batch that must not run, because it has a receipt.
    pub fn take<E>(
        &mut self,
        id: QueueId,
        new_age: Age,
        is_undecided: impl Fn(BatchName) -> bool,
        mut is_new: impl FnMut(NodeId, &Batch) -> Result<bool, E>,
    ) -> Result<Start, E> {
        let (queue, mut batches, mut bytes) = (self.by_id.entry(id).or_default(), Batches::new(), 0);
        while let Some((origin, batch)) = queue.batches.pop_front_if(|_| bytes < REQUEST_BYTES) {
            let is_superseded =
                |(node, earlier): &(NodeId, Batch)| *node == origin && earlier.is_superseded_by(&batch);
            if is_undecided(BatchName::of(origin, &batch)) {
                self.repeats.retain(|earlier| !is_superseded(earlier));
                self.repeats.push((origin, batch));
            } else if is_new(origin, &batch)? {
                bytes += batch.payload_bytes() + 1;
                batches.retain(|earlier| !is_superseded(earlier));
                batches.push((origin, batch));
            }
            if id.lane == Lane::Exclusive {
                return Ok(Start { batches, queue: id, age: queue.ages.pop().unwrap_or(new_age) });
            }
        }
        Ok(Start { batches, queue: id, age: queue.ages.drain(..).min().unwrap_or(new_age) })
    }

    pub fn start_over(&mut self, start: Start, now_ms: u64) {
        let queue = self.by_id.entry(start.queue).or_default();
        start.batches.into_iter().rev().for_each(|batch| queue.batches.push_front(batch));
        queue.ages.push(start.age);
        queue.resume_ms = now_ms + RESTART_MS;
    }

    pub fn postpone(&mut self, id: QueueId, now_ms: u64) {
        self.by_id.entry(id).or_default().resume_ms = now_ms + RESTART_MS;
    }

    /// Call when a transaction has been decided.
    pub fn retry_repeats(&mut self) {
        std::mem::take(&mut self.repeats).into_iter().for_each(|(origin, batch)| self.push(origin, batch));
    }
}
