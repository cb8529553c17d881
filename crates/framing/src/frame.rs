//! Cuts a stream of bytes into messages.

use std::io;

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

const LENGTH_BYTES: usize = 4;
const CHECKSUM_BYTES: usize = 8;
/// An emptied buffer that is larger than this is freed.
const KEPT_BUFFER_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Framing {
    /// False after a TLS handshake. TLS has its own integrity check, and so has RDMA if it goes on without.
    pub has_checksum: bool,
    pub max_payload_bytes: usize,
}

impl Framing {
    pub fn header_bytes(self) -> usize {
        LENGTH_BYTES + if self.has_checksum { CHECKSUM_BYTES } else { 0 }
    }

    /// Appends a frame whose payload is what `write` appends. On failure `out` is as it was.
    pub fn encode(
        self,
        out: &mut Vec<u8>,
        write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
    ) -> io::Result<()> {
        let start = out.len();
        let payload_start = start + self.header_bytes();
        out.resize(payload_start, 0);
        write(out)
            .and_then(|()| self.check_length(out.len() - payload_start))
            .inspect_err(|_| out.truncate(start))?;
        let (header, payload) = out[start..].split_at_mut(self.header_bytes());
        self.fill_header(header, payload.len(), || xxh3_64(payload));
        Ok(())
    }

    /// Appends only the header of a frame whose payload is these pieces.
    pub fn encode_header(self, out: &mut Vec<u8>, pieces: &[impl AsRef<[u8]>]) -> io::Result<()> {
        let (start, bytes) = (out.len(), pieces.iter().map(|piece| piece.as_ref().len()).sum());
        self.check_length(bytes)?;
        out.resize(start + self.header_bytes(), 0);
        self.fill_header(&mut out[start..], bytes, || {
            let mut hasher = Xxh3::new();
            pieces.iter().for_each(|piece| hasher.update(piece.as_ref()));
            hasher.digest()
        });
        Ok(())
    }

    fn fill_header(self, header: &mut [u8], payload_bytes: usize, checksum: impl FnOnce() -> u64) {
        header[..LENGTH_BYTES].copy_from_slice(&(payload_bytes as u32).to_le_bytes());
        if self.has_checksum {
            header[LENGTH_BYTES..].copy_from_slice(&checksum().to_le_bytes());
        }
    }

    /// How many bytes `input` must have before its first frame can be decoded, as far as it tells.
    pub fn wanted_bytes(self, input: &[u8]) -> io::Result<usize> {
        let payload_bytes = input.first_chunk().map_or(0, |&length| u32::from_le_bytes(length) as usize);
        self.check_length(payload_bytes)?;
        Ok(self.header_bytes() + payload_bytes)
    }

    /// Takes the first frame off `input` if it is whole, and returns its payload.
    pub fn decode<'a>(self, input: &mut &'a [u8]) -> io::Result<Option<&'a [u8]>> {
        let Some((frame, rest)) = input.split_at_checked(self.wanted_bytes(input)?) else { return Ok(None) };
        let (header, payload) = frame.split_at(self.header_bytes());
        if self.has_checksum && header[LENGTH_BYTES..] != xxh3_64(payload).to_le_bytes() {
            return Err(invalid("a message has a wrong checksum"));
        }
        *input = rest;
        Ok(Some(payload))
    }

    /// Delivers each frame that `fresh` completes. Only frames that come in pieces pass through `partial`,
    /// which holds the start of one between calls. Returns how many bytes were copied there.
    pub fn split(
        self,
        mut fresh: &[u8],
        partial: &mut Vec<u8>,
        mut deliver: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<usize> {
        let fresh_bytes = fresh.len();
        while !partial.is_empty() && !fresh.is_empty() {
            let (piece, rest) = fresh.split_at(fresh.len().min(self.wanted_bytes(partial)? - partial.len()));
            partial.extend_from_slice(piece);
            fresh = rest;
            if let Some(payload) = self.decode(&mut &partial[..])? {
                deliver(payload)?;
                discard(partial, partial.len());
            }
        }
        let joined_bytes = fresh_bytes - fresh.len();
        while let Some(payload) = self.decode(&mut fresh)? {
            deliver(payload)?;
        }
        partial.extend_from_slice(fresh);
        Ok(joined_bytes + fresh.len())
    }

    fn check_length(self, bytes: usize) -> io::Result<()> {
        if bytes > self.max_payload_bytes {
            return Err(invalid(format!(
                "a message of {bytes} bytes is over the limit of {}",
                self.max_payload_bytes
            )));
        }
        Ok(())
    }
}

/// Removes the first `bytes`.
pub fn discard(buffer: &mut Vec<u8>, bytes: usize) {
    if bytes > 0 {
        buffer.drain(..bytes);
        if buffer.capacity() > KEPT_BUFFER_BYTES.max(buffer.len() * 4) {
            buffer.shrink_to_fit();
        }
    }
}

pub fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const FRAMING: Framing = Framing { has_checksum: true, max_payload_bytes: 8 };

    fn framed(payload: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        FRAMING.encode(&mut out, |out| out.write_all(payload)).unwrap();
        out
    }

    #[test]
    fn a_frame_is_decoded_only_when_whole() {
        let frame = framed(b"hello");
        for end in 0..frame.len() {
            assert_eq!(FRAMING.decode(&mut &frame[..end]).unwrap(), None);
        }
        assert_eq!(FRAMING.decode(&mut &frame[..]).unwrap(), Some(&b"hello"[..]));
    }

    #[test]
    fn frames_come_out_the_same_however_the_bytes_are_cut() {
        let payloads = [&b"hello"[..], b"", b"12345678", b"x"];
        let bytes = payloads.map(framed).concat();
        let is_edge =
            |at| (1..payloads.len()).any(|count| payloads.map(framed)[..count].concat().len() == at);
        for piece_bytes in 1..=bytes.len() {
            let (mut partial, mut delivered, mut copied_bytes) = (Vec::new(), Vec::new(), 0);
            for piece in bytes.chunks(piece_bytes) {
                let deliver = |payload: &[u8]| {
                    delivered.push(payload.to_vec());
                    Ok(())
                };
                copied_bytes += FRAMING.split(piece, &mut partial, deliver).unwrap();
            }
            assert_eq!(delivered, payloads);
            assert_eq!(copied_bytes == 0, (piece_bytes..bytes.len()).step_by(piece_bytes).all(is_edge));
        }
    }

    #[test]
    fn no_flipped_bit_yields_a_message() {
        let frame = [framed(b"hello"), framed(b"next")].concat();
        for bit in 0..framed(b"hello").len() * 8 {
            let mut damaged = frame.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(FRAMING.decode(&mut &damaged[..]).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn the_limit_holds_in_both_directions() {
        assert!(FRAMING.decode(&mut &9u32.to_le_bytes()[..]).is_err());
        let mut out = framed(b"kept");
        assert!(FRAMING.encode(&mut out, |out| out.write_all(&[0; 9])).is_err());
        assert_eq!(out, framed(b"kept"));
    }
}
