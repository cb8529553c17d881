//! Metrics, probes, advice, and the events and samples under the console.

use anyhow::{Result, ensure};
use testbed::{Node, retry, wait_until};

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

fn answer(node: &Node, route: &str) -> Result<String> {
    let (code, _, body) = send(node, route, b"")?;
    Ok(format!("{code} {}", String::from_utf8(body)?.trim_end()))
}

#[test]
fn one_group_that_is_down_fails_only_the_probe_for_all_groups() -> Result<()> {
    let mut cluster = three_nodes().groups(2).replicas(1).start()?;
    let leaders = cluster.leaders()?;
    let spare = 3 - leaders[0] - leaders[1];
    let expect = |node: &Node, probe: &str, expected: &str| {
        retry(expected, || {
            let answer = answer(node, &format!("GET {probe}"))?;
            ensure!(answer == expected, "{probe}: {answer}");
            Ok(())
        })
    };
    expect(&cluster.nodes[spare], "/readyz/all", "200 ok")?;
    cluster.nodes[leaders[1]].kill();
    for node in [leaders[0], spare].map(|index| &cluster.nodes[index]) {
        expect(node, "/readyz", "200 ok, but group 2 has no leader")?;
        expect(node, "/readyz/all", "503 not ready: group 2 has no leader")?;
        assert_eq!(metric(node, "ringleader_ready")?, Some(1.0));
    }
    cluster.nodes[leaders[0]].kill();
    let cut_off = "503 not ready: this node hears from no leader, nor from a majority of the voters";
    expect(&cluster.nodes[spare], "/readyz", cut_off)
}

/// What the status, a command, a change and a backup say of a node that is in no cluster.
fn advice(node: &Node) -> Result<[String; 4]> {
    let backup = node.dir.with_extension("rlb");
    Ok([
        node.cli(&["status"])?.success()?,
        format!("{:?}", node.client()?.call(&["GET", "k"])?),
        answer(node, "POST /api/v1/verify")?,
        node.cli(&["backup", &backup.to_string_lossy()])?.stderr,
    ])
}

#[test]
fn init_is_advised_only_where_there_is_no_sign_of_a_cluster() -> Result<()> {
    let expect = |node: &Node, phrase: &str| {
        retry(phrase, || {
            let advice = advice(node)?;
            let fits = |text: &String| {
                text.contains(phrase) && text.contains("ringleader init") == (phrase == "ringleader init")
            };
            ensure!(advice.iter().all(fits), "{advice:?}");
            Ok(())
        })
    };
    let mut cluster = three_nodes().build()?;
    cluster.start_all()?;
    expect(&cluster.nodes[0], "ringleader init")?;
    cluster.init()?;

    cluster.nodes[1].kill();
    cluster.nodes[0].wipe()?;
    cluster.nodes[0].start()?;
    expect(&cluster.nodes[0], "the cluster of node n3 to admit it")?;
    cluster.nodes[2].kill();
    expect(&cluster.nodes[0], "waits for a link to")
}
