//! `XADD` and `XTRIM`, which share their trimming options.

use resp::Writer;

use super::id::Id;
use super::reply::encode_fields;
use super::stream::{BLOCK_ENTRIES, Stream};
use crate::Classes;
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, SYNTAX, ensure};
use crate::parse::{self, Args, Keyword};

const DEFAULT_LIMIT: usize = 100 * BLOCK_ENTRIES;
/// Trimming more entries than this is too much for one turn of the event loop.
const LONG_TRIM_ENTRIES: usize = 10 * BLOCK_ENTRIES;

const TWO_THRESHOLDS: Refusal =
    Refusal::new("ERR syntax error, MAXLEN and MINID options at the same time are not compatible");
const LIMIT_ALONE: Refusal =
    Refusal::new("ERR syntax error, LIMIT cannot be used without specifying a trimming strategy");
const EXACT_LIMIT: Refusal =
    Refusal::new("ERR syntax error, LIMIT cannot be used without the special ~ option");
const NO_THRESHOLD: Refusal = Refusal::new("ERR syntax error, XTRIM must be called with a trimming strategy");
const EXHAUSTED: Refusal =
    Refusal::new("ERR The stream has exhausted the last possible ID, unable to add more items");
const NOT_GREATER: Refusal =
    Refusal::new("ERR The ID specified in XADD is equal or smaller than the target stream top item");

#[derive(Clone, Copy)]
enum Threshold {
    MaxLength(usize),
    MinId(Id),
}

#[derive(Default)]
struct Trim {
    threshold: Option<Threshold>,
    is_approximate: bool,
    limit: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum NewId {
    Automatic,
    AtMs(u64),
    Exact(Id),
}

pub(crate) fn xadd(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (mut trim, mut may_create, mut words) = (Trim::default(), true, &args[2..]);
    while let [option, rest @ ..] = trim.take_options(&mut words)?
        && option.eq_ignore_ascii_case(b"nomkstream")
    {
        (may_create, words) = (false, rest);
    }
    let new_id = words.split_off_first().map_or(Ok(NewId::Automatic), |text| NewId::parse(text))?;
    trim.check(false)?;
    if words.is_empty() || !words.len().is_multiple_of(2) {
        return Err(Refusal::wrong_arity("xadd").into());
    }
    let zero = Refusal::new("ERR The ID specified in XADD must be greater than 0-0");
    ensure(new_id != NewId::Exact(Id::ZERO), zero)?;
    let (key, mut stream) = Stream::find(db, args[1])?;
    if !key.exists() && !may_create {
        out.null();
        return Ok(());
    }
    let id = new_id.following(stream.history.last_id, db.now_ms())?;
    stream.append(db, id, &encode_fields(words))?;
    let trimmed = trim.apply(db, &mut stream)?;
    stream.save(db, key)?;
    db.notify(Classes::STREAM, "xadd", args[1]);
    if trimmed > 0 {
        db.notify(Classes::STREAM, "xtrim", args[1]);
    }
    id.write(out);
    Ok(())
}

pub(crate) fn xtrim(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let mut trim = Trim::default();
    ensure(trim.take_options(&mut &args[2..])?.is_empty(), SYNTAX)?;
    trim.check(true)?;
    let (key, mut stream) = Stream::find(db, args[1])?;
    let trimmed = trim.apply(db, &mut stream)?;
    if trimmed > 0 {
        stream.save(db, key)?;
        db.notify(Classes::STREAM, "xtrim", args[1]);
    }
    out.integer(trimmed as i64);
    Ok(())
}

impl NewId {
    fn parse(text: &[u8]) -> Checked<Self> {
        match Id::parse_open(text) {
            Some(ms) => Ok(Self::AtMs(ms)),
            None if text == b"*" => Ok(Self::Automatic),
            None => Id::parse(text).map(Self::Exact),
        }
    }

    fn following(self, last_id: Id, now_ms: u64) -> Checked<Id> {
        let least = last_id.next().ok_or(EXHAUSTED)?;
        let id = match self {
            Self::Automatic => Id::new(now_ms, 0).max(least),
            Self::AtMs(ms) if ms == least.ms() => least,
            Self::AtMs(ms) => Id::new(ms, 0),
            Self::Exact(id) => id,
        };
        ensure(id >= least, NOT_GREATER).map(|()| id)
    }
}

impl Trim {
    /// Reads as far as the words are trimming options, and gives the rest.
    fn take_options<'a>(&mut self, words: &mut Args<'a>) -> Checked<Args<'a>> {
        while let [option, value, rest @ ..] = *words {
            *words = match Keyword::new(option).bytes() {
                b"maxlen" => {
                    self.take_threshold(value, rest, |text| size(text, "MAXLEN").map(Threshold::MaxLength))?
                }
                b"minid" => self.take_threshold(value, rest, |text| Id::parse(text).map(Threshold::MinId))?,
                b"limit" => {
                    self.limit = Some(size(value, "LIMIT")?);
                    rest
                }
                _ => break,
            };
        }
        Ok(*words)
    }

    fn take_threshold<'a>(
        &mut self,
        first: &'a [u8],
        rest: Args<'a>,
        parse: fn(&[u8]) -> Checked<Threshold>,
    ) -> Checked<Args<'a>> {
        ensure(self.threshold.is_none(), TWO_THRESHOLDS)?;
        let (text, rest) = match (first, rest) {
            (b"~" | b"=", [text, rest @ ..]) => (*text, rest),
            _ => (first, rest),
        };
        (self.threshold, self.is_approximate) = (Some(parse(text)?), first == b"~");
        Ok(rest)
    }

    fn check(&self, needs_threshold: bool) -> Checked {
        ensure(self.threshold.is_some() || self.limit.unwrap_or(0) == 0, LIMIT_ALONE)?;
        ensure(self.threshold.is_some() || !needs_threshold, NO_THRESHOLD)?;
        ensure(self.limit.is_none() || self.is_approximate, EXACT_LIMIT)
    }

    /// Returns how many entries it removed.
    fn apply(&self, db: &mut Database, stream: &mut Stream) -> Outcome<usize> {
        let excess = match self.threshold {
            None => return Ok(0),
            Some(Threshold::MaxLength(length)) => stream.len().saturating_sub(length),
            Some(Threshold::MinId(id)) => stream.ranks(db, id..=Id::MAX)?.start,
        };
        let count = match self.limit.unwrap_or(DEFAULT_LIMIT) {
            _ if !self.is_approximate => excess,
            0 => whole_blocks(stream, excess),
            limit => whole_blocks(stream, excess.min(limit)),
        };
        if count > LONG_TRIM_ENTRIES {
            db.view.expect_long_work()?;
        }
        stream.remove_oldest(db, count)?;
        Ok(count)
    }
}

/// How many of the oldest `most` entries make up whole blocks. The last block is whole at any size.
fn whole_blocks(stream: &Stream, most: usize) -> usize {
    let gone = stream.history.trimmed_from_block;
    if most == stream.len() { most } else { most.saturating_sub((gone + most) % BLOCK_ENTRIES) }
}

fn size(text: &[u8], option: &str) -> Checked<usize> {
    usize::try_from(parse::integer(text)?)
        .map_err(|_| format!("ERR The {option} argument must be >= 0.").into())
}
