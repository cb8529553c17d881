//! Integers, and the header lines that hold them.

/// The length of `i64::MIN` in decimal.
const MAX_INTEGER_BYTES: usize = 20;

/// Reads an integer as strictly as Redis does: no `+`, no spaces, no leading zeros, no `-0`.
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        [b'0'] => return Some(0),
        [b'1'..=b'9', ..] => (false, text),
        [b'-', b'1'..=b'9', ..] => (true, &text[1..]),
        _ => return None,
    };
    let magnitude = digits.iter().try_fold(0u64, |sum, digit| {
        sum.checked_mul(10)?.checked_add(digit.is_ascii_digit().then(|| u64::from(digit - b'0'))?)
    })?;
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { i64::try_from(magnitude).ok() }
}

pub(crate) enum Header {
    Complete { number: i64, bytes: usize },
    Incomplete,
    Malformed,
}

/// Reads a type byte, which the caller checks, an integer and CRLF.
#[inline]
pub(crate) fn header(input: &[u8]) -> Header {
    let (digits, bytes) = match *input {
        [_, ones @ b'0'..=b'9', b'\r', b'\n', ..] => ([b'0', ones], 4),
        [_, tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => ([tens, ones], 5),
        _ => return long_header(input),
    };
    Header::Complete { number: ((digits[0] - b'0') * 10 + (digits[1] - b'0')).into(), bytes }
}

fn long_header(input: &[u8]) -> Header {
    let longest = 1 + MAX_INTEGER_BYTES;
    let Some(end) = input.iter().take(longest + 1).position(|&byte| byte == b'\r') else {
        return if input.len() > longest { Header::Malformed } else { Header::Incomplete };
    };
    match (input.get(1..end).and_then(parse_integer), input.get(end + 1)) {
        (Some(number), Some(b'\n')) => Header::Complete { number, bytes: end + 2 },
        (Some(_), None) => Header::Incomplete,
        _ => Header::Malformed,
    }
}
