//! etcd's `KV.Put` and `KV.Range`, as gRPC over cleartext HTTP/2.
//!
//! Response headers are not decoded: a call that fails ends without a message, which is enough to tell.

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BufMut};

use super::{Driver, Message, Operation, Request};
use crate::bench::load::{VALUE_BYTES, Work, key_name};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const FRAME_HEAD_BYTES: usize = 9;

// Frame types.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

// Frame flags.
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

/// `:method POST` and `:scheme http`, from HPACK's static table.
const STATIC_HEADERS: [u8; 2] = [0x83, 0x86];
/// The four headers that the first request put in the dynamic table, oldest first.
const REMEMBERED_HEADERS: [u8; 4] = [0x80 | 65, 0x80 | 64, 0x80 | 63, 0x80 | 62];

/// A batch this deep fits in the server's flow-control window, which is therefore not tracked.
const MAX_DEPTH: usize = 128;
const RECEIVE_WINDOW_BYTES: u32 = 16 << 20;

// Protobuf field numbers.
const REQUEST_KEY: u8 = 1;
const PUT_VALUE: u8 = 2;
const RANGE_PAIRS: u8 = 2;
const PAIR_VALUE: u8 = 5;

pub struct Etcd {
    operation: Operation,
    has_settings: bool,
    sent: u32,
    answered: u32,
    ended: u32,
    unreturned_window_bytes: u32,
    scratch: Vec<u8>,
}

impl Etcd {
    pub fn new(Work { operation, shape, value_bytes, .. }: Work, out: &mut Vec<u8>) -> Result<Self> {
        ensure!(
            shape.depth <= MAX_DEPTH && value_bytes <= VALUE_BYTES,
            "the etcd driver pipelines at most {MAX_DEPTH} requests, with values of up to {VALUE_BYTES} bytes"
        );
        out.put_slice(PREFACE);
        put_frame(out, SETTINGS, 0, 0, &[]);
        put_frame(out, WINDOW_UPDATE, 0, 0, &RECEIVE_WINDOW_BYTES.to_be_bytes());
        let scratch = Vec::new();
        Ok(Self {
            operation,
            has_settings: false,
            sent: 0,
            answered: 0,
            ended: 0,
            unreturned_window_bytes: 0,
            scratch,
        })
    }

    fn encode_headers(&mut self) {
        self.scratch.clear();
        self.scratch.put_slice(&STATIC_HEADERS);
        if self.sent > 0 {
            return self.scratch.put_slice(&REMEMBERED_HEADERS);
        }
        let path =
            if self.operation == Operation::Get { "/etcdserverpb.KV/Range" } else { "/etcdserverpb.KV/Put" };
        let headers = [
            (":path", path),
            (":authority", "etcd"),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
        ];
        for (name, value) in headers {
            self.scratch.put_u8(0x40); // a literal to remember
            for text in [name, value] {
                self.scratch.put_u8(text.len() as u8);
                self.scratch.put_slice(text.as_bytes());
            }
        }
    }

    /// A range request with only a key is a linearizable read of that key.
    fn encode_message(&mut self, key: &[u8], value: &[u8]) {
        self.scratch.clear();
        self.scratch.put_bytes(0, 5); // not compressed, and the length
        put_field(&mut self.scratch, REQUEST_KEY, key);
        if self.operation != Operation::Get {
            put_field(&mut self.scratch, PUT_VALUE, value);
        }
        let length = self.scratch.len() as u32 - 5;
        self.scratch[1..5].copy_from_slice(&length.to_be_bytes());
    }

    fn receive_data<'a>(&mut self, mut data: &'a [u8], out: &mut Vec<u8>) -> Result<Option<&'a [u8]>> {
        self.unreturned_window_bytes += data.len() as u32;
        if self.unreturned_window_bytes > RECEIVE_WINDOW_BYTES / 2 {
            put_frame(
                out,
                WINDOW_UPDATE,
                0,
                0,
                &std::mem::take(&mut self.unreturned_window_bytes).to_be_bytes(),
            );
        }
        let (compressed, length) = (data.try_get_u8()?, data.try_get_u32()?);
        ensure!(compressed == 0 && length as usize == data.len(), "etcd split or compressed a reply");
        self.answered += 1;
        if self.operation != Operation::Get {
            return Ok(None);
        }
        let value = find_field(data, RANGE_PAIRS).and_then(|pair| find_field(pair, PAIR_VALUE));
        value.context("etcd did not find the key").map(Some)
    }
}

impl Driver for Etcd {
    fn request(&mut self, Request { key, value, .. }: Request, out: &mut Vec<u8>) {
        let stream = 2 * self.sent + 1;
        self.encode_headers();
        put_frame(out, HEADERS, END_HEADERS, stream, &self.scratch);
        self.encode_message(&key_name(key), value);
        put_frame(out, DATA, END_STREAM, stream, &self.scratch);
        self.sent += 1;
    }

    fn receive<'a>(&mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Option<Message<'a>>> {
        let Some((mut head, rest)) = input.split_at_checked(FRAME_HEAD_BYTES) else { return Ok(None) };
        let Some(payload) = rest.get(..head.get_uint(3) as usize) else { return Ok(None) };
        let (kind, flags) = (head.get_u8(), head.get_u8());
        let mut value = None;
        match kind {
            DATA => value = self.receive_data(payload, out)?,
            HEADERS if flags & END_STREAM != 0 => {
                self.ended += 1;
                ensure!(
                    self.ended <= self.answered,
                    "etcd failed a call; raw trailers: {}",
                    payload.escape_ascii()
                );
            }
            SETTINGS if flags & ACK == 0 => {
                self.has_settings = true;
                put_frame(out, SETTINGS, ACK, 0, &[]);
            }
            PING if flags & ACK == 0 => put_frame(out, PING, ACK, 0, payload),
            RST_STREAM | GOAWAY => bail!("etcd broke off: {}", payload.escape_ascii()),
            _ => {}
        }
        Ok(Some(Message { bytes: FRAME_HEAD_BYTES + payload.len(), value }))
    }

    fn is_idle(&self) -> bool {
        self.has_settings && self.ended == self.sent
    }
}

fn put_frame(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    out.put_uint(payload.len() as u64, 3);
    out.put_slice(&[kind, flags]);
    out.put_u32(stream);
    out.put_slice(payload);
}

const VARINT: u64 = 0;
const LENGTH_DELIMITED: u64 = 2;

fn put_field(out: &mut Vec<u8>, number: u8, bytes: &[u8]) {
    out.put_u8(number << 3 | LENGTH_DELIMITED as u8);
    let mut length = bytes.len();
    while length >= 0x80 {
        out.put_u8(length as u8 | 0x80);
        length >>= 7;
    }
    out.put_u8(length as u8);
    out.put_slice(bytes);
}

/// The first length-delimited field of that number in a protobuf message.
fn find_field(mut message: &[u8], number: u8) -> Option<&[u8]> {
    loop {
        let (tag, varint) = (take_varint(&mut message)?, take_varint(&mut message)?);
        match tag & 7 {
            VARINT => {}
            LENGTH_DELIMITED if tag >> 3 == u64::from(number) => return message.get(..varint as usize),
            LENGTH_DELIMITED => message = message.get(varint as usize..)?,
            _ => return None,
        }
    }
}

fn take_varint(input: &mut &[u8]) -> Option<u64> {
    let bytes = input.split_off(..=input.iter().position(|byte| *byte < 0x80)?)?;
    Some(bytes.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}
