//! What the table says about one command.

use resp::Writer;

use crate::Context;
use crate::acl::KeyAccess;
use crate::database::Database;
use crate::failure::{Checked, Outcome};
use crate::local::info;
use crate::packed;
use crate::parse::{Args, Keyword};

/// Where a command runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// On the node that the client talks to, without rows.
    Connection,
    /// On that node too, but it may have to wait, so the node itself carries it out.
    Node,
    /// Where its keys live.
    Keys,
    /// Over the keys of every group.
    Keyspace,
}

pub(crate) type DataHandler = fn(&mut Database, Args, &mut Writer) -> Outcome;
pub(crate) type LocalHandler = fn(&mut Context, Args, &mut Writer) -> Checked;

#[derive(Debug)]
pub(crate) enum Handler {
    Connection(LocalHandler),
    Node(KeyPositions),
    Keys(KeyPositions, DataHandler),
    Keyspace(DataHandler),
    /// The first argument names a subcommand. The handler, if any, runs when there is no argument.
    Container(&'static [Command], Option<LocalHandler>),
}

/// Indexes into a request, as `COMMAND INFO` gives them. A negative `last` counts from the end.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct KeyPositions {
    pub first: usize,
    pub last: isize,
    pub step: usize,
}

/// Flags and ACL categories, as bits.
pub(crate) mod flag {
    pub const WRITE: u32 = 1;
    pub const READ: u32 = 1 << 1;
    /// May make the data larger.
    pub const GROWS: u32 = 1 << 2;
    pub const FAST: u32 = 1 << 3;
    pub const ADMIN: u32 = 1 << 4;
    pub const NO_SCRIPT: u32 = 1 << 5;
    pub const NO_AUTH: u32 = 1 << 6;
    /// Visits every key.
    pub const SLOW_WALK: u32 = 1 << 7;
    /// Needs the groups only for its keyspace section.
    pub const SECTIONS: u32 = 1 << 8;
    pub const DANGEROUS: u32 = 1 << 9;
    pub const KEYSPACE: u32 = 1 << 10;
    pub const STRING: u32 = 1 << 11;
    pub const CONNECTION: u32 = 1 << 12;
    /// Not in the ACL category of fast commands, but as predictable.
    pub const BOUNDED: u32 = 1 << 13;
    pub const TRANSACTION: u32 = 1 << 14;
    /// Its arguments may hold a password.
    pub const SECRET: u32 = 1 << 15;

    // Without one of these, a command reads or writes all its keys, as `READ` or `WRITE` says.
    /// Sees only whether its keys exist, their type or their size.
    pub const METADATA: u32 = 1 << 16;
    /// Reads its first key besides writing it.
    pub const FETCHES: u32 = 1 << 17;
    /// Only reads its first key.
    pub const COPIES: u32 = 1 << 18;
    /// Reads its key if it has the option `GET` or `IFEQ`.
    pub const MAY_FETCH: u32 = 1 << 19;
    /// Its arguments are packed rows, so it names no keys.
    pub const PACKED: u32 = 1 << 20;
    /// Reaches values without naming their keys, so its user needs full access to all keys.
    pub const ANY_KEY: u32 = 1 << 24;
}

#[derive(Debug)]
pub struct Command {
    pub(crate) name: &'static str,
    /// The number of words in a request. If negative, the least number.
    pub(crate) arity: i8,
    pub(crate) flags: u32,
    pub(crate) handler: Handler,
    /// For help and hints, separated by commas: `[optional]`, `repeated...`.
    pub(crate) arguments: &'static str,
    pub(crate) summary: &'static str,
}

impl Command {
    /// In lower case. A subcommand's is like `client|list`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Other commands write only to delete the expired keys that they meet.
    pub fn is_write(&self) -> bool {
        self.has(flag::WRITE)
    }

    /// Whether it visits every key, and so must not run on an event loop.
    pub fn is_slow_walk(&self) -> bool {
        self.has(flag::SLOW_WALK)
    }

    /// Whether the reply shows [`crate::Server::database_counts`], if they are known.
    pub fn needs_counts(&self, args: &[&[u8]]) -> bool {
        self.has(flag::SECTIONS) && info::wants_keyspace(args)
    }

    /// Whether it touches only the keys that it names, and does work in proportion to its request.
    pub fn is_bounded(&self) -> bool {
        self.has(flag::FAST | flag::BOUNDED) && self.scope() == Scope::Keys
    }

    pub fn allowed_before_auth(&self) -> bool {
        self.has(flag::NO_AUTH)
    }

    pub fn scope(&self) -> Scope {
        match self.handler {
            Handler::Connection(_) | Handler::Container(..) => Scope::Connection,
            Handler::Node(_) => Scope::Node,
            Handler::Keys(..) => Scope::Keys,
            Handler::Keyspace(..) => Scope::Keyspace,
        }
    }

    /// The keys that the request names.
    pub fn keys<'a, 'b>(&self, args: &'b [&'a [u8]]) -> impl Iterator<Item = &'a [u8]> + use<'a, 'b> {
        let KeyPositions { first, last, step } = self.key_positions();
        let end = match last {
            0 => 0,
            1.. => last.unsigned_abs() + 1,
            _ => args.len().saturating_add_signed(last + 1),
        };
        args.get(first..end).unwrap_or_default().iter().step_by(step.max(1)).copied()
    }

    /// The rows that the request carries in place of keys, as far as its first argument holds them whole.
    pub fn packed_rows<'a>(&self, args: &[&'a [u8]]) -> impl Iterator<Item = packed::Row<'a>> + use<'a> {
        packed::unpack(if self.has(flag::PACKED) { args[1] } else { &[] }).flatten()
    }

    /// What the request needs of the key at `index` of [`Self::keys`].
    pub(crate) fn key_access(&self, args: Args, index: usize) -> KeyAccess {
        let fetches = |option: &&[u8]| matches!(Keyword::new(option).bytes(), b"get" | b"ifeq");
        match index {
            0 if self.has(flag::COPIES) => KeyAccess::READ,
            0 if self.has(flag::FETCHES) => KeyAccess::BOTH,
            0 if self.has(flag::MAY_FETCH) && args.iter().skip(3).any(fetches) => KeyAccess::BOTH,
            _ => KeyAccess {
                reads: self.has(flag::READ) && !self.has(flag::METADATA),
                writes: self.is_write(),
            },
        }
    }

    pub(crate) fn key_positions(&self) -> KeyPositions {
        if let Handler::Keys(positions, _) | Handler::Node(positions) = self.handler {
            positions
        } else {
            KeyPositions::default()
        }
    }

    pub(crate) fn subcommands(&self) -> &'static [Command] {
        if let Handler::Container(subcommands, _) = self.handler { subcommands } else { &[] }
    }

    pub(crate) fn subcommand(&self, word: &[u8]) -> Option<&'static Command> {
        self.subcommands().iter().find(|sub| word.eq_ignore_ascii_case(sub.last_word().as_bytes()))
    }

    pub(crate) fn first_word(&self) -> &'static str {
        self.name.split_once('|').map_or(self.name, |(word, _)| word)
    }

    pub(crate) fn last_word(&self) -> &'static str {
        self.name.split_once('|').map_or(self.name, |(_, word)| word)
    }

    pub(crate) fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    pub(crate) fn accepts(&self, words: usize) -> bool {
        let arity = usize::from(self.arity.unsigned_abs());
        if self.arity < 0 { words >= arity } else { words == arity }
    }
}
