//! Libraries of functions, and the row that holds them all.

use lua::{Digest, Registered, Source};
use serde::{Deserialize, Serialize};
use storage::StorageError;

use super::flags::Flags;
use super::scripts::digest_of;
use super::shebang_words;
use crate::failure::{Checked, Refusal, ensure, excerpt};

/// Every change rewrites the row, and every call looks through it.
pub(super) const MAX_ROW_BYTES: usize = 4 << 20;
const VERSION: u8 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Library<'a> {
    pub name: &'a str,
    digest: &'a [u8],
    pub code: &'a [u8],
    pub functions: Vec<Function<'a>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Function<'a> {
    pub name: &'a str,
    #[serde(borrow)]
    pub description: Option<&'a str>,
    pub flags: Flags,
}

impl<'a> Library<'a> {
    pub fn source(&self) -> Source<'a> {
        Source { digest: self.digest.try_into().expect("decoding checks it"), text: self.code }
    }
}

/// A library whose top level has run, and which is not stored yet.
pub(super) struct Loaded<'a> {
    name: &'a str,
    digest: Digest,
    code: &'a [u8],
    functions: Vec<Registered>,
}

impl<'a> Loaded<'a> {
    pub fn new(code: &'a [u8]) -> Checked<Self> {
        let (digest, name) = (digest_of(code)?, name_in(code)?);
        let functions = lua::functions_of(Source { digest: &digest, text: code })?;
        ensure(!functions.is_empty(), Refusal::new("ERR No functions registered"))?;
        functions.iter().try_for_each(|function| parse_name(function.name.as_bytes()).map(drop))?;
        Ok(Self { name, digest, code, functions })
    }

    pub fn library(&self) -> Library<'_> {
        let functions = self.functions.iter().map(|function| Function {
            name: &function.name,
            description: function.description.as_deref(),
            flags: (function.flags.iter())
                .fold(Flags::default(), |flags, name| flags.with(name.as_bytes()).unwrap_or(flags)),
        });
        Library { name: self.name, digest: &self.digest, code: self.code, functions: functions.collect() }
    }
}

/// Reads a library's first line.
fn name_in(code: &[u8]) -> Checked<&str> {
    ensure(code.starts_with(b"#!"), Refusal::new("ERR Missing library metadata"))?;
    let (engine, options) = shebang_words(code).ok_or(Refusal::new("ERR Invalid library metadata"))?;
    let mut name = None;
    for option in options {
        let Some((_, value)) =
            option.split_at_checked(5).filter(|(key, _)| key.eq_ignore_ascii_case(b"name="))
        else {
            return Err(format!("ERR Invalid metadata value given: {}", excerpt(option)).into());
        };
        let repeated = Refusal::new("ERR Invalid metadata value, name argument was given multiple times");
        ensure(name.replace(value).is_none(), repeated)?;
    }
    let name = parse_name(name.ok_or(Refusal::new("ERR Library name was not given"))?)?;
    if !engine.eq_ignore_ascii_case(b"lua") {
        return Err(format!("ERR Engine '{}' not found", excerpt(engine)).into());
    }
    Ok(name)
}

fn parse_name(name: &[u8]) -> Checked<&str> {
    let is_plain = !name.is_empty() && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    str::from_utf8(name).ok().filter(|_| is_plain).ok_or(Refusal::new(
        "ERR Library names can only contain letters, numbers, or underscores(_) and must be at least one \
        character long",
    ))
}

pub(super) fn encode(libraries: &[Library]) -> Checked<Vec<u8>> {
    let row = postcard::to_extend(libraries, vec![VERSION]).expect("a vector takes any bytes");
    check_size(row.len()).map(|()| row)
}

pub(super) fn check_size(bytes: usize) -> Checked {
    if bytes > MAX_ROW_BYTES {
        return Err(format!("ERR all libraries together may take at most {MAX_ROW_BYTES} bytes").into());
    }
    Ok(())
}

/// A missing row holds no libraries.
pub(super) fn decode(row: Option<&[u8]>) -> storage::Result<Vec<Library<'_>>> {
    let Some(row) = row else { return Ok(Vec::new()) };
    let libraries =
        row.strip_prefix(&[VERSION]).and_then(|rest| postcard::from_bytes::<Vec<Library>>(rest).ok());
    let is_whole = |library: &Library| library.digest.len() == size_of::<Digest>();
    libraries
        .filter(|libraries| libraries.iter().all(is_whole))
        .ok_or_else(|| StorageError::Malformed { row: "the row of functions".to_owned() })
}

pub(super) fn is_sound(row: &[u8]) -> bool {
    let is_genuine = |library: &Library| library.digest == lua::digest_of(library.code);
    row.len() <= MAX_ROW_BYTES && decode(Some(row)).is_ok_and(|libraries| libraries.iter().all(is_genuine))
}

#[test]
fn golden_bytes() {
    golden::Golden::default().with::<Vec<Library>>("libraries row").check("golden/disk.txt");
}
