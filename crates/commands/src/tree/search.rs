//! Ways down a tree: by key and by rank.

use std::cmp::Ordering;
use std::ops::Range;

use super::fork::{Fork, Subtree};
use super::page::Page;
use super::{DAMAGED, Item, Pages, Tree};
use crate::database::Database;
use crate::failure::{Outcome, ensure};

const WORK_PER_PAGE: usize = 4;

pub(super) struct Leaf {
    /// 0 for the root.
    pub row: u64,
    pub page: Page,
    pub first_rank: usize,
}

/// Where an item is, or would be put. It is good until the tree changes.
pub(crate) struct Place {
    pub(super) parents: Vec<Fork>,
    pub(super) leaf: Leaf,
    /// An entry of the leaf, or its end.
    pub(super) at: usize,
    pub(super) is_taken: bool,
}

impl Place {
    pub fn is_taken(&self) -> bool {
        self.is_taken
    }

    pub fn rank(&self) -> usize {
        self.leaf.first_rank + self.at
    }

    pub(super) fn is_past_back(&self) -> bool {
        self.at == self.leaf.page.len() && self.parents.iter().all(Fork::leads_to_last)
    }

    pub fn item(&self) -> Option<Item> {
        self.is_taken.then(|| self.leaf.page.item(self.at))
    }

    /// The gap before the item, for a tree without keys.
    pub fn before(self) -> Self {
        Self { is_taken: false, ..self }
    }

    /// Searches on from where it is.
    fn search_leaf(&mut self, db: &mut Database, pages: &Pages, key: &[u8]) -> Outcome {
        let page = &self.leaf.page;
        let found = bisect(self.at..page.len(), |at| pages.compare(db, page.entry(at).key, key))?;
        self.is_taken = found.is_ok();
        self.at = found.unwrap_or_else(|gap| gap);
        Ok(())
    }

    /// Reads only the pages that are not on the way already. `rank` is at most the tree's length.
    pub(super) fn seek(&mut self, db: &mut Database, pages: &Pages, rank: usize) -> Outcome {
        if !(self.leaf.first_rank..self.leaf.first_rank + self.leaf.page.len()).contains(&rank) {
            let shared = self.parents.iter().skip(1).take_while(|it| it.page.ranks.contains(&rank)).count();
            self.parents.truncate(1 + shared);
            if let Some(fork) = self.parents.last_mut() {
                fork.turn_to_rank(rank)?;
                let child = fork.child(db, pages)?;
                self.leaf = descend(db, pages, &mut self.parents, child, |_, it| Ok(it.turn_to_rank(rank)?))?;
            }
        }
        self.settle_at(rank);
        Ok(())
    }

    fn settle_at(&mut self, rank: usize) {
        self.at = rank - self.leaf.first_rank;
        self.is_taken = self.at < self.leaf.page.len();
    }
}

/// Goes down to a leaf, by the branches that `turn` chooses.
#[inline]
fn descend(
    db: &mut Database,
    pages: &Pages,
    parents: &mut Vec<Fork>,
    mut subtree: Subtree,
    mut turn: impl FnMut(&mut Database, &mut Fork) -> Outcome,
) -> Outcome<Leaf> {
    pages.spend(db, WORK_PER_PAGE * (subtree.height + 1))?;
    while subtree.height > 0 {
        let mut fork = Fork::new(subtree)?;
        turn(db, &mut fork)?;
        subtree = fork.child(db, pages)?;
        parents.push(fork);
    }
    let page = Page::parse(subtree.bytes, 0)?;
    ensure(page.count == subtree.ranks.len(), DAMAGED)?;
    Ok(Leaf { row: subtree.row, page, first_rank: subtree.ranks.start })
}

impl Tree {
    pub fn find(&self, db: &mut Database, pages: &Pages, key: &[u8]) -> Outcome<Place> {
        let mut place = self.first_in_leaf(db, pages, |db, fork| fork.turn_to_key(db, pages, key))?;
        place.search_leaf(db, pages, key)?;
        Ok(place)
    }

    /// For keys that rise from call to call, which mostly stay in the leaf of the one before.
    pub fn find_next<'a>(
        &self,
        db: &mut Database,
        pages: &Pages,
        last: &'a mut Option<Place>,
        key: &[u8],
    ) -> Outcome<Option<Item<&'a [u8]>>> {
        if let Some(place) = last {
            pages.spend(db, 1)?;
            place.search_leaf(db, pages, key)?;
        }
        if last.as_ref().is_none_or(|place| place.at == place.leaf.page.len() && !place.is_past_back()) {
            *last = Some(self.find(db, pages, key)?);
        }
        Ok(last.as_ref().filter(|place| place.is_taken).map(|place| place.leaf.page.entry(place.at)))
    }

    /// Past the last item it is the gap at the end.
    pub fn place_at(&self, db: &mut Database, pages: &Pages, rank: usize) -> Outcome<Place> {
        let rank = rank.min(self.len);
        let mut place = self.first_in_leaf(db, pages, |_, fork| Ok(fork.turn_to_rank(rank)?))?;
        place.settle_at(rank);
        Ok(place)
    }

    pub(super) fn whole(&self) -> Subtree {
        Subtree { row: 0, bytes: self.root.clone(), height: self.height, ranks: 0..self.len }
    }

    #[inline]
    fn first_in_leaf(
        &self,
        db: &mut Database,
        pages: &Pages,
        turn: impl FnMut(&mut Database, &mut Fork) -> Outcome,
    ) -> Outcome<Place> {
        let mut parents = Vec::with_capacity(self.height);
        let leaf = descend(db, pages, &mut parents, self.whole(), turn)?;
        Ok(Place { parents, leaf, at: 0, is_taken: false })
    }
}

/// Like [`slice::binary_search_by`], for a comparison that may have to read.
pub(crate) fn bisect(
    Range { mut start, mut end }: Range<usize>,
    mut compare: impl FnMut(usize) -> Outcome<Ordering>,
) -> Outcome<Result<usize, usize>> {
    while start < end {
        let middle = start.midpoint(end);
        match compare(middle)? {
            Ordering::Less => start = middle + 1,
            Ordering::Equal => return Ok(Ok(middle)),
            Ordering::Greater => end = middle,
        }
    }
    Ok(Err(start))
}
