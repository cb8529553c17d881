//! Redis's categories of commands.

use serde::{Deserialize, Serialize};

use crate::Command;
use crate::command::{Flags, flag};

/// Each with the flags that put a command in it. Stored rules hold indexes, so only ever add at the end.
const TABLE: [(&str, Flags); 21] = [
    ("keyspace", flag::KEYSPACE),
    ("read", flag::READ),
    ("write", flag::WRITE),
    ("set", flag::SET),
    ("sortedset", flag::SORTED_SET),
    ("list", flag::LIST),
    ("hash", flag::HASH),
    ("string", flag::STRING),
    ("bitmap", flag::BITMAP),
    ("hyperloglog", flag::HYPERLOGLOG),
    ("geo", flag::GEO),
    ("stream", flag::STREAM),
    ("pubsub", flag::PUBSUB),
    ("admin", flag::ADMIN),
    ("fast", flag::FAST),
    ("slow", 0),
    ("blocking", flag::BLOCKING),
    ("dangerous", flag::ADMIN | flag::DANGEROUS),
    ("connection", flag::CONNECTION),
    ("transaction", flag::TRANSACTION),
    ("scripting", flag::SCRIPTING),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Category(u8);

impl Category {
    pub fn all() -> impl ExactSizeIterator<Item = Self> {
        (0..TABLE.len() as u8).map(Self)
    }

    /// Ignores case.
    pub fn named(name: &[u8]) -> Option<Self> {
        Self::all().find(|category| name.eq_ignore_ascii_case(category.name().as_bytes()))
    }

    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn contains(self, command: &Command) -> bool {
        match self.row() {
            ("slow", _) => !command.has(flag::FAST),
            (_, flags) => command.has(flags),
        }
    }

    /// A newer node may have stored a category that this one lacks.
    fn row(self) -> (&'static str, Flags) {
        TABLE.get(usize::from(self.0)).copied().unwrap_or(("unknown", 0))
    }
}
