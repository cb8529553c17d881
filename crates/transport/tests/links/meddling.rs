//! Two nodes with a relay between them, which changes the invitation to RDMA on its way.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Sender};
use std::thread;

use ringleader_transport::Transport::{Rdma, Tcp};
use serde::{Deserialize, Serialize};
use verbs::{Completion, Connection, Event, Listener, Operation, Options, Route, Work};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Node, PATIENCE, check_carries, check_fails, pair, rdma_settings, until};

const PREAMBLE_BYTES: u64 = 17;
const FULL_SEND_BYTES: usize = 32 << 10;
const MAX_RELAYED_CONNECTIONS: usize = 16;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Invitation {
    address: SocketAddr,
    call: [u8; 16],
    answer: [u8; 16],
}

/// Takes an invitation, and where to send its replacement.
type Meddler = Sender<(Invitation, Sender<Invitation>)>;

fn relay_frames(from: &mut TcpStream, to: &mut TcpStream, meddler: &Meddler) -> io::Result<()> {
    io::copy(&mut Read::take(&mut *from, PREAMBLE_BYTES), to)?;
    loop {
        let mut header = [0; 12];
        from.read_exact(&mut header)?;
        let mut payload = vec![0; u32::from_le_bytes(*header.first_chunk().unwrap()) as usize];
        from.read_exact(&mut payload)?;
        let (reply, replies) = mpsc::channel();
        if let Ok(Ok(invitation)) = postcard::from_bytes::<Result<Invitation, String>>(&payload)
            && meddler.send((invitation, reply)).is_ok()
            && let Ok(changed) = replies.recv()
        {
            payload = postcard::to_stdvec(&Ok::<_, String>(changed)).unwrap();
        }
        let (length, checksum) = ((payload.len() as u32).to_le_bytes(), xxh3_64(&payload).to_le_bytes());
        to.write_all(&[&length[..], &checksum[..], &payload[..]].concat())?;
    }
}

/// Returns the address that leads to `inviter`.
fn start_relay(inviter: String, meddler: Meddler) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || -> io::Result<()> {
        for caller in listener.incoming().take(MAX_RELAYED_CONNECTIONS) {
            let (mut caller, mut inviter, meddler) =
                (caller?, TcpStream::connect(&inviter)?, meddler.clone());
            let (mut from, mut to) = (caller.try_clone()?, inviter.try_clone()?);
            thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            thread::spawn(move || {
                (relay_frames(&mut inviter, &mut caller, &meddler), caller.shutdown(Shutdown::Both))
            });
        }
        Ok(())
    });
    address
}

/// Changes the first invitation, and returns it as it was.
fn meddled_pair(change: impl FnOnce(&mut Invitation)) -> ([Node; 2], Invitation) {
    let (meddler, invitations) = mpsc::channel();
    let nodes = pair(Rdma, |settings| {
        let inviter = std::mem::take(&mut settings.seeds).remove(0);
        if settings.id == 1 {
            settings.seeds.push(start_relay(inviter, meddler.clone()));
        }
    });
    let (original, reply) = invitations.recv_timeout(PATIENCE).unwrap();
    let mut changed = original;
    change(&mut changed);
    reply.send(changed).unwrap();
    (nodes, original)
}

/// Each node's RDMA connection ends at the test, which knows the secrets.
fn intercepted_pair() -> ([Node; 2], [Connection; 2]) {
    let options = Options { send_depth: 4, receive_depth: 4, peer_retries_when_not_ready: false };
    let with_buffers = |mut connection: Connection| {
        let buffers = connection.allocate(4, FULL_SEND_BYTES).unwrap();
        buffers.into_iter().for_each(|buffer| connection.receive(buffer));
        connection
    };
    let mut listener = Listener::bind(SocketAddr::new(rdma_settings().address.unwrap(), 0), None).unwrap();
    let (nodes, invitation) = meddled_pair(|invitation| invitation.address = listener.local_address());
    let mut route = Route::resolve(None, invitation.address, None).unwrap();
    until(|| route.advance().unwrap().then_some(()));
    let mut to_inviter = with_buffers(route.open(options).unwrap());
    to_inviter.connect(&invitation.call).unwrap();
    let mut to_caller = with_buffers(until(|| listener.next_request().unwrap()).open(options).unwrap());
    to_caller.accept(&invitation.answer).unwrap();
    let mut connections = [to_inviter, to_caller];
    for connection in &mut connections {
        assert!(matches!(until(|| connection.next_event().unwrap()), Event::Established { .. }));
    }
    (nodes, connections)
}

fn send(connection: &mut Connection, bytes: usize) {
    let buffer = connection.allocate(1, bytes).unwrap().remove(0);
    connection.queue(Work {
        operation: Operation::Send,
        buffer,
        range: 0..bytes,
        is_signalled: true,
        tag: 0,
    });
    connection.post().unwrap();
}

#[test]
#[ignore = "needs the lab"]
fn a_wrong_secret_in_either_direction_leaves_the_link_on_tcp() {
    let changes: [fn(&mut Invitation); 2] = [|sent| sent.call[15] ^= 1, |sent| sent.answer[15] ^= 1];
    for change in changes {
        let ([a, b], _) = meddled_pair(change);
        check_carries([&mut a.link(Tcp), &mut b.link(Tcp)], &[1, 70_000]);
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_fabric_that_connects_but_delivers_no_full_send_leaves_the_link_on_tcp() {
    let ([a, b], [_to_inviter, mut to_caller]) = intercepted_pair();
    let trial = until(|| to_caller.poll().unwrap());
    assert!(matches!(trial, Completion::Received { bytes: FULL_SEND_BYTES, .. }));
    check_carries([&mut a.link(Tcp), &mut b.link(Tcp)], &[1, 70_000]);
}

#[test]
#[ignore = "needs the lab"]
fn a_send_that_is_shorter_than_its_header_ends_the_link() {
    let ([a, b], mut connections) = intercepted_pair();
    connections.iter_mut().for_each(|connection| send(connection, FULL_SEND_BYTES));
    let (mut at_a, _at_b) = (a.link(Rdma), b.link(Rdma));
    send(&mut connections[0], 3);
    let cause = check_fails(&mut at_a);
    assert!(cause.contains("no header"), "{cause}");
}
