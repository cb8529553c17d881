//! A row's new value, given as a change to the one before, so that a small write to a page logs and sends little.
//!
//! Only log entries hold patches. Unlike other effects they can't be repeated, and need not be: a store holds the
//! index of its last entry with that entry's rows. A checksum keeps a patch from ever making a wrong value.

use std::ops::RangeInclusive;

use xxhash_rust::xxh3::xxh3_64;

use crate::fault::{Fault, Inconsistency};

/// A shorter value saves less than it costs to look up the old one. No page is longer.
pub(crate) const PATCHED_BYTES: RangeInclusive<usize> = 300..=2560;

const HEADER_BYTES: usize = 8;

/// Keeps the front and the back of the old value, and replaces what lies between.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Patch<'a> {
    pub key: &'a [u8],
    front_bytes: u16,
    back_bytes: u16,
    /// Of the new value.
    checksum: u32,
    pub(crate) middle: &'a [u8],
}

impl<'a> Patch<'a> {
    /// `None` unless it saves a quarter. `new` is within [`PATCHED_BYTES`].
    pub(crate) fn between(key: &'a [u8], old: &[u8], new: &'a [u8]) -> Option<Self> {
        let front = shared_front(old, new);
        let back = shared_back(&old[front..], &new[front..]);
        (front + back >= new.len() / 4).then(|| Self {
            key,
            front_bytes: front as u16,
            back_bytes: back as u16,
            checksum: xxh3_64(new) as u32,
            middle: &new[front..new.len() - back],
        })
    }

    /// What precedes the middle in the encoded form.
    pub(crate) fn header(&self) -> [u8; HEADER_BYTES] {
        (u64::from(self.front_bytes) | u64::from(self.back_bytes) << 16 | u64::from(self.checksum) << 32)
            .to_le_bytes()
    }

    pub(crate) fn decode(key: &'a [u8], bytes: &'a [u8]) -> Option<Self> {
        let (header, middle) = bytes.split_first_chunk()?;
        let header = u64::from_le_bytes(*header);
        let (front_bytes, back_bytes, checksum) =
            (header as u16, (header >> 16) as u16, (header >> 32) as u32);
        Some(Self { key, front_bytes, back_bytes, checksum, middle })
    }

    /// Fills `new`. It fails if `old` is not the value that the patch was made for.
    pub fn apply(&self, old: Option<&[u8]>, new: &mut Vec<u8>) -> Result<(), Fault> {
        new.clear();
        if let Some((front, rest)) = old.and_then(|old| old.split_at_checked(self.front_bytes.into()))
            && let Some(back_start) = rest.len().checked_sub(self.back_bytes.into())
        {
            [front, self.middle, &rest[back_start..]].iter().for_each(|part| new.extend_from_slice(part));
            if xxh3_64(new) as u32 == self.checksum {
                return Ok(());
            }
        }
        Err(Inconsistency::PatchedRow { key: self.key.into() }.into())
    }
}

/// Whole words are enough, and far quicker to compare than bytes.
const WORD_BYTES: usize = 8;

fn shared_front(old: &[u8], new: &[u8]) -> usize {
    let (old, new) = (old.as_chunks::<WORD_BYTES>().0, new.as_chunks::<WORD_BYTES>().0);
    WORD_BYTES * old.iter().zip(new).take_while(|(old, new)| old == new).count()
}

fn shared_back(old: &[u8], new: &[u8]) -> usize {
    let (old, new) = (old.as_rchunks::<WORD_BYTES>().1, new.as_rchunks::<WORD_BYTES>().1);
    WORD_BYTES * old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_is_about_as_long_as_the_change_and_makes_no_other_value() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            // Few different bytes, so that the front and the back could overlap.
            let alphabet = rng.u8(1..4);
            let old: Vec<u8> = (0..rng.usize(400..2000)).map(|_| rng.u8(..alphabet)).collect();
            let (start, added) = (rng.usize(..=old.len()), rng.usize(..50));
            let mut new = old.clone();
            new.splice(start..old.len().min(start + rng.usize(..50)), (0..added).map(|_| rng.u8(..alphabet)));

            let (patch, mut made) = (Patch::between(b"key", &old, &new).unwrap(), Vec::new());
            assert!(patch.middle.len() < added + 2 * WORD_BYTES, "seed {seed}");
            patch.apply(Some(&old), &mut made).unwrap();
            assert_eq!(made, new, "seed {seed}");

            let mut other = old.clone();
            other[rng.usize(..old.len())] ^= 0x80;
            for base in [None, Some(&other[..]), Some(&new[..]), Some(&old[..start])] {
                assert!(patch.apply(base, &mut made).is_err() || made == new, "seed {seed}");
            }
        }
    }

    #[test]
    fn a_value_that_is_mostly_new_gets_no_patch() {
        assert_eq!(Patch::between(b"key", &[1; 400], &[vec![1; 90], vec![2; 310]].concat()), None);
    }
}
