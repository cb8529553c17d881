//! Choosing how a connection's requests run across groups, by how its last ones have fared.

use protocol::{Access, Lane};

/// A read needs two even without contention, if the node has not heard from its groups lately.
const OPTIMISTIC_TRIES: u8 = 3;
const ORDERED_TRIES: u8 = 2;
const MOST_SKIPPED: u16 = 1024;

/// Requests for a hot key must meet at one coordinator, where they share a transaction. So after an optimistic request
/// has failed, the next ones don't try, and the more so the more often that happens.
#[derive(Default)]
pub(super) struct Contention {
    requests_to_skip: u16,
    next_skip: u16,
}

impl Contention {
    /// The tries that a new request counts as having had.
    pub fn begin(&mut self, is_optimism_useless: bool) -> u8 {
        let skips = self.requests_to_skip > 0;
        self.requests_to_skip -= u16::from(skips);
        if skips || is_optimism_useless { OPTIMISTIC_TRIES } else { 0 }
    }

    /// `tries` includes the one that has ended.
    pub fn record(&mut self, tries: u8, has_run: bool) {
        if has_run && tries <= OPTIMISTIC_TRIES {
            self.next_skip /= 2;
        } else if tries == OPTIMISTIC_TRIES {
            self.requests_to_skip = self.next_skip;
            self.next_skip = (8 * self.next_skip).clamp(4, MOST_SKIPPED);
        }
    }
}

/// `None` if it is no longer split. A transaction that fetches rows waits its turn, and so always gets it.
pub(super) fn lane_after(tries: u8, access: Access) -> Option<Lane> {
    match tries {
        ..OPTIMISTIC_TRIES => Some(Lane::Optimistic),
        _ => (access == Access::Write && tries < OPTIMISTIC_TRIES + ORDERED_TRIES).then_some(Lane::Ordered),
    }
}
