//! Cache misses cost more than anything else that a lookup or a flush does.

pub const CACHE_LINE_BYTES: usize = 64;

/// Reads bytes in a tight loop, so that their cache misses overlap. A prefetch instruction would need `unsafe`.
#[inline]
pub fn prefetch<'a>(bytes: impl IntoIterator<Item = &'a u8>) {
    std::hint::black_box(bytes.into_iter().fold(0, |all, byte| all ^ byte));
}
