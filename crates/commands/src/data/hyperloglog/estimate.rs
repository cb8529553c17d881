//! From elements to registers, and from registers to a count.
//!
//! The estimator is the improved one of Otmar Ertl's "New cardinality estimation algorithms for HyperLogLog
//! sketches" (arXiv:1702.01284). Every constant and the order of the arithmetic must stay as in Redis.

use std::f64::consts::LOG2_E;

const INDEX_BITS: u32 = 14;
const RANK_BITS: usize = 64 - INDEX_BITS as usize;
pub(super) const REGISTERS: usize = 1 << INDEX_BITS;

/// Each holds the highest rank that it has seen, which is below 64.
pub(super) type Registers = [u8; REGISTERS];

/// The register that an element falls into, and its rank.
pub(super) fn observe(element: &[u8]) -> (usize, u8) {
    let hash = murmur_hash_64a(element);
    (hash as usize % REGISTERS, (hash >> INDEX_BITS | 1 << RANK_BITS).trailing_zeros() as u8 + 1)
}

fn murmur_hash_64a(bytes: &[u8]) -> u64 {
    const SEED: u64 = 0xadc8_3b19;
    let multiply = |word: u64| word.wrapping_mul(0xc6a4_a793_5bd1_e995);
    let fold = |word: u64| word ^ word >> 47;
    let (words, tail) = bytes.as_chunks();
    let mut hash = words.iter().fold(SEED ^ multiply(bytes.len() as u64), |hash, &word| {
        multiply(hash ^ multiply(fold(multiply(u64::from_le_bytes(word)))))
    });
    if !tail.is_empty() {
        hash = multiply(hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
    fold(multiply(fold(hash)))
}

pub(super) fn count(registers: &Registers) -> i64 {
    // Neighbours are often equal, and would wait for each other at one counter.
    let mut lanes = [[0u16; 8]; 64];
    for eight in registers.as_chunks::<8>().0 {
        eight.iter().enumerate().for_each(|(lane, &rank)| lanes[usize::from(rank % 64)][lane] += 1);
    }
    let (histogram, all) = (lanes.map(|counts| f64::from(counts.iter().sum::<u16>())), REGISTERS as f64);
    let saturated = all * tau((all - histogram[RANK_BITS + 1]) / all);
    let sum = histogram[1..=RANK_BITS].iter().rfold(saturated, |sum, registers| (sum + registers) * 0.5);
    (LOG2_E / 2.0 * all * all / (sum + all * sigma(histogram[0] / all))).round() as i64
}

/// Corrects for the share of registers that are empty.
fn sigma(share: f64) -> f64 {
    if share == 1.0 {
        return f64::INFINITY;
    }
    let (mut power, mut weight) = (share, 0.5);
    sum_series(share, || {
        (power, weight) = (power * power, weight * 2.0);
        power * weight
    })
}

/// Corrects for saturated registers, given the share of the others.
fn tau(share: f64) -> f64 {
    if share == 0.0 {
        return 0.0;
    }
    let (mut root, mut weight) = (share, 1.0);
    sum_series(1.0 - share, || {
        (root, weight) = (root.sqrt(), weight * 0.5);
        -(1.0 - root) * (1.0 - root) * weight
    }) / 3.0
}

/// Adds terms until they no longer change the sum.
fn sum_series(mut sum: f64, mut next_term: impl FnMut() -> f64) -> f64 {
    loop {
        let next = sum + next_term();
        if next == sum {
            return sum;
        }
        sum = next;
    }
}
