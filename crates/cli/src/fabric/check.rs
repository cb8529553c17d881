//! `ringleader fabric check`: judges what [`super::host`] reads.

use std::path::Path;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use serde::Serialize;
use transport::LOCKED_BYTES_PER_LINK;

use super::host::{Host, LinkType, Port, run_dcb};
use crate::options::Options;
use crate::render::{escaped, table};

/// A memlock limit should have room for the links of a large cluster.
const AMPLE_LINKS: u64 = 64;
const BEST_MTU_BYTES: u32 = 4096;

/// Each driver has its own names. These are of mlx5, bnxt_re, irdma and rxe.
const CONGESTION_COUNTERS: &str = "np_ecn_marked_roce_packets np_cnp_sent rp_cnp_handled \
    rx_ecn_marked_pkts tx_cnp_pkts rx_cnp_pkts RxECNMrkd cnpSent cnpHandled";
const RETRANSMIT_COUNTERS: &str = "packet_seq_err out_of_sequence local_ack_timeout_err roce_adp_retrans \
    to_retransmits seq_err_naks_rcvd RetransSegs completer_retry_err rcvd_seq_err out_of_seq_request";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Unknown,
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
struct Finding {
    name: &'static str,
    verdict: Verdict,
    value: String,
    /// For all but `Ok`.
    remedy: Option<String>,
}

#[derive(Serialize)]
struct Section {
    subject: String,
    findings: Vec<Finding>,
}

impl Finding {
    fn ok(name: &'static str, value: impl Into<String>) -> Self {
        Self { name, verdict: Verdict::Ok, value: value.into(), remedy: None }
    }

    fn unknown(name: &'static str, remedy: impl Into<String>) -> Self {
        Self::ok(name, "unknown").flag_if(true, Verdict::Unknown, remedy)
    }

    fn flag_if(self, is_faulty: bool, verdict: Verdict, remedy: impl Into<String>) -> Self {
        if is_faulty { Self { verdict, remedy: Some(remedy.into()), ..self } } else { self }
    }
}

pub fn run(type_of_service: Option<u8>, options: &Options) -> Result<()> {
    let ports = Host { sysfs: Path::new("/sys"), dcb: &run_dcb }.ports();
    let mut findings = vec![devices(), memlock(verbs::lockable_bytes())];
    if !ports.is_empty() {
        findings.push(connection_manager());
    }
    if !ports.is_empty() && !ports.iter().any(is_active) {
        findings.push(Finding::ok("active ports", "none").flag_if(true, Verdict::Problem, "bring a port up"));
    }
    let mut sections = vec![Section { subject: "This host".into(), findings }];
    sections.extend(ports.iter().map(|port| Section {
        subject: format!("{} port {}", port.device, port.number),
        findings: judge(port, type_of_service),
    }));
    options.print(&sections, &sections.iter().map(render).collect::<Vec<_>>().join("\n\n"))?;
    let active = sections[1..].iter().zip(&ports).filter(|(_, port)| is_active(port));
    let active: Vec<_> = active.map(|(section, _)| &section.findings[..]).collect();
    ensure!(is_ready(&sections[0].findings, &active), "this host is not ready for RDMA");
    Ok(())
}

/// A node needs one good port. The others may serve networks that have no use for PFC.
fn is_ready(host: &[Finding], active_ports: &[&[Finding]]) -> bool {
    let is_clean = |findings: &[Finding]| findings.iter().all(|finding| finding.verdict != Verdict::Problem);
    is_clean(host) && (active_ports.is_empty() || active_ports.iter().any(|port| is_clean(port)))
}

fn render(Section { subject, findings }: &Section) -> String {
    let row = |finding: &Finding| {
        [finding.name.into(), format!("{:?}", finding.verdict).to_lowercase(), finding.value.clone()]
    };
    let remedy =
        |finding: &Finding| Some(format!("\n- {}: {}", finding.name, escaped(finding.remedy.as_ref()?)));
    let remedies: String = findings.iter().filter_map(remedy).collect();
    table([subject.as_str(), "VERDICT", "VALUE"], findings.iter().map(row)) + &remedies
}

fn devices() -> Finding {
    match verbs::device_names() {
        Ok(names) => Finding::ok("devices", names.join(", ")),
        Err(cause) => Finding::ok("devices", "none").flag_if(true, Verdict::Problem, cause.to_string()),
    }
}

fn connection_manager() -> Finding {
    const NAME: &str = "connection manager";
    match verbs::check_manager() {
        Ok(()) => Finding::ok(NAME, "usable"),
        Err(cause) => Finding::ok(NAME, "unusable").flag_if(true, Verdict::Problem, cause.to_string()),
    }
}

fn memlock(limit_bytes: Option<u64>) -> Finding {
    let Some(bytes) = limit_bytes else { return Finding::ok("memlock limit", "unlimited") };
    let links = bytes / LOCKED_BYTES_PER_LINK as u64;
    let verdict = if links == 0 { Verdict::Problem } else { Verdict::Warning };
    let value = format!("{}, enough for {links} links", ByteSize(bytes));
    Finding::ok("memlock limit", value).flag_if(links < AMPLE_LINKS, verdict, verbs::MEMLOCK_REMEDY)
}

fn is_active(port: &Port) -> bool {
    port.state.as_deref() == Some("ACTIVE")
}

fn judge(port: &Port, type_of_service: Option<u8>) -> Vec<Finding> {
    let or_unknown = |text: &Option<String>| text.clone().unwrap_or("unknown".into());
    let state = Finding::ok("state", format!("{}, {}", or_unknown(&port.state), or_unknown(&port.rate)));
    if !is_active(port) {
        let remedy = "if the port is meant to be used, check its cable, its interface, and InfiniBand's subnet manager";
        return vec![state.flag_if(true, Verdict::Warning, remedy)];
    }
    let link_type = match (port.link_type.as_ref().map(LinkType::name), &port.interface) {
        (None, _) => Finding::unknown("link type", "look with `ibv_devinfo`"),
        (Some(kind), Some(interface)) => Finding::ok("link type", format!("{kind}, on {interface}")),
        (Some(kind), None) => Finding::ok("link type", kind),
    };
    let mut findings = vec![state, link_type, mtu(port)];
    // InfiniBand is lossless by design, and iWARP runs over TCP.
    let advice = match port.link_type {
        Some(LinkType::Ethernet) => {
            findings.extend([roce_version(port), pfc(port), lossless_priority(port, type_of_service)]);
            findings.extend([ecn(port, type_of_service), pauses(port)]);
            findings.push(counters(port, "congestion", CONGESTION_COUNTERS).0);
            "check PFC on every hop"
        }
        Some(LinkType::InfiniBand) => {
            findings.push(infiniband_congestion(port));
            "look for a bad link with `ibqueryerrors`"
        }
        _ => "look for drops at the switches",
    };
    let (retransmits, total) = counters(port, "retransmits", RETRANSMIT_COUNTERS);
    let remedy = format!("packets were lost. If this rises during `ringleader fabric bench`, {advice}");
    findings.push(retransmits.flag_if(total > 0, Verdict::Warning, remedy));
    findings
}

/// Some waiting for credits is normal. Discards are not.
fn infiniband_congestion(port: &Port) -> Finding {
    let has_discards = port.counters.get("port_xmit_discards").is_some_and(|&count| count > 0);
    let remedy =
        "the port dropped packets while it was congested or down. If this rises, run `ibqueryerrors`";
    let (finding, _) = counters(port, "congestion", "port_xmit_wait port_xmit_discards");
    finding.flag_if(has_discards, Verdict::Warning, remedy)
}

fn mtu(port: &Port) -> Finding {
    let Some(bytes) = port.mtu_bytes else { return Finding::unknown("MTU", "look with `ibv_devinfo`") };
    let remedy = "for the full 4096 on Ethernet, set an MTU of at least 4200 on all hosts and switches";
    Finding::ok("MTU", bytes.to_string()).flag_if(bytes < BEST_MTU_BYTES, Verdict::Warning, remedy)
}

fn roce_version(port: &Port) -> Finding {
    const NAME: &str = "RoCE version";
    if port.gid_types.is_empty() {
        return Finding::unknown(NAME, "give the interface an IP address, and look with `ibv_devinfo -v`");
    }
    let has_v2 = port.gid_types.contains("RoCE v2");
    let remedy = "v1 has no IP header, so neither DSCP nor ECN: enable v2 in the adapter's firmware";
    Finding::ok(NAME, if has_v2 { "v2" } else { "v1" }).flag_if(!has_v2, Verdict::Problem, remedy)
}

fn interface(port: &Port) -> &str {
    port.interface.as_deref().unwrap_or("INTERFACE")
}

fn list(priorities: &[u8]) -> String {
    let names: Vec<_> = priorities.iter().map(u8::to_string).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

fn pfc(port: &Port) -> Finding {
    const NAME: &str = "PFC priorities";
    let interface = interface(port);
    let Some(priorities) = &port.pfc_priorities else {
        return Finding::unknown(
            NAME,
            format!("`dcb pfc show dev {interface}` fails: it needs iproute2 and a driver with DCB"),
        );
    };
    let remedy = format!("run `dcb pfc set dev {interface} prio-pfc 3:on`, and do the same on the switches");
    Finding::ok(NAME, list(priorities)).flag_if(priorities.is_empty(), Verdict::Problem, remedy)
}

/// Of several rules for one DSCP, drivers take the highest priority.
fn priority_of(port: &Port, type_of_service: u8) -> Option<u8> {
    let rules = port.dscp_rules.iter().flatten();
    rules.filter(|&&(dscp, _)| dscp == type_of_service >> 2).map(|&(_, priority)| priority).max()
}

fn lossless_priority(port: &Port, type_of_service: Option<u8>) -> Finding {
    const NAME: &str = "ToS is lossless";
    let Some(type_of_service) = type_of_service else {
        return Finding::unknown(NAME, "the driver's default applies: give --rdma-tos, here and to the node");
    };
    let (dscp, interface) = (type_of_service >> 2, interface(port));
    let lossless = port.pfc_priorities.iter().flatten().next().unwrap_or(&3);
    let remedy = match dscp {
        0 => format!(
            "set --rdma-tos, such as 106, and run `dcb app replace dev {interface} dscp-prio 26:{lossless}`"
        ),
        _ => format!(
            "run `dcb app replace dev {interface} dscp-prio {dscp}:{lossless}`, with PFC on that priority"
        ),
    };
    let Some((priority, pfc)) = priority_of(port, type_of_service).zip(port.pfc_priorities.as_ref()) else {
        return Finding::unknown(
            NAME,
            format!("no priority with a known PFC state is found for DSCP {dscp}: {remedy}"),
        );
    };
    let is_lossless = pfc.contains(&priority);
    let answer = if is_lossless { "yes" } else { "no" };
    let value = format!("{answer}: ToS {type_of_service} is DSCP {dscp}, in priority {priority}");
    Finding::ok(NAME, value).flag_if(!is_lossless, Verdict::Problem, remedy)
}

fn ecn(port: &Port, type_of_service: Option<u8>) -> Finding {
    const NAME: &str = "ECN priorities";
    let remedy =
        "use the vendor's tool to have the adapter send and obey congestion notices on RDMA's priority";
    let Some(priorities) = &port.ecn_priorities else { return Finding::unknown(NAME, remedy) };
    let priority = type_of_service.and_then(|byte| priority_of(port, byte));
    let is_off = priority.map_or(priorities.is_empty(), |n| !priorities.contains(&n));
    Finding::ok(NAME, list(priorities)).flag_if(is_off, Verdict::Warning, remedy)
}

fn pauses(port: &Port) -> Finding {
    const NAME: &str = "pause frames";
    let Some((sent, received)) = port.pause_frames else {
        return Finding::unknown(NAME, format!("look with `ethtool -S {}`", interface(port)));
    };
    let (congestion, notices) = counters(port, "", CONGESTION_COUNTERS);
    let pauses_first = received > 0 && notices == 0 && congestion.verdict == Verdict::Ok;
    let remedy =
        "links pause, yet no sender was told to slow down: set the switches' ECN thresholds below PFC's";
    Finding::ok(NAME, format!("{sent} sent, {received} received")).flag_if(
        pauses_first,
        Verdict::Warning,
        remedy,
    )
}

/// Also returns their sum.
fn counters(port: &Port, name: &'static str, wanted: &str) -> (Finding, u64) {
    let found: Vec<_> =
        wanted.split_whitespace().filter_map(|key| port.counters.get_key_value(key)).collect();
    if found.is_empty() {
        return (
            Finding::unknown(name, "the driver has no counter by a known name: see `rdma statistic`"),
            0,
        );
    }
    let values: Vec<_> = found.iter().map(|(key, count)| format!("{key} {count}")).collect();
    (
        Finding::ok(name, values.join(", ")),
        found.iter().fold(0, |sum, (_, count)| sum.saturating_add(**count)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The findings that are not `Ok`, for a well set up RoCE port with these files changed.
    fn complaints(
        changes: &[(&str, &str)],
        pfc_on: u8,
        type_of_service: impl Into<Option<u8>>,
    ) -> Vec<(&'static str, Verdict)> {
        let sysfs = tempfile::tempdir().unwrap();
        let write = |path: String, text: &str| {
            let path = sysfs.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        };
        let files = [
            ("state", "4: ACTIVE"),
            ("link_layer", "Ethernet"),
            ("gid_attrs/ndevs/0", "eth2"),
            ("gid_attrs/types/0", "IB/RoCE v1"),
            ("gid_attrs/types/1", "RoCE v2"),
            ("hw_counters/np_cnp_sent", "12"),
            ("hw_counters/packet_seq_err", "0"),
            ("counters/port_xmit_wait", "5"),
            ("counters/port_xmit_discards", "0"),
        ];
        for (file, text) in files.iter().chain(changes) {
            write(format!("class/infiniband/test0/ports/1/{file}"), text);
        }
        for (role, n) in ["np", "rp"].into_iter().flat_map(|role| (0..8).map(move |n| (role, n))) {
            write(format!("class/net/eth2/ecn/roce_{role}/enable/{n}"), if n == 3 { "1" } else { "0" });
        }
        let states: String =
            (0..8).map(|n| format!("{n}:{} ", if n == pfc_on { "on" } else { "off" })).collect();
        let dcb = |arguments: &[&str]| match arguments[1] {
            "pfc" => {
                Some(format!("pfc-cap 8 delay 0\nprio-pfc {states}\nrequests 0:0 3:5\nindications 0:0 3:9\n"))
            }
            _ => Some("dscp-prio 0:0 26:3 48:6\n".into()),
        };
        let port = Host { sysfs: sysfs.path(), dcb: &dcb }.ports().remove(0);
        let findings = judge(&Port { mtu_bytes: Some(4096), ..port }, type_of_service.into());
        assert!(findings.iter().all(|finding| finding.remedy.is_some() == (finding.verdict != Verdict::Ok)));
        findings.iter().filter(|f| f.verdict != Verdict::Ok).map(|f| (f.name, f.verdict)).collect()
    }

    #[test]
    fn each_fault_of_a_port_is_found() {
        use Verdict::{Problem, Unknown, Warning};
        assert_eq!(complaints(&[], 3, 106), []);
        assert_eq!(complaints(&[], 4, 106), [("ToS is lossless", Problem)]);
        assert_eq!(complaints(&[], 8, 106), [("PFC priorities", Problem), ("ToS is lossless", Problem)]);
        assert_eq!(complaints(&[], 3, 0), [("ToS is lossless", Problem), ("ECN priorities", Warning)]);
        assert_eq!(complaints(&[], 3, 40), [("ToS is lossless", Unknown)]);
        assert_eq!(complaints(&[], 3, None), [("ToS is lossless", Unknown)]);
        for (change, finding) in [
            (("state", "1: DOWN"), ("state", Warning)),
            (("gid_attrs/types/1", "IB/RoCE v1"), ("RoCE version", Problem)),
            (("hw_counters/packet_seq_err", "7"), ("retransmits", Warning)),
            (("hw_counters/np_cnp_sent", "0"), ("pause frames", Warning)),
            (("hw_counters/np_cnp_sent", "garbage"), ("congestion", Unknown)),
        ] {
            assert_eq!(complaints(&[change], 3, 106), [finding]);
        }
    }

    #[test]
    fn infiniband_needs_no_pfc_and_shows_congestion_by_its_discards() {
        let changes = [("link_layer", "InfiniBand"), ("counters/port_xmit_discards", "2")];
        assert_eq!(complaints(&changes[..1], 8, 0), []);
        assert_eq!(complaints(&changes, 8, 0), [("congestion", Verdict::Warning)]);
    }

    #[test]
    fn one_good_port_is_enough() {
        let (good, bad) = (&[memlock(None)][..], &[memlock(Some(0))][..]);
        assert!(is_ready(good, &[bad, good]));
        assert!(!is_ready(good, &[bad, bad]));
        assert!(!is_ready(bad, &[good]));
    }

    #[test]
    fn the_memlock_limit_is_judged_in_links() {
        let verdicts =
            [Some(64 << 10), Some(8 << 20), Some(1 << 30), None].map(|limit| memlock(limit).verdict);
        assert_eq!(verdicts, [Verdict::Problem, Verdict::Warning, Verdict::Ok, Verdict::Ok]);
    }
}
