//! Backup files: their frames, the rows in those, and the keys that `RL.LOAD` makes of the rows.

use std::collections::BTreeSet;

use backup_file::{Encoder, Reader, SavedVolume};
use commands::{DATABASES, packed};
use resp::Value;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::input::{join, parts};
use crate::keyspace::{self, Keyspace, SAMPLES};
use crate::target::{Harness, Target};

pub const TARGET: Target = Target {
    name: "backup",
    harnesses: &[
        Harness { run: read_file, seeds: file_seeds, extra_heap_bytes: 8 << 20 },
        Harness { run: load_rows, seeds: row_seeds, extra_heap_bytes: keyspace::HEAP_BYTES },
    ],
};

const CHECKSUM_BYTES: usize = 8;

struct Backup {
    volumes: Vec<SavedVolume>,
    blocks: Vec<Vec<u8>>,
}

impl Backup {
    fn read(file: &[u8]) -> Option<Self> {
        let mut reader = Reader::new(file).ok()?;
        let blocks: Result<Vec<_>, _> = std::iter::from_fn(|| reader.next_rows().transpose()).collect();
        let blocks = blocks.ok()?.into_iter().filter(|rows| !rows.is_empty()).collect();
        assert_eq!(reader.contents.file_bytes, file.len() as u64);
        Some(Self { volumes: reader.volumes, blocks })
    }

    fn parts(&self) -> Vec<Vec<u8>> {
        let (mut encoder, header) = Encoder::new(1);
        let mut parts = vec![header, encoder.volumes(&self.volumes)];
        parts.extend(self.blocks.iter().map(|rows| encoder.block(rows)));
        parts.push(encoder.trailer());
        parts.retain(|part| !part.is_empty());
        parts
    }
}

/// The parts are the header and the frames, without their checksums.
fn read_file(input: &[u8]) -> Option<()> {
    let (mut file, mut checksum) = (Vec::new(), 0);
    for part in parts(input) {
        checksum = xxh3_64_with_seed(part, checksum);
        file.extend([part, &checksum.to_be_bytes()].concat());
    }
    let backup = Backup::read(&file)?;
    let again = Backup::read(&backup.parts().concat()).expect("what was read can be written");
    assert_eq!((again.blocks, again.volumes.len()), (backup.blocks, backup.volumes.len()));
    Some(())
}

/// The parts are the keys and the values of rows, in turn.
fn load_rows(input: &[u8]) -> Option<()> {
    let (mut parts, mut rows, mut keys) = (parts(input), Vec::new(), BTreeSet::new());
    while let Some((key, value)) = parts.next().zip(parts.next()) {
        if keys.insert(key) {
            packed::push(key, value, &mut rows);
        }
    }
    let mut keyspace = Keyspace { may_be_malformed: true, ..Keyspace::new() };
    if let Value::Error(_) = keyspace.call(&[b"RL.LOAD", &rows])? {
        assert!(keyspace.view.rows.is_empty(), "a refused load wrote rows");
        return None;
    }
    let loaded = keyspace.view.rows.clone();
    keyspace.call(&[b"RL.LOAD", &rows])?;
    assert_eq!(keyspace.view.rows, loaded, "loading twice is not the same as once");
    keyspace.call(&[b"RL.COMPARE", &rows])?;
    keyspace.call_on(b"", "FUNCTION LIST WITHCODE")?;
    keyspace.call_on(b"", "FCALL f 0")?;
    keyspace.db = packed::unpack(&rows).next()?.ok()?.db % DATABASES as u8;
    keyspace.some_keys()?.iter().try_for_each(|key| keyspace.use_up(key))
}

/// The keys and values of each sample's rows, members first.
fn sample_rows() -> Vec<Vec<Vec<u8>>> {
    let long_name = Keyspace::after(&[format!("SET {} value", "name".repeat(70))]);
    let samples =
        SAMPLES.iter().map(|commands| Keyspace::after(commands)).chain([Keyspace::with_code(), long_name]);
    let rows = |sample: Keyspace| sample.view.rows.into_iter().rev().flat_map(|(key, value)| [key, value]);
    samples.map(|sample| rows(sample).map(Vec::from).collect()).collect()
}

fn row_seeds() -> Vec<Vec<u8>> {
    sample_rows().iter().map(|rows| join(rows)).collect()
}

fn file_seeds() -> Vec<Vec<u8>> {
    let file = |rows: Vec<Vec<u8>>| {
        let mut block = Vec::new();
        rows.as_chunks().0.iter().for_each(|[key, value]| packed::push(key, value, &mut block));
        let secret = Some(volume::Secret([1; 32]).reveal());
        let volume = SavedVolume { id: 1, name: "disk".into(), blocks: 256, secret };
        let volumes = Vec::from_iter((rows.len() > 2).then_some(volume));
        let mut parts = Backup { volumes, blocks: vec![block] }.parts();
        parts.iter_mut().for_each(|part| part.truncate(part.len() - CHECKSUM_BYTES));
        join(&parts)
    };
    sample_rows().into_iter().map(file).collect()
}
