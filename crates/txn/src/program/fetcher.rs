//! The coroutine's way out: it stops with what it needs, and the coordinator resumes it with what was found.

use std::collections::{BTreeMap, BTreeSet};

use corosensei::Yielder;
use protocol::{Fetch, Fetched, Halt};
use ring::GroupId;

/// What the coroutine asks of each group. With nothing, it only gives the event loop a turn.
pub(crate) type Fetches = BTreeMap<GroupId, Vec<Fetch>>;
/// A group that can't serve its fetches now is left out.
pub(super) type Answers = BTreeMap<GroupId, Vec<Fetched>>;

#[derive(Default)]
pub(crate) struct Findings {
    pub fetched: Answers,
    /// The groups that are left out because long work has their lock.
    pub busy: BTreeSet<GroupId>,
}

pub(super) struct Fetcher<'a> {
    /// `None` once the transaction has ended.
    yielder: Option<&'a Yielder<Option<Findings>, Fetches>>,
    busy: BTreeSet<GroupId>,
}

impl<'a> Fetcher<'a> {
    pub fn new(yielder: &'a Yielder<Option<Findings>, Fetches>) -> Self {
        Self { yielder: Some(yielder), busy: BTreeSet::new() }
    }

    /// One round trip to all the groups at once.
    pub fn fetch(&mut self, mut fetches: Fetches) -> Answers {
        fetches.retain(|group, _| !self.busy.contains(group));
        let Some(Findings { fetched, busy }) = self.yielder.and_then(|yielder| yielder.suspend(fetches))
        else {
            self.yielder = None;
            return Answers::new();
        };
        self.busy.extend(busy);
        fetched
    }

    pub fn is_cancelled(&self) -> bool {
        self.yielder.is_none()
    }

    /// Why a group's rows could not be had. Only waiting for long work has no time limit.
    pub fn halt(&self) -> Halt {
        if self.busy.is_empty() { Halt::Elsewhere(None) } else { Halt::Yield }
    }
}
