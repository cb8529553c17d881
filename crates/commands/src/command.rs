//! What the table says about one command.

use std::ops::Range;

use ids::ProtocolVersion;
use resp::Writer;

use crate::acl::KeyAccess;
use crate::database::Database;
use crate::failure::{Checked, Outcome};
use crate::flags::Flags;
use crate::local::info;
use crate::packed;
use crate::parse::{Args, Keyword};
use crate::{Context, RequestError, Surroundings};

/// Where a command runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// On the node that the client talks to, without rows.
    Connection,
    /// There, or wherever the commands around it run.
    Anywhere,
    /// On the client's node, but it may have to wait, so the node itself carries it out.
    Node(NodeCommand),
    /// Where its keys live.
    Keys,
    /// Over the keys of every group.
    Keyspace,
}

/// The commands with a handler that a session must also tell apart, because its own rules name them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionCommand {
    Ping,
    Quit,
    Reset,
    /// `CLIENT CACHING`.
    Caching,
}

/// The commands that have no handler here, because a session carries them out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeCommand {
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    SetUser,
    DeleteUsers,
    Configure,
    Nodes,
    Token,
    After,
    Sync,
    Pin,
    ReadPin,
}

pub(crate) type DataHandler = fn(&mut Database, Args, &mut Writer) -> Outcome;
pub(crate) type LocalHandler = fn(&mut Context, Args, &mut Writer) -> Checked;

#[derive(Debug)]
pub(crate) enum Handler {
    Connection(LocalHandler),
    Anywhere(fn(&mut dyn Surroundings, Args, &mut Writer) -> Checked),
    Node(NodeCommand, KeyPositions),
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
    /// Finds further keys, whose place depends on the arguments. It must bear any request of a valid arity.
    pub movable: Option<fn(Args) -> Range<usize>>,
}

impl KeyPositions {
    pub const fn fixed(first: usize, last: isize, step: usize) -> Self {
        Self { first, last, step, movable: None }
    }

    pub const fn and(self, movable: fn(Args) -> Range<usize>) -> Self {
        Self { movable: Some(movable), ..self }
    }
}

/// The keys that follow their number, which is at `AT`.
pub(crate) fn counted_keys<const AT: usize>(args: Args) -> Range<usize> {
    let count = resp::parse_integer(args[AT]).and_then(|count| usize::try_from(count).ok());
    AT + 1..(AT + 1).saturating_add(count.unwrap_or(0))
}

#[derive(Debug)]
pub struct Command {
    pub(crate) name: &'static str,
    /// The number of words in a request. If negative, the least number.
    pub(crate) arity: i8,
    pub(crate) flags: Flags,
    pub(crate) handler: Handler,
    /// For help and hints, separated by commas: `[optional]`, `repeated...`.
    pub(crate) arguments: &'static str,
    pub(crate) summary: &'static str,
    /// How it deliberately differs from Redis, in Markdown.
    pub(crate) difference: &'static str,
    pub(crate) connection_command: Option<ConnectionCommand>,
    /// The cluster version from which it exists.
    pub(crate) since: ProtocolVersion,
}

impl Command {
    pub(crate) const fn differs(self, difference: &'static str) -> Self {
        Self { difference, ..self }
    }

    pub(crate) const fn known_as(self, command: ConnectionCommand) -> Self {
        Self { connection_command: Some(command), ..self }
    }

    pub fn connection_command(&self) -> Option<ConnectionCommand> {
        self.connection_command
    }

    pub(crate) const fn since(self, since: ProtocolVersion) -> Self {
        Self { since, ..self }
    }

    pub(crate) fn exists_at(&self, cluster_version: ProtocolVersion) -> bool {
        self.since <= cluster_version
    }

    /// Until all nodes have a command, none does.
    #[inline]
    pub(crate) fn check_version(&self, cluster_version: ProtocolVersion) -> Result<(), RequestError> {
        if self.exists_at(cluster_version) {
            return Ok(());
        }
        let Self { name, since, .. } = self;
        let text = format!("unknown command '{name}' at cluster version {cluster_version}: it needs {since}");
        Err(RequestError::Unknown(text.into()))
    }

    /// In lower case. A subcommand's is like `client|list`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Other commands write only to delete the expired keys that they meet.
    pub fn is_write(&self) -> bool {
        self.has(Flags::WRITE | Flags::MAY_WRITE)
    }

    /// Whether it is a way to make room on a full disk.
    pub fn frees_room(&self) -> bool {
        self.has(Flags::FREES)
    }

    /// Whether it visits every key, and so must not run on an event loop.
    pub fn is_slow_walk(&self) -> bool {
        self.has(Flags::SLOW_WALK)
    }

    /// Whether the reply shows [`crate::Server::database_counts`], if they are known.
    pub fn needs_counts(&self, args: &[&[u8]]) -> bool {
        self.has(Flags::SECTIONS) && info::wants_keyspace(args)
    }

    /// Whether it touches only the keys that it names, and does work in proportion to its request.
    pub fn is_bounded(&self, args: &[&[u8]]) -> bool {
        let has_count = self.has(Flags::MAY_COUNT) && args.len() > usize::from(self.arity.unsigned_abs());
        self.has(Flags::FAST | Flags::BOUNDED)
            && !self.has(Flags::UNBOUNDED)
            && !has_count
            && self.scope() != Scope::Keyspace
    }

    /// Whether it can end in [`crate::Executed::WouldBlock`].
    pub fn may_block(&self) -> bool {
        self.has(Flags::BLOCKING)
    }

    /// Whether it can end in [`crate::Executed::Undone`].
    pub fn may_be_undone(&self) -> bool {
        self.has(Flags::SCRIPTING)
    }

    /// Whether it changes which messages or invalidations the connection gets.
    pub fn listens(&self) -> bool {
        self.has(Flags::LISTENS)
    }

    pub fn publishes(&self) -> bool {
        self.has(Flags::PUBLISHES)
    }

    /// Whether every node must run it. [`crate::merge_replies`] makes one reply of theirs.
    pub fn is_for_every_node(&self) -> bool {
        self.has(Flags::EVERY_NODE)
    }

    /// Whether a client may cache what it says of its keys.
    pub fn is_cacheable(&self) -> bool {
        !self.is_write() || self.has(Flags::SCRIPTING)
    }

    /// As `PING`, `AUTH` and `SELECT` do.
    pub fn concerns_only_connection(&self) -> bool {
        self.has(Flags::CONNECTION)
    }

    pub fn allowed_before_auth(&self) -> bool {
        self.has(Flags::NO_AUTH)
    }

    pub fn scope(&self) -> Scope {
        match self.handler {
            Handler::Connection(_) | Handler::Container(..) => Scope::Connection,
            Handler::Anywhere(_) => Scope::Anywhere,
            Handler::Node(command, _) => Scope::Node(command),
            Handler::Keys(..) => Scope::Keys,
            Handler::Keyspace(..) => Scope::Keyspace,
        }
    }

    /// The keys that the request names.
    pub fn keys<'a, 'b>(&self, args: &'b [&'a [u8]]) -> impl Iterator<Item = &'a [u8]> + use<'a, 'b> {
        let KeyPositions { first, last, step, movable } = self.key_positions();
        let end = match last {
            0 => 0,
            1.. => last.unsigned_abs() + 1,
            _ => args.len().saturating_add_signed(last + 1),
        };
        let movable = movable.and_then(|find| args.get(find(args))).unwrap_or_default();
        args.get(first..end).unwrap_or_default().iter().step_by(step.max(1)).chain(movable).copied()
    }

    /// Each key with the arguments that go with it, if the request can be cut into requests for fewer keys.
    pub fn per_key_arguments<'a, 'b>(
        &self,
        args: &'b [&'a [u8]],
    ) -> Option<impl Iterator<Item = &'b [&'a [u8]]> + use<'a, 'b>> {
        let step = self.key_positions().step;
        (self.has(Flags::PER_KEY) && (args.len() - 1).is_multiple_of(step)).then(|| args[1..].chunks(step))
    }

    /// The rows that the request carries in place of keys, as far as its first argument holds them whole.
    pub fn packed_rows<'a>(&self, args: &[&'a [u8]]) -> impl Iterator<Item = packed::Row<'a>> + use<'a> {
        packed::unpack(if self.has(Flags::PACKED) { args[1] } else { &[] }).flatten()
    }

    /// Whether the request reaches values without naming their keys.
    pub fn reaches_any_key(&self, args: Args) -> bool {
        self.has(Flags::ANY_KEY) || (self.has(Flags::MAY_LOOK_UP) && crate::data::sort::has_lookups(args))
    }

    /// What the request needs of the key at `index` of [`Self::keys`].
    pub(crate) fn key_access(&self, args: Args, index: usize) -> KeyAccess {
        let fetches = |option: &&[u8]| matches!(Keyword::new(option).bytes(), b"get" | b"ifeq");
        match index {
            0 if self.has(Flags::COPIES) => KeyAccess::READ,
            0 if self.has(Flags::FETCHES) => KeyAccess::BOTH,
            1.. if self.has(Flags::GATHERS) => KeyAccess::READ,
            _ if self.has(Flags::FETCHES_ALL) => KeyAccess::BOTH,
            0 if self.has(Flags::MAY_FETCH) && args.iter().skip(3).any(fetches) => KeyAccess::BOTH,
            _ => KeyAccess {
                reads: self.has(Flags::READ) && !self.has(Flags::METADATA),
                writes: self.is_write(),
            },
        }
    }

    pub(crate) fn key_positions(&self) -> KeyPositions {
        if let Handler::Keys(positions, _) | Handler::Node(_, positions) = self.handler {
            positions
        } else {
            KeyPositions::default()
        }
    }

    pub(crate) fn subcommands(&self) -> &'static [Command] {
        if let Handler::Container(subcommands, _) = self.handler { subcommands } else { &[] }
    }

    pub(crate) fn with_subcommands(&'static self) -> impl Iterator<Item = &'static Command> {
        std::iter::once(self).chain(self.subcommands())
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

    /// Whether it has any of these.
    pub(crate) fn has(&self, flags: Flags) -> bool {
        self.flags.intersects(flags)
    }

    pub(crate) fn accepts(&self, words: usize) -> bool {
        let arity = usize::from(self.arity.unsigned_abs());
        if self.arity < 0 { words >= arity } else { words == arity }
    }
}
