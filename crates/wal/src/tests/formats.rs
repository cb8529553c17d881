//! Logs that other builds have written. Frames are the same in formats 1 and 2.

use std::fs;

use storage::StorageError;

use super::{Batches, Fixture, noise};

fn log_of_format(format: u8) -> (Fixture, Batches) {
    let log = Fixture::new();
    let mut writer = log.writer();
    let batches = [noise(1, 100), noise(2, 100)]
        .map(|batch| (writer.append(std::slice::from_ref(&batch)).unwrap(), batch));
    drop(writer);
    let path = log.dir.path().join("manifest");
    let mut bytes = fs::read(&path).unwrap();
    bytes[8] = format;
    let checksum = xxhash_rust::xxh3::xxh3_64(&bytes[..504]);
    bytes[504..].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&path, bytes).unwrap();
    (log, batches.into())
}

fn format_of(log: &Fixture) -> u8 {
    fs::read(log.dir.path().join("manifest")).unwrap()[8]
}

#[test]
fn format_1_opens_whole_and_becomes_format_2() {
    let (log, batches) = log_of_format(1);
    assert_eq!(log.replay(), batches);
    assert_eq!(format_of(&log), 2);
}

#[test]
fn format_1_stays_if_the_log_is_only_read() {
    let (log, batches) = log_of_format(1);
    let mut read = Vec::new();
    crate::read(log.dir.path(), &mut |position, batch| {
        read.push((position, batch));
        Ok(())
    })
    .unwrap();
    assert_eq!((read, format_of(&log)), (batches, 1));
}

#[test]
fn format_1_stays_if_the_log_is_damaged() {
    let (log, batches) = log_of_format(1);
    log.flip(batches[0].0, 100);
    assert!(matches!(log.open(), Err(StorageError::Damaged { .. })));
    assert_eq!(format_of(&log), 1);
}

#[test]
fn a_newer_format_is_refused() {
    let (log, _) = log_of_format(3);
    assert!(matches!(log.open(), Err(StorageError::NewerFormat { found: 3, supported: 2, .. })));
}
