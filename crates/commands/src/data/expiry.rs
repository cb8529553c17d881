//! The `EXPIRE` and `TTL` families.

use resp::Writer;

use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, ensure, excerpt};
use crate::parse::{self, Args, Keyword};

/// How a client states a time, named after the options of `SET`.
pub(crate) type Unit = u8;
pub(crate) const EX: Unit = 0;
pub(crate) const PX: Unit = 1;
pub(crate) const EXAT: Unit = 2;
pub(crate) const PXAT: Unit = 3;

/// The milliseconds in one unit, and the Unix time that it counts from.
fn scale_and_origin_ms(unit: Unit, now_ms: u64) -> (u32, u64) {
    (if matches!(unit, EX | EXAT) { 1000 } else { 1 }, if matches!(unit, EX | PX) { now_ms } else { 0 })
}

/// What a time to live counts from: the latest that it may be now, so that no key goes early.
pub(crate) fn ttl_origin_ms(db: &Database) -> Checked<u64> {
    const MOST_DOUBT_MS: u64 = 5_000;
    const DISPUTED: &str = "CLUSTERDOWN the voters' clocks disagree, so no time to live can be set";
    let doubt_ms = db.view.clock_doubt_ms();
    ensure(doubt_ms <= MOST_DOUBT_MS, Refusal::new(DISPUTED))?;
    Ok(db.now_ms() + doubt_ms)
}

/// Unix time, or 0 for any time before that.
fn deadline_ms(amount: i64, unit: Unit, db: &Database, args: Args) -> Checked<u64> {
    let now_ms = if matches!(unit, EX | PX) { ttl_origin_ms(db)? } else { 0 };
    let (scale, origin_ms) = scale_and_origin_ms(unit, now_ms);
    let at_ms = amount.checked_mul(scale.into()).and_then(|ms| ms.checked_add_unsigned(origin_ms));
    Ok(at_ms.ok_or_else(|| invalid_time(args))?.try_into().unwrap_or(0))
}

/// The deadline of `SET` and its kin, which take only positive amounts.
pub(crate) fn positive_deadline_ms(amount: &[u8], unit: Unit, db: &Database, args: Args) -> Checked<u64> {
    match parse::integer(amount)? {
        ..=0 => Err(invalid_time(args)),
        amount => deadline_ms(amount, unit, db, args),
    }
}

fn invalid_time(args: Args) -> Refusal {
    format!("ERR invalid expire time in '{}' command", excerpt(args[0]).to_ascii_lowercase()).into()
}

#[derive(Default)]
struct Conditions {
    if_none: bool,
    if_some: bool,
    if_later: bool,
    if_earlier: bool,
}

impl Conditions {
    fn parse(options: Args) -> Checked<Self> {
        let mut parsed = Self::default();
        for option in options {
            match Keyword::new(option).bytes() {
                b"nx" => parsed.if_none = true,
                b"xx" => parsed.if_some = true,
                b"gt" => parsed.if_later = true,
                b"lt" => parsed.if_earlier = true,
                _ => return Err(format!("ERR Unsupported option {}", excerpt(option)).into()),
            }
        }
        ensure(
            !(parsed.if_none && (parsed.if_some || parsed.if_later || parsed.if_earlier)),
            Refusal::new("ERR NX and XX, GT or LT options at the same time are not compatible"),
        )?;
        ensure(
            !(parsed.if_later && parsed.if_earlier),
            Refusal::new("ERR GT and LT options at the same time are not compatible"),
        )?;
        Ok(parsed)
    }

    fn allow(&self, old_ms: Option<u64>, new_ms: u64) -> bool {
        match old_ms {
            None => !self.if_some && !self.if_later,
            Some(old_ms) => {
                !self.if_none && (!self.if_later || new_ms > old_ms) && (!self.if_earlier || new_ms < old_ms)
            }
        }
    }
}

pub(crate) fn expire<const UNIT: Unit>(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let conditions = Conditions::parse(&args[3..])?;
    let at_ms = deadline_ms(parse::integer(args[2])?, UNIT, db, args)?;
    let key = db.find(args[1])?;
    let applies = key.exists() && conditions.allow(key.expires_at_ms(), at_ms);
    if applies {
        db.set_expiry(key, Some(at_ms));
    }
    out.integer(applies.into());
    Ok(())
}

pub(crate) fn ttl<const UNIT: Unit>(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (scale, origin_ms) = scale_and_origin_ms(UNIT, db.now_ms());
    out.integer(match db.find(args[1])?.entry().map(|entry| entry.expires_at_ms) {
        None => -2,
        Some(None) => -1,
        Some(Some(at_ms)) => ((at_ms - origin_ms + u64::from(scale / 2)) / u64::from(scale)) as i64,
    });
    Ok(())
}

pub(crate) fn persist(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let key = db.find(args[1])?;
    out.integer(key.expires_at_ms().is_some().into());
    db.set_expiry(key, None);
    Ok(())
}
