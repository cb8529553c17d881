//! `struct`: values as C would lay them out. The native order is little-endian on every machine.

use mlua::{Result, String as Text, Table, Value};

use super::{Context, fail};
use crate::convert::number_in;

const MAX_INTEGER_BYTES: usize = 32;
const NATIVE_ALIGNMENT: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Padding,
    Signed,
    Unsigned,
    Float,
    /// Of a fixed size, or with size 0 of any.
    Chars,
    /// Ends with a zero byte.
    Terminated,
}

struct Format<'a> {
    context: Context<'a>,
    rest: &'a [u8],
    is_big_endian: bool,
    alignment: usize,
}

impl<'a> Format<'a> {
    fn new(context: Context<'a>, rest: &'a [u8]) -> Self {
        Self { context, rest, is_big_endian: false, alignment: 1 }
    }

    /// The next field, where it starts if the last one ended at `offset`, and its size.
    fn next(&mut self, offset: usize) -> Result<Option<(Field, usize, usize)>> {
        while let Some(&letter) = self.rest.split_off_first() {
            self.context.meter.spend_on_value(0)?;
            let integer = if letter.is_ascii_lowercase() { Field::Signed } else { Field::Unsigned };
            let (field, size) = match letter {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => match self.number(4)? {
                    size @ 1..=MAX_INTEGER_BYTES => (integer, size),
                    size => {
                        return fail(format!("integral size {size} is not within 1 and {MAX_INTEGER_BYTES}"));
                    }
                },
                b'f' => (Field::Float, 4),
                b'd' => (Field::Float, 8),
                b'x' => (Field::Padding, 1),
                b's' => return Ok(Some((Field::Terminated, offset, 0))),
                b'c' => return Ok(Some((Field::Chars, offset, self.number(1)?))),
                _ => {
                    self.configure(letter)?;
                    continue;
                }
            };
            return Ok(Some((field, offset.next_multiple_of(size.min(self.alignment)), size)));
        }
        Ok(None)
    }

    fn configure(&mut self, letter: u8) -> Result<()> {
        match letter {
            b' ' => {}
            b'<' | b'>' | b'=' => self.is_big_endian = letter == b'>',
            b'!' => match self.number(NATIVE_ALIGNMENT)? {
                alignment if alignment.is_power_of_two() => self.alignment = alignment,
                alignment => return fail(format!("alignment {alignment} is not a power of 2")),
            },
            _ => return fail(format!("invalid format option '{}'", letter.escape_ascii())),
        }
        Ok(())
    }

    fn number(&mut self, default: usize) -> Result<usize> {
        let digits;
        (digits, self.rest) =
            self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        self.context.meter.spend(digits.len())?;
        match String::from_utf8_lossy(digits).parse::<u32>() {
            Ok(number) => Ok(number as usize),
            Err(_) if digits.is_empty() => Ok(default),
            Err(_) => fail("integral size overflow"),
        }
    }

    /// To little-endian, or from it.
    fn reorder(&self, bytes: &mut [u8]) {
        if self.is_big_endian {
            bytes.reverse();
        }
    }
}

pub(super) fn pack(context: Context, (format, values): (Text, Table)) -> Result<Text> {
    let (format, mut bytes, mut index) = (format.as_bytes(), Vec::new(), 0);
    let mut format = Format::new(context, &format);
    while let Some((field, start, size)) = format.next(bytes.len())? {
        bytes.resize(start, 0);
        index += usize::from(field != Field::Padding);
        match field {
            Field::Padding => bytes.push(0),
            Field::Chars | Field::Terminated => {
                let text = values.raw_get::<Text>(index)?;
                let text = text.as_bytes();
                let Some(text) = text.get(..if size == 0 { text.len() } else { size }) else {
                    return fail("string too short");
                };
                bytes.extend_from_slice(text);
                bytes.extend((field == Field::Terminated).then_some(0));
            }
            Field::Signed | Field::Unsigned | Field::Float => {
                bytes.extend(bits_of(values.raw_get(index)?, field, size).to_le_bytes());
                bytes.resize(start + size, 0);
                format.reorder(&mut bytes[start..]);
            }
        }
        context.account(&bytes, start)?;
    }
    context.lua.create_string(bytes)
}

fn bits_of(number: f64, field: Field, size: usize) -> u64 {
    match (field, size) {
        (Field::Float, 4) => (number as f32).to_bits().into(),
        (Field::Float, _) => number.to_bits(),
        _ if number < 0.0 => number as i64 as u64,
        _ => number as u64,
    }
}

fn number_of(little_endian: &[u8], field: Field) -> f64 {
    let bits = little_endian.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let unused_bits = 64usize.saturating_sub(8 * little_endian.len());
    match (field, little_endian.len()) {
        (Field::Float, 4) => f32::from_bits(bits as u32).into(),
        (Field::Float, _) => f64::from_bits(bits),
        (Field::Signed, _) => ((bits << unused_bits) as i64 >> unused_bits) as f64,
        _ => bits as f64,
    }
}

/// Gives the values followed by the next position, and how many that makes.
pub(super) fn unpack(context: Context, (format, bytes, from): (Text, Text, u32)) -> Result<(Table, usize)> {
    let (format, bytes, values) = (format.as_bytes(), bytes.as_bytes(), context.lua.create_table()?);
    let Some(mut offset) = (from as usize).checked_sub(1) else { return fail("offset must be 1 or greater") };
    let (mut format, mut count) = (Format::new(context, &format), 0);
    while let Some((field, start, mut size)) = format.next(offset)? {
        let rest = bytes.get(start..).unwrap_or_default();
        if field == Field::Terminated {
            size = memchr::memchr(0, rest).unwrap_or(rest.len()) + 1;
        } else if size == 0 {
            let Some(given) = number_in(&values.raw_get(count)?) else {
                return fail("format 'c0' needs a previous size");
            };
            (size, count) = (given as usize, count - 1);
        }
        context.meter.spend_on_value(size.min(rest.len()))?;
        let Some(raw) = rest.get(..size) else { return fail("data string too short") };
        offset = start + size;
        let value = match field {
            Field::Padding => continue,
            Field::Chars => Value::String(context.lua.create_string(raw)?),
            Field::Terminated => Value::String(context.lua.create_string(&raw[..size - 1])?),
            Field::Signed | Field::Unsigned | Field::Float => {
                let mut raw = raw.to_vec();
                format.reorder(&mut raw);
                Value::Number(number_of(&raw, field))
            }
        };
        count += 1;
        values.raw_set(count, value)?;
    }
    values.raw_set(count + 1, offset + 1)?;
    Ok((values, count + 1))
}

pub(super) fn size(context: Context, format: Text) -> Result<usize> {
    let (format, mut offset) = (format.as_bytes(), 0);
    let mut format = Format::new(context, &format);
    while let Some((_, start, size)) = format.next(offset)? {
        if size == 0 {
            return fail("options 's' and 'c0' have no fixed size");
        }
        offset = start + size;
    }
    Ok(offset)
}
