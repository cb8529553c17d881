//! RESP, for Ringleader, Valkey and Kvrocks.

use anyhow::{Result, bail};

use super::{Driver, Key, Message, Operation, Value};
use crate::bench::load::{KEY_BYTES, VALUE_BYTES};

const SET: &[u8] = b"*3\r\n$3\r\nSET\r\n$16\r\n";
const GET: &[u8] = b"*2\r\n$3\r\nGET\r\n$16\r\n";
const WAIT: &[u8] = b"*3\r\n$4\r\nWAIT\r\n$1\r\n1\r\n$1\r\n0\r\n";
const VALUE_HEAD: &[u8] = b"$256\r\n";
const OK: &[u8] = b"+OK\r\n";
const _: () = assert!(KEY_BYTES == 16 && VALUE_BYTES == 256, "the sizes are spelled out above");

/// When a batch of writes is followed by `WAIT 1 0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Never,
    Pipelined,
    AfterReplies,
}

pub struct Redis {
    operation: Operation,
    wait: Wait,
    replies_due: usize,
    is_wait_due: bool,
}

impl Redis {
    pub fn new(operation: Operation, wait: Wait) -> Self {
        Self { operation, wait, replies_due: 0, is_wait_due: false }
    }

    /// For `SET` and `GET` it matches the one reply that is expected, with no parsing.
    fn expected_reply<'a>(&self, input: &'a [u8]) -> Option<Message<'a>> {
        if let Operation::Commands(_) = self.operation {
            let (reply, bytes) = resp::parse_reply(input).ok()??;
            return is_success(&reply).then_some(Message { bytes, value: None });
        }
        if self.operation != Operation::Get {
            return input.starts_with(OK).then_some(Message { bytes: OK.len(), value: None });
        }
        let (value, rest) = input.strip_prefix(VALUE_HEAD)?.split_at_checked(VALUE_BYTES)?;
        rest.starts_with(b"\r\n")
            .then_some(Message { bytes: VALUE_HEAD.len() + VALUE_BYTES + 2, value: Some(value) })
    }
}

impl Driver for Redis {
    fn request(&mut self, key: &Key, value: &Value, out: &mut Vec<u8>) {
        let parts: &[&[u8]] = match self.operation {
            Operation::Get => &[GET, key, b"\r\n"],
            Operation::Insert | Operation::Update => &[SET, key, b"\r\n", VALUE_HEAD, value, b"\r\n"],
            Operation::Commands(commands) => {
                commands.iter().for_each(|words| encode(words, key, value, out));
                return self.replies_due += commands.len();
            }
        };
        parts.iter().for_each(|part| out.extend_from_slice(part));
        self.replies_due += 1;
    }

    fn end_batch(&mut self, out: &mut Vec<u8>) {
        self.is_wait_due = self.wait != Wait::Never;
        if self.wait == Wait::Pipelined {
            out.extend_from_slice(WAIT);
        }
    }

    fn receive<'a>(&mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Option<Message<'a>>> {
        if let Some(reply) = self.expected_reply(input).filter(|_| self.replies_due > 0) {
            self.replies_due -= 1;
            if self.replies_due == 0 && self.wait == Wait::AfterReplies {
                out.extend_from_slice(WAIT);
            }
            return Ok(Some(reply));
        }
        match resp::parse_reply(input)? {
            None => Ok(None),
            Some((resp::Value::Integer(1..), bytes)) if self.replies_due == 0 && self.is_wait_due => {
                self.is_wait_due = false;
                Ok(Some(Message { bytes, value: None }))
            }
            Some((reply, _)) => bail!("unexpected reply: {reply:?}"),
        }
    }

    fn is_idle(&self) -> bool {
        self.replies_due == 0 && !self.is_wait_due
    }
}

fn encode(words: &[&str], key: &Key, value: &Value, out: &mut Vec<u8>) {
    let mut out = resp::Writer::new(out, resp::Protocol::Resp2);
    out.array(words.len());
    for &word in words {
        match word {
            "$key" => out.bulk(key),
            "$digit" => out.bulk([b'0' + value[VALUE_BYTES - 1] % 10]),
            "$score" => {
                out.bulk(value[VALUE_BYTES - 6..].iter().map(|byte| b'0' + byte % 10).collect::<Vec<_>>())
            }
            "$value" => out.bulk(value),
            word => out.bulk(word),
        }
    }
}

/// A nil would mean that a pop found nothing, which costs no write.
fn is_success(reply: &resp::Value) -> bool {
    match reply {
        resp::Value::Error(_) | resp::Value::Null => false,
        other => other.as_elements().is_none_or(|replies| replies.iter().all(is_success)),
    }
}
