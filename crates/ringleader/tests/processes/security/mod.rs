//! Users, logins, TLS, and what a node tells about itself.

mod late_body;
mod tls;
mod users;
mod watching;
mod web;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use testbed::{Client, Node, Value};

use crate::support::ok;

fn call(client: &mut Client, request: &str) -> Result<Value> {
    client.call(&request.split(' ').collect::<Vec<_>>())
}

#[track_caller]
fn run(client: &mut Client, request: &str) {
    assert_eq!(call(client, request).unwrap(), ok(), "{request}");
}

fn text(client: &mut Client, request: &str) -> Result<String> {
    Ok(format!("{:?}", call(client, request)?))
}

fn log_in(node: &Node, user: &str, password: &str) -> Result<Client> {
    let mut client = node.client()?;
    client.run(&["AUTH", user, password])?;
    Ok(client)
}

fn basic(user: &str, password: &str) -> (&'static str, String) {
    ("Authorization", format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
}

fn http(
    node: &Node,
    route: &str,
    headers: &[&(&str, String)],
    body: &str,
) -> Result<ureq::http::Response<String>> {
    let (method, path) = route.split_once(' ').expect("a method and a path");
    let mut request = ureq::http::Request::builder().method(method);
    for (name, value) in headers {
        request = request.header(*name, value);
    }
    let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let url = format!("http://{}{path}", node.ports.http());
    let (head, mut body) = agent.run(request.uri(url).body(body)?)?.into_parts();
    Ok(ureq::http::Response::from_parts(head, body.read_to_string()?))
}

fn code(node: &Node, route: &str, headers: &[&(&str, String)]) -> Result<u16> {
    Ok(http(node, route, headers, "")?.status().as_u16())
}
