//! Numbers of varying length, seven bits to a byte with the lowest first.

use bytes::{Buf, Bytes};

use crate::failure::{Checked, Refusal, ensure};

/// A reply and not a storage failure, because `RL.LOAD` can bring such rows to every replica.
pub(crate) const DAMAGED: Refusal = Refusal::new("ERR the key's rows are malformed; delete the key");

const MAX_NUMBER_BYTES: usize = 10;

pub(crate) fn put_number(out: &mut impl Extend<u8>, mut number: u64) {
    while number >= 0x80 {
        out.extend([number as u8 | 0x80]);
        number >>= 7;
    }
    out.extend([number as u8]);
}

/// The numbers in pages are many, and mostly short.
#[inline(always)]
pub(super) fn take_number(input: &mut &[u8]) -> Option<u64> {
    let number;
    (number, *input) = match **input {
        [only @ ..0x80, ref rest @ ..] => (only.into(), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => split_long_number(input)?,
    };
    Some(number)
}

#[inline(always)]
fn split_long_number(input: &[u8]) -> Option<(u64, &[u8])> {
    let mut number = 0;
    for (at, &byte) in input.iter().enumerate().take(MAX_NUMBER_BYTES) {
        number |= u64::from(byte & 0x7f) << (7 * at);
        if byte < 0x80 {
            return Some((number, &input[at + 1..]));
        }
    }
    None
}

/// What is still to be read of a payload or a value.
pub(crate) struct Reader(pub Bytes);

impl Reader {
    pub fn number(&mut self) -> Checked<u64> {
        let mut rest = &self.0[..];
        let number = take_number(&mut rest).ok_or(DAMAGED)?;
        let used = self.0.len() - rest.len();
        self.0.advance(used);
        Ok(number)
    }

    /// A length, and that many bytes.
    pub fn bytes(&mut self) -> Checked<Bytes> {
        let length = self.number()?;
        ensure(length <= self.0.len() as u64, DAMAGED)?;
        Ok(self.0.split_to(length as usize))
    }
}
