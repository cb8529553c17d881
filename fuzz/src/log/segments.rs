//! A log directory, laid out as in `docs/internals/log-format.md`, is opened, read, appended to and opened again.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::{Buf, BufMut, Bytes};
use storage::StorageError;
use wal::{LogReader, LogWriter, Position, ReadLog, SEGMENT_BYTES};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::input::{join, parts};

const MAX_SEGMENTS: usize = 6;
const BLOCK_BYTES: usize = 4096;
const HEADER_BYTES: usize = 48;
/// Of a header, without its two checksums.
const FIELD_BYTES: usize = 32;

// Bits of the byte before a frame's fields.
const TORN_HEADER: u8 = 1;
const TORN_PAYLOAD: u8 = 2;

type Batches = Vec<(Position, Bytes)>;

/// The first part is the manifest's fields. Each other is a byte of faults, a header's fields and a payload,
/// which zeros fill up to its stated length.
pub fn run(input: &[u8]) -> Option<()> {
    let dir = tempfile::tempdir().unwrap();
    write_log(dir.path(), input)?;
    let (mut writer, mut reader, mut batches) = open(dir.path())?;
    batches.push((writer.append(&["appended".into()]).unwrap(), "appended".into()));
    batches.iter().for_each(|(position, batch)| assert_eq!(reader.read(*position).unwrap(), batch));
    drop((writer, reader));
    assert_eq!(open(dir.path()).expect("a log that opened once opens again").2, batches);
    (batches.len() > 1).then_some(())
}

fn open(dir: &Path) -> Option<(LogWriter, LogReader, Batches)> {
    let mut batches = Vec::new();
    let opened = wal::open(dir, &mut |position, batch| {
        batches.push((position, batch));
        Ok(())
    });
    match opened {
        Ok((writer, reader)) => Some((writer, reader, batches)),
        Err(StorageError::Damaged { .. } | StorageError::NewerFormat { .. }) => None,
        Err(other) => panic!("damage is not named as such: {other}"),
    }
}

fn write_log(dir: &Path, input: &[u8]) -> Option<()> {
    let mut parts = parts(input);
    let fields: &[u8; 20] = parts.next()?.first_chunk()?;
    let mut manifest = [&b"RINGWAL\n"[..], fields].concat();
    manifest.resize(504, 0);
    manifest.put_u64_le(xxh3_64(&manifest));
    fs::write(dir.join("manifest"), manifest).unwrap();

    let mut fields = &fields[4..];
    let (salt, segments) = (fields.get_u64_le(), fields.get_u32_le()..fields.get_u32_le());
    for segment in segments.take(MAX_SEGMENTS) {
        let (file, mut offset) = (File::create(dir.join(format!("{segment:010}.log"))).unwrap(), 0);
        while offset < SEGMENT_BYTES
            && let Some(part) = parts.next()
        {
            let frame = frame(part, salt, Position { segment, offset })?;
            file.write_all_at(&frame, offset.into()).unwrap();
            offset += frame.len().next_multiple_of(BLOCK_BYTES) as u32;
        }
        file.set_len(SEGMENT_BYTES.into()).unwrap();
    }
    Some(())
}

fn frame(part: &[u8], salt: u64, position: Position) -> Option<Vec<u8>> {
    let (faults, rest) = part.split_first()?;
    let (fields, payload) = rest.split_first_chunk::<FIELD_BYTES>()?;
    let mut payload = payload.to_vec();
    payload.resize((&fields[24..]).get_u32_le().min(SEGMENT_BYTES / 2) as usize, 0);
    let place = u64::from(position.segment) << 32 | u64::from(position.offset);
    let seed = xxh3_64_with_seed(&place.to_le_bytes(), salt);
    let checksum =
        |bytes: &[u8], fault: u8| (xxh3_64_with_seed(bytes, seed) ^ u64::from(faults & fault)).to_le_bytes();
    let header = [&checksum(&payload, TORN_PAYLOAD)[..], fields].concat();
    Some([&checksum(&header, TORN_HEADER)[..], &header, &payload].concat())
}

pub fn seeds() -> Vec<Vec<u8>> {
    const BATCH: u32 = 1;
    const SEAL: u32 = 2;
    let log = |frames: &[(u8, u32, usize, usize, usize)]| {
        let manifest = [1, 0x5a17, 0x5a17, 3, 3 + MAX_SEGMENTS as u32].map(u32::to_le_bytes).concat();
        let mut parts = vec![manifest];
        for (sequence, &(faults, kind, batch_bytes, batch_offset, payload_bytes)) in (7..).zip(frames) {
            let mut part = vec![faults];
            [sequence, batch_bytes, batch_offset].into_iter().for_each(|field| part.put_u64_le(field as u64));
            [payload_bytes as u32, kind].into_iter().for_each(|field| part.put_u32_le(field));
            part.extend(b"payload");
            parts.push(part);
        }
        join(&parts)
    };
    let full = SEGMENT_BYTES as usize / 4 - HEADER_BYTES;
    let across_segments: Vec<_> = (0..5).map(|frame| (0, BATCH, 5 * full, frame * full, full)).collect();
    vec![
        log(&[
            (0, SEAL, 0, 0, 0),
            (0, BATCH, 7, 0, 7),
            (0, BATCH, 5000, 0, 5000),
            (TORN_PAYLOAD, BATCH, 7, 0, 7),
        ]),
        // The end of a released batch, an interrupted one, and one in two frames.
        log(&[(0, BATCH, 20, 13, 7), (0, BATCH, 20, 0, 7), (0, BATCH, 14, 0, 7), (0, BATCH, 14, 7, 7)]),
        log(&across_segments),
    ]
}
