//! Nodes that come, go and are replaced.

use std::collections::BTreeSet;

use anyhow::Result;

use super::load::Load;
use super::*;

fn has_voters(status: &Status, names: [&str; 3]) -> bool {
    status.groups.iter().chain(&status.control).all(|group| group.voters == names)
}

#[test]
fn nodes_join_lead_and_are_removed_up_or_down() -> Result<()> {
    let mut cluster = three_nodes().groups(2).start()?;
    join(&mut cluster, "voter")?;
    join(&mut cluster, "voter")?;
    let load = Load::start(&cluster);
    operate(&cluster.nodes[2], "group set-leader 1 n1")?;
    assert_eq!(settled(&cluster.nodes[2])?.groups[0].leader.as_deref(), Some("n1"));

    operate(&cluster.nodes[2], "node remove n1 --yes")?;
    wait_for_log(&cluster.nodes[0], "this node was removed")?;
    load.kill(&mut cluster, 1);
    operate(&cluster.nodes[2], "node remove n2 --yes")?;
    let status = settled(&cluster.nodes[2])?;
    assert!(status.nodes.len() == 3 && has_voters(&status, ["n3", "n4", "n5"]), "{status:?}");

    load.revive(&mut cluster, 1)?;
    load.check(&cluster.nodes[4])?;
    assert_eq!(settled(&cluster.nodes[2])?.nodes.len(), 3);
    verify(&mut cluster)
}

#[test]
fn each_node_in_turn_is_wiped_and_rebuilt() -> Result<()> {
    let mut cluster = three_nodes().groups(2).start()?;
    write_keys(&cluster.nodes[0], 1..=100)?;
    for index in 0..3 {
        let old_id = settled(&cluster.nodes[index])?.nodes[index].id.clone();
        cluster.nodes[index].wipe()?;
        cluster.nodes[index].start()?;
        settled_so_that(&cluster.nodes[index], |status| {
            status.nodes[index].id != old_id && has_voters(status, ["n1", "n2", "n3"])
        })?;
    }
    check_keys(&cluster.nodes[0], 1..=100)?;
    verify(&mut cluster)
}

#[test]
fn a_node_that_stays_dead_is_replaced_by_a_spare() -> Result<()> {
    let mut cluster = three_nodes().groups(2).args(&["--replace-after", "2s"]).start()?;
    join(&mut cluster, "voter")?;
    write_keys(&cluster.nodes[0], 1..=100)?;
    cluster.nodes[0].kill();
    settled_so_that(&cluster.nodes[3], |status| has_voters(status, ["n2", "n3", "n4"]))?;
    cluster.nodes[1].kill();
    write_keys(&cluster.nodes[3], 101..=110)?;
    check_keys(&cluster.nodes[3], 1..=110)
}

#[test]
fn leaders_spread_again_when_a_node_returns() -> Result<()> {
    let mut cluster = three_nodes().groups(3).start()?;
    let leading_nodes =
        |status: &Status| status.groups.iter().flat_map(|group| &group.leader).collect::<BTreeSet<_>>().len();
    settled_so_that(&cluster.nodes[0], |status| leading_nodes(status) == 3)?;
    cluster.nodes[2].kill();
    settled_so_that(&cluster.nodes[0], |status| leading_nodes(status) == 2)?;
    cluster.nodes[2].start()?;
    settled_so_that(&cluster.nodes[0], |status| leading_nodes(status) == 3).map(drop)
}

#[test]
fn a_router_serves_every_key_and_stores_none() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    join(&mut cluster, "router")?;
    let router = &cluster.nodes[3];
    write_keys(router, 1..=50)?;
    operate(router, "group add")?;
    check_keys(router, 1..=50)?;
    assert!(has_voters(&settled(router)?, ["n1", "n2", "n3"]));
    assert_eq!(files(&router.dir.join("stores"))?, [] as [std::path::PathBuf; 0]);
    Ok(())
}
