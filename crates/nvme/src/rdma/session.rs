//! One queue's connection.
//!
//! Data passes through a few registered buffers. Each is held for one transfer, and not while its command
//! waits for the cluster.

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use foldhash::HashMap;
use verbs::{Connection, Operation, Options, Remote, Request, Work};
use volume::MAX_TRANSFER_BYTES;

use crate::command::{Buffer, COMMAND_BYTES, COMPLETION_BYTES, Command, Completion};
use crate::target::{Intake, QueueId};
use crate::{Status, Target, Transport};

/// They are registered as they are first needed.
const DATA_BUFFERS: usize = 8;

pub(super) struct Session {
    pub connection: Connection,
    queue: QueueId,
    entries: usize,
    /// By id, from their arrival until their responses are posted.
    commands: HashMap<u16, Command>,
    /// What waits for buffers.
    fetches: VecDeque<(Command, Remote)>,
    responses: VecDeque<(Completion, Vec<Bytes>)>,
    completion_buffers: Vec<verbs::Buffer>,
    data_buffers: Vec<verbs::Buffer>,
    registered_data_buffers: usize,
}

impl Session {
    pub fn accept(request: Request, queue: QueueId, entries: usize) -> io::Result<Self> {
        let mut connection = request.open(Options {
            send_depth: (entries + DATA_BUFFERS) as u16,
            receive_depth: entries as u16,
            peer_retries_when_not_ready: true,
        })?;
        let capsule_bytes = COMMAND_BYTES + Transport::Rdma.capsule_data_bytes();
        connection
            .allocate(entries, capsule_bytes)?
            .into_iter()
            .for_each(|buffer| connection.receive(buffer));
        let completion_buffers = connection.allocate(entries, COMPLETION_BYTES)?;
        connection.arm()?;
        connection.accept(&super::acceptance(entries))?;
        Ok(Self {
            connection,
            queue,
            entries,
            commands: HashMap::default(),
            fetches: VecDeque::new(),
            responses: VecDeque::new(),
            completion_buffers,
            data_buffers: Vec::new(),
            registered_data_buffers: 0,
        })
    }

    /// Whether the host has every response so far.
    pub fn is_flushed(&self) -> bool {
        self.responses.is_empty() && self.completion_buffers.len() == self.entries
    }

    pub fn receive(&mut self, target: &mut Target) -> io::Result<()> {
        self.connection.arm()?;
        while let Some(completion) = self.connection.poll()? {
            match completion {
                verbs::Completion::Received { buffer, bytes } => {
                    self.take_capsule(&buffer[..bytes], target)?;
                    self.connection.receive(buffer);
                }
                verbs::Completion::Finished(work) => self.finish(work, target),
            }
        }
        Ok(())
    }

    pub fn respond(&mut self, completion: Completion, data: Vec<Bytes>) {
        self.responses.push_back((completion, data));
    }

    /// Starts what there are buffers for.
    pub fn send(&mut self) -> io::Result<()> {
        while let Some((_, data)) = self.responses.front()
            && !self.completion_buffers.is_empty()
            && (data.is_empty() || self.has_data_buffer()?)
        {
            self.post_response();
        }
        while !self.fetches.is_empty() && self.has_data_buffer()? {
            let (command, remote) = self.fetches.pop_front().expect("it is not empty");
            let buffer = self.data_buffers.pop().expect("there is one");
            self.queue_work(Operation::Read(remote), buffer, command.buffer_bytes(), command.id());
        }
        self.connection.post()
    }

    fn take_capsule(&mut self, capsule: &[u8], target: &mut Target) -> io::Result<()> {
        let (command, carried) =
            capsule.split_first_chunk().ok_or_else(|| io::Error::other("a short capsule"))?;
        let command = Command(*command);
        if self.commands.insert(command.id(), command).is_some() || self.commands.len() > self.entries {
            return Err(io::Error::other("the host reuses a command id, or overruns its queue"));
        }
        let data = match command.buffer() {
            Ok(Some(Buffer::InCapsule { offset })) => command
                .capsule_range(offset, carried.len())
                .map(|range| Bytes::copy_from_slice(&carried[range])),
            Ok(Some(Buffer::Keyed { address, key, .. })) if command.sends_data() => {
                match target.check_fetch(self.queue, &command) {
                    Ok(()) => {
                        self.fetches.push_back((command, Remote { address, key }));
                        return Ok(());
                    }
                    Err(status) => Err(status),
                }
            }
            Ok(Some(Buffer::Keyed { .. }) | None) => Ok(Bytes::new()),
            Ok(Some(Buffer::ByTransport)) => Err(Status::INVALID_DESCRIPTOR_TYPE),
            Err(status) => Err(status),
        };
        target.submit(self.queue, &command, data);
        Ok(())
    }

    fn finish(&mut self, Work { operation, buffer, range, tag, .. }: Work, target: &mut Target) {
        if let (Operation::Read(_), Some(command)) = (operation, self.commands.get(&(tag as u16))) {
            target.submit(self.queue, command, Ok(Bytes::copy_from_slice(&buffer[range])));
        }
        match operation {
            Operation::Read(_) | Operation::Write(_) => self.data_buffers.push(buffer),
            Operation::Send | Operation::SendAndInvalidate(_) => self.completion_buffers.push(buffer),
        }
    }

    fn has_data_buffer(&mut self) -> io::Result<bool> {
        if self.data_buffers.is_empty() && self.registered_data_buffers < DATA_BUFFERS {
            self.data_buffers = self.connection.allocate(1, MAX_TRANSFER_BYTES)?;
            self.registered_data_buffers += 1;
        }
        Ok(!self.data_buffers.is_empty())
    }

    /// Takes the first response, for which there must be buffers.
    fn post_response(&mut self) {
        let (completion, data) = self.responses.pop_front().expect("it is not empty");
        let (id, mut operation) = (completion.command_id, Operation::Send);
        if let Some(Ok(Some(Buffer::Keyed { address, key, invalidate }))) =
            self.commands.remove(&id).map(|command| command.buffer())
        {
            if !data.is_empty() {
                let mut buffer = self.data_buffers.pop().expect("there is one");
                let mut bytes = 0;
                for part in &data {
                    buffer[bytes..][..part.len()].copy_from_slice(part);
                    bytes += part.len();
                }
                self.queue_work(Operation::Write(Remote { address, key }), buffer, bytes, id);
            }
            if invalidate {
                operation = Operation::SendAndInvalidate(key);
            }
        }
        let mut buffer = self.completion_buffers.pop().expect("there is one");
        buffer.copy_from_slice(&completion.encode());
        self.queue_work(operation, buffer, COMPLETION_BYTES, id);
    }

    fn queue_work(&mut self, operation: Operation, buffer: verbs::Buffer, bytes: usize, command_id: u16) {
        // A send follows each write, and its completion speaks for both.
        let is_signalled = !matches!(operation, Operation::Write(_));
        self.connection.queue(Work {
            operation,
            buffer,
            range: 0..bytes,
            is_signalled,
            tag: command_id.into(),
        });
    }
}
