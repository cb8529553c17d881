//! A status in Prometheus's text format. `docs/manual/monitoring.md` lists the metrics.

use std::sync::Arc;

use protocol::{GroupStatus, LATENCY_BOUNDS_US, NodeStatus, Status, Traffic, WorkerLoad};
use transport::{Counter, Meter};

pub fn render(
    status: &Status,
    links: &[(String, Arc<Meter>)],
    is_ready: bool,
    resident_bytes: Option<u64>,
) -> String {
    let mut page = Page::default();
    let me = status.nodes.iter().find(|node| node.name == status.node);
    page.family("ringleader_info", "gauge", "Names this node and its version");
    page.sample("", &[("node", &status.node), ("version", env!("CARGO_PKG_VERSION"))], 1);
    page.gauge(
        "ringleader_ready",
        "1 if this node can serve as much as any other",
        Some(u64::from(is_ready)),
    );
    page.gauge("process_resident_memory_bytes", "This node's resident memory", resident_bytes);
    page.gauge(
        "ringleader_work",
        "Changes of the cluster that are under way",
        Some(status.work.len() as u64),
    );
    add_traffic(&mut page, &me.and_then(|me| me.traffic).unwrap_or_default());
    add_workers(&mut page, me.map_or(&[], |me| &me.workers));
    add_nodes(&mut page, &status.nodes);
    add_links(&mut page, links);
    add_groups(&mut page, status);
    page.text
}

fn add_traffic(page: &mut Page, traffic: &Traffic) {
    let total: u64 = traffic.commands.iter().sum();
    page.gauge(
        "ringleader_connections",
        "Clients that are connected to this node",
        Some(traffic.connections),
    );
    page.gauge(
        "ringleader_client_memory_bytes",
        "What clients hold of their budget",
        Some(traffic.buffered_bytes),
    );
    page.gauge("ringleader_delayed_clients", "Clients that wait for memory", Some(traffic.delayed_clients));
    page.family("ringleader_evicted_clients_total", "counter", "Clients that were closed to free memory");
    page.sample("", &[], traffic.evicted_clients);
    page.family("ringleader_commands_total", "counter", "Commands that this node has answered");
    page.sample("", &[], total);
    page.family("ringleader_command_duration_seconds", "histogram", "From a command's start to its reply");
    let bounds = LATENCY_BOUNDS_US.iter().map(|&bound_us| (bound_us as f64 / 1e6).to_string());
    let mut so_far = 0;
    for (bound, count) in bounds.chain(["+Inf".to_owned()]).zip(traffic.commands) {
        so_far += count;
        page.sample("_bucket", &[("le", &bound)], so_far);
    }
    page.sample("_sum", &[], traffic.latency_sum_us as f64 / 1e6);
    page.sample("_count", &[], total);
}

fn add_workers(page: &mut Page, workers: &[WorkerLoad]) {
    let mut add = |name, help, value: fn(&WorkerLoad) -> f64| {
        page.family(name, "gauge", help);
        for (index, worker) in workers.iter().enumerate() {
            page.sample("", &[("worker", &index.to_string())], value(worker));
        }
    };
    add(
        "ringleader_worker_busy_ratio",
        "The part of the last second in which the worker had work",
        |worker| f64::from(worker.busy_percent) / 100.0,
    );
    add("ringleader_worker_connections", "Clients that the worker serves", |worker| {
        worker.connections as f64
    });
    add("ringleader_worker_led_groups", "Data groups that the worker leads", |worker| worker.leaders as f64);
}

fn add_nodes(page: &mut Page, nodes: &[NodeStatus]) {
    let mut add = |name, help, value: fn(&NodeStatus) -> Option<f64>| {
        page.family(name, "gauge", help);
        for (node, value) in nodes.iter().filter_map(|node| Some((node, value(node)?))) {
            page.sample("", &[("node", &node.name), ("site", &node.site)], value);
        }
    };
    add("ringleader_node_up", "1 if this node hears from that one", |node| Some(node.up.into()));
    add("ringleader_node_disk_full", "1 if the node's disk is full", |node| Some(node.disk_full.into()));
    add("ringleader_node_staleness_seconds", "How far the node's stalest replica is behind", |node| {
        Some(node.stale_ms? as f64 / 1e3)
    });
    add("ringleader_node_wrong_clock", "1 if the node's clock is wrong, or may be", |node| {
        Some((node.wrong_clock || node.disputed_clock).into())
    });
    add(
        "ringleader_node_clock_offset_seconds",
        "How far its clock is ahead of the time it goes by",
        |node| Some(node.clock_offset_ms? as f64 / 1e3),
    );
    add("ringleader_node_rebuilding", "1 while the node waits for damaged data to be rebuilt", |node| {
        Some(node.is_rebuilding().into())
    });
    page.family("ringleader_node_damage_total", "counter", "How often the node has found damaged files");
    for node in nodes.iter().filter(|node| node.up) {
        page.sample("", &[("node", &node.name), ("site", &node.site)], node.damage_count);
    }
}

fn add_links(page: &mut Page, links: &[(String, Arc<Meter>)]) {
    page.family("ringleader_link_info", "gauge", "What carries the data link to that node");
    for (node, meter) in links {
        let (transport, encrypted) = (meter.transport.to_string(), meter.is_encrypted.to_string());
        page.sample("", &[("node", node), ("transport", &transport), ("encrypted", &encrypted)], 1);
    }
    let mut add = |name, help, counter: fn(&Meter) -> &Counter| {
        page.family(name, "counter", help);
        links.iter().for_each(|(node, meter)| page.sample("", &[("node", node)], counter(meter).get()));
    };
    add("ringleader_link_sent_bytes_total", "Sent on the link", |meter| &meter.sent_bytes);
    add("ringleader_link_received_bytes_total", "Received on the link", |meter| &meter.received_bytes);
    add("ringleader_link_copied_bytes_total", "Copied between the link's buffers", |meter| {
        &meter.copied_bytes
    });
    add("ringleader_link_work_requests_total", "RDMA sends on the link", |meter| &meter.work_requests);
    add("ringleader_link_doorbells_total", "Batches of RDMA sends on the link", |meter| &meter.doorbells);
}

fn add_groups(page: &mut Page, status: &Status) {
    let groups = || status.control.iter().chain(&status.groups);
    let mut add = |name, help, value: fn(&GroupStatus) -> Option<u64>| {
        page.family(name, "gauge", help);
        for (group, value) in groups().filter_map(|group| Some((group, value(group)?))) {
            page.sample("", &[("group", &group.id.to_string())], value);
        }
    };
    add("ringleader_group_has_leader", "1 if the group has a live leader", |group| {
        Some(group.leader.is_some().into())
    });
    add(
        "ringleader_group_poorly_spread",
        "1 if one site or host can stop the group, and need not",
        |group| Some(group.poorly_spread.into()),
    );
    add("ringleader_group_term", "The group's Raft term", |group| Some(group.term));
    add("ringleader_group_keys", "The group's keys in all databases", |group| group.keys);
    add("ringleader_group_points", "The group's share of 65,536 points", |group| Some(group.points as u64));

    page.family("ringleader_group_leader", "gauge", "1 for the voter that leads the group");
    for (group, voter) in groups().flat_map(|group| group.voters.iter().map(move |voter| (group, voter))) {
        let leads = u8::from(group.leader.as_ref() == Some(voter));
        page.sample("", &[("group", &group.id.to_string()), ("node", voter)], leads);
    }
    page.family("ringleader_group_lag_entries", "gauge", "Committed entries that a replica has yet to apply");
    for (id, (node, lag)) in groups().flat_map(|group| group.lag.iter().map(|lag| (group.id, lag))) {
        page.sample("", &[("group", &id.to_string()), ("node", node)], lag);
    }
}

#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        self.text += &format!("# HELP {name} {help}.\n# TYPE {name} {kind}\n");
    }

    fn gauge(&mut self, name: &'static str, help: &str, value: Option<u64>) {
        self.family(name, "gauge", help);
        value.inspect(|value| self.sample("", &[], value));
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl std::fmt::Display) {
        let quote = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let pairs: Vec<_> = labels.iter().map(|(name, text)| format!("{name}=\"{}\"", quote(text))).collect();
        let labels = if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
        self.text += &format!("{}{suffix}{labels} {value}\n", self.family);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_within_its_quotes() {
        let text = render(&Status { node: "a\"} 1\n\\".into(), ..Status::default() }, &[], true, None);
        assert!(text.contains(r#"ringleader_info{node="a\"} 1\n\\",version="#), "{text}");
    }
}
