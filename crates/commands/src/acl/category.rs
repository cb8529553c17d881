//! Redis's categories of commands.

use serde::{Deserialize, Serialize};

use crate::Command;
use crate::command::flag;

/// No command is in such a category yet. Rules may name it all the same, and cover its commands once they exist.
const EMPTY: u32 = 0;

/// Each with the flags that put a command in it. Stored rules hold indexes, so only ever add at the end.
const TABLE: [(&str, u32); 21] = [
    ("keyspace", flag::KEYSPACE),
    ("read", flag::READ),
    ("write", flag::WRITE),
    ("set", EMPTY),
    ("sortedset", EMPTY),
    ("list", EMPTY),
    ("hash", EMPTY),
    ("string", flag::STRING),
    ("bitmap", EMPTY),
    ("hyperloglog", EMPTY),
    ("geo", EMPTY),
    ("stream", EMPTY),
    ("pubsub", EMPTY),
    ("admin", flag::ADMIN),
    ("fast", flag::FAST),
    ("slow", EMPTY),
    ("blocking", EMPTY),
    ("dangerous", flag::ADMIN | flag::DANGEROUS),
    ("connection", flag::CONNECTION),
    ("transaction", flag::TRANSACTION),
    ("scripting", EMPTY),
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
    fn row(self) -> (&'static str, u32) {
        TABLE.get(usize::from(self.0)).copied().unwrap_or(("unknown", EMPTY))
    }
}
