//! Numbers of varying length, seven bits to a byte with the lowest first.

use bytes::{Buf, Bytes};

use crate::failure::{Checked, Refusal, ensure};

/// A reply and not a storage failure, because `RL.LOAD` can bring such rows to every replica.
pub(crate) const DAMAGED: Refusal = Refusal::new("ERR the key's rows are malformed; delete the key");

pub(crate) fn put_number(out: &mut impl Extend<u8>, mut number: u64) {
    while number >= 0x80 {
        out.extend([number as u8 | 0x80]);
        number >>= 7;
    }
    out.extend([number as u8]);
}

#[inline]
pub(super) fn take_number(input: &mut &[u8]) -> Option<u64> {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = *input.split_off_first()?;
        number |= u64::from(byte & 0x7f).checked_shl(shift)?;
        if byte < 0x80 {
            return Some(number);
        }
        shift += 7;
    }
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
