use std::collections::{BTreeSet, HashMap};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use resp::Value;

use ringleader_commands::{ReadView, list_keys, reply_with_keys};

use crate::support::{Node, check, deal_ring, show};

fn texts(array: &Value) -> Vec<String> {
    array.as_elements().unwrap().iter().map(text).collect()
}

fn text(value: &Value) -> String {
    String::from_utf8(value.as_bytes().unwrap().to_vec()).unwrap()
}

fn node_with(names: &[String], options: &str) -> Node {
    let mut node = Node::new();
    names.iter().for_each(|name| assert_eq!(show(&node.run(&format!("SET {name} v {options}"))), "OK"));
    node
}

fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}{number}")).collect()
}

fn page(node: &mut Node, cursor: u64, count: usize) -> (u64, Vec<String>) {
    let reply = node.run(&format!("SCAN {cursor} COUNT {count}"));
    let [cursor, names] = reply.as_elements().unwrap() else { panic!("{reply:?}") };
    (text(cursor).parse().unwrap(), texts(names))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_scan_lists_each_lasting_key_once_while_keys_change(
        plain in 0..150usize, tagged in 0..30usize, count in 1..40usize, seed: u64,
    ) {
        let mut lasting = [numbered("k", plain), numbered("k{tag}", tagged)].concat();
        let (mut node, mut rng) = (node_with(&lasting, ""), fastrand::Rng::with_seed(seed));
        let (mut cursor, mut listed) = (0, Vec::new());
        loop {
            node.run(&format!("SET passing{} v PX 2", rng.u8(..)));
            node.view.now_ms += 1;
            let (next, names) = page(&mut node, cursor, count);
            listed.extend(names.into_iter().filter(|name| name.starts_with('k')));
            if next == 0 {
                break;
            }
            prop_assert!(cursor < next && next < 1 << 48);
            cursor = next;
        }
        listed.sort();
        lasting.sort();
        prop_assert_eq!(listed, lasting);
    }

    #[test]
    fn a_small_database_comes_in_one_page(keys in 0..=10usize) {
        let mut node = node_with(&numbered("{tag}", keys), "");
        let (next, names) = page(&mut node, 0, 10);
        prop_assert_eq!((next, names.len()), (0, keys));
    }
}

#[test]
fn a_page_never_splits_keys_of_one_position() {
    let mut by_hash = HashMap::new();
    let twins = (0..).map(|number| format!("{{t}}{number}")).find_map(|name| {
        Some([by_hash.insert(xxhash_rust::xxh3::xxh3_64(name.as_bytes()) >> 32, name.clone())?, name])
    });
    let (next, names) = page(&mut node_with(&twins.unwrap(), ""), 0, 1);
    assert_eq!((next, names.len()), (0, 2));
}

#[test]
fn a_page_is_capped_but_keys_lists_all() {
    let mut node = node_with(&numbered("k", 10_500), "");
    let (_, names) = page(&mut node, 0, 100);
    assert_eq!(names.len(), 100);
    assert_eq!(page(&mut node, 0, i64::MAX as usize).1.len(), 10_000);
    assert_eq!(texts(&node.run("KEYS *")).len(), 10_500);
}

#[test]
fn scan_filters_and_refuses() {
    check(
        "MSET apple 1 berry 2 => OK
        SCAN 0 MATCH a* TYPE STRING => ['0' ['apple']]
        KEYS ?e[q-s]* => ['berry']
        SCAN 18446744073709551615 => ['0' []]
        SCAN -1 => -ERR invalid cursor
        SCAN 0 COUNT 0 => -ERR syntax error
        SCAN 0 TYPE nut => -ERR unknown type name 'nut'",
    );
}

#[test]
fn randomkey_reaches_every_key() {
    let names = [numbered("k", 5), numbered("{tag}", 5)].concat();
    let mut node = node_with(&names, "");
    let drawn: BTreeSet<_> = (0..3000).map(|_| text(&node.run("RANDOMKEY"))).collect();
    assert_eq!(drawn, names.into_iter().collect());
}

#[test]
fn randomkey_among_expired_keys_does_bounded_work_and_names_a_key() {
    let mut node = node_with(&numbered("k", 5000), "PX 1");
    node.check("SET live v => OK\nsleep 5\nRANDOMKEY => '...");
    assert!(node.view.rows.len() > 2500);
}

#[test]
fn keys_adds_up_over_groups_and_names_the_expired_rows() {
    let mut node = node_with(&numbered("k", 50), "");
    node.check("SET kgone v PX 1 => OK\nsleep 5");
    let now_ms = node.view.now_ms;
    let list = |arcs| list_keys(&mut node.view, &arcs, 0, b"k*", now_ms).unwrap();
    let (listings, expired): (Vec<_>, Vec<_>) =
        deal_ring(3, 12, 0).into_iter().map(list).map(|found| (found.listing, found.expired_rows)).unzip();
    let mut reply = Vec::new();
    reply_with_keys(&listings, &mut resp::Writer::new(&mut reply, resp::Protocol::Resp2));
    let names = texts(&resp::parse_reply(&reply).unwrap().unwrap().0);
    assert_eq!((names.len(), BTreeSet::from_iter(names)), (50, BTreeSet::from_iter(numbered("k", 50))));
    assert_eq!(expired.concat().len(), 1);
}

#[test]
fn info_shows_the_keyspace_only_if_the_groups_were_counted() {
    let mut node = node_with(&numbered("k", 50), "");
    let info = text(&node.run("INFO"));
    assert!(info.contains("redis_version:7.2.") && !info.contains("Keyspace"));
    node.check("DBSIZE => 50\nSELECT 2 => OK\nSETEX k 5 v => OK");
    node.server.database_counts = Some(std::array::from_fn(|db| node.view.counts(db as u8)));
    node.check(r"INFO KEYSPACE => '# Keyspace\r\ndb0:keys=50,expires=0\r\ndb2:keys=1,expires=1\r\n'");
}
