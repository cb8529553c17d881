//! Damage to the log or the identity, on which all of a node's replicas depend.

use super::*;

const BLOCK_BYTES: usize = 4096;

/// The node names `file`, starts over, takes its former self's place, and frees the room of the damaged files.
fn check_started_over(node: &Node, earlier_log: &str, file: &Path) -> Result<()> {
    wait_for_complaint(node, earlier_log, file)?;
    wait_until("the rebuild", || {
        Ok(node.log()[earlier_log.len()..].contains("rebuilt the damaged directory"))
    })
    .with_context(|| node.log())?;
    assert!(!node.dir.join("damaged").exists());
    assert_eq!(node_metric(node, "ringleader_node_damage_total")?, Some(1.0));
    let mut client = node.client()?;
    client.run(&["READONLY"])?;
    client.sync()?;
    assert_eq!(client.get("100")?.as_deref(), Some("value 100"));
    Ok(())
}

#[test]
fn a_leader_and_a_follower_start_over_after_a_flipped_bit_in_each_file() -> Result<()> {
    let spoilers: [fn(&Node) -> Result<PathBuf>; 3] = [
        |node| flip_in_log(node, "value 50"),
        |node| flip(&node.dir.join("log/manifest")).map(|()| node.dir.join("log/manifest")),
        |node| {
            flip(&node.dir.join("identity.new"))?;
            flip(&node.dir.join("identity")).map(|()| node.dir.join("identity"))
        },
    ];
    let mut cluster = three_nodes().start()?;
    write_keys(&cluster.nodes[0], 1..=100)?;
    // This one has only the others' calls to go by.
    cluster.nodes[0].join = cluster.nodes[0].ports.peer().to_string();
    unnoticed_by(cluster.nodes[2].client()?, || {
        for (spoil, index) in spoilers.iter().flat_map(|spoil| [(spoil, 0), (spoil, 1)]) {
            set_leader(&mut cluster, 0)?;
            let node = &mut cluster.nodes[index];
            node.client()?.sync()?;
            node.kill();
            let (log, file) = (node.log(), spoil(node)?);
            node.spawn()?;
            check_started_over(node, &log, &file)?;
        }
        Ok(())
    })?;
    check_keys(&cluster.nodes[0], 1..=100)?;
    verify(&mut cluster)
}

#[test]
fn a_leader_that_reads_a_damaged_entry_for_a_follower_starts_over() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    set_leader(&mut cluster, 0)?;
    cluster.nodes[1].kill();
    write_keys(&cluster.nodes[0], 1..=100)?;
    let (log, file) = (cluster.nodes[0].log(), flip_in_log(&cluster.nodes[0], "value 50")?);
    cluster.nodes[1].start()?;
    check_started_over(&cluster.nodes[0], &log, &file)?;
    check_keys(&cluster.nodes[1], 1..=100)?;
    verify(&mut cluster)
}

#[test]
fn a_crash_while_the_files_are_set_aside_is_made_good() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    write_keys(&cluster.nodes[0], 1..=100)?;
    let node = &mut cluster.nodes[0];
    node.kill();
    fs::create_dir_all(node.dir.join("damaged/pending"))?;
    fs::rename(node.dir.join("log"), node.dir.join("damaged/pending/log"))?;
    node.start()?;
    wait_for_log(node, "rebuilt the damaged directory")?;
    check_keys(node, 1..=100)?;
    verify(&mut cluster)
}

#[test]
fn a_damaged_identity_is_restored_from_its_copy() -> Result<()> {
    let mut cluster = stopped_with_keys()?;
    let node = &mut cluster.nodes[0];
    let (path, log) = (node.dir.join("identity"), node.log());
    let identity = fs::read_to_string(&path)?;
    fs::write(&path, identity.replace("format = 2", "format = 3"))?;
    node.start()?;
    wait_for_complaint(node, &log, &path)?;
    check_keys(node, 1..=100)?;
    assert!(fs::read_to_string(&path)?.contains("incarnation = 2"));
    assert_eq!(node_metric(node, "ringleader_node_damage_total")?, Some(1.0));
    Ok(())
}

#[test]
fn a_newer_format_or_an_unreadable_file_is_no_damage() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    let node = &mut cluster.nodes[0];
    node.kill();
    let (path, identity) = (node.dir.join("identity"), fs::read(node.dir.join("identity"))?);
    fs::write(&path, "format = 3\nanything")?;
    check_start_fails(node, &["format 3", "run a newer ringleader"])?;
    fs::write(&path, identity)?;
    fs::remove_file(node.dir.join("log/manifest"))?;
    fs::create_dir(node.dir.join("log/manifest"))?;
    check_start_fails(node, &["cannot read", "manifest"])?;
    assert!(!node.dir.join("damaged").exists());
    Ok(())
}

#[test]
fn a_torn_tail_is_cut() -> Result<()> {
    let mut cluster = stopped_with_keys()?;
    let path = first_segment(&cluster.nodes[0]);
    let mut log = fs::read(&path)?;
    let end = log.iter().rposition(|&byte| byte != 0).unwrap().next_multiple_of(BLOCK_BYTES);
    log[end..end + 1000].copy_from_slice(&random_bytes(1, 1000));
    fs::write(path, log)?;
    cluster.start_all()?;
    write_keys(&cluster.nodes[0], 101..=110)?;
    cluster.nodes[0].restart()?;
    check_keys(&cluster.nodes[0], 1..=110)
}

#[test]
fn a_directory_that_lost_a_part_is_refused() -> Result<()> {
    let mut cluster = stopped_with_keys()?;
    let (aside, node) = (cluster.dir().join("aside"), &mut cluster.nodes[0]);
    for (part, cause) in [
        ("log", "log is missing"),
        ("stores", "stores are missing"),
        ("identity", "identity file is missing"),
    ] {
        fs::rename(node.dir.join(part), &aside)?;
        check_start_fails(node, &["damaged", cause])?;
        fs::rename(&aside, node.dir.join(part))?;
    }
    node.start()?;
    check_keys(node, 1..=100)
}
