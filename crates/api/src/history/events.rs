//! Tells in words how one status differs from the one before.

use protocol::{GroupStatus, NodeStatus, Status};
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Good,
    Neutral,
    Bad,
}

type Change = (Tone, String);

/// Causes come before their effects.
pub fn between(old: &Status, new: &Status) -> Vec<Change> {
    let mut changes = Vec::new();
    for node in &new.nodes {
        let before = old.nodes.iter().find(|other| other.name == node.name);
        changes.extend(node_change(before, node));
        if node.damage_count > before.map_or(0, |before| before.damage_count) {
            changes.push((Tone::Bad, format!("Node {} has found damaged files", node.name)));
        }
        if node.wrong_clock && before.is_none_or(|before| !before.wrong_clock) {
            changes.push((Tone::Bad, format!("Node {} has a wrong clock", node.name)));
        }
    }
    for node in old.nodes.iter().filter(|node| new.nodes.iter().all(|other| other.name != node.name)) {
        changes.push((Tone::Neutral, format!("Node {} left", node.name)));
    }
    changes.extend(moves_only_in(old, new).map(|text| (Tone::Good, format!("Finished {text}"))));
    for group in &new.groups {
        let before = old.groups.iter().find(|other| other.id == group.id);
        if before.is_some_and(|before| before.voters != group.voters) {
            changes.push((Tone::Neutral, format!("Group {} is on {}", group.id, group.voters.join(", "))));
        }
        changes.extend(group_change(before, group));
    }
    for group in old.groups.iter().filter(|group| new.groups.iter().all(|other| other.id != group.id)) {
        changes.push((Tone::Neutral, format!("Group {} was removed", group.id)));
    }
    if !old.ring.is_empty() && old.ring.len() != new.ring.len() {
        let text = format!("The ring went from {} to {} partitions", old.ring.len(), new.ring.len());
        changes.push((Tone::Neutral, text));
    }
    changes.extend(moves_only_in(new, old).map(|text| (Tone::Neutral, format!("Started {text}"))));
    changes
}

/// Only a move has a percentage. Other work shows in what it changes.
fn moves_only_in<'a>(status: &'a Status, other: &'a Status) -> impl Iterator<Item = &'a str> {
    let moves = status.work.iter().filter(|work| work.percent.is_some()).map(|work| &work.description[..]);
    moves.filter(|&text| other.work.iter().all(|work| work.description != text))
}

fn node_change(old: Option<&NodeStatus>, new: &NodeStatus) -> Option<Change> {
    let (tone, what) = match (old.map(|old| (old.up, old.disk_full)), (new.up, new.disk_full)) {
        (None | Some((false, _)), (true, false)) => (Tone::Good, "is up"),
        (Some((true, _)), (false, _)) => (Tone::Bad, "is down"),
        (None | Some((_, false)), (true, true)) => (Tone::Bad, "has a full disk"),
        (Some((_, true)), (true, false)) => (Tone::Good, "has room on its disk again"),
        _ => return None,
    };
    Some((tone, format!("Node {} {what}", new.name)))
}

fn group_change(old: Option<&GroupStatus>, new: &GroupStatus) -> Option<Change> {
    let GroupStatus { id, term, .. } = new;
    let leadership = |group: &GroupStatus| group.leader.clone().map(|leader| (leader, group.term));
    match (old.and_then(leadership), leadership(new)) {
        (before, after) if before == after => None,
        (_, Some((leader, _))) => {
            Some((Tone::Good, format!("Node {leader} leads group {id} in term {term}")))
        }
        (_, None) => Some((Tone::Bad, format!("Group {id} has no leader"))),
    }
}
