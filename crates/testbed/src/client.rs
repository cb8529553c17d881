//! A small blocking RESP client.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, bail, ensure};
use resp::Value;

use crate::PATIENCE;

/// An error reply is a [`Value::Error`]. `Err` means that the connection failed.
pub struct Client {
    stream: TcpStream,
    input: Vec<u8>,
}

impl Client {
    pub fn connect(addr: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(addr).with_context(|| format!("cannot connect to {addr}"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { stream, input: Vec::new() })
    }

    pub fn call(&mut self, arguments: &[impl AsRef<[u8]>]) -> Result<Value> {
        self.send(arguments)?;
        self.receive()
    }

    /// Sends without waiting, for a pipeline.
    pub fn send(&mut self, arguments: &[impl AsRef<[u8]>]) -> Result<()> {
        let arguments: Vec<_> = arguments.iter().map(AsRef::as_ref).collect();
        self.send_raw(&resp::encode_request(&arguments))
    }

    pub fn send_raw(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.stream.write_all(bytes)?)
    }

    pub fn receive(&mut self) -> Result<Value> {
        let mut chunk = [0; 16 << 10];
        loop {
            if let Some((value, bytes)) = resp::parse_reply(&self.input)? {
                self.input.drain(..bytes);
                return Ok(value);
            }
            let bytes = self.stream.read(&mut chunk).context("no reply")?;
            ensure!(bytes > 0, "the server closed the connection");
            self.input.extend_from_slice(&chunk[..bytes]);
        }
    }

    /// Fails on any reply but OK.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        self.run(&["SET", key, value])
    }

    /// Returns once the node's own copy has all that was acknowledged before.
    pub fn sync(&mut self) -> Result<()> {
        self.run(&["RL.SYNC"])
    }

    /// Fails on any reply but OK.
    pub fn run(&mut self, arguments: &[&str]) -> Result<()> {
        match self.call(arguments)? {
            Value::Simple(reply) if reply == "OK" => Ok(()),
            other => bail!("{:.100} got {other:?}", arguments.join(" ")),
        }
    }

    /// Fails on any reply but text or nil.
    pub fn get(&mut self, key: &str) -> Result<Option<String>> {
        match self.call(&["GET", key])? {
            Value::Bulk(value) => Ok(Some(String::from_utf8(value.into())?)),
            Value::Null => Ok(None),
            other => bail!("GET {key} got {other:?}"),
        }
    }
}
