//! Decodes replies, as a client does.

use bytes::Bytes;

use crate::{ProtocolError, parse_integer};

/// Bounds the recursion.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Simple(String),
    /// Without the dash.
    Error(String),
    Integer(i64),
    Bulk(Bytes),
    /// Also RESP2's null bulk string and null array.
    Null,
    Array(Vec<Value>),
    Map(Vec<(Value, Value)>),
    Set(Vec<Value>),
    Push(Vec<Value>),
    Double(f64),
    Boolean(bool),
    BigNumber(String),
    /// Without the format prefix.
    Verbatim(Bytes),
}

impl Value {
    pub fn as_integer(&self) -> Option<i64> {
        if let Self::Integer(number) = self { Some(*number) } else { None }
    }

    /// The content of any kind of string.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Simple(text) => Some(text.as_bytes()),
            Self::Bulk(bytes) | Self::Verbatim(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The elements of an array, a set or a push.
    pub fn as_elements(&self) -> Option<&[Value]> {
        match self {
            Self::Array(elements) | Self::Set(elements) | Self::Push(elements) => Some(elements),
            _ => None,
        }
    }
}

/// The first reply in `input` and its length in bytes, or `None` if it is not all there yet.
pub fn parse_reply(input: &[u8]) -> Result<Option<(Value, usize)>, ProtocolError> {
    let mut reader = Reader { rest: input };
    match reader.value(0) {
        Ok(value) => Ok(Some((value, input.len() - reader.rest.len()))),
        Err(Stop::Incomplete) => Ok(None),
        Err(Stop::Malformed) => Err(ProtocolError::MalformedReply),
    }
}

/// Cuts the first reply off `input` without decoding it. `None` if that is not there, whole and well framed.
pub fn take_reply<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (mut reader, mut awaited) = (Reader { rest: input }, 1usize);
    while awaited > 0 {
        let (&kind, line) = reader.line().ok()?.split_first()?;
        let elements = match kind {
            _ if line == b"-1" => 0,
            b'$' | b'!' | b'=' => reader.blob(line).map(|_| 0).ok()?,
            b'*' | b'~' | b'>' => length(line).ok()?,
            b'%' => length(line).ok()?.checked_mul(2)?,
            _ => 0,
        };
        awaited = (awaited - 1).checked_add(elements)?;
    }
    input.split_off(..input.len() - reader.rest.len())
}

/// Cuts off the line that begins an array, and leaves its elements.
pub fn take_array_start(input: &mut &[u8]) -> Option<usize> {
    let mut reader = Reader { rest: input };
    let elements = length(reader.line().ok()?.strip_prefix(b"*")?).ok()?;
    *input = reader.rest;
    Some(elements)
}

enum Stop {
    Incomplete,
    Malformed,
}

struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    fn value(&mut self, depth: usize) -> Result<Value, Stop> {
        let (&kind, line) =
            self.line()?.split_first().filter(|_| depth < MAX_DEPTH).ok_or(Stop::Malformed)?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok(match (kind, line) {
            (b'_', b"") | (b'$' | b'*', b"-1") => Value::Null,
            (b'+', _) => Value::Simple(text(line)),
            (b'-', _) => Value::Error(text(line)),
            (b':', _) => Value::Integer(parse_integer(line).ok_or(Stop::Malformed)?),
            (b',', _) => Value::Double(text(line).parse().map_err(|_| Stop::Malformed)?),
            (b'#', b"t" | b"f") => Value::Boolean(line == b"t"),
            (b'(', _) => Value::BigNumber(text(line)),
            (b'$', _) => Value::Bulk(Bytes::copy_from_slice(self.blob(line)?)),
            (b'!', _) => Value::Error(text(self.blob(line)?)),
            (b'=', _) => {
                Value::Verbatim(Bytes::copy_from_slice(self.blob(line)?.get(4..).ok_or(Stop::Malformed)?))
            }
            (b'*', _) => Value::Array(self.elements(line, depth)?),
            (b'~', _) => Value::Set(self.elements(line, depth)?),
            (b'>', _) => Value::Push(self.elements(line, depth)?),
            (b'%', _) => Value::Map(self.pairs(line, depth)?),
            _ => return Err(Stop::Malformed),
        })
    }

    fn elements(&mut self, count: &[u8], depth: usize) -> Result<Vec<Value>, Stop> {
        (0..length(count)?).map(|_| self.value(depth + 1)).collect()
    }

    fn pairs(&mut self, count: &[u8], depth: usize) -> Result<Vec<(Value, Value)>, Stop> {
        (0..length(count)?).map(|_| Ok((self.value(depth + 1)?, self.value(depth + 1)?))).collect()
    }

    fn blob(&mut self, bytes: &[u8]) -> Result<&'a [u8], Stop> {
        self.take_with_crlf(length(bytes)?)
    }

    fn line(&mut self) -> Result<&'a [u8], Stop> {
        self.take_with_crlf(self.rest.iter().position(|&byte| byte == b'\r').ok_or(Stop::Incomplete)?)
    }

    fn take_with_crlf(&mut self, bytes: usize) -> Result<&'a [u8], Stop> {
        let (taken, rest) = self.rest.split_at_checked(bytes).ok_or(Stop::Incomplete)?;
        let (ending, rest) = rest.split_at_checked(2).ok_or(Stop::Incomplete)?;
        self.rest = rest;
        if ending == b"\r\n" { Ok(taken) } else { Err(Stop::Malformed) }
    }
}

fn length(text: &[u8]) -> Result<usize, Stop> {
    parse_integer(text).and_then(|number| number.try_into().ok()).ok_or(Stop::Malformed)
}
