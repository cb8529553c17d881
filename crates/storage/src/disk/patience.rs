//! Reading bytes of a table or a filter, with or without waiting for the disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::IoSliceMut;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use rustix::io::{ReadWriteFlags, preadv2};

use super::directory::{Directory, FileKind, FileName, read_error};
use crate::{Result, StorageError};

/// Larger blocks are only brought into the kernel's cache, so that fetching takes little memory.
pub const MAX_FETCHED_BYTES: usize = 1 << 20;
/// What a piece costs besides its bytes.
const PIECE_BYTES: usize = 128;
/// Pieces may overlap, so the one that starts last before a block is not always the one that holds it.
const SEARCHED_PIECES: usize = 4;

/// What a read does about bytes that are not in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    Endless,
    /// It waits, and leaves them for a read without patience.
    Fetching,
    /// It ends in [`StorageError::WouldBlock`].
    None,
    /// The same, for a hint. It leaves large blocks alone, which bounds the work of many such reads.
    Hasty,
}

impl Patience {
    pub fn waits(self) -> bool {
        matches!(self, Self::Endless | Self::Fetching)
    }
}

type Place = (u64, bool, u64);

fn place(name: FileName, offset: u64) -> Place {
    (name.number, name.kind == FileKind::Filter, offset)
}

/// What was fetched lately. The kernel's cache is not enough: some file systems can't say what is in it.
#[derive(Default)]
pub struct Fetched {
    /// The newer first. A piece without bytes stands for a large block that the kernel now has.
    generations: [BTreeMap<Place, Bytes>; 2],
    newer_bytes: usize,
}

impl Fetched {
    fn insert(&mut self, at: Place, bytes: Bytes, most_bytes: usize) {
        if self.newer_bytes >= most_bytes / 2 {
            self.generations[1] = std::mem::take(&mut self.generations[0]);
            self.newer_bytes = 0;
        }
        self.newer_bytes += PIECE_BYTES + bytes.len();
        self.generations[0].insert(at, bytes);
    }

    fn find(&self, name: FileName, needed: &Range<u64>) -> Option<Bytes> {
        let before = place(name, 0)..=place(name, needed.start);
        let mut pieces =
            self.generations.iter().flat_map(|it| it.range(before.clone()).rev().take(SEARCHED_PIECES));
        pieces.find_map(|(&(.., start), bytes)| {
            let holds =
                start + bytes.len() as u64 >= needed.end || (start == needed.start && bytes.is_empty());
            holds.then(|| bytes.slice((needed.start - start) as usize..))
        })
    }
}

impl Directory {
    /// Returns the `needed` bytes, and perhaps those after them up to `wanted_end`.
    pub fn read(
        &self,
        name: FileName,
        needed: Range<u64>,
        wanted_end: u64,
        patience: Patience,
    ) -> Result<Bytes> {
        let needed_bytes = (needed.end - needed.start) as usize;
        if patience == Patience::Fetching && needed_bytes > MAX_FETCHED_BYTES {
            let mut scratch = vec![0; MAX_FETCHED_BYTES];
            for start in needed.clone().step_by(MAX_FETCHED_BYTES) {
                let bytes = MAX_FETCHED_BYTES.min((needed.end - start) as usize);
                self.read_exact(name, &mut scratch[..bytes], start)?;
            }
            self.keep_fetched(name, needed.start, Bytes::new());
            return Err(StorageError::WouldBlock);
        }
        let mut buffer = vec![0; (wanted_end.max(needed.end) - needed.start) as usize];
        if !patience.waits() {
            let cached_bytes =
                self.open_files.get(name).map_or(0, |file| read_cached(&file, &mut buffer, needed.start));
            if cached_bytes >= needed_bytes {
                buffer.truncate(cached_bytes);
                return Ok(buffer.into());
            }
            let fetched = self.fetched.lock().find(name, &needed).ok_or(StorageError::WouldBlock)?;
            if !fetched.is_empty() {
                return Ok(fetched);
            }
        }
        self.read_exact(name, &mut buffer, needed.start)?;
        let bytes = Bytes::from(buffer);
        if patience == Patience::Fetching {
            self.keep_fetched(name, needed.start, bytes.clone());
        }
        Ok(bytes)
    }

    pub fn read_exact(&self, name: FileName, buffer: &mut [u8], offset: u64) -> Result<()> {
        let read = self.file(name).and_then(|file| file.read_exact_at(buffer, offset));
        read.map_err(|cause| read_error(&self.path(name))(cause))
    }

    fn keep_fetched(&self, name: FileName, offset: u64, bytes: Bytes) {
        self.fetched.lock().insert(place(name, offset), bytes, self.budget.fetched_bytes);
    }
}

/// Returns how much of the buffer the kernel's cache could fill. The kernel has the disk start on the rest.
fn read_cached(file: &File, buffer: &mut [u8], offset: u64) -> usize {
    preadv2(file, &mut [IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT).unwrap_or(0)
}
