//! A reply is read only once it is whole, and reads back as it is written.

use resp::{Protocol, Value, Writer, parse_reply};

use crate::input::pieces;

pub fn run(input: &[u8]) -> Option<()> {
    let (value, length) = parse_reply(input).ok()??;
    let mut end = 0;
    for piece in pieces(&input[..length]) {
        assert_eq!(parse_reply(&input[..end]), Ok(None));
        end += piece.len();
    }
    for protocol in [Protocol::Resp2, Protocol::Resp3] {
        // Writing changes a value once: line breaks become spaces, and RESP2 lacks some types.
        let written = encode(&value, protocol);
        let (read, length) = parse_reply(&written).unwrap().unwrap();
        assert_eq!((encode(&read, protocol), length), (written.clone(), written.len()));
        if let (Value::Double(before), Value::Double(after)) = (&value, read) {
            assert!(before.to_bits() == after.to_bits() || before.is_nan(), "{before} became {after}");
        }
    }
    Some(())
}

fn encode(value: &Value, protocol: Protocol) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(value, &mut Writer::new(&mut bytes, protocol));
    bytes
}

fn write(value: &Value, out: &mut Writer) {
    match value {
        Value::Simple(text) | Value::BigNumber(text) => out.simple(text),
        Value::Error(text) => out.error(text),
        Value::Integer(number) => out.integer(*number),
        Value::Bulk(bytes) => out.bulk(bytes),
        Value::Null => out.null(),
        Value::Double(number) => out.double(*number),
        Value::Boolean(value) => out.boolean(*value),
        Value::Verbatim(bytes) => out.verbatim(&String::from_utf8_lossy(bytes)),
        Value::Array(elements) => out.array(elements.len()),
        Value::Set(elements) => out.set(elements.len()),
        Value::Push(elements) => out.push(elements.len()),
        Value::Map(pairs) => {
            out.map(pairs.len());
            pairs.iter().flat_map(|(key, value)| [key, value]).for_each(|part| write(part, out));
        }
    }
    value.as_elements().into_iter().flatten().for_each(|element| write(element, out));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "*4\r\n+OK\r\n-ERR no\r\n:-12\r\n$3\r\na\r\n\r\n",
        "%2\r\n_\r\n$-1\r\n#t\r\n~1\r\n*-1\r\n",
        ">3\r\n(12345678901234567890\r\n!3\r\nERR\r\n=6\r\ntxt:hi\r\n",
        ",-1.25e-7\r\n",
        ",inf\r\n",
    ];
    seeds.map(Vec::from).into()
}
