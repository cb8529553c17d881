//! The script behind the HTTP API's conditional writes.
//!
//! It is built in, so that it needs no row: no other group has to be up for it, and no flush drops it.

use std::sync::LazyLock;

use lua::Digest;

use crate::{Command, Connection, HTTP_ADDRESS};

pub(super) const TEXT: &[u8] = include_bytes!("conditional_write.lua");

/// For `EVALSHA`.
pub fn digest() -> &'static Digest {
    static DIGEST: LazyLock<Digest> = LazyLock::new(|| lua::digest_of(TEXT));
    &DIGEST
}

/// Such a request needs no leave to run scripts. The user's rules still judge each command in it.
pub fn is_run_by_api(connection: &Connection, command: &Command, args: &[&[u8]]) -> bool {
    connection.authenticated
        && connection.addr == HTTP_ADDRESS
        && command.name == "evalsha"
        && args[1] == digest()
}
