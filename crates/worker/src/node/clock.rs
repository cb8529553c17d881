//! The time that a node's timers run on.

use protocol::Now;

/// Time that stands still while the node itself is stalled.
///
/// A node that was paused has heard nothing from anyone, and that says nothing about the others.
pub(super) struct Clock {
    pub now_ms: u64,
    pub steady_ms: u64,
    longest_step_ms: u64,
    /// When the last stall ended.
    resumed_ms: Option<u64>,
}

impl Clock {
    pub fn new(now: Now, longest_step_ms: u64) -> Self {
        Self { now_ms: 0, steady_ms: now.steady_ms, longest_step_ms, resumed_ms: None }
    }

    pub fn advance(&mut self, now: Now) {
        let step_ms = now.steady_ms.saturating_sub(self.steady_ms);
        self.now_ms += step_ms.min(self.longest_step_ms);
        if step_ms > 4 * self.longest_step_ms {
            self.resumed_ms = Some(self.now_ms);
        }
        self.steady_ms = now.steady_ms;
    }

    pub fn just_resumed(&self) -> bool {
        self.resumed_ms.is_some_and(|resumed_ms| self.now_ms - resumed_ms < self.longest_step_ms)
    }

    pub fn to_steady(&self, due_ms: u64) -> u64 {
        self.steady_ms + due_ms.saturating_sub(self.now_ms)
    }
}
