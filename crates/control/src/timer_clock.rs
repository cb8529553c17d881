//! The time that a node's timers run on.

use protocol::Now;

/// Time that stands still while the node itself is stalled.
///
/// A node that was paused has heard nothing from anyone, and must not take its peers for dead because of that.
#[derive(Clone)]
pub struct TimerClock {
    /// Starts at 0, and advances by at most `longest_step_ms` in a turn.
    pub now_ms: u64,
    /// The driver's monotonic time, which goes on during a stall.
    pub steady_ms: u64,
    longest_step_ms: u64,
    /// When the last stall ended.
    resumed_ms: Option<u64>,
    /// Other workers hear only what the main one passes on, so their time stands still with its.
    stops_at_steady_ms: u64,
}

impl TimerClock {
    pub(crate) fn new(now: Now, longest_step_ms: u64) -> Self {
        Self {
            now_ms: 0,
            steady_ms: now.steady_ms,
            longest_step_ms,
            resumed_ms: None,
            stops_at_steady_ms: u64::MAX,
        }
    }

    pub(crate) fn follow(&mut self, main: &Self) {
        self.stops_at_steady_ms = main.steady_ms + self.longest_step_ms;
    }

    pub(crate) fn advance(&mut self, now: Now) {
        let step_ms = now.steady_ms.saturating_sub(self.steady_ms);
        self.now_ms +=
            step_ms.min(self.longest_step_ms).min(self.stops_at_steady_ms.saturating_sub(self.steady_ms));
        if step_ms > 4 * self.longest_step_ms {
            self.resumed_ms = Some(self.now_ms);
        }
        self.steady_ms = now.steady_ms;
    }

    /// Whether a stall has just ended, so that what arrives now may be much older than it looks.
    pub fn just_resumed(&self) -> bool {
        self.resumed_ms.is_some_and(|resumed_ms| self.now_ms - resumed_ms < self.longest_step_ms)
    }

    /// The driver's time at which this clock will show `due_ms`.
    pub fn to_steady(&self, due_ms: u64) -> u64 {
        self.steady_ms + due_ms.saturating_sub(self.now_ms)
    }
}
