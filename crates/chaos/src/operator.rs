//! An operator who keeps moving keys and voters while the faults strike.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use testbed::Status;

use crate::admin::Admin;
use crate::cluster::Journal;

/// Changes may be refused or cut short. Those that are accepted must finish by themselves.
pub fn change_until(admin: &Admin, journal: &Journal, end: Instant, mut rng: Rng) -> Result<()> {
    while Instant::now() < end {
        let (node, mut choices) = (rng.usize(..admin.nodes), rng.fork());
        if let Some(change) = admin.status(node).ok().and_then(|status| random_change(&status, &mut choices))
        {
            journal.note(&format!("through n{node}: {change}"))?;
            admin.run(node, &format!("{change} --yes --timeout=2s"))?;
        }
        sleep(Duration::from_millis(rng.u64(..4_000)).min(end.saturating_duration_since(Instant::now())));
    }
    Ok(())
}

fn random_change(status: &Status, rng: &mut Rng) -> Option<String> {
    let group = rng.choice(&status.groups)?;
    let voters = status.nodes.iter().filter(|node| node.role == "voter");
    let mut voters: Vec<_> = voters.map(|node| node.name.as_str()).collect();
    rng.shuffle(&mut voters);
    // Strangers first, so that there is a replica to build.
    voters.sort_by_key(|name| group.voters.iter().any(|voter| voter == name));
    Some(match rng.u8(..10) {
        0..=2 if status.groups.len() < rng.usize(3..=4) => "group add".into(),
        0..=2 => format!("group remove {}", group.id),
        3 => format!("ring add 1 --group={}", group.id),
        4 => "ring remove 1".into(),
        5..=8 => format!("group set-voters {} {}", group.id, voters.get(..3)?.join(",")),
        _ => format!("group set-leader {} {}", group.id, rng.choice(&group.voters)?),
    })
}
