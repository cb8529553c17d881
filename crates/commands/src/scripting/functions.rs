//! `FCALL` and `FUNCTION`.

use std::borrow::Cow;
use std::collections::BTreeSet;

use bytes::Bytes;
use lua::Invocation;
use resp::Writer;

use super::library::{self, Library, Loaded};
use super::{Mode, check_flush_mode, host, split_keys, store};
use crate::data::dump::rdb::{Decoder, Encoder};
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, ensure, excerpt};
use crate::glob::Glob;
use crate::parse::{Args, Keyword, Options};

const ENGINE: &str = "LUA";
/// Precedes each library in a payload, as in Redis's.
const LIBRARY_MARK: u8 = 0xf5;
/// Loading a library can't pause, so enough pauses follow it to give the loop a turn.
const PAUSES_PER_LIBRARY: usize = 40;

pub(crate) fn fcall(mode: Mode, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let row = read_row(db)?;
    let libraries = library::decode(row.as_deref())?;
    let (library, function) = (libraries.iter())
        .flat_map(|library| library.functions.iter().map(move |function| (library, function)))
        .find(|(_, function)| args[1].eq_ignore_ascii_case(function.name.as_bytes()))
        .ok_or(Refusal::new("ERR Function not found"))?;
    let count = resp::parse_integer(args[2]).ok_or(Refusal::new("ERR Bad number of keys provided"))?;
    let (keys, arguments) = split_keys(args, count)?;
    let (source, name, seed) = (library.source(), function.name.as_bytes(), db.view.random() as u32);
    let invocation = Invocation { source, function: Some(name), keys, arguments, seed };
    host::run(db, &invocation, function.flags.restrict(mode)?, out)
}

pub(crate) fn load(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (code, options) = args[2..].split_last().expect("the arity says so");
    if let Some(option) = options.iter().find(|option| !option.eq_ignore_ascii_case(b"replace")) {
        return Err(Refusal::from(format!("ERR Unknown option given: {}", excerpt(option))).into());
    }
    let (loaded, row) = (Loaded::new(code)?, read_row(db)?);
    let (mut libraries, library) = (library::decode(row.as_deref())?, loaded.library());
    let name = library.name;
    if options.is_empty() && libraries.iter().any(|other| other.name == name) {
        return Err(Refusal::from(format!("ERR Library '{name}' already exists")).into());
    }
    libraries.retain(|other| other.name != name);
    libraries.push(library);
    save(db, &libraries)?;
    out.bulk(name);
    Ok(())
}

pub(crate) fn delete(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let row = read_row(db)?;
    let mut libraries = library::decode(row.as_deref())?;
    let index = libraries.iter().position(|library| library.name.as_bytes() == args[2]);
    libraries.remove(index.ok_or(Refusal::new("ERR Library not found"))?);
    save(db, &libraries)?;
    out.ok();
    Ok(())
}

pub(crate) fn flush(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    check_flush_mode(args, "FUNCTION FLUSH only supports")?;
    db.view.flush(store::FUNCTIONS);
    out.ok();
    Ok(())
}

pub(crate) fn dump(db: &mut Database, _: Args, out: &mut Writer) -> Outcome {
    let (row, mut payload) = (read_row(db)?, Encoder::default());
    for library in library::decode(row.as_deref())? {
        payload.byte(LIBRARY_MARK);
        payload.string(library.code)?;
    }
    out.bulk(payload.finish(db)?);
    Ok(())
}

pub(crate) fn restore(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let wrong_policy = "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.";
    let policy = Keyword::new(args.get(3).copied().unwrap_or(b"append"));
    let is_known = args.len() <= 4 && matches!(policy.bytes(), b"flush" | b"append" | b"replace");
    ensure(is_known, Refusal::new(wrong_policy))?;
    let (codes, mut restored) = (codes_in(db, args[2])?, Vec::new());
    for code in &codes {
        restored.push(Loaded::new(code)?);
        (0..PAUSES_PER_LIBRARY).try_for_each(|_| db.view.pause())?;
    }
    let row = read_row(db)?.filter(|_| policy.bytes() != b"flush");
    let mut libraries = library::decode(row.as_deref())?;
    for library in restored.iter().map(Loaded::library) {
        if let Some(index) = libraries.iter().position(|other| other.name == library.name) {
            ensure(
                policy.bytes() == b"replace",
                format!("ERR Library {} already exists", library.name).into(),
            )?;
            libraries.remove(index);
        }
        libraries.push(library);
        db.view.pause()?;
    }
    save(db, &libraries)?;
    out.ok();
    Ok(())
}

fn codes_in<'a>(db: &mut Database, payload: &'a [u8]) -> Outcome<Vec<Cow<'a, [u8]>>> {
    let (mut payload, mut codes, mut bytes) = (Decoder::open(db, payload)?, Vec::new(), 0);
    while !payload.is_at_end() {
        ensure(payload.byte()? == LIBRARY_MARK, Refusal::new("ERR given type is not a function"))?;
        let code = payload.string(db)?;
        bytes += size_of::<lua::Digest>() + code.len();
        library::check_size(bytes)?;
        codes.push(code);
    }
    Ok(codes)
}

pub(crate) fn list(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (mut with_code, mut pattern, mut options) = (false, None, Options(&args[2..]));
    while let Ok(word) = options.value() {
        match Keyword::new(word).bytes() {
            b"withcode" if !with_code => with_code = true,
            b"libraryname" if pattern.is_none() => {
                let missing = Refusal::new("ERR library name argument was not given");
                pattern = Some(options.value().map_err(|_| missing)?.to_ascii_lowercase());
            }
            _ => return Err(Refusal::from(format!("ERR Unknown argument {}", excerpt(word))).into()),
        }
    }
    let (row, mut glob) = (read_row(db)?, Glob::new(pattern.as_deref().unwrap_or(b"*")));
    let mut listed = Vec::new();
    for library in library::decode(row.as_deref())? {
        if glob.matches(library.name.to_ascii_lowercase().as_bytes())? {
            listed.push(library);
        }
    }
    out.array(listed.len());
    listed.iter().for_each(|library| describe(library, with_code, out));
    Ok(())
}

fn describe(library: &Library, with_code: bool, out: &mut Writer) {
    out.map(3 + usize::from(with_code));
    ["library_name", library.name, "engine", ENGINE, "functions"].iter().for_each(|word| out.bulk(word));
    out.array(library.functions.len());
    for function in &library.functions {
        out.map(3);
        ["name", function.name, "description"].iter().for_each(|word| out.bulk(word));
        out.bulk_or_null(function.description);
        out.bulk("flags");
        let flags = function.flags.names();
        out.set(flags.len());
        flags.iter().for_each(|flag| out.simple(flag));
    }
    if with_code {
        out.bulk("library_code");
        out.bulk(library.code);
    }
}

pub(crate) fn stats(db: &mut Database, _: Args, out: &mut Writer) -> Outcome {
    let row = read_row(db)?;
    let libraries = library::decode(row.as_deref())?;
    out.map(2);
    out.bulk("running_script");
    out.null();
    out.bulk("engines");
    out.map(1);
    out.bulk(ENGINE);
    out.map(2);
    out.bulk("libraries_count");
    out.integer(libraries.len() as i64);
    out.bulk("functions_count");
    out.integer(libraries.iter().map(|library| library.functions.len() as i64).sum());
    Ok(())
}

fn read_row(db: &mut Database) -> storage::Result<Option<Bytes>> {
    db.view.get(&store::libraries_row())
}

fn save(db: &mut Database, libraries: &[Library]) -> Checked {
    let mut names = BTreeSet::new();
    for function in libraries.iter().flat_map(|library| &library.functions) {
        let is_new = names.insert(function.name.to_ascii_lowercase());
        ensure(is_new, format!("ERR Function {} already exists", function.name).into())?;
    }
    store::put(db.view, &store::libraries_row(), &library::encode(libraries)?);
    Ok(())
}
