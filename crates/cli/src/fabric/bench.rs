//! `ringleader fabric bench`.

use std::time::Duration;

use anyhow::{Result, ensure};
use api::bodies::{Flow, Probe, Transport};
use protocol::Status;
use serde::Serialize;
use ureq::http::Method;

use crate::client::{Client, json};
use crate::options::Options;
use crate::render::{escaped, table};

/// Two senders that together get less than this share of one sender's bandwidth have collapsed.
const COLLAPSE_BELOW: f64 = 0.7;
/// Covers the longest probe with its handshakes.
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct BenchArgs {
    /// The senders. The first two also send at once [default: all that are up at the receiver's site]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    from: Vec<String>,
    /// How long each sender sends, at most 10s
    #[arg(long, default_value = "2s", value_parser = humantime::parse_duration)]
    duration: Duration,
}

#[derive(Serialize)]
struct Report {
    receiver: String,
    runs: Vec<Run>,
}

#[derive(Serialize)]
struct Run {
    transport: Transport,
    /// Each sender alone.
    flows: Vec<Flow>,
    two_to_one: Option<TwoToOne>,
}

#[derive(Serialize)]
struct TwoToOne {
    flows: Vec<Flow>,
    /// Their sum, over what the faster of the two reaches alone.
    ratio: f64,
    collapsed: bool,
}

pub fn run(args: BenchArgs, options: &Options) -> Result<()> {
    let client = options.client()?;
    let status = client.status()?;
    let senders = if args.from.is_empty() { neighbours(&status) } else { args.from };
    ensure!(!senders.is_empty(), "no other node is up at this site: name senders with --from");
    let mut runs = vec![measure(&client, &senders, Transport::Tcp, args.duration)?];
    let has_rdma = |name: &String| {
        status.nodes.iter().any(|node| node.name == *name && node.transport == Transport::Rdma.to_string())
    };
    let rdma_senders: Vec<_> = senders.into_iter().filter(has_rdma).collect();
    if !rdma_senders.is_empty() {
        runs.push(measure(&client, &rdma_senders, Transport::Rdma, args.duration)?);
    }
    let report = Report { receiver: status.node, runs };
    options.print(&report, &render(&report))
}

fn neighbours(status: &Status) -> Vec<String> {
    let site = status.nodes.iter().find(|node| node.name == status.node).map(|node| &node.site);
    let nodes =
        status.nodes.iter().filter(|node| node.up && node.name != status.node && Some(&node.site) == site);
    nodes.map(|node| node.name.clone()).collect()
}

fn measure(client: &Client, senders: &[String], transport: Transport, time: Duration) -> Result<Run> {
    let probe = |senders: &[String]| {
        let duration_ms = time.as_millis().try_into().unwrap_or(u64::MAX);
        let body = json(&Probe { senders: senders.to_vec(), transport, duration_ms });
        client.call::<Vec<Flow>>(Method::POST, "fabric/probe", body, Some(PROBE_TIMEOUT))
    };
    let mut flows = Vec::new();
    for sender in senders.chunks(1) {
        flows.extend(probe(sender)?);
    }
    let together = senders.get(..2).map(probe).transpose()?;
    Ok(Run { transport, two_to_one: together.map(|together| TwoToOne::judge(&flows, together)), flows })
}

impl TwoToOne {
    fn judge(alone: &[Flow], together: Vec<Flow>) -> Self {
        let best_alone = alone.iter().take(2).map(|flow| flow.bytes_per_second).fold(1.0, f64::max);
        let ratio = together.iter().map(|flow| flow.bytes_per_second).sum::<f64>() / best_alone;
        Self { flows: together, ratio, collapsed: ratio < COLLAPSE_BELOW }
    }
}

fn render(report: &Report) -> String {
    let name = |run: &Run| run.transport.to_string();
    let megabytes = |flow: &Flow| format!("{:.1} MB/s", flow.bytes_per_second / 1e6);
    let rows = report.runs.iter().flat_map(|run| {
        run.flows.iter().map(move |flow| {
            let [p50, p99] = [flow.round_trip_p50_us, flow.round_trip_p99_us].map(|us| format!("{us:.1} µs"));
            let encrypted = if flow.encrypted { "yes" } else { "no" };
            [flow.sender.clone(), name(run), encrypted.into(), p50, p99, megabytes(flow)]
        })
    });
    let flows = table(["FROM", "TRANSPORT", "ENCRYPTED", "ROUND TRIP", "P99", "BANDWIDTH"], rows);
    let mut text = format!("To node {}\n\n{flows}\n", escaped(&report.receiver));
    for run in &report.runs {
        let outcome = run.two_to_one.as_ref().map_or("not run, for lack of a second sender".into(), |test| {
            let parts: Vec<_> = test.flows.iter().map(megabytes).collect();
            let verdict = match (test.collapsed, run.transport) {
                (false, _) => "No collapse, which is conclusive only if the two can overfill the receiver's port",
                (true, Transport::Tcp) => "COLLAPSE",
                (true, Transport::Rdma) => {
                    "COLLAPSE: the fabric is probably not lossless. Run `ringleader fabric check` on each host"
                }
            };
            format!("{}, {:.2}x one sender. {verdict}", parts.join(" + "), test.ratio)
        });
        text += &format!("\nTwo to one over {}: {outcome}.", name(run));
    }
    if report.runs.iter().all(|run| run.transport != Transport::Rdma) {
        text += "\nRDMA is not measured: no link from these senders uses it.";
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flows(rates: [f64; 2]) -> Vec<Flow> {
        let flow = |bytes_per_second| Flow {
            sender: "n2".into(),
            encrypted: true,
            round_trip_p50_us: 5.0,
            round_trip_p99_us: 9.0,
            bytes_per_second,
        };
        rates.map(flow).into()
    }

    #[test]
    fn sharing_a_link_is_no_collapse_but_losing_much_of_it_is() {
        for (together, verdict) in [
            ([5e9, 4.5e9], "0.95x one sender. No collapse, which is conclusive only if"),
            ([2e9, 1e9], "not lossless"),
        ] {
            let alone = flows([1e10, 9e9]);
            let two_to_one = Some(TwoToOne::judge(&alone, flows(together)));
            let runs = vec![Run { transport: Transport::Rdma, flows: alone, two_to_one }];
            let text = render(&Report { receiver: "n1".into(), runs });
            assert!(text.contains(verdict), "{text}");
        }
    }
}
