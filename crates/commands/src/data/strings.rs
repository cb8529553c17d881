//! Reading strings, and changing parts of them.

use resp::Writer;

use crate::Classes;
use crate::MAX_STRING_BYTES;
use crate::database::{Database, Key};
use crate::failure::{Checked, Outcome, Refusal, check_reply_size, ensure};
use crate::parse::{self, Args};

pub(crate) fn get(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    out.bulk_or_null(db.find(args[1])?.string()?);
    Ok(())
}

pub(crate) fn mget(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    // Measured first, so that a refusal copies nothing.
    let mut values = Vec::with_capacity(args.len() - 1);
    let mut reply_bytes = 0;
    for name in &args[1..] {
        let value = db.find(name)?.string().unwrap_or_default().cloned();
        reply_bytes += value.as_ref().map_or(0, |value| value.len());
        check_reply_size(reply_bytes)?;
        values.push(value);
    }
    out.array(values.len());
    values.into_iter().for_each(|value| out.bulk_or_null(value));
    Ok(())
}

pub(crate) fn getdel(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let key = db.find(args[1])?;
    out.bulk_or_null(key.string()?);
    db.delete(key);
    Ok(())
}

pub(crate) fn delifeq(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let key = db.find(args[1])?;
    let is_equal = key.string()?.is_some_and(|value| value == args[2]);
    out.integer((is_equal && db.delete(key)).into());
    Ok(())
}

pub(crate) fn strlen(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    out.integer(or_empty(&db.find(args[1])?)?.len() as i64);
    Ok(())
}

pub(crate) fn getrange(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (first, last) = (parse::integer(args[2])?, parse::integer(args[3])?);
    let key = db.find(args[1])?;
    let value = or_empty(&key)?;
    let index = |offset: i64| (if offset < 0 { offset + value.len() as i64 } else { offset }).max(0) as usize;
    let is_reversed = first < 0 && last < 0 && first > last;
    let end = if is_reversed { 0 } else { value.len().min(index(last) + 1) };
    out.bulk(value.get(index(first)..end).unwrap_or_default());
    Ok(())
}

pub(crate) fn append(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let key = db.find(args[1])?;
    let old = or_empty(&key)?;
    check_length(old.len() + args[2].len())?;
    let value = [old, args[2]].concat();
    db.update_string(key, &value);
    db.notify(Classes::STRING, "append", args[1]);
    out.integer(value.len() as i64);
    Ok(())
}

pub(crate) fn setrange(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let start =
        usize::try_from(parse::integer(args[2])?).map_err(|_| Refusal::new("ERR offset is out of range"))?;
    let (key, patch) = (db.find(args[1])?, args[3]);
    let old = or_empty(&key)?;
    if patch.is_empty() {
        out.integer(old.len() as i64);
        return Ok(());
    }
    let end = start.saturating_add(patch.len());
    check_length(end)?;
    let mut value = vec![0; old.len().max(end)];
    value[..old.len()].copy_from_slice(old);
    value[start..end].copy_from_slice(patch);
    db.update_string(key, &value);
    db.notify(Classes::STRING, "setrange", args[1]);
    out.integer(value.len() as i64);
    Ok(())
}

pub(super) fn or_empty<'a>(key: &'a Key) -> Checked<&'a [u8]> {
    Ok(key.string()?.map_or(&[], |value| value))
}

fn check_length(bytes: usize) -> Checked {
    ensure(
        bytes <= MAX_STRING_BYTES,
        Refusal::new("ERR string exceeds maximum allowed size (proto-max-bulk-len)"),
    )
}
