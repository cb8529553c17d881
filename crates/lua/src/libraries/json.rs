//! `cjson`, with the settings that Redis gives it. Strings are bytes, and need not be UTF-8.

use std::io::Write;

use mlua::{Result, String as Text, Table, Value};

use super::{Context, MAX_DEPTH, fail};
use crate::convert::number_in;
use crate::meter::VALUE_WORK;

/// An array may have holes if it is no longer than this, or at least half full.
const ALWAYS_DENSE: usize = 10;
/// Below this, `%.14g` writes an integer's own digits.
const PLAIN_INTEGERS: u64 = 100_000_000_000_000;
/// Long strings are paid for in pieces of this size.
const PIECE_BYTES: usize = 4096;

const ESCAPES: [(u8, u8); 8] = [
    (b'"', b'"'),
    (b'\\', b'\\'),
    (b'/', b'/'),
    (8, b'b'),
    (12, b'f'),
    (b'\n', b'n'),
    (b'\r', b'r'),
    (b'\t', b't'),
];

pub(super) fn encode(context: Context, value: Value) -> Result<Text> {
    let mut encoder = Encoder { context, json: Vec::new() };
    encoder.value(&value, 0)?;
    context.lua.create_string(encoder.json)
}

struct Encoder<'a> {
    context: Context<'a>,
    json: Vec<u8>,
}

impl Encoder<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        match value {
            Value::Table(table) => self.table(table, depth + 1)?,
            Value::String(text) => self.string(&text.as_bytes())?,
            Value::Integer(_) | Value::Number(_) => self.number(value)?,
            Value::Boolean(value) => write!(self.json, "{value}")?,
            _ if value.is_nil() || value.is_null() => self.json.extend(b"null"),
            _ => return fail(format!("Cannot serialise {}: type not supported", value.type_name())),
        }
        self.context.account(&self.json, self.json.len())
    }

    fn number(&mut self, value: &Value) -> Result<()> {
        if let Some(integer) = value.as_integer().filter(|integer| integer.unsigned_abs() < PLAIN_INTEGERS) {
            self.json.extend(itoa::Buffer::new().format(integer).as_bytes());
            return Ok(());
        }
        let text = self.context.lua.coerce_string(value.clone())?;
        let Some(text) = text.filter(|_| number_in(value).is_some_and(f64::is_finite)) else {
            return fail("Cannot serialise number: must not be NaN or Inf");
        };
        self.json.extend_from_slice(&text.as_bytes());
        self.context.meter.spend(4 * VALUE_WORK)
    }

    fn string(&mut self, text: &[u8]) -> Result<()> {
        self.json.push(b'"');
        for piece in text.chunks(PIECE_BYTES) {
            self.context.meter.spend(piece.len() / 2)?;
            self.context.meter.check_size(self.json.len())?;
            for &byte in piece {
                if !matches!(byte, ..b' ' | b'"' | b'\\' | b'/' | 0x7f) {
                    self.json.push(byte);
                } else if let Some(&(_, letter)) = ESCAPES.iter().find(|(escaped, _)| *escaped == byte) {
                    self.json.extend([b'\\', letter]);
                } else {
                    write!(self.json, "\\u{byte:04x}")?;
                }
            }
        }
        self.json.push(b'"');
        Ok(())
    }

    fn table(&mut self, table: &Table, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return fail(format!("Cannot serialise, excessive nesting ({depth})"));
        }
        let (count, Some(length @ 1..)) = self.context.array_shape(table)? else {
            return self.object(table, depth);
        };
        if length > ALWAYS_DENSE.max(2 * count) {
            return fail("Cannot serialise table: excessively sparse array");
        }
        for index in 1..=length {
            self.json.push(if index == 1 { b'[' } else { b',' });
            self.value(&table.raw_get(index)?, depth)?;
        }
        self.json.push(b']');
        Ok(())
    }

    fn object(&mut self, table: &Table, depth: usize) -> Result<()> {
        self.json.push(b'{');
        let start = self.json.len();
        table.for_each(|key: Value, value: Value| {
            self.json.extend((self.json.len() > start).then_some(b','));
            match self.context.lua.coerce_string(key)? {
                Some(key) => self.string(&key.as_bytes())?,
                None => return fail("Cannot serialise table: table key must be a number or string"),
            }
            self.json.push(b':');
            self.value(&value, depth)
        })?;
        self.json.push(b'}');
        Ok(())
    }
}

pub(super) fn decode(context: Context, json: Text) -> Result<Value> {
    let mut decoder = Decoder { context, json: &json.as_bytes(), at: 0 };
    let value = decoder.value(0)?;
    if decoder.peek()?.is_some() { decoder.expected("the end") } else { Ok(value) }
}

struct Decoder<'a> {
    context: Context<'a>,
    json: &'a [u8],
    at: usize,
}

impl<'a> Decoder<'a> {
    fn value(&mut self, depth: usize) -> Result<Value> {
        self.context.meter.spend(2 * VALUE_WORK)?;
        match self.peek()? {
            Some(b'[' | b'{') if depth == MAX_DEPTH => fail(format!(
                "Found too many nested data structures ({}) at character {}",
                depth + 1,
                self.at + 1
            )),
            Some(b'[') => self.table(b']', depth + 1),
            Some(b'{') => self.table(b'}', depth + 1),
            Some(b'"') => self.string(),
            _ => self.word(),
        }
    }

    fn word(&mut self) -> Result<Value> {
        let word = self.run_of(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))?;
        let value = match word {
            b"null" => Value::NULL,
            b"true" | b"false" => Value::Boolean(word == b"true"),
            _ => match String::from_utf8_lossy(word).parse() {
                Ok(number) => Value::Number(number),
                Err(_) => return self.expected("value"),
            },
        };
        self.at += word.len();
        Ok(value)
    }

    fn table(&mut self, closer: u8, depth: usize) -> Result<Value> {
        self.at += 1;
        let (table, is_array) = (self.context.lua.create_table()?, closer == b']');
        let mut count = 0;
        while !self.skip(closer)? {
            if count > 0 && !self.skip(b',')? {
                return self.expected(if is_array { "comma or array end" } else { "comma or object end" });
            }
            count += 1;
            let key = if is_array { Value::Integer(count) } else { self.key()? };
            table.raw_set(key, self.value(depth)?)?;
        }
        Ok(Value::Table(table))
    }

    fn key(&mut self) -> Result<Value> {
        if self.peek()? != Some(b'"') {
            return self.expected("object key string");
        }
        let key = self.string()?;
        if self.skip(b':')? { Ok(key) } else { self.expected("colon") }
    }

    fn string(&mut self) -> Result<Value> {
        self.at += 1;
        let mut text = Vec::new();
        loop {
            let plain = self.run_of(|byte| byte != b'"' && byte != b'\\')?;
            text.extend_from_slice(plain);
            self.at += plain.len();
            match self.json[self.at..] {
                [b'"', ..] => break,
                [b'\\', b'u', ..] => text.extend(self.unicode()?.encode_utf8(&mut [0; 4]).as_bytes()),
                [b'\\', letter, ..] if let Some((byte, _)) = ESCAPES.iter().find(|pair| pair.1 == letter) => {
                    text.push(*byte);
                    self.at += 2;
                }
                _ => return self.expected("the rest of a string"),
            }
        }
        self.at += 1;
        self.context.lua.create_string(text).map(Value::String)
    }

    /// One `\u` escape, or the two of a surrogate pair.
    fn unicode(&mut self) -> Result<char> {
        let units = self.json[self.at..].chunks_exact(6).map_while(|escape| {
            let mut digits = escape.strip_prefix(b"\\u")?.iter().map(|&digit| char::from(digit).to_digit(16));
            digits.try_fold(0, |unit, digit| Some(unit << 4 | digit? as u16))
        });
        let Some(Ok(letter)) = char::decode_utf16(units).next() else {
            return self.expected("a unicode escape code");
        };
        self.at += 6 * letter.len_utf16();
        Ok(letter)
    }

    /// The next bytes that `belongs` accepts. It does not move past them.
    fn run_of(&self, belongs: impl Fn(u8) -> bool) -> Result<&'a [u8]> {
        let rest = &self.json[self.at..];
        let length = rest.iter().position(|&byte| !belongs(byte)).unwrap_or(rest.len());
        self.context.meter.spend(1 + length / 4).map(|()| &rest[..length])
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Result<Option<u8>> {
        self.at += self.run_of(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r'))?.len();
        Ok(self.json.get(self.at).copied())
    }

    fn skip(&mut self, byte: u8) -> Result<bool> {
        let is_next = self.peek()? == Some(byte);
        self.at += usize::from(is_next);
        Ok(is_next)
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        let found = if self.at < self.json.len() { "invalid token" } else { "T_END" };
        fail(format!("Expected {what} but found {found} at character {}", self.at + 1))
    }
}
