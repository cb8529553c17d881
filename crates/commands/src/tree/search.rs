//! Ways down a tree: by key and by rank.

use std::cmp::Ordering;
use std::ops::Range;

use super::page::{Field, HEAD_BYTES, Page};
use super::{DAMAGED, Item, Pages, Tree};
use crate::database::Database;
use crate::failure::{Outcome, ensure};

const WORK_PER_PAGE: usize = 4;

/// A page on the way to an item.
pub(super) struct Step {
    /// 0 for the root.
    pub row: u64,
    pub page: Page,
    /// The entry that leads on.
    pub at: usize,
    /// Known only on a way by rank.
    pub first_rank: usize,
}

/// Where an item is, or would be put. It is good until the tree changes.
pub(crate) struct Place {
    pub(super) parents: Vec<Step>,
    pub(super) leaf: Step,
    pub(super) is_taken: bool,
}

impl Place {
    pub fn is_taken(&self) -> bool {
        self.is_taken
    }

    pub fn rank(&self) -> usize {
        self.steps().map(|step| step.page.count_of(0..step.at)).sum()
    }

    pub(super) fn is_at_front(&self) -> bool {
        self.steps().all(|step| step.at == 0)
    }

    pub(super) fn is_past_back(&self) -> bool {
        self.leaf.at == self.leaf.page.len() && self.parents.iter().all(|step| step.at + 1 == step.page.len())
    }

    pub fn item(&self) -> Option<Item> {
        self.is_taken.then(|| self.leaf.page.item(self.leaf.at))
    }

    /// The gap before the item, for a tree without keys.
    pub fn before(self) -> Self {
        Self { is_taken: false, ..self }
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.parents.iter().chain([&self.leaf])
    }

    fn search_leaf(&mut self, db: &mut Database, pages: &Pages, from: usize, key: &[u8]) -> Outcome {
        let page = &self.leaf.page;
        let found = bisect(from..page.len(), |at| compare_key(db, pages, page.entry(at).key, key))?;
        self.is_taken = found.is_ok();
        self.leaf.at = found.unwrap_or_else(|gap| gap);
        Ok(())
    }

    fn descend(&mut self, db: &mut Database, pages: &Pages, at: usize) -> Outcome {
        pages.spend(db, WORK_PER_PAGE)?;
        let (row, page) = pages.child(db, &self.leaf.page, at)?;
        self.leaf.at = at;
        let child = Step { row, page, at: 0, first_rank: self.leaf.first_rank };
        self.parents.push(std::mem::replace(&mut self.leaf, child));
        Ok(())
    }

    /// Reads only the pages that are not on the way already. `rank` is at most the tree's length.
    pub(super) fn seek(&mut self, db: &mut Database, pages: &Pages, rank: usize) -> Outcome {
        while !(self.leaf.first_rank..self.leaf.first_rank + self.leaf.page.count).contains(&rank)
            && let Some(parent) = self.parents.pop()
        {
            self.leaf = parent;
        }
        while self.leaf.page.height > 0 {
            let (at, skipped) = child_at(&self.leaf.page, rank - self.leaf.first_rank);
            self.descend(db, pages, at)?;
            self.leaf.first_rank += skipped;
        }
        self.leaf.at = rank - self.leaf.first_rank;
        self.is_taken = self.leaf.at < self.leaf.page.len();
        Ok(())
    }
}

/// The child that holds `rank`, or else the last, and how many items come before it.
fn child_at(page: &Page, rank: usize) -> (usize, usize) {
    let last = page.len().saturating_sub(1);
    let before_last = page.count - page.count_of(last..page.len());
    let (mut at, mut skipped) = if rank >= before_last { (last, before_last) } else { (0, 0) };
    while at < last
        && let through = skipped + page.count_of(at..at + 1)
        && through <= rank
    {
        (at, skipped) = (at + 1, through);
    }
    (at, skipped)
}

impl Tree {
    pub fn find(&self, db: &mut Database, pages: &Pages, key: &[u8]) -> Outcome<Place> {
        let mut place = self.top(db, pages)?;
        while place.leaf.page.height > 0 {
            // The first child has no lower bound, so its separator means nothing.
            let page = &place.leaf.page;
            let at = match bisect(1..page.len(), |at| compare_separator(db, pages, page, at, key))? {
                Ok(at) => at,
                Err(after) => after - 1,
            };
            place.descend(db, pages, at)?;
        }
        place.search_leaf(db, pages, 0, key)?;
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
            place.search_leaf(db, pages, place.leaf.at, key)?;
        }
        if last.as_ref().is_none_or(|place| place.leaf.at == place.leaf.page.len() && !place.is_past_back()) {
            *last = Some(self.find(db, pages, key)?);
        }
        Ok(last.as_ref().filter(|place| place.is_taken).map(|place| place.leaf.page.entry(place.leaf.at)))
    }

    /// Past the last item it is the gap at the end.
    pub fn place_at(&self, db: &mut Database, pages: &Pages, rank: usize) -> Outcome<Place> {
        let mut place = self.top(db, pages)?;
        place.seek(db, pages, rank.min(self.len))?;
        Ok(place)
    }

    fn top(&self, db: &mut Database, pages: &Pages) -> Outcome<Place> {
        pages.spend(db, WORK_PER_PAGE)?;
        let page = Page::parse(self.root.clone(), self.height)?;
        ensure(page.count == self.len, DAMAGED)?;
        let leaf = Step { row: 0, page, at: 0, first_rank: 0 };
        Ok(Place { parents: Vec::with_capacity(self.height), leaf, is_taken: false })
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

fn compare_key(db: &mut Database, pages: &Pages, stored: Field<&[u8]>, key: &[u8]) -> Outcome<Ordering> {
    Ok(match stored.row {
        Some(row) if key.starts_with(stored.head) => pages.row(db, row)?[..].cmp(key),
        _ => stored.head.cmp(key),
    })
}

/// A separator that was cut can't place a key that starts with it, so the child's least key does. That way no
/// separator depends on the row of a long key, which may be deleted.
fn compare_separator(
    db: &mut Database,
    pages: &Pages,
    page: &Page,
    at: usize,
    key: &[u8],
) -> Outcome<Ordering> {
    let separator = page.entry(at).key.head;
    if separator.len() < HEAD_BYTES || !key.starts_with(separator) {
        return Ok(separator.cmp(key));
    }
    let (_, mut least) = pages.child(db, page, at)?;
    while least.height > 0 {
        (_, least) = pages.child(db, &least, 0)?;
    }
    compare_key(db, pages, least.entry(0).key, key)
}
