//! The records on disk. Messages are pinned with all others, in `worker`.

use ids::{LogIndex, Term};
use storage::Effect;

use crate::effects::encode_effect;
use crate::entry::EntryHeader;
use crate::log::Record;
use crate::members::{Members, Step};

#[test]
fn records() {
    golden::Golden::default()
        .with::<Record>("log record")
        .with::<EntryHeader>("entry header")
        .with::<(u64, Step)>("members entry")
        .with::<Members>("members row")
        .with::<(LogIndex, Term)>("applied row")
        .check("golden/disk.txt");
}

#[test]
fn effects() {
    let range = b"a".as_slice()..b"bc".as_slice();
    for (effect, expected) in [
        (Effect::Put { key: b"k", value: b"vv" }, b"\0\x01\0\x02\0\0\0kvv".as_slice()),
        (Effect::Delete { key: b"k" }, b"\x01\x01\0\0\0\0\0k"),
        (Effect::DeleteRange(range), b"\x02\x01\0\x02\0\0\0abc"),
    ] {
        let mut bytes = Vec::new();
        encode_effect(&effect, &mut bytes);
        assert_eq!(bytes, expected);
    }
}
