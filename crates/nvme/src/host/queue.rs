//! The host's end of one connection.

use std::collections::VecDeque;
use std::io::{Error, ErrorKind, Read, Result, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;

use crate::command::Command;
use crate::tcp::Outbox;
use crate::tcp::pdu::{self, Format, Pdu};
use crate::{Status, Transport};

const PATIENCE: Duration = Duration::from_secs(60);
const READ_BYTES: usize = 256 << 10;

/// What goes with a command.
pub enum Data {
    None,
    /// In the capsule if it fits, and otherwise when the controller asks for it.
    Send(Bytes),
    Receive(usize),
}

#[derive(Debug)]
pub struct Response {
    pub command_id: u16,
    pub status: Status,
    pub result: u64,
    pub data: Bytes,
}

impl Response {
    pub fn success(self) -> Result<Self> {
        if self.status == Status::SUCCESS {
            Ok(self)
        } else {
            Err(Error::other(format!("{:?}", self.status)))
        }
    }
}

pub struct Queue {
    socket: TcpStream,
    format: Format,
    scratch: Box<[u8]>,
    input: BytesMut,
    outbox: Outbox,
    last_id: u16,
    /// The data that each command has yet to send, or has received.
    transfers: HashMap<u16, Bytes>,
    /// Those that came while another was waited for.
    responses: VecDeque<Response>,
}

impl Queue {
    pub fn open(address: SocketAddr, format: Format) -> Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let mut queue = Self {
            socket,
            format: Format { alignment: 0, ..format },
            scratch: vec![0; READ_BYTES].into(),
            input: BytesMut::new(),
            outbox: Outbox::default(),
            last_id: 0,
            transfers: HashMap::default(),
            responses: VecDeque::new(),
        };
        queue.outbox.push(&Pdu::Initialize(format), [], format);
        match queue.next_pdu()? {
            (Pdu::Initialized(agreed), _) if agreed == queue.format => Ok(queue),
            (other, _) => Err(unexpected(other)),
        }
    }

    /// Returns the command's id. It leaves at the next flush, or when the queue waits for the controller.
    pub fn submit(&mut self, command: Command, data: Data) -> u16 {
        self.last_id = self.last_id.wrapping_add(1);
        let (bytes, carried) = match data {
            Data::None => (0, Bytes::new()),
            Data::Receive(bytes) => (bytes, Bytes::new()),
            Data::Send(data) if data.len() <= Transport::Tcp.capsule_data_bytes() => (data.len(), data),
            Data::Send(data) => (self.transfers.entry(self.last_id).or_insert(data).len(), Bytes::new()),
        };
        let command = command.with_id(self.last_id).with_buffer(bytes, !carried.is_empty());
        self.outbox.push(&Pdu::Command(command), [carried], self.format);
        self.last_id
    }

    pub fn flush(&mut self) -> Result<()> {
        self.outbox.write_to(&mut self.socket)
    }

    pub fn call(&mut self, command: Command, data: Data) -> Result<Response> {
        let id = self.submit(command, data);
        loop {
            match self.receive_response()? {
                response if response.command_id == id => return Ok(response),
                other => self.responses.push_back(other),
            }
        }
    }

    /// Calls one of [`super::request`], and returns its data if it succeeds.
    pub fn run(&mut self, (command, data): (Command, Data)) -> Result<Bytes> {
        Ok(self.call(command, data)?.success()?.data)
    }

    pub fn next_response(&mut self) -> Result<Response> {
        self.responses.pop_front().map_or_else(|| self.receive_response(), Ok)
    }

    /// Sends bytes as they are, after what was submitted.
    pub fn send_raw(&mut self, bytes: &[u8]) -> Result<()> {
        self.flush()?;
        self.socket.write_all(bytes)
    }

    pub fn next_pdu(&mut self) -> Result<(Pdu, Bytes)> {
        loop {
            match pdu::parse(&self.input, self.format).map_err(unexpected)? {
                Some(parsed) if parsed.is_data_intact => {
                    return Ok((parsed.pdu, self.input.split_to(parsed.bytes).freeze().slice(parsed.data)));
                }
                Some(_) => return Err(Error::other("a wrong data digest")),
                None => self.flush()?,
            }
            match self.socket.read(&mut self.scratch)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                bytes => self.input.extend_from_slice(&self.scratch[..bytes]),
            }
        }
    }

    fn receive_response(&mut self) -> Result<Response> {
        loop {
            match self.next_pdu()? {
                (Pdu::Response(done), _) => {
                    let data = self.transfers.remove(&done.command_id).unwrap_or_default();
                    return Ok(Response {
                        command_id: done.command_id,
                        status: done.status,
                        result: done.result,
                        data,
                    });
                }
                (Pdu::ControllerData(transfer), data) if transfer.offset == 0 => {
                    self.transfers.insert(transfer.command_id, data);
                }
                (Pdu::ReadyToTransfer(transfer), _) if transfer.offset == 0 => {
                    let data =
                        self.transfers.remove(&transfer.command_id).ok_or_else(|| unexpected(transfer))?;
                    self.outbox.push(&Pdu::HostData(transfer), [data], self.format);
                }
                (other, _) => return Err(unexpected(other)),
            }
        }
    }
}

fn unexpected(what: impl std::fmt::Debug) -> Error {
    Error::other(format!("unexpected {what:?}"))
}
