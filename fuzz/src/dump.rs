//! `DUMP` payloads: `RESTORE`, and then every use of the restored key.

use crc::{CRC_64_REDIS, Crc};
use resp::Value;

use crate::keyspace::{self, Keyspace, SAMPLES};
use crate::target::{Harness, Target};

pub const TARGET: Target = Target {
    name: "dump",
    harnesses: &[Harness { run: restore, seeds, extra_heap_bytes: keyspace::HEAP_BYTES }],
};

static CRC: Crc<u64> = Crc::<u64>::new(&CRC_64_REDIS);
/// The version and the checksum.
const TRAILER_BYTES: usize = 10;

/// The input is a payload without its trailer.
fn restore(input: &[u8]) -> Option<()> {
    let mut payload = [input, &[11, 0]].concat();
    payload.extend(CRC.checksum(&payload).to_le_bytes());
    let mut keyspace = Keyspace::after(&["SET key old"]);
    let before = keyspace.view.rows.clone();
    if let Value::Error(_) = keyspace.call(&[b"RESTORE", b"key", b"0", &payload, b"REPLACE"])? {
        assert_eq!(keyspace.view.rows, before, "a refused payload wrote rows");
        return None;
    }
    keyspace.check_dump(b"key")?;
    keyspace.use_up(b"key")?;
    assert!(keyspace.view.rows.is_empty(), "rows outlive their key");
    Some(())
}

fn seeds() -> Vec<Vec<u8>> {
    let dump = |commands: &Vec<String>| {
        let payload = Keyspace::after(commands).call_on(b"key", "DUMP K").unwrap();
        payload.as_bytes().unwrap().split_last_chunk::<TRAILER_BYTES>().unwrap().0.to_vec()
    };
    // Redis compresses strings, and `DUMP` here never does: "ab", then 20 bytes from two back.
    let compressed = b"\x00\xc3\x06\x16\x01ab\xe0\x0b\x01".to_vec();
    SAMPLES.iter().map(dump).chain([compressed]).collect()
}
