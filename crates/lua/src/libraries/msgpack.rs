//! `cmsgpack`.

use mlua::{Error, Result, String as Text, Table, Value};
use rmp::Marker;
use rmp::encode::{self as write, ValueWriteError};

use super::{Context, MAX_DEPTH, fail};

/// Deeper tables are written as nil, which also ends a cycle.
const MAX_WRITTEN_DEPTH: usize = 16;

pub(super) fn encode(context: Context, (values, count): (Table, usize)) -> Result<Text> {
    if count == 0 {
        return fail("MessagePack pack needs input.");
    }
    let mut bytes = Vec::new();
    (1..=count).try_for_each(|index| write_value(context, &values.raw_get(index)?, 0, &mut bytes))?;
    context.lua.create_string(bytes)
}

fn write_value(context: Context, value: &Value, depth: usize, bytes: &mut Vec<u8>) -> Result<()> {
    let start = bytes.len();
    match *value {
        Value::Table(ref table) if depth < MAX_WRITTEN_DEPTH => {
            return write_table(context, table, depth + 1, bytes);
        }
        Value::String(ref text) => {
            written(write::write_str_len(bytes, text.as_bytes().len() as u32))?;
            bytes.extend_from_slice(&text.as_bytes());
        }
        Value::Integer(number) => written(write::write_sint(bytes, number))?,
        Value::Number(number) if f64::from(number as f32) == number => {
            written(write::write_f32(bytes, number as f32))?
        }
        Value::Number(number) => written(write::write_f64(bytes, number))?,
        Value::Boolean(value) => write::write_bool(bytes, value)?,
        _ => write::write_nil(bytes)?,
    }
    context.account(bytes, start)
}

fn write_table(context: Context, table: &Table, depth: usize, bytes: &mut Vec<u8>) -> Result<()> {
    context.account(bytes, bytes.len())?;
    let (count, largest) = context.array_shape(table)?;
    if largest == Some(count) {
        written(write::write_array_len(bytes, count as u32))?;
        return (1..=count).try_for_each(|index| write_value(context, &table.raw_get(index)?, depth, bytes));
    }
    written(write::write_map_len(bytes, count as u32))?;
    table.for_each(|key, value| {
        write_value(context, &key, depth, bytes)?;
        write_value(context, &value, depth, bytes)
    })
}

fn written<T>(result: std::result::Result<T, ValueWriteError>) -> Result<()> {
    result.map(drop).map_err(Error::external)
}

/// Gives the values, their count, and the offset of the next one or -1.
pub(super) fn decode(
    context: Context,
    (bytes, most, offset): (Text, Option<usize>, usize),
) -> Result<(Table, usize, i64)> {
    let bytes = bytes.as_bytes();
    let Some(rest) = bytes.get(offset..) else {
        return fail(format!("Start offset {offset} greater than input length {}.", bytes.len()));
    };
    let (mut decoder, values, mut count) = (Decoder { context, rest }, context.lua.create_table()?, 0);
    while !decoder.rest.is_empty() && most.is_none_or(|most| count < most) {
        count += 1;
        values.raw_set(count, decoder.value(0)?)?;
    }
    Ok((values, count, if decoder.rest.is_empty() { -1 } else { (bytes.len() - decoder.rest.len()) as i64 }))
}

struct Decoder<'a> {
    context: Context<'a>,
    rest: &'a [u8],
}

impl<'a> Decoder<'a> {
    fn value(&mut self, depth: usize) -> Result<Value> {
        let marker = Marker::from_u8(self.take(1)?[0]);
        // The size, or the number itself.
        let (field, bits) = match marker {
            Marker::FixPos(small)
            | Marker::FixStr(small)
            | Marker::FixArray(small)
            | Marker::FixMap(small) => (small.into(), 0),
            Marker::U8 | Marker::I8 | Marker::Str8 | Marker::Bin8 => (self.unsigned(1)?, 8),
            Marker::U16 | Marker::I16 | Marker::Str16 | Marker::Bin16 | Marker::Array16 | Marker::Map16 => {
                (self.unsigned(2)?, 16)
            }
            Marker::U32 | Marker::I32 | Marker::F32 | Marker::Str32 | Marker::Bin32 => {
                (self.unsigned(4)?, 32)
            }
            Marker::Array32 | Marker::Map32 => (self.unsigned(4)?, 32),
            Marker::U64 | Marker::I64 | Marker::F64 => (self.unsigned(8)?, 64),
            _ => (0, 0),
        };
        Ok(match marker {
            Marker::Null => Value::Nil,
            Marker::True | Marker::False => Value::Boolean(marker == Marker::True),
            Marker::FixNeg(number) => Value::Number(number.into()),
            Marker::FixPos(_) | Marker::U8 | Marker::U16 | Marker::U32 | Marker::U64 => {
                Value::Number(field as f64)
            }
            Marker::I8 | Marker::I16 | Marker::I32 | Marker::I64 => {
                Value::Number(((field << (64 - bits)) as i64 >> (64 - bits)) as f64)
            }
            Marker::F32 => Value::Number(f32::from_bits(field as u32).into()),
            Marker::F64 => Value::Number(f64::from_bits(field)),
            Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32 => self.string(field)?,
            Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => self.string(field)?,
            Marker::FixArray(_) | Marker::Array16 | Marker::Array32 => self.table(field, false, depth + 1)?,
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => self.table(field, true, depth + 1)?,
            _ => return fail("Bad data format in input."),
        })
    }

    fn string(&mut self, length: u64) -> Result<Value> {
        self.context.lua.create_string(self.take(length as usize)?).map(Value::String)
    }

    fn table(&mut self, count: u64, is_map: bool, depth: usize) -> Result<Value> {
        if depth > MAX_DEPTH {
            return fail("Too many nested values in input.");
        }
        let table = self.context.lua.create_table()?;
        for index in 1..=count {
            let key = if is_map { self.value(depth)? } else { Value::Number(index as f64) };
            table.raw_set(key, self.value(depth)?)?;
        }
        Ok(Value::Table(table))
    }

    fn unsigned(&mut self, bytes: usize) -> Result<u64> {
        Ok(self.take(bytes)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn take(&mut self, bytes: usize) -> Result<&'a [u8]> {
        let Some(taken) = self.rest.split_off(..bytes) else { return fail("Missing bytes in input.") };
        self.context.meter.spend_on_value(bytes).map(|()| taken)
    }
}
