//! Reads a collection's elements in order.

use std::ops::Range;

use bytes::Bytes;
use storage::Direction;

use super::members::HASH_BYTES;
use super::{Collection, SMALL_LEN, scores};
use crate::database::Database;
use crate::failure::{Checked, Outcome, ensure};
use crate::rows::Kind;
use crate::tree::{Cursor, DAMAGED, Field, Item, Listing, Text, Tree};

/// Redis keeps a set of up to this many integers sorted.
const SMALL_INTEGER_SET_LEN: usize = 512;

/// [`Collection::member`] and [`Collection::value`] give its bytes, which may take a read.
pub(crate) struct Element<B = Bytes> {
    /// The member, after `skipped` bytes.
    name: Field<B>,
    skipped: usize,
    value: Field<B>,
    /// 1 outside a sorted set.
    pub score: f64,
}

impl<B: AsRef<[u8]>> Element<B> {
    pub fn value_bytes(&self) -> usize {
        self.value.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.name.len() + self.value.len()
    }

    #[inline(always)]
    pub(super) fn of_main(kind: Kind, Item { key, value, number }: Item<B>) -> Checked<Self> {
        if kind == Kind::LIST {
            return Ok(Self { name: value, skipped: 0, value: key, score: 1.0 });
        }
        ensure(key.len() >= HASH_BYTES, DAMAGED)?;
        let score = if kind == Kind::SORTED_SET { scores::from_number(number)? } else { 1.0 };
        Ok(Self { name: key, skipped: HASH_BYTES, value, score })
    }

    /// Of the tree that [`Collection::walk`] goes through.
    #[inline(always)]
    fn of_ranked(kind: Kind, item: Item<B>) -> Checked<Self> {
        if kind != Kind::SORTED_SET {
            return Self::of_main(kind, item);
        }
        ensure(item.key.len() >= scores::SCORE_BYTES, DAMAGED)?;
        let score = scores::from_sortable(item.key.start()?)?;
        Ok(Self { name: item.key, skipped: scores::SCORE_BYTES, value: item.value, score })
    }
}

pub(crate) enum Elements {
    Walked(Cursor),
    Listed(Listing),
}

impl Elements {
    #[inline(always)]
    pub fn next(&mut self, db: &mut Database, collection: &Collection) -> Outcome<Option<Element<&[u8]>>> {
        let item = match self {
            Self::Listed(listing) => listing.lend_next(),
            Self::Walked(cursor) => cursor.lend_next(db, &collection.pages)?,
        };
        let Some(item) = item else { return Ok(None) };
        Ok(Some(Element::of_ranked(collection.kind, item)?))
    }
}

impl Collection {
    /// A list is ranked by position, a sorted set by score, and the others by hash.
    pub fn walk(&self, ranks: Range<usize>, direction: Direction) -> Elements {
        Elements::Walked(self.ranked().walk(ranks, direction))
    }

    /// `rank` must be less than the length.
    pub fn at(&self, db: &mut Database, rank: usize) -> Outcome<Element> {
        Ok(Element::of_ranked(self.kind, self.ranked().at(db, &self.pages, rank)?)?)
    }

    /// Every element, in the order that Redis gives where it has one.
    pub fn all(&self, db: &mut Database) -> Outcome<Elements> {
        let listed = if matches!(self.kind, Kind::HASH | Kind::SET) { self.if_small(db)? } else { None };
        Ok(listed.map_or_else(|| self.walk(0..self.len(), Direction::Forward), Elements::Listed))
    }

    /// An element of a list, a field of a hash, or a member.
    #[inline(always)]
    pub fn member<'a>(&self, db: &mut Database, element: &'a Element<impl AsRef<[u8]>>) -> Outcome<Text<'a>> {
        self.pages.view(db, &element.name, element.skipped)
    }

    /// The value of a hash's field.
    #[inline(always)]
    pub fn value<'a>(&self, db: &mut Database, element: &'a Element<impl AsRef<[u8]>>) -> Outcome<Text<'a>> {
        self.pages.view(db, &element.value, 0)
    }

    pub fn member_at(&self, db: &mut Database, rank: usize) -> Outcome<Bytes> {
        let element = self.at(db, rank)?;
        Ok(self.pages.read(db, element.name)?.split_off(element.skipped))
    }

    /// The value of a hash's field, if it has that.
    pub fn value_of(&self, db: &mut Database, field: &[u8]) -> Outcome<Option<Bytes>> {
        self.get(db, field)?.map(|element| self.pages.read(db, element.value)).transpose()
    }

    /// Reads the member only if its length matches.
    #[inline(always)]
    pub fn has_member(&self, db: &mut Database, element: &Element<&[u8]>, member: &[u8]) -> Outcome<bool> {
        Ok(element.name.len() - element.skipped == member.len() && *self.member(db, element)? == *member)
    }

    /// All elements in order, if Redis would keep them compact.
    pub(super) fn if_small(&self, db: &mut Database) -> Outcome<Option<Listing>> {
        if self.len() > if self.kind == Kind::SET { SMALL_INTEGER_SET_LEN } else { SMALL_LEN } {
            return Ok(None);
        }
        let mut listing = Listing::new(self.ranked(), db, &self.pages)?;
        let integer = |item: Item<&[u8]>| resp::parse_integer(item.key.inline_bytes()?.get(HASH_BYTES..)?);
        let is_in_order = (self.kind == Kind::SET && listing.sort_by(integer))
            || (self.len() <= SMALL_LEN && listing.sort_by(|item| Some(item.number as i64)));
        Ok(is_in_order.then_some(listing))
    }

    pub(super) fn owned(&self, listing: Listing) -> Checked<Vec<Element>> {
        listing.into_items().map(|item| Element::of_ranked(self.kind, item)).collect()
    }

    fn ranked(&self) -> &Tree {
        if self.kind == Kind::SORTED_SET { &self.by_score } else { &self.main }
    }
}
