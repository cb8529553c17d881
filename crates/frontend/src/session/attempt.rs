//! What the tries at one request have found out. It is dropped when the request is answered.

use protocol::Lane;

use super::across::Split;
use crate::redirect::Redirects;

#[derive(Default)]
pub(super) struct Attempt {
    /// When the request was first tried. One without this does not count as traffic.
    pub started_us: Option<u64>,
    /// The positions, among the requests forwarded with it, of those that are no traffic, such as `PING`.
    pub uncounted: Vec<usize>,
    pub redirects: Redirects,
    /// The lane that it needs at least.
    pub lane: Lane,
    /// How often it was split over groups, or counts as that.
    pub split_tries: Option<u8>,
    /// While such a try is under way.
    pub split: Option<Box<Split>>,
    /// The room that it needs for its reply, or for what the session keeps of it.
    pub reserved_bytes: usize,
    /// Other clients used up its batch or went first, so it leads the next one.
    pub was_passed_over: bool,
    /// It is a read that the local replica could not answer.
    pub must_forward: bool,
    /// How often its rows were on disk, and the fetch that a local read waits for.
    pub cold_tries: u8,
    pub awaited_fetch: u64,
}

/// A request that finds rows on disk this often needs more than trying again gets it.
const MOST_COLD_TRIES: u8 = 10;

impl Attempt {
    /// Returns whether another try of the same kind is worthwhile.
    pub fn note_cold_try(&mut self) -> bool {
        self.cold_tries = self.cold_tries.saturating_add(1);
        self.cold_tries < MOST_COLD_TRIES
    }

    /// The request was undone, because there was no room for a reply of this size.
    pub fn expect_reply(&mut self, bytes: usize) {
        // It may be a little larger next time.
        self.reserved_bytes = bytes.saturating_add(bytes / 8).min(protocol::MAX_MESSAGE_BYTES);
    }

    /// How many of `count` answered requests are traffic.
    pub fn counted(&self, count: usize) -> usize {
        count - self.uncounted.partition_point(|&position| position < count)
    }
}
