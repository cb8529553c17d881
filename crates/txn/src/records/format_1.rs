//! The records of format 1, in which a group had at most one prepared transaction. They are read and erased.

use bytes::Bytes;
use protocol::{TransactionId, WriteSet};
use ring::{Arcs, GroupId};
use storage::{ReadRows, record_bytes};

use super::RecordError;
use super::write_set::StoredWriteSet;

/// The prepared transaction and its points.
const LOCKED_ROW: &[u8] = b"\0locked";
/// Its write set, in numbered pieces.
const WRITE_SET_ROWS: &[u8] = b"\0share";
/// At home, for each other group: the last transaction that committed with it.
const COMMIT_ROWS: &[u8] = b"\0verdict";

pub(super) fn read_locked(rows: &mut dyn ReadRows) -> Result<Option<(TransactionId, Arcs)>, RecordError> {
    Ok(rows.get(LOCKED_ROW)?.map(|value| postcard::from_bytes(&value)).transpose()?)
}

/// Also returns all rows of the record.
pub(super) fn read_writes(rows: &mut dyn ReadRows) -> Result<(WriteSet, Vec<Bytes>), RecordError> {
    let (mut bytes, mut keys) = (Vec::new(), vec![Bytes::from(LOCKED_ROW)]);
    for number in 0u32.. {
        let key = [WRITE_SET_ROWS, &number.to_be_bytes()].concat();
        let Some(piece) = rows.get(&key)? else { break };
        bytes.extend_from_slice(&piece);
        keys.push(key.into());
    }
    Ok((postcard::from_bytes::<StoredWriteSet>(&bytes)?.into(), keys))
}

/// Whether a home's rows say that `id` committed with the participant.
pub fn has_format_1_commit(
    id: TransactionId,
    participant: GroupId,
    rows: &mut dyn ReadRows,
) -> storage::Result<bool> {
    Ok(rows.get(&[COMMIT_ROWS, &participant.to_be_bytes()].concat())? == Some(record_bytes(&id)))
}

#[test]
fn golden_bytes() {
    golden::Golden::default()
        .with::<(TransactionId, Arcs)>("locked row")
        .with::<StoredWriteSet>("write set rows")
        .with::<TransactionId>("commit record row")
        .check("golden/disk-format-1.txt");
}
