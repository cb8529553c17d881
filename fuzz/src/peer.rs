//! What comes over a link between nodes: the handshake, frames, messages, heartbeats and effects.

use std::collections::BTreeSet;
use std::io::{self, Write};

use framing::{Framing, Heartbeat, Hello, Lane, Offer, Preamble};
use protocol::{Addresses, Member, NodeId, Role, VersionRange};
use replication::{Edit, Edits, Effects, encode_effect};
use serde::Serialize;
use serde::de::DeserializeOwned;
use storage::Effect;
use worker::PeerMessage;

use crate::input::{join, parts, pieces};
use crate::recording::RECORDING;
use crate::target::{Harness, Target};

pub const TARGET: Target = Target {
    name: "peer",
    harnesses: &[
        Harness { run: read_frames, seeds: frame_seeds, extra_heap_bytes: 0 },
        Harness { run: read_handshake, seeds: handshake_seeds, extra_heap_bytes: 0 },
        // A compressed message is unpacked into a buffer of the size that it states, up to this.
        Harness { run: read_message, seeds: message_seeds, extra_heap_bytes: 16 << 20 },
        Harness { run: read_effects, seeds: effect_seeds, extra_heap_bytes: 0 },
    ],
};

/// The parts are payloads, but for the last, which follows their frames as it is.
fn read_frames(input: &[u8]) -> Option<()> {
    let mut payloads: Vec<_> = parts(input).collect();
    let tail = payloads.pop()?;
    for has_checksum in [false, true] {
        let framing = Framing { has_checksum, max_payload_bytes: protocol::MAX_MESSAGE_BYTES };
        let mut stream = Vec::new();
        payloads
            .iter()
            .for_each(|payload| framing.encode(&mut stream, |out| out.write_all(payload)).unwrap());
        stream.extend(tail);
        let whole = split(framing, &[&stream]);
        assert_eq!(whole.0[..payloads.len()], payloads);
        assert_eq!(split(framing, &pieces(&stream)).0, whole.0);
        whole.1.ok()?;
    }
    Some(())
}

fn split(framing: Framing, pieces: &[&[u8]]) -> (Vec<Vec<u8>>, io::Result<()>) {
    let (mut partial, mut payloads) = (Vec::new(), Vec::new());
    let mut deliver = |payload: &[u8]| {
        payloads.push(payload.to_vec());
        Ok(())
    };
    let outcome =
        pieces.iter().try_for_each(|piece| framing.split(piece, &mut partial, &mut deliver).map(drop));
    (payloads, outcome)
}

/// Decodes a value, and checks that it can be passed on unchanged.
fn decode<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let value = postcard::from_bytes(bytes).ok()?;
    let encoded = encode(&value);
    assert_eq!(encode(&postcard::from_bytes::<T>(&encoded).expect("what was read can be sent")), encoded);
    Some(value)
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).unwrap()
}

/// The parts are a preamble, a hello and a heartbeat.
fn read_handshake(input: &[u8]) -> Option<()> {
    let mut parts = parts(input);
    let preamble = Preamble::decode(parts.next()?.first_chunk()?)?;
    assert_eq!(Preamble::decode(preamble.encode().first_chunk().unwrap()), Some(preamble));
    decode::<Member>(&decode::<Hello<NodeId>>(parts.next()?)?.introduction)?;
    decode::<Heartbeat>(parts.next()?).map(drop)
}

/// This covers what a heartbeat carries too, which is one kind of message.
fn read_message(input: &[u8]) -> Option<()> {
    decode::<PeerMessage>(input)?.unpacked().map(drop)
}

fn read_effects(input: &[u8]) -> Option<()> {
    for edit in Edits(input) {
        if let Edit::Patch(patch) = edit.ok()? {
            drop(patch.apply(Some(input), &mut Vec::new()));
        }
    }
    let effects: Vec<_> = Effects(input).collect::<Result<_, _>>().ok()?;
    let mut encoded = Vec::new();
    effects.iter().for_each(|effect| encode_effect(effect, &mut encoded));
    assert_eq!(Effects(&encoded).map(Result::unwrap).collect::<Vec<_>>(), effects);
    Some(())
}

fn frame_seeds() -> Vec<Vec<u8>> {
    vec![join(&[b"hello".into(), Vec::new(), vec![7; 300], b"\x09\0\0\0cut".into()])]
}

fn handshake_seeds() -> Vec<Vec<u8>> {
    let (id, address) = (NodeId::from_random(u64::MAX), || "host:1".to_owned());
    let nvme = Some(volume::Path { host: "host".into(), port: 4420, rdma: true });
    let addresses = Addresses { client: address(), http: address(), peer: address(), nvme };
    let member = Member { id, name: "n1".into(), site: "site".into(), role: Role::Voter, addresses };
    let (introduction, rdma) = (encode(&member).into(), Some(Offer { site: member.site, encrypts: true }));
    let hello = Hello {
        lane: Some(Lane::Data),
        id,
        incarnation: 1,
        process: 2,
        cluster: Some(3),
        introduction,
        rdma,
    };
    let versions = VersionRange::THIS_BUILD;
    let heartbeat = Heartbeat { cluster: Some(3), versions, payload: "heartbeat".into() };
    vec![join(&[Preamble { versions, has_key: true }.encode(), encode(&hello), encode(&heartbeat)])]
}

/// The shortest message that shows each name of a type, a variant or a field.
fn message_seeds() -> Vec<Vec<u8>> {
    let mut names = BTreeSet::new();
    let mut shows_more = |bytes: &&Vec<u8>| {
        let Ok((message, [])) = postcard::take_from_bytes::<PeerMessage>(bytes) else { return false };
        let (text, known) = (format!("{message:?}"), names.len());
        let outside_strings = text.split('"').step_by(2);
        let words = outside_strings.flat_map(|text| text.split(|letter: char| !letter.is_ascii_alphabetic()));
        names.extend(words.filter(|word| word.len() > 3).map(String::from));
        names.len() > known && message.unpacked().is_some()
    };
    RECORDING.iter().filter(&mut shows_more).cloned().collect()
}

fn effect_seeds() -> Vec<Vec<u8>> {
    let mut bytes = Vec::new();
    encode_effect(&Effect::Put { key: b"key", value: b"value" }, &mut bytes);
    encode_effect(&Effect::Delete { key: b"gone" }, &mut bytes);
    encode_effect(&Effect::DeleteRange(b"a".as_slice()..b"b".as_slice()), &mut bytes);
    vec![bytes]
}
