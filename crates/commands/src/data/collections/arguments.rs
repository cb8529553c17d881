//! Reads the kinds of argument that commands on collections share.

use std::ops::Range;

use crate::failure::{Checked, Refusal, ensure};
use crate::parse;

pub(crate) const NOT_POSITIVE: Refusal = Refusal::new("ERR value is out of range, must be positive");
pub(crate) const NO_KEYS: Refusal = Refusal::new("ERR numkeys should be greater than 0");

pub(crate) fn at_least(least: i64, argument: &[u8], otherwise: Refusal) -> Checked<usize> {
    resp::parse_integer(argument)
        .filter(|&number| number >= least)
        .map(|number| number as usize)
        .ok_or(otherwise)
}

/// Any integer but the least.
pub(crate) fn negatable(argument: &[u8]) -> Checked<i64> {
    Some(parse::integer(argument)?).filter(|&number| number != i64::MIN).ok_or(Refusal::new(
        "ERR value is out of range, value must between -9223372036854775807 and 9223372036854775807",
    ))
}

/// The ranks from one index through another. A negative index counts from the end.
pub(crate) fn ranks(first: i64, last: i64, len: usize) -> Range<usize> {
    let len = len as i64;
    let from_start = |index: i64| if index < 0 { index + len } else { index };
    let start = from_start(first).clamp(0, len);
    start as usize..from_start(last).saturating_add(1).clamp(start, len) as usize
}

/// Never NaN. What is too large or too small for a double becomes infinite or zero.
pub(crate) fn rounded_double(argument: &[u8]) -> Option<f64> {
    str::from_utf8(argument).ok()?.parse().ok().filter(|number: &f64| !number.is_nan())
}

/// Never NaN, and refuses what is too large or too small for a double.
pub(crate) fn double(argument: &[u8]) -> Option<f64> {
    let mut mantissa = argument.iter().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    rounded_double(argument).filter(|&number| {
        (number.is_finite() && number != 0.0) || !mantissa.any(|byte| matches!(byte, b'1'..=b'9'))
    })
}

pub(crate) fn score(argument: &[u8]) -> Checked<f64> {
    double(argument).ok_or(Refusal::new("ERR value is not a valid float"))
}

/// Reads seconds. `None` waits for ever.
pub(crate) fn timeout_ms(argument: &[u8], now_ms: u64) -> Checked<Option<u64>> {
    let seconds = double(argument).ok_or(Refusal::new("ERR timeout is not a float or out of range"))?;
    let timeout_ms = (seconds * 1000.0).ceil();
    ensure(timeout_ms >= 0.0, Refusal::new("ERR timeout is negative"))?;
    ensure(timeout_ms + (now_ms as f64) < i64::MAX as f64, Refusal::new("ERR timeout is out of range"))?;
    Ok(Some(timeout_ms as u64).filter(|&timeout_ms| timeout_ms > 0))
}
