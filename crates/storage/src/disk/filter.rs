//! A Bloom filter that answers from one cache line.
//!
//! Every fresh insert first asks each run for a key that is not there, and a plain Bloom filter
//! takes several cache misses to say so. Each line has its own checksum, so a filter that does not fit in
//! memory is read from its file a line at a time.

use std::sync::{Arc, OnceLock};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::directory::{Directory, FileName, damaged, uncache};
use super::patience::Patience;
use crate::budget::Lease;
use crate::{Result, StorageError};

const LINE_BYTES: usize = 64;
/// The rest of a line is its checksum.
const BIT_BYTES: usize = 60;
/// About one false positive in 400.
const KEYS_PER_LINE: usize = 34;
const BITS_PER_KEY: usize = 7;

pub fn hash_key(key: &[u8]) -> u64 {
    xxh3_64(key)
}

/// The bits that stand for one key, in whichever filter.
pub struct Probe {
    hash: u64,
    bits: [u16; BITS_PER_KEY],
}

impl Probe {
    #[inline]
    pub fn new(hash: u64) -> Self {
        let mut state = hash;
        let bits = std::array::from_fn(|_| {
            state = state.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (((state >> 32) * (BIT_BYTES as u64 * 8)) >> 32) as u16
        });
        Self { hash, bits }
    }

    fn line(&self, lines: usize) -> usize {
        ((u128::from(self.hash) * lines as u128) >> 64) as usize
    }
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line([u8; LINE_BYTES]);

impl Line {
    #[inline]
    fn has(&self, probe: &Probe) -> bool {
        let bit_at = |bit: u16| self.0[usize::from(bit / 8) % LINE_BYTES] >> (bit % 8);
        probe.bits.iter().fold(1, |all, &bit| all & bit_at(bit)) == 1
    }
}

fn checksum(line: &[u8; LINE_BYTES], name: FileName, position: usize) -> [u8; 4] {
    (xxh3_64_with_seed(&line[..BIT_BYTES], name.number << 32 ^ position as u64) as u32).to_le_bytes()
}

fn line_count(keys: usize) -> usize {
    keys.div_ceil(KEYS_PER_LINE)
}

/// The contents of the file `name`, for the keys with these hashes.
pub fn encode(name: FileName, hashes: &[u64]) -> Vec<u8> {
    let mut lines = vec![[0; LINE_BYTES]; line_count(hashes.len())];
    for probe in hashes.iter().copied().map(Probe::new) {
        let position = probe.line(lines.len());
        probe.bits.iter().for_each(|bit| lines[position][usize::from(bit / 8)] |= 1 << (bit % 8));
    }
    for (position, line) in lines.iter_mut().enumerate() {
        let checksum = checksum(line, name, position);
        line[BIT_BYTES..].copy_from_slice(&checksum);
    }
    lines.into_flattened()
}

pub struct Filter {
    directory: Arc<Directory>,
    name: FileName,
    lines: usize,
    resident: OnceLock<(Vec<Line>, Lease)>,
}

impl Filter {
    pub fn open(directory: Arc<Directory>, name: FileName, keys: usize) -> Result<Self> {
        let filter = Self { directory, name, lines: line_count(keys), resident: OnceLock::new() };
        filter.read_line(filter.lines - 1, Patience::Endless)?;
        Ok(filter)
    }

    /// Loads the filter on first use, if there is room.
    #[inline]
    pub fn may_contain(&self, probe: &Probe, run_tables: usize, patience: Patience) -> Result<bool> {
        if self.resident.get().is_none() {
            self.load_if_room(run_tables, patience)?;
        }
        self.peek(probe, patience)
    }

    /// A byte of the line that `probe` needs, if that is in memory.
    #[inline]
    pub fn resident_byte(&self, probe: &Probe) -> Option<&u8> {
        self.resident.get().map(|(lines, _)| &lines[probe.line(self.lines)].0[0])
    }

    /// Answers without loading the filter.
    #[inline]
    pub fn peek(&self, probe: &Probe, patience: Patience) -> Result<bool> {
        let position = probe.line(self.lines);
        match self.resident.get() {
            Some((lines, _)) => Ok(lines[position].has(probe)),
            None => Ok(self.read_line(position, patience)?.has(probe)),
        }
    }

    /// Checks the file as it is on the disk.
    pub fn inspect(&self) -> Result<()> {
        uncache(&self.directory.path(self.name))?;
        self.read_all().map(drop)
    }

    /// A lookup asks one filter of each run, so those of small runs save the most reads. Large runs leave them room.
    #[cold]
    pub fn load_if_room(&self, run_tables: usize, patience: Patience) -> Result<()> {
        let Directory { resident, budget, .. } = &*self.directory;
        let bytes = self.lines * LINE_BYTES;
        let left_bytes = (bytes * run_tables).min(budget.filter_bytes * 2 / 5);
        if let Some(lease) = resident.lease_within(budget.filter_bytes - left_bytes, bytes) {
            if !patience.waits() {
                return Err(StorageError::WouldBlock);
            }
            let contents = self.read_all()?;
            self.resident.get_or_init(|| (contents.into_iter().map(Line).collect(), lease));
        }
        Ok(())
    }

    #[cold]
    fn read_line(&self, position: usize, patience: Patience) -> Result<Line> {
        let start = (position * LINE_BYTES) as u64;
        let bytes = self.directory.read(self.name, start..start + LINE_BYTES as u64, 0, patience)?;
        let line = *bytes.first_chunk().expect("a line was read");
        self.check(position, &[line]).map(|()| Line(line))
    }

    fn read_all(&self) -> Result<Vec<[u8; LINE_BYTES]>> {
        let mut lines = vec![[0; LINE_BYTES]; self.lines];
        self.directory.read_exact(self.name, lines.as_flattened_mut(), 0)?;
        self.check(0, &lines).map(|()| lines)
    }

    fn check(&self, first: usize, lines: &[[u8; LINE_BYTES]]) -> Result<()> {
        match (first..).zip(lines).find(|(at, line)| line[BIT_BYTES..] != checksum(line, self.name, *at)) {
            Some((position, _)) => {
                Err(damaged(&self.directory.path(self.name), format!("line {position} fails its checksum")))
            }
            None => Ok(()),
        }
    }
}
