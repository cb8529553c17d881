//! Replies as Lua values, and Lua values as replies.

use mlua::{Error, IntoLua, Lua, Result, Table, Value};
use resp::{Protocol, Writer};

use crate::meter::{Meter, Stop};

/// A table that holds itself ends here.
const MAX_DEPTH: usize = 1000;

/// Reads what a command has written.
pub(crate) struct ReplyReader<'a> {
    pub lua: &'a Lua,
    pub meter: &'a Meter,
    pub rest: &'a [u8],
}

impl<'a> ReplyReader<'a> {
    pub fn value(&mut self) -> Result<Value> {
        let line = self.take(memchr::memchr(b'\r', self.rest).ok_or_else(malformed)?)?;
        let (kind, line) = line.split_first().ok_or_else(malformed)?;
        let number = || resp::parse_integer(line).ok_or_else(malformed);
        let length = || usize::try_from(number()?).map_err(|_| malformed());
        match (kind, line) {
            (b'_', _) => Ok(Value::Nil),
            (b'$' | b'*', b"-1") => Ok(Value::Boolean(false)),
            (b'#', _) => Ok(Value::Boolean(line == b"t")),
            (b':', _) => Ok(Value::Number(number()? as f64)),
            (b'+', _) => self.tagged("ok", self.lua.create_string(line)?),
            (b'-', _) => self.tagged("err", self.lua.create_string(line)?),
            (b',', _) => self.tagged("double", String::from_utf8_lossy(line).parse().unwrap_or(f64::NAN)),
            (b'$', _) => self.lua.create_string(self.take(length()?)?).map(Value::String),
            (b'=', _) => {
                let (format, text) = self.take(length()?)?.split_at_checked(4).ok_or_else(malformed)?;
                let (format, text) = (self.lua.create_string(&format[..3])?, self.lua.create_string(text)?);
                self.tagged(
                    "verbatim_string",
                    self.lua.create_table_from([("format", format), ("string", text)])?,
                )
            }
            (b'*', _) => {
                let array = self.lua.create_table_with_capacity(length()?, 0)?;
                (1..=length()?).try_for_each(|index| array.raw_set(index, self.value()?))?;
                Ok(Value::Table(array))
            }
            (b'%' | b'~', _) => {
                let (table, is_map) = (self.lua.create_table()?, *kind == b'%');
                for _ in 0..length()? {
                    table.set(self.value()?, if is_map { self.value()? } else { Value::Boolean(true) })?;
                }
                self.tagged(if is_map { "map" } else { "set" }, table)
            }
            _ => Err(malformed()),
        }
    }

    /// Also skips the line's end.
    fn take(&mut self, bytes: usize) -> Result<&'a [u8]> {
        self.meter.spend_on_value(bytes)?;
        self.meter.check_size(self.lua.used_memory() + bytes)?;
        let (taken, rest) = self.rest.split_at_checked(bytes + 2).ok_or_else(malformed)?;
        self.rest = rest;
        Ok(&taken[..bytes])
    }

    fn tagged(&self, tag: &str, value: impl IntoLua) -> Result<Value> {
        self.lua.create_table_from([(tag, value)]).map(Value::Table)
    }
}

fn malformed() -> Error {
    Error::runtime("a command's reply is malformed")
}

/// Writes what a script has returned. It calls no metamethod.
pub(crate) struct ReplyWriter<'a, 'b> {
    pub meter: &'a Meter,
    /// The one that the script has chosen.
    pub script_protocol: Protocol,
    pub start: usize,
    pub out: &'a mut Writer<'b>,
}

impl ReplyWriter<'_, '_> {
    pub fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        let start = self.out.position();
        match value {
            Value::Table(_) if depth == MAX_DEPTH => return Err(self.meter.stop(Stop::Stack)),
            Value::Table(table) => return self.table(table, depth + 1),
            Value::String(text) => self.out.bulk(&*text.as_bytes()),
            Value::Integer(number) => self.out.integer(*number),
            Value::Number(number) if *number < i64::MAX as f64 => self.out.integer(*number as i64),
            // What Redis gives on x86 for a number that does not fit.
            Value::Number(_) => self.out.integer(i64::MIN),
            Value::Boolean(value) if self.script_protocol == Protocol::Resp3 => self.out.boolean(*value),
            Value::Boolean(true) => self.out.integer(1),
            _ => self.out.null(),
        }
        self.account(start)
    }

    fn account(&self, start: usize) -> Result<()> {
        self.meter.check_size(self.out.position() - self.start)?;
        self.meter.spend_on_value(self.out.position() - start)
    }

    fn table(&mut self, table: &Table, depth: usize) -> Result<()> {
        let start = self.out.position();
        if self.tagged_scalar(table)? {
            return self.account(start);
        }
        if let Value::Table(map) = table.raw_get("map")? {
            self.out.map(self.count_pairs(&map)?);
            return map
                .for_each(|key, value| self.value(&key, depth).and_then(|()| self.value(&value, depth)));
        }
        if let Value::Table(set) = table.raw_get("set")? {
            self.out.set(self.count_pairs(&set)?);
            return set.for_each(|key, _: Value| self.value(&key, depth));
        }
        let mut length = 0;
        while !table.raw_get::<Value>(length + 1)?.is_nil() {
            length += 1;
            self.meter.spend_on_value(0)?;
        }
        self.out.array(length);
        self.account(start)?;
        (1..=length).try_for_each(|index| self.value(&table.raw_get(index)?, depth))
    }

    /// Returns whether the table stands for one.
    fn tagged_scalar(&mut self, table: &Table) -> Result<bool> {
        let is_resp3 = self.out.protocol() == Protocol::Resp3;
        if let Value::String(text) = table.raw_get("err")? {
            let text = text.to_string_lossy();
            self.out.error(text.strip_prefix('-').unwrap_or(&text));
        } else if let Value::String(text) = table.raw_get("ok")? {
            self.out.simple(&text.to_string_lossy());
        } else if let Some(number) = number_in(&table.raw_get("double")?) {
            self.out.double(number);
        } else if let Value::String(digits) = table.raw_get("big_number")? {
            let digits = digits.to_string_lossy().replace(['\r', '\n'], " ");
            if is_resp3 { self.out.raw(format!("({digits}\r\n").as_bytes()) } else { self.out.bulk(digits) }
        } else if let Value::Table(verbatim) = table.raw_get("verbatim_string")?
            && let Value::String(format) = verbatim.raw_get("format")?
            && let Value::String(text) = verbatim.raw_get("string")?
        {
            self.verbatim(&format.as_bytes(), &text.as_bytes());
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn verbatim(&mut self, format: &[u8], text: &[u8]) {
        if self.out.protocol() == Protocol::Resp2 {
            return self.out.bulk(text);
        }
        let format: [u8; 3] = std::array::from_fn(|index| format.get(index).copied().unwrap_or(b' '));
        let header = format!("={}\r\n", text.len() + 4);
        [header.as_bytes(), &format, b":", text, b"\r\n"].into_iter().for_each(|part| self.out.raw(part));
    }

    fn count_pairs(&self, table: &Table) -> Result<usize> {
        let mut count = 0;
        table.for_each(|_: Value, _: Value| {
            count += 1;
            self.meter.spend_on_value(0)
        })?;
        self.meter.spend_on_value(0).map(|()| count)
    }
}

/// Lua 5.1 has one type of number, which `mlua` shows as two.
pub(crate) fn number_in(value: &Value) -> Option<f64> {
    value.as_number().or(value.as_integer().map(|number| number as f64))
}
