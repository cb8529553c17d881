//! One word of `ACL SETUSER`: how it is read, and what it does to a user.

use serde::{Deserialize, Serialize};

use super::category::Category;
use super::user::{CommandRule, KeyPattern, Target};
use super::{DEFAULT_USER, KeyAccess, PasswordHash, User};
use crate::parse::Keyword;
use crate::table;

const SYNTAX: &str = "Syntax error";
const UNKNOWN_COMMAND: &str = "Unknown command or category name in ACL";
const BAD_HASH: &str =
    "The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters";
const NO_SUCH_PASSWORD: &str = "The password you are trying to remove from the user does not exist";
const AFTER_ALL_KEYS: &str = "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and \
    does not have any effect. Try 'resetkeys' to start with an empty list of patterns";
const AFTER_ALL_CHANNELS: &str = "Adding a pattern after the * pattern (or the 'allchannels' flag) is not \
    valid and does not have any effect. Try 'resetchannels' to start with an empty list of channels";
const CONFIGURED_PASSWORD: &str = "The default user's password is the one that each node is started with";

/// `Err` is what is wrong with the rule.
type Verdict<T = ()> = Result<T, &'static str>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Rule {
    Enable(bool),
    AddPassword(PasswordHash),
    RemovePassword(PasswordHash),
    /// Drops every password. Afterwards either any will do, or none.
    ResetPasswords {
        accept_any: bool,
    },
    Keys(KeyPattern),
    ResetKeys,
    Channels(Vec<u8>),
    ResetChannels,
    Commands(CommandRule),
    AllCommands(bool),
    Reset,
    /// About something that does not exist here, and so is true already.
    Moot,
}

impl Rule {
    pub fn parse(word: &[u8]) -> Verdict<Self> {
        let hash = |digits| PasswordHash::from_hex(digits).ok_or(BAD_HASH);
        Ok(match (Keyword::new(word).bytes(), word) {
            (b"on", _) => Self::Enable(true),
            (b"off", _) => Self::Enable(false),
            (b"nopass", _) => Self::ResetPasswords { accept_any: true },
            (b"resetpass", _) => Self::ResetPasswords { accept_any: false },
            (b"allkeys", _) => Self::Keys(KeyPattern::all()),
            (b"resetkeys", _) => Self::ResetKeys,
            (b"allchannels", _) => Self::Channels(b"*".into()),
            (b"resetchannels", _) => Self::ResetChannels,
            (b"allcommands" | b"+@all", _) => Self::AllCommands(true),
            (b"nocommands" | b"-@all", _) => Self::AllCommands(false),
            (b"reset", _) => Self::Reset,
            (b"sanitize-payload" | b"skip-sanitize-payload" | b"clearselectors" | b"alldbs", _) | (_, []) => {
                Self::Moot
            }
            (_, [b'>', password @ ..]) => Self::AddPassword(PasswordHash::of(password)),
            (_, [b'<', password @ ..]) => Self::RemovePassword(PasswordHash::of(password)),
            (_, [b'#', digits @ ..]) => Self::AddPassword(hash(digits)?),
            (_, [b'!', digits @ ..]) => Self::RemovePassword(hash(digits)?),
            (_, [b'~', glob @ ..]) => {
                Self::Keys(KeyPattern { access: KeyAccess::BOTH, glob: spaceless(glob)? })
            }
            (_, [b'%', rest @ ..]) => Self::Keys(parse_limited_pattern(rest)?),
            (_, [b'&', glob @ ..]) => Self::Channels(spaceless(glob)?),
            (_, [sign @ (b'+' | b'-'), name @ ..]) => {
                let allows = *sign == b'+';
                Self::Commands(CommandRule { allows, target: parse_target(name, allows)? })
            }
            (_, [b'(', ..]) => return Err("Selectors are not supported"),
            _ => return Err(SYNTAX),
        })
    }

    pub fn apply(&self, user: &mut User) -> Verdict {
        match self {
            Self::AddPassword(_) | Self::RemovePassword(_) | Self::ResetPasswords { .. }
                if user.name == DEFAULT_USER =>
            {
                return Err(CONFIGURED_PASSWORD);
            }
            Self::Enable(is_enabled) => user.is_enabled = *is_enabled,
            Self::AddPassword(hash) => add_once(user.hashes.get_or_insert_default(), hash),
            Self::RemovePassword(hash) => {
                let hashes = user.hashes.as_mut().filter(|hashes| hashes.contains(hash));
                hashes.ok_or(NO_SUCH_PASSWORD)?.retain(|other| other != hash);
            }
            Self::ResetPasswords { accept_any } => user.hashes = (!accept_any).then(Vec::new),
            Self::Keys(pattern) if *pattern == KeyPattern::all() => user.keys = vec![pattern.clone()],
            Self::Keys(_) if user.has_all_keys() => return Err(AFTER_ALL_KEYS),
            Self::Keys(pattern) => match user.keys.iter_mut().find(|held| held.glob == pattern.glob) {
                Some(held) => held.access = held.access.with(pattern.access),
                None => user.keys.push(pattern.clone()),
            },
            Self::ResetKeys => user.keys.clear(),
            Self::Channels(glob) if glob == b"*" => user.channels = vec![glob.clone()],
            Self::Channels(_) if user.has_all_channels() => return Err(AFTER_ALL_CHANNELS),
            Self::Channels(glob) => add_once(&mut user.channels, glob),
            Self::ResetChannels => user.channels.clear(),
            Self::Commands(rule) => {
                user.command_rules.retain(|earlier| !rule.target.replaces(&earlier.target));
                user.command_rules.push(rule.clone());
            }
            Self::AllCommands(allows) => {
                (user.allows_other_commands, user.command_rules) = (*allows, Vec::new())
            }
            Self::Reset => *user = User::powerless(user.name.clone(), user.created_revision),
            Self::Moot => {}
        }
        Ok(())
    }
}

fn add_once<T: Clone + PartialEq>(items: &mut Vec<T>, item: &T) {
    if !items.contains(item) {
        items.push(item.clone());
    }
}

/// Rules are listed with spaces between them.
pub(super) fn has_space(word: &[u8]) -> bool {
    word.iter().any(|byte| matches!(byte, 0 | b'\t'..=b'\r' | b' '))
}

fn spaceless(word: &[u8]) -> Verdict<Vec<u8>> {
    if has_space(word) { Err(SYNTAX) } else { Ok(word.into()) }
}

/// Reads `R~glob`, `W~glob` or `RW~glob`.
fn parse_limited_pattern(text: &[u8]) -> Verdict<KeyPattern> {
    let tilde = text.iter().position(|&byte| byte == b'~').ok_or(SYNTAX)?;
    let access = match Keyword::new(&text[..tilde]).bytes() {
        b"r" => KeyAccess::READ,
        b"w" => KeyAccess::WRITE,
        b"rw" | b"wr" => KeyAccess::BOTH,
        _ => return Err(SYNTAX),
    };
    Ok(KeyPattern { access, glob: spaceless(&text[tilde + 1..])? })
}

fn parse_target(text: &[u8], allows: bool) -> Verdict<Target> {
    if let Some(name) = text.strip_prefix(b"@") {
        return Category::named(name).map(Target::Category).ok_or(UNKNOWN_COMMAND);
    }
    let mut words = text.split(|&byte| byte == b'|');
    let command = words.next().and_then(table::find).ok_or(UNKNOWN_COMMAND)?;
    let first_argument = match (words.next(), words.next()) {
        (None, _) => None,
        (Some(_), Some(_)) => return Err("Allowing first-arg of a subcommand is not supported"),
        (Some([]), _) => return Err(SYNTAX),
        (Some(word), _) if command.subcommand(word).is_some() => Some(word.to_ascii_lowercase()),
        // A plain command can be allowed for one first argument, as in `+select|0`, but not denied.
        (Some(word), _) if allows && command.subcommands().is_empty() => {
            Some(spaceless(word)?.to_ascii_lowercase())
        }
        (Some(_), _) => return Err(UNKNOWN_COMMAND),
    };
    Ok(Target::Command { name: command.name.to_owned(), first_argument })
}
