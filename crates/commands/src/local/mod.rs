//! Handlers of the commands that the client's own node answers.

pub(crate) mod acl;
pub(crate) mod client;
pub(crate) mod cluster;
pub(crate) mod config;
pub(crate) mod connection;
pub(crate) mod info;
pub(crate) mod introspection;
pub(crate) mod pubsub;
pub(crate) mod server;
pub(crate) mod slowlog;
pub(crate) mod tracking;

use crate::failure::{Checked, Refusal, ensure};
use crate::parse::Args;

/// The version whose commands and replies clients may expect.
const REDIS_VERSION: &str = "7.2.4";

/// Refuses lists of names or patterns that are long enough to stall the node.
pub(crate) fn few(names: Args) -> Checked<Args> {
    const MAX_NAMES: usize = 1024;
    const MAX_BYTES: usize = 16 << 10;
    let fits = names.len() <= MAX_NAMES && names.iter().map(|name| name.len()).sum::<usize>() <= MAX_BYTES;
    ensure(fits, Refusal::new("ERR too many or too long arguments, ask for less"))?;
    Ok(names)
}
