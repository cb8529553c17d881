//! The protocol data units of NVMe/TCP, in both directions.

use std::ops::Range;

use bytes::{BufMut, BytesMut};
use crc32c::{crc32c, crc32c_append};
use volume::MAX_TRANSFER_BYTES;

use crate::Transport;
use crate::command::{COMMAND_BYTES, Command, Completion};
use crate::fields::Fields;

const COMMON_BYTES: usize = 8;
const DIGEST_BYTES: usize = 4;
/// The longest header, and the most of an offending one that a termination quotes.
const MAX_HEADER_BYTES: usize = 128;

const HAS_HEADER_DIGEST: u8 = 1;
const HAS_DATA_DIGEST: u8 = 2;
const IS_LAST: u8 = 4;

const INITIALIZE: u8 = 0;
const INITIALIZED: u8 = 1;
const HOST_TERMINATION: u8 = 2;
const CONTROLLER_TERMINATION: u8 = 3;
const COMMAND: u8 = 4;
const RESPONSE: u8 = 5;
const HOST_DATA: u8 = 6;
const CONTROLLER_DATA: u8 = 7;
const READY_TO_TRANSFER: u8 = 9;

/// What the two ends agree on in their first PDUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Format {
    pub header_digest: bool,
    pub data_digest: bool,
    /// The data that is sent to the end that asks for this starts at a multiple of one more dword than this.
    pub alignment: u8,
}

/// Why a connection must end, and the offset of the field at fault where there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fatal {
    pub status: u16,
    pub field: u32,
}

impl Fatal {
    pub const OUT_OF_SEQUENCE: Self = Self { status: 2, field: 0 };
    pub const HEADER_DIGEST: Self = Self { status: 3, field: 0 };
    pub const OUT_OF_RANGE: Self = Self { status: 4, field: 0 };
    pub const TOO_LARGE: Self = Self { status: 5, field: 0 };

    pub const fn invalid_field(field: u32) -> Self {
        Self { status: 1, field }
    }

    pub const fn unsupported(field: u32) -> Self {
        Self { status: 6, field }
    }
}

/// A part of a command's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub command_id: u16,
    pub tag: u16,
    pub offset: u32,
    pub bytes: u32,
}

/// The header of a PDU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pdu {
    Initialize(Format),
    Initialized(Format),
    HostTermination(Fatal),
    ControllerTermination(Fatal),
    Command(Command),
    Response(Completion),
    HostData(Transfer),
    ControllerData(Transfer),
    ReadyToTransfer(Transfer),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parsed {
    pub pdu: Pdu,
    /// Where its data lies.
    pub data: Range<usize>,
    /// A wrong data digest fails one command, and not the connection.
    pub is_data_intact: bool,
    pub bytes: usize,
}

/// The length of a type's header, and the most data that it carries.
fn shape(kind: u8) -> Option<(usize, usize)> {
    Some(match kind {
        INITIALIZE | INITIALIZED => (MAX_HEADER_BYTES, 0),
        HOST_TERMINATION | CONTROLLER_TERMINATION => (24, MAX_HEADER_BYTES),
        COMMAND => (COMMON_BYTES + COMMAND_BYTES, Transport::Tcp.capsule_data_bytes()),
        RESPONSE | READY_TO_TRANSFER => (24, 0),
        HOST_DATA | CONTROLLER_DATA => (24, MAX_TRANSFER_BYTES),
        _ => return None,
    })
}

impl Format {
    /// The PDUs that begin and end a connection have no digests and no padding.
    fn for_kind(self, kind: u8) -> Self {
        if kind < COMMAND { Self::default() } else { self }
    }

    /// The flags for digests, and the lengths of the two.
    fn digests(self, has_data: bool) -> (u8, usize, usize) {
        let (header, data) = (self.header_digest, self.data_digest && has_data);
        let flags = (u8::from(header) * HAS_HEADER_DIGEST) | (u8::from(data) * HAS_DATA_DIGEST);
        (flags, usize::from(header) * DIGEST_BYTES, usize::from(data) * DIGEST_BYTES)
    }
}

/// The PDU at the start of `bytes`, or `None` until all of it is there. A length is checked before it is waited for.
pub fn parse(bytes: &[u8], format: Format) -> Result<Option<Parsed>, Fatal> {
    let Some(&[kind, flags, stated_header_bytes, data_offset]) = bytes.first_chunk() else { return Ok(None) };
    let (header_bytes, max_data_bytes) = shape(kind).ok_or(Fatal::invalid_field(0))?;
    ensure(usize::from(stated_header_bytes) == header_bytes, Fatal::invalid_field(2))?;
    let format = format.for_kind(kind);
    ensure((flags & HAS_HEADER_DIGEST != 0) == format.header_digest, Fatal::invalid_field(1))?;
    let header_end = header_bytes + format.digests(false).1;
    let Some(header) = bytes.get(..header_end) else { return Ok(None) };
    let is_sound = !format.header_digest || header.u32_at(header_bytes) == crc32c(&header[..header_bytes]);
    ensure(is_sound, Fatal::HEADER_DIGEST)?;

    let total_bytes = header.u32_at(4) as usize;
    let has_data = total_bytes > header_end;
    let (digest_flags, _, data_digest_bytes) = format.digests(has_data);
    ensure(!has_data || flags & HAS_DATA_DIGEST == digest_flags & HAS_DATA_DIGEST, Fatal::invalid_field(1))?;
    let start = if has_data && kind >= COMMAND { data_offset.into() } else { header_end };
    ensure(start >= header_end, Fatal::invalid_field(3))?;
    let data_bytes = total_bytes.checked_sub(start + data_digest_bytes).ok_or(Fatal::invalid_field(4))?;
    ensure(data_bytes <= max_data_bytes, Fatal::TOO_LARGE)?;
    let pdu = parse_header(header, data_bytes)?;
    if bytes.len() < total_bytes {
        return Ok(None);
    }
    let data = start..start + data_bytes;
    let is_data_intact = data_digest_bytes == 0 || bytes.u32_at(data.end) == crc32c(&bytes[data.clone()]);
    Ok(Some(Parsed { pdu, data, is_data_intact, bytes: total_bytes }))
}

fn parse_header(header: &[u8], data_bytes: usize) -> Result<Pdu, Fatal> {
    let format = || {
        ensure(header.u16_at(8) == 0, Fatal::unsupported(8))?;
        ensure(header[10] < 32, Fatal::invalid_field(10))?;
        let has = |flag| header[11] & flag != 0;
        Ok(Format {
            header_digest: has(HAS_HEADER_DIGEST),
            data_digest: has(HAS_DATA_DIGEST),
            alignment: header[10],
        })
    };
    let fatal = Fatal { status: header.u16_at(8), field: header.u32_at(10) };
    let transfer = Transfer {
        command_id: header.u16_at(8),
        tag: header.u16_at(10),
        offset: header.u32_at(12),
        bytes: header.u32_at(16),
    };
    let carried =
        || ensure(transfer.bytes as usize == data_bytes, Fatal::invalid_field(16)).map(|()| transfer);
    Ok(match header[0] {
        INITIALIZE => Pdu::Initialize(format()?),
        INITIALIZED => Pdu::Initialized(format()?),
        HOST_TERMINATION => Pdu::HostTermination(fatal),
        CONTROLLER_TERMINATION => Pdu::ControllerTermination(fatal),
        COMMAND => Pdu::Command(Command(header.array_at(COMMON_BYTES))),
        RESPONSE => Pdu::Response(Completion::parse(&header.array_at(COMMON_BYTES))),
        HOST_DATA => Pdu::HostData(carried()?),
        CONTROLLER_DATA => Pdu::ControllerData(carried()?),
        _ => Pdu::ReadyToTransfer(transfer),
    })
}

fn ensure(holds: bool, otherwise: Fatal) -> Result<(), Fatal> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// Appends all that comes before a PDU's data, and returns the digest that must follow that, if any.
///
/// A command's data goes in one PDU, which is thus its last.
pub fn encode(
    pdu: &Pdu,
    data: &[impl AsRef<[u8]>],
    format: Format,
    out: &mut BytesMut,
) -> Option<[u8; DIGEST_BYTES]> {
    let mut header = [0; MAX_HEADER_BYTES];
    let kind = encode_fields(pdu, &mut header);
    let (header_bytes, _) = shape(kind).expect("every PDU has a shape");
    let data_bytes: usize = data.iter().map(|part| part.as_ref().len()).sum();
    let (format, has_data) = (format.for_kind(kind), data_bytes > 0);
    let (flags, header_digest_bytes, data_digest_bytes) = format.digests(has_data);
    let header_end = header_bytes + header_digest_bytes;
    let start = if has_data {
        header_end.next_multiple_of(4 * (usize::from(format.alignment) + 1))
    } else {
        header_end
    };
    let last = if matches!(kind, HOST_DATA | CONTROLLER_DATA) { IS_LAST } else { 0 };
    header.set(
        0,
        [kind, flags | last, header_bytes as u8, if has_data && kind >= COMMAND { start as u8 } else { 0 }],
    );
    header.set_u32(4, (start + data_bytes + data_digest_bytes) as u32);
    out.put_slice(&header[..header_bytes]);
    if format.header_digest {
        out.put_u32_le(crc32c(&header[..header_bytes]));
    }
    out.put_bytes(0, start - header_end);
    (data_digest_bytes > 0)
        .then(|| data.iter().fold(0, |sum, part| crc32c_append(sum, part.as_ref())).to_le_bytes())
}

/// Returns the type.
fn encode_fields(pdu: &Pdu, header: &mut [u8]) -> u8 {
    match pdu {
        Pdu::Initialize(format) | Pdu::Initialized(format) => {
            header.set(10, [format.alignment, format.digests(true).0]);
            // The most data in one PDU. From a host it limits the requests for data, of which we send one anyway.
            header.set_u32(12, MAX_TRANSFER_BYTES as u32);
        }
        Pdu::HostTermination(fatal) | Pdu::ControllerTermination(fatal) => {
            header.set_u16(8, fatal.status);
            header.set_u32(10, fatal.field);
        }
        Pdu::Command(command) => header.set(COMMON_BYTES, command.0),
        Pdu::Response(completion) => header.set(COMMON_BYTES, completion.encode()),
        Pdu::HostData(transfer) | Pdu::ControllerData(transfer) | Pdu::ReadyToTransfer(transfer) => {
            header.set_u16(8, transfer.command_id);
            header.set_u16(10, transfer.tag);
            header.set_u32(12, transfer.offset);
            header.set_u32(16, transfer.bytes);
        }
    }
    match pdu {
        Pdu::Initialize(_) => INITIALIZE,
        Pdu::Initialized(_) => INITIALIZED,
        Pdu::HostTermination(_) => HOST_TERMINATION,
        Pdu::ControllerTermination(_) => CONTROLLER_TERMINATION,
        Pdu::Command(_) => COMMAND,
        Pdu::Response(_) => RESPONSE,
        Pdu::HostData(_) => HOST_DATA,
        Pdu::ControllerData(_) => CONTROLLER_DATA,
        Pdu::ReadyToTransfer(_) => READY_TO_TRANSFER,
    }
}

/// A whole PDU.
pub fn to_bytes(pdu: &Pdu, data: &[u8], format: Format) -> Vec<u8> {
    let mut header = BytesMut::new();
    let digest = encode(pdu, &[data], format, &mut header);
    [&header[..], data, digest.as_slice().as_flattened()].concat()
}

/// What a termination quotes of the bytes that caused it.
pub(super) fn offending_header(bytes: &[u8]) -> &[u8] {
    let header_bytes = bytes.first().and_then(|&kind| shape(kind)).map_or(COMMON_BYTES, |(bytes, _)| bytes);
    &bytes[..header_bytes.min(bytes.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    const GUARDED: Format = Format { header_digest: true, data_digest: true, alignment: 7 };

    fn samples() -> [(Pdu, &'static [u8]); 4] {
        let transfer = Transfer { command_id: 1, tag: 2, offset: 4, bytes: 8 };
        [
            (Pdu::Command(Command::new(1)), b"8 bytes!"),
            (Pdu::Command(Command::new(2)), b""),
            (Pdu::HostData(transfer), b"8 bytes!"),
            (Pdu::ReadyToTransfer(transfer), b""),
        ]
    }

    #[test]
    fn a_pdu_reads_back_once_it_is_whole() {
        for ((pdu, data), format) in
            samples().into_iter().flat_map(|sample| [(sample, GUARDED), (sample, Format::default())])
        {
            let bytes = to_bytes(&pdu, data, format);
            let parsed = parse(&bytes, format).unwrap().unwrap();
            assert_eq!((parsed.pdu, &bytes[parsed.data], parsed.bytes), (pdu, data, bytes.len()));
            assert!((0..bytes.len()).all(|end| parse(&bytes[..end], format) == Ok(None)));
        }
    }

    #[test]
    fn digests_notice_every_flipped_bit() {
        let format = Format { alignment: 0, ..GUARDED };
        for bytes in samples().map(|(pdu, data)| to_bytes(&pdu, data, format)) {
            for bit in 0..bytes.len() * 8 {
                let mut damaged = bytes.clone();
                damaged[bit / 8] ^= 1 << (bit % 8);
                assert!(
                    parse(&damaged, format).map_or(true, |parsed| !parsed.unwrap().is_data_intact),
                    "bit {bit}"
                );
            }
        }
    }

    #[test]
    fn scrambled_headers_never_point_outside_their_pdu() {
        let mut rng = fastrand::Rng::with_seed(1);
        let samples = samples().map(|(pdu, data)| to_bytes(&pdu, data, Format::default()));
        for _ in 0..50_000 {
            let mut bytes = samples[rng.usize(..samples.len())].clone();
            (0..2).for_each(|_| bytes[rng.usize(..20)] = rng.u8(..) >> rng.u8(..8));
            if let Ok(Some(parsed)) = parse(&bytes, Format::default()) {
                assert!(parsed.data.end <= parsed.bytes && (24..=bytes.len()).contains(&parsed.bytes));
            }
        }
    }
}
