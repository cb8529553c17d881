//! An inner page on the way to an item. It is decoded only as far as the entry that leads on, because decoding
//! whole pages would be most of the work of a command on a large collection.

use std::ops::Range;

use bytes::Bytes;

use super::page::{Entry, HEAD_BYTES, Page};
use super::{DAMAGED, Pages};
use crate::database::Database;
use crate::failure::{Checked, Outcome, ensure};

/// A page that is not decoded, and what the page above says of it.
pub(super) struct Subtree {
    /// 0 for the root.
    pub row: u64,
    pub bytes: Bytes,
    pub height: usize,
    pub ranks: Range<usize>,
}

impl Subtree {
    pub fn parse(&self) -> Checked<Page> {
        let page = Page::parse(self.bytes.clone(), self.height)?;
        ensure(page.count == self.ranks.len(), DAMAGED).map(|()| page)
    }

    /// The entry at `start`. Its items lie within the subtree's ranks, however damaged the page is.
    #[inline(always)]
    fn branch(&self, start: usize, index: usize, first_rank: usize) -> Checked<Branch> {
        let mut rest = &self.bytes[start..];
        let Entry { key, value, number } = Entry::take(&mut rest).ok_or(DAMAGED)?;
        ensure((1..=(self.ranks.end - first_rank) as u64).contains(&number), DAMAGED)?;
        let separator_start = key.head.as_ptr().addr() - self.bytes.as_ptr().addr();
        Ok(Branch {
            index,
            entry: start..self.bytes.len() - rest.len(),
            separator: separator_start..separator_start + key.head.len(),
            row: value.row.ok_or(DAMAGED)?,
            ranks: first_rank..first_rank + number as usize,
        })
    }

    #[inline(always)]
    fn first_branch(&self) -> Checked<Branch> {
        self.branch(0, 0, self.ranks.start)
    }

    #[inline(always)]
    fn branch_after(&self, branch: &Branch) -> Checked<Option<Branch>> {
        if branch.ranks.end == self.ranks.end {
            return Ok(None);
        }
        self.branch(branch.entry.end, branch.index + 1, branch.ranks.end).map(Some)
    }

    fn child(&self, db: &mut Database, pages: &Pages, branch: &Branch) -> Outcome<Self> {
        let (row, ranks) = (branch.row, branch.ranks.clone());
        Ok(Self { row, bytes: pages.row(db, row)?, height: self.height - 1, ranks })
    }

    /// A separator that was cut can't place a key that starts with it, so the child's least key does. That way no
    /// separator depends on the row of a long key, which may be deleted.
    #[inline(never)]
    fn starts_after(&self, db: &mut Database, pages: &Pages, branch: Branch, key: &[u8]) -> Outcome<bool> {
        let separator = &self.bytes[branch.separator.clone()];
        if separator.len() < HEAD_BYTES || !key.starts_with(separator) {
            return Ok(separator > key);
        }
        let mut least = self.child(db, pages, &branch)?;
        while least.height > 0 {
            least = least.child(db, pages, &least.first_branch()?)?;
        }
        Ok(pages.compare(db, least.parse()?.entry(0).key, key)?.is_gt())
    }
}

/// One entry of an inner page. `entry` and `separator` are ranges of the page's bytes.
#[derive(Clone)]
pub(super) struct Branch {
    pub index: usize,
    pub entry: Range<usize>,
    separator: Range<usize>,
    row: u64,
    ranks: Range<usize>,
}

pub(super) struct Fork {
    pub page: Subtree,
    pub branch: Branch,
}

impl Fork {
    /// It leads to the first child.
    pub fn new(page: Subtree) -> Checked<Self> {
        Ok(Self { branch: page.first_branch()?, page })
    }

    pub fn separator(&self) -> &[u8] {
        &self.page.bytes[self.branch.separator.clone()]
    }

    pub fn leads_to_last(&self) -> bool {
        self.branch.ranks.end == self.page.ranks.end
    }

    pub fn child(&self, db: &mut Database, pages: &Pages) -> Outcome<Subtree> {
        self.page.child(db, pages, &self.branch)
    }

    /// Turns to the child that holds `rank`, or else the last.
    pub fn turn_to_rank(&mut self, rank: usize) -> Checked {
        let mut branch =
            if rank < self.branch.ranks.start { self.page.first_branch()? } else { self.branch.clone() };
        while rank >= branch.ranks.end
            && let Some(next) = self.page.branch_after(&branch)?
        {
            branch = next;
        }
        self.branch = branch;
        Ok(())
    }

    /// Moves on to the last child that does not start after `key`.
    pub fn turn_to_key(&mut self, db: &mut Database, pages: &Pages, key: &[u8]) -> Outcome {
        let (page, mut branch, key_prefix) = (&self.page, self.branch.clone(), prefix(key, 0..key.len()));
        while let Some(next) = page.branch_after(&branch)? {
            let next_prefix = prefix(&page.bytes, next.separator.clone());
            if next_prefix > key_prefix
                || (next_prefix == key_prefix && page.starts_after(db, pages, next.clone(), key)?)
            {
                break;
            }
            branch = next;
        }
        self.branch = branch;
        Ok(())
    }
}

/// The first eight bytes of a part of `bytes`, filled up with zeros. Parts whose prefixes differ sort as those do.
#[inline(always)]
fn prefix(bytes: &[u8], part: Range<usize>) -> u64 {
    let (rest, len) = (&bytes[part.start..], part.len().min(8));
    let eight = rest.first_chunk().copied().unwrap_or_else(|| {
        let mut eight = [0; 8];
        eight[..rest.len()].copy_from_slice(rest);
        eight
    });
    u64::from_be_bytes(eight) & !u64::MAX.unbounded_shr(8 * len as u32)
}
