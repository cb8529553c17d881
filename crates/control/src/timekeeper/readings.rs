//! What a node has learnt of other nodes' clocks.

use super::span::Span;

/// One node's answer to the question what time it is.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub clock: Span,
    /// The time that most voters last agreed on, as far as that node knows.
    pub agreed: Option<Span>,
    /// The last time that its heartbeat showed.
    pub shown_ms: u64,
}

/// The voters' clocks at one comparison.
pub(super) struct VoterClocks {
    /// Includes those that are down or have not answered.
    pub voter_count: usize,
    /// `None` if this node is no voter.
    pub own: Option<Span>,
    /// Of the other voters that are alive and have answered.
    pub others: Vec<Reading>,
    pub are_all_live_ones_read: bool,
}

impl VoterClocks {
    pub fn most_agree_with(&self, clock: Span, tolerance_ms: u64) -> bool {
        let clocks = self.others.iter().map(|reading| reading.clock).chain(self.own);
        2 * clocks.filter(|other| other.distance(clock) <= tolerance_ms).count() > self.voter_count
    }

    /// The most exact of the other voters' records of the agreed time.
    pub fn last_agreed_offset(&self) -> Option<i64> {
        self.others
            .iter()
            .filter_map(|reading| reading.agreed)
            .min_by_key(|span| span.width())
            .map(Span::middle)
    }
}
