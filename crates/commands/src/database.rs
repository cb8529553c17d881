//! Keys over rows. Every change to a key goes through here, which keeps counts, expiry and caches right.

use std::cell::OnceCell;
use std::ops::Range;

use bytes::{Buf, Bytes};
use ring::Point;
use storage::Direction;

use crate::failure::{Checked, WRONG_TYPE};
use crate::rows::{self, Kind, Record, RowKey};
use crate::string_layout::{separate_payload, value_row};
use crate::{Classes, Counts, Event, View};

/// Members are copied in pieces of this size, because a view can't be written while it is scanned.
const COPY_BYTES: usize = 256 << 10;
/// A range delete costs every replica a flush, so up to this many members are deleted one by one.
const FEW_ROWS: usize = 64;

pub(crate) struct Database<'a> {
    pub view: &'a mut dyn View,
    pub index: u8,
    /// Whether a script called the command.
    pub is_in_script: bool,
}

/// What a key holds.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub kind: Kind,
    pub expires_at_ms: Option<u64>,
    /// Whether some of it may be in member rows.
    pub has_members: bool,
    pub payload: Bytes,
}

/// A key that was looked up, so that changing it needs no second lookup.
pub(crate) struct Key<'a> {
    pub name: &'a [u8],
    db: u8,
    point: Point,
    row_key: RowKey,
    /// `None` if the key does not exist.
    entry: Option<Entry>,
    /// The bytes of a separate string, once they are read.
    pub fetched_value: OnceCell<Bytes>,
}

impl Key<'_> {
    pub fn entry(&self) -> Option<&Entry> {
        self.entry.as_ref()
    }

    pub fn exists(&self) -> bool {
        self.entry.is_some()
    }

    pub fn expires_at_ms(&self) -> Option<u64> {
        self.entry()?.expires_at_ms
    }

    pub fn of_kind(&self, kind: Kind) -> Checked<Option<&Entry>> {
        if self.entry().is_some_and(|entry| entry.kind != kind) { Err(WRONG_TYPE) } else { Ok(self.entry()) }
    }

    /// The row key of one of its members. `suffix` must not start with 0xff.
    pub fn member_row(&self, suffix: &[u8]) -> RowKey {
        let mut row_key = rows::member_prefix(&self.row_key);
        row_key.extend_from_slice(suffix);
        row_key
    }

    /// Says that its member rows have been deleted.
    pub fn forget_members(&mut self) {
        self.entry.iter_mut().for_each(|entry| entry.has_members = false);
    }

    pub fn member_rows(&self) -> Range<Bytes> {
        rows::member_range(&self.row_key)
    }

    fn has_members(&self) -> bool {
        self.entry().is_some_and(|entry| entry.has_members)
    }
}

impl Database<'_> {
    pub fn now_ms(&self) -> u64 {
        self.view.now_ms()
    }

    /// Deletes the key if it has expired, so that a leader with a slower clock cannot revive it.
    pub fn find<'a>(&mut self, name: &'a [u8]) -> storage::Result<Key<'a>> {
        self.find_in(self.index, name)
    }

    pub fn find_in<'a>(&mut self, db: u8, name: &'a [u8]) -> storage::Result<Key<'a>> {
        let position = rows::position_of(name);
        let row_key = rows::row_key(db, position, name);
        let point = rows::point_at(position);
        let mut key = Key { name, db, point, row_key, entry: None, fetched_value: OnceCell::new() };
        let Some(mut value) = self.view.get(&key.row_key)? else { return Ok(key) };
        let record = Record::decode(&key.row_key, &value)?;
        let is_expired = record.is_expired(self.now_ms());
        let Record { kind, expires_at_ms, has_members, payload, .. } = record;
        value.advance(value.len() - payload.len());
        key.entry = Some(Entry { kind, expires_at_ms, has_members, payload: value });
        if is_expired {
            self.vacate(&mut key);
            self.notify_in(db, Classes::EXPIRED, "expired", name);
        }
        Ok(key)
    }

    /// Replaces whatever the key held.
    pub fn put_string(&mut self, key: Key, value: &[u8], expires_at_ms: Option<u64>) {
        self.drop_members(&key);
        let separate = separate_payload(value);
        let (has_members, payload) = (separate.is_some(), separate.as_deref().unwrap_or(value));
        let record = Record { name: key.name, kind: Kind::STRING, expires_at_ms, has_members, payload };
        if has_members && !record.is_expired(self.now_ms()) {
            self.view.put(value_row(&key.row_key), Bytes::copy_from_slice(value));
        }
        self.put(key, &record);
    }

    /// Replaces a string and keeps its expiry.
    pub fn update_string(&mut self, key: Key, value: &[u8]) {
        let expires_at_ms = key.expires_at_ms();
        self.put_string(key, value, expires_at_ms);
    }

    /// Writes the key's own row, and leaves its members as they are.
    pub fn put_entry(&mut self, mut key: Key, entry: &Entry) {
        let Entry { kind, expires_at_ms, has_members, .. } = *entry;
        let record = Record { name: key.name, kind, expires_at_ms, has_members, payload: &entry.payload };
        if has_members && !key.has_members() && record.is_expired(self.now_ms()) {
            self.view.delete_range(key.member_rows());
            self.vacate(&mut key);
        }
        self.put(key, &record);
    }

    /// Replaces `target` with all that `source` holds. Does nothing if that is missing.
    pub fn copy_key(&mut self, source: &Key, mut target: Key) -> storage::Result<()> {
        let Some(entry) = source.entry() else { return Ok(()) };
        self.vacate(&mut target);
        if entry.has_members {
            self.copy_members(source, &target)?;
        }
        self.rewrite(target, entry);
        Ok(())
    }

    /// Like [`Self::put_entry`], and gives a large string that format 1 kept in the key's row a row of its own.
    fn rewrite(&mut self, key: Key, entry: &Entry) {
        if entry.kind == Kind::STRING && !entry.has_members {
            self.put_string(key, &entry.payload, entry.expires_at_ms);
        } else {
            self.put_entry(key, entry);
        }
    }

    fn copy_members(&mut self, source: &Key, target: &Key) -> storage::Result<()> {
        let mut rest = source.member_rows();
        let prefix_bytes = rest.start.len();
        loop {
            let (mut piece, mut bytes) = (Vec::new(), 0);
            self.view.scan(&rest.start[..]..&rest.end[..], Direction::Forward, &mut |row_key, value| {
                piece.push((Bytes::copy_from_slice(row_key), Bytes::copy_from_slice(value)));
                bytes += row_key.len() + value.len();
                bytes < COPY_BYTES
            })?;
            let Some((last, _)) = piece.last() else { return Ok(()) };
            rest.start = [last, &[0][..]].concat().into();
            for (row_key, value) in piece {
                self.view.put(Bytes::copy_from_slice(&target.member_row(&row_key[prefix_bytes..])), value);
            }
        }
    }

    /// Does nothing to a missing key.
    pub fn set_expiry(&mut self, key: Key, expires_at_ms: Option<u64>) {
        let Some(entry) =
            key.entry().filter(|entry| expires_at_ms.is_some() || entry.expires_at_ms.is_some())
        else {
            return;
        };
        let (name, entry) = (key.name, Entry { expires_at_ms, ..entry.clone() });
        self.rewrite(key, &entry);
        let event =
            expires_at_ms.map_or("persist", |at_ms| if at_ms <= self.now_ms() { "del" } else { "expire" });
        self.notify(Classes::GENERIC, event, name);
    }

    /// Returns whether the key existed.
    pub fn remove(&mut self, mut key: Key) -> bool {
        self.vacate(&mut key)
    }

    /// The same, and tells subscribers.
    pub fn delete(&mut self, key: Key) -> bool {
        let name = key.name;
        let existed = self.remove(key);
        if existed {
            self.notify(Classes::GENERIC, "del", name);
        }
        existed
    }

    /// Removes the key with its members, and leaves `key` ready for new contents. Returns whether it existed.
    pub fn vacate(&mut self, key: &mut Key) -> bool {
        self.drop_members(key);
        let Some(entry) = key.entry.take() else { return false };
        self.view.delete(Bytes::copy_from_slice(&key.row_key));
        let expiring = -i64::from(entry.expires_at_ms.is_some());
        self.view.add_counts(key.db, key.point, Counts { keys: -1, expiring });
        self.invalidate(key.name);
        true
    }

    /// Makes a keyspace notification, if anybody wants it.
    pub fn notify(&mut self, class: Classes, event: &'static str, name: &[u8]) {
        self.notify_in(self.index, class, event, name);
    }

    pub fn notify_in(&mut self, db: u8, class: Classes, event: &'static str, name: &[u8]) {
        if self.view.interest().notified.contains(class) {
            self.view.emit(Event::Key { name: event.into(), db, key: Bytes::copy_from_slice(name) });
        }
    }

    pub fn invalidate(&mut self, name: &[u8]) {
        if self.view.interest().is_tracking {
            self.view.emit(Event::Changed { key: Bytes::copy_from_slice(name), by: None });
        }
    }

    pub fn drop_members(&mut self, key: &Key) {
        let few = match key.entry().filter(|entry| entry.has_members) {
            None => return,
            Some(entry) if entry.kind == Kind::STRING => key.few_string_rows(FEW_ROWS),
            Some(_) => crate::tree::few_rows(key, FEW_ROWS),
        };
        match few {
            Some(rows) => rows.iter().for_each(|row_key| self.view.delete(Bytes::copy_from_slice(row_key))),
            None => self.view.delete_range(key.member_rows()),
        }
    }

    /// An expiry that has passed removes the key.
    fn put(&mut self, key: Key, record: &Record) {
        if record.is_expired(self.now_ms()) {
            self.remove(key);
            return;
        }
        let value = record.encode_value(self.view.cluster_version());
        self.view.put_key(Bytes::copy_from_slice(&key.row_key), value, key.expires_at_ms());
        let expiring = i64::from(record.expires_at_ms.is_some()) - i64::from(key.expires_at_ms().is_some());
        let change = Counts { keys: i64::from(!key.exists()), expiring };
        if change != Counts::default() {
            self.view.add_counts(key.db, key.point, change);
        }
        if !key.exists() {
            self.notify_in(key.db, Classes::NEW, "new", key.name);
        }
        self.invalidate(key.name);
    }
}
