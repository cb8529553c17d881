//! From the hash of a key to the location of its latest record.

use hashbrown::HashTable;

use super::arena::Location;

/// Growing or sweeping one shard is short enough for the event loop.
const SHARDS: usize = 128;

/// The hash is kept so that growing and sweeping read no record.
struct Slot {
    hash: u64,
    location: Location,
}

/// Evicting a chunk leaves its slots behind as stale ones, which are swept out in bulk.
#[derive(Default)]
pub struct Index {
    /// Empty until the first insert.
    shards: Vec<HashTable<Slot>>,
    slots: usize,
    stale_slots: usize,
    next_to_sweep: usize,
    bytes: usize,
}

/// The table itself uses the lowest and the highest bits.
fn shard_of(hash: u64) -> usize {
    (hash >> 40) as usize % SHARDS
}

impl Index {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn find(&self, hash: u64, mut is_match: impl FnMut(Location) -> bool) -> Option<Location> {
        let shard = self.shards.get(shard_of(hash))?;
        shard.find(hash, |slot| slot.hash == hash && is_match(slot.location)).map(|slot| slot.location)
    }

    pub fn insert(&mut self, hash: u64, location: Location) {
        if self.shards.is_empty() {
            self.shards.resize_with(SHARDS, HashTable::new);
            self.bytes = size_of_val(&self.shards[..]);
        }
        let shard = &mut self.shards[shard_of(hash)];
        self.bytes -= shard.allocation_size();
        shard.insert_unique(hash, Slot { hash, location }, |slot| slot.hash);
        self.bytes += shard.allocation_size();
        self.slots += 1;
    }

    pub fn relocate(&mut self, hash: u64, from: Location, to: Location) {
        let slot = self.shards[shard_of(hash)].find_mut(hash, |slot| slot.location == from);
        slot.expect("the old location came from the index").location = to;
    }

    /// Returns whether the index pointed there.
    pub fn remove(&mut self, hash: u64, location: Location) -> bool {
        let shard = self.shards.get_mut(shard_of(hash));
        let slot = shard.and_then(|shard| shard.find_entry(hash, |slot| slot.location == location).ok());
        let is_removed = slot.map(|slot| slot.remove()).is_some();
        self.slots -= usize::from(is_removed);
        is_removed
    }

    /// Notes that `count` more slots are stale, and sweeps until at most a quarter are.
    pub fn expire(&mut self, count: usize, is_present: impl Fn(Location) -> bool) {
        self.stale_slots += count;
        while self.stale_slots > self.slots / 4 {
            let shard = &mut self.shards[self.next_to_sweep];
            self.next_to_sweep = (self.next_to_sweep + 1) % SHARDS;
            let before = shard.len();
            self.bytes -= shard.allocation_size();
            shard.retain(|slot| is_present(slot.location));
            shard.shrink_to(shard.len() * 2, |slot| slot.hash);
            self.bytes += shard.allocation_size();
            self.slots -= before - shard.len();
            self.stale_slots -= before - shard.len();
        }
    }
}
