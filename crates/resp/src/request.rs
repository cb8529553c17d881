//! A whole request: an array of bulk strings.

use bytes::Bytes;
use smallvec::SmallVec;

use crate::line::{Header, header};
use crate::{Protocol, Writer};

/// The command's name, then its arguments.
pub type Arguments<'a> = SmallVec<[&'a [u8]; 8]>;

/// Opens a request. `None` unless `frame` is exactly one array of one or more bulk strings.
pub fn arguments(frame: &[u8]) -> Option<Arguments<'_>> {
    let (count, mut rest) = length(b'*', frame)?;
    const SHORTEST_ARGUMENT: &[u8] = b"$0\r\n\r\n";
    let mut arguments = Arguments::with_capacity(count.min(rest.len() / SHORTEST_ARGUMENT.len()));
    for _ in 0..count {
        let (bytes, body) = length(b'$', rest)?;
        let (argument, after) = body.split_at_checked(bytes)?;
        arguments.push(argument);
        rest = after.strip_prefix(b"\r\n")?;
    }
    (count > 0 && rest.is_empty()).then_some(arguments)
}

#[inline]
fn length(kind: u8, input: &[u8]) -> Option<(usize, &[u8])> {
    match header(input) {
        Header::Complete { number, bytes } if input[0] == kind => {
            Some((number.try_into().ok()?, &input[bytes..]))
        }
        _ => None,
    }
}

pub fn encode_request(arguments: &[&[u8]]) -> Bytes {
    const FRAMING_BYTES: usize = 16;
    let capacity = arguments.iter().map(|argument| argument.len() + FRAMING_BYTES).sum::<usize>();
    let mut frame = Vec::with_capacity(capacity + FRAMING_BYTES);
    let mut out = Writer::new(&mut frame, Protocol::Resp2);
    out.array(arguments.len());
    arguments.iter().for_each(|argument| out.bulk(argument));
    frame.into()
}
