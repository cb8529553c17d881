//! The control plane's records on disk. They have types of their own, so that a change to a message leaves them alone.

mod membership;
#[cfg(test)]
mod tests;
mod topology;

pub use self::membership::{MembershipError, StoredMembership};

/// Starts every record that has a format number. Format 1 has none, and starts with a varint. This is a zero in two
/// bytes, which postcard never writes.
const MARKER: [u8; 2] = [0x80, 0];
