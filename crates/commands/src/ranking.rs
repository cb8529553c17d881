//! Sorts without holding up the node, which one call of a library's sort would.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use storage::Direction;

use crate::database::Database;
use crate::failure::{Outcome, check_size};

const MAX_HELD_BYTES: usize = 512 << 20;
const BYTES_PER_PAUSE: usize = 32 << 10;

/// Keeps the first `most` of the items that it is given, in the order of their keys. Equal keys stay as they came.
pub(crate) struct Ranking<Key, Item> {
    direction: Direction,
    most: usize,
    /// The last is on top.
    kept: BinaryHeap<Ranked<Key, Item>>,
    arrivals: usize,
    held_bytes: usize,
    unpaused_bytes: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Directed<Key> {
    Rising(Key),
    Falling(Reverse<Key>),
}

struct Ranked<Key, Item> {
    rank: (Directed<Key>, usize),
    item: Item,
    bytes: usize,
}

impl<Key: Ord, Item> Ranking<Key, Item> {
    pub fn new(direction: Direction, most: usize) -> Self {
        Self { direction, most, kept: BinaryHeap::new(), arrivals: 0, held_bytes: 0, unpaused_bytes: 0 }
    }

    /// `heap_bytes` is what the key and the item point to.
    pub fn add(&mut self, db: &mut Database, key: Key, item: Item, heap_bytes: usize) -> Outcome {
        let key = match self.direction {
            Direction::Forward => Directed::Rising(key),
            Direction::Backward => Directed::Falling(Reverse(key)),
        };
        let bytes = size_of::<Ranked<Key, Item>>() + heap_bytes;
        self.kept.push(Ranked { rank: (key, self.arrivals), item, bytes });
        self.arrivals += 1;
        self.held_bytes += bytes;
        if self.kept.len() > self.most {
            self.held_bytes -= self.kept.pop().map_or(0, |last| last.bytes);
        }
        let refusal = |mib| format!("ERR sorting this would take over {mib} MiB, ask for less");
        check_size(self.held_bytes, MAX_HELD_BYTES, refusal)?;
        Ok(self.spend(db, bytes)?)
    }

    pub fn is_full(&self) -> bool {
        self.kept.len() == self.most
    }

    /// What `pick` makes of each key and its item, in order.
    pub fn finish<T>(mut self, db: &mut Database, pick: impl Fn(Key, Item) -> T) -> storage::Result<Vec<T>> {
        let mut items = Vec::with_capacity(self.kept.len());
        while let Some(last) = self.kept.pop() {
            self.spend(db, last.bytes)?;
            let (Directed::Rising(key) | Directed::Falling(Reverse(key)), _) = last.rank;
            items.push(pick(key, last.item));
        }
        items.reverse();
        Ok(items)
    }

    fn spend(&mut self, db: &mut Database, bytes: usize) -> storage::Result<()> {
        let total = self.unpaused_bytes + bytes;
        self.unpaused_bytes = total % BYTES_PER_PAUSE;
        (0..total / BYTES_PER_PAUSE).try_for_each(|_| db.view.pause())
    }
}

impl<Key: Ord, Item> Ord for Ranked<Key, Item> {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.rank.cmp(&other.rank)
    }
}

impl<Key: Ord, Item> PartialOrd for Ranked<Key, Item> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl<Key: Ord, Item> PartialEq for Ranked<Key, Item> {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl<Key: Ord, Item> Eq for Ranked<Key, Item> {}
