//! The counted B+-tree that every collection is made of. `docs/internals/row-format.md` has the format.
//!
//! An item has a key, a value and a number. Items are found by key, or by rank in O(log n), because an inner
//! page holds the count of each child. A tree is used either with distinct keys, or with empty ones as a list.
//!
//! A [`Tree`] is only its root page. It is stored in the key's row, or as a value in another tree. All other
//! pages, and long keys and values, are the key's [`Pages`], which any number of trees share. Changes stay in
//! memory until [`Pages::save`], so a command that fails before then has written nothing.
//! Such a key must have no other member rows: deleting it may go by their numbers.

mod codec;
mod cursor;
mod edit;
mod fork;
mod page;
mod pages;
mod search;

use std::ops::Range;

use bytes::Bytes;
use storage::Direction;

pub(crate) use self::codec::{DAMAGED, Reader, put_number};
pub(crate) use self::cursor::{Cursor, Listing};
pub(crate) use self::edit::Appender;
pub(crate) use self::page::{Field, Item};
pub(crate) use self::pages::{Pages, Text, few_rows};
pub(crate) use self::search::{Place, bisect};
use crate::database::Database;
use crate::failure::{Checked, Outcome, ensure};

pub(crate) const MAX_ITEMS: usize = u32::MAX as usize;
/// More than [`MAX_ITEMS`] can need.
const MAX_HEIGHT: usize = 32;

#[derive(Clone, Debug, Default)]
pub(crate) struct Tree {
    root: Bytes,
    /// 0 if the root is a leaf.
    height: usize,
    len: usize,
}

impl Tree {
    pub fn decode(reader: &mut Reader) -> Checked<Self> {
        let (height, len) = (reader.number()? as usize, reader.number()? as usize);
        ensure(height <= MAX_HEIGHT && len <= MAX_ITEMS, DAMAGED)?;
        Ok(Self { root: reader.bytes()?, height, len })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.reserve(self.root.len() + 16);
        [self.height, self.len, self.root.len()].into_iter().for_each(|size| put_number(out, size as u64));
        out.extend_from_slice(&self.root);
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get(&self, db: &mut Database, pages: &Pages, key: &[u8]) -> Outcome<Option<Item>> {
        Ok(self.find(db, pages, key)?.item())
    }

    /// How many keys are less than `key`.
    pub fn rank(&self, db: &mut Database, pages: &Pages, key: &[u8]) -> Outcome<usize> {
        Ok(self.find(db, pages, key)?.rank())
    }

    /// `rank` must be less than the length.
    pub fn at(&self, db: &mut Database, pages: &Pages, rank: usize) -> Outcome<Item> {
        Ok(self.place_at(db, pages, rank)?.item().ok_or(DAMAGED)?)
    }

    /// The items at those of `ranks` that exist. The tree must not change while the cursor is in use.
    pub fn walk(&self, ranks: Range<usize>, direction: Direction) -> Cursor {
        Cursor::new(self.clone(), ranks.start..ranks.end.min(self.len), direction)
    }

    /// Adds or replaces an item. Returns whether it is new.
    pub fn insert(
        &mut self,
        db: &mut Database,
        pages: &mut Pages,
        key: &[u8],
        value: &[u8],
    ) -> Outcome<bool> {
        let place = self.find(db, pages, key)?;
        let is_new = !place.is_taken();
        self.put(db, pages, place, key, value, 0)?;
        Ok(is_new)
    }

    /// Returns whether the key was there.
    pub fn remove(&mut self, db: &mut Database, pages: &mut Pages, key: &[u8]) -> Outcome<bool> {
        let place = self.find(db, pages, key)?;
        Ok(self.remove_from(db, pages, place, 1)? == 1)
    }

    /// Removes the items at those of `ranks` that exist. A tree must be emptied before it is forgotten.
    pub fn remove_ranks(&mut self, db: &mut Database, pages: &mut Pages, ranks: Range<usize>) -> Outcome {
        let mut left = ranks.end.min(self.len).saturating_sub(ranks.start);
        while left > 0 {
            let place = self.place_at(db, pages, ranks.start)?;
            let removed = self.remove_from(db, pages, place, left)?;
            ensure(removed > 0, DAMAGED)?;
            left -= removed;
        }
        Ok(())
    }
}
