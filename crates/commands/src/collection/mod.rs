//! Hashes, sets, lists and sorted sets, on top of [`crate::tree`].
//!
//! A missing key reads as an empty collection, and saving an empty one removes the key. Nothing is written before
//! [`Collection::save`]. One made by [`Collection::new`] replaces whatever the key holds, with its expiry.

mod algebra;
mod elements;
mod members;
mod scores;

use std::ops::Range;

use bytes::Bytes;

pub(crate) use self::algebra::{Filling, Lookups, Merge};
pub(crate) use self::elements::{Element, Elements};
pub(crate) use self::scores::{Edge, sortable};
use crate::Classes;
use crate::database::{Database, Key};
use crate::failure::{Checked, Outcome, ensure};
use crate::rows::Kind;
use crate::tree::{DAMAGED, Pages, Tree, put_number};

/// Up to this size Redis keeps a collection compact, which shows in the order of its replies.
const SMALL_LEN: usize = 128;

pub(crate) struct Collection {
    kind: Kind,
    pages: Pages,
    /// The elements of a list, or else the members by their hashes.
    main: Tree,
    /// A sorted set's members once more.
    by_score: Tree,
    /// Numbers the members of a small hash or set as they arrive.
    arrivals: u64,
}

impl Collection {
    pub fn new(kind: Kind) -> Self {
        Self { kind, pages: Pages::default(), main: Tree::default(), by_score: Tree::default(), arrivals: 0 }
    }

    pub fn open(key: &Key, kind: Kind) -> Checked<Self> {
        let Some((pages, mut body)) = Pages::open(key, kind)? else { return Ok(Self::new(kind)) };
        let (main, mut by_score, mut arrivals) = (Tree::decode(&mut body)?, Tree::default(), 0);
        match kind {
            Kind::SORTED_SET => by_score = Tree::decode(&mut body)?,
            Kind::HASH | Kind::SET => arrivals = body.number()?,
            _ => {}
        }
        ensure(!main.is_empty() && (kind != Kind::SORTED_SET || by_score.len() == main.len()), DAMAGED)?;
        Ok(Self { kind, pages, main, by_score, arrivals })
    }

    pub fn find<'a>(db: &mut Database, name: &'a [u8], kind: Kind) -> Outcome<(Key<'a>, Self)> {
        let key = db.find(name)?;
        let collection = Self::open(&key, kind)?;
        Ok((key, collection))
    }

    pub fn read(db: &mut Database, name: &[u8], kind: Kind) -> Outcome<Self> {
        Ok(Self::open(&db.find(name)?, kind)?)
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn len(&self) -> usize {
        self.main.len()
    }

    pub fn is_empty(&self) -> bool {
        self.main.is_empty()
    }

    pub fn with_expiry(mut self, expires_at_ms: Option<u64>) -> Self {
        self.pages.expires_at_ms = expires_at_ms;
        self
    }

    pub fn save(self, db: &mut Database, key: Key) -> Outcome {
        if self.is_empty() {
            return self.pages.remove_key(db, key).map(drop);
        }
        self.pages.save(db, key, self.kind, |body| {
            self.main.encode(body);
            match self.kind {
                Kind::SORTED_SET => self.by_score.encode(body),
                Kind::HASH | Kind::SET => put_number(body, self.arrivals),
                _ => {}
            }
        })
    }

    /// Saves a change, and tells subscribers.
    pub fn commit(self, db: &mut Database, key: Key, event: &'static str) -> Outcome {
        let (name, class, is_empty) = (key.name, self.class(), self.is_empty());
        self.save(db, key)?;
        db.notify(class, event, name);
        if is_empty {
            db.notify(Classes::GENERIC, "del", name);
        }
        Ok(())
    }

    /// Makes a new collection the result of a command such as `SUNIONSTORE`. Returns its length.
    pub fn store(self, db: &mut Database, name: &[u8], event: &'static str) -> Outcome<i64> {
        let (key, len) = (db.find(name)?, self.len());
        if len == 0 {
            db.delete(key);
        } else {
            self.commit(db, key, event)?;
        }
        Ok(len as i64)
    }

    /// Puts an element into a list, so that it has `rank`.
    pub fn insert_at(&mut self, db: &mut Database, rank: usize, element: &[u8]) -> Outcome {
        let gap = self.main.place_at(db, &self.pages, rank)?.before();
        self.main.put(db, &mut self.pages, gap, &[], element, 0)
    }

    /// Replaces an element of a list.
    pub fn replace_at(&mut self, db: &mut Database, rank: usize, element: &[u8]) -> Outcome {
        let place = self.main.place_at(db, &self.pages, rank)?;
        self.main.put(db, &mut self.pages, place, &[], element, 0)
    }

    /// Removes the element at `rank`, which must exist, and gives its member and score.
    pub fn take_at(&mut self, db: &mut Database, rank: usize) -> Outcome<(Bytes, f64)> {
        if self.kind == Kind::LIST {
            // One way down the tree serves both.
            let place = self.main.place_at(db, &self.pages, rank)?;
            let element = self.pages.read(db, place.item().ok_or(DAMAGED)?.value)?;
            return self.main.remove_from(db, &mut self.pages, place, 1).map(|_| (element, 0.0));
        }
        let element = self.at(db, rank)?;
        let member = self.member(db, &element)?.into();
        self.remove_ranks(db, rank..rank + 1).map(|()| (member, element.score))
    }

    /// Ranks are as in [`Collection::walk`].
    pub fn remove_ranks(&mut self, db: &mut Database, ranks: Range<usize>) -> Outcome {
        if ranks.len() == self.len() && self.len() > SMALL_LEN {
            *self = Self::new(self.kind).with_expiry(self.pages.expires_at_ms);
            return Ok(());
        }
        if self.kind != Kind::SORTED_SET {
            return self.main.remove_ranks(db, &mut self.pages, ranks);
        }
        let mut doomed = self.walk(ranks.clone(), storage::Direction::Forward);
        while let Some(element) = doomed.next(db, self)? {
            let key = members::hashed(&self.member(db, &element)?);
            ensure(self.main.remove(db, &mut self.pages, &key)?, DAMAGED)?;
        }
        self.by_score.remove_ranks(db, &mut self.pages, ranks)
    }

    fn class(&self) -> Classes {
        match self.kind {
            Kind::LIST => Classes::LIST,
            Kind::SET => Classes::SET,
            Kind::HASH => Classes::HASH,
            _ => Classes::SORTED_SET,
        }
    }
}
