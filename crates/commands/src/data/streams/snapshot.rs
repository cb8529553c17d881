//! A whole stream with its groups as bytes that owe nothing to its pages, for `DUMP` and `RESTORE`.

use bytes::Bytes;
use resp::{Protocol, Writer};
use storage::Direction;

use super::group::{Delivery, Group, decode_optional, encode_optional};
use super::id::Id;
use super::reply::{put_bytes, write_fields};
use super::stream::{History, Stream, decode_count};
use crate::database::{Database, Key};
use crate::failure::{Outcome, check_reply_size, ensure};
use crate::tree::{DAMAGED, Pages, Reader, put_number};

/// Appends the stream that `key` holds.
pub(crate) fn write(db: &mut Database, key: &Key, out: &mut Vec<u8>) -> Outcome {
    let stream = Stream::of(key)?;
    stream.history.encode(out);
    put_number(out, stream.len() as u64);
    let mut cursor = stream.walk(0..stream.len(), Direction::Forward);
    while let Some(entry) = cursor.next(db, &stream.pages)? {
        Id::of(&entry)?.encode(out);
        put_bytes(out, &stream.pages.read(db, entry.value)?);
        check_reply_size(out.len())?;
    }
    put_number(out, stream.group_count() as u64);
    stream.each_group(db, |db, name, group| {
        put_bytes(out, name);
        write_group(db, &stream.pages, &group, out)?;
        Ok(check_reply_size(out.len())?)
    })
}

fn write_group(db: &mut Database, pages: &Pages, group: &Group, out: &mut Vec<u8>) -> Outcome {
    group.last_id.encode(out);
    encode_optional(group.entries_read, out);
    put_number(out, group.consumer_count() as u64);
    group.each_consumer(db, pages, |db, name, consumer| {
        put_bytes(out, name);
        put_number(out, consumer.seen_ms as u64);
        encode_optional(consumer.active_ms, out);
        put_number(out, consumer.pending_count() as u64);
        let mut deliveries = group.deliveries(db, pages, Some(&consumer), Id::ALL)?;
        while let Some(delivery) = deliveries.next(db, pages)? {
            delivery.id.encode(out);
            put_number(out, delivery.at_ms as u64);
            put_number(out, delivery.count as u64);
            check_reply_size(out.len())?;
        }
        Ok(check_reply_size(out.len())?)
    })
}

/// Replaces whatever `key` holds. If `bytes` are not what [`write`] gives, it refuses and writes nothing.
pub(crate) fn restore(db: &mut Database, key: Key, bytes: Bytes, expires_at_ms: Option<u64>) -> Outcome {
    let (reader, mut stream, mut scratch) = (&mut Reader(bytes), Stream::default(), Vec::new());
    let history = History::decode(reader)?;
    for _ in 0..reader.number()? {
        let (id, fields) = (Id::decode(reader)?, reader.bytes()?);
        ensure(stream.history.last_id < id && id <= history.last_id, DAMAGED)?;
        // An entry is sound if it can be sent.
        scratch.clear();
        write_fields(db, &stream.pages, fields.clone(), &mut Writer::new(&mut scratch, Protocol::Resp2))?;
        stream.append(db, id, &fields)?;
    }
    ensure(stream.history.entries_added <= history.entries_added, DAMAGED)?;
    for _ in 0..reader.number()? {
        let (name, group) = (reader.bytes()?, read_group(db, &mut stream.pages, reader)?);
        ensure(stream.put_group(db, &name, &group)?, DAMAGED)?;
    }
    ensure(reader.0.is_empty(), DAMAGED)?;
    (stream.history, stream.pages.expires_at_ms) = (history, expires_at_ms);
    stream.save(db, key)
}

fn read_group(db: &mut Database, pages: &mut Pages, reader: &mut Reader) -> Outcome<Group> {
    let mut group = Group::new(Id::decode(reader)?, decode_optional(reader)?);
    for _ in 0..reader.number()? {
        let (name, times) = (reader.bytes()?, (decode_count(reader)?, decode_optional(reader)?));
        group.change_consumer(db, pages, &name, |_, _, consumer| {
            (consumer.seen_ms, consumer.active_ms) = times;
            Ok(())
        })?;
        for _ in 0..reader.number()? {
            let (id, at_ms, count) = (Id::decode(reader)?, decode_count(reader)?, decode_count(reader)?);
            group.assign(db, pages, &Delivery { id, consumer: name.clone(), at_ms, count })?;
        }
    }
    Ok(group)
}
