//! A case per kind of damage.

use storage::StorageError;

use super::*;
use crate::disk::BLOCK_BYTES;
use crate::frame::{HEADER_BYTES, Header, Seed};
use crate::manifest::Manifest;

/// A sealed log of 20 two-block batches in segments 1 to 3.
fn sealed_log() -> (Fixture, Vec<Position>) {
    let log = Fixture::new();
    let mut writer = log.writer();
    let positions = (0..20).map(|seed| append(&mut writer, noise(seed, 6000)).0).collect();
    writer.seal().unwrap();
    (log, positions)
}

#[track_caller]
fn assert_damaged(log: &Fixture, file: PathBuf) {
    // Twice, because a refusal must not repair the evidence away.
    for _ in 0..2 {
        match log.open().map(|(.., batches)| batches.len()) {
            Err(StorageError::Damaged { path, .. }) => assert_eq!(path, file),
            other => panic!("expected damage, got {other:?}"),
        }
    }
}

#[test]
fn a_flipped_bit_anywhere_in_a_header_or_in_a_payload() {
    let (log, positions) = sealed_log();
    for byte in (0..=HEADER_BYTES).chain([HEADER_BYTES + 5999]) {
        log.flip(positions[10], byte);
        assert_damaged(&log, log.path(2));
        log.flip(positions[10], byte);
    }
    assert_eq!(log.replay().len(), 20);
}

#[test]
fn a_flipped_bit_in_the_last_batch_of_a_sealed_log() {
    let (log, positions) = sealed_log();
    log.flip(positions[19], 100);
    assert_damaged(&log, log.path(3));
}

#[test]
fn a_flipped_bit_in_the_last_batch_that_an_open_replayed() {
    let log = Fixture::new();
    let (position, _) = append(&mut log.writer(), noise(1, 500));
    assert_eq!(log.replay().len(), 1);
    log.flip(position, 100);
    assert_damaged(&log, log.path(1));
}

#[test]
fn a_zeroed_segment() {
    let (log, _) = sealed_log();
    fs::write(log.path(2), vec![0; SEGMENT]).unwrap();
    assert_damaged(&log, log.path(2));
}

#[test]
fn a_segment_copied_over_another() {
    let (log, _) = sealed_log();
    fs::copy(log.path(1), log.path(2)).unwrap();
    assert_damaged(&log, log.path(2));
}

#[test]
fn a_segment_of_another_log() {
    let ((log, _), (other, _)) = (sealed_log(), sealed_log());
    fs::copy(other.path(2), log.path(2)).unwrap();
    assert_damaged(&log, log.path(2));
}

#[test]
fn a_frame_out_of_sequence() {
    let (log, positions) = sealed_log();
    let salt = Manifest::open(log.dir.path()).unwrap().salt;
    let mut frame = [0; BLOCK_BYTES];
    let header = Header { sequence: 99, is_seal: true, batch_bytes: 0, batch_offset: 0, payload_bytes: 0 };
    header.encode(Seed::new(salt, positions[19]), &mut frame);
    log.overwrite(positions[19], &frame);
    assert!(log.open().err().unwrap().to_string().contains("out of sequence"));
}

#[test]
fn a_missing_first_middle_or_last_segment() {
    for segment in 1..=3 {
        let (log, _) = sealed_log();
        fs::remove_file(log.path(segment)).unwrap();
        assert_damaged(&log, log.path(segment));
    }
}

#[test]
fn every_segment_missing() {
    let (log, _) = sealed_log();
    log.segments().into_iter().for_each(|segment| fs::remove_file(log.path(segment)).unwrap());
    assert_damaged(&log, log.path(1));
}

#[test]
fn a_shortened_first_middle_or_last_segment() {
    for segment in 1..=3 {
        let (log, _) = sealed_log();
        File::options().write(true).open(log.path(segment)).unwrap().set_len(BLOCK_BYTES as u64).unwrap();
        assert_damaged(&log, log.path(segment));
    }
}

#[test]
fn a_flipped_shortened_or_missing_manifest() {
    let (log, _) = sealed_log();
    let path = log.dir.path().join("manifest");
    let intact = fs::read(&path).unwrap();
    for byte in [0, 8, 12, 20, 24, 511] {
        let mut flipped = intact.clone();
        flipped[byte] ^= 2;
        fs::write(&path, flipped).unwrap();
        assert_damaged(&log, path.clone());
    }
    fs::write(&path, &intact[..100]).unwrap();
    assert_damaged(&log, path.clone());
    fs::remove_file(&path).unwrap();
    assert_damaged(&log, path);
}

#[test]
fn the_reader_refuses_damage_and_places_without_a_batch() {
    let (log, positions) = sealed_log();
    let (_writer, mut reader, _) = log.open().unwrap();
    log.flip(positions[3], 100);
    let seal = Position { segment: 1, offset: 0 };
    for position in [positions[3], seal, seal.after(7), Position { segment: 1, offset: u32::MAX }] {
        assert!(matches!(reader.read(position), Err(StorageError::Damaged { .. })), "{position:?}");
    }
}

#[test]
fn after_a_failed_write_the_writer_refuses_everything() {
    let log = Fixture::new();
    let mut writer = log.writer();
    let written = append(&mut writer, noise(1, 10));
    let hidden = log.dir.path().join("hidden");
    fs::rename(log.path(2), &hidden).unwrap();
    assert!(!writer.append(&[noise(2, SEGMENT)]).unwrap_err().is_disk_full());
    fs::rename(&hidden, log.path(2)).unwrap();
    assert!(writer.append(&[noise(3, 10)]).is_err());
    assert!(writer.seal().is_err());
    drop(writer);
    assert_eq!(log.replay(), [written]);
}
