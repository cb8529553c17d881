//! `EVAL`, `EVALSHA` and `SCRIPT`.

use bytes::Bytes;
use lua::{Digest, Invocation, Source};
use resp::Writer;

use super::flags::Flags;
use super::{Mode, check_flush_mode, conditional_write, host, split_keys, store};
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal};
use crate::parse::{self, Args, Keyword};
use crate::{Context, resolve};

const NO_SCRIPT: Refusal = Refusal::new("NOSCRIPT No matching script. Please use EVAL.");

pub(crate) fn eval(mode: Mode, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let words = split_keys(args, parse::integer(args[2])?)?;
    let source = Source { digest: &digest_of(args[1])?, text: args[1] };
    run(source, words, mode, db, out)?;
    // Only now, so that a long script does not hold the group that stores it.
    if (mode == Mode::ReadWrite || may_store(db))
        && find(db, source.digest)?.is_none()
        && lua::check(source).is_ok()
    {
        store::put(db.view, &store::script_row(source.digest), source.text);
    }
    Ok(())
}

/// `EVAL_RO` is a read, so it stores its script only if its user could do that by another command right now.
fn may_store(db: &Database) -> bool {
    const STORING: [&[&[u8]]; 2] = [&[b"EVAL", b"", b"0"], &[b"SCRIPT", b"LOAD", b""]];
    let Some(user) = db.view.user().filter(|_| !db.view.refuses_writes()) else { return false };
    STORING.iter().any(|args| resolve(args).is_ok_and(|command| user.check(command, args).is_ok()))
}

pub(crate) fn evalsha(mode: Mode, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let digest = &parse_digest(args[1]).ok_or(NO_SCRIPT)?;
    let words = split_keys(args, parse::integer(args[2])?)?;
    let text = &find(db, digest)?.ok_or(NO_SCRIPT)?;
    run(Source { digest, text }, words, mode, db, out)
}

pub(crate) fn load(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let source = Source { digest: &digest_of(args[2])?, text: args[2] };
    if find(db, source.digest)?.is_none() {
        Flags::of_script(source.text)?;
        lua::check(source).map_err(Refusal::from)?;
        store::put(db.view, &store::script_row(source.digest), source.text);
    }
    out.bulk(source.digest);
    Ok(())
}

pub(crate) fn exists(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    out.array(args.len() - 2);
    for word in &args[2..] {
        let text = parse_digest(word).map(|digest| find(db, &digest)).transpose()?;
        out.integer(text.flatten().is_some().into());
    }
    Ok(())
}

pub(crate) fn flush(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    check_flush_mode(args, "SCRIPT FLUSH only support")?;
    db.view.flush(store::SCRIPTS);
    out.ok();
    Ok(())
}

pub(crate) fn debug(_: &mut Context, args: Args, out: &mut Writer) -> Checked {
    match Keyword::new(args[2]).bytes() {
        b"no" => out.ok(),
        b"yes" | b"sync" => return Err(Refusal::new("ERR there is no script debugger")),
        _ => return Err(Refusal::new("ERR Use SCRIPT DEBUG YES/SYNC/NO")),
    }
    Ok(())
}

fn run(
    source: Source,
    (keys, arguments): (Args, Args),
    mode: Mode,
    db: &mut Database,
    out: &mut Writer,
) -> Outcome {
    let mode = Flags::of_script(source.text)?.map_or(Ok(mode), |flags| flags.restrict(mode))?;
    let invocation = Invocation { source, function: None, keys, arguments, seed: db.view.random() as u32 };
    host::run(db, &invocation, mode, out)
}

fn find(db: &mut Database, digest: &Digest) -> storage::Result<Option<Bytes>> {
    if digest == conditional_write::digest() {
        return Ok(Some(Bytes::from_static(conditional_write::TEXT)));
    }
    db.view.get(&store::script_row(digest))
}

/// Refuses code that is too long before hashing it.
pub(super) fn digest_of(code: &[u8]) -> Checked<Digest> {
    if code.len() > lua::MAX_SOURCE_BYTES {
        return Err(format!("ERR the code exceeds {} bytes", lua::MAX_SOURCE_BYTES).into());
    }
    Ok(lua::digest_of(code))
}

fn parse_digest(word: &[u8]) -> Option<Digest> {
    Digest::try_from(word).ok().map(|digest| digest.map(|digit| digit.to_ascii_lowercase()))
}
