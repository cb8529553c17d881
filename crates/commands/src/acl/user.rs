//! One user: whether a request is allowed, and the rules written out.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::category::Category;
use super::{DEFAULT_USER, PasswordHash};
use crate::failure::excerpt;
use crate::flags::Flags;
use crate::glob::Glob;
use crate::{Command, table};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub(super) name: String,
    /// Tells this user from an earlier one of the same name.
    pub(super) created_revision: u64,
    pub(crate) is_enabled: bool,
    /// `None` if any password will do.
    pub(super) hashes: Option<Vec<PasswordHash>>,
    /// The last one that covers a request decides.
    pub(super) command_rules: Vec<CommandRule>,
    pub(super) allows_other_commands: bool,
    pub(super) keys: Vec<KeyPattern>,
    pub(super) channels: Vec<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct CommandRule {
    pub allows: bool,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Target {
    Category(Category),
    /// A subcommand is a first argument too. Both texts are in lower case.
    Command {
        name: String,
        first_argument: Option<Vec<u8>>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct KeyPattern {
    pub access: KeyAccess,
    pub glob: Vec<u8>,
}

/// With neither, a command sees only whether the key exists, its type or its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyAccess {
    pub reads: bool,
    pub writes: bool,
}

/// What a user may not use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial<'a> {
    Command(&'static str),
    Key(&'a [u8]),
    Channel(&'a [u8]),
}

impl Default for User {
    /// The default user of a new cluster.
    fn default() -> Self {
        Self {
            is_enabled: true,
            allows_other_commands: true,
            keys: vec![KeyPattern::all()],
            channels: vec![b"*".into()],
            ..Self::powerless(DEFAULT_USER.to_owned(), 0)
        }
    }
}

impl User {
    pub(super) fn powerless(name: String, created_revision: u64) -> Self {
        Self {
            name,
            created_revision,
            is_enabled: false,
            hashes: Some(Vec::new()),
            command_rules: Vec::new(),
            allows_other_commands: false,
            keys: Vec::new(),
            channels: Vec::new(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// No other user ever has the same.
    pub fn id(&self) -> u64 {
        self.created_revision
    }

    /// Whether every command may be used on every key.
    #[inline]
    pub fn is_unrestricted(&self) -> bool {
        self.allows_other_commands && self.command_rules.is_empty() && self.has_all_keys()
    }

    /// Whether the user may run every command of `@admin`, and so can grant itself anything else.
    pub fn is_admin(&self) -> bool {
        let mut commands = table::with_subcommands().filter(|command| command.has(Flags::ADMIN));
        commands.all(|command| self.may_run(command, Some(command.last_word().as_bytes())))
    }

    /// Judges the command, and the keys that the request names.
    #[inline]
    pub fn check<'a>(&self, command: &Command, args: &[&'a [u8]]) -> Result<(), Denial<'a>> {
        if self.is_unrestricted() && !command.has(Flags::PUBSUB) {
            Ok(())
        } else {
            self.check_rules(command, args)
        }
    }

    fn check_rules<'a>(&self, command: &Command, args: &[&'a [u8]]) -> Result<(), Denial<'a>> {
        if !command.allowed_before_auth() && !self.may_run(command, args.get(1).copied()) {
            return Err(Denial::Command(command.name));
        }
        if command.reaches_any_key(args) && !self.has_all_keys() {
            return Err(Denial::Key(b"*"));
        }
        let is_pattern = command.has(Flags::NAMES_PATTERNS);
        if is_pattern || command.has(Flags::NAMES_CHANNELS) {
            return args[1..].iter().try_for_each(|channel| self.check_channel(channel, is_pattern));
        }
        if command.has(Flags::PUBLISHES) {
            return self.check_channel(args[1], false);
        }
        let mut keys = command.keys(args).enumerate();
        keys.try_for_each(|(index, key)| self.check_key(key, command.key_access(args, index)))
    }

    /// One pattern must grant all of `access`.
    pub fn check_key<'a>(&self, key: &'a [u8], access: KeyAccess) -> Result<(), Denial<'a>> {
        let grants = |held: &KeyPattern| held.access.with(access) == held.access && matches(&held.glob, key);
        if self.keys.iter().any(grants) { Ok(()) } else { Err(Denial::Key(key)) }
    }

    /// Whether the user may learn that the key exists, or has changed.
    pub fn knows_key(&self, key: &[u8]) -> bool {
        self.has_all_keys() || self.check_key(key, KeyAccess { reads: false, writes: false }).is_ok()
    }

    /// `false` if in doubt: patterns are compared letter for letter.
    pub(crate) fn has_keys_of(&self, other: &Self) -> bool {
        self.has_all_keys() || self.keys.starts_with(&other.keys)
    }

    /// A pattern to subscribe to must be one of the user's own, letter for letter.
    pub fn check_channel<'a>(&self, channel: &'a [u8], is_pattern: bool) -> Result<(), Denial<'a>> {
        let grants = |glob: &Vec<u8>| if is_pattern { glob == channel } else { matches(glob, channel) };
        let is_granted = self.has_all_channels() || self.channels.iter().any(grants);
        if is_granted { Ok(()) } else { Err(Denial::Channel(channel)) }
    }

    pub(super) fn may_run(&self, command: &Command, first_argument: Option<&[u8]>) -> bool {
        let last = self.command_rules.iter().rfind(|rule| rule.target.covers(command, first_argument));
        last.map_or(self.allows_other_commands, |rule| rule.allows)
    }

    #[inline]
    pub(crate) fn has_all_keys(&self) -> bool {
        matches!(&self.keys[..], [KeyPattern { access: KeyAccess::BOTH, glob }] if glob == b"*")
    }

    pub(super) fn has_all_channels(&self) -> bool {
        self.channels == [b"*"]
    }

    /// `None` if any password will do. `configured` is the node's password.
    pub(crate) fn passwords(&self, configured: Option<&str>) -> Option<Cow<'_, [PasswordHash]>> {
        match self.name.as_str() {
            DEFAULT_USER => configured.map(|password| vec![PasswordHash::of(password.as_bytes())].into()),
            _ => self.hashes.as_ref().map(Cow::from),
        }
    }

    pub(crate) fn flags(&self, configured: Option<&str>) -> Vec<&'static str> {
        let mut flags = vec![if self.is_enabled { "on" } else { "off" }];
        flags.extend(self.passwords(configured).is_none().then_some("nopass"));
        flags
    }

    pub(crate) fn describe_commands(&self) -> Vec<u8> {
        let others = if self.allows_other_commands { b"+@all" } else { b"-@all" };
        spaced(std::iter::once(others.into()).chain(self.command_rules.iter().map(CommandRule::describe)))
    }

    pub(crate) fn describe_keys(&self) -> Vec<u8> {
        spaced(self.keys.iter().map(|pattern| {
            let prefix = match pattern.access {
                KeyAccess::READ => "%R~",
                KeyAccess::WRITE => "%W~",
                _ => "~",
            };
            [prefix.as_bytes(), &pattern.glob].concat()
        }))
    }

    pub(crate) fn describe_channels(&self) -> Vec<u8> {
        spaced(self.channels.iter().map(|glob| [b"&", &glob[..]].concat()))
    }

    /// The line of `ACL LIST`.
    pub(crate) fn describe(&self, configured: Option<&str>) -> Vec<u8> {
        let mut words = vec![format!("user {} {}", self.name, self.flags(configured).join(" ")).into_bytes()];
        let hashes = self.passwords(configured).unwrap_or_default();
        words.extend(hashes.iter().map(|hash| format!("#{}", hash.to_hex()).into_bytes()));
        words.push(self.describe_keys());
        words.extend((!self.has_all_channels()).then(|| b"resetchannels".into()));
        words.extend([self.describe_channels(), self.describe_commands()]);
        spaced(words.into_iter().filter(|word| !word.is_empty()))
    }
}

fn spaced(words: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    words.collect::<Vec<_>>().join(&b' ')
}

/// A match that costs too much grants nothing.
fn matches(glob: &[u8], text: &[u8]) -> bool {
    Glob::new(glob).matches(text).unwrap_or(false)
}

impl CommandRule {
    fn describe(&self) -> Vec<u8> {
        let sign: &[u8] = if self.allows { b"+" } else { b"-" };
        match &self.target {
            Target::Category(category) => [sign, b"@", category.name().as_bytes()].concat(),
            Target::Command { name, first_argument: None } => [sign, name.as_bytes()].concat(),
            Target::Command { name, first_argument: Some(word) } => {
                [sign, name.as_bytes(), b"|", word].concat()
            }
        }
    }
}

impl Target {
    fn covers(&self, command: &Command, offered: Option<&[u8]>) -> bool {
        match self {
            Self::Category(category) => category.contains(command),
            Self::Command { name, first_argument } => {
                let is_offered =
                    |word: &Vec<u8>| offered.is_some_and(|given| given.eq_ignore_ascii_case(word));
                name == command.first_word() && first_argument.as_ref().is_none_or(is_offered)
            }
        }
    }

    /// Whether a rule about `self` leaves nothing for an earlier one to decide.
    pub fn replaces(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Command { name, first_argument: None }, Self::Command { name: other, .. }) => {
                name == other
            }
            _ => self == earlier,
        }
    }
}

impl KeyPattern {
    pub fn all() -> Self {
        Self { access: KeyAccess::BOTH, glob: b"*".into() }
    }
}

impl KeyAccess {
    pub const READ: Self = Self { reads: true, writes: false };
    pub const WRITE: Self = Self { reads: false, writes: true };
    pub const BOTH: Self = Self { reads: true, writes: true };

    pub(super) fn with(self, other: Self) -> Self {
        Self { reads: self.reads || other.reads, writes: self.writes || other.writes }
    }
}

impl Denial<'_> {
    /// For the user itself, after `NOPERM`.
    pub fn brief(self, user: &User) -> String {
        match self {
            Self::Command(_) => self.detailed(user),
            Self::Key(_) => "No permissions to access a key".into(),
            Self::Channel(_) => "No permissions to access a channel".into(),
        }
    }

    pub fn detailed(self, user: &User) -> String {
        let deed = match self {
            Self::Command(name) => format!("run the '{name}' command"),
            Self::Key(key) => format!("access the '{}' key", excerpt(key)),
            Self::Channel(channel) => format!("access the '{}' channel", excerpt(channel)),
        };
        format!("User {} has no permissions to {deed}", user.name)
    }
}
