//! Rows packed into chunks in the order of their arrival, and freed a chunk at a time.
//!
//! A record is `[epoch u64][value length u32][key length u16][padding length u16][key][value][padding]`.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use crate::keys::Epoch;
use crate::merge::Entry;
use crate::prefetch::{CACHE_LINE_BYTES, prefetch};

const HEADER_BYTES: usize = 16;
const TOMBSTONE_LENGTH: u32 = u32::MAX;
const OFFSET_BITS: u32 = 16;
const SMALL_RECORD_BYTES: usize = 1024;

/// Chunks are numbered in rising order, and no number is used twice.
pub type ChunkNumber = u64;

/// Where a record starts. A later record has a greater location.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location(u64);

impl Location {
    pub fn new(chunk: ChunkNumber, offset: usize) -> Self {
        Self(chunk << OFFSET_BITS | offset as u64)
    }

    pub fn chunk(self) -> ChunkNumber {
        self.0 >> OFFSET_BITS
    }

    fn offset(self) -> usize {
        (self.0 % (1 << OFFSET_BITS)) as usize
    }
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
    pub epoch: Epoch,
    /// Room for the value to grow in place.
    pub padding_bytes: usize,
}

impl<'a> Record<'a> {
    #[inline]
    fn parse(bytes: &'a [u8]) -> Self {
        let (header, rest) = bytes.split_first_chunk().expect("a location is the start of a record");
        let header = u128::from_le_bytes(*header);
        let (key, rest) = rest.split_at(usize::from((header >> 96) as u16));
        let value_length = (header >> 64) as u32;
        let value = (value_length != TOMBSTONE_LENGTH).then(|| &rest[..value_length as usize]);
        Self { key, value, epoch: header as u64, padding_bytes: (header >> 112) as usize }
    }

    fn header(&self) -> [u8; HEADER_BYTES] {
        let value_length = self.value.map_or(TOMBSTONE_LENGTH, |value| value.len() as u32);
        let lengths =
            u64::from(value_length) | (self.key.len() as u64) << 32 | (self.padding_bytes as u64) << 48;
        (u128::from(self.epoch) | u128::from(lengths) << 64).to_le_bytes()
    }

    pub fn value_bytes(&self) -> usize {
        self.value.map_or(0, <[u8]>::len)
    }

    fn bytes(&self) -> usize {
        HEADER_BYTES + self.key.len() + self.value_bytes() + self.padding_bytes
    }
}

enum Records {
    Open(Vec<u8>),
    /// Other threads may be reading it.
    Sealed(Bytes),
}

pub struct Chunk {
    records: Records,
    capacity_bytes: usize,
    /// How many records the index points to.
    pub live_rows: usize,
    /// The node's allocation clock when this chunk was started.
    pub born: u64,
}

impl Chunk {
    #[inline]
    fn records(&self) -> &[u8] {
        match &self.records {
            Records::Open(records) => records,
            Records::Sealed(records) => records,
        }
    }

    fn seal(&mut self) -> Bytes {
        let sealed = match &mut self.records {
            Records::Open(records) => Bytes::from(std::mem::take(records)),
            Records::Sealed(records) => return records.clone(),
        };
        self.records = Records::Sealed(sealed.clone());
        sealed
    }

    pub fn capacity_bytes(&self) -> usize {
        self.capacity_bytes
    }
}

pub struct Arena {
    first: ChunkNumber,
    chunks: VecDeque<Chunk>,
    chunk_bytes: usize,
    capacity_bytes: usize,
    /// The capacity of all chunks that were ever started.
    allocated_bytes: u64,
}

impl Arena {
    pub fn new(first: ChunkNumber, chunk_bytes: usize) -> Self {
        assert!(chunk_bytes <= 1 << OFFSET_BITS, "offsets in a chunk of {chunk_bytes} bytes do not fit");
        Self { first, chunks: VecDeque::new(), chunk_bytes, capacity_bytes: 0, allocated_bytes: 0 }
    }

    pub fn numbers(&self) -> Range<ChunkNumber> {
        self.first..self.first + self.chunks.len() as u64
    }

    pub fn bytes(&self) -> usize {
        self.capacity_bytes + self.chunks.capacity() * size_of::<Chunk>()
    }

    pub fn capacity_bytes(&self) -> usize {
        self.capacity_bytes
    }

    pub fn allocated_bytes(&self) -> u64 {
        self.allocated_bytes
    }

    #[inline]
    pub fn chunk(&self, number: ChunkNumber) -> &Chunk {
        &self.chunks[(number - self.first) as usize]
    }

    #[inline]
    pub fn chunk_mut(&mut self, number: ChunkNumber) -> &mut Chunk {
        &mut self.chunks[(number - self.first) as usize]
    }

    #[inline]
    pub fn record(&self, at: Location) -> Record<'_> {
        Record::parse(&self.chunk(at.chunk()).records()[at.offset()..])
    }

    /// The records of a chunk from `offset` on, and the offset after them.
    pub fn records_from(
        &self,
        number: ChunkNumber,
        mut offset: usize,
    ) -> (impl Iterator<Item = (Location, Record<'_>)>, usize) {
        let bytes = self.chunk(number).records();
        // Of large records, only a small part is needed.
        if offset < bytes.len() && Record::parse(&bytes[offset..]).bytes() <= SMALL_RECORD_BYTES {
            prefetch(bytes[offset..].iter().step_by(CACHE_LINE_BYTES));
        }
        let records = std::iter::from_fn(move || {
            let record = (offset < bytes.len()).then(|| Record::parse(&bytes[offset..]))?;
            let at = Location::new(number, offset);
            offset += record.bytes();
            Some((at, record))
        });
        (records, bytes.len())
    }

    /// Prefetches the start of each record.
    pub fn prefetch(&self, locations: &[Location]) {
        prefetch(locations.iter().flat_map(|&at| self.first_lines(at)));
    }

    /// A byte from each cache line that a small record would cover.
    #[inline]
    pub fn first_lines(&self, at: Location) -> impl Iterator<Item = &u8> {
        const LINES: usize = 6;
        self.chunk(at.chunk()).records()[at.offset()..].iter().step_by(CACHE_LINE_BYTES).take(LINES)
    }

    /// A part of the record at `at`, without a copy if its chunk is sealed.
    fn share(&self, at: Location, part: &[u8]) -> Bytes {
        match &self.chunk(at.chunk()).records {
            Records::Open(_) => Bytes::copy_from_slice(part),
            Records::Sealed(records) => records.slice_ref(part),
        }
    }

    pub fn entry(&self, at: Location) -> Entry {
        let record = self.record(at);
        Entry { key: self.share(at, record.key), value: record.value.map(|value| self.share(at, value)) }
    }

    /// A small value is copied, so that whoever keeps it does not keep the chunk.
    #[inline]
    pub fn export(&self, at: Location, value: &[u8]) -> Bytes {
        if value.len() >= self.chunk_bytes / 16 {
            self.share(at, value)
        } else {
            Bytes::copy_from_slice(value)
        }
    }

    pub fn append(&mut self, record: Record, clock: u64) -> Location {
        let bytes = record.bytes();
        let has_room = |chunk: &Chunk| match &chunk.records {
            Records::Open(records) => records.len() + bytes <= chunk.capacity_bytes,
            Records::Sealed(_) => false,
        };
        if !self.chunks.back().is_some_and(has_room) {
            self.start_chunk(if bytes > self.chunk_bytes / 4 { bytes } else { self.chunk_bytes }, clock);
        }
        let number = self.numbers().end - 1;
        let is_oversized = bytes > self.chunk_bytes;
        let chunk = self.chunk_mut(number);
        let Records::Open(records) = &mut chunk.records else { unreachable!("the last chunk has room") };
        let offset = records.len();
        records.extend_from_slice(&record.header());
        records.extend_from_slice(record.key);
        records.extend_from_slice(record.value.unwrap_or_default());
        records.resize(offset + bytes, 0);
        chunk.live_rows += 1;
        if is_oversized {
            chunk.seal();
        }
        Location::new(number, offset)
    }

    fn start_chunk(&mut self, capacity_bytes: usize, born: u64) {
        self.trim_last();
        let records = Records::Open(Vec::with_capacity(capacity_bytes));
        self.chunks.push_back(Chunk { records, capacity_bytes, live_rows: 0, born });
        self.capacity_bytes += capacity_bytes;
        self.allocated_bytes += capacity_bytes as u64;
    }

    /// Gives back the room in the last chunk, if there is much.
    fn trim_last(&mut self) {
        if let Some(Chunk { records: Records::Open(records), capacity_bytes, .. }) = self.chunks.back_mut()
            && records.len() < *capacity_bytes / 4 * 3
        {
            *records = records.clone();
            self.capacity_bytes -= *capacity_bytes - records.len();
            *capacity_bytes = records.len();
        }
    }

    /// Replaces the value of a record, unless it does not fit or the chunk is sealed.
    #[inline]
    pub fn overwrite(&mut self, at: Location, mut new: Record) -> bool {
        let Records::Open(records) = &mut self.chunk_mut(at.chunk()).records else { return false };
        let bytes = &mut records[at.offset()..];
        let old = Record::parse(bytes);
        let Some(padding_bytes) = (old.value_bytes() + old.padding_bytes).checked_sub(new.value_bytes())
        else {
            return false;
        };
        new.padding_bytes = padding_bytes;
        bytes[..HEADER_BYTES].copy_from_slice(&new.header());
        bytes[HEADER_BYTES + new.key.len()..][..new.value_bytes()]
            .copy_from_slice(new.value.unwrap_or_default());
        true
    }

    /// Seals some chunks, and returns an arena of them for another thread.
    pub fn share_chunks(&mut self, numbers: Range<ChunkNumber>) -> Self {
        if numbers.end == self.numbers().end {
            self.trim_last();
        }
        let mut shared = Self::new(numbers.start, self.chunk_bytes);
        for number in numbers {
            let chunk = self.chunk_mut(number);
            shared.capacity_bytes += chunk.capacity_bytes;
            shared.chunks.push_back(Chunk { records: Records::Sealed(chunk.seal()), ..*chunk });
        }
        shared
    }

    /// Takes a chunk out, and leaves an empty one under its number.
    pub fn take(&mut self, number: ChunkNumber) -> Chunk {
        let chunk = self.chunk_mut(number);
        let records = Records::Sealed(Bytes::new());
        let chunk = std::mem::replace(chunk, Chunk { records, capacity_bytes: 0, live_rows: 0, ..*chunk });
        self.capacity_bytes -= chunk.capacity_bytes;
        chunk
    }

    pub fn pop_oldest(&mut self) -> Option<Chunk> {
        let chunk = self.chunks.pop_front()?;
        self.first += 1;
        self.capacity_bytes -= chunk.capacity_bytes;
        if self.chunks.len() < self.chunks.capacity() / 4 {
            self.chunks.shrink_to(self.chunks.len() * 2);
        }
        Some(chunk)
    }
}
