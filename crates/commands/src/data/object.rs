//! `OBJECT` and `MEMORY USAGE`, which say how a key is kept.

use resp::Writer;
use storage::Direction;

use crate::database::{Database, Key};
use crate::failure::{Outcome, Refusal, SYNTAX, ensure};
use crate::parse::{self, Args, Options};
use crate::rows::{self, Kind};
use crate::string::{CHUNK_BYTES, StoredString};
use crate::tree::Pages;

/// The longest string that Redis keeps with its header.
const EMBEDDED_BYTES: usize = 44;
const SAMPLED_ROWS: u64 = 256;

/// Clients know only Redis's names, so these are its nearest: the compact one for a key in one row.
pub(crate) fn encoding(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let key = db.find(args[2])?;
    out.bulk_or_null(key.entry().map(|entry| match (entry.kind, entry.has_members) {
        (Kind::STRING, false) if resp::parse_integer(&entry.payload).is_some() => "int",
        (Kind::STRING, false) if entry.payload.len() <= EMBEDDED_BYTES => "embstr",
        (Kind::STRING, _) => "raw",
        (Kind::STREAM, _) => "stream",
        (_, false) => "listpack",
        (Kind::LIST, true) => "quicklist",
        (Kind::SORTED_SET, true) => "skiplist",
        (_, true) => "hashtable",
    }));
    Ok(())
}

/// No value is shared between keys.
pub(crate) fn refcount(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    if db.find(args[2])?.exists() {
        out.integer(1)
    } else {
        out.null()
    }
    Ok(())
}

pub(crate) fn idletime(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    ensure(!db.find(args[2])?.exists(), Refusal::new("ERR access times are not tracked"))?;
    out.null();
    Ok(())
}

/// Redis refuses in these words too, unless it evicts by frequency.
pub(crate) fn freq(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    const NOT_TRACKED: Refusal = Refusal::new(
        "ERR An LFU maxmemory policy is not selected, access frequency not tracked. Please note that when \
         switching between policies at runtime LRU and LFU data will take some time to adjust.",
    );
    ensure(!db.find(args[2])?.exists(), NOT_TRACKED)?;
    out.null();
    Ok(())
}

pub(crate) fn memory_usage(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (mut options, mut most_rows) = (Options(&args[3..]), SAMPLED_ROWS);
    while let Some(keyword) = options.keyword() {
        ensure(keyword.bytes() == b"samples", SYNTAX)?;
        most_rows = match parse::integer(options.value()?)? {
            ..0 => return Err(SYNTAX.into()),
            0 => u64::MAX,
            samples => SAMPLED_ROWS.max(samples as u64),
        };
    }
    let key = db.find(args[2])?;
    let own_row = rows::key_row(db.index, key.name);
    match db.view.get(&own_row)?.filter(|_| key.exists()) {
        Some(value) => out.integer((own_row.len() + value.len()) as i64 + member_bytes(db, &key, most_rows)?),
        None => out.null(),
    }
    Ok(())
}

/// Takes the rows after the first `most_rows` to be like those.
fn member_bytes(db: &mut Database, key: &Key, most_rows: u64) -> Outcome<i64> {
    let Some(entry) = key.entry().filter(|entry| entry.has_members) else { return Ok(0) };
    if let Ok(Some(StoredString::Separate { length, .. })) = key.string() {
        return Ok((key.member_row(&[]).len() + length) as i64);
    }
    let (members, mut rows, mut bytes) = (key.member_rows(), 0, 0);
    db.view.scan(&members.start[..]..&members.end[..], Direction::Forward, &mut |row_key, value| {
        (rows, bytes) = (rows + 1, bytes + row_key.len() + value.len());
        rows < most_rows
    })?;
    if rows < most_rows {
        return Ok(bytes as i64);
    }
    let all_rows = match entry.kind {
        Kind::STRING => key.string_or_empty()?.len().div_ceil(CHUNK_BYTES) as u64,
        kind => Pages::open(key, kind)?.map_or(0, |(pages, _)| pages.row_count()),
    };
    Ok((bytes as f64 * all_rows as f64 / rows as f64) as i64)
}

pub(crate) fn row_version(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (exists, row_key) = (db.find(args[1])?.exists(), rows::key_row(db.index, args[1]));
    match db.view.get(&row_key)?.filter(|_| exists) {
        Some(value) => out.integer(i64::from(rows::since(&row_key, &value).0)),
        None => out.null(),
    }
    Ok(())
}
