//! The commands that carry or describe a key of any type.

use bytes::Bytes;
use crc::{CRC_64_REDIS, Crc};
use resp::Value;

use crate::support::{Node, check, show};

const KEYS: [&str; 6] = ["string", "list", "set", "zset", "hash", "stream"];

fn node_with_every_type(elements: usize) -> Node {
    let mut node = Node::new();
    node.run("XGROUP CREATE stream group 0 MKSTREAM");
    for n in 1..=elements {
        node.run(&format!("APPEND string part-{n}"));
        node.run(&format!("RPUSH list {n}"));
        node.run(&format!("SADD set m{n}"));
        node.run(&format!("ZADD zset {n}.5 m{n}"));
        node.run(&format!("HSET hash f{n} {n}"));
        node.run(&format!("XADD stream {n} f {n}"));
    }
    node.run("XREADGROUP GROUP group reader COUNT 2 STREAMS stream >");
    node
}

fn contents(node: &mut Node, key: &str) -> Vec<Value> {
    let reads = [
        "GET _",
        "LRANGE _ 0 -1",
        "SMEMBERS _",
        "ZRANGE _ 0 -1 WITHSCORES",
        "HGETALL _",
        "XINFO STREAM _ FULL COUNT 0",
    ];
    reads.iter().map(|read| node.run(&read.replace('_', key))).collect()
}

fn dump(node: &mut Node, key: &str) -> Bytes {
    node.run(&format!("DUMP {key}")).as_bytes().map(Bytes::copy_from_slice).unwrap()
}

fn signed(body: &[u8]) -> Vec<u8> {
    let signed = [body, &[11, 0]].concat();
    [&signed[..], &Crc::<u64>::new(&CRC_64_REDIS).checksum(&signed).to_le_bytes()].concat()
}

#[test]
fn every_type_survives_every_way_of_carrying_it() {
    for elements in [3, 1_500] {
        let mut node = node_with_every_type(elements);
        for key in KEYS {
            let (expected, payload) = (contents(&mut node, key), dump(&mut node, key));
            assert_eq!(show(&node.call(&[b"RESTORE", b"a", b"5000", &payload, b"REPLACE"])), "OK");
            node.check(
                "COPY a b REPLACE => 1
                RENAME b c => OK
                MOVE c 1 => 1
                SWAPDB 1 2 => OK
                SELECT 2 => OK
                PTTL c => 5000",
            );
            assert_eq!(contents(&mut node, "c"), expected, "{key} of {elements}");
            node.check("DEL c => 1\nSELECT 0 => OK");
        }
        node.check("DEL a string list set zset hash stream => 7");
        assert!(node.view.rows.is_empty());
    }
}

#[test]
fn restore_reads_the_strings_of_redis() {
    let mut node = Node::new();
    let compressed = signed(b"\x00\xc3\x05\x0c\x00a\xe0\x02\x00");
    for (payload, text) in [(signed(b"\x00\xc1\x39\x30"), "'12345'"), (compressed, "'aaaaaaaaaaaa'")] {
        assert_eq!(show(&node.call(&[b"RESTORE", b"k", b"0", &payload, b"REPLACE"])), "OK");
        assert_eq!(show(&node.run("GET k")), text);
    }
    node.check(
        "RESTORE k 0 junk => -BUSYKEY ...
        RESTORE k 0 junk REPLACE => -ERR DUMP payload version or checksum are wrong",
    );
}

#[test]
fn a_spoilt_payload_is_refused_whole_or_gives_a_usable_key() {
    let (mut node, mut rng) = (node_with_every_type(4), fastrand::Rng::with_seed(7));
    let (payloads, mut refused) = (KEYS.map(|key| dump(&mut node, key)), 0);
    for _ in 0..20_000 {
        let payload = &payloads[rng.usize(..payloads.len())];
        let mut body = payload[..payload.len() - 10].to_vec();
        let at = rng.usize(..body.len());
        match rng.u8(..4) {
            0 => body.truncate(at),
            1 => body.insert(at, rng.u8(..)),
            2 => body[at] = [0x80, 0x81, 0xc3, 0xff][rng.usize(..4)],
            _ => body[at] ^= 1 << rng.u8(..8),
        }
        let before = node.view.rows.clone();
        if let Value::Error(_) = node.call(&[b"RESTORE", b"k", b"0", &signed(&body), b"REPLACE"]) {
            assert_eq!(node.view.rows, before);
            refused += 1;
        } else {
            let mut replies = contents(&mut node, "k");
            replies.push(node.run("XAUTOCLAIM k group other 0 0"));
            assert!(replies.iter().all(|reply| !show(reply).contains("malformed")), "{body:?}");
            dump(&mut node, "k");
        }
    }
    assert!((5_000..19_000).contains(&refused), "{refused}");
}

#[test]
fn swapdb_exchanges_keys_and_expiries() {
    check(
        "SET both zero PX 100 => OK
        SET only zero => OK
        SELECT 1 => OK
        SET both one => OK
        SWAPDB 0 1 => OK
        MGET both only => ['zero' 'zero']
        PTTL both => 100
        SWAPDB 1 1 => OK
        SELECT 0 => OK
        MGET both only => ['one' nil]
        SWAPDB 0 16 => -ERR DB index is out of range
        SWAPDB 0 x => -ERR invalid second DB index",
    );
}

#[test]
fn memory_usage_estimates_from_a_sample() {
    let mut node = Node::new();
    for _ in 0..2_000 {
        node.run(&format!("RPUSH list {}", "x".repeat(1_000)));
    }
    for request in ["MEMORY USAGE list", "MEMORY USAGE list SAMPLES 0"] {
        let bytes: u64 = show(&node.run(request)).parse().unwrap();
        assert!((1_800_000..2_400_000).contains(&bytes), "{request}: {bytes}");
    }
    node.check(
        "MEMORY USAGE missing => nil
        OBJECT ENCODING list => 'quicklist'
        OBJECT IDLETIME list => -ERR access times are not tracked",
    );
}
