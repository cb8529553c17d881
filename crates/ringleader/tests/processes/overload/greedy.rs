//! Clients that want much, but make progress. They wait, and none is closed.

use std::sync::Barrier;

use testbed::{Client, Value};

use super::*;
use crate::http_data::send;

/// Runs `work` on so many threads at once, each with its number.
fn at_once(node: &Node, count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let (start, work) = (&Barrier::new(count), &work);
    thread::scope(|scope| {
        let run = |number| {
            scope.spawn(move || {
                start.wait();
                work(number)
            })
        };
        let threads: Vec<_> = (0..count).map(run).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a client panicked"))
    })?;
    ensure!(evicted_clients(node)? == 0, "a client that made progress was closed");
    Ok(())
}

fn check_value(client: &mut Client, request: &[&str], value: &[u8]) -> Result<()> {
    ensure!(client.call(request)?.as_bytes() == Some(value), "{request:?} got a wrong reply");
    Ok(())
}

#[test]
fn writers_faster_than_the_disk() -> Result<()> {
    const WRITERS: usize = 200;
    let value = random_bytes(2, 2 * MIB);
    // Writers share keys, which spares the disk but not the memory.
    let key = |node: &Node, writer| format!("{} {}", node.name, writer % 20);
    withstands(small_cluster(), WRITING_PEAK_MIB, |node| {
        at_once(node, WRITERS, |writer| {
            ensure!(node.client()?.call(&[b"SET", key(node, writer).as_bytes(), &value])? == ok());
            Ok(())
        })?;
        let mut client = node.client()?;
        (0..20).try_for_each(|writer| check_value(&mut client, &["GET", &key(node, writer)], &value))
    })
}

#[test]
fn readers_of_a_large_value() -> Result<()> {
    let value = big_value();
    withstands(small_cluster(), PEAK_MIB, |node| {
        at_once(node, 60, |reader| {
            let mut client = node.client()?;
            client.sync()?;
            client.run(&[["READONLY", "READWRITE"][reader % 2]])?;
            check_value(&mut client, &["GET", "big"], &value)
        })
    })
}

#[test]
fn a_write_whose_reply_must_wait_for_room_is_applied_once() -> Result<()> {
    const SCRIPT: &str = "redis.call('INCR', KEYS[1]) return redis.call('GET', KEYS[2])";
    let value = big_value();
    withstands(small_cluster(), WRITING_PEAK_MIB, |node| {
        at_once(node, 4, |_| {
            check_value(&mut node.client()?, &["EVAL", SCRIPT, "2", &node.name, "big"], &value)
        })?;
        check_value(&mut node.client()?, &["GET", &node.name], b"4")
    })
}

#[test]
fn uploads_and_downloads() -> Result<()> {
    let value = random_bytes(2, 4 * MIB);
    withstands(small_cluster(), WRITING_PEAK_MIB, |node| {
        at_once(node, 50, |_| {
            ensure!(send(node, "PUT /api/v1/keys/upload", &value)?.0 == 204);
            ensure!(send(node, "GET /api/v1/keys/upload", b"")?.2 == value);
            Ok(())
        })
    })
}

#[test]
fn one_client_may_use_the_limits_whatever_the_memory() -> Result<()> {
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let cluster = small_cluster().nodes(1).start()?;
    let (mut client, value) = (cluster.nodes[0].client()?, vec![7; resp::MAX_BULK_BYTES]);
    let echo = resp::encode_request(&[b"ECHO", &value[..1000]]);
    client.send_raw(&echo.repeat(100_000))?;
    for _ in 0..100_000 {
        assert!(client.receive()?.as_bytes() == Some(&value[..1000]));
    }
    assert_eq!(client.call(&[&b"SET"[..], b"a", &value])?, ok());
    check_value(&mut client, &["GET", "a"], &value)?;
    assert_eq!(client.call(&[&b"MSETNX"[..], b"a", &value, b"b", &value[100..]])?, Value::Integer(0));
    Ok(())
}
