//! The elements of collections and streams over HTTP.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value as Json, json};
use testbed::samples::{self, LARGE_LENGTH};
use testbed::{Node, Value};

use crate::http_data::{get_json, send};
use crate::support::*;

pub fn change(node: &Node, query: &str, body: &Json) -> Result<u16> {
    Ok(send(node, &format!("POST /api/v1/elements?{query}"), body.to_string().as_bytes())?.0)
}

/// Follows the cursor to the end.
pub fn elements(node: &Node, query: &str) -> Result<Vec<Json>> {
    let (mut found, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = get_json(node, &format!("/api/v1/elements?{query}{cursor}"))?;
        found.extend_from_slice(page["elements"].as_array().context("no elements")?);
        let Some(next) = page["cursor"].as_str() else { return Ok(found) };
        cursor = format!("&cursor={next}");
    }
}

#[test]
fn pages_hold_each_element_once() -> Result<()> {
    let cluster = one_node().start()?;
    let node = &cluster.nodes[0];
    samples::write(&mut node.client()?)?;
    for (kind, more) in [("hash", 1), ("list", 0), ("set", 0), ("zset", 0), ("stream", -7)] {
        let length = LARGE_LENGTH.saturating_add_signed(more);
        let found = elements(node, &format!("key=large-{kind}&db=9&count=333"))?;
        let distinct: BTreeSet<_> = found.iter().map(Json::to_string).collect();
        assert_eq!((found.len(), distinct.len()), (length, length), "{kind}");
        assert_eq!(get_json(node, &format!("/api/v1/describe?key=large-{kind}"))?["length"], length);
    }
    assert_eq!(elements(node, "key=large-zset&match=member-299[0-9]*")?.len(), 10);
    let page = get_json(node, "/api/v1/elements?key=large-stream&cursor=32&count=2")?;
    assert_eq!(
        [&page["elements"][0]["id"], &page["elements"][1]["id"], &page["cursor"]],
        ["32-1", "29-1", "28-1"]
    );
    let list = elements(node, "key=list")?;
    assert_eq!(list[1], json!({"type": "list", "index": 1, "value": {"base64": "AP8NCg=="}}));
    assert_eq!(list[3]["value"]["bytes"], 100_000);
    let groups = get_json(node, "/api/v1/consumer-groups?key=stream-trimmed")?;
    assert_eq!(
        groups,
        json!([{"name": "g", "consumers": 1, "pending": 2, "last_delivered_id": "2-0", "lag": 0}])
    );
    for (query, code) in [
        ("elements?key=missing", 404),
        ("consumer-groups?key=missing", 404),
        ("elements?key=bitmap", 400),
        ("elements?key=list&match=a", 400),
        ("elements?key=list&cursor=-1", 400),
        ("elements?key=list&cursor=18446744073709551615", 400),
        ("elements?key=set&cursor=x", 400),
        ("elements?key=stream&cursor=x", 400),
        ("elements?key=set&count=0", 400),
    ] {
        assert_eq!(send(node, &format!("GET /api/v1/{query}"), b"")?.0, code, "{query}");
    }
    Ok(())
}

#[test]
fn an_element_is_added_replaced_and_removed_and_its_key_keeps_the_expiry() -> Result<()> {
    let cluster = one_node().start()?;
    let (node, binary) = (&cluster.nodes[0], json!({"base64": "AP8="}));
    for (old, new) in [
        (
            json!({"type": "hash", "field": "a", "value": "1"}),
            json!({"type": "hash", "field": binary, "value": ""}),
        ),
        (
            json!({"type": "hash", "field": "a", "value": "1"}),
            json!({"type": "hash", "field": "a", "value": "2"}),
        ),
        (
            json!({"type": "list", "index": 0, "value": "a"}),
            json!({"type": "list", "index": 0, "value": binary}),
        ),
        (json!({"type": "set", "member": binary}), json!({"type": "set", "member": ""})),
        (
            json!({"type": "zset", "member": "a", "score": "0.1"}),
            json!({"type": "zset", "member": "b", "score": "-inf"}),
        ),
    ] {
        for code in [204, 412] {
            assert_eq!(change(node, "key=k&if_absent=true&ttl=1000", &json!({"new": old}))?, code, "{old}");
        }
        assert_eq!(json!(elements(node, "key=k")?), json!([old]));
        assert_eq!(change(node, "key=k", &json!({"old": old, "new": new}))?, 204, "{new}");
        let page = get_json(node, "/api/v1/elements?key=k")?;
        assert!(page["elements"] == json!([new]) && page["ttl_ms"].as_i64() > Some(900_000), "{page}");
        for code in [204, 404] {
            assert_eq!(change(node, "key=k", &json!({"old": new}))?, code, "{new}");
        }
    }
    let entry = json!({"type": "stream", "id": "5-1", "fields": [{"field": "f", "value": binary}]});
    assert_eq!(change(node, "key=k", &json!({"new": entry}))?, 204);
    assert_eq!(json!(elements(node, "key=k")?), json!([entry]));
    assert_eq!(change(node, "key=k", &json!({"old": entry}))?, 204);
    assert_eq!(node.client()?.call(&["XLEN", "k"])?, Value::Integer(0));
    Ok(())
}

#[test]
fn a_list_loses_only_the_element_that_was_meant() -> Result<()> {
    let cluster = one_node().start()?;
    let (node, mut client) = (&cluster.nodes[0], cluster.nodes[0].client()?);
    client.call(&["RPUSH", "list", "a", "b", "a", &"long".repeat(50_000)])?;
    let shown = elements(node, "key=list")?;
    for index in [3, 2] {
        assert_eq!(change(node, "key=list", &json!({"old": shown[index]}))?, 204);
    }
    client.call(&["LPUSH", "list", "first"])?;
    assert_eq!(change(node, "key=list", &json!({"old": shown[1]}))?, 404);
    let values: Vec<_> = elements(node, "key=list")?.iter().map(|element| element["value"].clone()).collect();
    assert_eq!(values, ["first", "a", "b"]);
    Ok(())
}

#[test]
fn a_bad_change_is_refused_and_loses_nothing() -> Result<()> {
    let cluster = one_node().start()?;
    let node = &cluster.nodes[0];
    node.client()?.call(&["ZADD", "k", "1", "a"])?;
    let old = json!({"type": "zset", "member": "a", "score": "1"});
    for new in [
        json!({"type": "zset", "member": "b", "score": "nan"}),
        json!({"type": "zset", "member": "b"}),
        json!({"type": "zset", "member": {"base64": "!"}, "score": "1"}),
        json!({"type": "zset", "member": {"base64": "YQ==", "bytes": 70_000}, "score": "1"}),
        json!({"type": "zset", "member": "b", "score": "1", "index": 3}),
        json!({"type": "set", "member": "b"}),
    ] {
        assert_eq!(change(node, "key=k", &json!({"old": old, "new": new}))?, 400, "{new}");
    }
    let option_as_id =
        json!({"type": "stream", "id": "NOMKSTREAM", "fields": [{"field": "f", "value": "v"}]});
    for (query, body) in [
        ("key=k", json!({})),
        ("key=k", json!({"new": {"type": "set", "member": "b"}})),
        ("key=k&ttl=5", json!({"new": old})),
        ("key=other", json!({"new": option_as_id})),
    ] {
        assert_eq!(change(node, query, &body)?, 400, "{query} {body}");
    }
    assert_eq!(elements(node, "key=k")?, [old]);
    Ok(())
}
