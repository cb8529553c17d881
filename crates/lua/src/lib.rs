//! Runs Redis scripts on Lua 5.1, in a sandbox and within limits. It knows nothing of rows.
//!
//! [`run`] reaches the world only through a [`Host`], which may suspend the whole stack in any call. So each
//! running script takes a Lua state of its own, from a pool of its thread. No clock is read: `meter` counts work.
//!
//! Two traps of `mlua` shape the code:
//!
//! - It panics when Rust holds about 8,000 Lua values at once. So no Rust function takes or gives an unbounded
//!   number of values. They travel in a table.
//! - A Rust function's error is userdata in Lua. The sandbox's `pcall` turns it into text.

mod bridge;
mod compile;
mod convert;
mod errors;
mod interface;
mod libraries;
mod meter;
mod pool;
mod state;

use resp::Writer;

pub use self::interface::*;
pub use self::meter::{MAX_MEMORY_BYTES, ROW_WORK};
pub use self::pool::{forget_states, is_busy, kill};

/// Runs a script or a function, and writes one reply unless it is interrupted.
pub fn run(invocation: &Invocation, host: &mut dyn Host, out: &mut Writer) -> Result<Verdict, Interrupted> {
    let kind = if invocation.function.is_some() { Kind::Library } else { Kind::Script };
    pool::with_state(kind, |state| state.run(kind, invocation, host, out))
}

/// Compiles a script. `Err` is the text of the reply.
pub fn check(source: Source) -> Result<(), String> {
    pool::with_state(Kind::Script, |state| state.compile(Kind::Script, source).map(drop))
}

/// Runs a library's top level. `Err` is the text of the reply.
pub fn functions_of(source: Source) -> Result<Vec<Registered>, String> {
    pool::with_state(Kind::Library, |state| state.functions_of(source))
}
