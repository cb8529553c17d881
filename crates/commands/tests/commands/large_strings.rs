//! Strings whose bytes have a row of their own.

use bytes::Bytes;
use resp::Value;
use ringleader_commands::{Counts, View, packed, rows};

use crate::support::{Node, show};

const LENGTH: usize = 100_000;

fn string(length: usize) -> Vec<u8> {
    (0..length).map(|index| b'a' + (index % 23) as u8).collect()
}

fn with_large_string() -> Node {
    let mut node = Node::new();
    node.call(&[b"SET", b"k", &string(LENGTH), b"EX", b"100"]);
    node
}

fn packed_in_one_row() -> Vec<u8> {
    let mut bytes = Vec::new();
    packed::push_string(0, b"k", &string(LENGTH), Some(crate::support::START_MS + 100_000), &mut bytes);
    bytes
}

/// As format 1 stored it.
fn with_string_in_one_row() -> Node {
    let (mut node, bytes) = (Node::new(), packed_in_one_row());
    let row = packed::unpack(&bytes).next().unwrap().unwrap();
    node.view.put(Bytes::copy_from_slice(row.key), Bytes::copy_from_slice(row.value));
    node.view.add_counts(0, row.point, Counts { keys: 1, expiring: 1 });
    node
}

/// The bytes that a line of a transcript reads and writes.
fn cost(node: &mut Node, line: &str) -> usize {
    (node.view.read_bytes, node.view.written_bytes) = (0, 0);
    node.check(line);
    node.view.read_bytes + node.view.written_bytes
}

#[test]
fn metadata_does_not_cost_the_value() {
    for transcript in [
        "EXPIRE k 5 => 1",
        "PERSIST k => 1",
        "TTL k => 100",
        "EXISTS k => 1",
        "TYPE k => string",
        "STRLEN k => 100000",
        "SCAN 0 => ['0' ['k']]",
        "KEYS * => ['k']",
        "RANDOMKEY => 'k'",
        "GETRANGE k 0 127 => 'abc...",
        "OBJECT ENCODING k => 'raw'",
        "MEMORY USAGE k => 100...",
        "SETNX k v => 0",
        "SET k v IFEQ other => nil",
        "LLEN k => -WRONGTYPE...",
        "SET k v => OK",
        "DEL k => 1",
        "sleep 100000\nGET k => nil",
    ] {
        let mut node = with_large_string();
        assert!(cost(&mut node, transcript) < 500, "{transcript}");
        assert_eq!(node.view.range_deletes, 0, "{transcript}");
    }
    let mut node = with_large_string();
    assert!(cost(&mut node, "GETEX k EX 5 => 'abc...") < LENGTH + 500);
    assert!(cost(&mut node, "BITOP NOT other k => 100000") < 3 * LENGTH);
}

#[test]
fn every_command_treats_it_like_a_string_in_one_row() {
    let requests = [
        "GET k",
        "MGET k missing k",
        "GETRANGE k 100 128",
        "GETRANGE k -5 -1",
        "GETDEL k",
        "GETSET k v",
        "GETEX k PERSIST",
        "GETEX k PXAT 1",
        "PEXPIRE k 0",
        "APPEND k tail",
        "SETRANGE k 70000 middle",
        "SETBIT k 700000 1",
        "GETBIT k 700001",
        "BITCOUNT k",
        "BITPOS k 0 500",
        "BITFIELD k GET u8 9000 SET u8 0 97",
        "BITFIELD k SET u8 0 97",
        "BITOP XOR k k k",
        "BITOP OR other k",
        "INCR k",
        "PFADD k a",
        "DUMP k",
        "RENAME k other",
        "COPY k other",
        "MOVE k 1",
        "SWAPDB 0 1",
        "SINTERSTORE k missing",
    ];
    for request in requests {
        let [mut separate, mut inline] = [with_large_string(), with_string_in_one_row()];
        for line in [request, "MGET k other", "PTTL k", "PTTL other", "DEL k other", "SELECT 1", "GETDEL k"] {
            assert!(separate.run(line) == inline.run(line), "{line} after {request}");
            separate.view.assert_counts_are_exact();
        }
        assert!(separate.view.rows.is_empty() && inline.view.rows.is_empty(), "{request} leaves rows");
    }
}

#[test]
fn an_overwrite_leaves_only_the_rows_of_the_new_value() {
    let (mut node, large) = (Node::new(), string(LENGTH));
    for old in ["SETRANGE k 50000 x", "SETRANGE k 900000 x", &format!("RPUSH k {}", "x".repeat(1_000))] {
        node.run(old);
        node.call(&[b"SET", b"k", &large]);
        assert_eq!(node.view.rows.len(), 2, "{old:.20}");
        assert!(node.run("GET k") == Value::Bulk(large.clone().into()));
        let dumped = node.run("DUMP k");
        node.call(&[b"RESTORE", b"k", b"1", dumped.as_bytes().unwrap(), b"REPLACE", b"ABSTTL"]);
        assert!(node.view.rows.is_empty());
    }
}

#[test]
fn a_string_of_format_1_is_separated_when_its_row_is_next_written() {
    let mut node = with_string_in_one_row();
    node.check("EXPIRE k 100 => 1");
    assert!(node.view.rows == with_large_string().view.rows);
}

#[test]
fn a_loaded_string_is_separated_and_still_compares_equal() {
    let (mut node, rows) = (Node::new(), packed_in_one_row());
    for _ in 0..2 {
        assert_eq!(show(&node.call(&[b"RL.LOAD", &rows])), "OK");
        assert!(node.view.rows == with_large_string().view.rows);
        assert_eq!(show(&node.call(&[b"RL.COMPARE", &rows])), "1");
        node.view.assert_counts_are_exact();
    }
    let mut other = string(LENGTH);
    other[LENGTH - 1] = b'!';
    node.call(&[b"SET", b"k", &other, b"KEEPTTL"]);
    assert!(show(&node.call(&[b"RL.COMPARE", &rows])).starts_with("-ERR a key was written"));
}

#[test]
fn a_key_whose_bytes_are_missing_is_an_error_until_it_is_deleted() {
    let mut node = with_large_string();
    node.view.rows.retain(|row_key, _| rows::KeyId::of_row(row_key).is_some());
    node.check(
        "GET k => -ERR the key's rows are malformed...
        APPEND k x => -ERR the key's rows are malformed...
        DEL k => 1",
    );
}
