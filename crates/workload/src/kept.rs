//! Keys that are stored first and never change. Every listing of their database must show them all.

use std::collections::BTreeSet;

use resp::Value;

use super::EDGE_TAG;
use super::client::Client;

/// In the middle, so that a move copies some of the other databases before this one and some after.
pub(super) const DATABASE: usize = 8;
const KEYS: usize = 120;

fn key(index: usize) -> String {
    format!("{}kept{index}", if index.is_multiple_of(20) { &EDGE_TAG } else { "" })
}

fn value(index: usize, bytes: usize) -> String {
    format!("{index}{}", "x".repeat(bytes))
}

pub(super) async fn store(mut client: Client, value_bytes: usize) {
    client.database = DATABASE;
    for index in 0..KEYS {
        client.insist(&format!("SET {} {}", key(index), value(index, value_bytes))).await;
    }
}

pub(super) async fn keep_listing(mut client: Client) {
    client.database = DATABASE;
    let all: BTreeSet<_> = (0..KEYS).map(key).collect();
    while client.rest(100).await {
        assert_eq!(scan(&mut client).await, all, "SCAN is wrong");
        assert_eq!(names(&client.insist("KEYS *").await).collect::<BTreeSet<_>>(), all, "KEYS is wrong");
        assert_eq!(client.insist("DBSIZE").await, Value::Integer(KEYS as i64), "DBSIZE is wrong");
    }
}

pub(super) async fn check(mut client: Client, value_bytes: usize) {
    client.database = DATABASE;
    for index in 0..KEYS {
        let stored = client.insist(&format!("GET {}", key(index))).await;
        assert!(stored == Value::Bulk(value(index, value_bytes).into()), "{} has changed", key(index));
    }
}

async fn scan(client: &mut Client) -> BTreeSet<String> {
    let (mut found, mut cursor) = (BTreeSet::new(), "0".to_owned());
    loop {
        let count = client.rng.usize(1..30);
        let page = client.insist(&format!("SCAN {cursor} COUNT {count}")).await;
        let Some([next, keys]) = page.as_elements() else { panic!("SCAN answered {page:?}") };
        found.extend(names(keys));
        cursor = text(next);
        if cursor == "0" {
            return found;
        }
        client.rest(100).await;
    }
}

fn names(keys: &Value) -> impl Iterator<Item = String> {
    keys.as_elements().unwrap_or_else(|| panic!("{keys:?} is no list of keys")).iter().map(text)
}

fn text(value: &Value) -> String {
    String::from_utf8_lossy(value.as_bytes().expect("a string")).into_owned()
}
