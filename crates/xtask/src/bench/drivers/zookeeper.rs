//! ZooKeeper's client protocol: length-prefixed records of big-endian fields.

use anyhow::{Result, ensure};
use bytes::{Buf, BufMut};

use super::{Driver, Message, Operation, Request};
use crate::bench::load::key_name;

const CREATE: i32 = 1;
const GET_DATA: i32 = 4;
const SET_DATA: i32 = 5;
const SYNC: i32 = 9;
const ALL_PERMISSIONS: i32 = 31;
const ANY_VERSION: i32 = -1;
const SESSION_TIMEOUT_MS: i32 = 30_000;

pub struct ZooKeeper {
    operation: Operation,
    has_session: bool,
    last_sent: i32,
    last_answered: i32,
    /// The request before the latest batch of reads.
    last_sync: i32,
}

impl ZooKeeper {
    pub fn new(operation: Operation, out: &mut Vec<u8>) -> Self {
        put_record(out, |out| {
            out.put_i32(0); // protocol version
            out.put_i64(0); // last transaction seen
            out.put_i32(SESSION_TIMEOUT_MS);
            out.put_i64(0); // no session yet
            put_buffer(out, &[0; 16]); // its password
            out.put_u8(0); // not read-only
        });
        Self { operation, has_session: false, last_sent: 0, last_answered: 0, last_sync: 0 }
    }
}

impl Driver for ZooKeeper {
    fn request(&mut self, Request { key, value, .. }: Request, out: &mut Vec<u8>) {
        // One sync serves a whole batch, because a session's requests run in order.
        if self.operation == Operation::Get && self.is_idle() {
            self.last_sent += 1;
            self.last_sync = self.last_sent;
            put_record(out, |out| {
                out.put_i32(self.last_sync);
                out.put_i32(SYNC);
                put_buffer(out, b"/");
            });
        }
        self.last_sent += 1;
        let put_head = |out: &mut Vec<u8>, opcode| {
            out.put_i32(self.last_sent);
            out.put_i32(opcode);
            put_record(out, |path| path.extend(b"/".iter().chain(&key_name(key))));
        };
        put_record(out, |out| match self.operation {
            Operation::Commands { .. } => unreachable!("only RESP drivers get commands"),
            Operation::Get => {
                put_head(out, GET_DATA);
                out.put_u8(0); // no watch
            }
            Operation::Update => {
                put_head(out, SET_DATA);
                put_buffer(out, value);
                out.put_i32(ANY_VERSION);
            }
            Operation::Insert => {
                put_head(out, CREATE);
                put_buffer(out, value);
                out.put_i32(1); // one access rule
                out.put_i32(ALL_PERMISSIONS);
                put_buffer(out, b"world");
                put_buffer(out, b"anyone");
                out.put_i32(0); // a persistent node
            }
        });
    }

    fn receive<'a>(&mut self, input: &'a [u8], _out: &mut Vec<u8>) -> Result<Option<Message<'a>>> {
        let Some(mut record) = take_buffer(input) else { return Ok(None) };
        let bytes = 4 + record.len();
        if !self.has_session {
            let (_version, timeout_ms) = (record.try_get_i32()?, record.try_get_i32()?);
            ensure!(timeout_ms > 0, "ZooKeeper refused the session");
            self.has_session = true;
            return Ok(Some(Message { bytes, value: None }));
        }
        let (request, _transaction, error) =
            (record.try_get_i32()?, record.try_get_i64()?, record.try_get_i32()?);
        self.last_answered += 1;
        ensure!(error == 0, "ZooKeeper answered with error {error}");
        ensure!(request == self.last_answered, "ZooKeeper answered out of order");
        let is_read = self.operation == Operation::Get && request != self.last_sync;
        let value = is_read.then(|| take_buffer(record).unwrap_or_default());
        Ok(Some(Message { bytes, value }))
    }

    fn is_idle(&self) -> bool {
        self.has_session && self.last_answered == self.last_sent
    }
}

/// Writes what `fill` adds, after its length.
fn put_record(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    out.put_u32(0);
    let start = out.len();
    fill(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

fn put_buffer(out: &mut Vec<u8>, bytes: &[u8]) {
    put_record(out, |out| out.put_slice(bytes));
}

fn take_buffer(mut input: &[u8]) -> Option<&[u8]> {
    let length = input.try_get_u32().ok()?;
    input.get(..length as usize)
}
