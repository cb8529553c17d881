//! Sums in the 80-bit floats that Redis uses on x86, so that 0.1 + 0.2 is 0.3 here too, on any CPU.

use rustc_apfloat::ieee::X87DoubleExtended;
use rustc_apfloat::{Float, Round, Status};

use crate::failure::{Checked, Refusal, ensure};

/// Room for the largest number in plain digits.
const MAX_TEXT_BYTES: usize = 5 * 1024;
const DECIMALS: usize = 17;
const ONE: u128 = 10u128.pow(DECIMALS as u32);

#[derive(Clone, Copy)]
pub(crate) struct LongDouble(X87DoubleExtended);

impl LongDouble {
    pub fn parse(text: &[u8]) -> Checked<Self> {
        let text = str::from_utf8(text).ok().filter(|text| text.len() < MAX_TEXT_BYTES);
        text.and_then(parse_like_c).map(Self).ok_or(Refusal::new("ERR value is not a valid float"))
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The sum with up to 17 decimals and no exponent.
    pub fn sum_as_text(self, other: Self) -> Checked<String> {
        let sum = (self.0 + other.0).value;
        ensure(sum.is_finite(), Refusal::new("ERR increment would produce NaN or Infinity"))?;
        let digits = plain_digits(sum.abs());
        Ok(if sum.is_negative() && digits != "0" { format!("-{digits}") } else { digits })
    }
}

fn parse_like_c(text: &str) -> Option<X87DoubleExtended> {
    let mut text = text.to_ascii_lowercase();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    if matches!(unsigned, "inf" | "infinity") {
        // Every sum with an infinity is refused, so the sign does not matter.
        return Some(X87DoubleExtended::INFINITY);
    }
    if unsigned.starts_with("0x") {
        if !unsigned.contains('p') {
            text += "p0";
        }
    } else {
        // The library takes texts that C does not, such as "1e".
        text.parse::<f64>().ok()?;
    }
    let parsed = X87DoubleExtended::from_str_r(&text, Round::NearestTiesToEven).ok()?;
    let vanished = parsed.value.is_zero() && parsed.status.contains(Status::UNDERFLOW);
    (parsed.value.is_finite() && !vanished).then_some(parsed.value)
}

fn plain_digits(magnitude: X87DoubleExtended) -> String {
    const EXPONENT_OF_WHOLE_NUMBERS: u128 = 16383 + 63;
    let bits = magnitude.to_bits();
    let Some(fraction_bits @ 1..) = EXPONENT_OF_WHOLE_NUMBERS.checked_sub(bits >> 64) else {
        // The width is how many zeros may be written before an exponent is used instead.
        return format!("{magnitude:MAX_TEXT_BYTES$.MAX_TEXT_BYTES$}");
    };
    // Under 2^121, so any longer shift gives 0 as well.
    let scaled = u128::from(bits as u64) * ONE;
    let shift = fraction_bits.min(127);
    let half_to_even = (1 << (shift - 1)) - 1 + (scaled >> shift & 1);
    let rounded = (scaled + half_to_even) >> shift;
    let text = format!("{}.{:0DECIMALS$}", rounded / ONE, rounded % ONE);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}
