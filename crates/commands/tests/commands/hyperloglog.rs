use resp::Value;
use sha2::{Digest, Sha256};

use crate::support::{Node, check};

fn add(node: &mut Node, key: &str, numbers: std::ops::Range<usize>) {
    let elements: Vec<_> = numbers.map(|number| format!("element {number}")).collect();
    let words = ["PFADD", key].into_iter().chain(elements.iter().map(String::as_str));
    node.call(&words.map(str::as_bytes).collect::<Vec<_>>());
}

#[test]
fn counts_and_bytes_are_those_of_valkey() {
    // Elements added, and what Valkey then has: the count, the string's length, and the start of its SHA-256.
    let recorded = [
        (10, 10, 48, "3ef2a94b403a684f"),
        (1000, 1003, 1910, "585298cf9b428805"),
        (1600, 1600, 2867, "9d535ef0879a9bbe"),
        (2000, 1988, 12304, "33fa1bacb435837d"),
        (100000, 99652, 12304, "f51b100680170f33"),
    ];
    let (mut node, mut added) = (Node::new(), 0);
    for (elements, count, length, digest) in recorded {
        add(&mut node, "k", added..elements);
        added = elements;
        let Value::Bulk(bytes) = node.run("GET k") else { panic!("not a string") };
        assert_eq!((bytes.len(), &format!("{:x}", Sha256::digest(&bytes))[..16]), (length, digest));
        node.call(&[b"SET", b"copy", &bytes]);
        node.check(&format!("PFCOUNT k => {count}\nPFCOUNT copy => {count}"));
    }
}

#[test]
fn a_merge_counts_as_the_union_does() {
    let mut node = Node::new();
    add(&mut node, "sparse", 0..500);
    add(&mut node, "dense", 300..9000);
    add(&mut node, "union", 0..9000);
    let count = node.run("PFCOUNT union");
    assert_eq!(node.run("PFCOUNT sparse missing dense"), count);
    node.check("EXPIRE sparse 9 => 1\nPFMERGE sparse dense => OK\nTTL sparse => 9");
    assert_eq!(node.run("GET sparse"), node.run("GET union"));
}

#[test]
fn only_a_change_is_reported() {
    check(
        "PFADD k => 1
        PFADD k => 0
        PFCOUNT k => 0
        PFADD k a b => 1
        PFADD k b => 0
        PFMERGE new => OK
        PFMERGE new k => OK
        PFCOUNT new => 2",
    );
}

#[test]
fn foreign_and_corrupt_strings_are_refused() {
    check(
        r"SET k text => OK
        PFADD k a => -WRONGTYPE Key is not a valid HyperLogLog string value.
        SET k HYLL => OK
        SETRANGE k 20 x => 21
        PFCOUNT k => -WRONGTYPE Key is not a valid HyperLogLog string value.
        PFADD long a => 1
        APPEND long hello => 26
        PFCOUNT long => -INVALIDOBJ Corrupted HLL object detected
        PFMERGE new long => -INVALIDOBJ Corrupted HLL object detected
        EXISTS new => 0
        PFADD short => 1
        SETRANGE short 16 @0 => 18
        PFADD short a => -INVALIDOBJ Corrupted HLL object detected",
    );
}
