//! Damaged files, occupied clusters and interruptions.

use std::fs;
use std::path::Path;
use std::time::Duration;

use testbed::Site;

use super::valve::Valve;
use super::*;

/// More than the sockets and the node's queue hold, so a download that is held up is not read to its end.
fn write_more_than_buffers_hold(node: &Node) -> Result<()> {
    write_many_keys(node, 500, 64 << 10)
}

/// The round trip is longer than `status` waits for a group's count of keys.
#[test]
fn a_leader_that_answers_slowly_is_not_taken_for_none() -> Result<()> {
    let cluster = one_node().observers(1, Site::new("far", Duration::from_millis(600))).start()?;
    let (mut client, far, file) =
        (cluster.nodes[0].client()?, &cluster.nodes[1], path_in(&cluster, "far.rlb"));
    client.set("key", "value")?;
    far.cli(&["backup", &file])?.success()?;
    client.run(&["FLUSHALL"])?;
    far.cli(&["restore", &file])?.success()?;
    assert_eq!(client.get("key")?.as_deref(), Some("value"));
    Ok(())
}

#[test]
fn a_damaged_or_truncated_file_is_refused_before_anything_is_written() -> Result<()> {
    let mut cluster = one_node().start()?;
    write_many_keys(&cluster.nodes[0], 300, 10_000)?;
    let whole = fs::read(back_up(&mut cluster)?)?;
    cluster.nodes[0].client()?.run(&["FLUSHALL"])?;
    let mut flipped = whole.clone();
    flipped[whole.len() - 100] ^= 1;
    const TRAILER_BYTES: usize = 25;
    let cases = [
        (&flipped[..], "damaged"),
        (&whole[..whole.len() - 1], "cut short"),
        (&whole[..whole.len() - TRAILER_BYTES], "cut short"),
        (&[&whole[..], b"\n"].concat(), "damaged"),
        (b"", "cut short"),
        (b"REDIS0011 and so on", "not a Ringleader backup"),
    ];
    let file = path_in(&cluster, "bad.rlb");
    for (bytes, cause) in cases {
        fs::write(&file, bytes)?;
        assert_refused(&cluster.cli(&["restore", &file])?, &[cause, "nothing was written"]);
        assert_refused(&cluster.cli(&["restore", &file, "--check"])?, &[cause]);
        assert_eq!(key_count(&cluster.nodes[0])?, 0);
    }
    Ok(())
}

#[test]
fn existing_data_and_files_are_not_overwritten() -> Result<()> {
    let mut cluster = one_node().start()?;
    let empty = fs::read(back_up(&mut cluster)?)?;
    let file = path_in(&cluster, "backup.rlb");
    assert!(cluster.cli(&["restore", &file])?.success()?.contains("Restored 0 keys"));
    let mut client = cluster.nodes[0].client()?;
    client.run(&["SELECT", "9"])?;
    client.set("precious", "data")?;
    assert_refused(&cluster.cli(&["restore", &file, "--yes"])?, &["not empty"]);
    assert_refused(&cluster.cli(&["backup", &file])?, &["exists", "--yes"]);
    assert_eq!(fs::read(&file)?, empty);
    assert_refused(&cluster.cli(&["backup", &path_in(&cluster, "missing/file")])?, &["cannot write"]);
    assert_eq!(contents(&cluster.nodes[0])?.len(), 1);
    Ok(())
}

#[test]
fn an_interrupted_backup_leaves_no_file_that_looks_whole() -> Result<()> {
    let mut cluster = one_node().start()?;
    write_more_than_buffers_hold(&cluster.nodes[0])?;
    let (file, draft) = (path_in(&cluster, "backup.rlb"), path_in(&cluster, "backup.rlb.partial"));
    let log = cluster.dir().join("backup.log");
    let held = Valve::before(&cluster.nodes[0], 3 << 20)?.hold(&["backup", &file], &log)?;
    assert_refused(&cluster.cli(&["backup", &file])?, &["another backup"]);
    drop(held);
    assert!(!Path::new(&file).exists());
    assert_refused(&cluster.cli(&["restore", &draft, "--check"])?, &["cut short"]);

    let valve = Valve::before(&cluster.nodes[0], 3 << 20)?;
    let mut orphan = valve.hold(&["backup", &file], &log)?;
    cluster.kill_all();
    valve.open();
    assert_eq!(orphan.wait_for_exit()?.code(), Some(1));
    assert!(!Path::new(&file).exists() && !Path::new(&draft).exists());
    Ok(())
}

#[test]
fn a_backup_starts_over_when_a_leader_dies() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    let leader = cluster.leader()?;
    write_more_than_buffers_hold(&cluster.nodes[leader])?;
    let (file, log) = (path_in(&cluster, "backup.rlb"), cluster.dir().join("backup.log"));
    let leader = cluster.leader()?;
    let valve = Valve::before(&cluster.nodes[(leader + 1) % 3], 1 << 20)?;
    let mut backup = valve.hold(&["backup", &file], &log)?;
    cluster.nodes[leader].kill();
    valve.open();
    let (status, said) = (backup.wait_for_exit()?, fs::read_to_string(log)?);
    assert!(status.success() && said.contains("Starting over"), "{said}");
    assert!(cluster.cli(&["restore", &file, "--check"])?.success()?.contains("holds 500 keys"));
    Ok(())
}

#[test]
fn a_killed_restore_can_be_run_again_unless_other_data_came() -> Result<()> {
    let (mut original, mut copy) = (one_node().start()?, one_node().groups(2).start()?);
    let other_file = path_in(&original, "other.rlb");
    original.cli(&["backup", &other_file])?.success()?;
    write_many_keys(&original.nodes[0], 8000, 1000)?;
    let file = back_up(&mut original)?;
    drop(Valve::before(&copy.nodes[0], 4 << 20)?.hold(&["restore", &file], &copy.dir().join("restore.log"))?);
    let mut client = copy.nodes[0].client()?;
    wait_until("some keys", || Ok(key_count(&copy.nodes[0])? > 1))?;
    assert!(client.get(MARK)?.is_some() && key_count(&copy.nodes[0])? < 8000);

    assert_refused(&copy.cli(&["restore", &other_file])?, &["unfinished restore"]);
    client.set("key 1", "newer")?;
    assert_refused(&copy.cli(&["restore", &file])?, &["written since"]);
    client.call(&["DEL", "key 1"])?;
    copy.cli(&["restore", &file])?.success()?;
    assert_same_data(&original.nodes[0], &copy.nodes[0])?;
    assert_refused(&copy.cli(&["restore", &file])?, &["not empty"]);
    Ok(())
}

#[test]
fn a_restore_outlives_a_change_of_the_ring_and_of_a_leader() -> Result<()> {
    let (mut original, mut copy) = (one_node().start()?, three_nodes().start()?);
    write_many_keys(&original.nodes[0], 8000, 1000)?;
    let (file, log) = (back_up(&mut original)?, copy.dir().join("restore.log"));
    let valve = Valve::before(&copy.nodes[0], 3 << 20)?;
    let mut restore = valve.hold(&["restore", &file], &log)?;
    copy.cli(&["group", "add"])?.success()?;
    copy.cli(&["group", "set-leader", "1", "n2"])?.success()?;
    valve.open();
    copy.nodes[1].kill();
    assert!(restore.wait_for_exit()?.success(), "{}", fs::read_to_string(log)?);
    assert_same_data(&original.nodes[0], &copy.nodes[0])
}
