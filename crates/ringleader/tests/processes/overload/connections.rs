//! As many connections as a node takes by default.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use testbed::{Client, Value, wait_until};

use super::*;

/// With the bystander.
const CONNECTIONS: usize = 10_000;
/// A node keeps 4,096 for itself.
const FILES: u64 = CONNECTIONS as u64 + 4096;

/// All send before any reads.
fn round(crowd: &mut [Client], request: &[&[u8]], expected: &Value) -> Result<()> {
    crowd.iter_mut().try_for_each(|client| client.send(request))?;
    for client in crowd {
        ensure!(client.receive()? == *expected, "{} got a wrong reply", request[0].escape_ascii());
    }
    Ok(())
}

#[test]
#[ignore = "needs 14,096 open files: run `cargo xtask overload`"]
fn ten_thousand_connections() -> Result<()> {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(FILES), maximum })
        .with_context(|| format!("this needs {FILES} open files: raise `ulimit -Hn`"))?;
    let value = random_bytes(2, 32 << 10);
    withstands(three_nodes().args(&["--memory", "32MiB"]), WRITING_PEAK_MIB, |node| {
        let mut crowd = (1..CONNECTIONS).map(|_| node.client()).collect::<Result<Vec<_>>>()?;
        round(&mut crowd, &[b"SET", b"small", b"value"], &ok())?;
        let resident_bytes = metric(node, "process_resident_memory_bytes")?.unwrap_or_default();
        println!("{}: {} MiB with the connections idle", node.name, resident_bytes as usize / MIB);
        round(&mut crowd, &[b"SET", b"large", &value], &ok())?;
        round(&mut crowd, &[b"GET", b"large"], &Value::Bulk(value.clone().into()))?;
        round(&mut crowd, &[b"BLPOP", b"nothing", b"1.5"], &Value::Null)?;

        let bulk = |text: &'static str| Value::Bulk(text.into());
        let subscribed = Value::Array(vec![bulk("subscribe"), bulk("news"), Value::Integer(1)]);
        let (publisher, subscribers) = crowd.split_first_mut().expect("a crowd");
        round(subscribers, &[b"SUBSCRIBE", b"news"], &subscribed)?;
        publisher.call(&[&b"PUBLISH"[..], b"news", &value])?;
        let message = Value::Array(vec![bulk("message"), bulk("news"), Value::Bulk(value.clone().into())]);
        for subscriber in subscribers {
            ensure!(subscriber.receive()? == message, "a subscriber got a wrong message");
        }
        ensure!(evicted_clients(node)? == 0, "a client that made progress was closed");
        drop(crowd);
        wait_until("the connections to close", || Ok(metric(node, "ringleader_connections")? < Some(10.0)))
    })
}
