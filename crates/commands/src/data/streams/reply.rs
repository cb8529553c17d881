//! Entries in replies.

use std::ops::Range;

use bytes::Bytes;
use resp::{Protocol, Writer};
use storage::Direction;

use super::id::Id;
use super::stream::Stream;
use crate::database::Database;
use crate::failure::{Checked, Outcome, check_reply_size, ensure};
use crate::tree::{DAMAGED, Item, Pages, Reader, put_number};

/// A command that hands out entries stops once its reply is this large. The next one gets the rest.
pub(super) const HANDOUT_BYTES: usize = 64 << 20;

/// The elements of an array whose length is known only at its end.
pub(super) struct Elements {
    bytes: Vec<u8>,
    protocol: Protocol,
    pub count: usize,
}

impl Elements {
    pub fn new(protocol: Protocol) -> Self {
        Self { bytes: Vec::new(), protocol, count: 0 }
    }

    /// The caller writes one more element to it.
    pub fn push(&mut self) -> Writer<'_> {
        self.count += 1;
        Writer::new(&mut self.bytes, self.protocol)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn write(&self, out: &mut Writer) -> Checked {
        check_reply_size(self.bytes.len())?;
        out.array(self.count);
        out.raw(&self.bytes);
        Ok(())
    }
}

pub(super) fn encode_fields(words: &[&[u8]]) -> Vec<u8> {
    let mut fields = Vec::with_capacity(words.iter().map(|word| word.len() + 4).sum::<usize>() + 4);
    put_number(&mut fields, words.len() as u64);
    words.iter().for_each(|word| put_bytes(&mut fields, word));
    fields
}

/// Writes what [`Reader::bytes`] reads.
pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub(super) fn write_fields(db: &mut Database, pages: &Pages, fields: Bytes, out: &mut Writer) -> Outcome {
    let mut fields = Reader(fields);
    let words = fields.number()?;
    ensure(words > 0 && words.is_multiple_of(2), DAMAGED)?;
    out.array(words as usize);
    for _ in 0..words {
        out.bulk(fields.bytes()?);
        pages.spend(db, 1)?;
    }
    Ok(())
}

pub(super) fn write_entry(db: &mut Database, pages: &Pages, entry: Item, out: &mut Writer) -> Outcome {
    out.array(2);
    Id::of(&entry)?.write(out);
    let fields = pages.read(db, entry.value)?;
    write_fields(db, pages, fields, out)
}

/// Writes an array of the first `most` entries at `ranks`, as seen in that direction.
pub(super) fn write_entries(
    db: &mut Database,
    stream: &Stream,
    ranks: Range<usize>,
    direction: Direction,
    most: usize,
    out: &mut Writer,
) -> Outcome {
    let (start, count) = (out.position(), ranks.len().min(most));
    let mut cursor = stream.walk(ranks, direction);
    out.array(count);
    for _ in 0..count {
        let entry = cursor.next(db, &stream.pages)?.ok_or(DAMAGED)?;
        write_entry(db, &stream.pages, entry, out)?;
        check_reply_size(out.position() - start)?;
    }
    Ok(())
}
