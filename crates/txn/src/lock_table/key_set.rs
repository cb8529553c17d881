//! A set that takes millions of keys, and never rehashes many of them at once.

use std::collections::HashSet;
use std::hash::BuildHasher;

use commands::rows::KeyId;
use foldhash::fast::FixedState;

const SHARDS: usize = 64;

pub(super) struct KeySet(Box<[HashSet<KeyId, FixedState>; SHARDS]>);

impl KeySet {
    pub fn new() -> Self {
        Self(Box::new(std::array::from_fn(|_| HashSet::default())))
    }

    pub fn insert(&mut self, key: KeyId) {
        self.0[shard_of(key)].insert(key);
    }

    pub fn contains(&self, key: KeyId) -> bool {
        self.0[shard_of(key)].contains(&key)
    }

    pub fn is_disjoint(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0.iter()).all(|(own, other)| own.is_disjoint(other))
    }

    /// In an order that depends only on what was inserted.
    pub fn iter(&self) -> impl Iterator<Item = KeyId> {
        self.0.iter().flatten().copied()
    }
}

/// By bits of the hash that the shards themselves do not use.
fn shard_of(key: KeyId) -> usize {
    (FixedState::default().hash_one(key) >> 32) as usize % SHARDS
}
