//! Ringleader's `GET` and `PUT` of `/api/v1/keys/KEY`, over HTTP/1.1.

use std::io::Write;

use anyhow::{Result, ensure};

use super::{Driver, Message, Operation, Request};
use crate::bench::load::key_name;

pub struct Http {
    operation: Operation,
    responses_due: usize,
}

impl Http {
    pub fn new(operation: Operation) -> Self {
        Self { operation, responses_due: 0 }
    }
}

impl Driver for Http {
    fn request(&mut self, Request { key, value, .. }: Request, out: &mut Vec<u8>) {
        out.extend(if self.operation.is_write() { b"PUT" } else { b"GET" });
        out.extend(b" /api/v1/keys/");
        out.extend(key_name(key));
        write!(out, " HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", value.len())
            .expect("memory takes any write");
        out.extend(value);
        self.responses_due += 1;
    }

    fn receive<'a>(&mut self, input: &'a [u8], _out: &mut Vec<u8>) -> Result<Option<Message<'a>>> {
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let mut response = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(head_bytes) = response.parse(input)? else { return Ok(None) };
        ensure!(matches!(response.code, Some(200 | 204)), "unexpected response: {}", input.escape_ascii());
        let length = response.headers.iter().find(|header| header.name == "content-length");
        let body_bytes = length.map_or(Ok("0"), |header| str::from_utf8(header.value))?.parse::<usize>()?;
        let Some(body) = input[head_bytes..].get(..body_bytes) else { return Ok(None) };
        self.responses_due -= 1;
        Ok(Some(Message {
            bytes: head_bytes + body_bytes,
            value: (!self.operation.is_write()).then_some(body),
        }))
    }

    fn is_idle(&self) -> bool {
        self.responses_due == 0
    }
}
