//! Keys over HTTP.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value as Json, json};
use testbed::{Node, Value};

use crate::support::*;

/// The status code, the content type and the body.
pub fn send(node: &Node, method_and_path: &str, body: &[u8]) -> Result<(u16, String, Vec<u8>)> {
    let (method, path) = method_and_path.split_once(' ').expect("a method and a path");
    let request =
        ureq::http::Request::builder().method(method).uri(format!("http://{}{path}", node.ports.http()));
    let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
    let mut response = agent.run(request.body(body)?)?;
    let content_type = response.body().mime_type().unwrap_or_default().to_owned();
    Ok((response.status().as_u16(), content_type, response.body_mut().read_to_vec()?))
}

pub fn code(node: &Node, method_and_path: &str, body: &str) -> Result<u16> {
    Ok(send(node, method_and_path, body.as_bytes())?.0)
}

pub fn get_json(node: &Node, path: &str) -> Result<Json> {
    let (code, _, body) = send(node, &format!("GET {path}"), b"")?;
    assert_eq!(code, 200, "{path}: {}", String::from_utf8_lossy(&body));
    Ok(serde_json::from_slice(&body)?)
}

#[test]
fn any_key_and_value_make_the_round_trip() -> Result<()> {
    let cluster = one_node().start()?;
    let (node, value) = (&cluster.nodes[0], random_bytes(1, 1 << 20));
    let mut client = node.client()?;
    for (path, key) in [
        ("plain", &b"plain"[..]),
        ("a/b+c", b"a/b+c"),
        ("%00%FF%0D%0A%2F", b"\0\xff\r\n/"),
        ("-?key=", b""),
        ("-?key=..+%2B", b".. +"),
    ] {
        assert_eq!(send(node, &format!("PUT /api/v1/keys/{path}"), &value)?.0, 204, "{path}");
        assert!(client.call(&[b"GET", key])?.as_bytes() == Some(&value), "{path}");
        let expected = (200, "application/octet-stream".to_owned(), value.clone());
        assert!(send(node, &format!("GET /api/v1/keys/{path}"), b"")? == expected, "{path}");
        assert_eq!(code(node, &format!("DELETE /api/v1/keys/{path}"), "")?, 204, "{path}");
        for method in ["GET", "DELETE"] {
            assert_eq!(code(node, &format!("{method} /api/v1/keys/{path}"), "")?, 404, "{path}");
        }
    }
    Ok(())
}

#[test]
fn a_key_has_its_database_and_its_expiry() -> Result<()> {
    let cluster = one_node().start()?;
    let node = &cluster.nodes[0];
    let mut client = node.client()?;
    client.run(&["SELECT", "5"])?;
    for (method, query, expected_code, expected_ttl) in [
        ("PATCH", "ttl=never", 404, -2..=-2),
        ("PUT", "ttl=keep&if_present=true", 404, -2..=-2),
        ("PUT", "ttl=1000&if_absent=true", 204, 900..=1000),
        ("PUT", "if_absent=true", 412, 900..=1000),
        ("PUT", "ttl=keep", 204, 900..=1000),
        ("PATCH", "ttl=5000", 204, 4900..=5000),
        ("PATCH", "ttl=0", 400, 4900..=5000),
        ("PUT", "tll=5", 400, 4900..=5000),
        ("PUT", "ttl=18446744073709551615", 400, 4900..=5000),
        ("PATCH", "ttl=never", 204, -1..=-1),
        ("PATCH", "ttl=never", 204, -1..=-1),
    ] {
        assert_eq!(
            code(node, &format!("{method} /api/v1/keys/k?db=5&{query}"), "v")?,
            expected_code,
            "{query}"
        );
        let ttl = client.call(&["TTL", "k"])?;
        assert!(matches!(&ttl, Value::Integer(ttl) if expected_ttl.contains(ttl)), "{query}: {ttl:?}");
    }
    assert_eq!(code(node, "GET /api/v1/keys/k", "")?, 404);
    assert_eq!(code(node, "GET /api/v1/keys/k?db=16", "")?, 400);
    Ok(())
}

#[test]
fn pages_hold_each_matching_key_once() -> Result<()> {
    let cluster = one_node().groups(3).start()?;
    let node = &cluster.nodes[0];
    let range = json!({"prefix": "k", "from": 1, "to": 5000, "value": "is {n}", "db": 2});
    assert_eq!(code(node, "POST /api/v1/ranges", &range.to_string())?, 200);
    for (filter, count, step) in [("", 700, 1), ("&match=*0", 70, 10)] {
        let (mut cursor, mut seen) = (json!(0), BTreeSet::new());
        while !cursor.is_null() {
            let page = get_json(node, &format!("/api/v1/keys?db=2&count={count}&cursor={cursor}{filter}"))?;
            let keys = page["keys"].as_array().expect("a list");
            assert!(keys.len() <= count);
            assert!(keys.iter().all(|entry| seen.insert(entry["key"].to_string())));
            cursor = page["cursor"].clone();
        }
        assert_eq!(seen, (1..=5000 / step).map(|number| format!("\"k{}\"", number * step)).collect());
    }
    assert_eq!(send(node, "GET /api/v1/keys/k77?db=2", b"")?.2, b"is 77");
    Ok(())
}

#[test]
fn a_listing_holds_only_the_start_of_what_is_large() -> Result<()> {
    let cluster = one_node().start()?;
    let node = &cluster.nodes[0];
    assert_eq!(node.client()?.call(&[&b"SET"[..], &[b'k'; 100_000], &vec![0; 4 << 20]])?, ok());
    let page = get_json(node, "/api/v1/keys")?;
    assert_eq!(
        (&page["keys"][0]["key_bytes"], &page["keys"][0]["value_bytes"]),
        (&json!(100_000), &json!(4 << 20))
    );
    assert!(page.to_string().len() < 12 << 10);
    Ok(())
}

#[test]
fn a_bad_range_or_page_is_refused_and_writes_nothing() -> Result<()> {
    let cluster = one_node().start()?;
    let node = &cluster.nodes[0];
    for range in [
        json!({"from": 2, "to": 1}),
        json!({"from": 0, "to": u64::MAX}),
        json!({"from": 1, "to": 1_000_001}),
        json!({"from": 1, "to": 1_000_000, "value": "x".repeat(2000)}),
        json!({"from": 1, "to": 2, "ttl": 0}),
        json!({"from": 1, "to": 2, "db": 16}),
    ] {
        assert_eq!(code(node, "POST /api/v1/ranges", &range.to_string())?, 400, "{range:.80}");
    }
    for query in ["count=0", "count=1001", "cursor=x", "cursor=-1"] {
        assert_eq!(code(node, &format!("GET /api/v1/keys?{query}"), "")?, 400, "{query}");
    }
    assert_eq!(node.client()?.call(&["DBSIZE"])?, Value::Integer(0));
    Ok(())
}

#[test]
fn a_key_is_located_in_the_group_that_counts_it() -> Result<()> {
    let cluster = one_node().groups(4).start()?;
    let node = &cluster.nodes[0];
    node.client()?.set("foo", "bar")?;
    let location = get_json(node, "/api/v1/locate?key=foo")?;
    let status = get_json(node, "/api/v1/status")?;
    let holder = status["groups"].as_array().into_iter().flatten().find(|group| group["keys"] == 1);
    assert_eq!(
        (&location["slot"], Some(&location["group"])),
        (&json!(12182), holder.map(|group| &group["id"]))
    );
    Ok(())
}

#[test]
fn the_openapi_document_is_whole() -> Result<()> {
    let cluster = one_node().start()?;
    let document = get_json(&cluster.nodes[0], "/api/openapi.json")?;
    for (path, method) in
        [("/api/v1/keys/{key}", "put"), ("/api/v1/ring/{point}", "delete"), ("/metrics", "get")]
    {
        assert!(document["paths"][path][method]["summary"].is_string(), "{method} {path}");
    }
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap_or_default();
        assert!(document.pointer(pointer).is_some(), "{pointer} is missing");
    }
    Ok(())
}
