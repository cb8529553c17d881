//! What emulation can show: counts of work, and bandwidth beside a reference in the same run.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use testbed::{Cluster, Process, wait_until};

use crate::support::*;

const BATCHES: u64 = 200;
const BANDWIDTH_ROUNDS: usize = 3;

#[test]
#[ignore = "needs the lab"]
fn fabric_check_reports_the_device() -> Result<()> {
    let text = tool(&format!("'{BINARY}' fabric check --rdma-tos 106"))?;
    println!("\n{text}");
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for finding in ["devices ok rxe0", "RoCE version ok v2", "MTU ok 4096", "PFC priorities unknown unknown"]
    {
        assert!(words.contains(finding), "{finding}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn work_per_batch_and_bandwidth() -> Result<()> {
    count_work("tcp", &mut three_nodes("tcp").start()?)?;
    let mut cluster = three_nodes("rdma").args(&["--rdma-encryption", "off"]).start()?;
    wait_for_transports(&cluster.nodes[0], &["rdma"; 3])?;
    count_work("rdma", &mut cluster)?;
    println!("{}", cluster.cli(&["fabric", "bench", "--duration", "500ms"])?.success()?);

    // The host's load comes and goes, so the two take turns, and each counts with its best round.
    let (mut ours, mut reference) = (0.0_f64, 0.0_f64);
    for round in 1..=BANDWIDTH_ROUNDS {
        let (link, tool) = (link_bytes_per_second(&mut cluster)?, ib_send_bw_bytes_per_second(&cluster)?);
        println!("round {round}: link {:.1} MB/s, ib_send_bw {:.1} MB/s", link / 1e6, tool / 1e6);
        (ours, reference) = (ours.max(link), reference.max(tool));
    }
    println!("unencrypted bandwidth: {:.2}x ib_send_bw", ours / reference);
    Ok(())
}

/// Each write waits for the one before, so each is a batch.
fn count_work(transport: &str, cluster: &mut Cluster) -> Result<()> {
    let (leader, trace) = (cluster.leader()?, cluster.dir().join("trace"));
    let log = cluster.dir().join("strace.log");
    let leader = &mut cluster.nodes[leader];
    let (mut client, before) = (leader.client()?, metrics(leader)?);
    // Without -f this traces the main thread alone, which is the event loop.
    let mut strace = Command::new("strace");
    strace.args(["-y", "-s0", "-p", &leader.process()?.id().to_string(), "-o"]).arg(&trace);
    let mut strace = Process::spawn(&mut strace, &log)?;
    wait_until("strace", || Ok(std::fs::read_to_string(&log)?.contains("attached")))?;
    (0..BATCHES).try_for_each(|key| client.set(&key.to_string(), &"v".repeat(256)))?;
    strace.terminate()?;

    let after = metrics(leader)?;
    let per_batch = |name| (link_total(&after, name) - link_total(&before, name)) as f64 / BATCHES as f64;
    println!("\n{transport}, at the leader, per batch of one 256-byte SET to two followers:");
    for name in ["work_requests", "doorbells", "sent_bytes", "received_bytes", "copied_bytes"] {
        println!("  {:7.2} {name}", per_batch(name));
    }
    let calls = count_calls(&std::fs::read_to_string(trace)?);
    println!("  {:7.2} system calls, of which", calls.values().sum::<u64>() as f64 / BATCHES as f64);
    for (call, count) in calls.iter().filter(|&(_, count)| count * 20 >= BATCHES) {
        println!("    {:7.2} {call}", *count as f64 / BATCHES as f64);
    }
    if transport == "rdma" {
        assert!((1.0..=5.0).contains(&per_batch("work_requests")));
        assert!(
            per_batch("copied_bytes") <= per_batch("sent_bytes") * 1.05,
            "a small message is copied once"
        );
    }
    Ok(())
}

/// By name, and by the kind of file that they act on.
fn count_calls(trace: &str) -> BTreeMap<String, u64> {
    let kinds =
        [("uverbs", " on the device"), ("infinibandevent", " of a notice"), ("socket:", " on a socket")];
    let mut calls = BTreeMap::new();
    for (name, arguments) in trace.lines().filter_map(|line| line.split_once('(')) {
        let kind = kinds.iter().find(|(file, _)| arguments.contains(file)).map_or("", |(_, kind)| kind);
        *calls.entry(format!("{name}{kind}")).or_default() += 1;
    }
    calls
}

fn link_bytes_per_second(cluster: &mut Cluster) -> Result<f64> {
    let url = format!("http://{}/api/v1/fabric/probe", cluster.nodes[0].ports.http());
    let probe = r#"{"senders": ["n2"], "transport": "rdma", "duration_ms": 2000}"#;
    let flows: Value = serde_json::from_str(&ureq::post(url).send(probe)?.body_mut().read_to_string()?)?;
    assert_eq!(flows[0]["encrypted"], false);
    flows[0]["bytes_per_second"].as_f64().context("no bandwidth")
}

/// With its default messages of 64 KiB. It prints a bandwidth of 0 whenever emulation upsets its estimate of the
/// CPU's clock, so this goes by its count of messages: those of 4 s, less a margin of 1 s at each end.
fn ib_send_bw_bytes_per_second(cluster: &Cluster) -> Result<f64> {
    const COUNTED_SECONDS: f64 = 2.0;
    let line = "ib_send_bw -d rxe0 -R -F -p 18515 --duration 4 --margin 1";
    let mut server = Command::new("sh");
    let mut server =
        Process::spawn(server.args(["-c", &format!("exec {line}")]), &cluster.dir().join("server.log"))?;
    wait_until("ib_send_bw", || Ok(tool("rdma resource show cm_id")?.contains("LISTEN")))?;
    let report = tool(&format!("{line} {}", fabric_address()))?;
    server.wait_for_exit()?;
    let row =
        report.lines().skip_while(|line| !line.contains("BW average[MB/sec]")).nth(1).unwrap_or_default();
    let columns: Vec<f64> = row.split_whitespace().map_while(|column| column.parse().ok()).collect();
    let [bytes, messages, _peak, mebibytes_per_second, ..] = columns[..] else { bail!("{report}") };
    ensure!(messages > 0.0, "{report}");
    println!("ib_send_bw says {messages} messages and {mebibytes_per_second} MiB/s");
    Ok(bytes * messages / COUNTED_SECONDS)
}
