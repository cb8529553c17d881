//! Cuts a client's byte stream into requests.

use bytes::{Buf, Bytes, BytesMut};

use crate::line::{Header, header};
use crate::{ProtocolError, encode_request, inline, size_limit};

pub const MAX_BULK_BYTES: usize = 128 << 20;
pub const MAX_REQUEST_BYTES: usize = 256 << 20;
pub const MAX_INLINE_BYTES: usize = 64 << 10;
/// Counts the command's name too.
pub const MAX_ARGUMENTS: usize = 1 << 22;

const MAX_UNAUTHENTICATED_ARGUMENTS: usize = 10;
const MAX_UNAUTHENTICATED_BULK_BYTES: usize = 16 << 10;

/// Remembers how far it has read, so a request that arrives in pieces costs linear time.
#[derive(Debug, Default)]
pub struct Framer {
    /// How much of the request at the front of the buffer is checked.
    checked_bytes: usize,
    /// How many arguments follow those bytes. 0 until an array's header is read.
    missing_arguments: usize,
    unauthenticated: bool,
}

enum Step {
    Request(Bytes),
    SkippedEmpty,
    Incomplete,
}

impl Framer {
    /// Before it has authenticated, a client may send only tiny requests.
    pub fn set_authenticated(&mut self, authenticated: bool) {
        self.unauthenticated = !authenticated;
    }

    /// Splits off the next whole request, as an array of bulk strings.
    ///
    /// Between calls, `buffer` may only be appended to.
    pub fn next(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, ProtocolError> {
        loop {
            let step = match buffer.first() {
                None => Step::Incomplete,
                Some(b'*') => self.array(buffer)?,
                Some(_) => self.inline(buffer)?,
            };
            match step {
                Step::Request(request) => return Ok(Some(request)),
                Step::Incomplete => return Ok(None),
                Step::SkippedEmpty => {}
            }
        }
    }

    /// How much is known to be missing from `buffer`, in which [`Self::next`] found no whole request.
    pub fn missing_bytes(&self, buffer: &[u8]) -> usize {
        match buffer.get(self.checked_bytes..) {
            Some(bulk @ [b'$', ..]) if self.missing_arguments > 0 => match header(bulk) {
                Header::Complete { number, bytes } => self
                    .allowed_length(number)
                    .map_or(0, |length| (bytes + length + 2).saturating_sub(bulk.len())),
                Header::Incomplete | Header::Malformed => 0,
            },
            _ => 0,
        }
    }

    fn array(&mut self, buffer: &mut BytesMut) -> Result<Step, ProtocolError> {
        if self.missing_arguments == 0 {
            match header(buffer) {
                Header::Incomplete => return Ok(Step::Incomplete),
                Header::Malformed => return Err(ProtocolError::ArgumentCount),
                Header::Complete { number: ..=0, bytes } => {
                    buffer.advance(bytes);
                    return Ok(Step::SkippedEmpty);
                }
                Header::Complete { number, bytes } => {
                    self.missing_arguments = self.allowed_count(number)?;
                    self.checked_bytes = bytes;
                }
            }
        }
        while self.missing_arguments > 0 {
            let Some(bytes) = self.bulk(&buffer[self.checked_bytes..])? else { return Ok(Step::Incomplete) };
            self.checked_bytes += bytes;
            self.missing_arguments -= 1;
        }
        Ok(Step::Request(buffer.split_to(std::mem::take(&mut self.checked_bytes)).freeze()))
    }

    /// The encoded size of the bulk string that starts `input`, once all of it is there.
    fn bulk(&self, input: &[u8]) -> Result<Option<usize>, ProtocolError> {
        match input.first() {
            None => return Ok(None),
            Some(b'$') => {}
            Some(&other) => return Err(ProtocolError::ExpectedBulk(other)),
        }
        let end = match header(input) {
            Header::Incomplete => return Ok(None),
            Header::Malformed => return Err(ProtocolError::BulkLength),
            Header::Complete { number, bytes } => bytes + self.allowed_length(number)? + 2,
        };
        if self.checked_bytes + end > MAX_REQUEST_BYTES {
            return Err(ProtocolError::RequestTooBig);
        }
        fit_memory(self.checked_bytes + end, MAX_REQUEST_BYTES, "bytes in a request")?;
        match input.get(end - 2..end) {
            None => Ok(None),
            Some(b"\r\n") => Ok(Some(end)),
            Some(_) => Err(ProtocolError::LineEnding),
        }
    }

    fn allowed_count(&self, count: i64) -> Result<usize, ProtocolError> {
        let count = at_most(count, MAX_ARGUMENTS).ok_or(ProtocolError::ArgumentCount)?;
        if self.unauthenticated && count > MAX_UNAUTHENTICATED_ARGUMENTS {
            return Err(ProtocolError::UnauthenticatedArgumentCount);
        }
        fit_memory(count, MAX_ARGUMENTS, "arguments")
    }

    fn allowed_length(&self, length: i64) -> Result<usize, ProtocolError> {
        let length = at_most(length, MAX_BULK_BYTES).ok_or(ProtocolError::BulkLength)?;
        if self.unauthenticated && length > MAX_UNAUTHENTICATED_BULK_BYTES {
            return Err(ProtocolError::UnauthenticatedBulkLength);
        }
        fit_memory(length, MAX_BULK_BYTES, "bytes in an argument")
    }

    fn inline(&mut self, buffer: &mut BytesMut) -> Result<Step, ProtocolError> {
        let window = &buffer[..buffer.len().min(MAX_INLINE_BYTES)];
        let Some(offset) = window[self.checked_bytes..].iter().position(|&byte| byte == b'\n') else {
            self.checked_bytes = window.len();
            let has_room = window.len() < MAX_INLINE_BYTES;
            return if has_room { Ok(Step::Incomplete) } else { Err(ProtocolError::InlineTooBig) };
        };
        let end = std::mem::take(&mut self.checked_bytes) + offset;
        let words = inline::split(&buffer[..end]).ok_or(ProtocolError::UnbalancedQuotes)?;
        buffer.advance(end + 1);
        if words.is_empty() {
            return Ok(Step::SkippedEmpty);
        }
        Ok(Step::Request(encode_request(&words.iter().map(Vec::as_slice).collect::<Vec<_>>())))
    }
}

#[inline]
fn fit_memory(number: usize, full_limit: usize, what: &'static str) -> Result<usize, ProtocolError> {
    let most = size_limit(full_limit);
    if number <= most { Ok(number) } else { Err(ProtocolError::BeyondMemory { most, what }) }
}

fn at_most(number: i64, limit: usize) -> Option<usize> {
    usize::try_from(number).ok().filter(|&number| number <= limit)
}
