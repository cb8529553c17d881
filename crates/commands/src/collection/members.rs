//! Finds the members of hashes, sets and sorted sets. They are ordered by a hash, which is also a scan's cursor.

use smallvec::SmallVec;
use storage::Direction;
use xxhash_rust::xxh3::xxh3_64;

use super::{Collection, Element, SMALL_LEN, scores};
use crate::database::Database;
use crate::failure::{Outcome, ensure};
use crate::rows::Kind;
use crate::tree::{DAMAGED, Place};

pub(super) const HASH_BYTES: usize = 4;
const SCAN_PAGE_BYTES: usize = 8 << 20;

pub(super) type TreeKey = SmallVec<[u8; 128]>;

pub(super) fn prefixed(prefix: &[u8], member: &[u8]) -> TreeKey {
    let mut key = TreeKey::with_capacity(prefix.len() + member.len());
    key.extend_from_slice(prefix);
    key.extend_from_slice(member);
    key
}

pub(super) fn hashed(member: &[u8]) -> TreeKey {
    prefixed(&xxh3_64(member).to_be_bytes()[..HASH_BYTES], member)
}

impl Collection {
    pub fn get(&self, db: &mut Database, member: &[u8]) -> Outcome<Option<Element>> {
        let item = self.main.get(db, &self.pages, &hashed(member))?;
        Ok(item.map(|item| Element::of_main(self.kind, item)).transpose()?)
    }

    /// Sets a field of a hash. Returns whether it is new.
    pub fn set_field(&mut self, db: &mut Database, field: &[u8], value: &[u8]) -> Outcome<bool> {
        let key = hashed(field);
        let place = self.main.find(db, &self.pages, &key)?;
        let is_new = !place.is_taken();
        self.put(db, place, &key, value)?;
        Ok(is_new)
    }

    /// Adds a member to a set. Returns whether it is new.
    pub fn add(&mut self, db: &mut Database, member: &[u8]) -> Outcome<bool> {
        let key = hashed(member);
        let place = self.main.find(db, &self.pages, &key)?;
        let is_new = !place.is_taken();
        if is_new {
            self.put(db, place, &key, &[])?;
        }
        Ok(is_new)
    }

    /// Returns whether the member was there.
    pub fn remove(&mut self, db: &mut Database, member: &[u8]) -> Outcome<bool> {
        let place = self.main.find(db, &self.pages, &hashed(member))?;
        let Some(item) = place.item() else { return Ok(false) };
        self.main.remove_from(db, &mut self.pages, place, 1)?;
        if self.kind == Kind::SORTED_SET {
            let key = scores::scored(scores::from_number(item.number)?, member);
            ensure(self.by_score.remove(db, &mut self.pages, &key)?, DAMAGED)?;
        }
        Ok(true)
    }

    /// About `count` elements from `cursor` on, or all of a small collection, and the next cursor or 0.
    pub fn scan(&self, db: &mut Database, cursor: u64, count: usize) -> Outcome<(Vec<Element>, u64)> {
        let fits = |all: &Vec<Element>| all.iter().map(Element::bytes).sum::<usize>() <= SCAN_PAGE_BYTES;
        if let Some(all) = self.if_small(db)?.map(|listing| self.owned(listing)).transpose()?.filter(fits) {
            return Ok((all, 0));
        }
        let (mut page, mut bytes, mut last_hash) = (Vec::new(), 0, 0);
        let Ok(from) = u32::try_from(cursor) else { return Ok((page, 0)) };
        let start = self.main.rank(db, &self.pages, &from.to_be_bytes())?;
        let mut items = self.main.walk(start..self.len(), Direction::Forward);
        while let Some(item) = items.next(db, &self.pages)? {
            let hash = u32::from_be_bytes(item.key.start()?);
            // A cursor can't part members that share a hash.
            if (page.len() >= count || bytes >= SCAN_PAGE_BYTES) && hash > last_hash {
                return Ok((page, hash.into()));
            }
            let element = Element::of_main(self.kind, item)?;
            (bytes, last_hash) = (bytes + element.bytes(), hash);
            page.push(element);
        }
        Ok((page, 0))
    }

    fn put(&mut self, db: &mut Database, place: Place, key: &[u8], value: &[u8]) -> Outcome {
        let arrival = match place.item() {
            Some(old) => old.number,
            None if self.len() < SMALL_LEN => {
                self.arrivals = self.arrivals.saturating_add(1);
                self.arrivals
            }
            None => 0,
        };
        self.main.put(db, &mut self.pages, place, key, value, arrival)
    }
}
