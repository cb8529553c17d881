//! Requests come out the same however their bytes arrive, and whether they are arrays or inline.

use bytes::{Bytes, BytesMut};
use resp::{Framer, MAX_INLINE_BYTES, ProtocolError, encode_request};

use crate::input::pieces;

pub fn frame(pieces: &[&[u8]], is_authenticated: bool) -> (Vec<Bytes>, Option<ProtocolError>) {
    let (mut framer, mut buffer, mut requests) = (Framer::default(), BytesMut::new(), Vec::new());
    framer.set_authenticated(is_authenticated);
    for piece in pieces {
        buffer.extend_from_slice(piece);
        while let Some(request) = framer.next(&mut buffer).transpose() {
            match request {
                Ok(request) => requests.push(request),
                Err(error) => return (requests, Some(error)),
            }
        }
    }
    (requests, None)
}

pub fn run(input: &[u8]) -> Option<()> {
    let [_, (requests, error)] = [false, true].map(|is_authenticated| {
        let framed = frame(&[input], is_authenticated);
        assert_eq!(frame(&pieces(input), is_authenticated), framed);
        framed
    });
    // Forwarded requests are opened without a framer.
    resp::arguments(input).inspect(|arguments| assert_eq!(encode_request(arguments), input));
    for request in &requests {
        let arguments = resp::arguments(request).expect("a framed request opens");
        assert_eq!(encode_request(&arguments), request);
        let words = arguments.iter().map(|argument| format!("\"{}\" ", argument.escape_ascii()));
        let line = words.collect::<String>() + "\n";
        if line.len() <= MAX_INLINE_BYTES {
            assert_eq!(frame(&[line.as_bytes()], true), (vec![request.clone()], None));
        }
    }
    (error.is_none() && !requests.is_empty()).then_some(())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let array = encode_request(&[b"SET", b"", b"binary\0\r\n\xff"]);
    let inline = br#"SET "a \x41\n\"b" 'it\'s' bare"quoted""#;
    vec![
        array.to_vec(),
        [&inline[..], b"\r\n"].concat(),
        [&b"PING\n\r\n*0\r\n*-1\r\n"[..], &array, &encode_request(&[&b"many"[..]; 12])].concat(),
    ]
}
