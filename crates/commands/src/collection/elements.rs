//! Reads a collection's elements in order.

use std::ops::Range;

use bytes::Bytes;
use storage::Direction;

use super::members::HASH_BYTES;
use super::{Collection, SMALL_LEN, scores};
use crate::database::Database;
use crate::failure::{Checked, Outcome, ensure};
use crate::rows::Kind;
use crate::tree::{Cursor, DAMAGED, Field, Item};

/// Redis keeps a set of up to this many integers sorted.
const SMALL_INTEGER_SET_LEN: usize = 512;

/// [`Collection::member`] and [`Collection::value`] give its bytes, which may take a read.
#[derive(Clone)]
pub(crate) struct Element {
    /// The member, after `skipped` bytes.
    name: Field,
    skipped: usize,
    value: Field,
    arrival: u64,
    /// 1 outside a sorted set.
    pub score: f64,
}

impl Element {
    pub fn value_bytes(&self) -> usize {
        self.value.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.name.len() + self.value.len()
    }

    pub(super) fn of_main(kind: Kind, Item { key, value, number }: Item) -> Checked<Self> {
        if kind == Kind::LIST {
            return Ok(Self { name: value, skipped: 0, value: key, arrival: 0, score: 1.0 });
        }
        ensure(key.len() >= HASH_BYTES, DAMAGED)?;
        let score = if kind == Kind::SORTED_SET { scores::from_number(number)? } else { 1.0 };
        Ok(Self { name: key, skipped: HASH_BYTES, value, arrival: number, score })
    }

    fn by_score(Item { key, value, .. }: Item) -> Checked<Self> {
        ensure(key.len() >= scores::SCORE_BYTES, DAMAGED)?;
        let score = scores::from_sortable(key.start()?)?;
        Ok(Self { name: key, skipped: scores::SCORE_BYTES, value, arrival: 0, score })
    }
}

#[allow(clippy::large_enum_variant, reason = "one at a time, on the stack")]
pub(crate) enum Elements {
    Walked(Cursor),
    Listed(std::vec::IntoIter<Element>),
}

impl Elements {
    pub fn next(&mut self, db: &mut Database, collection: &Collection) -> Outcome<Option<Element>> {
        match self {
            Self::Listed(elements) => Ok(elements.next()),
            Self::Walked(cursor) => {
                Ok(cursor.next(db, &collection.pages)?.map(|item| collection.element(item)).transpose()?)
            }
        }
    }

    pub(super) fn collect(mut self, db: &mut Database, collection: &Collection) -> Outcome<Vec<Element>> {
        std::iter::from_fn(|| self.next(db, collection).transpose()).collect()
    }
}

impl Collection {
    /// A list is ranked by position, a sorted set by score, and the others by hash.
    pub fn walk(&self, ranks: Range<usize>, direction: Direction) -> Elements {
        let tree = if self.kind == Kind::SORTED_SET { &self.by_score } else { &self.main };
        Elements::Walked(tree.walk(ranks, direction))
    }

    /// `rank` must be less than the length.
    pub fn at(&self, db: &mut Database, rank: usize) -> Outcome<Element> {
        Ok(self.walk(rank..rank + 1, Direction::Forward).next(db, self)?.ok_or(DAMAGED)?)
    }

    /// Every element, in the order that Redis gives where it has one.
    pub fn all(&self, db: &mut Database) -> Outcome<Elements> {
        let listed = if matches!(self.kind, Kind::HASH | Kind::SET) { self.if_small(db)? } else { None };
        let walked = || self.walk(0..self.len(), Direction::Forward);
        Ok(listed.map_or_else(walked, |elements| Elements::Listed(elements.into_iter())))
    }

    /// An element of a list, a field of a hash, or a member.
    pub fn member(&self, db: &mut Database, element: &Element) -> Outcome<Bytes> {
        Ok(self.pages.read(db, element.name.clone())?.slice(element.skipped..))
    }

    /// The value of a hash's field.
    pub fn value(&self, db: &mut Database, element: &Element) -> Outcome<Bytes> {
        self.pages.read(db, element.value.clone())
    }

    /// Reads the member only if its length matches.
    pub fn has_member(&self, db: &mut Database, element: &Element, member: &[u8]) -> Outcome<bool> {
        Ok(element.name.len() - element.skipped == member.len() && self.member(db, element)? == member)
    }

    /// All elements in order, if Redis would keep them compact.
    pub(super) fn if_small(&self, db: &mut Database) -> Outcome<Option<Vec<Element>>> {
        if self.len() > if self.kind == Kind::SET { SMALL_INTEGER_SET_LEN } else { SMALL_LEN } {
            return Ok(None);
        }
        let mut elements = self.walk(0..self.len(), Direction::Forward).collect(db, self)?;
        let integer =
            |element: &Element| resp::parse_integer(element.name.inline_bytes()?.get(HASH_BYTES..)?);
        if self.kind == Kind::SET && elements.iter().all(|element| integer(element).is_some()) {
            elements.sort_by_cached_key(integer);
        } else if self.len() <= SMALL_LEN {
            elements.sort_by_key(|element| element.arrival);
        } else {
            return Ok(None);
        }
        Ok(Some(elements))
    }

    fn element(&self, item: Item) -> Checked<Element> {
        if self.kind == Kind::SORTED_SET {
            Element::by_score(item)
        } else {
            Element::of_main(self.kind, item)
        }
    }
}
