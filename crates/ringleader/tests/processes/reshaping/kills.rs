//! Every kind of change, under load, with `kill -9` in the middle of each.

use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use protocol::Status;
use ring::GroupId;
use testbed::{Cluster, Value, retry};

use super::load::Load;
use super::*;

/// The node that is never killed.
const ROUTER: usize = 3;
/// This many keys at point 1, and as many all over the ring, make each change last.
const BALLAST_KEYS: usize = 256;
const BALLAST_VALUE_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Victim {
    SourceLeader,
    /// When voters are replaced, a newcomer.
    TargetLeader,
    ControlLeader,
    Cli,
}

#[test]
fn changes_survive_the_source_leader() -> Result<()> {
    check(Victim::SourceLeader)
}

#[test]
fn changes_survive_the_target_leader() -> Result<()> {
    check(Victim::TargetLeader)
}

#[test]
fn changes_survive_the_control_leader() -> Result<()> {
    check(Victim::ControlLeader)
}

#[test]
fn changes_survive_the_command() -> Result<()> {
    check(Victim::Cli)
}

fn check(victim: Victim) -> Result<()> {
    // On a small machine, four such clusters starve each other until clients run out of patience.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let mut cluster = three_nodes().start()?;
    make_changes(&mut cluster, victim).with_context(|| cluster.log_tails())
}

fn make_changes(cluster: &mut Cluster, victim: Victim) -> Result<()> {
    ["router", "voter", "voter", "voter"].iter().try_for_each(|role| join(cluster, role))?;
    let ballast = [key_names("ballast", BALLAST_KEYS), key_names(&EDGE_TAG, BALLAST_KEYS)].concat();
    let value = random_bytes(1, BALLAST_VALUE_BYTES);
    fill(&cluster.nodes[ROUTER], &ballast, &value, &[])?;
    let load = Load::start(cluster);
    let mut change = |line: &str| interrupt(cluster, &load, line, victim).with_context(|| line.to_owned());

    let status = change("group add --nodes n1,n2,n3")?;
    assert_eq!(status.groups.iter().map(|group| group.points).collect::<Vec<_>>(), [32768, 32768]);
    let (first, other) = if owner(&status, 1) == 1 { (1, 2) } else { (2, 1) };
    assert_eq!(owner(&change(&format!("ring add 1 --group {other}"))?, 1), other);
    assert_eq!(owner(&change("ring remove 1")?, 1), first);
    assert_eq!(change("group remove 1 --yes")?.groups.iter().map(|group| group.id).collect::<Vec<_>>(), [2]);
    assert_eq!(change("group set-voters 2 n5,n6,n7")?.groups[0].voters, ["n5", "n6", "n7"]);

    load.check(&cluster.nodes[ROUTER])?;
    let mut client = cluster.nodes[ROUTER].client()?;
    for key in &ballast {
        ensure!(client.call(&["GET", key])? == Value::Bulk(value.clone().into()), "{key} has changed");
    }
    verify(cluster)
}

/// Starts a change, kills the victim while the work goes on, and waits for the end.
fn interrupt(cluster: &mut Cluster, load: &Load, line: &str, victim: Victim) -> Result<Status> {
    let log = cluster.dir().join("cli.log");
    let mut command = cluster.nodes[ROUTER].spawn_cli(&words(line), &log)?;
    let name = retry("the work to begin", || {
        let has_ended = command.exit_status()?.is_some();
        let name = victim_at_work(&status_of(&cluster.nodes[ROUTER])?, victim);
        ensure!(name.is_some() || has_ended, "it is not in the status");
        Ok(name)
    })?;
    let output = || std::fs::read_to_string(&log).unwrap_or_default();
    let name = name.with_context(|| format!("it ended before it could be interrupted: {}", output()))?;
    if victim == Victim::Cli {
        drop(command);
        return settled(&cluster.nodes[ROUTER]);
    }
    let index = cluster.index_of(&name)?;
    load.kill(cluster, index);
    // A change of voters waits for all its newcomers. Any other ends without the victim.
    let is_awaited = line.contains("set-voters") && index > ROUTER;
    if is_awaited {
        load.revive(cluster, index)?;
    }
    ensure!(command.wait_for_exit().with_context(output)?.success(), "{}", output());
    if !is_awaited {
        load.revive(cluster, index)?;
    }
    settled_so_that(&cluster.nodes[ROUTER], |status| status.nodes.iter().all(|node| node.up))
}

/// The node to kill, while keys move or a group changes to new voters.
fn victim_at_work(status: &Status, victim: Victim) -> Option<String> {
    let leader = |id: GroupId| status.groups.iter().find(|group| group.id == id)?.leader.clone();
    status.work.iter().find_map(|work| {
        let (source, target) = match words(&work.description)[..] {
            ["moving", "keys", "from", "group", from, "to", "group", to] => {
                (leader(from.parse().ok()?)?, leader(to.parse().ok()?)?)
            }
            ["group", id, "is", "settling", "on", "voters", "n5,", ..] => {
                (leader(id.parse().ok()?)?, "n5".to_owned())
            }
            _ => return None,
        };
        match victim {
            Victim::SourceLeader | Victim::Cli => Some(source),
            Victim::TargetLeader => Some(target),
            Victim::ControlLeader => status.control.as_ref()?.leader.clone(),
        }
    })
}
