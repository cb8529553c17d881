//! Registers as runs of equal ranks. Lengths and ranks are stored less one.
//!
//! `00llllll` and `01llllll llllllll` are runs of empty registers, and `1rrrrrll` is a run of one rank.

use smallvec::SmallVec;

use super::estimate::REGISTERS;
use crate::failure::{Checked, Refusal, ensure};

pub(super) const CORRUPT: Refusal = Refusal::new("INVALIDOBJ Corrupted HLL object detected");

const HIGHEST_RANK: u8 = 32;
const LONGEST_RANKED_RUN: usize = 4;
const LONGEST_SHORT_RUN: usize = 64;
/// How far Redis looks for runs to join after a change. Doing the same gives the same bytes.
const JOIN_STEPS: usize = 5;

type Encoded = SmallVec<[u8; 8]>;

#[derive(Clone, Copy)]
struct Run {
    rank: u8,
    length: usize,
}

impl Run {
    /// With the number of bytes that it takes.
    fn decode(bytes: &[u8]) -> Option<(Self, usize)> {
        let (rank, length, size) = match *bytes {
            [byte @ 0x80..=0xff, ..] => ((byte >> 2 & 31) + 1, usize::from(byte & 3), 1),
            [byte @ 0..0x40, ..] => (0, byte.into(), 1),
            [high, low, ..] => (0, u16::from_be_bytes([high & 63, low]).into(), 2),
            _ => return None,
        };
        Some((Self { rank, length: length + 1 }, size))
    }

    fn encode(self) -> Encoded {
        match (self.rank, self.length) {
            (_, 0) => Encoded::new(),
            (0, length @ ..=LONGEST_SHORT_RUN) => Encoded::from_slice(&[length as u8 - 1]),
            (0, length) => Encoded::from_slice(&(0x4000 | (length as u16 - 1)).to_be_bytes()),
            (rank, length) => Encoded::from_slice(&[0x80 | (rank - 1) << 2 | (length as u8 - 1)]),
        }
    }
}

pub(super) fn empty() -> Encoded {
    Run { rank: 0, length: REGISTERS }.encode()
}

pub(super) fn merge_into(mut runs: &[u8], mut registers: &mut [u8]) -> Checked {
    while !runs.is_empty() {
        let (run, size) = Run::decode(runs).ok_or(CORRUPT)?;
        let covered = registers.split_off_mut(..run.length).ok_or(CORRUPT)?;
        covered.iter_mut().for_each(|rank| *rank = run.rank.max(*rank));
        runs = &runs[size..];
    }
    ensure(registers.is_empty(), CORRUPT)
}

pub(super) enum Raised {
    Done {
        was_lower: bool,
    },
    /// Nothing changed, because only dense registers can hold the result.
    NoRoom,
}

/// The runs are in `bytes` from `start` on. They may grow until there are `most_bytes` in all.
pub(super) fn raise(
    bytes: &mut Vec<u8>,
    start: usize,
    most_bytes: usize,
    index: usize,
    rank: u8,
) -> Checked<Raised> {
    if rank > HIGHEST_RANK {
        return Ok(Raised::NoRoom);
    }
    let (mut previous, mut at, mut before) = (start, start, index);
    let (run, size) = loop {
        let (run, size) = Run::decode(&bytes[at..]).ok_or(CORRUPT)?;
        if before < run.length {
            break (run, size);
        }
        (previous, at, before) = (at, at + size, before - run.length);
    };
    if run.rank >= rank {
        return Ok(Raised::Done { was_lower: false });
    }
    let parts = [
        Run { length: before, ..run },
        Run { rank, length: 1 },
        Run { length: run.length - before - 1, ..run },
    ];
    let parts: Encoded = parts.into_iter().flat_map(Run::encode).collect();
    if parts.len() > size && bytes.len() + parts.len() - size > most_bytes {
        return Ok(Raised::NoRoom);
    }
    bytes.splice(at..at + size, parts);
    join_runs(bytes, previous);
    Ok(Raised::Done { was_lower: true })
}

fn join_runs(bytes: &mut Vec<u8>, mut at: usize) {
    for _ in 0..JOIN_STEPS {
        let Some((run, size)) = Run::decode(&bytes[at..]) else { return };
        let next = Run::decode(&bytes[at + size..]).filter(|(next, _)| run.rank > 0 && next.rank == run.rank);
        match next.map(|(next, _)| run.length + next.length) {
            Some(length @ ..=LONGEST_RANKED_RUN) => {
                drop(bytes.splice(at..at + 2, Run { length, ..run }.encode()))
            }
            _ => at += size,
        }
    }
}
