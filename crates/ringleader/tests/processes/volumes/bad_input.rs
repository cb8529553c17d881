//! Each case gets the status that the specification names, or loses its connection. Another host carries on.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use nvme::command::{Connect, Parameter, admin, fabrics, io};
use nvme::tcp::pdu::{self, Fatal, Format, Pdu, Transfer};
use volume::Secret;

use super::*;

const DIGESTS: Format = Format { header_digest: true, data_digest: true, alignment: 0 };

/// Runs `cases` while a bystander has the volume attached, and checks that they change nothing for it.
fn beside_a_bystander(cases: impl FnOnce(&Host, &Node, &Controller) -> Result<()>) -> Result<()> {
    let mut cluster = one_target()?;
    let (volume, data) = (cluster.create_volume("disk", "1MiB")?, random_blocks(1, 256));
    let mut bystander = Disk::attach(&volume.host("bystander"), &cluster.nodes[0])?;
    bystander.write(0, &data)?;
    cases(&volume.host("culprit"), &cluster.nodes[0], &bystander.controller)?;
    bystander.check(0, &data)?;
    bystander.write(0, &random_blocks(2, 1))
}

#[test]
fn a_bad_command_gets_its_status() -> Result<()> {
    beside_a_bystander(|host, node, _| {
        let mut disk = Disk::attach(host, node)?;
        let block = || random_blocks(3, 1);
        let (read, write) = (Command::on_blocks(io::READ, 0..1), Command::on_blocks(io::WRITE, 0..2));
        for (index, (request, status)) in [
            (request::read(255..257), Status::BLOCK_OUT_OF_RANGE),
            (request::write(256, block()), Status::BLOCK_OUT_OF_RANGE),
            ((read.with(40, [0xff; 8]), Data::Receive(BLOCK_BYTES)), Status::BLOCK_OUT_OF_RANGE),
            (request::write_zeroes(0..257), Status::BLOCK_OUT_OF_RANGE),
            (request::deallocate(&[0..5, 250..260]), Status::BLOCK_OUT_OF_RANGE),
            ((Command::new(0x7e), Data::None), Status::INVALID_OPCODE),
            ((read.with_dword(1, 2), Data::Receive(BLOCK_BYTES)), Status::INVALID_NAMESPACE),
            ((write, Data::Send(block().into())), Status::INVALID_DATA_LENGTH),
            ((read, Data::None), Status::INVALID_DATA_LENGTH),
            (request::read(0..33), Status::INVALID_FIELD),
            (request::write(0, random_blocks(3, 33)), Status::INVALID_FIELD),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(disk.status_of(request)?, status, "case {index}");
        }
        disk.controller.request_event()?;
        for (command, data, status) in [
            (Command::new(0xc1), Data::None, Status::INVALID_OPCODE),
            (Command::new(admin::IDENTIFY).with_dword(10, 0x77), Data::Receive(4096), Status::INVALID_FIELD),
            (
                Command::new(admin::GET_LOG_PAGE).with_dword(10, 0x55),
                Data::Receive(4),
                Status::INVALID_LOG_PAGE,
            ),
            (Command::new(admin::REQUEST_EVENT), Data::None, Status::TOO_MANY_EVENT_REQUESTS),
        ] {
            assert_eq!(disk.controller.admin.call(command, data)?.status, status);
        }
        Ok(())
    })
}

#[test]
fn nothing_works_before_authentication() -> Result<()> {
    beside_a_bystander(|host, node, bystander| {
        let address = node.ports.nvme();
        let identify = Command::new(admin::IDENTIFY).with_dword(10, 1);
        let mut unconnected = Queue::open(address, Format::default())?;
        assert_eq!(unconnected.call(identify, Data::Receive(4096))?.status, Status::SEQUENCE_ERROR);

        let (mut admin, connected) = host.connect(address, Connect::ANY_CONTROLLER, 0)?;
        assert_ne!(connected.result & Connect::MUST_AUTHENTICATE, 0);
        assert_eq!(admin.call(identify, Data::Receive(4096))?.status, Status::AUTHENTICATION_REQUIRED);
        assert_eq!(
            admin.call(Command::fabrics(fabrics::SET_PROPERTY), Data::None)?.status,
            Status::AUTHENTICATION_REQUIRED
        );

        // A host's name and its controller's id are no secrets.
        let (mut queue, _) =
            Host { name: "bystander".into(), ..host.clone() }.connect(address, bystander.id, 2)?;
        for (command, data) in
            [request::read(0..1), request::write(0, zeros(1)), request::write(0, zeros(32))]
        {
            assert_eq!(queue.call(command, data)?.status, Status::AUTHENTICATION_REQUIRED);
        }

        let refusal = Host { secret: Some(Secret([1; 32])), ..host.clone() }.attach(address).err();
        assert!(refusal.is_some_and(|error| error.to_string().contains("ControllerFailure(Cause(1))")));
        let (_, unknown) = Host { subsystem: "nqn.other".into(), ..host.clone() }.connect(
            address,
            Connect::ANY_CONTROLLER,
            0,
        )?;
        assert_eq!(
            (unknown.status, unknown.result),
            (Status::INVALID_CONNECT_PARAMETER, Parameter::SUBSYSTEM.0)
        );
        Ok(())
    })
}

#[test]
fn strangers_cannot_use_up_the_controller_ids() -> Result<()> {
    beside_a_bystander(|host, node, _| {
        let connect = |_| host.connect(node.ports.nvme(), Connect::ANY_CONTROLLER, 0);
        let _strangers = (0..300).map(connect).collect::<Result<Vec<_>, _>>()?;
        Disk::attach(host, node).map(drop)
    })
}

#[test]
fn a_bad_data_digest_fails_its_command_and_a_bad_pdu_ends_its_connection() -> Result<()> {
    beside_a_bystander(|host, node, _| {
        let host = Host { format: DIGESTS, ..host.clone() };
        let write = Command::on_blocks(io::WRITE, 0..1).with_buffer(BLOCK_BYTES, true);
        let good = pdu::to_bytes(&Pdu::Command(write), &random_blocks(3, 1), DIGESTS);
        let flipped = |at: usize| [&good[..at], &[!good[at]], &good[at + 1..]].concat();
        let mut disk = Disk::attach(&host, node)?;
        disk.queue.send_raw(&flipped(100))?;
        assert_eq!(disk.queue.next_response()?.status, Status::TRANSIENT_TRANSPORT_ERROR);
        disk.queue.run(request::read(0..1))?;

        let asked = pdu::to_bytes(&Pdu::Command(write.with_buffer(BLOCK_BYTES, false)), &[], DIGESTS);
        let data = |offset| {
            pdu::to_bytes(
                &Pdu::HostData(Transfer { command_id: 0, tag: 0, offset, bytes: 8 }),
                &[0; 8],
                DIGESTS,
            )
        };
        for (bytes, expected) in [
            (flipped(20), Fatal::HEADER_DIGEST),
            (flipped(0), Fatal::invalid_field(0)),
            (flipped(2), Fatal::invalid_field(2)),
            (pdu::to_bytes(&Pdu::Command(write), &zeros(17), DIGESTS)[..76].to_vec(), Fatal::TOO_LARGE),
            (pdu::to_bytes(&Pdu::Initialize(DIGESTS), &[], DIGESTS), Fatal::OUT_OF_SEQUENCE),
            (data(0), Fatal::invalid_field(10)),
            ([asked, data(4090)].concat(), Fatal::OUT_OF_RANGE),
        ] {
            let mut disk = Disk::attach(&host, node)?;
            disk.queue.send_raw(&bytes)?;
            let last = std::iter::from_fn(|| disk.queue.next_pdu().ok()).last();
            assert_eq!(last.map(|(pdu, _)| pdu), Some(Pdu::ControllerTermination(expected)));
        }
        Ok(())
    })
}

#[test]
fn noise_and_scrambled_commands_stop_no_node() -> Result<()> {
    fn send_noise(address: SocketAddr, seed: u64) -> std::io::Result<usize> {
        let mut socket = TcpStream::connect(address)?;
        socket.write_all(&random_bytes(seed, 200))?;
        socket.shutdown(std::net::Shutdown::Write)?;
        socket.read_to_end(&mut Vec::new())
    }
    let mut cluster = one_target()?;
    let host = cluster.create_volume("disk", "1MiB")?.host("a");
    let (node, mut rng) = (&cluster.nodes[0], fastrand::Rng::with_seed(1));
    for seed in 0..50 {
        send_noise(node.ports.nvme(), seed)?;
    }
    let mut disk = Disk::attach(&host, node)?;
    let opcodes = [0, 1, 2, 6, 8, 9, 10, 0x18, fabrics::OPCODE];
    for _ in 0..4000 {
        let mut command = Command::new(opcodes[rng.usize(..opcodes.len())]).with_dword(1, rng.u32(..7));
        for index in 10..14 {
            command = command.with_dword(index, [0, 0, rng.u32(..20), rng.u32(..), u32::MAX][rng.usize(..5)]);
        }
        let bytes = [0, 4, 16, 1024, 4096][rng.usize(..5)];
        let data = if command.with_buffer(1, true).sends_data() {
            Data::Send(random_bytes(1, bytes).into())
        } else {
            Data::Receive(bytes)
        };
        // Disabling the controller and a keep-alive timer would rightly end the queues.
        let is_harmless = command.dword(11) != 0x14 && command.dword(10) as u8 != 0x0f;
        let queue = if is_harmless && rng.bool() { &mut disk.controller.admin } else { &mut disk.queue };
        queue.call(command, data)?;
    }
    disk.write(0, &random_blocks(1, 1))
}
