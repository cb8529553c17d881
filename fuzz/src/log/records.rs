//! The records that replication puts into batches.

use std::collections::BTreeMap;

use bytes::Bytes;
use replication::Recovery;
use wal::Position;

use crate::input::parts;
use crate::recording::RECORDING;

fn replay<'a>(batches: impl IntoIterator<Item = &'a [u8]>) -> Option<Option<Bytes>> {
    let mut recovery = Recovery::default();
    (0..).zip(batches).for_each(|(offset, batch)| recovery.replay(Position { segment: 1, offset }, batch));
    recovery.fault().is_none().then(|| recovery.node_state().cloned())
}

/// The parts are batches. Where one ends and the next begins must not matter.
pub fn run(input: &[u8]) -> Option<()> {
    let note = replay(parts(input))?;
    let joined = parts(input).collect::<Vec<_>>().concat();
    assert_eq!(replay([&joined[..]]), Some(note));
    let recovered = [joined, Recovery::node_state_batch("new".into()).concat()].concat();
    assert_eq!(replay([&recovered[..]]), Some(Some("new".into())));
    Some(())
}

/// One batch for each kind of first record and each order of size.
pub fn seeds() -> Vec<Vec<u8>> {
    let batches = RECORDING.iter().filter(|bytes| (1..4096).contains(&bytes.len()) && run(bytes).is_some());
    let by_shape: BTreeMap<_, _> = batches.map(|batch| ((batch[0], batch.len().ilog2()), batch)).collect();
    by_shape.into_values().cloned().collect()
}
