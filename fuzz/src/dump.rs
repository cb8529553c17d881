//! `DUMP` payloads: `RESTORE` and then every use of the restored key, and `FUNCTION RESTORE`.

use crc::{CRC_64_REDIS, Crc};
use resp::Value;

use crate::keyspace::{self, Keyspace, SAMPLES};
use crate::target::{Harness, Target};

pub const TARGET: Target = Target {
    name: "dump",
    harnesses: &[
        Harness { run: restore, seeds, extra_heap_bytes: keyspace::HEAP_BYTES },
        Harness {
            run: restore_functions,
            seeds: function_seeds,
            extra_heap_bytes: keyspace::SCRIPT_HEAP_BYTES,
        },
    ],
};

static CRC: Crc<u64> = Crc::<u64>::new(&CRC_64_REDIS);
/// The version and the checksum.
const TRAILER_BYTES: usize = 10;

/// An input is a payload without its trailer.
fn seal(input: &[u8]) -> Vec<u8> {
    let mut payload = [input, &[11, 0]].concat();
    payload.extend(CRC.checksum(&payload).to_le_bytes());
    payload
}

fn unsealed(payload: Option<Value>) -> Vec<u8> {
    payload.unwrap().as_bytes().unwrap().split_last_chunk::<TRAILER_BYTES>().unwrap().0.to_vec()
}

fn restore(input: &[u8]) -> Option<()> {
    let (payload, mut keyspace) = (seal(input), Keyspace::after(&["SET key old"]));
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

fn restore_functions(input: &[u8]) -> Option<()> {
    let mut keyspace = Keyspace::new();
    if let Value::Error(_) = keyspace.call(&[b"FUNCTION", b"RESTORE", &seal(input)])? {
        assert!(keyspace.view.rows.is_empty(), "a refused payload wrote rows");
        return None;
    }
    let payload = keyspace.call_on(b"", "FUNCTION DUMP")?;
    let reply = keyspace.call(&[b"FUNCTION", b"RESTORE", payload.as_bytes().unwrap(), b"FLUSH"])?;
    assert_eq!((reply, keyspace.call_on(b"", "FUNCTION DUMP")?), (Value::Simple("OK".into()), payload));
    Some(())
}

fn seeds() -> Vec<Vec<u8>> {
    let dump = |commands: &Vec<String>| unsealed(Keyspace::after(commands).call_on(b"key", "DUMP K"));
    // Redis compresses strings, and `DUMP` here never does: "ab", then 20 bytes from two back.
    let compressed = b"\x00\xc3\x06\x16\x01ab\xe0\x0b\x01".to_vec();
    SAMPLES.iter().map(dump).chain([compressed]).collect()
}

fn function_seeds() -> Vec<Vec<u8>> {
    vec![unsealed(Keyspace::with_code().call_on(b"", "FUNCTION DUMP"))]
}
