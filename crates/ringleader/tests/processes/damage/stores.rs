//! A damaged manifest, table or filter costs one replica, and the node runs on.

use super::*;

/// The data group's file of that kind.
fn store_file(node: &Node, extension: &str) -> Result<PathBuf> {
    match extension {
        "manifest" => store_files(node, extension)?.pop().context("no manifest"),
        _ => Ok(oldest_table(node)?.with_extension(extension)),
    }
}

/// The node names `file`, and then is whole again without the tables that it had.
fn check_rebuilt(node: &Node, earlier_log: &str, file: &Path, old_table: &Path) -> Result<()> {
    wait_for_complaint(node, earlier_log, file)?;
    wait_until("the old files to go", || Ok(!old_table.exists())).with_context(|| node.log())?;
    wait_until("the end of the rebuild", || {
        Ok(node_metric(node, "ringleader_node_rebuilding")? == Some(0.0))
    })?;
    assert!(node_metric(node, "ringleader_node_damage_total")? >= Some(1.0));
    assert!(!node.log().contains("starts over"), "{}", node.log());
    Ok(())
}

#[test]
fn verify_finds_a_flipped_bit_in_each_file_of_a_leader_and_a_follower() -> Result<()> {
    let mut cluster = with_tables(three_nodes())?;
    set_leader(&mut cluster, 0)?;
    let nodes = &cluster.nodes;
    unnoticed_by(nodes[2].client()?, || {
        for (node, extension) in
            ["table", "filter", "manifest"].iter().flat_map(|kind| [(&nodes[0], kind), (&nodes[1], kind)])
        {
            let (log, file, table) = (node.log(), store_file(node, extension)?, oldest_table(node)?);
            flip(&file)?;
            retry("equal replicas", || nodes[2].cli(&["verify"])?.success())?;
            check_rebuilt(node, &log, &file, &table)?;
        }
        Ok(())
    })?;
    check_large_keys(&mut nodes[0].client()?)
}

#[test]
fn a_store_that_cannot_be_opened_is_rebuilt() -> Result<()> {
    let mut cluster = with_tables(three_nodes())?;
    for (index, extension) in ["manifest", "table", "filter"].into_iter().enumerate() {
        let node = &mut cluster.nodes[index];
        node.kill();
        let (log, file, table) = (node.log(), store_file(node, extension)?, oldest_table(node)?);
        flip_at(&file, fs::metadata(&file)?.len() - 1)?;
        node.start()?;
        check_rebuilt(node, &log, &file, &table)?;
    }
    check_large_keys(&mut cluster.nodes[0].client()?)?;
    verify(&mut cluster)
}

#[test]
fn a_read_that_meets_damage_gets_its_value_from_another_replica() -> Result<()> {
    let mut cluster = with_tables(three_nodes())?;
    for (index, mode) in [(0, "READWRITE"), (1, "READONLY")] {
        // A restart empties the caches.
        cluster.nodes[index].restart()?;
        set_leader(&mut cluster, 0)?;
        let node = &cluster.nodes[index];
        let (log, table, mut client) = (node.log(), oldest_table(node)?, node.client()?);
        flip(&table)?;
        client.run(&[mode])?;
        client.sync()?;
        check_large_keys(&mut client)?;
        check_rebuilt(node, &log, &table, &table)?;
    }
    verify(&mut cluster)
}

#[test]
fn the_scrub_finds_damage_that_nobody_reads() -> Result<()> {
    let mut cluster = with_tables(three_nodes())?;
    set_leader(&mut cluster, 0)?;
    let node = &mut cluster.nodes[1];
    node.kill();
    let (log, table) = (node.log(), oldest_table(node)?);
    flip(&table)?;
    node.start()?;
    check_rebuilt(node, &log, &table, &table)?;
    verify(&mut cluster)
}
