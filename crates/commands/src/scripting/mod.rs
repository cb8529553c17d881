//! Scripts and functions. `docs/manual/scripts.md` describes them, and the `lua` crate runs them.

pub mod conditional_write;
mod flags;
pub(crate) mod functions;
mod host;
mod library;
pub(crate) mod scripts;
pub mod store;

use resp::Writer;

use crate::Context;
use crate::failure::{Checked, Refusal, ensure};
use crate::parse::{Args, Keyword};

/// Whether a request came as one of the `_RO` commands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    ReadWrite,
    ReadOnly,
}

pub(crate) fn kill_script(_: &mut Context, _: Args, out: &mut Writer) -> Checked {
    kill(lua::Kind::Script, out)
}

pub(crate) fn kill_function(_: &mut Context, _: Args, out: &mut Writer) -> Checked {
    kill(lua::Kind::Library, out)
}

fn kill(kind: lua::Kind, out: &mut Writer) -> Checked {
    ensure(lua::kill(kind), Refusal::new("NOTBUSY No scripts in execution right now."))?;
    out.ok();
    Ok(())
}

/// Splits what follows a request's number of keys into keys and arguments.
fn split_keys(args: Args<'_>, count: i64) -> Checked<(Args<'_>, Args<'_>)> {
    let count = usize::try_from(count).map_err(|_| Refusal::new("ERR Number of keys can't be negative"))?;
    args[3..]
        .split_at_checked(count)
        .ok_or(Refusal::new("ERR Number of keys can't be greater than number of args"))
}

fn check_flush_mode(args: Args, container: &str) -> Checked {
    let is_mode = |word: &&[u8]| matches!(Keyword::new(word).bytes(), b"sync" | b"async");
    if args.len() <= 3 && args[2..].iter().all(is_mode) {
        return Ok(());
    }
    Err(format!("ERR {container} SYNC|ASYNC option").into())
}

/// The words of a first line that starts with `#!`, without those two. `None` if the line has no end.
fn shebang_words(code: &[u8]) -> Option<(&[u8], impl Iterator<Item = &[u8]>)> {
    let line = &code[2..code.iter().position(|&byte| byte == b'\n')?];
    let mut words = line.split(u8::is_ascii_whitespace);
    Some((words.next()?, words.filter(|word| !word.is_empty())))
}
