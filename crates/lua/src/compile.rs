//! Turns source into a function.

use mlua::{ChunkMode, Error, Function, Lua, Result, Table};

use crate::MAX_SOURCE_BYTES;

/// Never takes bytecode, which Lua does not verify.
pub(crate) fn compile(lua: &Lua, text: &[u8], name: &str, environment: Table) -> Result<Function> {
    if text.len() > MAX_SOURCE_BYTES || text.starts_with(b"\x1b") {
        return Err(Error::runtime(format!("the code must be text of at most {MAX_SOURCE_BYTES} bytes")));
    }
    // The parser of 5.1 does not anchor all its strings (CVE-2025-49844).
    lua.gc_stop();
    let chunk = lua.load(text).set_name(name).set_mode(ChunkMode::Text).set_environment(environment);
    let compiled = chunk.into_function();
    lua.gc_restart();
    compiled
}
