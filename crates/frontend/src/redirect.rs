//! Trying a request again after a group has answered that the keys are not there.
//!
//! This picks the group. Finding that group's leader is the router's job.

use ring::GroupId;

/// How soon a request is tried again while its keys move, or while another client goes first.
pub(crate) const RETRY_MS: u64 = 2;

/// Where one request goes next, and since when it has been delayed.
#[derive(Default)]
pub(crate) struct Redirects {
    owner: Option<GroupId>,
    since_ms: Option<u64>,
    /// The last move that was known to have ended, at an earlier redirect.
    last_move: Option<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Retry {
    Now,
    At(u64),
    TimedOut,
}

impl Redirects {
    /// `owner` is the group that the answer named, if any. Only a first redirect is followed at once, because
    /// during a move two groups may name each other.
    pub fn follow(&mut self, owner: Option<GroupId>, now_ms: u64, timeout_ms: u64) -> Retry {
        let is_first = self.since_ms.is_none();
        if self.delay_ms(now_ms) > timeout_ms {
            return Retry::TimedOut;
        }
        self.owner = owner;
        if is_first && owner.is_some() { Retry::Now } else { Retry::At(now_ms + RETRY_MS) }
    }

    /// Starts the timeout over if a further move has ended. A request for many keys can meet each move of a series.
    pub fn renew_after_move(&mut self, last_move: u64, now_ms: u64) {
        if self.last_move.replace(last_move).is_some_and(|earlier| earlier != last_move) {
            self.since_ms = Some(now_ms);
        }
    }

    pub fn has_owner(&self) -> bool {
        self.owner.is_some()
    }

    /// The group for the next try. With `None`, the ring decides.
    pub fn take_owner(&mut self) -> Option<GroupId> {
        self.owner.take()
    }

    /// The time since the first redirect or the first call, so that all of a request's waits share one timeout.
    pub fn delay_ms(&mut self, now_ms: u64) -> u64 {
        now_ms - *self.since_ms.get_or_insert(now_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_first_redirect_that_names_a_group_is_followed_at_once() {
        let mut redirects = Redirects::default();
        assert_eq!(redirects.follow(Some(2), 10, 100), Retry::Now);
        assert_eq!([redirects.take_owner(), redirects.take_owner()], [Some(2), None]);
        assert_eq!(redirects.follow(Some(1), 10, 100), Retry::At(10 + RETRY_MS));
        assert_eq!(Redirects::default().follow(None, 10, 100), Retry::At(10 + RETRY_MS));
    }

    #[test]
    fn the_timeout_runs_from_the_first_redirect() {
        let mut redirects = Redirects::default();
        redirects.follow(None, 10, 100);
        assert_eq!(redirects.follow(None, 110, 100), Retry::At(110 + RETRY_MS));
        assert_eq!(redirects.follow(Some(2), 111, 100), Retry::TimedOut);
    }

    #[test]
    fn only_the_end_of_a_further_move_renews_the_timeout() {
        let mut redirects = Redirects::default();
        let mut redirect = |last_move, now_ms| {
            redirects.renew_after_move(last_move, now_ms);
            redirects.follow(None, now_ms, 100)
        };
        redirect(5, 10);
        redirect(6, 90);
        assert_eq!(redirect(6, 190), Retry::At(190 + RETRY_MS));
        assert_eq!(redirect(6, 191), Retry::TimedOut);
    }
}
