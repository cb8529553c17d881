//! Keys are numbers. These name and choose them.

use crate::bench::drivers::Operation;

pub const KEY_BYTES: usize = 16;

/// YCSB's.
const ZIPF_EXPONENT: f64 = 0.99;

/// A key, or a key with an operation of its own.
pub trait Pick {
    fn or(self, usual: Operation) -> (Operation, u64);
}

impl Pick for u64 {
    fn or(self, usual: Operation) -> (Operation, u64) {
        (usual, self)
    }
}

impl Pick for (Operation, u64) {
    fn or(self, _: Operation) -> Self {
        self
    }
}

/// Maps distinct numbers to distinct numbers in no useful order.
pub fn scatter(number: u64) -> u64 {
    let product = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}

pub fn key_name(key: u64) -> [u8; KEY_BYTES] {
    std::array::from_fn(|digit| b"0123456789abcdef"[(key >> (60 - 4 * digit)) as usize & 15])
}

/// Endless keys out of the first `count`.
pub fn random_keys(count: u64) -> impl Iterator<Item = u64> {
    let mut rng = fastrand::Rng::new();
    std::iter::repeat_with(move || rng.u64(..count))
}

pub fn random_or_skewed_keys(count: u64, is_skewed: bool) -> Box<dyn Iterator<Item = u64>> {
    if is_skewed { Box::new(skewed_keys(count)) } else { Box::new(random_keys(count)) }
}

/// Endless keys out of the first `count`, by Zipf's law: key 0 is the most common.
pub fn skewed_keys(count: u64) -> impl Iterator<Item = u64> {
    let (mut rng, mut total) = (fastrand::Rng::new(), 0.0);
    let add_weight = |rank: u64| {
        total += (rank as f64).powf(-ZIPF_EXPONENT);
        total
    };
    let sums: Vec<_> = (1..=count).map(add_weight).collect();
    std::iter::repeat_with(move || {
        let drawn = rng.f64() * total;
        sums.partition_point(|&sum| sum < drawn) as u64
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_commonest_skewed_key_comes_ten_times_as_often_as_the_tenth() {
        fastrand::seed(1);
        let mut counts = [0_u32; 100];
        super::skewed_keys(100).take(100_000).for_each(|key| counts[key as usize] += 1);
        assert!((9..11).contains(&(counts[0] / counts[9])), "{counts:?}");
        assert!(!counts.contains(&0));
    }
}
