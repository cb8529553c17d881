//! The unit of writing: a header, a part of one batch, and zeros up to the next block.

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::disk::BLOCK_BYTES;
use crate::{Position, SEGMENT_BYTES};

pub const HEADER_BYTES: usize = 48;

/// Bounds the buffers of the writer and the readers.
pub const MAX_FRAME_BYTES: usize = SEGMENT_BYTES as usize / 4;

const KIND_BATCH: u32 = 1;
const KIND_SEAL: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// One more than that of the frame before.
    pub sequence: u64,
    pub is_seal: bool,
    pub batch_bytes: usize,
    /// How much of the batch is in earlier frames.
    pub batch_offset: usize,
    pub payload_bytes: usize,
}

/// Ties a checksum to one place in one log.
#[derive(Clone, Copy)]
pub struct Seed(u64);

impl Seed {
    pub fn new(salt: u64, position: Position) -> Self {
        let place = u64::from(position.segment) << 32 | u64::from(position.offset);
        Self(xxh3_64_with_seed(&place.to_le_bytes(), salt))
    }

    fn checksum(self, bytes: &[u8]) -> u64 {
        xxh3_64_with_seed(bytes, self.0)
    }
}

impl Header {
    pub fn frame_bytes(&self) -> usize {
        frame_bytes(self.payload_bytes)
    }

    /// Writes the header and the padding around a payload that is already in `frame`.
    pub fn encode(&self, seed: Seed, frame: &mut [u8]) {
        let (header, body) = frame.split_at_mut(HEADER_BYTES);
        let (payload, padding) = body.split_at_mut(self.payload_bytes);
        padding.fill(0);
        let (checksum, fields) = header.split_at_mut(8);
        let mut out = &mut *fields;
        out.put_u64_le(seed.checksum(payload));
        out.put_u64_le(self.sequence);
        out.put_u64_le(self.batch_bytes as u64);
        out.put_u64_le(self.batch_offset as u64);
        out.put_u32_le(self.payload_bytes as u32);
        out.put_u32_le(if self.is_seal { KIND_SEAL } else { KIND_BATCH });
        checksum.copy_from_slice(&seed.checksum(fields).to_le_bytes());
    }

    /// The header at the start of `block`, if this log wrote one there.
    pub fn decode(seed: Seed, block: &[u8]) -> Option<Self> {
        let mut fields = &block[..HEADER_BYTES];
        if fields.get_u64_le() != seed.checksum(fields) {
            return None;
        }
        fields.advance(8);
        Some(Self {
            sequence: fields.get_u64_le(),
            batch_bytes: fields.get_u64_le().try_into().ok()?,
            batch_offset: fields.get_u64_le().try_into().ok()?,
            payload_bytes: fields.get_u32_le() as usize,
            is_seal: fields.get_u32_le() == KIND_SEAL,
        })
    }

    /// The payload of `frame`, if it is intact.
    pub fn payload<'a>(&self, seed: Seed, frame: &'a [u8]) -> Option<&'a [u8]> {
        let payload = &frame[HEADER_BYTES..][..self.payload_bytes];
        ((&frame[8..]).get_u64_le() == seed.checksum(payload)).then_some(payload)
    }
}

pub fn frame_bytes(payload_bytes: usize) -> usize {
    (HEADER_BYTES + payload_bytes).next_multiple_of(BLOCK_BYTES)
}

impl Position {
    pub(crate) fn bytes_left_in_segment(self) -> usize {
        SEGMENT_BYTES.saturating_sub(self.offset) as usize
    }

    /// The most that a frame which starts here can carry.
    pub(crate) fn max_payload_bytes(self) -> usize {
        self.bytes_left_in_segment().min(MAX_FRAME_BYTES) - HEADER_BYTES
    }

    /// The position `bytes` further on, which may be as far as the start of the next segment.
    pub(crate) fn after(self, bytes: usize) -> Self {
        match self.offset + bytes as u32 {
            SEGMENT_BYTES => Self { segment: self.segment + 1, offset: 0 },
            offset => Self { offset, ..self },
        }
    }
}
