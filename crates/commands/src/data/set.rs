//! `SET`, its shorthands, and `GETEX`, which shares its expiry options.

use resp::Writer;

use super::expiry::{EX, EXAT, PX, PXAT, Unit, positive_deadline_ms};
use super::strings::{holds, reply_with_string};
use crate::Classes;
use crate::database::{Database, Key};
use crate::failure::{Checked, Outcome, Refusal, SYNTAX, ensure};
use crate::parse::{Args, Options};

#[derive(Clone, Copy, PartialEq)]
enum Condition<'a> {
    Missing,
    Present,
    Equal(&'a [u8]),
}

#[derive(Clone, Copy)]
enum Expiry<'a> {
    Keep,
    Clear,
    At(Unit, &'a [u8]),
}

#[derive(Default)]
struct SetOptions<'a> {
    condition: Option<Condition<'a>>,
    expiry: Option<Expiry<'a>>,
    reply_with_old: bool,
}

impl<'a> SetOptions<'a> {
    fn parse(mut options: Options<'a>, is_set: bool) -> Checked<Self> {
        let mut parsed = Self::default();
        while let Some(keyword) = options.keyword() {
            match keyword.bytes() {
                b"nx" if is_set => parsed.choose_condition(Condition::Missing)?,
                b"xx" if is_set => parsed.choose_condition(Condition::Present)?,
                b"ifeq" if is_set && parsed.condition.is_none() => {
                    parsed.condition = Some(Condition::Equal(options.value()?));
                }
                b"get" if is_set => parsed.reply_with_old = true,
                b"keepttl" if is_set => parsed.choose_expiry(Expiry::Keep)?,
                b"persist" if !is_set => parsed.choose_expiry(Expiry::Clear)?,
                b"ex" => parsed.choose_expiry(Expiry::At(EX, options.value()?))?,
                b"px" => parsed.choose_expiry(Expiry::At(PX, options.value()?))?,
                b"exat" => parsed.choose_expiry(Expiry::At(EXAT, options.value()?))?,
                b"pxat" => parsed.choose_expiry(Expiry::At(PXAT, options.value()?))?,
                _ => return Err(SYNTAX),
            }
        }
        Ok(parsed)
    }

    fn choose_condition(&mut self, new: Condition<'a>) -> Checked {
        ensure(self.condition.replace(new).is_none_or(|old| old == new), SYNTAX)
    }

    /// An option may be repeated, and then the last one counts.
    fn choose_expiry(&mut self, new: Expiry<'a>) -> Checked {
        match (self.expiry.replace(new), new) {
            (None, _) | (Some(Expiry::Keep), Expiry::Keep) | (Some(Expiry::Clear), Expiry::Clear) => Ok(()),
            (Some(Expiry::At(old_unit, _)), Expiry::At(new_unit, _)) if old_unit == new_unit => Ok(()),
            _ => Err(SYNTAX),
        }
    }
}

impl Expiry<'_> {
    fn deadline_ms(self, key: &Key, db: &Database, args: Args) -> Checked<Option<u64>> {
        match self {
            Self::Keep => Ok(key.expires_at_ms()),
            Self::Clear => Ok(None),
            Self::At(unit, amount) => positive_deadline_ms(amount, unit, db, args).map(Some),
        }
    }
}

pub(crate) fn set(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let options = SetOptions::parse(Options(&args[3..]), true)?;
    let key = db.find(args[1])?;
    let expires_at_ms = options.expiry.unwrap_or(Expiry::Clear).deadline_ms(&key, db, args)?;
    let applies = match options.condition {
        None => true,
        Some(Condition::Missing) => !key.exists(),
        Some(Condition::Present) => key.exists(),
        Some(Condition::Equal(expected)) => holds(db, &key, expected)?,
    };
    match (options.reply_with_old, applies) {
        (true, _) => reply_with_string(db, &key, out)?,
        (false, true) => out.ok(),
        (false, false) => out.null(),
    }
    if applies && matches!(options.expiry, Some(Expiry::Keep)) {
        db.update_string(key, args[2]);
        db.notify(Classes::STRING, "set", args[1]);
    } else if applies {
        store(db, key, args[2], expires_at_ms);
    }
    Ok(())
}

pub(crate) fn getex(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let expiry = SetOptions::parse(Options(&args[2..]), false)?.expiry.unwrap_or(Expiry::Keep);
    let key = db.find(args[1])?;
    let expires_at_ms = expiry.deadline_ms(&key, db, args)?;
    reply_with_string(db, &key, out)?;
    if !matches!(expiry, Expiry::Keep) {
        db.set_expiry(key, expires_at_ms);
    }
    Ok(())
}

pub(crate) fn setex<const UNIT: Unit>(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let at_ms = positive_deadline_ms(args[2], UNIT, db, args)?;
    let key = db.find(args[1])?;
    store(db, key, args[3], Some(at_ms));
    out.ok();
    Ok(())
}

pub(crate) fn getset(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let key = db.find(args[1])?;
    reply_with_string(db, &key, out)?;
    store(db, key, args[2], None);
    Ok(())
}

pub(crate) fn setnx(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let key = db.find(args[1])?;
    out.integer((!key.exists()).into());
    if !key.exists() {
        store(db, key, args[2], None);
    }
    Ok(())
}

pub(crate) fn mset(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    put_all(db, pairs(args, "mset")?)?;
    out.ok();
    Ok(())
}

pub(crate) fn msetnx(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let pairs = pairs(args, "msetnx")?;
    for [name, _] in pairs {
        if db.find(name)?.exists() {
            out.integer(0);
            return Ok(());
        }
    }
    put_all(db, pairs)?;
    out.integer(1);
    Ok(())
}

fn pairs<'a>(args: Args<'a>, command: &'static str) -> Checked<&'a [[&'a [u8]; 2]]> {
    match args[1..].as_chunks() {
        (pairs, []) => Ok(pairs),
        _ => Err(Refusal::wrong_arity(command)),
    }
}

fn put_all(db: &mut Database, pairs: &[[&[u8]; 2]]) -> Outcome {
    for [name, value] in pairs {
        let key = db.find(name)?;
        store(db, key, value, None);
    }
    Ok(())
}

fn store(db: &mut Database, key: Key, value: &[u8], expires_at_ms: Option<u64>) {
    let name = key.name;
    if expires_at_ms.is_some_and(|at_ms| at_ms <= db.now_ms()) {
        db.delete(key);
        return;
    }
    db.put_string(key, value, expires_at_ms);
    db.notify(Classes::STRING, "set", name);
    if expires_at_ms.is_some() {
        db.notify(Classes::GENERIC, "expire", name);
    }
}
