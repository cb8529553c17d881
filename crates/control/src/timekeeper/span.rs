//! What is known of one clock.

/// Bounds on a clock's Unix time less this node's steady time, in milliseconds.
///
/// That difference stays the same until someone sets the clock. The bounds are a round trip apart, because
/// nobody knows when in it the clock was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    least: i64,
    most: i64,
}

/// Covers rounding, and the drift of two clocks between readings.
const SLACK_MS: i64 = 1;

impl Span {
    pub fn exact(offset: i64) -> Self {
        Self { least: offset, most: offset }
    }

    /// The clock showed `wall_ms` at some time between the two steady times.
    pub fn measured(wall_ms: u64, asked_ms: u64, answered_ms: u64) -> Self {
        Self { least: offset_of(wall_ms, answered_ms), most: offset_of(wall_ms, asked_ms) }.widened()
    }

    /// Keeps the precision of an earlier span, unless the clock has been set since.
    pub fn narrowed_by(self, earlier: Self) -> Self {
        let earlier = earlier.widened();
        let both = Self { least: self.least.max(earlier.least), most: self.most.min(earlier.most) };
        if both.least <= both.most { both } else { self }
    }

    pub fn shifted(self, by_ms: i64) -> Self {
        Self { least: self.least.saturating_add(by_ms), most: self.most.saturating_add(by_ms) }
    }

    /// How far apart the two clocks are at least.
    pub fn distance(self, other: Self) -> u64 {
        let (start, end) = (self.least.max(other.least), self.most.min(other.most));
        if start > end { start.abs_diff(end) } else { 0 }
    }

    pub fn width(self) -> u64 {
        self.least.abs_diff(self.most)
    }

    pub fn middle(self) -> i64 {
        self.least.midpoint(self.most)
    }

    /// The best guess at the offset. An earlier one stays while it may be true, so that time does not jitter.
    pub fn estimate(self, earlier: Option<i64>) -> i64 {
        earlier.filter(|offset| (self.least..=self.most).contains(offset)).unwrap_or(self.middle())
    }

    fn widened(self) -> Self {
        Self { least: self.least.saturating_sub(SLACK_MS), most: self.most.saturating_add(SLACK_MS) }
    }
}

pub(super) fn offset_of(wall_ms: u64, steady_ms: u64) -> i64 {
    wall_ms.cast_signed().saturating_sub_unsigned(steady_ms)
}
