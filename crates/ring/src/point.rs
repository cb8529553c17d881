//! From a key to its place on the ring.

use crc::{CRC_16_XMODEM, Crc, Table};

pub type Point = u16;

pub const POINTS: usize = 1 << 16;
/// The number of Redis Cluster hash slots.
pub const SLOTS: usize = 1 << 14;
pub const POINTS_PER_SLOT: usize = POINTS / SLOTS;

static CRC16: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);

/// The key's CRC16, rotated so that Redis Cluster slot `s` is points `4s..=4s+3`.
pub fn point_of(key: &[u8]) -> Point {
    CRC16.checksum(hash_tag(key).unwrap_or(key)).rotate_left(2)
}

/// The Redis Cluster slot that holds `point`.
pub fn slot_of(point: Point) -> u16 {
    point >> 2
}

/// What lies between the first `{` and the next `}`, unless that is nothing.
fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let after_brace = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
    let length = after_brace.iter().position(|&byte| byte == b'}')?;
    (length > 0).then(|| &after_brace[..length])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_those_of_redis_cluster() {
        assert_eq!(slot_of(point_of(b"123456789")), 0x31C3);
        assert_eq!(slot_of(point_of(b"foo")), 12182);
        assert_eq!(slot_of(point_of(b"")), 0);
    }

    #[test]
    fn only_the_first_nonempty_tag_is_hashed() {
        assert_eq!(point_of(b"{user}.a"), point_of(b"user"));
        assert_eq!(point_of(b"a{b}{c}"), point_of(b"b"));
        assert_eq!(point_of(b"a{{b}}"), point_of(b"{b"));
        assert_ne!(point_of(b"a{}{b}"), point_of(b"b"));
    }
}
