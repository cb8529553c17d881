//! Keys over rows. Every change to a key goes through here, which keeps counts and expiry right.

use bytes::{Buf, Bytes};
use ring::Point;

use crate::failure::{Checked, WRONG_TYPE};
use crate::rows::{self, Kind, Record, RowKey};
use crate::{Counts, View};

pub(crate) struct Database<'a> {
    pub view: &'a mut dyn View,
    pub index: u8,
}

/// What a key holds.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub kind: Kind,
    pub expires_at_ms: Option<u64>,
    pub payload: Bytes,
}

/// A key that was looked up, so that changing it needs no second lookup.
pub(crate) struct Key<'a> {
    name: &'a [u8],
    db: u8,
    point: Point,
    row_key: RowKey,
    /// `None` if the key does not exist.
    entry: Option<Entry>,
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

    pub fn string(&self) -> Checked<Option<&Bytes>> {
        match &self.entry {
            Some(entry) if entry.kind != Kind::STRING => Err(WRONG_TYPE),
            entry => Ok(entry.as_ref().map(|entry| &entry.payload)),
        }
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
        let mut key = Key { name, db, point: rows::point_at(position), row_key, entry: None };
        let Some(mut value) = self.view.get(&key.row_key)? else { return Ok(key) };
        let record = Record::decode(&key.row_key, &value)?;
        if record.is_expired(self.now_ms()) {
            self.delete_row(db, key.point, Bytes::copy_from_slice(&key.row_key), true);
            return Ok(key);
        }
        let Record { kind, expires_at_ms, payload, .. } = record;
        value.advance(value.len() - payload.len());
        key.entry = Some(Entry { kind, expires_at_ms, payload: value });
        Ok(key)
    }

    pub fn put_string(&mut self, key: Key, value: &[u8], expires_at_ms: Option<u64>) {
        self.put(key, Kind::STRING, value, expires_at_ms);
    }

    /// Changes a string and keeps its expiry.
    pub fn update_string(&mut self, key: Key, value: &[u8]) {
        let expires_at_ms = key.expires_at_ms();
        self.put_string(key, value, expires_at_ms);
    }

    pub fn put_entry(&mut self, key: Key, entry: &Entry) {
        self.put(key, entry.kind, &entry.payload, entry.expires_at_ms);
    }

    /// Does nothing to a missing key.
    pub fn set_expiry(&mut self, key: Key, expires_at_ms: Option<u64>) {
        if let Some(entry) = key.entry().filter(|entry| entry.expires_at_ms != expires_at_ms).cloned() {
            self.put(key, entry.kind, &entry.payload, expires_at_ms);
        }
    }

    /// Returns whether the key existed.
    pub fn remove(&mut self, key: Key) -> bool {
        if let Some(entry) = &key.entry {
            let row_key = Bytes::copy_from_slice(&key.row_key);
            self.delete_row(key.db, key.point, row_key, entry.expires_at_ms.is_some());
        }
        key.exists()
    }

    pub fn delete_row(&mut self, db: u8, point: Point, row_key: Bytes, has_expiry: bool) {
        self.view.delete(row_key);
        self.view.add_counts(db, point, Counts { keys: -1, expiring: -i64::from(has_expiry) });
    }

    /// An expiry that has passed removes the key.
    fn put(&mut self, key: Key, kind: Kind, payload: &[u8], expires_at_ms: Option<u64>) {
        let record = Record { name: key.name, kind, expires_at_ms, payload };
        if record.is_expired(self.now_ms()) {
            self.remove(key);
            return;
        }
        self.view.put(Bytes::copy_from_slice(&key.row_key), record.encode_value());
        let expiring = i64::from(expires_at_ms.is_some()) - i64::from(key.expires_at_ms().is_some());
        let change = Counts { keys: i64::from(!key.exists()), expiring };
        if change != Counts::default() {
            self.view.add_counts(key.db, key.point, change);
        }
        if let Some(at_ms) = expires_at_ms {
            self.view.note_expiry(key.point, at_ms);
        }
    }
}
