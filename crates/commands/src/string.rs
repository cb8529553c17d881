//! A string's bytes, wherever they are kept.
//!
//! A string that is written whole is the payload of its key's row. A large one is a member row instead, so that
//! commands on its type, length or expiry don't touch its bytes. Once a command changes part of a long string,
//! it is kept as chunks in member rows, so that later changes cost what they touch. Zeros at the end of a
//! chunk are left out, and so are chunks of nothing else.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use storage::{Direction, Result};

use crate::database::{Database, Entry, Key};
use crate::failure::{Checked, Outcome, check_reply_size};
use crate::rows::{Kind, RowKey};
use crate::string_layout::Layout;
use crate::tree::DAMAGED;

pub(crate) const CHUNK_BYTES: usize = 1 << 10;
/// An edited string stays in its key's row up to this length.
const ONE_ROW_BYTES: usize = 4 << 10;
/// Up to this many chunks are looked up one by one, because a scan costs more to start.
const MOST_LOOKUPS: usize = 16;
/// How much to work through between two pauses.
pub(crate) const SLICE_BYTES: usize = 64 << 10;
/// Reading or writing more than this as chunks is too much for one turn of the event loop.
const LONG_WORK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) enum StoredString<'a> {
    Whole(&'a [u8]),
    Separate { key: &'a Key<'a>, length: usize, preview: &'a [u8] },
    Chunked { key: &'a Key<'a>, length: usize },
}

enum Source<'a> {
    Memory(&'a [u8]),
    Chunks(&'a Key<'a>),
}

impl Key<'_> {
    pub fn string(&self) -> Checked<Option<StoredString<'_>>> {
        Ok(self.of_kind(Kind::STRING)?.map(|entry| match Layout::of(entry.has_members, &entry.payload) {
            Some(Layout::Inline(bytes)) => StoredString::Whole(bytes),
            Some(Layout::Separate { length, preview }) => {
                StoredString::Separate { key: self, length, preview }
            }
            Some(Layout::Chunked { length }) => StoredString::Chunked { key: self, length },
            None => StoredString::Chunked { key: self, length: 0 },
        }))
    }

    pub fn string_or_empty(&self) -> Checked<StoredString<'_>> {
        Ok(self.string()?.unwrap_or(StoredString::Whole(&[])))
    }

    /// Every member row that a string can have, unless there are more than `most`.
    pub fn few_string_rows(&self, most: usize) -> Option<Vec<RowKey>> {
        let Layout::Chunked { length } = Layout::of(true, &self.entry()?.payload)? else {
            return Some(vec![self.member_row(&[])]);
        };
        let chunks = length.div_ceil(CHUNK_BYTES);
        (chunks <= most).then(|| (0..chunks).map(|index| self.chunk_row(index)).collect())
    }

    /// A row is read whole, so it is kept for the command's further reads.
    fn separate_bytes(&self, db: &mut Database, length: usize) -> Outcome<&Bytes> {
        if let Some(bytes) = self.fetched_value.get() {
            return Ok(bytes);
        }
        let bytes =
            db.view.get(&self.member_row(&[]))?.filter(|bytes| bytes.len() == length).ok_or(DAMAGED)?;
        Ok(self.fetched_value.get_or_init(|| bytes))
    }

    fn is_chunked(&self) -> bool {
        matches!(self.string(), Ok(Some(StoredString::Chunked { .. })))
    }

    fn chunk_row(&self, index: usize) -> RowKey {
        self.member_row(&(index as u32).to_be_bytes())
    }
}

/// A bounded command reads a long range before it writes anything, because that may interrupt it.
impl<'a> StoredString<'a> {
    pub fn len(self) -> usize {
        match self {
            Self::Whole(bytes) => bytes.len(),
            Self::Separate { length, .. } | Self::Chunked { length, .. } => length,
        }
    }

    pub fn bytes(self, db: &mut Database) -> Outcome<Cow<'a, [u8]>> {
        check_reply_size(self.len())?;
        self.read(db, 0..self.len())
    }

    pub fn equals(self, db: &mut Database, other: &[u8]) -> Outcome<bool> {
        Ok(self.len() == other.len() && self.read(db, 0..other.len())? == other)
    }

    /// The part of `range` that lies within the string.
    pub fn read(self, db: &mut Database, range: Range<usize>) -> Outcome<Cow<'a, [u8]>> {
        let range = self.clip(range);
        if let Source::Memory(bytes) = self.source(db, range.end)? {
            return Ok(bytes[range].into());
        }
        expect_work(db, range.len())?;
        // Zeros are no rows, but cost as much to copy.
        (0..range.len() / SLICE_BYTES).try_for_each(|_| db.view.pause())?;
        let mut bytes = vec![0; range.len()];
        self.copy_over_zeros(db, range.start, &mut bytes)?;
        Ok(bytes.into())
    }

    /// Fills `buffer` from `start` on, with zeros past the string's end.
    pub fn read_into(self, db: &mut Database, start: usize, buffer: &mut [u8]) -> Outcome {
        buffer.fill(0);
        self.copy_over_zeros(db, start, buffer)
    }

    /// Gives `visit` pieces of `range` with their offsets, in order, while it returns true. Gaps are zeros.
    pub fn visit(
        self,
        db: &mut Database,
        range: Range<usize>,
        mut visit: impl FnMut(usize, &[u8]) -> bool,
    ) -> Outcome {
        let range = self.clip(range);
        match self.source(db, range.end)? {
            Source::Chunks(key) => visit_chunks(db, key, range, visit)?,
            Source::Memory(bytes) => {
                for (offset, slice) in
                    range.clone().step_by(SLICE_BYTES).zip(bytes[range].chunks(SLICE_BYTES))
                {
                    if !visit(offset, slice) {
                        break;
                    }
                    pause_after(db, slice)?;
                }
            }
        }
        Ok(())
    }

    /// Where the bytes before `end` are to be had.
    fn source(self, db: &mut Database, end: usize) -> Outcome<Source<'a>> {
        Ok(match self {
            Self::Whole(bytes) => Source::Memory(bytes),
            Self::Separate { preview, .. } if end <= preview.len() => Source::Memory(preview),
            Self::Separate { key, length, .. } => Source::Memory(key.separate_bytes(db, length)?),
            Self::Chunked { key, .. } => Source::Chunks(key),
        })
    }

    fn copy_over_zeros(self, db: &mut Database, start: usize, buffer: &mut [u8]) -> Outcome {
        self.visit(db, start..start + buffer.len(), |offset, piece| {
            buffer[offset - start..][..piece.len()].copy_from_slice(piece);
            true
        })
    }

    fn clip(self, range: Range<usize>) -> Range<usize> {
        let end = range.end.min(self.len());
        range.start.min(end)..end
    }
}

fn visit_chunks(
    db: &mut Database,
    key: &Key,
    range: Range<usize>,
    mut visit: impl FnMut(usize, &[u8]) -> bool,
) -> Result<()> {
    let indexes = chunks_of(&range);
    let mut visit_chunk = |index: usize, chunk: &[u8]| {
        let within = part_in_chunk(&range, index);
        let piece = chunk.get(within.start..within.end.min(chunk.len())).unwrap_or_default();
        piece.is_empty() || visit(index * CHUNK_BYTES + within.start, piece)
    };
    if indexes.len() > MOST_LOOKUPS {
        let (start, end) = (key.chunk_row(indexes.start), key.chunk_row(indexes.end));
        return db.view.scan(&start[..]..&end[..], Direction::Forward, &mut |row_key, chunk| {
            let index = row_key.last_chunk().filter(|_| row_key.len() == start.len());
            index.is_none_or(|&index| visit_chunk(u32::from_be_bytes(index) as usize, chunk))
        });
    }
    for index in indexes {
        if db.view.get(&key.chunk_row(index))?.is_some_and(|chunk| !visit_chunk(index, &chunk)) {
            break;
        }
    }
    Ok(())
}

fn chunks_of(range: &Range<usize>) -> Range<usize> {
    if range.is_empty() { 0..0 } else { range.start / CHUNK_BYTES..range.end.div_ceil(CHUNK_BYTES) }
}

/// In offsets from the chunk's start.
fn part_in_chunk(range: &Range<usize>, index: usize) -> Range<usize> {
    let offset = index * CHUNK_BYTES;
    range.start.saturating_sub(offset)..(range.end - offset).min(CHUNK_BYTES)
}

fn expect_work(db: &mut Database, bytes: usize) -> Result<()> {
    if bytes > LONG_WORK_BYTES { db.view.expect_long_work() } else { Ok(()) }
}

fn pause_after(db: &mut Database, slice: &[u8]) -> Result<()> {
    if slice.len() == SLICE_BYTES { db.view.pause() } else { Ok(()) }
}

/// Changes parts of a string, and keeps its expiry. Chunks are written at once, so it must be saved.
pub(crate) struct StringEditor<'a> {
    key: Key<'a>,
    length: usize,
    /// `None` if the string is chunked.
    whole: Option<Vec<u8>>,
    /// No chunk exists from this index on.
    stored_chunks: usize,
}

impl<'a> StringEditor<'a> {
    /// Pads the string with zeros to `least_length`, which must cover all later writes.
    ///
    /// The caller has checked the key's type, and has written nothing if it is a bounded command.
    pub fn open(db: &mut Database, key: Key<'a>, least_length: usize) -> Outcome<Self> {
        let old_length = key.string_or_empty().map_or(0, StoredString::len);
        if !key.is_chunked() {
            expect_work(db, old_length)?;
        }
        let unchunked = match key.string_or_empty()? {
            StoredString::Whole(_) => {
                Some(key.entry().map(|entry| entry.payload.clone()).unwrap_or_default())
            }
            StoredString::Separate { length, .. } => Some(key.separate_bytes(db, length)?.clone()),
            StoredString::Chunked { .. } => None,
        };
        let mut editor = Self { key, length: old_length.max(least_length), whole: None, stored_chunks: 0 };
        match unchunked {
            None => editor.stored_chunks = old_length.div_ceil(CHUNK_BYTES),
            Some(old) if editor.length <= ONE_ROW_BYTES => {
                let mut whole = vec![0; editor.length];
                whole[..old.len()].copy_from_slice(&old);
                editor.whole = Some(whole);
            }
            Some(old) => editor.write(db, 0, &old)?,
        }
        Ok(editor)
    }

    /// Writes one part, and returns the string's length.
    pub fn patch(db: &mut Database, key: Key<'a>, start: usize, bytes: &[u8]) -> Outcome<usize> {
        expect_work(db, bytes.len())?;
        let mut editor = Self::open(db, key, start + bytes.len())?;
        editor.write(db, start, bytes)?;
        Ok(editor.save(db))
    }

    pub fn string(&self) -> StoredString<'_> {
        match &self.whole {
            Some(whole) => StoredString::Whole(whole),
            None => StoredString::Chunked { key: &self.key, length: self.length },
        }
    }

    /// Whether opening it turned it into chunks, so that it must be saved even if nothing is written.
    pub fn has_changed_layout(&self) -> bool {
        self.whole.is_none() && !self.key.is_chunked()
    }

    pub fn write(&mut self, db: &mut Database, start: usize, mut bytes: &[u8]) -> Outcome {
        let range = start..start + bytes.len();
        if let Some(whole) = &mut self.whole {
            whole[range].copy_from_slice(bytes);
            return Ok(());
        }
        for (done, index) in (1..).zip(chunks_of(&range)) {
            let within = part_in_chunk(&range, index);
            let piece;
            (piece, bytes) = bytes.split_at(within.len());
            self.write_chunk(db, index, within, piece)?;
            if done % (SLICE_BYTES / CHUNK_BYTES) == 0 {
                db.view.pause()?;
            }
        }
        Ok(())
    }

    /// Returns the string's length.
    pub fn save(self, db: &mut Database) -> usize {
        if let Some(whole) = &self.whole {
            db.update_string(self.key, whole);
        } else {
            if !self.key.is_chunked() {
                db.drop_members(&self.key);
            }
            let payload = Bytes::copy_from_slice(&(self.length as u32).to_be_bytes());
            let expires_at_ms = self.key.expires_at_ms();
            db.put_entry(self.key, &Entry { kind: Kind::STRING, expires_at_ms, has_members: true, payload });
        }
        self.length
    }

    fn write_chunk(
        &mut self,
        db: &mut Database,
        index: usize,
        within: Range<usize>,
        piece: &[u8],
    ) -> Outcome {
        let (row_key, may_exist) = (self.key.chunk_row(index), index < self.stored_chunks);
        let mut chunk = [0; CHUNK_BYTES];
        if may_exist && piece.len() < CHUNK_BYTES {
            self.string().copy_over_zeros(db, index * CHUNK_BYTES, &mut chunk)?;
        }
        chunk[within].copy_from_slice(piece);
        match chunk.iter().rposition(|&byte| byte != 0) {
            Some(last) => {
                db.view.put(Bytes::copy_from_slice(&row_key), Bytes::copy_from_slice(&chunk[..=last]))
            }
            None if may_exist => db.view.delete(Bytes::copy_from_slice(&row_key)),
            None => {}
        }
        self.stored_chunks = self.stored_chunks.max(index + 1);
        Ok(())
    }
}
