//! The HTTP port.

mod conditions;

use std::io::Write;
use std::net::TcpStream;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use testbed::{Node, wait_until};

use crate::support::*;

const LOCAL: &str = "Host: localhost:8379";

/// The status code and the body.
fn request(node: &Node, method_and_path: &str, headers: &[&str], body: &str) -> Result<(u16, String)> {
    let mut socket = TcpStream::connect(node.ports.http())?;
    let head = format!("{method_and_path} HTTP/1.1\r\nConnection: close\r\nContent-Length: {}", body.len());
    socket.write_all(format!("{head}\r\n{}\r\n\r\n{body}", headers.join("\r\n")).as_bytes())?;
    let response = std::io::read_to_string(socket)?;
    let (head, body) = response.split_once("\r\n\r\n").context("no response")?;
    Ok((head.split(' ').nth(1).context("no status")?.parse()?, body.to_owned()))
}

fn code(node: &Node, method_and_path: &str, headers: &[&str]) -> Result<u16> {
    Ok(request(node, method_and_path, headers, "")?.0)
}

#[test]
fn a_node_is_healthy_at_once_and_ready_after_init() -> Result<()> {
    let mut cluster = one_node().build()?;
    cluster.start_all()?;
    let node = &cluster.nodes[0];
    assert_eq!((code(node, "GET /healthz", &[LOCAL])?, code(node, "GET /readyz", &[LOCAL])?), (200, 503));
    let init = || request(node, "POST /api/v1/init", &[LOCAL], r#"{"replicas": 1}"#);
    wait_until("init", || Ok(init()?.0 == 202))?;
    wait_until("readiness", || Ok(code(node, "GET /readyz", &[LOCAL])? == 200))?;

    let status: serde_json::Value =
        serde_json::from_str(&request(node, "GET /api/v1/status", &[LOCAL], "")?.1)?;
    assert_eq!(status["nodes"][0]["transport"], "tcp");
    assert_eq!(status["groups"][0]["voters"], serde_json::json!(["n1"]));
    assert_eq!(status["ring"][0]["group"], 1);
    Ok(())
}

#[test]
fn bad_requests_get_a_json_error() -> Result<()> {
    let cluster = one_node().start()?;
    for (route, body, expected) in [
        ("POST /api/v1/init", "", 400),
        ("POST /api/v1/groups", "{", 400),
        ("POST /api/v1/groups", r#"{"point": 3}"#, 400),
        ("PUT /api/v1/ring/65536", r#"{"group": 1}"#, 400),
        ("PUT /api/v1/groups/1/leader", r#"{"node": "nobody"}"#, 400),
        ("DELETE /api/v1/groups/1", "", 400),
        ("GET /api/v2/status", "", 404),
    ] {
        let (code, text) = request(&cluster.nodes[0], route, &[LOCAL], body)?;
        assert_eq!(code, expected, "{route}: {text}");
        assert!(serde_json::from_str::<serde_json::Value>(&text)?["error"].is_string(), "{route}: {text}");
    }
    Ok(())
}

#[test]
fn a_web_page_can_do_nothing() -> Result<()> {
    let mut cluster = one_node().build()?;
    cluster.start_all()?;
    let node = &cluster.nodes[0];
    for headers in [
        &["Host: pages.example"][..],
        &["Host: 127.0.0.1.pages.example:8379", "Origin: http://127.0.0.1.pages.example:8379"],
        &[LOCAL, "Origin: http://pages.example"],
        &[LOCAL, "Origin: http://localhost:3000"],
        &[LOCAL, "Origin: null"],
    ] {
        assert_eq!(request(node, "POST /api/v1/init", headers, r#"{"replicas": 1}"#)?.0, 403, "{headers:?}");
        assert_eq!(code(node, "GET /api/v1/status", headers)?, 403, "{headers:?}");
    }
    assert_eq!(code(node, "GET /api/v1/status", &[LOCAL, "Origin: http://localhost:8379"])?, 200);
    assert!(node.status()?.groups.is_empty());
    Ok(())
}

#[test]
fn the_password_guards_the_api_but_not_the_probes() -> Result<()> {
    let cluster = one_node().env("RINGLEADER_PASSWORD", PASSWORD).start()?;
    let (node, host) = (&cluster.nodes[0], "Host: db1.example");
    let bearer = format!("Authorization: Bearer {PASSWORD}");
    let basic = format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("default:{PASSWORD}")));
    for (headers, expected) in [
        (&[host][..], 401),
        (&[host, "Authorization: Bearer correct"], 401),
        (&[host, "Authorization: Basic !"], 401),
        (&[host, &bearer], 200),
        (&[host, &basic], 200),
        (&[host, &basic, "Origin: http://pages.example"], 403),
    ] {
        assert_eq!(code(node, "GET /api/v1/status", headers)?, expected, "{headers:?}");
    }
    assert_eq!(code(node, "DELETE /api/v1/nodes/n1", &[host])?, 401);
    assert_eq!(code(node, "GET /healthz", &[host])?, 200);

    // A page can point a name of its own at the node, and would only have to guess the user.
    let mut client = node.client()?;
    client.run(&["AUTH", PASSWORD])?;
    client.run(&["ACL", "SETUSER", "open", "on", "nopass", "~*", "+@all"])?;
    let open = format!("Authorization: Basic {}", BASE64_STANDARD.encode("open:"));
    assert_eq!(code(node, "GET /api/v1/status", &[host, &open])?, 403);
    assert_eq!(code(node, "GET /api/v1/status", &["Host: 192.0.2.1:8379", &open])?, 200);
    Ok(())
}
