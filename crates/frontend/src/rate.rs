//! How fast a counter rises.

const WINDOW_MS: u64 = 1000;

#[derive(Clone, Copy, Default)]
pub(super) struct Rate {
    since_ms: u64,
    count_then: u64,
    /// Over the last window that has ended.
    pub per_second: u64,
}

impl Rate {
    pub fn observe(&mut self, count: u64, now_ms: u64) {
        let elapsed_ms = now_ms - self.since_ms;
        if elapsed_ms >= WINDOW_MS {
            let per_second = (count - self.count_then) * 1000 / elapsed_ms;
            *self = Self { since_ms: now_ms, count_then: count, per_second };
        }
    }
}
