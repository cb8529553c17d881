//! The log with segments of their real size, which the unit tests shrink.

use bytes::Bytes;
use ringleader_wal::{ReadLog, SEGMENT_BYTES, open};

#[test]
fn a_batch_larger_than_two_segments_is_read_and_replayed() {
    let dir = tempfile::tempdir().unwrap();
    let mut large = vec![0; 2 * SEGMENT_BYTES as usize + 12_345];
    fastrand::Rng::with_seed(1).fill(&mut large);
    let batches = [Bytes::from("before"), large.into(), Bytes::from("after")];

    let (mut writer, mut reader) = open(dir.path(), &mut |_, _| panic!("a new log is empty")).unwrap();
    let append_all =
        move || batches.map(|batch| (writer.append(std::slice::from_ref(&batch)).unwrap(), batch));
    let written = std::thread::spawn(append_all).join().unwrap();
    for (position, batch) in &written {
        assert!(reader.read(*position).unwrap() == batch);
    }

    let mut replayed = Vec::new();
    open(dir.path(), &mut |position, batch| {
        replayed.push((position, batch));
        Ok(())
    })
    .unwrap();
    assert!(replayed == written);
}
