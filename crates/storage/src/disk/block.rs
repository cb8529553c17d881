//! Sorted entries under one checksum. A table's rows and both levels of its index are made of these.
//! See `docs/internals/storage.md` for the bytes.

use std::ops::Range;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::merge::Entry;
use crate::prefetch::{CACHE_LINE_BYTES, prefetch};

const KEPT_BUFFER_BYTES: usize = 1 << 20;
const CHECKSUM_AND_KIND_BYTES: usize = 9;
const NUMBER_BYTES: usize = 4;
const KEY_LENGTH_BYTES: usize = 2;
/// In a key's length.
const TOMBSTONE: u16 = 1 << 15;

const PLAIN: u8 = 0;
const LZ4: u8 = 1;
/// LZ4 can do no better.
const MAX_COMPRESSION_RATIO: usize = 255;

/// Where a block is in its table.
#[derive(Clone, Copy)]
pub struct Place {
    pub offset: u32,
    pub bytes: u32,
}

impl Place {
    pub fn encode(self) -> [u8; 8] {
        (u64::from(self.offset) | u64::from(self.bytes) << 32).to_le_bytes()
    }

    pub fn range(self) -> Range<u64> {
        self.offset.into()..u64::from(self.offset) + u64::from(self.bytes)
    }
}

/// Keeps the memory for the next use, unless a large row has grown it.
pub fn empty(buffer: &mut Vec<u8>) {
    if buffer.len() > KEPT_BUFFER_BYTES { *buffer = Vec::new() } else { buffer.clear() }
}

/// Ties a checksum to one place in one table.
fn checksum(bytes: &[u8], table: u64, offset: u32) -> [u8; 8] {
    xxh3_64_with_seed(bytes, table << 32 ^ u64::from(offset)).to_le_bytes()
}

#[derive(Default)]
pub struct BlockBuilder {
    entries: Vec<u8>,
    starts: Vec<u8>,
}

impl BlockBuilder {
    pub fn len(&self) -> usize {
        self.starts.len() / NUMBER_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.entries.len() + self.starts.len()
    }

    pub fn add(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.starts.extend((self.entries.len() as u32).to_le_bytes());
        if let Some(value) = value.filter(|value| value.len() > KEPT_BUFFER_BYTES) {
            // Growing again for the block's end would copy the row.
            self.entries.reserve(key.len() + value.len() + KEPT_BUFFER_BYTES);
        }
        self.entries.extend((key.len() as u16 | if value.is_some() { 0 } else { TOMBSTONE }).to_le_bytes());
        self.entries.extend_from_slice(key);
        self.entries.extend_from_slice(value.unwrap_or_default());
    }

    /// Appends the block to `out`, and starts the next. Returns whether it was worth compressing.
    pub fn seal(&mut self, table: u64, offset: u32, tries_compression: bool, out: &mut Vec<u8>) -> bool {
        let (start, entries_bytes) = (out.len(), self.entries.len() as u32);
        self.entries.append(&mut self.starts);
        self.entries.extend(entries_bytes.to_le_bytes());
        let compressed = tries_compression.then(|| lz4_flex::compress_prepend_size(&self.entries));
        let compressed = compressed.filter(|bytes| bytes.len() < self.entries.len() / 4 * 3);
        let payload = compressed.as_ref().unwrap_or(&self.entries);
        out.reserve(payload.len() + CHECKSUM_AND_KIND_BYTES);
        out.extend_from_slice(payload);
        out.push(if compressed.is_some() { LZ4 } else { PLAIN });
        out.extend(checksum(&out[start..], table, offset));
        empty(&mut self.entries);
        compressed.is_some()
    }
}

/// Its entries are known to lie within it.
#[derive(Clone, Default)]
pub struct Block {
    bytes: Bytes,
    /// Where each entry's start is listed, and then the end of the last.
    starts_at: usize,
    len: usize,
}

impl Block {
    /// About how large the block says that it is.
    pub fn unsealed_bytes(sealed: &[u8]) -> usize {
        match *sealed {
            [a, b, c, d, .., LZ4, _, _, _, _, _, _, _, _] => u32::from_le_bytes([a, b, c, d]) as usize,
            _ => sealed.len(),
        }
    }

    /// `None` if the block is damaged.
    pub fn unseal(mut sealed: Bytes, table: u64, offset: u32) -> Option<Self> {
        let (checked, _) =
            sealed.split_last_chunk().filter(|(it, sum)| checksum(it, table, offset) == **sum)?;
        let bytes = match checked.split_last()? {
            (&PLAIN, plain) => {
                sealed.truncate(plain.len());
                sealed
            }
            (&LZ4, compressed) => {
                (Self::unsealed_bytes(&sealed) / MAX_COMPRESSION_RATIO <= compressed.len()).then_some(())?;
                lz4_flex::decompress_size_prepended(compressed).ok()?.into()
            }
            _ => return None,
        };
        let starts_at = u32::from_le_bytes(*bytes.last_chunk()?) as usize;
        let len = (bytes.len().checked_sub(starts_at)? / NUMBER_BYTES).checked_sub(1)?;
        let block = Self { bytes, starts_at, len };
        let is_whole = |index| {
            let entry = block.bytes.get(block.start(index)..block.start(index + 1))?;
            let (length, rest) = entry.split_first_chunk()?;
            rest.get(..usize::from(u16::from_le_bytes(*length) & !TOMBSTONE))
        };
        (0..len).all(|index| is_whole(index).is_some()).then_some(block)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    /// A search would miss the processor's cache at each of its steps, one after another.
    pub fn prefetch(&self) {
        prefetch(self.bytes.iter().step_by(CACHE_LINE_BYTES));
    }

    #[inline]
    fn start(&self, index: usize) -> usize {
        let number = self.bytes[self.starts_at + index * NUMBER_BYTES..].first_chunk();
        u32::from_le_bytes(*number.expect("the index is within the block")) as usize
    }

    #[inline(always)]
    fn parts(&self, index: usize) -> (Range<usize>, Option<Range<usize>>) {
        let start = self.start(index);
        let length = u16::from_le_bytes([self.bytes[start], self.bytes[start + 1]]);
        let key = start + KEY_LENGTH_BYTES..start + KEY_LENGTH_BYTES + usize::from(length & !TOMBSTONE);
        (key.clone(), (length & TOMBSTONE == 0).then(|| key.end..self.start(index + 1)))
    }

    #[inline]
    pub fn key(&self, index: usize) -> &[u8] {
        &self.bytes[self.parts(index).0]
    }

    #[inline]
    pub fn entry(&self, index: usize) -> Entry {
        let (key, value) = self.parts(index);
        Entry { key: self.bytes.slice(key), value: value.map(|value| self.bytes.slice(value)) }
    }

    pub fn value(&self, index: usize) -> Option<Bytes> {
        self.parts(index).1.map(|value| self.bytes.slice(value))
    }

    /// A value of eight bytes. Any other counts as 0.
    pub fn number(&self, index: usize) -> u64 {
        self.parts(index).1.and_then(|value| self.bytes[value].try_into().ok()).map_or(0, u64::from_le_bytes)
    }

    pub fn place(&self, index: usize) -> Place {
        let number = self.number(index);
        Place { offset: number as u32, bytes: (number >> 32) as u32 }
    }

    /// The first entry whose key is not less than `key`, or else the length.
    #[inline]
    pub fn position(&self, key: &[u8]) -> usize {
        let (mut low, mut high) = (0, self.len);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.key(middle) < key { (middle + 1, high) } else { (low, middle) };
        }
        low
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sealed(value: &[u8]) -> Vec<u8> {
        let (mut builder, mut out) = (BlockBuilder::default(), Vec::new());
        [(b"a", Some(value)), (b"b", None), (b"c", Some(&[]))].iter().for_each(|(k, v)| builder.add(*k, *v));
        builder.seal(7, 100, true, &mut out);
        out
    }

    #[test]
    fn a_block_is_compressed_only_if_that_pays_and_reads_back_only_at_its_place() {
        for (value, kind) in [(&b"short"[..], PLAIN), (&[0; 4096], LZ4)] {
            let bytes = Bytes::from(sealed(value));
            assert_eq!(bytes[bytes.len() - 9], kind);
            let block = Block::unseal(bytes.clone(), 7, 100).unwrap();
            let values: Vec<_> = (0..block.len()).map(|index| block.value(index)).collect();
            assert_eq!(values, [Some(Bytes::copy_from_slice(value)), None, Some(Bytes::new())]);
            assert_eq!([b"a", b"c", b"d"].map(|key| block.position(key)), [0, 2, 3]);
            assert!(Block::unseal(bytes.clone(), 8, 100).or(Block::unseal(bytes, 7, 101)).is_none());
        }
    }

    #[test]
    fn impossible_fields_under_a_right_checksum_are_refused_or_stay_within_the_block() {
        let (mut rng, mut refused) = (fastrand::Rng::with_seed(1), 0);
        for value in [&b"short"[..], &[0; 4096]].repeat(5000) {
            let mut bytes = sealed(value);
            bytes.truncate(bytes.len() - 8);
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
            bytes.extend(checksum(&bytes, 7, 100));
            match Block::unseal(bytes.into(), 7, 100) {
                Some(block) => (0..block.len()).for_each(|index| drop(block.entry(index))),
                None => refused += 1,
            }
        }
        assert!(refused > 2500, "{refused}");
    }
}
