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
mod convert;
mod libraries;
mod meter;
mod pool;
mod state;

use resp::Writer;

pub use self::meter::{MAX_MEMORY_BYTES, ROW_WORK};
pub use self::pool::{forget_states, is_busy, kill};

/// Compiling can't be interrupted.
pub const MAX_SOURCE_BYTES: usize = 1 << 20;

/// A SHA-1 in lower-case hexadecimal.
pub type Digest = [u8; 40];

pub fn digest_of(bytes: &[u8]) -> Digest {
    let text = sha1_smol::Sha1::from(bytes).digest().to_string();
    text.as_bytes().try_into().expect("a SHA-1 has 40 digits")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Script,
    Library,
}

/// A first line that starts with `#!` is skipped.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// Stands for the text once that is compiled.
    pub digest: &'a Digest,
    pub text: &'a [u8],
}

pub struct Invocation<'a> {
    pub source: Source<'a>,
    /// Which function to call, if the source is a library.
    pub function: Option<&'a [u8]>,
    pub keys: &'a [&'a [u8]],
    pub arguments: &'a [&'a [u8]],
    /// For `math.random`.
    pub seed: u32,
}

/// The host wants the script to end at once.
#[derive(Debug)]
pub struct Interrupted;

pub trait Host {
    /// Runs a command and writes one reply. Returns the work that it took, in the units of [`ROW_WORK`].
    fn call(&mut self, args: &[&[u8]], out: &mut Writer) -> Result<usize, Interrupted>;
    /// Whether the user may run a command. `Err` is the text of an error.
    fn permits(&self, args: &[&[u8]]) -> Result<bool, String>;
    /// Called about every 50 µs of work.
    fn pause(&mut self) -> Result<(), Interrupted>;
}

/// What is to become of a script's writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Also after an ordinary error.
    Keep,
    /// It passed a limit or was killed.
    Undo,
}

/// A function that a library registers.
#[derive(Debug)]
pub struct Registered {
    pub name: String,
    pub description: Option<String>,
    pub flags: Vec<String>,
}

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
