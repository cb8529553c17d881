//! An entry's header, and a log from before there was one, as literal bytes.

use bytes::Bytes;
use storage::Effect;

use super::disk::Disk;
use super::node::{Name, Node};
use super::show;
use crate::Edit;
use crate::{EntryHeader, Fault, Inconsistency};

/// The id of n1's first replica, as a varint.
const N1: &[u8] = b"\x80\x80\x80\x08";
const PUT_A_1: &[u8] = b"\0\x01\0\x01\0\0\0a1";

#[test]
fn a_header_is_its_length_its_time_and_its_origins() {
    let header = EntryHeader { time_us: 300, origins: vec![Name(2).node(), Name(1).node()] };
    assert_eq!(header.encode(0), b"\x05\xac\x02\x02\x02\x01");
}

#[test]
fn fields_that_a_later_format_adds_to_a_header_are_skipped() {
    let data = [b"\x07\xac\x02\x01\x02new", PUT_A_1].concat();
    let (header, edits) = EntryHeader::decode(&data).unwrap();
    assert_eq!(header, EntryHeader { time_us: 300, origins: vec![Name(2).node()] });
    let put = Edit::Effect(Effect::Put { key: b"a", value: b"1" });
    assert_eq!(edits.map(Result::unwrap).collect::<Vec<_>>(), [put]);
}

#[test]
fn a_header_that_is_cut_is_a_fault() {
    for data in [&b""[..], b"\x05\xac\x02", b"\x03\xac\x02\x01\x02"] {
        assert!(matches!(EntryHeader::decode(data), Err(Fault::Inconsistent(Inconsistency::EntryHeader))));
    }
}

#[test]
fn a_log_of_format_1_is_applied_and_continued() {
    // In term 2, n1 has voted for itself, and has committed an empty entry and one without a header.
    let records: [&[&[u8]]; _] = [
        &[b"\x00", N1, b"\x02\x02\x00\x00"],
        &[b"\x00", N1, b"\x03\x02\x00\x09", PUT_A_1],
        &[b"\x01", N1, b"\x02", N1, b"\x03"],
    ];
    let (id, disk) = (Name(1).first_replica(), Disk::default());
    disk.append(Bytes::from(records.concat().concat()));
    let start = || {
        let mut node = Node::start(id, disk.clone(), Some(vec![id]));
        node.turn();
        node.replicas.host.now_ms += node.replicas.host.election_timeout_ms();
        node.turn();
        node
    };
    let mut node = start();
    assert_eq!(show::rows(&mut node), ["rows [a=1]"]);
    node.put("b", "2", Name(1));
    node.turn();

    let mut node = start();
    assert_eq!(show::rows(&mut node), ["rows [a=1, b=2]"]);
    assert_eq!(show::headers(&mut node), ["5@3 b=2: time_us=0 origins=[n1]"]);
}
