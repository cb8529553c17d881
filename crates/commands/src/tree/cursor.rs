//! Going through the items of a tree.

use std::ops::Range;

use smallvec::SmallVec;
use storage::Direction;

use super::page::Page;
use super::{DAMAGED, Item, Pages, Place, Tree};
use crate::database::Database;
use crate::failure::{Outcome, ensure};

pub(crate) struct Cursor {
    tree: Tree,
    ranks: Range<usize>,
    direction: Direction,
    place: Option<Place>,
}

impl Cursor {
    pub(super) fn new(tree: Tree, ranks: Range<usize>, direction: Direction) -> Self {
        Self { tree, ranks, direction, place: None }
    }

    pub fn next(&mut self, db: &mut Database, pages: &Pages) -> Outcome<Option<Item>> {
        Ok(self.advance(db, pages)?.map(|(leaf, at)| leaf.item(at)))
    }

    #[inline(always)]
    pub fn lend_next(&mut self, db: &mut Database, pages: &Pages) -> Outcome<Option<Item<&[u8]>>> {
        Ok(self.advance(db, pages)?.map(|(leaf, at)| leaf.entry(at)))
    }

    #[inline(always)]
    fn advance(&mut self, db: &mut Database, pages: &Pages) -> Outcome<Option<(&Page, usize)>> {
        let rank =
            if self.direction == Direction::Forward { self.ranks.next() } else { self.ranks.next_back() };
        let Some(rank) = rank else { return Ok(None) };
        pages.spend(db, 1)?;
        let index_in = |place: &Place| {
            Some(rank.wrapping_sub(place.leaf.first_rank)).filter(|&at| at < place.leaf.page.len())
        };
        match &mut self.place {
            Some(place) if index_in(place).is_some() => {}
            Some(place) => place.seek(db, pages, rank)?,
            None => self.place = Some(self.tree.place_at(db, pages, rank)?),
        }
        Ok(self.place.as_ref().and_then(|place| Some((&place.leaf.page, index_in(place)?))))
    }
}

/// All items of a small tree, which can be put in another order.
pub(crate) struct Listing {
    leaves: SmallVec<[Page; 1]>,
    /// The leaf and the entry of each item that is left, with the next one last.
    order: SmallVec<[(u16, u16); 32]>,
}

impl Listing {
    pub fn new(tree: &Tree, db: &mut Database, pages: &Pages) -> Outcome<Self> {
        let mut listing = Self { leaves: SmallVec::new(), order: SmallVec::new() };
        while listing.order.len() < tree.len() {
            let (leaf, number) =
                (tree.place_at(db, pages, listing.order.len())?.leaf.page, listing.leaves.len());
            ensure(leaf.len() > 0, DAMAGED)?;
            pages.spend(db, leaf.len())?;
            listing.order.extend((0..leaf.len()).map(|at| (number as u16, at as u16)));
            listing.leaves.push(leaf);
        }
        listing.order.reverse();
        Ok(listing)
    }

    /// Changes nothing unless every item has a key. Returns whether it sorted.
    pub fn sort_by(&mut self, key: impl Fn(Item<&[u8]>) -> Option<i64>) -> bool {
        let keyed = self
            .order
            .iter()
            .map(|&(leaf, at)| Some((key(self.leaves[usize::from(leaf)].entry(at.into()))?, (leaf, at))));
        let Some(mut keyed) = keyed.collect::<Option<SmallVec<[_; 32]>>>() else { return false };
        keyed.sort_unstable();
        self.order = keyed.into_iter().rev().map(|(_, place)| place).collect();
        true
    }

    pub fn lend_next(&mut self) -> Option<Item<&[u8]>> {
        self.order.pop().map(|(leaf, at)| self.leaves[usize::from(leaf)].entry(at.into()))
    }

    pub fn into_items(self) -> impl Iterator<Item = Item> {
        self.order.into_iter().rev().map(move |(leaf, at)| self.leaves[usize::from(leaf)].item(at.into()))
    }
}
