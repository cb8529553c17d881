//! What hosts do.

use nvme::auth::{Body, Challenge, Message};
use nvme::command::{Command, Connect, admin, fabrics, feature, io, property};
use nvme::host::{Data, request};
use nvme::tcp::pdu::{self, Format, Pdu, Transfer};
use nvme::{DISCOVERY_NQN, NAMESPACE, log_page};
use volume::BLOCK_BYTES;

use super::bench::{GUARDED, HOST, OPEN, volume};
use super::link::{TRANSACTION, authentication};
use super::{LINKS, step};
use crate::input::join;

const ADMIN: u8 = 0;
const IO: u8 = 1;
/// What a new target calls its first controller.
const CONTROLLER: u16 = 2;

struct Conversation {
    subsystem: String,
    format: Format,
    steps: Vec<Vec<u8>>,
}

impl Conversation {
    /// With an enabled controller.
    fn new(subsystem: String, format: Format) -> Self {
        let mut new = Self { subsystem, format, steps: Vec::new() };
        new.connect(ADMIN);
        let enable = Command::fabrics(fabrics::SET_PROPERTY).with_dword(11, property::CONFIGURATION);
        new.call(ADMIN, (enable.with_dword(12, 1), Data::None));
        new
    }

    fn step(&mut self, kind: u8, link: u8, body: &[u8]) {
        self.steps.push([&[kind * LINKS as u8 + link], body].concat());
    }

    fn send(&mut self, link: u8, pdu: Pdu, data: &[u8]) {
        let mut bytes = pdu::to_bytes(&pdu, data, self.format);
        // The step puts the zeros and the digest back.
        bytes.truncate(bytes.len() - if self.format.data_digest && !data.is_empty() { 4 } else { 0 });
        while bytes.len() > 8 && bytes.pop_if(|byte| *byte == 0).is_some() {}
        self.step(step::SEND, link, &bytes);
    }

    fn call(&mut self, link: u8, (command, data): (Command, Data)) {
        let (command, data) = match data {
            Data::None => (command, Vec::new()),
            Data::Receive(bytes) => (command.with_buffer(bytes, false), Vec::new()),
            Data::Send(data) => (command.with_buffer(data.len(), true), data.into()),
        };
        self.send(link, Pdu::Command(command.with_id(self.steps.len() as u16)), &data);
    }

    fn connect(&mut self, link: u8) {
        self.send(link, Pdu::Initialize(self.format), &[]);
        let connect = Connect {
            queue_number: link.into(),
            queue_entries: 32,
            keep_alive_ms: 5000,
            controller_id: if link == ADMIN { Connect::ANY_CONTROLLER } else { CONTROLLER },
            subsystem: self.subsystem.clone(),
            host: HOST.into(),
        };
        let (command, data) = connect.encode();
        self.call(link, (command, Data::Send(data.into())));
        if self.subsystem == volume(GUARDED).nqn() {
            let offer = Message { transaction: TRANSACTION, body: Body::Negotiate }.encode();
            let receive = || (authentication(fabrics::AUTHENTICATION_RECEIVE, 128), Data::None);
            self.call(
                link,
                (authentication(fabrics::AUTHENTICATION_SEND, offer.len()), Data::Send(offer.into())),
            );
            self.call(link, receive());
            self.step(step::PROVE, link, &[]);
            self.call(link, receive());
        }
    }

    fn admin(&mut self, opcode: u8, selector: u32, value: u32, bytes: usize) {
        let command =
            Command::new(opcode).with_dword(1, NAMESPACE).with_dword(10, selector).with_dword(11, value);
        self.call(ADMIN, (command, Data::Receive(bytes)));
    }

    fn read_log(&mut self, page: u8, bytes: usize) {
        self.admin(admin::GET_LOG_PAGE, u32::from(page) | (bytes as u32 / 4 - 1) << 16, 0, bytes);
    }

    fn finish_io(&mut self) {
        self.step(step::FINISH_IO, 0, &[0]);
    }
}

fn discovery() -> Conversation {
    let mut host = Conversation::new(DISCOVERY_NQN.into(), Format::default());
    host.admin(admin::IDENTIFY, 1, 0, 4096);
    host.read_log(log_page::DISCOVERY, 3072);
    host.admin(admin::SET_FEATURES, feature::EVENTS.into(), u32::MAX, 0);
    host.admin(admin::REQUEST_EVENT, 0, 0, 0);
    host.step(step::DELETE_VOLUME, 0, &[]);
    host.step(step::WAIT, 0, &[200]);
    host
}

fn inspection() -> Conversation {
    let mut host = Conversation::new(volume(OPEN).nqn(), Format::default());
    let status = Command::fabrics(fabrics::GET_PROPERTY).with_dword(11, property::STATUS);
    host.call(ADMIN, (status, Data::None));
    [0, 1, 2, 3, 6].into_iter().for_each(|page| host.admin(admin::IDENTIFY, page, 0, 4096));
    host.step(step::GROW_VOLUMES, 0, &[]);
    (log_page::ERRORS..=log_page::CHANGED_NAMESPACES).for_each(|page| host.read_log(page, 64));
    host.admin(admin::SET_FEATURES, feature::QUEUE_COUNT.into(), 0x3_0003, 0);
    host.admin(admin::GET_FEATURES, feature::KEEP_ALIVE_TIMER.into(), 0, 0);
    host.admin(admin::ABORT, 0, 0, 0);
    host.step(step::WAIT, 0, &[1, 1]);
    host.admin(admin::KEEP_ALIVE, 0, 0, 0);
    host
}

fn transfers(id: u64, format: Format) -> Conversation {
    let mut host = Conversation::new(volume(id).nqn(), format);
    host.connect(IO);
    host.finish_io();
    host.call(IO, request::write(1, vec![0; BLOCK_BYTES]));
    host.call(IO, request::read(0..2));
    host.call(IO, request::write_zeroes(3..200));
    host.call(IO, request::deallocate(&[1..2, 9..90]));
    host.call(IO, (Command::new(io::FLUSH).with_dword(1, NAMESPACE), Data::None));
    let fetched = Command::on_blocks(io::WRITE, 4..6).with_buffer(2 * BLOCK_BYTES, false).with_id(99);
    host.send(IO, Pdu::Command(fetched), &[]);
    for offset in [0, BLOCK_BYTES as u32] {
        let transfer = Transfer { command_id: 99, tag: 99, offset, bytes: BLOCK_BYTES as u32 };
        host.send(IO, Pdu::HostData(transfer), &[0; BLOCK_BYTES]);
    }
    host.finish_io();
    host.step(step::HANG_UP, IO, &[]);
    host
}

/// A host that chooses among paths has to confirm that it writes through this one.
fn takeover() -> Conversation {
    let mut host = Conversation::new(volume(OPEN).nqn(), Format::default());
    host.read_log(log_page::ANA, 52);
    host.admin(admin::SET_FEATURES, feature::EVENTS.into(), u32::MAX, 0);
    host.admin(admin::REQUEST_EVENT, 0, 0, 0);
    host.connect(IO);
    host.call(IO, request::write_zeroes(0..1));
    host.finish_io();
    host.admin(admin::REQUEST_EVENT, 0, 0, 0);
    host.finish_io();
    host
}

pub fn conversations() -> Vec<Vec<u8>> {
    let digests = Format { header_digest: true, data_digest: true, alignment: 3 };
    let [open, guarded] = [OPEN, GUARDED].map(|id| transfers(id, Format::default()));
    let all = [discovery(), inspection(), open, guarded, transfers(OPEN, digests), takeover()];
    all.iter().map(|conversation| join(&conversation.steps)).collect()
}

pub fn greetings() -> Vec<Vec<u8>> {
    let challenge = Body::Challenge(Challenge { sequence: 1, value: [2; 32] });
    let bodies = [Body::Negotiate, challenge, Body::Reply([3; 32]), Body::HostSuccess];
    bodies.map(|body| Message { transaction: TRANSACTION, body }.encode()).into()
}
