use resp::Value;
use ringleader_commands::{MAX_REPLY_BYTES, MAX_STRING_BYTES};

use crate::support::{Node, check};

#[test]
fn set_obeys_its_conditions() {
    check(
        "SET k 1 XX => nil
        SET k 1 IFEQ '' => nil
        sEt k 1 nx => OK
        SET k 2 NX GET => '1'
        SET k 2 IFEQ 0 => nil
        SET k 2 IFEQ 1 GET => '1'
        SET k 3 XX => OK
        SETNX k 4 => 0
        GETSET k 5 => '3'
        DELIFEQ k 4 => 0
        GETDEL k => '5'
        GET k => nil",
    );
}

#[test]
fn a_refused_set_changes_nothing() {
    check(
        "SET k old => OK
        SET k new NX XX => -ERR syntax error
        SET k new IFEQ old XX => -ERR syntax error
        SET k new EX 1 PX 1 => -ERR syntax error
        SET k new EX 1 KEEPTTL => -ERR syntax error
        SET k new EX => -ERR syntax error
        SET k new PERSIST => -ERR syntax error
        SET k new GET EX 0 => -ERR invalid expire time in 'set' command
        SETEX k 9223372036854775807 new => -ERR invalid expire time in 'setex' command
        MSET k new odd => -ERR wrong number of arguments for 'mset' command
        MSETNX free 1 k new => 0
        MGET k free => ['old' nil]",
    );
}

#[test]
fn the_last_of_repeated_keys_wins() {
    check(
        "MSETNX a 1 b 2 a 3 => 1
        MSET b 4 b 5 => OK
        MGET a b => ['3' '5']
        DBSIZE => 2",
    );
}

#[test]
fn parts_of_strings() {
    check(
        r"APPEND k hello => 5
        SETRANGE k 7 x => 8
        GET k => 'hello\x00\x00x'
        GETRANGE k 1 -4 => 'ello'
        SUBSTR k -100 0 => 'h'
        GETRANGE k -20 -30 => ''
        GETRANGE k 9 9223372036854775807 => ''
        SETRANGE k -1 x => -ERR offset is out of range
        SETRANGE missing 5 '' => 0
        EXISTS missing => 0
        STRLEN k => 8",
    );
}

#[test]
fn counters_refuse_overflow_and_loose_integers() {
    check(
        "INCR n => 1
        DECRBY n 3 => -2
        INCRBY n -9223372036854775806 => -9223372036854775808
        DECR n => -ERR increment or decrement would overflow
        DECRBY n -9223372036854775808 => -ERR decrement would overflow
        SET n 01 => OK
        INCR n => -ERR value is not an integer or out of range",
    );
}

#[test]
fn floats_round_as_long_doubles_do() {
    check(
        "INCRBYFLOAT a 0.1 => '0.1'
        INCRBYFLOAT a 0.2 => '0.3'
        INCRBYFLOAT b 1000.1 => '1000.09999999999999998'
        INCRBYFLOAT c 1e30 => '1000000000000000000024696061952'
        INCRBYFLOAT d -1e-20 => '0'
        INCRBYFLOAT d -0x10 => '-16'
        INCRBYFLOAT d inf => -ERR increment would produce NaN or Infinity
        INCRBYFLOAT d nan => -ERR value is not a valid float
        INCRBYFLOAT d 1e => -ERR value is not a valid float
        INCRBYFLOAT d 1e5000 => -ERR value is not a valid float
        GET d => '-16'",
    );
}

#[test]
fn lcs_gives_text_length_or_places() {
    check(
        "MSET a ohmytext b mynewtext => OK
        LCS a b => 'mytext'
        LCS a missing LEN => 0
        LCS a b IDX => ['matches' [[[4 7] [5 8]] [[2 3] [0 1]]] 'len' 6]
        LCS a b IDX MINMATCHLEN 4 WITHMATCHLEN => ['matches' [[[4 7] [5 8] 4]] 'len' 6]
        LCS a b IDX LEN => -ERR If you want both...
        SETRANGE long 5000 x => 5001
        LCS long long => -ERR strings too long for LCS...",
    );
}

#[test]
fn strings_and_replies_have_limits() {
    let mut node = Node::new();
    node.check(&format!(
        "SETRANGE k {MAX_STRING_BYTES} x => -ERR string exceeds maximum...
        SETRANGE k 9223372036854775807 x => -ERR string exceeds maximum...
        SETRANGE k {} x => {MAX_STRING_BYTES}
        APPEND k x => -ERR string exceeds maximum...",
        MAX_STRING_BYTES - 1
    ));
    let request = format!("MGET{}", " k".repeat(MAX_REPLY_BYTES / MAX_STRING_BYTES + 1));
    assert_eq!(node.run(&request), Value::Error("ERR reply would exceed 512 MiB, ask for less".into()));
}

#[test]
fn get_and_set_look_up_one_row_each() {
    let mut node = Node::new();
    node.check("SET k 1 => OK\nSET k 2 => OK\nGET k => '2'");
    assert_eq!(node.view.lookups, 3);
}

#[test]
fn a_string_reads_the_same_however_it_was_written() {
    let (mut node, mut rng) = (Node::new(), fastrand::Rng::with_seed(6));
    let mut model = Vec::new();
    for _ in 0..400 {
        let (longest, filler) = (1 << rng.u32(0..13), rng.u8(..2));
        let bytes: Vec<u8> = (0..rng.usize(1..=longest)).map(|_| filler * rng.u8(..)).collect();
        let start = rng.usize(..model.len() + 2 * longest);
        match rng.u8(..30) {
            0 => {
                model = bytes.repeat(3);
                node.call(&[b"SET", b"k", &model]);
            }
            1..10 => {
                model.extend(&bytes);
                assert_eq!(node.call(&[b"APPEND", b"k", &bytes]), Value::Integer(model.len() as i64));
            }
            _ => {
                model.resize(model.len().max(start + bytes.len()), 0);
                model[start..][..bytes.len()].copy_from_slice(&bytes);
                node.call(&[b"SETRANGE", b"k", start.to_string().as_bytes(), &bytes]);
            }
        }
        let bulk = |bytes: &[u8]| Value::Bulk(bytes.to_vec().into());
        let first = rng.usize(..model.len());
        let last = rng.usize(first..model.len());
        assert!(node.run("GET k") == bulk(&model));
        assert!(node.run(&format!("GETRANGE k {first} {last}")) == bulk(&model[first..=last]));
    }
    assert_eq!(node.call(&[b"DELIFEQ", b"k", &model]), Value::Integer(1));
    assert!(node.view.rows.is_empty());
}

#[test]
fn a_huge_string_costs_what_is_touched() {
    let mut node = Node::new();
    node.check(
        "SETRANGE k 100000000 x => 100000001
        EXPIRE k 10 => 1
        APPEND k yz => 100000003
        SETRANGE k 0 1 => 100000003
        TTL k => 10
        RENAME k new => OK
        GETRANGE new -4 -1 => '\\x00xyz'
        INCR new => -ERR value is not an integer or out of range
        INCRBYFLOAT new 1 => -ERR value is not a valid float",
    );
    assert!(node.view.rows.values().map(|value| value.len()).sum::<usize>() < 1024);
    node.check("SET new short => OK");
    assert_eq!(node.view.rows.len(), 1);
}
