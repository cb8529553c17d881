//! Metrics, and the events and samples under the console.

use anyhow::Result;
use testbed::{Node, wait_until};

use crate::http_data::{get_json, send};
use crate::support::*;

/// The value of the sample with exactly this name and these labels.
pub fn metric(node: &Node, series: &str) -> Result<Option<f64>> {
    let text = String::from_utf8(send(node, "GET /metrics", b"")?.2)?;
    Ok(text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok()))
}

#[test]
fn metrics_count_this_nodes_commands_and_connections() -> Result<()> {
    let cluster = one_node().start()?;
    let node = &cluster.nodes[0];
    write_keys(node, 1..=25)?;
    let mut idle = node.client()?;
    idle.call(&["PING"])?;
    for (series, value) in [
        ("ringleader_connections", 1.0),
        ("ringleader_commands_total", 25.0),
        ("ringleader_command_duration_seconds_bucket{le=\"+Inf\"}", 25.0),
        ("ringleader_group_keys{group=\"1\"}", 25.0),
        ("ringleader_group_leader{group=\"1\",node=\"n1\"}", 1.0),
        ("ringleader_group_lag_entries{group=\"1\",node=\"n1\"}", 0.0),
        ("ringleader_node_disk_full{node=\"n1\",site=\"default\"}", 0.0),
    ] {
        wait_until(series, || Ok(metric(node, series)? == Some(value)))?;
    }
    assert!(metric(node, "ringleader_command_duration_seconds_sum")? > Some(0.0));
    assert!(metric(node, "process_resident_memory_bytes")? > Some(1e6));
    Ok(())
}

#[test]
fn any_node_shows_the_others_traffic_and_a_failover() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    let leader = cluster.leader()?;
    let watcher = (leader + 1) % 3;
    wait_until("another node's commands in a sample", || {
        write_keys(&cluster.nodes[leader], 1..=5)?;
        let activity = get_json(&cluster.nodes[watcher], "/api/v1/activity")?;
        let mut samples = activity["samples"].as_array().into_iter().flatten();
        Ok(samples
            .any(|sample| sample["commands_per_second"].as_f64() > Some(0.0) && sample["p99_us"].is_u64()))
    })?;

    cluster.nodes[leader].kill();
    let successor = cluster.leader()?;
    let (dead, heir, watcher) =
        (&cluster.nodes[leader].name, &cluster.nodes[successor].name, &cluster.nodes[watcher]);
    wait_until("the events of a failover", || {
        let events = get_json(watcher, "/api/v1/activity")?["events"].to_string();
        let since = events.rsplit_once(&format!("Node {dead} is down")).unwrap_or_default().1;
        Ok(since.contains(&format!("Node {heir} leads group 1")))
    })?;
    assert_eq!(
        metric(watcher, &format!("ringleader_node_up{{node=\"{dead}\",site=\"default\"}}"))?,
        Some(0.0)
    );
    Ok(())
}
