//! The batches of one kind that wait for a leader to run them, in order.

use std::collections::VecDeque;

use protocol::{Batch, Lane, NodeId};
use storage::{Fetches, Retry};

struct Queued {
    from: NodeId,
    batch: Batch,
    /// The fetch from the disk that it waits for. `None` until the leader has seen a batch of the cold lane.
    awaited_fetch: Option<u64>,
}

#[derive(Default)]
pub(crate) struct BatchQueue {
    batches: VecDeque<Queued>,
    /// For the receipt of the first one.
    pub retry: Retry,
}

impl BatchQueue {
    pub fn push(&mut self, from: NodeId, batch: Batch) {
        let awaited_fetch = (batch.lane != Lane::Cold).then_some(0);
        self.batches.push_back(Queued { from, batch, awaited_fetch });
    }

    /// Whether [`Self::first_due`] has something to do.
    pub fn is_due(&self, fetches: impl FnOnce() -> Fetches) -> bool {
        self.batches.back().is_some_and(|last| last.awaited_fetch.is_none() || self.is_first_due(fetches()))
    }

    pub fn first_due(&mut self, fetches: Fetches) -> Option<(NodeId, &Batch, &mut Retry)> {
        let unseen = self.batches.iter_mut().rev().take_while(|queued| queued.awaited_fetch.is_none());
        unseen.for_each(|queued| queued.awaited_fetch = Some(fetches.begun));
        let first = self.batches.front().filter(|_| self.is_first_due(fetches))?;
        Some((first.from, &first.batch, &mut self.retry))
    }

    pub fn take_first(&mut self) -> Batch {
        self.batches.pop_front().expect("one was due").batch
    }

    pub fn into_batches(self) -> impl Iterator<Item = (NodeId, Batch)> {
        self.batches.into_iter().map(|queued| (queued.from, queued.batch))
    }

    fn is_first_due(&self, fetches: Fetches) -> bool {
        self.retry.is_due(fetches)
            && self.batches.front().is_some_and(|first| first.awaited_fetch <= Some(fetches.done))
    }
}
