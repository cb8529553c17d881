//! Strings as rows of bits. Bit 0 is the highest bit of the first byte.

pub(crate) mod bitfield;
pub(crate) mod bitop;

use std::ops::Range;

use resp::Writer;

use super::strings::span;
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, SYNTAX, ensure};
use crate::parse::{self, Args, Keyword};
use crate::string::{StoredString, StringEditor};
use crate::{Classes, MAX_BITMAP_BYTES};

const BAD_OFFSET: Refusal = Refusal::new("ERR bit offset is not an integer or out of range");

pub(crate) fn getbit(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let offset = bit_offset(args[2], 1)?;
    let key = db.find(args[1])?;
    out.integer((byte_at(db, key.string_or_empty()?, offset / 8)? & mask(offset) != 0).into());
    Ok(())
}

pub(crate) fn setbit(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let offset = bit_offset(args[2], 1)?;
    ensure(matches!(args[3], b"0" | b"1"), Refusal::new("ERR bit is not an integer or out of range"))?;
    let key = db.find(args[1])?;
    let string = key.string_or_empty()?;
    let old = byte_at(db, string, offset / 8)?;
    let new = if args[3] == b"1" { old | mask(offset) } else { old & !mask(offset) };
    if new != old || offset / 8 >= string.len() {
        StringEditor::patch(db, key, offset / 8, &[new])?;
        db.notify(Classes::STRING, "setbit", args[1]);
    }
    out.integer((old & mask(offset) != 0).into());
    Ok(())
}

pub(crate) fn bitcount(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let extent = Extent::parse(&args[2..])?;
    let key = db.find(args[1])?;
    let string = key.string_or_empty()?;
    let is_reversed = extent.last.is_some_and(|last| last < extent.first && extent.first < 0);
    let bits = if is_reversed { 0..0 } else { extent.bits(string.len()) };
    let mut count = 0;
    visit_bits(db, string, &bits, |_, piece| {
        let (words, rest) = piece.as_chunks();
        count += words.iter().map(|&word| i64::from(u64::from_ne_bytes(word).count_ones())).sum::<i64>();
        count += rest.iter().map(|byte| i64::from(byte.count_ones())).sum::<i64>();
        true
    })?;
    out.integer(count);
    Ok(())
}

pub(crate) fn bitpos(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let bit = parse::integer(args[2])?;
    ensure(matches!(bit, 0 | 1), Refusal::new("ERR The bit argument must be 1 or 0."))?;
    let extent = Extent::parse(&args[3..])?;
    let key = db.find(args[1])?;
    let Some(string) = key.string()? else {
        out.integer(-bit);
        return Ok(());
    };
    let bits = extent.bits(string.len());
    let found = match bit {
        _ if bits.is_empty() => None,
        1 => first_one(db, string, &bits)?,
        // Without a given end, the string counts as padded with zeros.
        _ => Some(first_zero(db, string, &bits)?).filter(|&at| at < bits.end || extent.last.is_none()),
    };
    out.integer(found.map_or(-1, |at| at as i64));
    Ok(())
}

/// The optional range of `BITCOUNT` and `BITPOS`.
struct Extent {
    first: i64,
    last: Option<i64>,
    unit_bits: usize,
}

impl Extent {
    fn parse(words: Args) -> Checked<Self> {
        ensure(words.len() <= 3, SYNTAX)?;
        let number = |index: usize| words.get(index).map(|word| parse::integer(word)).transpose();
        let first = number(0)?.unwrap_or(0);
        let unit_bits = match Keyword::new(words.get(2).copied().unwrap_or(b"byte")).bytes() {
            b"bit" => 1,
            b"byte" => 8,
            _ => return Err(SYNTAX),
        };
        Ok(Self { first, last: number(1)?, unit_bits })
    }

    fn bits(&self, string_bytes: usize) -> Range<usize> {
        let units = span(self.first, self.last.unwrap_or(-1), string_bytes * 8 / self.unit_bits);
        if units.is_empty() { 0..0 } else { units.start * self.unit_bits..units.end * self.unit_bits }
    }
}

fn first_one(db: &mut Database, string: StoredString, bits: &Range<usize>) -> Outcome<Option<usize>> {
    let mut found = None;
    visit_bits(db, string, bits, |offset, piece| {
        let index = piece.iter().position(|&byte| byte != 0);
        found = index.map(|index| (offset + index) * 8 + piece[index].leading_zeros() as usize);
        found.is_none()
    })?;
    Ok(found)
}

/// The end of `bits` if they are all set.
fn first_zero(db: &mut Database, string: StoredString, bits: &Range<usize>) -> Outcome<usize> {
    let mut ones_end = bits.start;
    visit_bits(db, string, bits, |offset, piece| {
        if offset * 8 > ones_end {
            return false;
        }
        // Only the first piece starts before `bits` does, and that is a single byte.
        let skipped = ones_end - offset * 8;
        let full_bytes = piece.iter().take_while(|&&byte| byte == 0xff).count();
        let more_ones = piece.get(full_bytes).map_or(0, |byte| (byte << skipped).leading_ones());
        ones_end += full_bytes * 8 + more_ones as usize;
        ones_end == (offset + piece.len()) * 8
    })?;
    Ok(ones_end)
}

/// Like [`StoredString::visit`]. A byte that lies partly outside `bits` comes alone, with that part cleared.
fn visit_bits(
    db: &mut Database,
    string: StoredString,
    bits: &Range<usize>,
    mut visit: impl FnMut(usize, &[u8]) -> bool,
) -> Outcome {
    let edge = |index: usize, byte: u8| {
        [(index * 8..index * 8 + 8).filter(|bit| bits.contains(bit)).map(mask).sum::<u8>() & byte]
    };
    string.visit(db, bits.start / 8..bits.end.div_ceil(8), |offset, piece| {
        let [first, rest @ ..] = piece else { return true };
        visit(offset, &edge(offset, *first))
            && rest.split_last().is_none_or(|(last, middle)| {
                let last_offset = offset + rest.len();
                visit(offset + 1, middle) && visit(last_offset, &edge(last_offset, *last))
            })
    })
}

/// Reads a number of steps of `step_bits` each.
fn bit_offset(argument: &[u8], step_bits: usize) -> Checked<usize> {
    let steps = resp::parse_integer(argument).and_then(|steps| usize::try_from(steps).ok());
    let offset = steps.and_then(|steps| steps.checked_mul(step_bits));
    offset.filter(|offset| offset / 8 < MAX_BITMAP_BYTES).ok_or(BAD_OFFSET)
}

fn mask(offset: usize) -> u8 {
    0x80 >> (offset % 8)
}

fn byte_at(db: &mut Database, string: StoredString, index: usize) -> Outcome<u8> {
    let mut byte = [0];
    string.read_into(db, index, &mut byte)?;
    Ok(byte[0])
}
