//! A small, blocking NVMe/TCP host, for tests and benchmarks.
//!
//! It does nothing unless it is called, and so sends no keep-alives.

mod queue;

use std::io::{Error, Result};
use std::net::SocketAddr;
use std::ops::Range;

use bytes::Bytes;
use volume::{BLOCK_BYTES, Secret};

pub use self::queue::{Data, Queue, Response};
use crate::auth::{self, Body, Message, Parties};
use crate::command::{Command, Connect, admin, encode_range, fabrics, feature, io, property};
use crate::fields::Fields;
use crate::pages::identify;
use crate::tcp::pdu::Format;
use crate::{AnaState, NAMESPACE, QUEUE_ENTRIES, log_page};

const AUTHENTICATION_BYTES: usize = 4096;

/// Who connects, and to what.
#[derive(Clone, Debug)]
pub struct Host {
    pub name: String,
    pub subsystem: String,
    pub secret: Option<Secret>,
    pub format: Format,
    /// 0 asks for no timer.
    pub keep_alive_ms: u32,
}

/// An enabled controller. Dropping it ends its I/O queues too.
pub struct Controller {
    host: Host,
    address: SocketAddr,
    pub id: u16,
    pub admin: Queue,
    io_queues: u16,
}

impl Host {
    pub fn new(name: &str, subsystem: &str, secret: Option<Secret>) -> Self {
        Self {
            name: name.into(),
            subsystem: subsystem.into(),
            secret,
            format: Format::default(),
            keep_alive_ms: 0,
        }
    }

    pub fn attach(&self, address: SocketAddr) -> Result<Controller> {
        let (mut admin, id) = self.open_queue(address, Connect::ANY_CONTROLLER, 0)?;
        let enable =
            Command::fabrics(fabrics::SET_PROPERTY).with_dword(11, property::CONFIGURATION).with_dword(12, 1);
        admin.call(enable, Data::None)?.success()?;
        Ok(Controller { host: self.clone(), address, id, admin, io_queues: 0 })
    }

    /// Sends Connect, and goes no further.
    pub fn connect(
        &self,
        address: SocketAddr,
        controller_id: u16,
        queue_number: u16,
    ) -> Result<(Queue, Response)> {
        let connect = Connect {
            queue_number,
            queue_entries: QUEUE_ENTRIES,
            keep_alive_ms: self.keep_alive_ms,
            controller_id,
            subsystem: self.subsystem.clone(),
            host: self.name.clone(),
        };
        let (mut queue, (command, data)) = (Queue::open(address, self.format)?, connect.encode());
        let response = queue.call(command, Data::Send(data.into()))?;
        Ok((queue, response))
    }

    /// Also returns the controller's id.
    fn open_queue(&self, address: SocketAddr, controller_id: u16, number: u16) -> Result<(Queue, u16)> {
        let (mut queue, response) = self.connect(address, controller_id, number)?;
        let result = response.success()?.result;
        if result & Connect::MUST_AUTHENTICATE != 0 {
            self.authenticate(&mut queue)?;
        }
        Ok((queue, result as u16))
    }

    fn authenticate(&self, queue: &mut Queue) -> Result<()> {
        const TRANSACTION: u16 = 1;
        let secret = self.secret.as_ref().ok_or_else(|| Error::other("the volume needs a secret"))?;
        let command =
            |kind, bytes| Command::fabrics(kind).with_dword(10, auth::PROTOCOL).with_dword(11, bytes as u32);
        let mut exchange = |body| {
            let message = Message { transaction: TRANSACTION, body }.encode();
            queue
                .call(command(fabrics::AUTHENTICATION_SEND, message.len()), Data::Send(message.into()))?
                .success()?;
            let receive = command(fabrics::AUTHENTICATION_RECEIVE, AUTHENTICATION_BYTES);
            let answer = queue.call(receive, Data::Receive(AUTHENTICATION_BYTES))?.success()?.data;
            Message::parse(&answer).map(|answer| answer.body).map_err(|_| Error::other("a malformed answer"))
        };
        let mut answer = exchange(Body::Negotiate)?;
        if let Body::Challenge(challenge) = answer {
            let parties = Parties { secret, host: &self.name, subsystem: &self.subsystem };
            answer = exchange(Body::Reply(parties.prove(TRANSACTION, &challenge)))?;
        }
        match answer {
            Body::ControllerSuccess => Ok(()),
            other => Err(Error::other(format!("authentication failed: {other:?}"))),
        }
    }
}

impl Controller {
    pub fn io_queue(&mut self) -> Result<Queue> {
        self.io_queues += 1;
        Ok(self.host.open_queue(self.address, self.id, self.io_queues)?.0)
    }

    pub fn volume_blocks(&mut self) -> Result<u64> {
        let command = Command::new(admin::IDENTIFY).with_dword(1, NAMESPACE);
        Ok(self.admin.call(command, Data::Receive(identify::BYTES))?.success()?.data.u64_at(0))
    }

    pub fn read_log(&mut self, page: u8, offset: u32, bytes: usize) -> Result<Bytes> {
        let selector = u32::from(page) | (bytes as u32 / 4 - 1) << 16;
        let command = Command::new(admin::GET_LOG_PAGE).with_dword(10, selector).with_dword(12, offset);
        Ok(self.admin.call(command, Data::Receive(bytes))?.success()?.data)
    }

    /// Having asked, the host counts as one that chooses among paths.
    pub fn ana_state(&mut self) -> Result<AnaState> {
        let state = self.read_log(log_page::ANA, 0, 52)?[32];
        let known = [AnaState::Optimized, AnaState::NonOptimized, AnaState::Inaccessible];
        known
            .into_iter()
            .find(|&known| known as u8 == state)
            .ok_or_else(|| Error::other("an unknown ANA state"))
    }

    /// Enables all events, and sends the request for one.
    pub fn request_event(&mut self) -> Result<()> {
        let enable =
            Command::new(admin::SET_FEATURES).with_dword(10, feature::EVENTS.into()).with_dword(11, u32::MAX);
        self.admin.call(enable, Data::None)?.success()?;
        self.admin.submit(Command::new(admin::REQUEST_EVENT), Data::None);
        self.admin.flush()
    }

    /// Waits for the event that was requested, and returns the log page that it names.
    pub fn await_event(&mut self) -> Result<u8> {
        Ok((self.admin.next_response()?.success()?.result >> 16) as u8)
    }
}

/// Commands for [`Queue::submit`] and [`Queue::call`].
pub mod request {
    use super::*;

    pub fn read(blocks: Range<u64>) -> (Command, Data) {
        (Command::on_blocks(io::READ, blocks.clone()), Data::Receive(blocks.count() * BLOCK_BYTES))
    }

    pub fn write(first_block: u64, data: impl Into<Bytes>) -> (Command, Data) {
        let data = data.into();
        (
            Command::on_blocks(io::WRITE, first_block..first_block + (data.len() / BLOCK_BYTES) as u64),
            Data::Send(data),
        )
    }

    pub fn write_zeroes(blocks: Range<u64>) -> (Command, Data) {
        (Command::on_blocks(io::WRITE_ZEROES, blocks), Data::None)
    }

    pub fn deallocate(ranges: &[Range<u64>]) -> (Command, Data) {
        let command = Command::new(io::DATASET_MANAGEMENT).with_dword(1, NAMESPACE);
        let command = command.with_dword(10, ranges.len() as u32 - 1).with_dword(11, io::DEALLOCATE);
        (command, Data::Send(ranges.iter().flat_map(encode_range).collect()))
    }
}
