//! A request that is still being sent when its user loses the right to make it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use anyhow::Result;

use super::{basic, run};
use crate::support::*;

#[test]
fn a_change_is_refused_if_its_user_is_no_admin_once_the_body_has_come() -> Result<()> {
    let cluster = one_node().start()?;
    let (node, body) = (&cluster.nodes[0], r#"{"points": 0}"#);
    let mut admin = node.client()?;
    for (rules, code, groups) in [("-@admin", "403", 1), ("off", "401", 1), ("-flushall", "202", 2)] {
        run(&mut admin, "ACL SETUSER operator on >pw +@all");
        let mut socket = TcpStream::connect(node.ports.http())?;
        write!(
            socket,
            "POST /api/v1/groups HTTP/1.1\r\nHost: localhost\r\nAuthorization: {}\r\nExpect: 100-continue\r\n\
             Content-Length: {}\r\n\r\n",
            basic("operator", "pw").1,
            body.len()
        )?;
        let lines = BufReader::new(socket.try_clone()?).lines().map_while(Result::ok);
        let mut codes = lines.filter_map(|line| Some(line.strip_prefix("HTTP/1.1 ")?[..3].to_owned()));
        assert_eq!(codes.next().as_deref(), Some("100"));
        run(&mut admin, &format!("ACL SETUSER operator {rules}"));
        socket.write_all(body.as_bytes())?;
        assert_eq!((codes.next().as_deref(), node.status()?.groups.len()), (Some(code), groups), "{rules}");
    }
    Ok(())
}
