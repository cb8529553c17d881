//! Changes a leaf, then each page above it: splits what is too large and joins what is small.

use std::ops::Range;

use bytes::Bytes;

use super::fork::{Fork, Subtree};
use super::page::{Encoded, Entry, HEAD_BYTES, Page, splice};
use super::search::Leaf;
use super::{MAX_ITEMS, Pages, Place, Tree};
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, ensure};

// A write copies one page of each level, so pages are small.
const LEAF_BYTES: usize = 800;
const INNER_BYTES: usize = 512;
/// A root that is the only page may be larger, which keeps most collections in one row.
const LONE_ROOT_BYTES: usize = 2048;

const FULL: Refusal = Refusal::new("ERR a collection holds at most 4294967295 elements");

fn page_bytes(height: usize) -> usize {
    if height == 0 { LEAF_BYTES } else { INNER_BYTES }
}

/// Where a tree grew. One that grows at an end leaves full pages behind.
#[derive(Clone, Copy, PartialEq)]
enum Growth {
    Front,
    Within,
    Back,
}

/// Makes a tree of items that come in their order. Adding many at once spares most of the ways down and up.
#[derive(Default)]
pub(crate) struct Appender {
    tree: Tree,
    waiting: Encoded,
    waiting_items: usize,
}

impl Appender {
    const BATCH_BYTES: usize = 8 * LEAF_BYTES;

    pub fn push(&mut self, db: &mut Database, pages: &mut Pages, key: &[u8], number: u64) -> Outcome {
        Entry { key: pages.field(key, HEAD_BYTES)?, value: pages.field(&[], 0)?, number }
            .encode(&mut self.waiting);
        self.waiting_items += 1;
        pages.spend(db, 1)?;
        if self.waiting.len() >= Self::BATCH_BYTES { self.append(db, pages) } else { Ok(()) }
    }

    pub fn finish(mut self, db: &mut Database, pages: &mut Pages) -> Outcome<Tree> {
        self.append(db, pages).map(|()| self.tree)
    }

    fn append(&mut self, db: &mut Database, pages: &mut Pages) -> Outcome {
        let (place, added) =
            (self.tree.place_at(db, pages, self.tree.len)?, std::mem::take(&mut self.waiting_items));
        let leaf = [&place.leaf.page.bytes[..], &self.waiting].concat().into();
        self.waiting.clear();
        self.tree.rewrite(db, pages, place, leaf, added as isize, Growth::Back)
    }
}

impl Tree {
    /// Fills a gap, or replaces the value of the item that is there, which keeps its key.
    pub fn put(
        &mut self,
        db: &mut Database,
        pages: &mut Pages,
        place: Place,
        key: &[u8],
        value: &[u8],
        number: u64,
    ) -> Outcome {
        let (page, at) = (&place.leaf.page, place.at);
        let (key, growth) = if place.is_taken {
            let old = page.entry(at);
            old.value.row.into_iter().for_each(|row| pages.free(row));
            (old.key, Growth::Within)
        } else {
            ensure(self.len < MAX_ITEMS, FULL)?;
            let growth = match (place.rank() == 0, place.is_past_back()) {
                (true, _) => Growth::Front,
                (_, true) => Growth::Back,
                _ => Growth::Within,
            };
            (pages.field(key, HEAD_BYTES)?, growth)
        };
        let entry = Entry { key, value: pages.field(value, 0)?, number };
        let leaf = page.splice(at..at + usize::from(place.is_taken), &entry.encoded());
        let added = isize::from(!place.is_taken);
        self.rewrite(db, pages, place, leaf, added, growth)
    }

    /// Removes up to `most` items from a taken place on, as far as its leaf goes. Returns how many.
    pub fn remove_from(
        &mut self,
        db: &mut Database,
        pages: &mut Pages,
        place: Place,
        most: usize,
    ) -> Outcome<usize> {
        if !place.is_taken {
            return Ok(0);
        }
        let (page, at) = (&place.leaf.page, place.at);
        let removed = most.min(page.len() - at);
        for entry in (at..at + removed).map(|at| page.entry(at)) {
            entry.key.row.into_iter().chain(entry.value.row).for_each(|row| pages.free(row));
        }
        let leaf = page.splice(at..at + removed, &[]);
        self.rewrite(db, pages, place, leaf, -(removed as isize), Growth::Within)?;
        Ok(removed)
    }

    /// `bytes` are the new contents of the place's leaf.
    fn rewrite(
        &mut self,
        db: &mut Database,
        pages: &mut Pages,
        Place { parents, leaf: Leaf { row, page, first_rank }, .. }: Place,
        mut bytes: Bytes,
        added: isize,
        growth: Growth,
    ) -> Outcome {
        let mut child =
            Subtree { row, bytes: page.bytes, height: 0, ranks: first_rank..first_rank + page.count };
        for parent in parents.into_iter().rev() {
            let (height, separator, mut replaced) =
                (child.height, parent.separator(), parent.branch.entry.clone());
            let count = child.ranks.len().saturating_add_signed(added);
            let mut entries = Encoded::new();
            if count == 0 {
                pages.free(child.row);
            } else if bytes.len() > page_bytes(height) {
                split(pages, Page::parse(bytes, height)?, Some(&child), separator, growth, &mut entries)?;
            } else if added < 0
                && bytes.len() < page_bytes(height) / 4
                && let Some(pair) = join(db, pages, &parent, child.row, &bytes, &mut entries)?
            {
                replaced = pair;
            } else {
                pages.change(child.row, Some(bytes));
                if added == 0 {
                    return Ok(());
                }
                Entry::child(separator, child.row, count).encode(&mut entries);
            }
            bytes = splice(&parent.page.bytes, replaced, &entries);
            child = parent.page;
        }
        self.len = self.len.saturating_add_signed(added);
        self.root = bytes;
        self.fit_root(db, pages, added < 0, growth)
    }

    fn fit_root(&mut self, db: &mut Database, pages: &mut Pages, shrank: bool, growth: Growth) -> Outcome {
        if self.is_empty() {
            self.height = 0;
        }
        while self.root.len() > if self.height == 0 { LONE_ROOT_BYTES } else { INNER_BYTES } {
            let mut entries = Encoded::new();
            split(pages, Page::parse(self.root.clone(), self.height)?, None, &[], growth, &mut entries)?;
            (self.root, self.height) = (Bytes::copy_from_slice(&entries), self.height + 1);
        }
        while shrank
            && self.height > 0
            && let root = Fork::new(self.whole())?
            && root.leads_to_last()
        {
            let only_child = root.child(db, pages)?;
            pages.free(only_child.row);
            (self.root, self.height) = (only_child.bytes, only_child.height);
        }
        Ok(())
    }
}

/// Stores the pieces of `page` in place of `old`, and writes an entry for each.
fn split(
    pages: &mut Pages,
    page: Page,
    old: Option<&Subtree>,
    first_separator: &[u8],
    growth: Growth,
    entries: &mut Encoded,
) -> Checked {
    let pieces = pieces(&page, growth);
    let bytes_of = |piece: &Range<usize>| &page.bytes[page.offset(piece.start)..page.offset(piece.end)];
    // At an end, one piece tends to be the old page, which need not be written again.
    let unchanged = old.and_then(|old| pieces.iter().position(|piece| bytes_of(piece) == old.bytes));
    if let (Some(old), None) = (old, unchanged) {
        pages.free(old.row);
    }
    for (index, piece) in pieces.iter().enumerate() {
        let row = match old {
            Some(old) if unchanged == Some(index) => old.row,
            _ => pages.add(Bytes::copy_from_slice(bytes_of(piece)))?,
        };
        let separator = if index == 0 { first_separator } else { page.separator(piece.start) };
        Entry::child(separator, row, page.count_of(piece.clone())).encode(entries);
    }
    Ok(())
}

fn pieces(page: &Page, growth: Growth) -> Vec<Range<usize>> {
    let (total_bytes, most_bytes) = (page.bytes.len(), page_bytes(page.height));
    let enough_bytes = if growth == Growth::Within {
        total_bytes.div_ceil(total_bytes.div_ceil(most_bytes))
    } else {
        most_bytes
    };
    let (mut pieces, mut start) = (Vec::new(), 0);
    for at in 1..page.len() {
        let bytes_before = |at| page.offset(at) - page.offset(start);
        if bytes_before(at) >= enough_bytes
            || bytes_before(at + 1) > most_bytes
            || (growth, at) == (Growth::Front, 1)
        {
            pieces.push(start..at);
            start = at;
        }
    }
    pieces.push(start..page.len());
    pieces
}

/// Joins the parent's child, which now holds `bytes`, with a neighbour if both fit one page. Writes that page's
/// entry, and returns the bytes of the parent that it replaces.
fn join(
    db: &mut Database,
    pages: &mut Pages,
    fork: &Fork,
    row: u64,
    bytes: &Bytes,
    entries: &mut Encoded,
) -> Outcome<Option<Range<usize>>> {
    let parent = fork.page.parse()?;
    if parent.len() < 2 {
        return Ok(None);
    }
    let (first, is_left) = (fork.branch.index.saturating_sub(1), fork.branch.index == 0);
    let (other_row, other) = pages.child(db, &parent, first + usize::from(is_left))?;
    if bytes.len() + other.bytes.len() > page_bytes(other.height) {
        return Ok(None);
    }
    let own = Page::parse(bytes.clone(), other.height)?;
    let (left, right) = if is_left { (own, other) } else { (other, own) };
    let mut seam = right.entry(0);
    if right.height > 0 {
        seam.key = parent.entry(first + 1).key;
    }
    let joined = [&left.bytes[..], &seam.encoded(), &right.bytes[right.offset(1)..]].concat();
    pages.change(row, Some(joined.into()));
    pages.free(other_row);
    Entry::child(parent.entry(first).key.head, row, left.count + right.count).encode(entries);
    Ok(Some(parent.offset(first)..parent.offset(first + 2)))
}
