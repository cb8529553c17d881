//! Ways to cut an input up.

use xxhash_rust::xxh3::xxh3_64;

/// Unlike a length, it stays right when the fuzzer adds or removes bytes.
const SEPARATOR: &[u8] = b"\xfe|\xfd";

/// There is at least one.
pub fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let input = rest.take()?;
        let end = input.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
        rest = end.map(|end| &input[end + SEPARATOR.len()..]);
        Some(&input[..end.unwrap_or(input.len())])
    })
}

pub fn join(parts: &[Vec<u8>]) -> Vec<u8> {
    parts.join(SEPARATOR)
}

/// The bytes as a network might deliver them, in pieces long and short. Equal bytes are cut alike.
pub fn pieces(mut bytes: &[u8]) -> Vec<&[u8]> {
    let (mut rng, mut pieces) = (fastrand::Rng::with_seed(xxh3_64(bytes)), Vec::new());
    while !bytes.is_empty() {
        let length = 1 + (rng.usize(..bytes.len()) >> rng.u32(..8));
        pieces.extend(bytes.split_off(..length));
    }
    pieces
}
