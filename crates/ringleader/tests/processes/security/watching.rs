//! `INFO`, `SLOWLOG` and JSON logs.

use anyhow::{Context, Result};
use testbed::{Client, Value, wait_until};

use super::{call, log_in, run, text};
use crate::support::*;

fn info_number(client: &mut Client, field: &str) -> Result<u64> {
    let info = call(client, "INFO")?;
    let mut lines = str::from_utf8(info.as_bytes().context("no text")?)?.lines();
    Ok(lines
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
        .context("no such field")?
        .parse()?)
}

#[test]
fn info_describes_the_process_and_its_load() -> Result<()> {
    let mut cluster = one_node().args(&["--max-clients", "77"]).start()?;
    let client = &mut cluster.nodes[0].client()?;
    assert_eq!(info_number(client, "process_id")?, u64::from(cluster.nodes[0].process()?.id()));
    assert_eq!((info_number(client, "maxclients")?, info_number(client, "nodes_up")?), (77, 1));
    assert!(!cfg!(target_os = "linux") || info_number(client, "used_memory")? > 1 << 20);
    wait_until("a rate", || Ok(info_number(client, "instantaneous_ops_per_sec")? > 0))
}

#[test]
fn the_slow_log_has_what_passes_its_threshold_but_no_secret() -> Result<()> {
    let mut cluster =
        one_node().env("RINGLEADER_PASSWORD", "secret1").args(&["--slowlog-threshold=0s"]).start()?;
    let node = &mut cluster.nodes[0];
    let client = &mut log_in(node, "default", "secret1")?;
    run(client, "ACL SETUSER app on >secret2");
    call(client, "HELLO 2 AUTH app secret3")?;
    run(client, "SET slow value");
    let newest = call(client, "SLOWLOG GET 1")?;
    let entry = newest.as_elements().unwrap()[0].as_elements().unwrap();
    assert!(entry[2].as_integer() > Some(0) && format!("{:?}", entry[3]).contains("slow"), "{entry:?}");
    assert!(text(client, "SLOWLOG GET -1")?.contains("SETUSER"));
    for request in ["SLOWLOG GET -1", "CLIENT LIST", "CONFIG GET *", "INFO"] {
        assert!(!text(client, request)?.contains("secret"), "{request}");
    }

    node.args = vec!["--slowlog-threshold=1h".into()];
    node.restart()?;
    let client = &mut log_in(node, "default", "secret1")?;
    run(client, "SET fast value");
    assert_eq!(call(client, "SLOWLOG LEN")?, Value::Integer(0));
    Ok(())
}

#[test]
fn every_line_of_a_json_log_is_an_object_even_the_last() -> Result<()> {
    let mut cluster = one_node().args(&["--log-format", "json"]).start()?;
    let node = &mut cluster.nodes[0];
    run(&mut node.client()?, "ACL SETUSER \"app\"");
    node.stop()?;
    node.name = "other".into();
    check_start_fails(node, &["--name"])?;
    let lines: Vec<serde_json::Value> = node.log().lines().map(str::parse).collect::<Result<_, _>>()?;
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["message"].is_string()));
    assert!(lines.iter().any(|line| line["change"] == "set \"app\""));
    assert_eq!(lines.last().unwrap()["level"], "ERROR");
    Ok(())
}
