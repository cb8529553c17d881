//! Subscribers and waiters whose sockets misbehave.

use anyhow::Result;
use testbed::{Value, wait_until};

use crate::support::*;

#[test]
fn a_subscriber_that_does_not_read_is_dropped_and_one_that_does_misses_nothing() -> Result<()> {
    const MESSAGES: usize = 60;
    let cluster = three_nodes().start()?;
    let [mut stuck, mut reading] = [cluster.nodes[1].client()?, cluster.nodes[1].client()?];
    stuck.call(&["SUBSCRIBE", "c"])?;
    reading.call(&["SUBSCRIBE", "c"])?;
    let (mut publisher, payload) = (cluster.nodes[0].client()?, random_bytes(1, 1 << 20));
    for _ in 0..MESSAGES {
        publisher.call(&[b"PUBLISH", &b"c"[..], &payload])?;
        assert_eq!(
            reading.receive()?.as_elements().and_then(|parts| parts[2].as_bytes()),
            Some(&payload[..])
        );
    }
    wait_until("one subscriber to be left", || {
        Ok(publisher.call(&["PUBLISH", "c", "x"])? == Value::Integer(1))
    })?;
    let received = std::iter::from_fn(|| stuck.receive().ok()).count();
    assert!(received < MESSAGES / 2, "it got {received}");
    Ok(())
}

#[test]
fn a_waiter_that_hangs_up_takes_nothing() -> Result<()> {
    let cluster = three_nodes().start()?;
    let (mut waiter, mut client) = (cluster.nodes[1].client()?, cluster.nodes[2].client()?);
    waiter.send(&["BLPOP", "q", "0"])?;
    let mut is_waiting = || -> Result<bool> {
        let list = client.call(&["CLIENT", "LIST"])?;
        Ok(String::from_utf8_lossy(list.as_bytes().unwrap_or_default()).contains("flags=b"))
    };
    wait_until("it to wait", &mut is_waiting)?;
    drop(waiter);
    wait_until("it to be gone", || Ok(!is_waiting()?))?;
    client.call(&["RPUSH", "q", "job"])?;
    assert_eq!(
        client.call(&["BLPOP", "q", "1"])?,
        Value::Array(vec![Value::Bulk("q".into()), Value::Bulk("job".into())])
    );
    Ok(())
}
