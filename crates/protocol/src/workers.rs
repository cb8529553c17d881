//! The event loops of one node.

use serde::{Deserialize, Serialize};

use crate::ClientId;

/// Sets of workers are the bits of one word.
pub const MAX_WORKERS: usize = 64;

/// The worker that has the links to other nodes, the control plane and the control group.
pub const MAIN_WORKER: usize = 0;

/// One of the workers of a node.
#[derive(Clone, Copy, Debug)]
pub struct WorkerId {
    pub index: usize,
    pub count: usize,
}

impl WorkerId {
    pub const ONLY: Self = Self { index: MAIN_WORKER, count: 1 };

    pub fn is_main(self) -> bool {
        self.index == MAIN_WORKER
    }

    pub fn others(self) -> impl Iterator<Item = usize> {
        (0..self.count).filter(move |&other| other != self.index)
    }
}

/// A client's id says which of so many `workers` has its connection.
#[inline]
pub fn worker_of_client(client: ClientId, workers: usize) -> usize {
    if workers == 1 { MAIN_WORKER } else { (client % workers as u64) as usize }
}

/// What a worker has to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct WorkerLoad {
    /// The part of the last second in which it did not wait for events.
    pub busy_percent: u8,
    pub connections: u64,
    /// How many data groups have a replica on it, and how many of those it leads.
    pub replicas: usize,
    pub leaders: usize,
}
