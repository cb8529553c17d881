//! Entry ids, and ranges of them.

use std::ops::{Range, RangeInclusive};

use resp::Writer;
use smallvec::SmallVec;

use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, ensure};
use crate::tree::{Item, Pages, Reader, Tree, put_number};

const INVALID: Refusal = Refusal::new("ERR Invalid stream ID specified as stream command argument");
const MAX_TEXT_BYTES: usize = 127;

/// Milliseconds in the high half, and a sequence number in the low one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id(u128);

impl Id {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u128::MAX);
    pub const ALL: RangeInclusive<Self> = Self::ZERO..=Self::MAX;

    pub fn new(ms: u64, sequence: u64) -> Self {
        Self(u128::from(ms) << 64 | u128::from(sequence))
    }

    pub fn ms(self) -> u64 {
        (self.0 >> 64) as u64
    }

    pub fn next(self) -> Option<Self> {
        self.0.checked_add(1).map(Self)
    }

    /// All greater ids.
    pub fn after(self) -> RangeInclusive<Self> {
        self.next().map_or(Self::MAX..=Self::ZERO, |next| next..=Self::MAX)
    }

    /// `ms-sequence`, or `ms` for its first id.
    pub fn parse(text: &[u8]) -> Checked<Self> {
        Self::parse_with(text, 0)
    }

    /// The milliseconds of `ms-*`.
    pub fn parse_open(text: &[u8]) -> Option<u64> {
        parse_half(text.strip_suffix(b"-*").filter(|_| text.len() <= MAX_TEXT_BYTES)?).ok()
    }

    /// Also takes `-` and `+`.
    pub fn parse_bound(text: &[u8], missing_sequence: u64) -> Checked<Self> {
        match text {
            b"-" => Ok(Self::ZERO),
            b"+" => Ok(Self::MAX),
            _ => Self::parse_with(text, missing_sequence),
        }
    }

    /// A `(` before a bound excludes it.
    pub fn parse_start(text: &[u8]) -> Checked<Self> {
        let Some(excluded) = text.strip_prefix(b"(") else { return Self::parse_bound(text, 0) };
        Self::parse(excluded)?.next().ok_or(Refusal::new("ERR invalid start ID for the interval"))
    }

    pub fn parse_range(start: &[u8], end: &[u8]) -> Checked<RangeInclusive<Self>> {
        let start = Self::parse_start(start)?;
        let Some(excluded) = end.strip_prefix(b"(") else {
            return Ok(start..=Self::parse_bound(end, u64::MAX)?);
        };
        let end = Self::parse_with(excluded, u64::MAX)?.0.checked_sub(1);
        Ok(start..=Self(end.ok_or(Refusal::new("ERR invalid end ID for the interval"))?))
    }

    fn parse_with(text: &[u8], missing_sequence: u64) -> Checked<Self> {
        ensure(text.len() <= MAX_TEXT_BYTES, INVALID)?;
        Ok(match text.iter().position(|&byte| byte == b'-') {
            Some(dash) => Self::new(parse_half(&text[..dash])?, parse_half(&text[dash + 1..])?),
            None => Self::new(parse_half(text)?, missing_sequence),
        })
    }

    pub fn text(self) -> SmallVec<[u8; 48]> {
        let mut digits = itoa::Buffer::new();
        let mut text = SmallVec::from_slice(digits.format(self.ms()).as_bytes());
        text.push(b'-');
        text.extend_from_slice(digits.format(self.0 as u64).as_bytes());
        text
    }

    pub fn write(self, out: &mut Writer) {
        out.bulk(self.text());
    }

    /// Its key in a tree.
    pub fn key(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    pub fn of(item: &Item) -> Checked<Self> {
        Ok(Self(u128::from_be_bytes(item.key.start()?)))
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        put_number(out, self.ms());
        put_number(out, self.0 as u64);
    }

    pub fn decode(reader: &mut Reader) -> Checked<Self> {
        Ok(Self::new(reader.number()?, reader.number()?))
    }
}

fn parse_half(text: &[u8]) -> Checked<u64> {
    str::from_utf8(text.trim_ascii_start()).ok().and_then(|digits| digits.parse().ok()).ok_or(INVALID)
}

/// Where `ids` are in a tree whose keys are ids.
pub(super) fn ranks(
    db: &mut Database,
    pages: &Pages,
    tree: &Tree,
    ids: RangeInclusive<Id>,
) -> Outcome<Range<usize>> {
    if ids.is_empty() {
        return Ok(0..0);
    }
    let start = if *ids.start() == Id::ZERO { 0 } else { tree.rank(db, pages, &ids.start().key())? };
    let end = ids.end().next().map_or(Ok(tree.len()), |after| tree.rank(db, pages, &after.key()))?;
    Ok(start..end)
}

/// The first or last id in such a tree, unless it is empty.
pub(super) fn edge(db: &mut Database, pages: &Pages, tree: &Tree, edge: Edge) -> Outcome<Option<Id>> {
    let Some(last) = tree.len().checked_sub(1) else { return Ok(None) };
    Ok(Some(Id::of(&tree.at(db, pages, if edge == Edge::First { 0 } else { last })?)?))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edge {
    First,
    Last,
}
