//! With nobody to rebuild from, nothing is thrown away and nothing comes back empty.

use super::*;

#[test]
fn a_single_node_with_damage_to_even_the_last_write_in_its_log_stops() -> Result<()> {
    let mut cluster = stopped_with_keys()?;
    let node = &mut cluster.nodes[0];
    let intact = fs::read(first_segment(node))?;
    let segment = flip_in_log(node, "value 100")?;
    check_start_fails(node, &[&complaint(&segment), "nobody to rebuild from"])?;
    fs::write(segment, intact)?;
    node.start()?;
    check_keys(node, 1..=100)
}

#[test]
fn a_single_node_with_a_damaged_store_stops() -> Result<()> {
    let mut cluster = with_tables(one_node())?;
    let node = &mut cluster.nodes[0];
    node.kill();
    let (table, manifest) = (oldest_table(node)?, store_files(node, "manifest")?.pop().unwrap());
    flip(&manifest)?;
    check_start_fails(node, &[&complaint(&manifest), "nobody to rebuild"])?;
    flip(&manifest)?;

    flip(&table)?;
    let served = node.start().and_then(|()| check_large_keys(&mut node.client()?));
    assert!(served.is_err(), "every key was served from a damaged table");
    assert_eq!(node.process()?.wait_for_exit()?.code(), Some(1));
    assert!(node.log().lines().last().unwrap().contains(&complaint(&table)), "{}", node.log());
    flip(&table)?;
    node.start()?;
    check_large_keys(&mut node.client()?)
}

#[test]
fn two_damaged_replicas_keep_their_files_until_the_third_is_back() -> Result<()> {
    let mut cluster = with_tables(three_nodes())?;
    cluster.nodes[2].kill();
    write_keys(&cluster.nodes[0], 1..=100)?;
    cluster.kill_all();
    let tables = [oldest_table(&cluster.nodes[0])?, oldest_table(&cluster.nodes[1])?];
    for node in &mut cluster.nodes[..2] {
        flip(&store_files(node, "manifest")?.pop().unwrap())?;
        node.start()?;
    }
    assert_error(&cluster.nodes[0].client()?.call(&["GET", "1"])?, "CLUSTERDOWN");
    wait_for_log(&cluster.nodes[0], "nobody to rebuild from")?;
    let status = cluster.cli(&["status"])?.success()?;
    assert!(status.contains("node n1 is rebuilding its damaged replica of group 1"), "{status}");
    assert!(tables.iter().all(|table| table.exists()));

    cluster.nodes[2].start()?;
    cluster.wait_until_healthy()?;
    check_keys(&cluster.nodes[2], 1..=100)?;
    check_large_keys(&mut cluster.nodes[2].client()?)?;
    verify(&mut cluster)
}

#[test]
fn the_files_of_a_group_with_one_replica_are_kept_after_its_log_is_damaged() -> Result<()> {
    let mut cluster = three_nodes().replicas(1).start()?;
    write_keys(&cluster.nodes[0], 1..=100)?;
    let holder = cluster.leader()?;
    let node = &mut cluster.nodes[holder];
    node.kill();
    flip_in_log(node, "value 50")?;
    node.spawn()?;
    wait_for_log(node, "nobody to rebuild from: group 1 has no leader")?;
    assert_error(&node.client()?.call(&["GET", "1"])?, "CLUSTERDOWN");
    assert!(node.dir.join("damaged/1/log/0000000001.log").exists());
    Ok(())
}

#[test]
fn nodes_that_all_lost_their_logs_found_no_empty_cluster() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    write_keys(&cluster.nodes[0], 1..=100)?;
    cluster.kill_all();
    for node in &mut cluster.nodes {
        flip(&node.dir.join("log/manifest"))?;
        node.spawn()?;
    }
    for node in &cluster.nodes {
        wait_for_log(node, "nobody to rebuild from: no cluster has admitted")?;
    }
    assert_refused(&cluster.cli(&["init"])?, &["keeps the damaged files"]);

    cluster.kill_all();
    for node in &mut cluster.nodes {
        node.dir = node.dir.join("damaged/1");
        flip(&node.dir.join("log/manifest"))?;
    }
    cluster.start_all()?;
    cluster.wait_until_healthy()?;
    check_keys(&cluster.nodes[0], 1..=100)
}
