//! How keys are laid out as rows. `docs/internals/row-format.md` has the format.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use ids::ProtocolVersion;
use ring::Point;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use smallvec::SmallVec;
use storage::StorageError;
use xxhash_rust::xxh3::xxh3_64;

use crate::Counts;

/// Class 0 holds a replica's own rows, which belong to no database.
const KEY_CLASS: u8 = 1;
/// For what does not fit a key's own row.
pub(crate) const MEMBER_CLASS: u8 = 2;

/// Class, database and position.
const PREFIX_BYTES: usize = 8;
/// A name this long or longer is cut to this length, digest included, so it never equals a short name.
const LONG_NAME_BYTES: usize = 256;
const DIGEST_BYTES: usize = 32;

const HAS_EXPIRY: u8 = 0x80;
const HAS_NAME: u8 = 0x40;
const HAS_MEMBERS: u8 = 0x20;
const KIND_MASK: u8 = 0x1f;
/// In place of a kind: a string as the protocol version for tests stores it, with one more byte before the payload.
const TEST_STRING: u8 = 0x1e;

/// A key's point, then 32 more bits of its hash. Rows sort by it, and a `SCAN` cursor is one.
pub type Position = u64;

pub const END_POSITION: Position = 1 << 48;

pub fn position_of(name: &[u8]) -> Position {
    first_position(ring::point_of(name)) | xxh3_64(name) >> 32
}

pub(crate) fn first_position(point: Point) -> Position {
    Position::from(point) << 32
}

pub(crate) fn point_at(position: Position) -> Point {
    (position >> 32) as Point
}

pub(crate) fn positions(points: RangeInclusive<Point>) -> Range<Position> {
    first_position(*points.start())..first_position(*points.end()) + (1 << 32)
}

/// Adding lets [`END_POSITION`] carry into the next database, which is the right exclusive bound.
fn prefix(class: u8, db: u8, position: Position) -> [u8; PREFIX_BYTES] {
    (u64::from_be_bytes([class, db, 0, 0, 0, 0, 0, 0]) + position).to_be_bytes()
}

/// Sorts after the keys at lower positions, and not after any other.
pub(crate) fn key_bound(db: u8, position: Position) -> [u8; PREFIX_BYTES] {
    prefix(KEY_CLASS, db, position)
}

pub(crate) fn position_in(row_key: &[u8]) -> Option<Position> {
    Some(u64::from_be_bytes(*row_key.first_chunk()?) % END_POSITION)
}

/// The ranges, in rising order, that hold all of a database's rows at some points.
pub fn ranges(db: u8, points: RangeInclusive<Point>) -> impl Iterator<Item = Range<Bytes>> {
    let Range { start, end } = positions(points);
    let bound = move |class, position| Bytes::copy_from_slice(&prefix(class, db, position));
    [KEY_CLASS, MEMBER_CLASS].into_iter().map(move |class| bound(class, start)..bound(class, end))
}

/// The database and point of a row. `None` for a replica's own rows.
pub fn place(row_key: &[u8]) -> Option<(u8, Point)> {
    match *row_key {
        [KEY_CLASS | MEMBER_CLASS, db, high, low, ..] => Some((db, Point::from_be_bytes([high, low]))),
        _ => None,
    }
}

/// A replica's own rows count as being at point 0.
pub fn point_of_row(key: &[u8]) -> Point {
    place(key).map_or(0, |(_, point)| point)
}

/// The key that a row would have in another database.
pub(crate) fn in_database(db: u8, row_key: &[u8]) -> Bytes {
    [&row_key[..1], &[db], &row_key[2..]].concat().into()
}

/// What a row adds to the counts of its database.
pub fn counts(row_key: &[u8], value: &[u8]) -> Counts {
    match (row_key, value) {
        ([KEY_CLASS, ..], [tag, ..]) => Counts { keys: 1, expiring: (tag & HAS_EXPIRY != 0).into() },
        _ => Counts::default(),
    }
}

/// The cluster version from which a row may be stored.
pub fn since(row_key: &[u8], value: &[u8]) -> ProtocolVersion {
    match (row_key, value) {
        ([KEY_CLASS, ..], [tag, ..]) if tag & KIND_MASK == TEST_STRING => ProtocolVersion::TEST,
        _ => ProtocolVersion::BASE,
    }
}

/// Where the members of the key with this row lie, if it may have any.
pub fn members(row_key: &[u8], value: &[u8]) -> Option<Range<Bytes>> {
    matches!((row_key, value), ([KEY_CLASS, ..], [tag, ..]) if tag & HAS_MEMBERS != 0)
        .then(|| member_range(row_key))
}

/// Whether this is a key's own row, whose value would also be a whole one under any other such row key.
pub fn is_self_contained(row_key: &[u8], value: &[u8]) -> bool {
    is_short_key(row_key) && matches!(value, [tag, ..] if tag & (HAS_MEMBERS | HAS_NAME) == 0)
}

/// Whether this is a key's own row, and holds all of its name.
pub fn is_short_key(row_key: &[u8]) -> bool {
    row_key.first() == Some(&KEY_CLASS) && row_key.len() < PREFIX_BYTES + LONG_NAME_BYTES
}

/// When a key expires. `None` also for any row but a key's own.
pub fn expiry(row_key: &[u8], value: &[u8]) -> Option<u64> {
    match (row_key, value) {
        ([KEY_CLASS, ..], [tag, rest @ ..]) if tag & HAS_EXPIRY != 0 => {
            rest.first_chunk().copied().map(u64::from_be_bytes)
        }
        _ => None,
    }
}

/// The range of the own rows of all keys in a database.
pub fn key_rows(db: u8) -> Range<Bytes> {
    let bound = |position| Bytes::copy_from_slice(&key_bound(db, position));
    bound(0)..bound(END_POSITION)
}

/// A key's database and position. Keys that share one are rare, and are taken for each other where that
/// is safe: in locks, watches and wake-ups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KeyId(u64);

pub fn key_id(db: u8, name: &[u8]) -> KeyId {
    KeyId(u64::from(db) * END_POSITION + position_of(name))
}

pub fn key_row(db: u8, name: &[u8]) -> RowKey {
    row_key(db, position_of(name), name)
}

impl KeyId {
    /// `None` unless this is a key's own row.
    pub fn of_row(row_key: &[u8]) -> Option<Self> {
        Self::in_class(KEY_CLASS, row_key)
    }

    pub fn of_member_row(row_key: &[u8]) -> Option<Self> {
        Self::in_class(MEMBER_CLASS, row_key)
    }

    /// The key that a row belongs to, as its own or as a member.
    pub fn of_any_row(row_key: &[u8]) -> Option<Self> {
        Self::of_row(row_key).or_else(|| Self::of_member_row(row_key))
    }

    /// Whether it stands for a script or for the functions.
    pub fn is_code(self) -> bool {
        self.db() > crate::blocks::DATABASE
    }

    pub fn db(self) -> u8 {
        (self.0 / END_POSITION) as u8
    }

    pub fn point(self) -> Point {
        point_at(self.0 % END_POSITION)
    }

    pub fn key_rows(self) -> Range<Bytes> {
        self.rows(KEY_CLASS)
    }

    pub fn member_rows(self) -> Range<Bytes> {
        self.rows(MEMBER_CLASS)
    }

    fn in_class(class: u8, row_key: &[u8]) -> Option<Self> {
        let prefix: &[u8; PREFIX_BYTES] = row_key.first_chunk()?;
        (prefix[0] == class).then(|| Self(u64::from_be_bytes(*prefix) << 8 >> 8))
    }

    fn rows(self, class: u8) -> Range<Bytes> {
        let bound = |id| Bytes::copy_from_slice(&prefix(class, 0, id));
        bound(self.0)..bound(self.0 + 1)
    }
}

pub type RowKey = SmallVec<[u8; 64]>;

pub(crate) fn row_key(db: u8, position: Position, name: &[u8]) -> RowKey {
    let mut row_key = RowKey::from_slice(&key_bound(db, position));
    if name.len() < LONG_NAME_BYTES {
        row_key.extend_from_slice(name);
    } else {
        row_key.extend_from_slice(&name[..LONG_NAME_BYTES - DIGEST_BYTES]);
        row_key.extend_from_slice(&Sha256::digest(name));
    }
    row_key
}

/// What the member rows of a key start with. The name's length keeps one key's rows apart from another's.
pub(crate) fn member_prefix(row_key: &[u8]) -> RowKey {
    let (prefix, name) = row_key.split_at(PREFIX_BYTES);
    let mut member = RowKey::from_slice(prefix);
    member[0] = MEMBER_CLASS;
    member.extend_from_slice(&(name.len() as u16).to_be_bytes());
    member.extend_from_slice(name);
    member
}

/// The range of all member rows of a key. No member's suffix starts with 0xff.
pub(crate) fn member_range(row_key: &[u8]) -> Range<Bytes> {
    let prefix = member_prefix(row_key);
    Bytes::copy_from_slice(&prefix)..[&prefix[..], &[0xff]].concat().into()
}

/// A key's type. It may be one that only a newer build knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Kind(u8);

impl Kind {
    pub const STRING: Self = Self(0);
    pub const LIST: Self = Self(1);
    pub const SET: Self = Self(2);
    pub const SORTED_SET: Self = Self(3);
    pub const HASH: Self = Self(4);
    pub const STREAM: Self = Self(5);
    const NAMES: [&str; 6] = ["string", "list", "set", "zset", "hash", "stream"];

    pub fn named(name: &[u8]) -> Option<Self> {
        (0..)
            .zip(Self::NAMES)
            .find(|(_, known)| name.eq_ignore_ascii_case(known.as_bytes()))
            .map(|(tag, _)| Self(tag))
    }

    pub fn name(self) -> &'static str {
        Self::NAMES.get(usize::from(self.0)).unwrap_or(&"unknown")
    }
}

/// A key's row, taken apart.
#[derive(Debug)]
pub(crate) struct Record<'a> {
    pub name: &'a [u8],
    pub kind: Kind,
    pub expires_at_ms: Option<u64>,
    pub has_members: bool,
    pub payload: &'a [u8],
}

impl<'a> Record<'a> {
    /// In the newest format that `cluster_version` allows.
    pub fn encode_value(&self, cluster_version: ProtocolVersion) -> Bytes {
        let (kind, padding): (u8, &[u8]) = match self.kind {
            Kind::STRING if cluster_version >= ProtocolVersion::TEST => (TEST_STRING, &[0]),
            Kind(kind) => (kind, &[]),
        };
        let expiry = self.expires_at_ms.map(u64::to_be_bytes);
        let is_long = self.name.len() >= LONG_NAME_BYTES;
        let bit = |is_set: bool, bit: u8| u8::from(is_set) * bit;
        let tag = kind
            | bit(expiry.is_some(), HAS_EXPIRY)
            | bit(is_long, HAS_NAME)
            | bit(self.has_members, HAS_MEMBERS);
        let name_length = (self.name.len() as u32).to_be_bytes();
        let [name_length, name]: [&[u8]; 2] = if is_long { [&name_length, self.name] } else { [&[], &[]] };
        [&[tag], expiry.as_slice().as_flattened(), name_length, name, padding, self.payload].concat().into()
    }

    pub fn decode(row_key: &'a [u8], value: &'a [u8]) -> storage::Result<Self> {
        Self::try_decode(row_key, value)
            .ok_or_else(|| StorageError::Malformed { row: format!("row {}", row_key.escape_ascii()) })
    }

    fn try_decode(row_key: &'a [u8], mut value: &'a [u8]) -> Option<Self> {
        let tag = *value.split_off_first()?;
        let mut name = row_key.get(PREFIX_BYTES..)?;
        let mut expires_at_ms = None;
        if tag & HAS_EXPIRY != 0 {
            expires_at_ms = Some(u64::from_be_bytes(value.split_off(..8)?.try_into().ok()?));
        }
        if tag & HAS_NAME != 0 {
            let length = u32::from_be_bytes(value.split_off(..4)?.try_into().ok()?);
            name = value.split_off(..length as usize)?;
        }
        let has_members = tag & HAS_MEMBERS != 0;
        let kind = match tag & KIND_MASK {
            TEST_STRING => value.split_off_first().and(Some(Kind::STRING))?,
            kind => Kind(kind),
        };
        Some(Self { name, kind, expires_at_ms, has_members, payload: value })
    }

    pub fn is_expired(&self, now_ms: u64) -> bool {
        self.expires_at_ms.is_some_and(|at_ms| at_ms <= now_ms)
    }
}
