//! `RL.LOAD` and `RL.COMPARE`, which take [packed](crate::packed) rows in place of keys.

use std::borrow::Cow;

use bytes::Bytes;
use resp::Writer;

use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, ensure};
use crate::packed::{self, Malformed, Row};
use crate::parse::Args;
use crate::rows::{self, KeyId, Kind, Record};
use crate::string_layout::{separate_payload, value_row, value_row_of};
use crate::{Counts, DATABASES, code};

const MALFORMED: Refusal = Refusal::new("ERR the rows are malformed; nothing was written");

/// Replaces the rows that exist, so that loading twice is the same as once.
///
/// A key that has expired is loaded too, and is then reclaimed with its members like any other. So the members
/// must come first: nothing would reclaim those that arrive later.
pub(crate) fn load(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let bytes = joined(args);
    let loaded = checked_rows(&bytes)?;
    let needed = loaded.iter().map(|row| rows::since(row.key, row.value)).max().unwrap_or_default();
    if needed > db.view.cluster_version() {
        let refusal = format!("ERR the rows need cluster version {needed}; nothing was written");
        return Err(Refusal::from(refusal).into());
    }
    for row in loaded {
        if code::is_code_row(row.key) {
            db.view.get(row.key)?;
            code::put(db.view, row.key, row.value);
            continue;
        }
        let mut change = rows::counts(row.key, row.value);
        if let Some(old) = db.view.get(row.key)? {
            change += -rows::counts(row.key, &old);
            let has_members = |value| Record::decode(row.key, value).map(|record| record.has_members);
            if row.is_key() && has_members(&old)? && !has_members(row.value)? {
                match value_row_of(row.key, &old) {
                    Some(only_member) => db.view.delete(only_member),
                    None => db.view.delete_range(rows::member_range(row.key)),
                }
            }
        }
        for (key, value) in as_stored(row)? {
            db.view.put(key, Bytes::from(value.into_owned()));
        }
        if change != Counts::default() {
            db.view.add_counts(row.db, row.point, change);
        }
        if row.is_key() {
            db.invalidate(Record::decode(row.key, row.value)?.name);
        }
    }
    out.ok();
    Ok(())
}

/// Counts the keys whose rows are stored exactly as given, and refuses if one, or a member, is stored otherwise.
pub(crate) fn compare(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (bytes, mut equal) = (joined(args), 0);
    for row in checked_rows(&bytes)?.into_iter().filter(|row| usize::from(row.db) < DATABASES) {
        for (key, value) in as_stored(row)? {
            if let Some(stored) = db.view.get(&key)? {
                ensure(stored == *value, Refusal::new("ERR a key was written since these rows were loaded"))?;
                equal += i64::from(KeyId::of_row(&key).is_some());
            }
        }
    }
    out.integer(equal);
    Ok(())
}

/// Imports and backups of format 1 bring a large string as one row, which is stored as two.
fn as_stored(row: Row<'_>) -> storage::Result<impl Iterator<Item = (Bytes, Cow<'_, [u8]>)>> {
    let (mut value, mut member) = (Cow::Borrowed(row.value), None);
    if row.is_key() {
        let record = Record::decode(row.key, row.value)?;
        if record.kind == Kind::STRING
            && let Some(payload) = separate_payload(record.payload)
        {
            member = Some((value_row(row.key), Cow::Borrowed(record.payload)));
            let record = Record { has_members: true, payload: &payload, ..record };
            value = Vec::from(record.encode_value(rows::since(row.key, row.value))).into();
        }
    }
    Ok([(Bytes::copy_from_slice(row.key), value)].into_iter().chain(member))
}

/// The row of the largest string does not fit one argument.
fn joined<'a>(args: &[&'a [u8]]) -> Cow<'a, [u8]> {
    if let [_, whole] = args { Cow::Borrowed(whole) } else { args[1..].concat().into() }
}

fn checked_rows(bytes: &[u8]) -> Checked<Vec<Row<'_>>> {
    let rows = packed::unpack(bytes).map(|row| row.and_then(|row| row.check().map(|_| row)));
    rows.collect::<Result<_, _>>().map_err(|Malformed| MALFORMED)
}
