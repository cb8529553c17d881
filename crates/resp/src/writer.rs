//! Encodes replies.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

/// Appends replies to a buffer. A type that RESP2 lacks is written as what Redis sends in its place.
#[derive(Debug)]
pub struct Writer<'a> {
    buffer: &'a mut Vec<u8>,
    protocol: Protocol,
    /// What would take the buffer beyond this is only counted.
    cap: usize,
    counted_bytes: usize,
}

impl<'a> Writer<'a> {
    pub fn new(buffer: &'a mut Vec<u8>, protocol: Protocol) -> Self {
        Self { buffer, protocol, cap: usize::MAX, counted_bytes: 0 }
    }

    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    pub fn set_protocol(&mut self, protocol: Protocol) {
        self.protocol = protocol;
    }

    /// The length of the buffer, with whatever it held before.
    pub fn position(&self) -> usize {
        self.buffer.len() + self.counted_bytes
    }

    /// Measures a reply that goes beyond this position, without building it. The caller must rewind such a reply.
    pub fn set_cap(&mut self, position: Option<usize>) {
        self.cap = position.unwrap_or(usize::MAX);
    }

    /// Takes back all that was written after an earlier [`Writer::position`].
    pub fn rewind(&mut self, position: usize) {
        self.counted_bytes = self.counted_bytes.min(position.saturating_sub(self.buffer.len()));
        self.buffer.truncate(position);
    }

    /// Appends bytes that are already encoded.
    #[inline]
    pub fn raw(&mut self, encoded: &[u8]) {
        match self.position() + encoded.len() <= self.cap {
            true => self.buffer.extend_from_slice(encoded),
            false => self.counted_bytes += encoded.len(),
        }
    }

    pub fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    /// CR and LF become spaces, so that no text can pose as another reply.
    pub fn simple(&mut self, text: &str) {
        self.line(b'+', text);
    }

    /// `text` starts with a code such as `ERR`, not with the dash. CR and LF become spaces.
    pub fn error(&mut self, text: &str) {
        self.line(b'-', text);
    }

    pub fn integer(&mut self, number: i64) {
        self.header(b':', number);
    }

    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        self.blob(b'$', b"", bytes.as_ref());
    }

    pub fn bulk_or_null(&mut self, bytes: Option<impl AsRef<[u8]>>) {
        match bytes {
            Some(bytes) => self.bulk(bytes),
            None => self.null(),
        }
    }

    pub fn null(&mut self) {
        self.raw(self.pick(b"$-1\r\n", b"_\r\n"));
    }

    pub fn null_array(&mut self) {
        self.raw(self.pick(b"*-1\r\n", b"_\r\n"));
    }

    pub fn boolean(&mut self, value: bool) {
        self.raw(if value { self.pick(b":1\r\n", b"#t\r\n") } else { self.pick(b":0\r\n", b"#f\r\n") });
    }

    /// Writes the shortest digits that read back as `number`.
    pub fn double(&mut self, number: f64) {
        const MOST_PLAIN_INTEGER: f64 = (1u64 << 62) as f64;
        let mut digits = itoa::Buffer::new();
        let is_integer = number.fract() == 0.0 && number.abs() <= MOST_PLAIN_INTEGER;
        let text = if is_integer && number.to_bits() != (-0.0f64).to_bits() {
            digits.format(number as i64)
        } else {
            &shortest_text(number)
        };
        match self.protocol {
            Protocol::Resp2 => self.bulk(text),
            Protocol::Resp3 => self.line(b',', text),
        }
    }

    /// Plain text for a person to read as it is.
    pub fn verbatim(&mut self, text: &str) {
        match self.protocol {
            Protocol::Resp2 => self.bulk(text),
            Protocol::Resp3 => self.blob(b'=', b"txt:", text.as_bytes()),
        }
    }

    /// The caller writes the elements next.
    pub fn array(&mut self, elements: usize) {
        self.length(b'*', elements);
    }

    /// The caller writes each key and its value next.
    pub fn map(&mut self, pairs: usize) {
        match self.protocol {
            Protocol::Resp2 => self.array(2 * pairs),
            Protocol::Resp3 => self.header(b'%', pairs),
        }
    }

    pub fn set(&mut self, elements: usize) {
        self.header(if self.protocol == Protocol::Resp3 { b'~' } else { b'*' }, elements);
    }

    pub fn push(&mut self, elements: usize) {
        self.header(if self.protocol == Protocol::Resp3 { b'>' } else { b'*' }, elements);
    }

    fn pick(&self, resp2: &'static [u8], resp3: &'static [u8]) -> &'static [u8] {
        if self.protocol == Protocol::Resp3 { resp3 } else { resp2 }
    }

    /// Most lengths are short, and copies of a fixed size need no call.
    #[inline]
    fn length(&mut self, kind: u8, length: usize) {
        let (tens, ones) = (b'0' + (length / 10 % 10) as u8, b'0' + (length % 10) as u8);
        match length {
            ..10 => self.raw(&[kind, ones, b'\r', b'\n']),
            10..100 => self.raw(&[kind, tens, ones, b'\r', b'\n']),
            _ => self.header(kind, length),
        }
    }

    fn header(&mut self, kind: u8, number: impl itoa::Integer) {
        self.raw(&[kind]);
        self.raw(itoa::Buffer::new().format(number).as_bytes());
        self.raw(b"\r\n");
    }

    fn line(&mut self, kind: u8, text: &str) {
        self.raw(&[kind]);
        let start = self.buffer.len();
        self.raw(text.as_bytes());
        self.buffer[start..]
            .iter_mut()
            .filter(|byte| matches!(byte, b'\r' | b'\n'))
            .for_each(|byte| *byte = b' ');
        self.raw(b"\r\n");
    }

    #[inline]
    fn blob(&mut self, kind: u8, prefix: &[u8], bytes: &[u8]) {
        // With room for the framing too, the final CRLF cannot double a buffer that holds a huge value.
        self.buffer.reserve((bytes.len() + 32).min(self.cap.saturating_sub(self.position())));
        self.length(kind, prefix.len() + bytes.len());
        self.raw(prefix);
        self.raw(bytes);
        self.raw(b"\r\n");
    }
}

/// Has an exponent exactly where Redis writes one.
fn shortest_text(number: f64) -> String {
    let scientific = format!("{number:e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else { return scientific.to_lowercase() };
    let exponent: i32 = exponent.parse().unwrap_or_default();
    let zeros = exponent + 1 - mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    if (-6..8).contains(&zeros) || exponent.abs() < 4 {
        number.to_string()
    } else {
        format!("{mantissa}e{exponent:+}")
    }
}

#[test]
fn beyond_the_cap_a_reply_is_only_measured() {
    let mut buffer = Vec::new();
    let mut out = Writer::new(&mut buffer, Protocol::Resp2);
    out.set_cap(Some(20));
    out.ok();
    out.bulk([0; 1000]);
    out.integer(1);
    assert_eq!(out.position(), 5 + 1009 + 4);
    out.rewind(5 + 1009);
    assert_eq!(out.position(), 5 + 1009);
    out.rewind(5);
    out.error("ERR\nno");
    assert_eq!(buffer, b"+OK\r\n-ERR no\r\n");
    assert!(buffer.capacity() < 100);
}
