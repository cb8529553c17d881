//! The coroutine's way out: it stops with what it needs, and the coordinator resumes it with what was found.

use std::collections::BTreeMap;

use corosensei::Yielder;
use protocol::{Fetch, Fetched};
use ring::GroupId;

/// What the coroutine asks of each group. With nothing, it only gives the event loop a turn.
pub(crate) type Fetches = BTreeMap<GroupId, Vec<Fetch>>;
/// A group that has no leader is left out.
pub(crate) type Answers = BTreeMap<GroupId, Vec<Fetched>>;

/// Suspends the coroutine. `None` once the transaction has ended, when nothing can be fetched any more.
pub(super) struct Fetcher<'a>(Option<&'a Yielder<Option<Answers>, Fetches>>);

impl<'a> Fetcher<'a> {
    pub fn new(yielder: &'a Yielder<Option<Answers>, Fetches>) -> Self {
        Self(Some(yielder))
    }

    /// One round trip to all the groups at once.
    pub fn fetch(&mut self, fetches: Fetches) -> Answers {
        let answers = self.0.and_then(|yielder| yielder.suspend(fetches));
        self.0.take_if(|_| answers.is_none());
        answers.unwrap_or_default()
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.is_none()
    }
}
