//! Volumes in backups.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::*;

#[test]
fn a_backup_brings_volumes_to_a_cluster_of_another_shape() -> Result<()> {
    let mut source = three_targets().start()?;
    let (saved, data) = (source.create_volume("disk", "1GiB")?, random_blocks(1, 1024));
    source.cli(&["volume", "create", "open", "1MiB", "--no-auth"])?.success()?;
    Disk::attach(&saved.host("a"), &source.nodes[0])?.write(100, &data)?;
    write_keys(&source.nodes[0], 1..=3)?;
    let file = source.dir().join("backup.rlb").display().to_string();
    assert!(source.cli(&["backup", &file])?.success()?.contains("3 keys and 2 volumes"));

    let mut target = one_target()?;
    target.create_volume("other", "1MiB")?;
    assert_refused(&target.cli(&["restore", &file])?, &["not empty", "volume other"]);
    target.cli(&["volume", "delete", "other", "--yes"])?.success()?;
    target.cli(&["restore", &file])?.success()?;
    let restored = target.volume("disk")?;
    assert_eq!((restored.bytes, &restored.secret), (saved.bytes, &saved.secret));
    assert_ne!(restored.nqn, saved.nqn, "a host must not take the copy for a path to the original");
    assert_eq!(target.volume("open")?.secret, None);
    Disk::attach(&restored.host("a"), &target.nodes[0])?
        .check(0, &[zeros(100), data, zeros(100)].concat())?;
    check_keys(&target.nodes[0], 1..=3)
}

#[test]
fn a_backup_under_load_holds_one_instant_of_a_volume() -> Result<()> {
    const STRIPES: u64 = 8;
    let mut source = three_targets().groups(3).start()?;
    let mut disk = Disk::attach(&source.create_volume("disk", "1MiB")?.host("a"), &source.nodes[1])?;
    let (file, is_done) = (source.dir().join("backup.rlb").display().to_string(), AtomicBool::new(false));
    let mut write =
        |number: u64| disk.write(number % STRIPES * TRANSFER_BLOCKS, &number.to_le_bytes().repeat(512));
    (0..STRIPES).try_for_each(&mut write)?;
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (STRIPES..).take_while(|_| !is_done.load(Relaxed)).try_for_each(write));
        let saved = source.cli(&["backup", &file]).and_then(testbed::Output::success);
        is_done.store(true, Relaxed);
        writer.join().expect("it does not panic").and(saved)
    })?;

    let mut target = one_target()?;
    target.cli(&["restore", &file])?.success()?;
    let mut disk = Disk::attach(&target.volume("disk")?.host("a"), &target.nodes[0])?;
    let mut numbers = Vec::new();
    for block in (0..STRIPES).map(|stripe| stripe * TRANSFER_BLOCKS) {
        numbers.push(u64::from_le_bytes(disk.queue.run(request::read(block..block + 1))?[..8].try_into()?));
    }
    numbers.sort_unstable();
    assert!(
        numbers.windows(2).all(|pair| pair[1] == pair[0] + 1),
        "a write is missing before a later one: {numbers:?}"
    );
    Ok(())
}

#[test]
fn an_interrupted_restore_shows_hosts_nothing_and_is_finished_by_a_rerun() -> Result<()> {
    let mut source = one_target()?;
    let data = random_blocks(1, 8192);
    Disk::attach(&source.create_volume("disk", "32MiB")?.host("a"), &source.nodes[0])?.write(0, &data)?;
    let file = source.dir().join("backup.rlb").display().to_string();
    source.cli(&["backup", &file])?.success()?;

    // A restore that ends before it is killed shows nothing, so it is tried again.
    let mut target = retry("a restore to interrupt", || {
        let mut target = one_target()?;
        let restore = target.nodes[0].spawn_cli(&["restore", &file], &target.dir().join("restore.log"))?;
        wait_for_log(&target.nodes[0], "BeginRestore")?;
        drop(restore);
        anyhow::ensure!(
            retry("the volume", || target.cli(&["volume", "list"])?.success())?.contains("restoring")
        );
        Ok(target)
    })?;
    let host = target.volume("disk")?.host("a");
    assert!(host.attach(target.nodes[0].ports.nvme()).is_err());
    target.cli(&["restore", &file])?.success()?;
    Disk::attach(&host, &target.nodes[0])?.check(0, &data)
}
