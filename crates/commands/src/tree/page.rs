//! A page is a run of encoded entries. Those of a leaf are items. In an inner page an entry's key is a
//! separator, its value points to a child, and its number counts the items there.

use std::ops::Range;

use bytes::Bytes;
use smallvec::SmallVec;

use super::MAX_ITEMS;
use super::codec::{DAMAGED, put_number, take_number};
use crate::failure::Checked;

/// A longer key or value has a row of its own.
pub(super) const MAX_INLINE_BYTES: usize = 512;
/// How much of a long key stays in its page, and the most that a separator holds.
pub(super) const HEAD_BYTES: usize = 64;

/// Room for a few entries.
pub(super) type Encoded = SmallVec<[u8; 512]>;

/// A key or a value. [`super::Pages::read`] gives its bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Field<B = Bytes> {
    /// All of it, unless it has a row. Then it is the start of a key, or nothing of a value.
    pub(super) head: B,
    pub(super) len: usize,
    pub(super) row: Option<u64>,
}

impl<B: AsRef<[u8]>> Field<B> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// `None` if it is long.
    pub fn inline_bytes(&self) -> Option<&[u8]> {
        self.row.is_none().then_some(self.head.as_ref())
    }

    /// The first bytes of a key, which take no read. `N` is at most 64.
    pub fn start<const N: usize>(&self) -> Checked<[u8; N]> {
        self.head.as_ref().first_chunk().copied().ok_or(DAMAGED)
    }
}

impl<'a> Field<&'a [u8]> {
    pub(super) fn inline(bytes: &'a [u8]) -> Self {
        Self { head: bytes, len: bytes.len(), row: None }
    }

    #[inline(always)]
    fn take(input: &mut &'a [u8], long_head_bytes: usize) -> Option<Self> {
        let tagged = take_number(input)?;
        let len = (tagged >> 1) as usize;
        if tagged & 1 == 0 {
            return input.split_off(..len).map(Self::inline);
        }
        let row = Some(take_number(input)?);
        (len <= 2 * crate::MAX_REPLY_BYTES).then_some(Self {
            head: input.split_off(..long_head_bytes)?,
            len,
            row,
        })
    }

    fn encode(&self, out: &mut Encoded) {
        put_number(out, (self.len as u64) << 1 | u64::from(self.row.is_some()));
        if let Some(row) = self.row {
            put_number(out, row);
        }
        out.extend_from_slice(self.head);
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Item<B = Bytes> {
    pub key: Field<B>,
    pub value: Field<B>,
    pub number: u64,
}

pub(super) type Entry<'a> = Item<&'a [u8]>;

impl<'a> Entry<'a> {
    pub(super) fn child(separator: &'a [u8], row: u64, count: usize) -> Self {
        let value = Field { head: &[][..], len: 0, row: Some(row) };
        Self { key: Field::inline(separator), value, number: count as u64 }
    }

    #[inline(always)]
    pub(super) fn take(input: &mut &'a [u8]) -> Option<Self> {
        let (key, value) = (Field::take(input, HEAD_BYTES)?, Field::take(input, 0)?);
        Some(Self { key, value, number: take_number(input)? })
    }

    pub(super) fn encode(&self, out: &mut Encoded) {
        self.key.encode(out);
        self.value.encode(out);
        put_number(out, self.number);
    }

    pub(super) fn encoded(&self) -> Encoded {
        let mut out = Encoded::new();
        self.encode(&mut out);
        out
    }
}

pub(super) fn splice(page: &[u8], replaced: Range<usize>, replacement: &[u8]) -> Bytes {
    [&page[..replaced.start], replacement, &page[replaced.end..]].concat().into()
}

/// A page whose entries are known to be whole.
pub(super) struct Page {
    pub bytes: Bytes,
    pub height: usize,
    /// The items in it or under it.
    pub count: usize,
    starts: SmallVec<[u16; 96]>,
}

impl Page {
    pub fn parse(bytes: Bytes, height: usize) -> Checked<Self> {
        let (mut starts, mut count, mut rest) = (SmallVec::new(), 0, &bytes[..]);
        while !rest.is_empty() {
            starts.push(u16::try_from(bytes.len() - rest.len()).map_err(|_| DAMAGED)?);
            count += match Entry::take(&mut rest) {
                Some(_) if height == 0 => 1,
                Some(child) if (1..=MAX_ITEMS as u64).contains(&child.number) => child.number as usize,
                _ => return Err(DAMAGED),
            };
        }
        Ok(Self { bytes, height, count, starts })
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    /// Where the entry at `index` starts, or else the page's end.
    #[inline]
    pub fn offset(&self, index: usize) -> usize {
        self.starts.get(index).map_or(self.bytes.len(), |&start| start.into())
    }

    /// Past the end it is an empty one.
    #[inline]
    pub fn entry(&self, index: usize) -> Entry<'_> {
        Entry::take(&mut &self.bytes[self.offset(index)..]).unwrap_or_default()
    }

    pub fn item(&self, index: usize) -> Item {
        let Entry { key, value, number } = self.entry(index);
        let own = |Field { head, len, row }| Field { head: self.bytes.slice_ref(head), len, row };
        Item { key: own(key), value: own(value), number }
    }

    pub fn count_of(&self, entries: Range<usize>) -> usize {
        if self.height == 0 { entries.len() } else { entries.map(|at| self.entry(at).number as usize).sum() }
    }

    pub fn splice(&self, entries: Range<usize>, replacement: &[u8]) -> Bytes {
        splice(&self.bytes, self.offset(entries.start)..self.offset(entries.end), replacement)
    }

    /// The shortest key that parts the entry at `index` from the one before, cut to [`HEAD_BYTES`].
    pub fn separator(&self, index: usize) -> &[u8] {
        let (left, right) = (self.entry(index - 1).key.head, self.entry(index).key.head);
        if self.height > 0 {
            return right;
        }
        let shared = left.iter().zip(right).take_while(|(left, right)| left == right).count();
        &right[..(shared + 1).min(right.len()).min(HEAD_BYTES)]
    }
}
