//! `SCAN` and `KEYS`.
//!
//! A cursor is a [`Position`], so it holds no state and outlives failovers and moves.

use bytes::Bytes;
use resp::Writer;
use ring::Arcs;
use serde::{Deserialize, Serialize};
use storage::{Direction, ReadRows};

use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, SYNTAX, check_reply_size, ensure, excerpt};
use crate::glob::Glob;
use crate::parse::{self, Args, Options};
use crate::rows::{self, END_POSITION, Kind, Position, Record};
use crate::walk::MAX_PAGE_ROWS;

pub(super) const DEFAULT_COUNT: usize = 10;

/// The names of the keys that pass a filter, encoded.
struct Filter<'a> {
    pattern: Glob<'a>,
    kind: Option<Kind>,
    names: usize,
    encoded: Vec<u8>,
}

impl<'a> Filter<'a> {
    fn new(pattern: &'a [u8], kind: Option<Kind>) -> Self {
        Self { pattern: Glob::new(pattern), kind, names: 0, encoded: Vec::new() }
    }

    /// Returns where the next page starts.
    fn add_page(&mut self, db: &mut Database, from: Position, max_rows: usize) -> Outcome<Option<Position>> {
        let mut checked = Ok(());
        let page = db.walk(from..END_POSITION, max_rows, |_, record| {
            if checked.is_ok() && self.kind.is_none_or(|kind| kind == record.kind) {
                checked = self.add_if_matching(record.name);
            }
        })?;
        checked?;
        Ok(page.next)
    }

    fn add_if_matching(&mut self, name: &[u8]) -> Checked {
        if self.pattern.matches(name)? {
            Writer::new(&mut self.encoded, resp::Protocol::Resp2).bulk(name);
            self.names += 1;
        }
        check_reply_size(self.encoded.len())
    }
}

pub(crate) fn scan(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let cursor = parse_cursor(args[1])?;
    let (mut listing, count) = parse_options(Options(&args[2..]))?;
    let next = listing.add_page(db, cursor, count)?;
    out.array(2);
    out.bulk(next.unwrap_or(0).to_string());
    out.array(listing.names);
    out.raw(&listing.encoded);
    Ok(())
}

pub(super) fn parse_cursor(argument: &[u8]) -> Checked<u64> {
    let cursor = str::from_utf8(argument).ok().and_then(|text| text.parse().ok());
    cursor.ok_or(Refusal::new("ERR invalid cursor"))
}

pub(super) fn parse_count(argument: &[u8]) -> Checked<usize> {
    let asked = parse::integer(argument)?;
    ensure(asked > 0, SYNTAX)?;
    Ok(asked.min(MAX_PAGE_ROWS as i64) as usize)
}

fn parse_options(mut options: Options) -> Checked<(Filter, usize)> {
    let (mut pattern, mut kind, mut count) = (&b"*"[..], None, DEFAULT_COUNT);
    while let Some(keyword) = options.keyword() {
        let value = options.value()?;
        match keyword.bytes() {
            b"match" => pattern = value,
            b"count" => count = parse_count(value)?,
            b"type" => {
                kind = Some(
                    Kind::named(value)
                        .ok_or_else(|| format!("ERR unknown type name '{}'", excerpt(value)))?,
                );
            }
            _ => return Err(SYNTAX),
        }
    }
    Ok((Filter::new(pattern, kind), count))
}

pub(crate) fn keys(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let mut listing = Filter::new(args[1], None);
    let mut next = Some(0);
    while let Some(from) = next {
        next = listing.add_page(db, from, MAX_PAGE_ROWS)?;
    }
    out.array(listing.names);
    out.raw(&listing.encoded);
    Ok(())
}

/// One group's part of the reply to `KEYS`: how many names, and their encoding. `Err` is the reply's text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing(Result<(usize, Bytes), String>);

pub struct FoundKeys {
    pub listing: Listing,
    /// The rows of the keys that were left out because they have expired.
    pub expired_rows: Vec<Bytes>,
}

/// `KEYS` over rows that can't be written, such as a snapshot.
pub fn list_keys(
    rows: &mut dyn ReadRows,
    arcs: &Arcs,
    db: u8,
    pattern: &[u8],
    now_ms: u64,
) -> storage::Result<FoundKeys> {
    let (mut filter, mut expired_rows) = (Filter::new(pattern, None), Vec::new());
    let (mut checked, mut damage) = (Ok(()), None);
    for span in arcs.ranges().map(rows::positions) {
        let (start, end) = (rows::key_bound(db, span.start), rows::key_bound(db, span.end));
        rows.scan(&start[..]..&end[..], Direction::Forward, &mut |row_key, value| {
            match Record::decode(row_key, value) {
                Ok(record) if record.is_expired(now_ms) => expired_rows.push(Bytes::copy_from_slice(row_key)),
                Ok(record) if checked.is_ok() => checked = filter.add_if_matching(record.name),
                Ok(_) => {}
                Err(error) => damage = Some(error),
            }
            checked.is_ok() && damage.is_none()
        })?;
    }
    let listing =
        checked.map(|()| (filter.names, filter.encoded.into())).map_err(|refusal| refusal.0.into_owned());
    damage.map_or(Ok(FoundKeys { listing: Listing(listing), expired_rows }), Err)
}

pub fn reply_with_keys(listings: &[Listing], out: &mut Writer) {
    let parts: Result<Vec<_>, _> = listings.iter().map(|listing| listing.0.clone()).collect();
    let fits = |parts: Vec<(usize, Bytes)>| match check_reply_size(
        parts.iter().map(|(_, encoded)| encoded.len()).sum(),
    ) {
        Ok(()) => Ok(parts),
        Err(refusal) => Err(refusal.0.into_owned()),
    };
    match parts.and_then(fits) {
        Ok(parts) => {
            out.array(parts.iter().map(|(names, _)| names).sum());
            parts.iter().for_each(|(_, encoded)| out.raw(encoded));
        }
        Err(error) => out.error(&error),
    }
}
