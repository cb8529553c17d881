//! A stream in its key's rows: a tree of entries by id, and a tree of groups by name.

use std::ops::{Range, RangeInclusive};

use storage::Direction;

use super::group::Group;
use super::id::{self, Edge, Id};
use crate::database::{Database, Key};
use crate::failure::{Checked, Outcome};
use crate::rows::Kind;
use crate::tree::{Cursor, Item, Pages, Reader, Tree, put_number};

/// Approximate trimming removes whole blocks of this many entries, as Redis does with its nodes.
pub(super) const BLOCK_ENTRIES: usize = 100;

/// What a stream remembers of entries that may be gone.
#[derive(Clone, Copy, Default)]
pub(super) struct History {
    pub last_id: Id,
    /// Only `XDEL` moves it. Trimming does not.
    pub max_deleted_id: Id,
    pub entries_added: i64,
    /// How many entries the first block has lost.
    pub trimmed_from_block: usize,
}

impl History {
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.last_id.encode(out);
        self.max_deleted_id.encode(out);
        put_number(out, self.entries_added as u64);
        put_number(out, self.trimmed_from_block as u64);
    }

    pub fn decode(reader: &mut Reader) -> Checked<Self> {
        Ok(Self {
            last_id: Id::decode(reader)?,
            max_deleted_id: Id::decode(reader)?,
            entries_added: decode_count(reader)?,
            trimmed_from_block: reader.number()? as usize % BLOCK_ENTRIES,
        })
    }
}

/// Never negative, so that differences cannot overflow.
pub(super) fn decode_count(reader: &mut Reader) -> Checked<i64> {
    Ok(reader.number()?.try_into().unwrap_or(i64::MAX))
}

/// A missing key reads as the default, which is empty.
#[derive(Default)]
pub(super) struct Stream {
    pub pages: Pages,
    pub history: History,
    /// An item's value is the number of its fields and values, then each with its length.
    entries: Tree,
    groups: Tree,
}

impl Stream {
    pub fn find<'a>(db: &mut Database, name: &'a [u8]) -> Outcome<(Key<'a>, Self)> {
        let key = db.find(name)?;
        let stream = Self::of(&key)?;
        Ok((key, stream))
    }

    pub fn of(key: &Key) -> Checked<Self> {
        let Some((pages, mut body)) = Pages::open(key, Kind::STREAM)? else { return Ok(Self::default()) };
        let history = History::decode(&mut body)?;
        Ok(Self { pages, history, entries: Tree::decode(&mut body)?, groups: Tree::decode(&mut body)? })
    }

    pub fn save(self, db: &mut Database, key: Key) -> Outcome {
        self.pages.save(db, key, Kind::STREAM, |body| {
            self.history.encode(body);
            self.entries.encode(body);
            self.groups.encode(body);
        })
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn edge_id(&self, db: &mut Database, edge: Edge) -> Outcome<Option<Id>> {
        id::edge(db, &self.pages, &self.entries, edge)
    }

    pub fn entry(&self, db: &mut Database, id: Id) -> Outcome<Option<Item>> {
        self.entries.get(db, &self.pages, &id.key())
    }

    pub fn ranks(&self, db: &mut Database, ids: RangeInclusive<Id>) -> Outcome<Range<usize>> {
        id::ranks(db, &self.pages, &self.entries, ids)
    }

    pub fn walk(&self, ranks: Range<usize>, direction: Direction) -> Cursor {
        self.entries.walk(ranks, direction)
    }

    /// `id` must be greater than the last id.
    pub fn append(&mut self, db: &mut Database, id: Id, fields: &[u8]) -> Outcome {
        if self.entries.is_empty() {
            self.history.trimmed_from_block = 0;
        }
        self.history.last_id = id;
        self.history.entries_added = self.history.entries_added.saturating_add(1);
        let end = self.entries.place_at(db, &self.pages, self.len())?;
        self.entries.put(db, &mut self.pages, end, &id.key(), fields, 0)
    }

    /// Returns whether the entry existed.
    pub fn delete(&mut self, db: &mut Database, id: Id) -> Outcome<bool> {
        let existed = self.entries.remove(db, &mut self.pages, &id.key())?;
        if existed {
            self.history.max_deleted_id = self.history.max_deleted_id.max(id);
        }
        Ok(existed)
    }

    pub fn remove_oldest(&mut self, db: &mut Database, count: usize) -> Outcome {
        self.history.trimmed_from_block = (self.history.trimmed_from_block + count) % BLOCK_ENTRIES;
        self.entries.remove_ranks(db, &mut self.pages, 0..count)
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub fn group(&self, db: &mut Database, name: &[u8]) -> Outcome<Option<Group>> {
        let Some(item) = self.groups.get(db, &self.pages, name)? else { return Ok(None) };
        Ok(Some(Group::decode(self.pages.read(db, item.value)?)?))
    }

    /// In the order of their names.
    pub fn each_group(
        &self,
        db: &mut Database,
        mut visit: impl FnMut(&mut Database, &[u8], Group) -> Outcome,
    ) -> Outcome {
        let mut cursor = self.groups.walk(0..usize::MAX, Direction::Forward);
        while let Some(item) = cursor.next(db, &self.pages)? {
            let (name, value) = (self.pages.read(db, item.key)?, self.pages.read(db, item.value)?);
            visit(db, &name, Group::decode(value)?)?;
        }
        Ok(())
    }

    /// Returns whether the name is new.
    pub fn put_group(&mut self, db: &mut Database, name: &[u8], group: &Group) -> Outcome<bool> {
        self.groups.insert(db, &mut self.pages, name, &group.encode())
    }

    pub fn remove_group(&mut self, db: &mut Database, name: &[u8], group: Group) -> Outcome {
        group.discard(db, &mut self.pages)?;
        self.groups.remove(db, &mut self.pages, name).map(drop)
    }

    pub fn save_with_group(mut self, db: &mut Database, key: Key, name: &[u8], group: &Group) -> Outcome {
        self.put_group(db, name, group)?;
        self.save(db, key)
    }
}
