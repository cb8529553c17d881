//! Answers as text for people.

use comfy_table::Table;
use comfy_table::presets::NOTHING;
use protocol::{GroupStatus, NodeStatus, Status, Verification};

const RING_POINTS: f64 = 65_536.0;

/// Escapes control characters, with which text from the network could steer the terminal.
pub fn escaped(text: &str) -> String {
    let show = |c: char| if "'\"\\".contains(c) { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(show).collect()
}

pub fn status(status: &Status) -> String {
    let nodes = table(
        ["NODE", "STATE", "ROLE", "SITE", "STALE", "CLIENTS", "PEERS", "LINK", "PROTOCOL", "WORKERS BUSY"],
        status.nodes.iter().map(node_row),
    );
    let Some(cluster) = &status.cluster else {
        let advice = match &status.waits_for {
            Some(awaited) => format!("It waits for {}", escaped(awaited)),
            None => "Create one with `ringleader init`".into(),
        };
        return format!("This node is not in a cluster yet. {advice}.\n\n{nodes}");
    };
    let groups = status.groups.iter().map(group_row).chain(status.control.iter().map(control_row));
    let groups = table(["GROUP", "LEADER", "VOTERS", "KEYS", "SHARE"], groups);
    let version = status.cluster_version.map(|version| format!(", version {version}")).unwrap_or_default();
    let mut text = format!("Cluster {}{version}\n\n{nodes}\n\n{groups}", escaped(cluster));
    if let Some(available) = status.available_version {
        text += &format!(
            "\n\nEvery node supports version {available}. `ringleader upgrade` raises the cluster to it."
        );
    }
    if !status.work.is_empty() {
        let percent = |percent: Option<u8>| or_dash(percent.map(|percent| format!("{percent}%")));
        let rows = status.work.iter().map(|work| [work.description.clone(), percent(work.percent)]);
        text += &format!("\n\n{}", table(["IN PROGRESS", "DONE"], rows));
    }
    for warning in &status.warnings {
        text += &format!("\n\nWarning: {}", escaped(warning));
    }
    text
}

fn node_row(node: &NodeStatus) -> [String; 10] {
    let state = match (node.up, node.disk_full) {
        (false, _) => "down",
        (true, true) => "disk full",
        (true, false) if node.is_rebuilding() => "damaged",
        (true, false) if node.wrong_clock => "wrong clock",
        (true, false) => "up",
    };
    let stale = or_dash(node.stale_ms.map(|stale_ms| format!("{:.1}s", stale_ms as f64 / 1000.0)));
    let version = or_dash(node.newest_version);
    let busy: Vec<_> = node.workers.iter().map(|worker| format!("{}%", worker.busy_percent)).collect();
    let busy = or_dash((!busy.is_empty()).then(|| busy.join(" ")));
    [
        &node.name,
        state,
        node.role.name(),
        &node.site,
        &stale,
        &node.addr,
        &node.peer_addr,
        &node.transport,
        &version,
        &busy,
    ]
    .map(String::from)
}

fn group_row(group: &GroupStatus) -> [String; 5] {
    let share = format!("{:.1}%", group.points as f64 * 100.0 / RING_POINTS);
    [group.id.to_string(), or_dash(group.leader.as_ref()), group.voters.join(","), or_dash(group.keys), share]
}

fn control_row(group: &GroupStatus) -> [String; 5] {
    let [_, leader, voters, ..] = group_row(group);
    ["control".into(), leader, voters, String::new(), String::new()]
}

pub fn verification(verification: &Verification) -> String {
    let rows = verification.groups.iter().flat_map(|group| {
        let id = if group.id == 0 { "control".to_owned() } else { group.id.to_string() };
        group.replicas.iter().map(move |replica| {
            let checksum = replica.checksum.clone().unwrap_or("no answer".into());
            [id.clone(), replica.node.clone(), or_dash(replica.rows), checksum]
        })
    });
    let verdict = if verification.equal { "\n\nAll replicas are equal." } else { "" };
    table(["GROUP", "NODE", "ROWS", "CHECKSUM"], rows) + verdict
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header).add_rows(rows.map(|row| row.map(|cell| escaped(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_steer_a_terminal() {
        assert_eq!(escaped("a\x1b[2J\n\u{202e}b"), r"a\u{1b}[2J\n\u{202e}b");
        assert_eq!(escaped("nœud \"東京\""), "nœud \"東京\"");
    }
}
