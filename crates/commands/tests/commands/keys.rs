use bytes::Bytes;
use resp::{Protocol, Value, Writer};
use ringleader_commands::{MAX_KEY_BYTES, Scope, execute, resolve, rows};

use crate::support::{Node, check, show};

#[test]
fn repeated_keys_exist_twice_but_are_deleted_once() {
    check(
        "MSET a 1 '' 2 => OK
        TYPE '' => string
        EXISTS a a '' c => 3
        DEL a a '' c => 2
        TYPE a => none",
    );
}

#[test]
fn renaming_replaces_the_target_and_its_expiry() {
    check(
        "RENAME a a => -ERR no such key
        SET a 1 => OK
        SET b 2 EX 5 => OK
        RENAME a a => OK
        RENAMENX a a => 0
        RENAMENX a b => 0
        RENAME a b => OK
        MGET a b => [nil '1']
        TTL b => -1",
    );
}

#[test]
fn databases_are_separate() {
    check(
        "SET k 1 EX 5 => OK
        COPY k k => -ERR source and destination objects are the same
        COPY k k DB 16 => -ERR DB index is out of range
        COPY k k DB 1 => 1
        COPY k k DB 1 => 0
        COPY k k DB 1 REPLACE => 1
        MOVE k 1 => 0
        MOVE k 15 => 1
        GET k => nil
        SELECT 1 => OK
        FLUSHDB NOW => -ERR syntax error
        FLUSHDB ASYNC => OK
        DBSIZE => 0
        SELECT 15 => OK
        TTL k => 5
        FLUSHALL => OK
        GET k => nil",
    );
}

#[test]
fn long_keys_that_differ_only_at_the_end_stay_apart() {
    for length in [255, 256, 257, MAX_KEY_BYTES] {
        let mut node = Node::new();
        let [first, second] = [b"1", b"2"].map(|last| [&vec![b'k'; length - 1][..], last].concat());
        node.call(&[b"SET", &first, b"one", b"EX", b"9"]);
        node.call(&[b"SET", &second, b"two"]);
        assert_eq!(show(&node.call(&[b"MGET", &first, &second])), "['one' 'two']");
        assert_eq!(node.run("KEYS *1"), Value::Array(vec![Value::Bulk(first.into())]));
    }
}

#[test]
fn only_keys_are_held_to_the_key_limit() {
    let long = &vec![0; MAX_KEY_BYTES + 1];
    assert!(resolve(&[b"MSET", b"a", long]).is_ok());
    assert!(
        resolve(&[b"MSET", b"a", b"1", long, b"2"]).unwrap_err().to_string().starts_with("ERR key exceeds")
    );
}

#[test]
fn the_row_format_is_as_documented() {
    let mut node = Node::new();
    node.check("SELECT 3 => OK\nSET foo bar PXAT 2199023255553 => OK");
    let (key, value) = node.view.rows.first_key_value().unwrap();
    assert_eq!(key, &b"\x01\x03\xbe\x5a\xab\x6e\x5f\x64foo"[..]);
    assert_eq!(value, &b"\x80\0\0\x02\0\0\0\0\x01bar"[..]);
    assert_eq!(rows::place(key), Some((3, 0xbe5a)));
    assert_eq!(rows::place(b"\0\x03\xbe\x5a"), None);
    assert!(rows::ranges(3, 0xbe5a..=0xbe5a).any(|range| range.contains(key)));
    assert!(!rows::ranges(2, 0..=0xffff).any(|range| range.contains(key)));
}

#[test]
fn a_row_of_another_type_is_refused_by_string_commands() {
    let mut node = Node::new();
    node.run("SET k v");
    node.view.rows.values_mut().for_each(|value| *value = Bytes::from_static(b"\x04fields"));
    node.check(
        "TYPE k => hash
        GET k => -WRONGTYPE...
        SET k v GET => -WRONGTYPE...
        MGET k => [nil]
        SCAN 0 TYPE string => ['0' []]
        SET k v => OK",
    );
}

#[test]
fn a_damaged_row_is_a_storage_error_and_no_reply() {
    let mut node = Node::new();
    node.run("SET k v");
    node.view.rows.values_mut().for_each(|value| *value = Bytes::from_static(b"\x80cut"));
    for args in [[&b"GET"[..], b"k"], [b"KEYS", b"*"]] {
        let mut reply = Vec::new();
        let out = &mut Writer::new(&mut reply, Protocol::Resp2);
        assert!(execute(resolve(&args).unwrap(), &args, 0, &mut node.view, out).is_err());
        assert!(reply.is_empty());
    }
}

#[test]
fn random_requests_get_one_reply_and_keep_the_counts_exact() {
    let words = "a b {a}c 0 1 -1 7 1.5 9223372036854775807 -9223372036854775808 * [ nx xx gt get ex px pxat \
                 keepttl persist ifeq db replace idx match count type id filterby pattern set \u{e9}\r";
    let words: Vec<&[u8]> = words.split(' ').map(str::as_bytes).chain([&b""[..], b"\xff"]).collect();
    let (mut node, mut rng) = (Node::new(), fastrand::Rng::with_seed(1));
    let names = node.run("COMMAND LIST");
    for _ in 0..50_000 {
        let name = rng.choice(names.as_elements().unwrap()).unwrap().as_bytes().unwrap();
        let mut args: Vec<&[u8]> = name.split(|&byte| byte == b'|').collect();
        args.extend((0..rng.usize(..6)).map(|_| words[rng.usize(..words.len())]));
        if resolve(&args).is_ok_and(|command| matches!(command.scope(), Scope::Node(_)) || command.listens())
        {
            continue;
        }
        node.call(&args);
        node.view.assert_counts_are_exact();
        node.view.now_ms += rng.u64(..2);
    }
}

#[test]
fn commands_that_hold_all_their_keys_take_only_so_many() {
    let mut store = Node::new();
    for (count, is_refused) in [(100_000, false), (100_001, true)] {
        let keys = " key".repeat(count);
        store.run("RPUSH list element");
        let lines = [
            format!("SUNION{keys}"),
            format!("ZINTER {count}{keys}"),
            format!("BITOP OR out{keys}"),
            format!("LMPOP {count}{keys} LEFT"),
            format!("BLPOP list{} 0", &keys[4..]),
        ];
        for line in lines {
            let reply = show(&store.call(&line.split(' ').map(str::as_bytes).collect::<Vec<_>>()));
            assert_eq!(
                reply.contains("ERR this command takes at most 100000 keys"),
                is_refused,
                "{line:.12}: {reply}"
            );
        }
    }
}
