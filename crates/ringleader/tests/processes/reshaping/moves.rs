//! What a move takes along, and what it leaves.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use testbed::{Value, wait_until};

use super::*;

#[test]
fn each_new_group_takes_an_even_share_and_nothing_else_moves() -> Result<()> {
    let cluster = one_node().start()?;
    let (node, keys) = (&cluster.nodes[0], key_names("key:", 20_000));
    fill(node, &keys, b"value", &[])?;
    let points: Vec<_> = keys.iter().map(|key| ring::point_of(key.as_bytes())).collect();
    let mut before = settled(node)?;
    for groups in 2..=6 {
        operate(node, "group add")?;
        let after = settled(node)?;
        let moved = points.iter().filter(|&&point| owner(&before, point) != owner(&after, point)).count();
        let share = keys.len() / groups;
        assert!(moved.abs_diff(share) <= share / 10, "{moved} keys moved to make {groups} groups");

        let counts: Vec<_> = after.groups.iter().filter_map(|group| group.keys).collect();
        assert_eq!(counts.iter().sum::<u64>(), keys.len() as u64);
        assert_eq!(counts[groups - 1], moved as u64);
        assert!(counts.iter().all(|a| counts.iter().all(|b| a * 10 <= b * 11)), "{counts:?}");
        before = after;
    }
    Ok(())
}

#[test]
fn a_scan_goes_on_across_moves_through_different_nodes() -> Result<()> {
    let cluster = three_nodes().groups(2).start()?;
    let keys = key_names("key:", 2000);
    fill(&cluster.nodes[0], &keys, b"value", &[])?;
    let mut changes = vec!["group remove 1", "group add", "group add"];
    let (mut cursor, mut seen) = (b"0".to_vec(), BTreeSet::new());
    for (page, node) in cluster.nodes.iter().cycle().take(keys.len()).enumerate() {
        let reply = node.client()?.call(&[&b"SCAN"[..], &cursor, b"COUNT", b"100"])?;
        let Some([next, found]) = reply.as_elements() else { panic!("{reply:?}") };
        let found = found.as_elements().context("no keys")?.iter().filter_map(Value::as_bytes);
        seen.extend(found.map(|key| String::from_utf8_lossy(key).into_owned()));
        cursor = next.as_bytes().context("no cursor")?.to_vec();
        if cursor == b"0" {
            break;
        }
        if let Some(change) = (page % 4 == 3).then(|| changes.pop()).flatten() {
            operate(node, change)?;
        }
    }
    assert!(changes.is_empty() && cursor == b"0");
    assert_eq!(seen, keys.into_iter().collect());
    Ok(())
}

#[test]
fn expiry_times_move_with_their_keys() -> Result<()> {
    const YEAR_2200_MS: i64 = 7_258_118_400_123;
    let cluster = three_nodes().start()?;
    let (node, lasting) = (&cluster.nodes[0], key_names("lasting:", 50));
    fill(node, &lasting, b"value", &["PXAT", &YEAR_2200_MS.to_string()])?;
    operate(node, "group add --points 0")?;
    fill(node, &key_names("brief:", 50), b"value", &["PX", "2000"])?;
    operate(node, "group remove 1")?;
    let mut client = cluster.nodes[1].client()?;
    for key in &lasting {
        assert_eq!(client.call(&["PEXPIRETIME", key])?, Value::Integer(YEAR_2200_MS));
    }
    // Nobody reads the brief keys, so their new group must find them by itself.
    settled_so_that(node, |status| status.groups[0].keys == Some(50)).map(drop)
}

#[test]
fn the_disk_space_of_moved_keys_comes_back() -> Result<()> {
    const DATA_BYTES: u64 = 64 << 20;
    let mut cluster = one_node().args(&["--memory", "32MiB"]).start()?;
    join(&mut cluster, "voter")?;
    let source = &cluster.nodes[0];
    let stored_bytes = || -> Result<u64> {
        files(&source.dir.join("stores"))?.iter().map(|file| Ok(file.metadata()?.len())).sum()
    };
    fill(source, &key_names("key:", 2048), &random_bytes(1, DATA_BYTES as usize / 2048), &[])?;
    wait_until("the data to reach the stores", || Ok(stored_bytes()? > DATA_BYTES * 3 / 4))?;

    operate(source, "group add --nodes n2")?;
    // The ballast keeps its size for as long as there are whole tables.
    let ballast_bytes = || Ok::<_, anyhow::Error>(source.dir.join("stores/ballast").metadata()?.len());
    let shrunk =
        wait_until("half the space", || Ok(stored_bytes()? < DATA_BYTES * 6 / 10 + ballast_bytes()?));
    shrunk.with_context(|| format!("{:?} bytes are left", stored_bytes()))?;
    operate(source, "group remove 1")?;
    let shrunk = wait_until("all the space", || Ok(stored_bytes()? < DATA_BYTES / 20));
    shrunk.with_context(|| format!("{:?} bytes are left", stored_bytes()))
}

#[test]
fn cluster_slots_point_at_the_leaders() -> Result<()> {
    let cluster = three_nodes().groups(3).start()?;
    for leaders in [[0, 1, 2], [2, 2, 0]] {
        for (group, index) in (1..).zip(leaders) {
            operate(&cluster.nodes[0], &format!("group set-leader {group} n{}", index + 1))?;
        }
        let status = settled(&cluster.nodes[0])?;
        let port_of = |slot: u16| {
            let leader = leaders[owner(&status, slot * 4) as usize - 1];
            i64::from(cluster.nodes[leader].ports.client().port())
        };
        let expected: Vec<_> = (0..16384).map(port_of).collect();
        for node in &cluster.nodes {
            wait_until("the slots to follow the leaders", || Ok(port_of_each_slot(node)? == expected))?;
        }
    }
    Ok(())
}

fn port_of_each_slot(node: &Node) -> Result<Vec<i64>> {
    let (reply, mut ports) = (node.client()?.call(&["CLUSTER", "SLOTS"])?, vec![0; 16384]);
    for range in reply.as_elements().context("no ranges")? {
        let Some([Value::Integer(first), Value::Integer(last), leader, ..]) = range.as_elements() else {
            panic!("{range:?}")
        };
        let Some([_, Value::Integer(port), ..]) = leader.as_elements() else { panic!("{leader:?}") };
        ports[*first as usize..=*last as usize].fill(*port);
    }
    Ok(ports)
}
