//! `DUMP` and `RESTORE`. Payloads are in Redis's plain encodings, except for streams.

pub(crate) mod rdb;

use resp::Writer;

use self::rdb::{BAD_FORMAT, Decoder, Encoder};
use super::streams::snapshot;
use crate::Classes;
use crate::collection::Collection;
use crate::database::{Database, Key};
use crate::failure::{Checked, Failure, Outcome, Refusal, SYNTAX, ensure};
use crate::parse::{self, Args, Options};
use crate::rows::Kind;

/// A payload's first byte. Redis has no type as high as the last.
const TYPES: [(u8, Kind); 6] = [
    (0, Kind::STRING),
    (1, Kind::LIST),
    (2, Kind::SET),
    (4, Kind::HASH),
    (5, Kind::SORTED_SET),
    (0xc0, Kind::STREAM),
];

pub(crate) fn dump(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let key = db.find(args[1])?;
    let payload = key.entry().map(|entry| encode(db, &key, entry.kind)).transpose()?;
    out.bulk_or_null(payload);
    Ok(())
}

fn encode(db: &mut Database, key: &Key, kind: Kind) -> Outcome<Vec<u8>> {
    let (type_byte, _) = TYPES.into_iter().find(|&(_, known)| known == kind).ok_or(BAD_FORMAT)?;
    let mut encoder = Encoder::new(type_byte);
    match kind {
        Kind::STRING => encoder.string(&key.string_or_empty()?.bytes(db)?)?,
        Kind::STREAM => {
            let mut bytes = Vec::new();
            snapshot::write(db, key, &mut bytes)?;
            encoder.string(&bytes)?;
        }
        _ => {
            let collection = Collection::open(key, kind)?;
            encoder.number(collection.len() as u64);
            let mut elements = collection.all(db)?;
            while let Some(element) = elements.next(db, &collection)? {
                encoder.string(&collection.member(db, &element)?)?;
                match kind {
                    Kind::HASH => encoder.string(&collection.value(db, &element)?)?,
                    Kind::SORTED_SET => encoder.double(element.score),
                    _ => {}
                }
            }
        }
    }
    Ok(encoder.finish(db)?)
}

pub(crate) fn restore(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (replaces, is_absolute) = restore_options(Options(&args[4..]))?;
    let key = db.find(args[1])?;
    let existed = key.exists();
    ensure(replaces || !existed, Refusal::new("BUSYKEY Target key name already exists."))?;
    let ttl_ms = parse::integer(args[2])?;
    ensure(ttl_ms >= 0, Refusal::new("ERR Invalid TTL value, must be >= 0"))?;
    let from_ms = if is_absolute || ttl_ms == 0 { 0 } else { super::expiry::ttl_origin_ms(db)? as i64 };
    let at_ms =
        ttl_ms.checked_add(from_ms).ok_or(Refusal::new("ERR invalid expire time in 'restore' command"))?;
    let expires_at_ms = (ttl_ms > 0).then_some(at_ms as u64);
    decode_into(db, key, args[3], expires_at_ms)?;
    if expires_at_ms.is_none_or(|at_ms| at_ms > db.now_ms()) {
        db.notify(Classes::GENERIC, "restore", args[1]);
    } else if existed {
        db.notify(Classes::GENERIC, "del", args[1]);
    }
    out.ok();
    Ok(())
}

/// Whether to replace, and whether the time is absolute. The other two options only guide eviction.
fn restore_options(mut options: Options) -> Checked<(bool, bool)> {
    let (mut replaces, mut is_absolute, mut has_idle_time, mut has_frequency) = (false, false, false, false);
    while let Some(keyword) = options.keyword() {
        match keyword.bytes() {
            b"replace" => replaces = true,
            b"absttl" => is_absolute = true,
            b"idletime" if !has_frequency => {
                has_idle_time = parse::integer(options.value()?)? >= 0;
                ensure(has_idle_time, Refusal::new("ERR Invalid IDLETIME value, must be >= 0"))?;
            }
            b"freq" if !has_idle_time => {
                has_frequency = (0..=255).contains(&parse::integer(options.value()?)?);
                ensure(has_frequency, Refusal::new("ERR Invalid FREQ value, must be >= 0 and <= 255"))?;
            }
            _ => return Err(SYNTAX),
        }
    }
    Ok((replaces, is_absolute))
}

/// Writes nothing unless the whole payload is sound.
fn decode_into(db: &mut Database, key: Key, payload: &[u8], expires_at_ms: Option<u64>) -> Outcome {
    let mut decoder = Decoder::open(db, payload)?;
    let type_byte = decoder.byte()?;
    let (_, kind) = TYPES.into_iter().find(|&(known, _)| known == type_byte).ok_or(BAD_FORMAT)?;
    if !matches!(kind, Kind::STRING | Kind::STREAM) {
        let collection = decode_collection(db, &mut decoder, kind)?;
        decoder.finish()?;
        return collection.with_expiry(expires_at_ms).save(db, key);
    }
    let bytes = decoder.string(db)?;
    decoder.finish()?;
    if kind == Kind::STRING {
        db.put_string(key, &bytes, expires_at_ms);
        return Ok(());
    }
    snapshot::restore(db, key, bytes.into_owned().into(), expires_at_ms).map_err(|failure| match failure {
        Failure::Refused(refusal) if refusal.0 == crate::tree::DAMAGED.0 => BAD_FORMAT.into(),
        other => other,
    })
}

fn decode_collection(db: &mut Database, decoder: &mut Decoder, kind: Kind) -> Outcome<Collection> {
    let (mut collection, len) = (Collection::new(kind), decoder.number()?);
    ensure(len > 0, BAD_FORMAT)?;
    for _ in 0..len {
        let member = decoder.string(db)?;
        let is_new = match kind {
            Kind::LIST => collection.insert_at(db, collection.len(), &member).map(|()| true)?,
            Kind::SET => collection.add(db, &member)?,
            Kind::HASH => {
                let value = decoder.string(db)?;
                collection.set_field(db, &member, &value)?
            }
            _ => collection.set_score(db, &member, decoder.double()?)?.is_none(),
        };
        ensure(is_new, BAD_FORMAT)?;
    }
    Ok(collection)
}
