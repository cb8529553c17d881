//! One connection: the target's session, and a host that checks what comes back.

use bytes::{Buf, Bytes, BytesMut};
use crc32c::crc32c;
use nvme::auth::{self, Body, Challenge, Message, Parties};
use nvme::command::{Command, Completion, fabrics};
use nvme::tcp::Session;
use nvme::tcp::pdu::{self, Format, Pdu};
use nvme::{QueueId, Status, Target};
use volume::MAX_TRANSFER_BYTES;

use crate::input::pieces;

pub const TRANSACTION: u16 = 1;
/// Lower types have no digests.
const FIRST_DIGESTED_TYPE: u8 = 4;
const HAS_DATA_DIGEST: u8 = 2;

pub struct Link {
    pub queue: QueueId,
    session: Session,
    has_failed: bool,
    /// As asked for by the first PDU.
    format: Option<Format>,
    /// What was sent and is no whole PDU yet.
    unparsed: BytesMut,
    commands: Vec<Command>,
    answered: Vec<u16>,
    challenge: Option<Challenge>,
}

/// Authentication Send or Receive.
pub fn authentication(kind: u8, bytes: usize) -> Command {
    let command = Command::fabrics(kind).with_dword(10, auth::PROTOCOL).with_dword(11, bytes as u32);
    command.with_buffer(bytes, kind == fabrics::AUTHENTICATION_SEND)
}

impl Link {
    pub fn new(queue: QueueId) -> Self {
        let (has_failed, format, unparsed, commands, answered, challenge) = Default::default();
        Self {
            queue,
            session: Session::new(queue),
            has_failed,
            format,
            unparsed,
            commands,
            answered,
            challenge,
        }
    }

    fn format(&self) -> Format {
        self.format.unwrap_or_default()
    }

    /// The PDU that begins with `start`.
    pub fn complete(&self, start: &[u8]) -> Vec<u8> {
        let mut pdu = start.to_vec();
        let Some(&[kind, flags, header_bytes, data_offset, a, b, c, d]) = start.first_chunk() else {
            return pdu;
        };
        pdu.resize((u32::from_le_bytes([a, b, c, d]) as usize).min(MAX_TRANSFER_BYTES + 1024), 0);
        let end = pdu.len();
        let mut digest = |start: usize, end: usize| {
            if kind >= FIRST_DIGESTED_TYPE && start <= end && end + 4 <= pdu.len() {
                let digest = crc32c(&pdu[start..end]);
                pdu[end..end + 4].copy_from_slice(&digest.to_le_bytes());
            }
        };
        if self.format().header_digest {
            digest(0, header_bytes.into());
        }
        if flags & HAS_DATA_DIGEST != 0 {
            digest(data_offset.into(), end.saturating_sub(4));
        }
        pdu
    }

    pub fn proof(&self, parties: &Parties) -> Vec<u8> {
        let Some(challenge) = &self.challenge else { return Vec::new() };
        let body = Body::Reply(parties.prove(TRANSACTION, challenge));
        let message = Message { transaction: TRANSACTION, body }.encode();
        let command = authentication(fabrics::AUTHENTICATION_SEND, message.len());
        pdu::to_bytes(&Pdu::Command(command), &message, self.format())
    }

    pub fn send(&mut self, bytes: &[u8], cuts_bytes: bool, target: &mut Target) {
        self.note_sent(bytes);
        let pieces = if cuts_bytes { pieces(bytes) } else { vec![bytes] };
        if pieces.into_iter().try_for_each(|piece| self.session.receive(piece, target)).is_err() {
            self.has_failed = true;
            target.close(self.queue);
        }
    }

    fn note_sent(&mut self, bytes: &[u8]) {
        self.unparsed.extend_from_slice(bytes);
        while let Ok(Some(parsed)) = pdu::parse(&self.unparsed, self.format()) {
            self.unparsed.advance(parsed.bytes);
            match parsed.pdu {
                Pdu::Initialize(format) => self.format = self.format.or(Some(format)),
                Pdu::Command(command) => self.commands.push(command),
                _ => {}
            }
        }
    }

    pub fn respond(&mut self, completion: Completion, data: Vec<Bytes>) {
        if !self.has_failed {
            self.session.respond(completion, data);
        }
    }

    /// Everything that the target sends must be whole PDUs, which fit the commands that it was sent.
    pub fn receive(&mut self) -> Vec<Option<Status>> {
        let (mut bytes, mut heard) = (Vec::new(), Vec::new());
        self.session.outbox.write_to(&mut bytes).unwrap();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let parsed = pdu::parse(rest, self.format()).expect("a sound PDU").expect("a whole PDU");
            assert!(parsed.is_data_intact);
            let data = &rest.split_off(..parsed.bytes).unwrap()[parsed.data];
            let commands = |id| self.commands.iter().filter(move |command| command.id() == id);
            match parsed.pdu {
                Pdu::Initialized(_) => {}
                Pdu::ControllerTermination(_) => heard.push(None),
                Pdu::Response(Completion { command_id, status, .. }) => {
                    self.answered.push(command_id);
                    let answers = self.answered.iter().filter(|&&id| id == command_id).count();
                    assert!(answers <= commands(command_id).count(), "a response to no command");
                    heard.push(Some(status));
                }
                Pdu::ControllerData(transfer) | Pdu::ReadyToTransfer(transfer) => {
                    let fits = |command: &Command| {
                        command.buffer_bytes() == transfer.bytes as usize
                            && command.sends_data() == data.is_empty()
                    };
                    assert!(commands(transfer.command_id).any(fits), "{transfer:?} fits no command");
                    if let Ok(Message { body: Body::Challenge(challenge), .. }) = Message::parse(data) {
                        self.challenge = Some(challenge);
                    }
                }
                other => panic!("a controller sent {other:?}"),
            }
        }
        heard
    }
}
