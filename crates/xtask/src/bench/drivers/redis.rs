//! RESP, for Ringleader, Valkey and Kvrocks.
//!
//! Replies are skimmed an element at a time, so that one of a million elements is neither built nor read twice.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail};

use super::{Driver, Message, Operation, Request};
use crate::bench::load::{KEY_BYTES, key_name};

const SET: &[u8] = b"*3\r\n$3\r\nSET\r\n$16\r\n";
const GET: &[u8] = b"*2\r\n$3\r\nGET\r\n$16\r\n";
const WAIT: &[u8] = b"*3\r\n$4\r\nWAIT\r\n$1\r\n1\r\n$1\r\n0\r\n";
const _: () = assert!(KEY_BYTES == 16, "the size is spelled out above");

/// When a batch with writes is followed by `WAIT 1 0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Never,
    Pipelined,
    AfterReplies,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Due {
    Ok,
    Value,
    /// Anything but an error or a nil. A nil would mean that a pop found nothing, which costs no write.
    Success,
    Copies,
}

pub struct Redis {
    wait: Wait,
    value_head: Vec<u8>,
    due: VecDeque<Due>,
    /// How many elements the first reply still lacks.
    open_elements: usize,
    has_unconfirmed_writes: bool,
    scratch: Vec<u8>,
}

impl Redis {
    pub fn new(wait: Wait, value_bytes: usize) -> Self {
        Self {
            wait,
            value_head: format!("\r\n${value_bytes}\r\n").into(),
            due: VecDeque::new(),
            open_elements: 0,
            has_unconfirmed_writes: false,
            scratch: Vec::new(),
        }
    }

    fn confirm_writes(&mut self, when: Wait, out: &mut Vec<u8>) {
        if self.wait == when && std::mem::take(&mut self.has_unconfirmed_writes) {
            out.extend_from_slice(WAIT);
            self.due.push_back(Due::Copies);
        }
    }
}

impl Driver for Redis {
    fn request(&mut self, request: Request, out: &mut Vec<u8>) {
        self.has_unconfirmed_writes |= request.operation.is_write();
        let key = &key_name(request.key);
        let (parts, due): (&[&[u8]], _) = match request.operation {
            Operation::Get => (&[GET, key, b"\r\n"], Due::Value),
            Operation::Insert | Operation::Update => {
                (&[SET, key, &self.value_head, request.value, b"\r\n"], Due::Ok)
            }
            Operation::Commands { template, .. } => {
                template.encode(request, &mut self.scratch, out);
                return self.due.extend(std::iter::repeat_n(Due::Success, template.command_count()));
            }
        };
        parts.iter().for_each(|part| out.extend_from_slice(part));
        self.due.push_back(due);
    }

    fn end_batch(&mut self, out: &mut Vec<u8>) {
        self.confirm_writes(Wait::Pipelined, out);
    }

    fn receive<'a>(&mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Option<Message<'a>>> {
        let Some((element, bytes)) = skim(input)? else { return Ok(None) };
        let due = *self.due.front().context("a reply came unasked")?;
        let value = match (due, element) {
            (Due::Value, Element::Bulk(value)) => Some(value),
            (Due::Ok, Element::Line(b"+OK")) | (Due::Copies, Element::Line([b':', b'1'..=b'9'])) => None,
            (Due::Success, Element::Line([b'+' | b':', ..]) | Element::Bulk(_) | Element::Array(_)) => None,
            (Due::Success, Element::Null) if self.open_elements > 0 => None,
            _ => bail!("unexpected reply: {:?}", resp::parse_reply(input)?.map(|(reply, _)| reply)),
        };
        self.open_elements = self.open_elements.saturating_sub(1);
        if let Element::Array(length) = element {
            self.open_elements += length;
        }
        if self.open_elements == 0 {
            self.due.pop_front();
        }
        if self.due.is_empty() {
            self.confirm_writes(Wait::AfterReplies, out);
        }
        Ok(Some(Message { bytes, value }))
    }

    fn is_idle(&self) -> bool {
        self.due.is_empty()
    }
}

#[derive(Clone, Copy)]
enum Element<'a> {
    /// With the byte that gives its type.
    Line(&'a [u8]),
    Bulk(&'a [u8]),
    /// Only its head.
    Array(usize),
    Null,
}

/// The first element of RESP2 in `input` and its length, if it is all there.
fn skim(input: &[u8]) -> Result<Option<(Element<'_>, usize)>> {
    let Some(end) = input.iter().position(|&byte| byte == b'\n') else { return Ok(None) };
    let length = |digits| resp::parse_integer(digits).map(|length| length as usize).context("a bad length");
    let element = match &input[..end.saturating_sub(1)] {
        b"$-1" | b"*-1" => Element::Null,
        [b'*', digits @ ..] => Element::Array(length(digits)?),
        [b'$', digits @ ..] => {
            let bytes = end + 1 + length(digits)? + 2;
            return Ok((bytes <= input.len()).then(|| (Element::Bulk(&input[end + 1..bytes - 2]), bytes)));
        }
        line => Element::Line(line),
    };
    Ok(Some((element, end + 1)))
}
