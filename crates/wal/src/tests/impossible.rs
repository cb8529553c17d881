//! Fields that no writer would produce, under checksums that are right.

use storage::StorageError;

use super::*;
use crate::disk::BLOCK_BYTES;
use crate::frame::{Header, Seed};
use crate::manifest::Manifest;

const SOUND: Header =
    Header { sequence: 0, is_seal: false, batch_bytes: 9, batch_offset: 0, payload_bytes: 9 };

fn log_of(header: Header) -> Fixture {
    let log = Fixture::new();
    drop(log.writer());
    let (salt, position) = (Manifest::open(log.dir.path()).unwrap().salt, Position { segment: 1, offset: 0 });
    let mut frame = vec![0; BLOCK_BYTES];
    header.encode(Seed::new(salt, position), &mut frame);
    log.overwrite(position, &frame);
    log
}

#[test]
fn a_batch_takes_no_memory_for_the_size_that_it_claims() {
    assert_eq!(log_of(Header { batch_bytes: usize::MAX / 2, ..SOUND }).replay(), []);
}

#[test]
fn a_payload_beyond_the_end_of_its_batch_is_damage() {
    assert!(matches!(log_of(Header { batch_bytes: 8, ..SOUND }).open(), Err(StorageError::Damaged { .. })));
}

#[test]
fn sequence_numbers_wrap() {
    for sequence in [u64::MAX - 1, u64::MAX] {
        let log = log_of(Header { sequence, ..SOUND });
        append(&mut log.writer(), noise(1, 10));
        assert_eq!(log.replay().len(), 2);
    }
}

#[test]
fn a_list_of_segments_that_is_reversed_or_at_the_last_number_is_damage() {
    for (start, end) in [(3, 1), (u32::MAX, u32::MAX)] {
        let log = log_of(SOUND);
        Manifest::open(log.dir.path()).unwrap().store(start..end).unwrap();
        assert!(matches!(log.open(), Err(StorageError::Damaged { .. })));
        assert!(log.path(1).exists());
    }
}
