//! What a caller gives to a run, and what it gets back.

use resp::Writer;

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
    /// Runs a command and writes one reply. Returns the work that it took, in the units of [`crate::ROW_WORK`].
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
