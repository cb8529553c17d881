//! Streams and their consumer groups.
//!
//! [`stream`] and [`group`] keep them in trees. Changes stay in memory until the stream is saved, so a command
//! may fail at any point before that. The other modules are commands.

pub(crate) mod add;
pub(crate) mod claim;
pub(crate) mod entries;
mod group;
mod id;
pub(crate) mod info;
pub(crate) mod manage;
pub(crate) mod pending;
mod progress;
pub(crate) mod read;
mod reply;
pub(crate) mod snapshot;
mod stream;

use crate::failure::{Refusal, excerpt};
use crate::parse::Args;

const NO_SUCH_KEY: Refusal = Refusal::new("ERR no such key");

/// For `XGROUP` and `XINFO`.
fn no_such_group(args: Args) -> Refusal {
    format!("NOGROUP No such consumer group '{}' for key name '{}'", excerpt(args[3]), excerpt(args[2]))
        .into()
}

fn no_such_key_or_group(key: &[u8], group: &[u8], context: &str) -> Refusal {
    format!("NOGROUP No such key '{}' or consumer group '{}'{context}", excerpt(key), excerpt(group)).into()
}

fn subcommand_syntax(args: Args) -> Refusal {
    let (command, subcommand) = (excerpt(args[0]).to_uppercase(), excerpt(args[1]));
    format!("ERR unknown subcommand or wrong number of arguments for '{subcommand}'. Try {command} HELP.")
        .into()
}

/// For a `COUNT` that means all unless it is positive.
fn count_or_all(count: i64) -> usize {
    if count > 0 { count as usize } else { usize::MAX }
}
