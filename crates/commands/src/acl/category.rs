//! Redis's categories of commands.

use serde::{Deserialize, Serialize};

use crate::Command;
use crate::flags::Flags;

/// Each with the flags that put a command in it. Stored rules hold indexes, so only ever add at the end.
const TABLE: [(&str, Flags); 21] = [
    ("keyspace", Flags::KEYSPACE),
    ("read", Flags::READ),
    ("write", Flags::WRITE),
    ("set", Flags::SET),
    ("sortedset", Flags::SORTED_SET),
    ("list", Flags::LIST),
    ("hash", Flags::HASH),
    ("string", Flags::STRING),
    ("bitmap", Flags::BITMAP),
    ("hyperloglog", Flags::HYPERLOGLOG),
    ("geo", Flags::GEO),
    ("stream", Flags::STREAM),
    ("pubsub", Flags::PUBSUB),
    ("admin", Flags::ADMIN),
    ("fast", Flags::FAST),
    ("slow", Flags::empty()),
    ("blocking", Flags::BLOCKING),
    ("dangerous", Flags::ADMIN.union(Flags::DANGEROUS)),
    ("connection", Flags::CONNECTION),
    ("transaction", Flags::TRANSACTION),
    ("scripting", Flags::SCRIPTING),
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
            ("slow", _) => !command.has(Flags::FAST),
            (_, flags) => command.has(flags),
        }
    }

    /// A newer node may have stored a category that this one lacks.
    fn row(self) -> (&'static str, Flags) {
        TABLE.get(usize::from(self.0)).copied().unwrap_or(("unknown", Flags::empty()))
    }
}
