//! The command table. A row has name, arity, flags and ACL categories, key positions and handler, then help.

/// One command. Its flags are names of [`Flags`] joined by `|`, or `[]` for none.
macro_rules! row {
    ($name:literal, $arity:literal, $([])? $($flag:ident)|*, $handler:expr, $arguments:expr, $summary:expr $(,)?) => {
        Command {
            name: $name,
            arity: $arity,
            flags: Flags::empty()$(.union(Flags::$flag))*,
            handler: $handler,
            arguments: $arguments,
            summary: $summary,
            difference: "",
            connection_command: None,
            since: ProtocolVersion::BASE,
        }
    };
}

/// A handler that takes some fixed arguments before the usual ones.
macro_rules! with {
    ($handler:path, $($fixed:expr),+) => {
        |db, args, out| $handler($($fixed,)+ db, args, out)
    };
}

mod bitmaps;
mod connection;
mod extensions;
mod geo;
mod hashes;
mod hyperloglog;
mod keys;
mod lists;
mod pubsub;
mod scripts;
mod server;
mod sets;
mod sorted_sets;
mod streams;
mod strings;
mod transactions;

use std::hash::{Hash, Hasher};
use std::sync::LazyLock;

use ids::ProtocolVersion;

use crate::command::Handler::*;
use crate::command::{Command, ConnectionCommand, KeyPositions, NodeCommand};
use crate::flags::Flags;

/// A section of the reference page.
pub(crate) struct Family {
    pub title: &'static str,
    /// What holds for all its commands, in Markdown.
    pub notes: &'static str,
    pub commands: &'static [Command],
}

#[rustfmt::skip]
pub(crate) static FAMILIES: &[Family] = &[
    strings::FAMILY,
    hashes::FAMILY,
    lists::FAMILY,
    sets::FAMILY,
    sorted_sets::FAMILY,
    streams::FAMILY,
    bitmaps::FAMILY,
    hyperloglog::FAMILY,
    geo::FAMILY,
    keys::FAMILY,
    transactions::FAMILY,
    scripts::FAMILY,
    pubsub::FAMILY,
    connection::FAMILY,
    server::FAMILY,
    extensions::FAMILY,
];

pub(crate) fn commands() -> impl Iterator<Item = &'static Command> {
    FAMILIES.iter().flat_map(|family| family.commands).chain(extensions::FOR_TESTS)
}

/// The command with this first word, in any case.
pub fn find(name: &[u8]) -> Option<&'static Command> {
    static BY_NAME: LazyLock<foldhash::HashMap<Name, &Command>> =
        LazyLock::new(|| commands().map(|command| (Name(command.name.as_bytes()), command)).collect());
    let by_name: &foldhash::HashMap<Name, _> = &BY_NAME;
    by_name.get(&Name(name)).copied()
}

/// Equal whatever its case. Each request is looked up several times, and a copy in lower case costs more.
struct Name<'a>(&'a [u8]);

impl Hash for Name<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        const LOWER_CASE: u8 = 0x20;
        let start = self.0.iter().take(12);
        hasher.write_u64(start.fold(0, |word, byte| word << 5 ^ u64::from(byte | LOWER_CASE)));
    }
}

impl PartialEq for Name<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(other.0)
    }
}

impl Eq for Name<'_> {}

/// Every command, each followed by its subcommands.
pub(crate) fn with_subcommands() -> impl Iterator<Item = &'static Command> {
    commands().flat_map(Command::with_subcommands)
}

const NO_KEYS: KeyPositions = KeyPositions::fixed(0, 0, 0);
const ONE_KEY: KeyPositions = KeyPositions::fixed(1, 1, 1);
const TWO_KEYS: KeyPositions = KeyPositions::fixed(1, 2, 1);
const ALL_KEYS: KeyPositions = KeyPositions::fixed(1, -1, 1);
const PAIRS: KeyPositions = KeyPositions::fixed(1, -1, 2);
