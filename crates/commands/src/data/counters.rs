//! The `INCR` family.

use std::borrow::Cow;

use resp::Writer;

use crate::Classes;
use crate::database::{Database, Key};
use crate::failure::{Outcome, Refusal};
use crate::long_double::LongDouble;
use crate::parse::{self, Args};
use crate::string::StoredString;

/// Both parsers refuse text of this length, so no more need be read.
const TOO_LONG_FOR_A_NUMBER_BYTES: usize = 8 << 10;

pub(crate) fn incr(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    add(db, args[1], 1, out)
}

pub(crate) fn decr(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    add(db, args[1], -1, out)
}

pub(crate) fn incrby(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    add(db, args[1], parse::integer(args[2])?, out)
}

pub(crate) fn decrby(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let amount =
        parse::integer(args[2])?.checked_neg().ok_or(Refusal::new("ERR decrement would overflow"))?;
    add(db, args[1], amount, out)
}

pub(crate) fn incrbyfloat(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let key = db.find(args[1])?;
    let sum = LongDouble::parse(&or_zero(db, &key)?)?.sum_as_text(LongDouble::parse(args[2])?)?;
    db.update_string(key, sum.as_bytes());
    db.notify(Classes::STRING, "incrbyfloat", args[1]);
    out.bulk(sum);
    Ok(())
}

fn add(db: &mut Database, name: &[u8], amount: i64, out: &mut Writer) -> Outcome {
    let key = db.find(name)?;
    let sum = parse::integer(&or_zero(db, &key)?)?.checked_add(amount);
    let sum = sum.ok_or(Refusal::new("ERR increment or decrement would overflow"))?;
    db.update_string(key, itoa::Buffer::new().format(sum).as_bytes());
    db.notify(Classes::STRING, "incrby", name);
    out.integer(sum);
    Ok(())
}

fn or_zero<'a>(db: &mut Database, key: &'a Key) -> Outcome<Cow<'a, [u8]>> {
    key.string()?.unwrap_or(StoredString::Whole(b"0")).read(db, 0..TOO_LONG_FOR_A_NUMBER_BYTES)
}
