//! `import` from sources that can't give all of their current data. `cargo xtask import` has real ones.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use bytes::BytesMut;
use testbed::{Output, Site};

use super::*;

const PRIMARY: &str = "run_id:a\r\nrole:master\r\n";

/// Imports from a mock with the key `k`. `state` gets whether that key was read yet, and gives the start of `INFO`.
fn import_from_mock(
    copy: &mut Cluster,
    counted_keys: u32,
    state: impl Fn(bool) -> String + Send,
) -> Result<Output> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (address, mut was_read, mut offset) = (listener.local_addr()?, false, 0);
    let bulk = |text: String| format!("${}\r\n{text}\r\n", text.len());
    let mut answer = move |request: &[&[u8]]| match request {
        [b"INFO"] => {
            offset += 1;
            let keyspace = format!("# Keyspace\r\ndb0:keys={counted_keys},expires=0\r\n");
            bulk(format!("{}slave_repl_offset:{offset}\r\n{keyspace}", state(was_read)))
        }
        [b"CLUSTER", b"NODES"] => bulk("a :1@2 myself,master - 0 0 1 connected 0-8191\n".into()),
        [b"SCAN", ..] => "*2\r\n$1\r\n0\r\n*1\r\n$1\r\nk\r\n".into(),
        [b"TYPE", _] => "+string\r\n".into(),
        [b"STRLEN", _] => ":1\r\n".into(),
        [b"PTTL", _] => ":-1\r\n".into(),
        [b"GET", b"k"] => {
            was_read = true;
            bulk("v".into())
        }
        _ => "+OK\r\n".to_owned(),
    };
    thread::scope(|scope| {
        scope.spawn(move || {
            let (mut socket, _) = listener.accept()?;
            let (mut framer, mut input, mut chunk) = (resp::Framer::default(), BytesMut::new(), [0; 4096]);
            while let bytes @ 1.. = socket.read(&mut chunk)? {
                input.extend_from_slice(&chunk[..bytes]);
                while let Some(frame) = framer.next(&mut input)? {
                    socket.write_all(answer(&resp::arguments(&frame).context("no request")?).as_bytes())?;
                }
            }
            anyhow::Ok(())
        });
        let output = copy.cli(&["import", &format!("redis://{address}"), "--yes"]);
        // Releases the mock if the command never called.
        drop(TcpStream::connect(address));
        output
    })
}

fn replica(link: &str) -> String {
    format!("run_id:a\r\nrole:slave\r\nmaster_link_status:{link}\r\n")
}

#[test]
fn a_source_that_is_partial_or_stale_is_refused_before_anything_is_written() -> Result<()> {
    let mut copy = one_node().start()?;
    for (state, phrase) in [
        (replica("down"), "link to its primary is down"),
        (replica("down") + "master_sync_in_progress:1\r\n", "still syncing"),
        (format!("{PRIMARY}loading:1\r\n"), "loading"),
        (format!("{PRIMARY}async_loading:1\r\n"), "loading"),
        (format!("{PRIMARY}master_failover_state:waiting-for-sync\r\n"), "failing over"),
        (format!("{PRIMARY}cluster_enabled:1\r\n"), "--one-shard"),
        ("redis_mode:sentinel\r\n".into(), "Sentinel"),
    ] {
        assert_refused(
            &import_from_mock(&mut copy, 1, |_| state.clone())?,
            &["nothing was imported", phrase],
        );
        assert_eq!(key_count(&copy.nodes[0])?, 0);
    }
    import_from_mock(&mut copy, 1, |_| replica("up"))?.success()?;
    assert_eq!(copy.nodes[0].client()?.get("k")?.as_deref(), Some("v"));
    Ok(())
}

#[test]
fn a_source_that_changes_midway_or_hides_keys_leaves_the_import_unfinished() -> Result<()> {
    let mut copy = one_node().start()?;
    for (keys, states, phrase) in [
        (1, [replica("up"), replica("down")], "link to its primary is down"),
        (1, [replica("up"), PRIMARY.into()], "failed over"),
        (1, [PRIMARY.into(), replica("up")], "failed over"),
        (1, [PRIMARY.into(), PRIMARY.replace(":a", ":b")], "restarted"),
        (2, [PRIMARY.into(), PRIMARY.into()], "listed only 1"),
    ] {
        let output = import_from_mock(&mut copy, keys, |was_read| states[usize::from(was_read)].clone())?;
        assert_refused(&output, &["only a part is loaded", phrase]);
        assert!(copy.nodes[0].client()?.get(MARK)?.is_some());
    }
    Ok(())
}

#[test]
fn a_user_who_may_not_read_some_key_is_refused_before_anything_is_written() -> Result<()> {
    let (source, mut copy) = (one_node().start()?, one_node().start()?);
    let mut client = source.nodes[0].client()?;
    client.set("a", "open")?;
    client.run(&["SELECT", "3"])?;
    client.call(&["HSET", "b", "field", "closed"])?;
    let url = format!("redis://reader:word@{}", source.nodes[0].ports.client());
    for rules in [["~a", "+@all"], ["~*", "-hscan"]] {
        client.run(&[&["ACL", "SETUSER", "reader", "reset", "on", ">word", "+@all"][..], &rules].concat())?;
        assert_refused(&copy.cli(&["import", &url])?, &["nothing was imported", "cannot be read whole"]);
        assert_eq!(key_count(&copy.nodes[0])?, 0);
    }
    client.run(&["ACL", "SETUSER", "reader", "+hscan", "-xrange"])?;
    assert!(copy.cli(&["import", &url])?.success()?.contains("Imported 2 keys"));
    Ok(())
}

#[test]
fn an_observer_that_reads_locally_gives_the_latest_data() -> Result<()> {
    let far = Site::new("far", std::time::Duration::from_millis(1));
    let mut source = one_node().observers(1, far).args(&["--reads", "local"]).start()?;
    let mut copy = one_node().start()?;
    write_keys(&source.nodes[0], 1..=3)?;
    source.nodes[1].client()?.sync()?;
    let url = format!("redis://{}", source.nodes[1].ports.client());
    source.nodes[0].kill();
    check_keys(&source.nodes[1], 1..=3)?;
    assert_refused(&copy.cli(&["import", &url])?, &[]);
    assert_eq!(key_count(&copy.nodes[0])?, 0);
    source.nodes[0].start()?;
    source.wait_until_healthy()?;
    copy.cli(&["import", &url])?.success()?;
    check_keys(&copy.nodes[0], 1..=3)
}
