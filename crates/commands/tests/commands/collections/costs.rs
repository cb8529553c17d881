//! What an operation reads and writes.

use std::collections::BTreeSet;

use resp::Value;

use super::{call, filled, strings};
use crate::support::Node;

/// The rows read and the bytes written.
fn cost(node: &mut Node, request: &str) -> (usize, usize) {
    (node.view.lookups, node.view.written_bytes) = (0, 0);
    let reply = node.run(request);
    assert!(!matches!(reply, Value::Error(_) | Value::Null), "{request}: {reply:?}");
    (node.view.lookups, node.view.written_bytes)
}

#[test]
fn an_operation_on_a_huge_collection_touches_few_rows() {
    let mut node = filled(100_000);
    for (requests, most_lookups, most_bytes) in [
        ("HLEN h, SCARD s, LLEN l, ZCARD z", 1, 0),
        ("HGET h 777, SISMEMBER s m777, SRANDMEMBER s, LINDEX l 54321, ZSCORE z m777, SADD s m1", 4, 0),
        ("ZRANK z m777, ZCOUNT z 5 90000, LRANGE l 50000 50010, HSCAN h 2000000000", 9, 0),
        ("HSET h 777 x, HSET h new x, HDEL h 5, SADD s new, SREM s m5, LPUSH l x, RPUSH l x", 5, 2500),
        ("LPOP l, RPOP l, LSET l 54321 x, SPOP s", 8, 2500),
        ("ZADD z 5.5 new, ZADD z 90000 m7, ZREM z m9, ZPOPMIN z", 14, 6000),
        ("DEL h, DEL z, LTRIM l 1 0", 1, 100),
    ] {
        for request in requests.split(", ") {
            let (lookups, bytes) = cost(&mut node, request);
            assert!(
                lookups <= most_lookups && bytes <= most_bytes,
                "{request}: {lookups} rows, {bytes} bytes"
            );
        }
    }
}

#[test]
fn a_command_writes_each_page_once() {
    let node = filled(20_000);
    let stored_bytes: usize = node.view.rows.iter().map(|(key, value)| key.len() + value.len()).sum();
    assert_eq!((node.view.lookups, node.view.written_bytes), (4, stored_bytes));
}

#[test]
fn a_small_collection_is_one_row() {
    assert_eq!(filled(100).view.rows.len(), 4);
}

#[test]
fn a_queue_stays_as_small_as_its_contents() {
    let (mut node, job) = (Node::new(), "j".repeat(100));
    call(&mut node, "LPUSH l", &vec![&job; 10_000]);
    node.run("RPOP l 9900");
    for _ in 0..10_000 {
        call(&mut node, "LPUSH l", &[&job]);
        node.run("RPOP l");
        assert!(node.view.rows.len() <= 20, "{} rows", node.view.rows.len());
    }
    assert_eq!(cost(&mut node, "LINDEX l 50").0, 2);
    node.run("RPOP l 99");
    assert_eq!(node.view.rows.len(), 1);
}

#[test]
fn a_thinned_set_gives_back_its_pages() {
    let mut node = filled(20_000);
    node.check("DEL h l z => 3");
    let rows = node.view.rows.len();
    node.run("SPOP s 19800");
    assert!(node.view.rows.len() * 20 < rows, "{} of {rows} rows", node.view.rows.len());
}

#[test]
fn only_a_key_with_many_rows_is_deleted_by_range() {
    for (members, range_deletes) in [(500, 0), (20_000, 4)] {
        let mut node = filled(members);
        assert!(node.view.rows.len() > 8);
        node.check("SET h x => OK \n SUNIONSTORE s nothing => 0 \n ZRANGESTORE z z 0 0 => 1 \n DEL l => 1");
        assert_eq!((node.view.rows.len(), node.view.range_deletes), (2, range_deletes));
    }
}

#[test]
fn a_scan_gives_every_member_that_stays() {
    let (mut node, mut seen, mut cursor, mut pages) = (filled(3000), BTreeSet::new(), b"0".to_vec(), 0);
    while pages == 0 || cursor != b"0" {
        let reply = call(&mut node, "SSCAN s", &[&cursor]);
        let [next, page] = reply.as_elements().unwrap() else { panic!("{reply:?}") };
        (cursor, pages) = (next.as_bytes().unwrap().to_vec(), pages + 1);
        let members = strings(page);
        call(&mut node, "SREM s", &members[..1]);
        node.run(&format!("SADD s new{pages}"));
        seen.extend(members.into_iter().filter(|member| member[0] == b'm'));
    }
    assert_eq!(seen.len(), 3000);
    assert!(pages >= 300);
}

#[test]
fn random_members_are_distinct_unless_asked_otherwise() {
    let mut node = filled(1000);
    let mut distinct = |request| BTreeSet::from_iter(strings(&node.run(request))).len();
    assert_eq!(distinct("SRANDMEMBER s 999"), 999);
    assert!((500..750).contains(&distinct("ZRANDMEMBER z -1000")));
    node.check("SRANDMEMBER s -9223372036854775807 => -ERR reply would exceed...");
}
