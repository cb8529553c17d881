//! PDUs that wait for a socket. Their data is not copied.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};

use bytes::{Buf, Bytes, BytesMut};

use super::pdu::{self, Format, Pdu};

const MAX_PARTS_PER_WRITE: usize = 1024;
/// Headers share an allocation of this size.
const HEADER_ROOM_BYTES: usize = 4096;

#[derive(Default)]
pub struct Outbox {
    parts: VecDeque<Bytes>,
    parts_bytes: usize,
    /// The headers and digests since the last data.
    tail: BytesMut,
}

impl Outbox {
    pub fn bytes(&self) -> usize {
        self.parts_bytes + self.tail.len()
    }

    pub fn push(
        &mut self,
        pdu: &Pdu,
        data: impl AsRef<[Bytes]> + IntoIterator<Item = Bytes>,
        format: Format,
    ) {
        if self.tail.capacity() - self.tail.len() < HEADER_ROOM_BYTES / 16 {
            self.tail.reserve(HEADER_ROOM_BYTES);
        }
        let digest = pdu::encode(pdu, data.as_ref(), format, &mut self.tail);
        for part in data.into_iter().filter(|part| !part.is_empty()) {
            self.end_tail();
            self.parts_bytes += part.len();
            self.parts.push_back(part);
        }
        self.tail.extend_from_slice(digest.as_slice().as_flattened());
    }

    /// Writes all, or until the socket fails or would block.
    pub fn write_to(&mut self, socket: &mut impl Write) -> io::Result<()> {
        self.end_tail();
        while !self.parts.is_empty() {
            let slices: Vec<_> =
                self.parts.iter().take(MAX_PARTS_PER_WRITE).map(|part| IoSlice::new(part)).collect();
            let mut written = socket.write_vectored(&slices)?;
            self.parts_bytes -= written;
            while let Some(part) = self.parts.pop_front_if(|part| part.len() <= written) {
                written -= part.len();
            }
            self.parts.front_mut().into_iter().for_each(|part| part.advance(written));
        }
        Ok(())
    }

    fn end_tail(&mut self) {
        if !self.tail.is_empty() {
            self.parts_bytes += self.tail.len();
            self.parts.push_back(self.tail.split().freeze());
        }
    }
}
