//! The commands that only hashes have.

use resp::Writer;

use crate::collection::Collection;
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, ensure};
use crate::long_double::LongDouble;
use crate::parse::{self, Args};
use crate::rows::Kind;

pub(crate) fn hset(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    out.integer(set_fields(db, args, "hset")?);
    Ok(())
}

pub(crate) fn hmset(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    set_fields(db, args, "hmset")?;
    out.ok();
    Ok(())
}

pub(crate) fn hsetnx(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (key, mut hash) = Collection::find(db, args[1], Kind::HASH)?;
    let is_new = hash.get(db, args[2])?.is_none();
    out.integer(is_new.into());
    if is_new {
        hash.set_field(db, args[2], args[3])?;
        hash.commit(db, key, "hset")?;
    }
    Ok(())
}

pub(crate) fn hget(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let hash = Collection::read(db, args[1], Kind::HASH)?;
    out.bulk_or_null(hash.value_of(db, args[2])?);
    Ok(())
}

pub(crate) fn hstrlen(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let field = Collection::read(db, args[1], Kind::HASH)?.get(db, args[2])?;
    out.integer(field.map_or(0, |field| field.value_bytes() as i64));
    Ok(())
}

pub(crate) fn hincrby(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let amount = parse::integer(args[3])?;
    update(db, args, "hincrby", |old| {
        let old = resp::parse_integer(old).ok_or(Refusal::new("ERR hash value is not an integer"))?;
        let sum = old.checked_add(amount).ok_or(Refusal::new("ERR increment or decrement would overflow"))?;
        out.integer(sum);
        Ok(sum.to_string())
    })
}

pub(crate) fn hincrbyfloat(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let amount = LongDouble::parse(args[3])?;
    ensure(amount.is_finite(), Refusal::new("ERR value is NaN or Infinity"))?;
    update(db, args, "hincrbyfloat", |old| {
        let old = LongDouble::parse(old).map_err(|_| Refusal::new("ERR hash value is not a float"))?;
        old.sum_as_text(amount).inspect(|sum| out.bulk(sum))
    })
}

/// Returns how many fields are new.
fn set_fields(db: &mut Database, args: Args, command: &'static str) -> Outcome<i64> {
    let (pairs, []) = args[2..].as_chunks() else { return Err(Refusal::wrong_arity(command).into()) };
    let (key, mut hash) = Collection::find(db, args[1], Kind::HASH)?;
    let mut added = 0;
    for [field, value] in pairs {
        added += i64::from(hash.set_field(db, field, value)?);
    }
    hash.commit(db, key, "hset")?;
    Ok(added)
}

/// A missing field counts as 0.
fn update(
    db: &mut Database,
    args: Args,
    event: &'static str,
    add: impl FnOnce(&[u8]) -> Checked<String>,
) -> Outcome {
    let (key, mut hash) = Collection::find(db, args[1], Kind::HASH)?;
    let sum = add(hash.value_of(db, args[2])?.as_deref().unwrap_or(b"0"))?;
    hash.set_field(db, args[2], sum.as_bytes())?;
    hash.commit(db, key, event)
}
