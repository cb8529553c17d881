//! Changes that are refused or made to wait say why, and change nothing.

use anyhow::Result;
use testbed::wait_until;

use super::*;

/// All that a change could alter. Leaders move by themselves.
fn shape(node: &Node) -> Result<String> {
    let Status { nodes, groups, ring, .. } = status_of(node)?;
    let names: Vec<_> = nodes.iter().map(|node| &node.name).collect();
    let voters: Vec<_> = groups.iter().map(|group| (group.id, &group.voters)).collect();
    Ok(format!("{names:?} {voters:?} {ring:?}"))
}

fn check_refused(node: &Node, line: &str, cause: &str) -> Result<()> {
    let before = shape(node)?;
    assert_refused(&node.cli(&words(line))?, &[cause]);
    assert_eq!(shape(node)?, before, "{line}");
    Ok(())
}

#[test]
fn bad_changes_are_refused() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    join(&mut cluster, "router")?;
    let before = settled(&cluster.nodes[0])?;
    for (line, cause) in [
        ("group remove 1 --yes", "the last one"),
        ("group remove 9 --yes", "no group 9"),
        ("group set-voters 1 n1,n2", "an odd number"),
        ("group set-voters 1", "required"),
        ("group set-voters 1 ", "no node named"),
        ("group set-voters 1 n1,n2,n2", "named twice"),
        ("group set-voters 1 n1,n2,n4", "can't vote"),
        ("group set-voters 1 n1,n2,n9", "no node named"),
        ("group add --nodes n1,n2", "an odd number"),
        ("group set-leader 1 n4", "no voter"),
        (&format!("ring add {} --group 1", before.ring[0].point), "is taken"),
        ("ring add 65536 --group 1", "65535"),
        ("ring add 1 --group 9", "no group 9"),
        ("ring remove 1", "no virtual node"),
        ("node remove n9 --yes", "no node named"),
        ("node remove n3 --yes", "no other node can take"),
    ] {
        check_refused(&cluster.nodes[0], line, cause)?;
    }
    assert_eq!(settled(&cluster.nodes[0])?.version, before.version);

    cluster.nodes[2].kill();
    settled_so_that(&cluster.nodes[0], |status| !status.nodes[2].up)?;
    settled_so_that(&cluster.nodes[1], |status| !status.nodes[2].up)?;
    check_refused(&cluster.nodes[0], "group set-voters 1 n3", "no quorum")?;
    check_refused(&cluster.nodes[0], "group set-leader 1 n3", "is down")
}

#[test]
fn a_second_change_waits_for_the_move() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    join(&mut cluster, "voter")?;
    fill(&cluster.nodes[0], &key_names("key:", 512), &random_bytes(1, 64 << 10), &[])?;
    let log = cluster.dir().join("cli.log");
    let mut first = cluster.nodes[0].spawn_cli(&words("group add --nodes n4"), &log)?;
    wait_until("the new group", || Ok(status_of(&cluster.nodes[0])?.groups.len() == 2))?;
    cluster.nodes[3].kill();
    check_refused(&cluster.nodes[0], "ring add 1 --group 1 --timeout 300ms", "still moving keys")?;

    let mut second = cluster.nodes[0].spawn_cli(&words("ring add 1 --group 2"), &log)?;
    cluster.nodes[3].start()?;
    assert!(first.wait_for_exit()?.success() && second.wait_for_exit()?.success());
    assert_eq!(owner(&settled(&cluster.nodes[0])?, 1), 2);
    Ok(())
}
