//! Clients that take memory and do not give it back. The biggest are closed.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};

use resp::encode_request;
use testbed::wait_until;

use super::*;

/// Has each of a crowd send as much of `bytes` as the node takes, and read nothing, until some were closed.
fn stall(node: &Node, address: SocketAddr, count: usize, bytes: &[u8]) -> Result<()> {
    let mut crowd = Vec::new();
    for _ in 0..count {
        let socket = TcpStream::connect(address)?;
        socket.set_nonblocking(true)?;
        crowd.push((socket, bytes));
    }
    wait_until("stalled clients to be closed", || {
        for (socket, rest) in &mut crowd {
            while let Ok(sent @ 1..) = socket.write(rest) {
                *rest = &rest[sent..];
            }
        }
        Ok(evicted_clients(node)? > 0)
    })?;
    wait_for_log(node, "closing clients that hold memory")
}

fn crowd_stalls(count: usize, bytes: &[u8]) -> Result<()> {
    withstands(small_cluster(), PEAK_MIB, |node| stall(node, node.ports.client(), count, bytes))
}

#[test]
fn clients_that_never_read_large_replies() -> Result<()> {
    crowd_stalls(100, &b"GET big\r\n".repeat(100))
}

#[test]
fn clients_that_never_read_a_long_pipeline() -> Result<()> {
    crowd_stalls(30, &encode_request(&[b"ECHO", &[7; 1000]]).repeat(24_000))
}

#[test]
fn clients_that_never_finish_a_request() -> Result<()> {
    let request = encode_request(&[b"SET", b"unfinished", &big_value()]);
    crowd_stalls(100, &request[..request.len() - 10])
}

#[test]
fn transactions_that_never_end() -> Result<()> {
    let queued = encode_request(&[b"SET", b"queued", &[7; 1000]]).repeat(8_000);
    crowd_stalls(100, &[b"MULTI\r\n", &queued[..]].concat())
}

#[test]
fn downloads_that_are_never_read() -> Result<()> {
    let request = b"GET /api/v1/keys/big HTTP/1.1\r\nHost: localhost\r\n\r\n";
    withstands(small_cluster(), PEAK_MIB, |node| stall(node, node.ports.http(), 100, request))
}

#[test]
fn subscribers_that_never_read_cost_one_that_does_no_message() -> Result<()> {
    withstands(small_cluster(), PEAK_MIB, |node| {
        let subscribe = |_| {
            let mut subscriber = node.client()?;
            subscriber.call(&["SUBSCRIBE", &node.name])?;
            Ok(subscriber)
        };
        let mut subscribers = (0..40).map(subscribe).collect::<Result<Vec<_>>>()?;
        let (reader, mut publisher) = (&mut subscribers[20], node.client()?);
        for seed in 0..96 {
            let payload = random_bytes(seed, MIB / 4);
            publisher.call(&[b"PUBLISH", node.name.as_bytes(), &payload])?;
            ensure!(
                reader.receive()?.as_elements().and_then(|parts| parts[2].as_bytes()) == Some(&payload[..])
            );
        }
        wait_until("subscribers to be closed", || Ok(evicted_clients(node)? > 0))
    })
}
