//! The numbered member rows of one key, and a command's changes to them.

use std::cell::Cell;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Deref;

use bytes::Bytes;

use super::codec::{DAMAGED, Reader, put_number, take_number};
use super::page::{Field, MAX_INLINE_BYTES, Page};
use crate::database::{Database, Entry, Key};
use crate::failure::{Checked, Outcome, check_size, ensure};
use crate::rows::{Kind, RowKey};

/// A unit of work is about what visiting one item takes.
const WORK_PER_PAUSE: usize = 512;
const MAX_CHANGED_BYTES: usize = 512 << 20;

/// The bytes of a field. Sharing a page by reference count would cost more than the rest of a walk.
pub(crate) enum Text<'a> {
    Inline(&'a [u8]),
    Row(Bytes),
}

impl Deref for Text<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(bytes) => bytes,
            Self::Row(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Text<'_> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Text<'_>> for Bytes {
    fn from(text: Text) -> Self {
        match text {
            Text::Inline(bytes) => Self::copy_from_slice(bytes),
            Text::Row(bytes) => bytes,
        }
    }
}

/// The default is for a new collection, which replaces whatever its key holds.
#[derive(Default)]
pub(crate) struct Pages {
    pub expires_at_ms: Option<u64>,
    /// What the stored rows' keys start with. `None` for a new collection.
    prefix: Option<RowKey>,
    /// Rows are numbered from 1.
    last_row: u64,
    last_stored_row: u64,
    rows: u64,
    /// `None` deletes a row.
    changed: BTreeMap<u64, Option<Bytes>>,
    changed_bytes: usize,
    freed: Vec<u64>,
    work: Cell<usize>,
}

impl Pages {
    /// Also gives what was written by the `body` of [`Pages::save`]. `None` if the key does not exist.
    pub fn open(key: &Key, kind: Kind) -> Checked<Option<(Self, Reader)>> {
        let Some(entry) = key.of_kind(kind)? else { return Ok(None) };
        let mut body = Reader(entry.payload.clone());
        let (last_row, rows) = (body.number()?, body.number()?);
        ensure(rows <= last_row && last_row < 1 << 62, DAMAGED)?;
        let (prefix, expires_at_ms) = (Some(key.member_row(&[])), entry.expires_at_ms);
        let pages =
            Self { expires_at_ms, prefix, last_row, last_stored_row: last_row, rows, ..Self::default() };
        Ok(Some((pages, body)))
    }

    /// Writes the changed rows, and the key's own row with what `body` appends to it.
    pub fn save(
        mut self,
        db: &mut Database,
        mut key: Key,
        kind: Kind,
        body: impl FnOnce(&mut Vec<u8>),
    ) -> Outcome {
        self.write_changes(db, &mut key)?;
        let mut payload = Vec::with_capacity(128);
        put_number(&mut payload, if self.rows == 0 { 0 } else { self.last_row });
        put_number(&mut payload, self.rows);
        body(&mut payload);
        let (expires_at_ms, has_members) = (self.expires_at_ms, self.rows > 0);
        db.put_entry(key, &Entry { kind, expires_at_ms, has_members, payload: payload.into() });
        Ok(())
    }

    /// In place of [`Pages::save`] for a collection that is now empty. Returns whether the key existed.
    pub fn remove_key(mut self, db: &mut Database, mut key: Key) -> Outcome<bool> {
        if self.rows == 0 {
            self.write_changes(db, &mut key)?;
            key.forget_members();
        }
        Ok(db.remove(key))
    }

    pub fn row_count(&self) -> u64 {
        self.rows
    }

    pub fn read(&self, db: &mut Database, field: Field) -> Outcome<Bytes> {
        let Some(row) = field.row else { return Ok(field.head) };
        self.long_field(db, row, field.len)
    }

    /// A field without its first `skipped` bytes, which it must have.
    #[inline]
    pub fn view<'a>(
        &self,
        db: &mut Database,
        field: &'a Field<impl AsRef<[u8]>>,
        skipped: usize,
    ) -> Outcome<Text<'a>> {
        Ok(match field.row {
            None => Text::Inline(&field.head.as_ref()[skipped..]),
            Some(row) => Text::Row(self.long_field(db, row, field.len)?.split_off(skipped)),
        })
    }

    fn long_field(&self, db: &mut Database, row: u64, len: usize) -> Outcome<Bytes> {
        Ok(Some(self.row(db, row)?).filter(|bytes| bytes.len() == len).ok_or(DAMAGED)?)
    }

    /// Pauses now and then.
    #[inline]
    pub fn spend(&self, db: &mut Database, work: usize) -> storage::Result<()> {
        let total = self.work.get() + work;
        self.work.set(total % WORK_PER_PAUSE);
        if total >= WORK_PER_PAUSE { db.view.pause() } else { Ok(()) }
    }

    pub(super) fn row(&self, db: &mut Database, row: u64) -> Outcome<Bytes> {
        let bytes = match (self.changed.get(&row), &self.prefix) {
            (Some(changed), _) => changed.clone(),
            (None, Some(prefix)) => db.view.get(&row_key(prefix, row))?,
            (None, None) => None,
        };
        Ok(bytes.ok_or(DAMAGED)?)
    }

    /// Reads a long stored key only if its head can't tell.
    #[inline]
    pub(super) fn compare(&self, db: &mut Database, stored: Field<&[u8]>, key: &[u8]) -> Outcome<Ordering> {
        Ok(match stored.row {
            Some(row) if key.starts_with(stored.head) => self.row(db, row)?[..].cmp(key),
            _ => stored.head.cmp(key),
        })
    }

    /// The child at `index` of an inner page, and its row.
    pub(super) fn child(&self, db: &mut Database, parent: &Page, index: usize) -> Outcome<(u64, Page)> {
        let entry = parent.entry(index);
        let row = entry.value.row.ok_or(DAMAGED)?;
        let page = Page::parse(self.row(db, row)?, parent.height - 1)?;
        ensure(page.count as u64 == entry.number, DAMAGED)?;
        Ok((row, page))
    }

    /// Gives `bytes` a row if they are long.
    pub(super) fn field<'a>(&mut self, bytes: &'a [u8], head_bytes: usize) -> Checked<Field<&'a [u8]>> {
        if bytes.len() <= MAX_INLINE_BYTES {
            return Ok(Field::inline(bytes));
        }
        let row = Some(self.add(Bytes::copy_from_slice(bytes))?);
        Ok(Field { head: &bytes[..head_bytes], len: bytes.len(), row })
    }

    pub(super) fn add(&mut self, bytes: Bytes) -> Checked<u64> {
        let refusal = |mib| format!("ERR the result would exceed {mib} MiB");
        check_size(self.changed_bytes + bytes.len(), MAX_CHANGED_BYTES, refusal)?;
        let row = self.freed.pop().unwrap_or(self.last_row + 1);
        self.last_row = self.last_row.max(row);
        self.rows += 1;
        self.change(row, Some(bytes));
        Ok(row)
    }

    pub(super) fn free(&mut self, row: u64) {
        self.rows = self.rows.saturating_sub(1);
        self.freed.extend((row <= self.last_row).then_some(row));
        self.change(row, None);
    }

    pub(super) fn change(&mut self, row: u64, bytes: Option<Bytes>) {
        self.changed_bytes += bytes.as_ref().map_or(0, Bytes::len);
        self.changed_bytes -= self.changed.insert(row, bytes).flatten().map_or(0, |old| old.len());
    }

    fn write_changes(&mut self, db: &mut Database, key: &mut Key) -> Outcome {
        if self.prefix.is_none() {
            db.drop_members(key);
            key.forget_members();
        }
        if self.changed.is_empty() {
            return Ok(());
        }
        let prefix = key.member_row(&[]);
        for (row, bytes) in std::mem::take(&mut self.changed) {
            let row_key = Bytes::copy_from_slice(&row_key(&prefix, row));
            match bytes {
                Some(bytes) => db.view.put(row_key, bytes),
                None if row <= self.last_stored_row => db.view.delete(row_key),
                None => {}
            }
            self.spend(db, 4)?;
        }
        Ok(())
    }
}

/// The number's length comes first, so that rows sort in the order of their making.
fn row_key(prefix: &[u8], row: u64) -> RowKey {
    let zeros = row.leading_zeros() as usize / 8;
    let mut row_key = RowKey::from_slice(prefix);
    row_key.push(8 - zeros as u8);
    row_key.extend_from_slice(&row.to_be_bytes()[zeros..]);
    row_key
}

/// Every member row that a collection can have, unless there are more than `most`.
pub(crate) fn few_rows(key: &Key, most: usize) -> Option<Vec<RowKey>> {
    let last = take_number(&mut &key.entry()?.payload[..]).filter(|&last| last <= most as u64)?;
    let prefix = key.member_row(&[]);
    Some((1..=last).map(|row| row_key(&prefix, row)).collect())
}
