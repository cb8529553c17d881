//! What works without an RDMA device. `tests/rdma` has the rest.

use anyhow::Result;
use serde_json::Value;

use crate::http_data::send;
use crate::support::*;

#[test]
fn a_node_that_cannot_use_rdma_refuses_to_start() -> Result<()> {
    let mut cluster = one_node().args(&["--transport", "rdma"]).build()?;
    check_start_fails(&mut cluster.nodes[0], &["cannot use --transport rdma", "RDMA"])?;
    assert!(!cluster.nodes[0].dir.exists());
    Ok(())
}

#[test]
fn check_needs_no_node_and_fails_only_with_a_problem() -> Result<()> {
    let output = testbed::run(testbed::command(BINARY).args(["fabric", "check", "--json"]))?;
    let sections: Value = serde_json::from_str(&output.stdout)?;
    assert_eq!(sections[0]["findings"][0]["name"], "devices");
    let has_problem = |part: &Value| part.to_string().contains("\"problem\"");
    // A problem of the host always fails it. One of a port does so only if no other port is good.
    let is_justified =
        if output.status.success() { !has_problem(&sections[0]) } else { has_problem(&sections) };
    assert!(is_justified, "{output:?}");
    Ok(())
}

#[test]
fn bench_measures_tcp_and_status_shows_each_link() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    let report = cluster.cli(&["fabric", "bench", "--duration", "20ms", "--json"])?.success()?;
    let report: Value = serde_json::from_str(&report)?;
    let [run] = &report["runs"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!([&run["transport"], &run["flows"][1]["sender"]], ["tcp", "n3"]);
    assert!(run["two_to_one"]["flows"][1]["bytes_per_second"].as_f64() > Some(0.0), "{report}");
    assert_refused(&cluster.cli(&["fabric", "bench", "--from", "n9"])?, &["no other node", "n9"]);
    assert_refused(&cluster.cli(&["fabric", "bench", "--duration", "1h"])?, &["from 1ms to 10s"]);
    let probe = br#"{"senders": ["n2"], "transport": "rdma", "duration_ms": 1}"#;
    let refusal = String::from_utf8(send(&cluster.nodes[0], "POST /api/v1/fabric/probe", probe)?.2)?;
    assert!(refusal.contains("--transport rdma"), "{refusal}");

    cluster.nodes[2].kill();
    testbed::wait_until("a lost link to show", || {
        Ok(cluster.status()?.nodes.iter().map(|node| &node.transport).eq(["tcp", "tcp", "none"]))
    })
}
