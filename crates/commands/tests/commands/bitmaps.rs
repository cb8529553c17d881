use resp::Value;

use crate::support::{Node, check};

#[test]
fn bits_are_set_counted_and_found() {
    check(
        r"SETBIT k 7 1 => 0
        SETBIT k 7 1 => 1
        SETBIT k 17 0 => 0
        GET k => '\x01\x00\x00'
        GETBIT k 4294967295 => 0
        GETBIT k 4294967296 => -ERR bit offset is not an integer or out of range
        SETBIT k 0 2 => -ERR bit is not an integer or out of range
        SET k foobar => OK
        BITCOUNT k => 26
        BITCOUNT k 5 30 BIT => 17
        BITCOUNT k -10 -20 => 0
        BITCOUNT k 0 1 WORD => -ERR syntax error
        BITPOS missing 0 => 0
        BITPOS missing 1 => -1
        BITFIELD ones SET i16 0 -1 => [0]
        BITPOS ones 0 => 16
        BITPOS ones 0 0 -1 => -1
        BITPOS ones 0 2 => -1
        BITPOS ones 2 => -ERR The bit argument must be 1 or 0.",
    );
}

#[test]
fn the_highest_bit_is_cheap() {
    let mut node = Node::new();
    node.check(
        "SETBIT k 4294967295 1 => 0
        STRLEN k => 536870912
        BITCOUNT k => 1
        BITPOS k 1 => 4294967295
        BITFIELD k SET u2 4294967295 1 => -ERR bit offset is not an integer or out of range
        BITOP NOT all k => -ERR string exceeds maximum...",
    );
    assert_eq!(node.view.rows.len(), 2);
}

#[test]
fn counts_and_positions_match_a_list_of_bits() {
    let (mut node, mut rng) = (Node::new(), fastrand::Rng::with_seed(7));
    let mut bytes = Vec::new();
    for _ in 0..40 {
        let (filler, length) = ([0, 0xff, rng.u8(..)][rng.usize(..3)], rng.usize(..3000));
        bytes.extend([filler].repeat(length));
    }
    node.call(&[b"SET", b"whole", &bytes]);
    node.call(&[b"APPEND", b"chunked", &bytes]);
    let bits: Vec<u8> = bytes.iter().flat_map(|byte| (0..8).rev().map(move |at| byte >> at & 1)).collect();
    for _ in 0..300 {
        let (first, longest) = (rng.usize(..bits.len()), 1 << rng.u32(..19));
        let last = (first + rng.usize(..longest)).min(bits.len() - 1);
        let bits = &bits[first..=last];
        let find = |wanted| bits.iter().position(|&bit| bit == wanted).map_or(-1, |at| (first + at) as i64);
        for key in ["whole", "chunked"] {
            node.check(&format!(
                "BITCOUNT {key} {first} {last} BIT => {}
                BITPOS {key} 0 {first} {last} BIT => {}
                BITPOS {key} 1 {first} {last} BIT => {}",
                bits.iter().filter(|&&bit| bit == 1).count(),
                find(0),
                find(1)
            ));
        }
    }
}

#[test]
fn bitop_pads_short_sources_and_may_overwrite_one() {
    let mut node = Node::new();
    node.check(
        r"MSET a abc b 1 => OK
        BITOP AND d a b => 3
        GET d => '!\x00\x00'
        BITOP XOR d a b missing => 3
        GET d => 'Pbc'
        BITOP NOT d b => 1
        GET d => '\xce'
        BITOP NOT d a b => -ERR BITOP NOT must be called with a single source key.
        SETBIT long 8000000 1 => 0
        BITOP OR long long a => 1000001
        BITCOUNT long => 11
        BITOP NOT long long => 1000001
        BITCOUNT long => 7999997",
    );
    assert_eq!(node.notifications("BITOP OR long missing"), "del long");
}

#[test]
fn fields_wrap_saturate_or_fail() {
    check(
        "BITFIELD k SET i5 100 -3 GET u5 100 INCRBY i5 100 20 => [0 29 -15]
        BITFIELD k OVERFLOW SAT INCRBY i5 100 -9 SET u8 #0 -1 GET u8 0 => [-16 0 255]
        BITFIELD k OVERFLOW FAIL INCRBY u8 0 1 INCRBY u8 0 -255 => [nil 0]
        BITFIELD k SET i64 40957 9223372036854775807 INCRBY i64 40957 1 => [0 -9223372036854775808]
        BITFIELD_RO k GET u1 40957 GET i5 100 => [1 -16]
        BITFIELD_RO k SET u1 0 1 => -ERR BITFIELD_RO only supports the GET subcommand
        BITFIELD k SET u8 0 1 GET u64 0 => -ERR Invalid bitfield type...
        BITFIELD k GET u8 0 => [0]
        BITFIELD new OVERFLOW FAIL SET u2 100 9 => [nil]
        STRLEN new => 13",
    );
}

#[test]
fn a_write_that_changes_no_bit_is_silent_and_loses_nothing() {
    let mut node = Node::new();
    node.call(&[b"SET", b"k", &[0xff; 5000]]);
    assert_eq!(node.notifications("SETBIT k 0 1"), "");
    assert_eq!(node.notifications("BITFIELD k SET u8 0 255"), "");
    assert_eq!(node.notifications("BITFIELD k SET u8 0 0"), "setbit k");
    assert_eq!(node.run("BITCOUNT k"), Value::Integer(4999 * 8));
    node.run("DEL k");
    assert!(node.view.rows.is_empty());
}
