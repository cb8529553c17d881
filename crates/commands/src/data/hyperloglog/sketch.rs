//! A HyperLogLog's string: `HYLL`, the encoding, three zeros, a cached count, and then the registers.
//!
//! Dense registers have 6 bits each, packed from the low bits up.

use super::estimate::{REGISTERS, Registers};
use super::sparse::{self, CORRUPT, Raised};
use crate::failure::{Checked, Refusal, ensure};

const MAGIC: &[u8] = b"HYLL";
const ENCODING_AT: usize = 4;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
/// The count is little-endian, and its top bit says that it is stale.
const COUNT_AT: usize = 8;
const HEADER_BYTES: usize = 16;

const DENSE_BYTES: usize = HEADER_BYTES + REGISTERS * 6 / 8;
/// The default of Redis's `hll-sparse-max-bytes`.
const GROWN_SPARSE_BYTES: usize = 3000;
/// With a run of two bytes for each register.
pub(super) const MOST_BYTES: usize = HEADER_BYTES + 2 * REGISTERS;

#[derive(Clone)]
pub(super) struct Sketch(Vec<u8>);

impl Default for Sketch {
    fn default() -> Self {
        Self([MAGIC, &[SPARSE], &[0; HEADER_BYTES - ENCODING_AT - 1], &sparse::empty()].concat())
    }
}

impl Sketch {
    /// Sparse registers are checked only as they are read.
    pub fn from_bytes(bytes: Vec<u8>) -> Checked<Self> {
        let is_valid = bytes.len() >= HEADER_BYTES
            && bytes.starts_with(MAGIC)
            && matches!((bytes[ENCODING_AT], bytes.len()), (DENSE, DENSE_BYTES) | (SPARSE, _));
        ensure(is_valid, Refusal::new("WRONGTYPE Key is not a valid HyperLogLog string value."))?;
        ensure(bytes.len() <= MOST_BYTES, CORRUPT)?;
        Ok(Self(bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_dense(&self) -> bool {
        self.0[ENCODING_AT] == DENSE
    }

    pub fn cached_count(&self) -> Option<i64> {
        Some(i64::from_le_bytes(*self.0[COUNT_AT..].first_chunk()?)).filter(|&count| count >= 0)
    }

    pub fn forget_count(&mut self) {
        self.0[HEADER_BYTES - 1] |= 0x80;
    }

    pub fn merge_into(&self, registers: &mut Registers) -> Checked {
        let body = &self.0[HEADER_BYTES..];
        if !self.is_dense() {
            return sparse::merge_into(body, registers);
        }
        for (&[a, b, c], four) in body.as_chunks().0.iter().zip(registers.as_chunks_mut::<4>().0) {
            let ranks = [a, a >> 6 | b << 2, b >> 4 | c << 4, c >> 2];
            *four = std::array::from_fn(|at| four[at].max(ranks[at] & 63));
        }
        Ok(())
    }

    /// Returns whether the register was lower.
    pub fn raise(&mut self, index: usize, rank: u8) -> Checked<bool> {
        if !self.is_dense() {
            match sparse::raise(&mut self.0, HEADER_BYTES, GROWN_SPARSE_BYTES, index, rank)? {
                Raised::Done { was_lower } => return Ok(was_lower),
                Raised::NoRoom => self.make_dense()?,
            }
        }
        Ok(self.raise_dense(index, rank))
    }

    fn make_dense(&mut self) -> Checked {
        if !self.is_dense() {
            let mut registers = [0; REGISTERS];
            self.merge_into(&mut registers)?;
            self.set_dense(&registers);
        }
        Ok(())
    }

    /// Replaces all registers.
    pub fn set_dense(&mut self, registers: &Registers) {
        self.0[ENCODING_AT] = DENSE;
        self.0.resize(DENSE_BYTES, 0);
        for (three, &[a, b, c, d]) in
            self.0[HEADER_BYTES..].as_chunks_mut().0.iter_mut().zip(registers.as_chunks().0)
        {
            *three = [a | b << 6, b >> 2 | c << 4, c >> 4 | d << 2];
        }
    }

    fn raise_dense(&mut self, index: usize, rank: u8) -> bool {
        let three = &mut self.0[HEADER_BYTES + index / 4 * 3..][..3];
        let (word, shift) = (u32::from_le_bytes([three[0], three[1], three[2], 0]), index % 4 * 6);
        let was_lower = word >> shift & 63 < u32::from(rank);
        if was_lower {
            three.copy_from_slice(&(word & !(63 << shift) | u32::from(rank) << shift).to_le_bytes()[..3]);
        }
        was_lower
    }
}
