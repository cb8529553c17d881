mod crashes;
mod damage;
mod formats;
mod impossible;
mod space;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use storage::Result;

use crate::{LogReader, LogWriter, Position, ReadLog, SEGMENT_BYTES, disk};

const SEGMENT: usize = SEGMENT_BYTES as usize;

type Batches = Vec<(Position, Bytes)>;

/// A log directory on a disk that holds a set number of segments.
struct Fixture {
    dir: tempfile::TempDir,
    capacity_segments: Arc<AtomicUsize>,
}

impl Fixture {
    fn new() -> Self {
        Self { dir: tempfile::tempdir().unwrap(), capacity_segments: Arc::new(AtomicUsize::new(10_000)) }
    }

    fn open(&self) -> Result<(LogWriter, LogReader, Batches)> {
        let capacity = self.capacity_segments.clone();
        let free_bytes = move |dir: &std::path::Path| {
            let used = disk::list_segments(dir).unwrap().len();
            Ok((capacity.load(Ordering::SeqCst).saturating_sub(used) * SEGMENT) as u64)
        };
        let mut batches = Vec::new();
        let (writer, reader) =
            crate::open_with(self.dir.path(), Box::new(free_bytes), &mut |position, batch| {
                batches.push((position, batch));
                Ok(())
            })?;
        Ok((writer, reader, batches))
    }

    fn writer(&self) -> LogWriter {
        self.open().unwrap().0
    }

    fn replay(&self) -> Batches {
        self.open().unwrap().2
    }

    fn segments(&self) -> Vec<u32> {
        disk::list_segments(self.dir.path()).unwrap()
    }

    fn path(&self, segment: u32) -> PathBuf {
        disk::segment_path(self.dir.path(), segment)
    }

    fn overwrite(&self, position: Position, bytes: &[u8]) {
        let file = File::options().write(true).open(self.path(position.segment)).unwrap();
        file.write_all_at(bytes, position.offset.into()).unwrap();
    }

    fn flip(&self, frame: Position, byte: usize) {
        let position = frame.after(byte);
        let old = fs::read(self.path(position.segment)).unwrap()[position.offset as usize];
        self.overwrite(position, &[old ^ 1]);
    }
}

fn noise(seed: u64, bytes: usize) -> Bytes {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut noise);
    noise.into()
}

fn append(writer: &mut LogWriter, batch: Bytes) -> (Position, Bytes) {
    (writer.append(std::slice::from_ref(&batch)).unwrap(), batch)
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn batches_of_every_edge_size_are_read_and_replayed() {
    let log = Fixture::new();
    let (mut writer, mut reader, _) = log.open().unwrap();
    let mut written = Vec::new();
    for bytes in [0, 1, 4047, 4048, 4049, 16_335, 16_336, 16_337, SEGMENT, 0, 5 * SEGMENT + 1] {
        let batch = noise(bytes as u64, bytes);
        let pieces = [batch.slice(..bytes / 3), Bytes::new(), batch.slice(bytes / 3..)];
        let position = writer.append(&pieces).unwrap();
        assert_eq!(reader.read(position).unwrap(), batch, "just after the reader read ahead");
        written.push((position, batch));
    }
    assert!(written.is_sorted_by(|a, b| a.0 < b.0));
    for (position, batch) in written.iter().rev() {
        assert_eq!(reader.read(*position).unwrap(), batch);
    }
    drop(writer);
    assert_eq!(log.replay(), written);
}

#[test]
fn sealing_twice_writes_one_frame() {
    let log = Fixture::new();
    let mut writer = log.writer();
    let (first, _) = append(&mut writer, noise(1, 10));
    writer.seal().unwrap();
    writer.seal().unwrap();
    assert_eq!(append(&mut writer, noise(2, 10)).0, first.after(2 * disk::BLOCK_BYTES));
}

#[test]
fn an_error_from_the_replay_callback_ends_the_open() {
    let log = Fixture::new();
    append(&mut log.writer(), noise(1, 10));
    let opened = crate::open(log.dir.path(), &mut |_, _| Err(disk::damaged(log.dir.path(), "bad entry")));
    assert!(opened.err().unwrap().to_string().contains("bad entry"));
}
