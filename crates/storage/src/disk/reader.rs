//! Finds entries in a table's file.
//!
//! The top block names the index pages, and each of those names some blocks of rows. An entry of either level
//! has a key that no key of its block exceeds, and that is below every key of the next.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::block::{Block, Place};
use super::directory::{Directory, FileName, damaged, read_error};
use super::open_files::read_ahead;
use super::patience::{MAX_FETCHED_BYTES, Patience};
use crate::budget::Lease;
use crate::keys::KeyRange;
use crate::merge::Entry;
use crate::{Direction, Interrupt, Result, StorageError};

/// A scan's reads double up to this size. Each input of a merge holds one.
const MAX_WINDOW_BYTES: u64 = 64 << 10;
/// From then on the disk is kept at least this far ahead.
const READ_AHEAD_BYTES: u64 = 512 << 10;

/// The top block's first entry is the table's least key and its number of rows.
const FIRST_PAGE: usize = 1;

/// A hasty lookup leaves a larger block alone.
const MAX_HASTY_BYTES: usize = 16 << 10;

pub struct Reader {
    directory: Arc<Directory>,
    name: FileName,
    file_bytes: u64,
    top: Block,
    /// By their index in the top block. Lookups keep those that there is room for.
    pages: Box<[OnceLock<(Block, Lease)>]>,
}

impl Reader {
    pub fn open(directory: Arc<Directory>, name: FileName, file_bytes: u64, top_offset: u32) -> Result<Self> {
        let path = directory.path(name);
        if path.metadata().map_err(read_error(&path))?.len() != file_bytes {
            return Err(damaged(&path, "its length differs from what the manifest says"));
        }
        let mut reader = Self { directory, name, file_bytes, top: Block::default(), pages: Box::default() };
        let bytes = file_bytes.saturating_sub(top_offset.into()) as u32;
        reader.top = reader.look_up(Place { offset: top_offset, bytes }, Patience::Endless)?;
        if reader.top.len() <= FIRST_PAGE || !(1..=u32::MAX as usize).contains(&reader.rows()) {
            return Err(reader.damage(top_offset));
        }
        reader.pages = (0..reader.top.len()).map(|_| OnceLock::new()).collect();
        Ok(reader)
    }

    /// Without the index pages, which count themselves.
    pub fn resident_bytes(&self) -> usize {
        self.top.bytes() + size_of_val(&*self.pages)
    }

    pub fn rows(&self) -> usize {
        self.top.number(0) as usize
    }

    pub fn first_key(&self) -> &[u8] {
        self.top.key(0)
    }

    pub fn last_key(&self) -> &[u8] {
        self.top.key(self.top.len() - 1)
    }

    /// `Some(None)` for a tombstone.
    pub fn get(&self, key: &[u8], patience: Patience) -> Result<Option<Option<Bytes>>> {
        let page = self.top.position(key).max(FIRST_PAGE);
        if page == self.top.len() {
            return Ok(None);
        }
        let page = self.page(page, true, patience)?;
        page.prefetch();
        let block = page.position(key);
        if block == page.len() {
            return Ok(None);
        }
        let block = self.look_up(page.place(block), patience)?;
        let row = block.position(key);
        Ok((row < block.len() && block.key(row) == key).then(|| block.value(row)))
    }

    pub fn load_index_if_room(&self) -> Result<()> {
        (FIRST_PAGE..self.top.len()).try_for_each(|index| self.page(index, true, Patience::Endless).map(drop))
    }

    pub fn entries(&self, range: KeyRange, direction: Direction, patience: Patience) -> Cursor<'_> {
        let pages = covering(&self.top, FIRST_PAGE, &range);
        let (page, block, window) = Default::default();
        Cursor { reader: self, range, direction, patience, pages, page, block, window }
    }

    fn page(&self, index: usize, may_keep: bool, patience: Patience) -> Result<Cow<'_, Block>> {
        if let Some((page, _)) = self.pages[index].get() {
            return Ok(Cow::Borrowed(page));
        }
        let page = self.look_up(self.top.place(index), patience)?;
        let Directory { index_pages, budget, .. } = &*self.directory;
        Ok(match may_keep.then(|| index_pages.lease_within(budget.index_bytes, page.bytes())).flatten() {
            Some(lease) => Cow::Borrowed(&self.pages[index].get_or_init(|| (page, lease)).0),
            None => Cow::Owned(page),
        })
    }

    fn look_up(&self, place: Place, patience: Patience) -> Result<Block> {
        check_size(place.bytes as usize, patience == Patience::Hasty, MAX_HASTY_BYTES)?;
        let bytes = self.read(place, 0, patience)?;
        self.unseal(bytes.slice(..place.bytes as usize), place, patience)
    }

    /// Reads a block, and perhaps what follows it, up to `wanted_bytes` in all.
    fn read(&self, place: Place, wanted_bytes: u64, patience: Patience) -> Result<Bytes> {
        let needed = place.range();
        if needed.end > self.file_bytes {
            return Err(self.damage(place.offset));
        }
        let wanted_end = self.file_bytes.min(needed.start + wanted_bytes);
        self.directory.read(self.name, needed, wanted_end, patience)
    }

    fn unseal(&self, bytes: Bytes, place: Place, patience: Patience) -> Result<Block> {
        let unsealed_bytes = Block::unsealed_bytes(&bytes);
        check_size(unsealed_bytes, patience == Patience::Hasty, MAX_HASTY_BYTES)?;
        check_size(unsealed_bytes, patience == Patience::Fetching, MAX_FETCHED_BYTES)?;
        Block::unseal(bytes, self.name.number, place.offset).ok_or_else(|| self.damage(place.offset))
    }

    fn damage(&self, offset: u32) -> StorageError {
        damaged(&self.directory.path(self.name), format!("the block at byte {offset} fails its checksum"))
    }
}

fn check_size(bytes: usize, is_limited: bool, most_bytes: usize) -> Result<()> {
    if is_limited && bytes > most_bytes { Err(Interrupt::TooLong.into()) } else { Ok(()) }
}

/// The entries of an index, from `first` on, whose blocks may have keys in `range`.
fn covering(index: &Block, first: usize, range: &KeyRange) -> Range<usize> {
    let position = |key| index.position(key).max(first);
    position(&range.start)..index.len().min(position(&range.end) + 1)
}

/// The bytes that a scan read last.
#[derive(Default)]
struct Window {
    offset: u64,
    bytes: Bytes,
    read_ahead_to: u64,
}

/// Each level has the entries that are still to be visited.
pub struct Cursor<'a> {
    reader: &'a Reader,
    range: KeyRange,
    direction: Direction,
    patience: Patience,
    pages: Range<usize>,
    page: (Cow<'a, Block>, Range<usize>),
    block: (Block, Range<usize>),
    window: Window,
}

fn step(indexes: &mut Range<usize>, direction: Direction) -> Option<usize> {
    if direction == Direction::Forward { indexes.next() } else { indexes.next_back() }
}

impl Cursor<'_> {
    fn next_entry(&mut self) -> Result<Option<Entry>> {
        loop {
            if let Some(index) = step(&mut self.block.1, self.direction) {
                return Ok(Some(self.block.0.entry(index)));
            } else if let Some(index) = step(&mut self.page.1, self.direction) {
                self.block = Default::default();
                let block = self.read(self.page.0.place(index))?;
                let rows = block.position(&self.range.start)..block.position(&self.range.end);
                self.block = (block, rows);
            } else if let Some(index) = step(&mut self.pages, self.direction) {
                let page = self.reader.page(index, false, self.patience)?;
                let blocks = covering(&page, 0, &self.range);
                self.page = (page, blocks);
            } else {
                return Ok(None);
            }
        }
    }

    fn read(&mut self, place: Place) -> Result<Block> {
        let (Self { reader, window, patience, .. }, Range { start, end }) = (&mut *self, place.range());
        if start < window.offset || end > window.offset + window.bytes.len() as u64 {
            let is_onward = start >= window.offset;
            let wanted_bytes =
                if is_onward { MAX_WINDOW_BYTES.min(2 * window.bytes.len() as u64) } else { 0 };
            // Freed first, because it may hold a large row.
            window.bytes = Bytes::new();
            // The hint itself can wait for the disk.
            if wanted_bytes == MAX_WINDOW_BYTES
                && patience.waits()
                && window.read_ahead_to < end + READ_AHEAD_BYTES
                && let Some(file) = reader.directory.open_files.get(reader.name)
            {
                let from = window.read_ahead_to.max(start);
                window.read_ahead_to = from + READ_AHEAD_BYTES;
                read_ahead(&file, from..window.read_ahead_to);
            }
            (window.offset, window.bytes) = (start, reader.read(place, wanted_bytes, *patience)?);
        }
        let block = window.bytes.slice((start - window.offset) as usize..(end - window.offset) as usize);
        reader.unseal(block, place, *patience)
    }
}

impl Iterator for Cursor<'_> {
    type Item = Result<Entry>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.next_entry().transpose()
    }
}
