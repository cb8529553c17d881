//! Spare segments and a full disk.

use std::os::unix::fs::MetadataExt;

use super::*;

/// Appends one-block batches until the disk is full.
fn fill(writer: &mut LogWriter, written: &mut Batches) {
    loop {
        let batch = noise(written.len() as u64, 100);
        match writer.append(std::slice::from_ref(&batch)) {
            Ok(position) => written.push((position, batch)),
            Err(error) => return assert!(error.is_disk_full(), "{error}"),
        }
    }
}

fn small_disk(segments: usize) -> Fixture {
    let log = Fixture::new();
    log.capacity_segments.store(segments, Ordering::SeqCst);
    log
}

#[test]
fn a_full_disk_is_announced_early_and_loses_nothing() {
    let log = small_disk(5);
    let (mut writer, mut written) = (log.writer(), Batches::new());
    while writer.has_room() {
        written.push(append(&mut writer, noise(0, 100)));
    }
    let (announced_at, ready_bytes) = (written.len(), writer.ready_bytes());
    fill(&mut writer, &mut written);
    assert_eq!((written.len() - announced_at) * disk::BLOCK_BYTES, ready_bytes as usize);
    assert!(written.len() - announced_at >= SEGMENT / disk::BLOCK_BYTES - 1);
    drop(writer);

    let (mut writer, _, replayed) = log.open().unwrap();
    assert_eq!(replayed, written);
    assert!(!writer.has_room());
    log.capacity_segments.store(100, Ordering::SeqCst);
    written.push(append(&mut writer, noise(1, 100)));
    drop(writer);
    assert_eq!(log.replay(), written);
}

#[test]
fn room_returns_by_itself() {
    let log = small_disk(3);
    let mut writer = log.writer();
    fill(&mut writer, &mut Batches::new());
    assert!(!writer.has_room());
    log.capacity_segments.store(100, Ordering::SeqCst);
    wait_until(|| writer.has_room());
}

#[test]
fn releasing_makes_room_on_a_full_disk() {
    let log = small_disk(4);
    let mut writer = log.writer();
    fill(&mut writer, &mut Batches::new());
    writer.release_before(u32::MAX);
    wait_until(|| writer.has_room());
    let written = append(&mut writer, noise(1, 100));
    drop(writer);
    assert_eq!(log.replay(), [written]);
}

#[test]
fn a_batch_too_large_for_the_disk_changes_nothing() {
    let log = small_disk(8);
    let mut writer = log.writer();
    let first = append(&mut writer, noise(1, 100));
    assert!(writer.append(&[noise(2, 10 * SEGMENT)]).unwrap_err().is_disk_full());
    wait_until(|| log.segments() == [1, 2, 3] && writer.has_room());
    let second = append(&mut writer, noise(3, 100));
    assert_eq!(second.0, first.0.after(disk::BLOCK_BYTES));
    drop(writer);
    assert_eq!(log.replay(), [first, second]);
}

/// Writes about this many segments, and releases all but the last. Returns that one, once the others are gone.
fn write_and_release(log: &Fixture, writer: &mut LogWriter, segments: u64) -> u32 {
    let positions = (0..segments).map(|seed| append(writer, noise(seed, SEGMENT - 1000)).0);
    let last = positions.max().unwrap().segment;
    writer.release_before(last);
    wait_until(|| log.segments()[0] == last);
    last
}

#[test]
fn a_steady_load_runs_on_recycled_segments_and_idleness_gives_them_back() {
    let log = Fixture::new();
    let mut writer = log.writer();
    // The first round is longer, so that the spares cover a round wherever it starts.
    let mut last = write_and_release(&log, &mut writer, 24);
    // While they are open, no new file gets their inodes.
    let files: Vec<_> = log.segments().into_iter().map(|it| File::open(log.path(it)).unwrap()).collect();
    let inodes: Vec<_> = files.iter().map(|file| file.metadata().unwrap().ino()).collect();
    for _ in 0..4 {
        last = write_and_release(&log, &mut writer, 16);
        assert!(inodes.contains(&fs::metadata(log.path(last)).unwrap().ino()));
    }
    wait_until(|| log.segments().len() <= 4 && log.segments()[0] == last);
}

#[test]
fn a_disk_that_is_short_of_room_keeps_few_spares() {
    let log = Fixture::new();
    let mut writer = log.writer();
    write_and_release(&log, &mut writer, 30);
    assert!(log.segments().len() > 24);
    log.capacity_segments.store(40, Ordering::SeqCst);
    wait_until(|| {
        write_and_release(&log, &mut writer, 2);
        log.segments().len() <= 8
    });
    write_and_release(&log, &mut writer, 24);
    assert!(log.segments().len() <= 8, "{:?}", log.segments());
}
