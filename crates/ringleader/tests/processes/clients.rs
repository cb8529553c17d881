//! The client port at its limits.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use anyhow::{Result, ensure};
use testbed::{Value, retry};

use crate::support::*;

#[test]
fn a_64_mib_value_under_a_1_mib_key() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    let leader = cluster.leader()?;
    let (key, value) = (random_bytes(1, 1 << 20), random_bytes(2, 64 << 20));
    assert_eq!(cluster.nodes[(leader + 1) % 3].client()?.call(&[&b"SET"[..], &key, &value])?, ok());
    cluster.kill_all();
    cluster.start_all()?;
    cluster.wait_until_healthy()?;
    for node in &cluster.nodes {
        assert!(node.client()?.call(&[&b"GET"[..], &key])? == Value::Bulk(value.clone().into()));
    }
    verify(&mut cluster)
}

#[test]
fn short_reads_of_a_big_value_do_not_share_a_turn() -> Result<()> {
    let cluster = one_node().start()?;
    let mut client = cluster.nodes[0].client()?;
    assert_eq!(client.call(&[&b"SET"[..], b"big", &vec![0; 16 << 20], b"EX", b"1000"])?, ok());
    client.send_raw(&b"GETRANGE big -1 -1\r\nPTTL big\r\n".repeat(500))?;
    let replies = (0..1000).map(|_| client.receive()).collect::<Result<Vec<_>, _>>()?;
    // The commands of one turn see one time. Were the row cold, so many reads would depose the leader.
    assert_ne!(replies.get(1), replies.last());
    Ok(())
}

#[test]
fn input_over_a_limit_gets_an_error_without_being_sent_in_full() -> Result<()> {
    let cluster = one_node().start()?;
    let node = &cluster.nodes[0];
    let endless_line = vec![b'a'; 1 << 20];
    for input in [
        &b"*1\r\n$99999999999\r\n"[..],
        b"*99999999999\r\n",
        b"*1\r\n$-5\r\n",
        b"*1\r\n:1\r\n",
        &endless_line,
    ] {
        let mut client = node.client()?;
        client.send_raw(input)?;
        assert_error(&client.receive()?, "ERR Protocol error");
        assert!(client.receive().is_err(), "the connection closes");
    }
    assert_error(&node.client()?.call(&[&b"SET"[..], &vec![b'k'; (1 << 20) + 1], b"v"])?, "ERR");
    write_keys(node, 1..=1)
}

#[test]
fn garbage_on_any_port_harms_nothing() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    write_keys(&cluster.nodes[0], 1..=10)?;
    let ports = &cluster.nodes[0].ports;
    let mut preamble = [0; 17];
    TcpStream::connect(ports.peer())?.read_exact(&mut preamble)?;
    let starts = [
        Vec::new(),
        preamble.to_vec(),
        [&preamble[..], &[0xff; 4]].concat(),
        [&preamble[..], &[9, 0, 0, 0]].concat(),
    ];
    for address in [ports.client(), ports.http(), ports.peer()] {
        for (seed, start) in (0..20).zip(starts.iter().cycle()) {
            let mut socket = TcpStream::connect(address)?;
            // The node may hang up at any point.
            let _ = socket.write_all(&[&start[..], &random_bytes(seed, 2000)].concat());
            let _ = socket.shutdown(Shutdown::Write);
            let _ = socket.read_to_end(&mut Vec::new());
        }
    }
    let log = cluster.nodes[0].log();
    assert_eq!(log.matches("does not speak Ringleader's peer protocol").count(), 1, "{log}");
    assert!(
        log.contains("over the limit") && log.contains("wrong checksum") && !log.contains("lost the link"),
        "{log}"
    );
    check_keys(&cluster.nodes[0], 1..=10)?;
    verify(&mut cluster)
}

#[test]
fn a_huge_pipeline_may_be_written_before_any_reply_is_read() -> Result<()> {
    const ROUNDS: i64 = 50_000;
    let mut cluster = three_nodes().start()?;
    let follower = (cluster.leader()? + 1) % 3;
    let (mut client, padding) = (cluster.nodes[follower].client()?, random_bytes(1, 600));
    // Far more in each direction than socket buffers hold.
    let key = random_bytes(2, 600);
    assert_eq!(client.call(&[&b"SET"[..], &key, &padding])?, ok());
    let round = [resp::encode_request(&[b"INCR", b"count"]), resp::encode_request(&[b"GET", &key])].concat();
    client.send_raw(&round.repeat(ROUNDS as usize))?;
    for count in 1..=ROUNDS {
        assert_eq!(client.receive()?, Value::Integer(count));
        assert!(client.receive()?.as_bytes() == Some(&padding));
    }
    verify(&mut cluster)
}

#[test]
fn commands_that_arrive_with_the_end_of_input_are_answered() -> Result<()> {
    let mut cluster = one_node().start()?;
    let node = &mut cluster.nodes[0];
    // While the node is paused, the commands and the end of input pile up into one event.
    node.pause()?;
    let mut socket = TcpStream::connect(node.ports.client())?;
    socket.set_read_timeout(Some(testbed::PATIENCE))?;
    socket.write_all(b"SET a 1\r\nINCR a\r\n")?;
    socket.shutdown(Shutdown::Write)?;
    node.resume()?;
    assert_eq!(std::io::read_to_string(socket)?, "+OK\r\n:2\r\n");
    Ok(())
}

#[test]
fn clients_over_the_limit_are_refused_until_one_leaves() -> Result<()> {
    let cluster = one_node().args(&["--max-clients", "2"]).start()?;
    let node = &cluster.nodes[0];
    let admitted = || {
        retry("a free place", || {
            let mut client = node.client()?;
            ensure!(client.call(&["PING"])? == Value::Simple("PONG".into()));
            Ok(client)
        })
    };
    let (first, _second) = (admitted()?, admitted()?);
    assert_error(&node.client()?.call(&["PING"])?, "ERR max number of clients reached");
    drop(first);
    admitted().map(drop)
}
