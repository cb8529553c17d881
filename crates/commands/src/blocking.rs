//! What a command says when it finds nothing, and would rather wait.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::Command;
use crate::flags::Flags;

/// How a data command ended. It has written one reply in every case.
#[derive(Debug, PartialEq, Eq)]
pub enum Executed {
    Done,
    /// Its reply stands only where the caller can't wait, as within `MULTI`.
    WouldBlock(Block),
    /// A script passed a limit. The caller must drop what it wrote and emitted.
    Undone,
}

/// The command is run again after changes to its keys, until it finds something or the time is up.
///
/// A try that finds nothing should write nothing, or it wakes the other waiters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    /// `None` waits for ever.
    pub timeout_ms: Option<u64>,
    /// The request to send from now on, if the original would mean something else later.
    pub retry: Option<Bytes>,
}

/// What the commands on one key compete for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Rivalry {
    /// Nothing: all can read the same entries.
    Reading,
    Elements,
    /// The new entries of a consumer group, by the hash of its name.
    Group(u64),
}

impl Rivalry {
    pub const FIRST: Self = Self::Reading;
    pub const LAST: Self = Self::Group(u64::MAX);
}

impl Command {
    /// The keys that its rivalry is about, which leave out where an element is moved to.
    pub fn contested_keys<'a>(&self, args: &'a [&'a [u8]]) -> impl Iterator<Item = &'a [u8]> {
        let moves = matches!(self.name(), "lmove" | "blmove" | "rpoplpush" | "brpoplpush");
        self.keys(args).take(if moves { 1 } else { usize::MAX })
    }

    /// `None` if the command neither waits nor takes what another waits for.
    pub fn rivalry(&self, args: &[&[u8]]) -> Option<Rivalry> {
        if self.has(Flags::LIST | Flags::SORTED_SET) {
            return self
                .has(Flags::BLOCKING | Flags::FETCHES | Flags::FETCHES_ALL)
                .then_some(Rivalry::Elements);
        }
        self.may_block().then(|| {
            let group =
                args.windows(2).find(|pair| self.is_write() && pair[0].eq_ignore_ascii_case(b"group"));
            group.map_or(Rivalry::Reading, |pair| Rivalry::Group(xxh3_64(pair[1])))
        })
    }
}
