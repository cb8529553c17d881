//! Reading strings, and changing parts of them.

use resp::Writer;

use crate::Classes;
use crate::MAX_STRING_BYTES;
use crate::database::{Database, Key};
use crate::failure::{Checked, Outcome, Refusal, check_reply_size, ensure};
use crate::parse::{self, Args};
use crate::string::{StoredString, StringEditor};

pub(crate) fn get(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let key = db.find(args[1])?;
    reply_with_string(db, &key, out)
}

pub(crate) fn mget(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    const KEYS_AT_ONCE: usize = 1_024;
    let (mut keys, mut reply_bytes) = (Vec::with_capacity(KEYS_AT_ONCE.min(args.len() - 1)), 0);
    out.array(args.len() - 1);
    for names in args[1..].chunks(KEYS_AT_ONCE) {
        // Measured first, so that a refusal seldom copies anything.
        for name in names {
            let key = db.find(name)?;
            reply_bytes += key.string_or_empty().map_or(0, StoredString::len);
            check_reply_size(reply_bytes)?;
            keys.push(key);
        }
        keys.drain(..).try_for_each(|key| write_string(db, key.string().unwrap_or_default(), out))?;
    }
    Ok(())
}

pub(crate) fn getdel(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let key = db.find(args[1])?;
    reply_with_string(db, &key, out)?;
    db.delete(key);
    Ok(())
}

pub(crate) fn delifeq(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let key = db.find(args[1])?;
    out.integer((holds(db, &key, args[2])? && db.delete(key)).into());
    Ok(())
}

pub(crate) fn strlen(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    out.integer(db.find(args[1])?.string_or_empty()?.len() as i64);
    Ok(())
}

pub(crate) fn getrange(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (first, last) = (parse::integer(args[2])?, parse::integer(args[3])?);
    let key = db.find(args[1])?;
    let string = key.string_or_empty()?;
    let is_reversed = first < 0 && last < 0 && first > last;
    let range = if is_reversed { 0..0 } else { span(first, last, string.len()) };
    check_reply_size(range.len())?;
    out.bulk(string.read(db, range)?);
    Ok(())
}

pub(crate) fn append(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let key = db.find(args[1])?;
    let end = key.string_or_empty()?.len();
    out.integer(patch(db, key, end, args[2], "append")? as i64);
    Ok(())
}

pub(crate) fn setrange(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let start =
        usize::try_from(parse::integer(args[2])?).map_err(|_| Refusal::new("ERR offset is out of range"))?;
    let key = db.find(args[1])?;
    let old_length = key.string_or_empty()?.len();
    let length = if args[3].is_empty() { old_length } else { patch(db, key, start, args[3], "setrange")? };
    out.integer(length as i64);
    Ok(())
}

fn patch(db: &mut Database, key: Key, start: usize, bytes: &[u8], event: &'static str) -> Outcome<usize> {
    check_length(start.saturating_add(bytes.len()))?;
    let name = key.name;
    let length = StringEditor::patch(db, key, start, bytes)?;
    db.notify(Classes::STRING, event, name);
    Ok(length)
}

/// From `first` to `last` of `length` places. Negative ones count from the end, and stop at the first place.
pub(super) fn span(first: i64, last: i64, length: usize) -> std::ops::Range<usize> {
    let index = |offset: i64| (if offset < 0 { offset + length as i64 } else { offset }).max(0) as usize;
    index(first)..length.min(index(last) + 1)
}

pub(super) fn reply_with_string(db: &mut Database, key: &Key, out: &mut Writer) -> Outcome {
    write_string(db, key.string()?, out)
}

fn write_string(db: &mut Database, string: Option<StoredString>, out: &mut Writer) -> Outcome {
    match string {
        None => out.null(),
        Some(StoredString::Whole(bytes)) => out.bulk(bytes),
        Some(in_members) => out.bulk(in_members.bytes(db)?),
    }
    Ok(())
}

pub(super) fn holds(db: &mut Database, key: &Key, expected: &[u8]) -> Outcome<bool> {
    key.string()?.map_or(Ok(false), |string| string.equals(db, expected))
}

pub(super) fn check_length(bytes: usize) -> Checked {
    ensure(
        bytes <= resp::size_limit(MAX_STRING_BYTES),
        Refusal::new("ERR string exceeds maximum allowed size (proto-max-bulk-len)"),
    )
}
