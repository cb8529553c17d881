//! `SCAN` and `KEYS`.
//!
//! A cursor is a [`Position`], so it holds no state and outlives failovers and moves. Each group lists its
//! keys from the cursor on. Only the stretch that all of them covered reaches the client.

use resp::{Value, Writer};
use ring::POINTS;

use crate::Context;
use crate::database::Database;
use crate::dispatch::BAD_PARTIAL;
use crate::failure::{Checked, Outcome, Refusal, SYNTAX, check_reply_size, ensure, excerpt};
use crate::glob::Glob;
use crate::parse::{self, Args, Options};
use crate::rows::{self, END_POSITION, Kind, Position};
use crate::walk::MAX_PAGE_ROWS;

const DEFAULT_COUNT: usize = 10;

/// The names of the keys that pass a filter, encoded.
struct Listing<'a> {
    pattern: Glob<'a>,
    kind: Option<Kind>,
    names: usize,
    encoded: Vec<u8>,
}

impl<'a> Listing<'a> {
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

/// The partial reply is the position where the group stopped, and the names before it.
pub(crate) fn scan(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let cursor = str::from_utf8(args[1]).ok().and_then(|text| text.parse().ok());
    let cursor = cursor.ok_or(Refusal::new("ERR invalid cursor"))?;
    let (mut listing, count) = parse_options(Options(&args[2..]))?;
    let is_small = db.view.counts(db.index).keys <= count as i64;
    let share = if is_small { count } else { (count * db.view.arcs().point_count()).div_ceil(POINTS) };
    let next = listing.add_page(db, cursor, share)?;
    out.array(2);
    out.integer(next.unwrap_or(END_POSITION) as i64);
    out.array(listing.names);
    out.raw(&listing.encoded);
    Ok(())
}

fn parse_options(mut options: Options) -> Checked<(Listing, usize)> {
    let (mut pattern, mut kind, mut count) = (&b"*"[..], None, DEFAULT_COUNT);
    while let Some(keyword) = options.keyword() {
        let value = options.value()?;
        match keyword.bytes() {
            b"match" => pattern = value,
            b"count" => {
                let asked = parse::integer(value)?;
                ensure(asked > 0, SYNTAX)?;
                count = asked.min(MAX_PAGE_ROWS as i64) as usize;
            }
            b"type" => {
                kind = Some(
                    Kind::named(value)
                        .ok_or_else(|| format!("ERR unknown type name '{}'", excerpt(value)))?,
                );
            }
            _ => return Err(SYNTAX),
        }
    }
    Ok((Listing::new(pattern, kind), count))
}

pub(crate) fn merge_scan(_: &mut Context, _: Args, partials: &[Value], out: &mut Writer) -> Checked {
    let (mut stops, mut names) = (Vec::new(), Vec::new());
    for partial in partials {
        let Some([Value::Integer(stop), Value::Array(listed)]) = partial.as_elements() else {
            return Err(BAD_PARTIAL);
        };
        stops.push(*stop as Position);
        names.extend(listed.iter().filter_map(Value::as_bytes));
    }
    let next = stops.into_iter().min().ok_or(BAD_PARTIAL)?;
    names.retain(|name| rows::position_of(name) < next);
    out.array(2);
    out.bulk((next % END_POSITION).to_string());
    out.array(names.len());
    names.into_iter().for_each(|name| out.bulk(name));
    Ok(())
}

/// The partial reply is the number of names, and all of them in one string, so that merging only copies.
pub(crate) fn keys(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let mut listing = Listing::new(args[1], None);
    let mut next = Some(0);
    while let Some(from) = next {
        next = listing.add_page(db, from, MAX_PAGE_ROWS)?;
    }
    out.array(2);
    out.integer(listing.names as i64);
    out.bulk(&listing.encoded);
    Ok(())
}

pub(crate) fn merge_keys(_: &mut Context, _: Args, partials: &[Value], out: &mut Writer) -> Checked {
    let listings = super::keyspace::counted_strings(partials)?;
    out.array(listings.iter().map(|&(names, _)| names as usize).sum());
    listings.into_iter().for_each(|(_, encoded)| out.raw(encoded));
    Ok(())
}
