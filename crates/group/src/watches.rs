//! The keys that clients watch.
//!
//! This lives in the leader's memory. A new leader knows no watch, which fails those transactions.

use std::collections::BTreeSet;

use commands::rows::KeyId;
use protocol::Caller;

#[derive(Default)]
pub(crate) struct Watches(BTreeSet<(KeyId, Caller)>);

impl Watches {
    pub fn insert(&mut self, key: KeyId, caller: Caller) {
        self.0.insert((key, caller));
    }

    pub fn remove(&mut self, key: KeyId, caller: Caller) {
        self.0.remove(&(key, caller));
    }

    pub fn is_intact(&self, key: KeyId, caller: Caller) -> bool {
        self.0.contains(&(key, caller))
    }

    /// A change to a key's row ends all its watches.
    pub fn touch(&mut self, row_key: &[u8]) {
        if let Some(key) = KeyId::of_row(row_key).filter(|_| !self.0.is_empty()) {
            self.0.extract_if((key, Caller::FIRST)..=(key, Caller::LAST), |_| true).for_each(drop);
        }
    }

    pub fn end_where(&mut self, ends: impl Fn(KeyId, Caller) -> bool) {
        self.0.retain(|&(key, caller)| !ends(key, caller));
    }
}
