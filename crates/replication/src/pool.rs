//! Memory that the replicas of a worker share.

use std::cell::Cell;
use std::rc::Rc;

#[derive(Clone)]
pub(crate) struct Pool {
    limit_bytes: Rc<Cell<usize>>,
    used_bytes: Rc<Cell<usize>>,
}

impl Pool {
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes: Rc::new(limit_bytes.into()), used_bytes: Rc::default() }
    }

    pub fn set_limit(&self, limit_bytes: usize) {
        self.limit_bytes.set(limit_bytes);
    }

    pub fn reserve(&self) -> Reservation {
        Reservation { pool: self.clone(), bytes: 0 }
    }
}

/// What one replica holds of a [`Pool`].
pub(crate) struct Reservation {
    pool: Pool,
    bytes: usize,
}

impl Reservation {
    pub fn set(&mut self, bytes: usize) {
        self.pool.used_bytes.set(self.others_bytes() + bytes);
        self.bytes = bytes;
    }

    /// Whether a replica that holds `bytes` may take more. It may use half of the memory that other replicas don't,
    /// so a stuck group can't starve the rest. A replica that holds nothing may always start.
    pub fn may_grow(&self, bytes: usize) -> bool {
        bytes == 0 || 2 * bytes + self.others_bytes() < self.pool.limit_bytes.get()
    }

    fn others_bytes(&self) -> usize {
        self.pool.used_bytes.get() - self.bytes
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}
