//! The parts of a `DUMP` payload: a type, lengths and strings as in Redis's RDB files, a version and a CRC.

use std::borrow::Cow;

use crc::{CRC_64_REDIS, Crc, Table};

use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, check_reply_size, ensure};
use crate::string::SLICE_BYTES;

pub(crate) const BAD_FORMAT: Refusal = Refusal::new("ERR Bad data format");
const BAD_CHECKSUM: Refusal = Refusal::new("ERR DUMP payload version or checksum are wrong");

/// That of Redis 7.2. Any is read, because no version changes what a type means.
const VERSION: u16 = 11;
static CRC: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_REDIS);

// A length's first byte. Below `LENGTH_14` it is the length.
const LENGTH_14: u8 = 0x40;
const LENGTH_32: u8 = 0x80;
const LENGTH_64: u8 = 0x81;
// In place of a string's length.
const INTEGER_8: u8 = 0xc0;
const INTEGER_16: u8 = 0xc1;
const INTEGER_32: u8 = 0xc2;
const COMPRESSED: u8 = 0xc3;

/// What holding a string costs besides its bytes.
const STRING_OVERHEAD_BYTES: usize = 32;
/// However well a payload is compressed.
const MAX_UNPACKED_BYTES: usize = 512 << 20;

#[derive(Default)]
pub(crate) struct Encoder(Vec<u8>);

impl Encoder {
    pub fn new(type_byte: u8) -> Self {
        Self(vec![type_byte])
    }

    pub fn byte(&mut self, byte: u8) {
        self.0.push(byte);
    }

    pub fn number(&mut self, number: u64) {
        let bytes = number.to_be_bytes();
        match number {
            ..0x40 => self.0.push(bytes[7]),
            0x40..0x4000 => self.0.extend([LENGTH_14 | bytes[6], bytes[7]]),
            0x4000..0x1_0000_0000 => self.0.extend([LENGTH_32].iter().chain(&bytes[4..])),
            _ => self.0.extend([LENGTH_64].iter().chain(&bytes)),
        }
    }

    pub fn double(&mut self, number: f64) {
        self.0.extend(number.to_le_bytes());
    }

    pub fn string(&mut self, text: &[u8]) -> Checked {
        check_reply_size(self.0.len() + text.len())?;
        let Some(number) = resp::parse_integer(text).and_then(|number| i32::try_from(number).ok()) else {
            self.number(text.len() as u64);
            self.0.extend_from_slice(text);
            return Ok(());
        };
        let (mark, bytes) = match number {
            -0x80..0x80 => (INTEGER_8, 1),
            -0x8000..0x8000 => (INTEGER_16, 2),
            _ => (INTEGER_32, 4),
        };
        self.0.extend([mark].iter().chain(&number.to_le_bytes()[..bytes]));
        Ok(())
    }

    pub fn finish(mut self, db: &mut Database) -> storage::Result<Vec<u8>> {
        self.0.extend(VERSION.to_le_bytes());
        let checksum = checksum(db, &self.0)?;
        self.0.extend(checksum);
        Ok(self.0)
    }
}

fn checksum(db: &mut Database, bytes: &[u8]) -> storage::Result<[u8; 8]> {
    let mut digest = CRC.digest();
    for slice in bytes.chunks(SLICE_BYTES) {
        digest.update(slice);
        db.view.pause()?;
    }
    Ok(digest.finalize().to_le_bytes())
}

/// Nothing is allocated for a length that the payload only claims.
pub(crate) struct Decoder<'a> {
    rest: &'a [u8],
    unpacked_bytes: usize,
}

impl<'a> Decoder<'a> {
    pub fn open(db: &mut Database, payload: &'a [u8]) -> Outcome<Self> {
        let (signed, signature) = payload.split_last_chunk().ok_or(BAD_CHECKSUM)?;
        let (rest, _version) = signed.split_last_chunk::<2>().ok_or(BAD_CHECKSUM)?;
        ensure(checksum(db, signed)? == *signature, BAD_CHECKSUM)?;
        Ok(Self { rest, unpacked_bytes: 0 })
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn finish(self) -> Checked {
        ensure(self.is_at_end(), BAD_FORMAT)
    }

    pub fn byte(&mut self) -> Checked<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn double(&mut self) -> Checked<f64> {
        Some(f64::from_le_bytes(self.array()?)).filter(|number| !number.is_nan()).ok_or(BAD_FORMAT)
    }

    pub fn number(&mut self) -> Checked<u64> {
        Ok(match self.byte()? {
            first @ ..LENGTH_14 => first.into(),
            first @ LENGTH_14..LENGTH_32 => u16::from_be_bytes([first - LENGTH_14, self.byte()?]).into(),
            LENGTH_32 => u32::from_be_bytes(self.array()?).into(),
            LENGTH_64 => u64::from_be_bytes(self.array()?),
            _ => return Err(BAD_FORMAT),
        })
    }

    pub fn string(&mut self, db: &mut Database) -> Outcome<Cow<'a, [u8]>> {
        let Some(mark @ INTEGER_8..) = self.rest.first().copied() else {
            let text = self.plain_string()?;
            self.unpack(db, STRING_OVERHEAD_BYTES + text.len())?;
            return Ok(text.into());
        };
        self.byte()?;
        self.unpack(db, STRING_OVERHEAD_BYTES)?;
        let number: i32 = match mark {
            INTEGER_8 => i8::from_le_bytes(self.array()?).into(),
            INTEGER_16 => i16::from_le_bytes(self.array()?).into(),
            INTEGER_32 => i32::from_le_bytes(self.array()?),
            COMPRESSED => return Ok(self.compressed_string(db)?.into()),
            _ => return Err(BAD_FORMAT.into()),
        };
        Ok(number.to_string().into_bytes().into())
    }

    fn plain_string(&mut self) -> Checked<&'a [u8]> {
        let length = self.number()?;
        self.take(length)
    }

    /// LZF: runs of literal bytes, and references to earlier output.
    fn compressed_string(&mut self, db: &mut Database) -> Outcome<Vec<u8>> {
        let (packed_length, length) = (self.number()?, self.number()?);
        ensure(length <= resp::size_limit(resp::MAX_BULK_BYTES) as u64, BAD_FORMAT)?;
        let packed = self.take(packed_length)?;
        let (after, mut text) = (std::mem::replace(&mut self.rest, packed), Vec::new());
        while !self.rest.is_empty() && text.len() as u64 <= length {
            let (control, start) = (self.byte()?, text.len());
            if control < 0x20 {
                text.extend_from_slice(self.take(u64::from(control) + 1)?);
            } else {
                let extra = if control >= 0xe0 { self.byte()? } else { 0 };
                let distance = usize::from(u16::from_be_bytes([control & 0x1f, self.byte()?])) + 1;
                let from = start.checked_sub(distance).ok_or(BAD_FORMAT)?;
                // The source may overlap what is being written.
                (from..from + usize::from(control >> 5) + usize::from(extra) + 2)
                    .for_each(|at| text.push(text[at]));
            }
            self.unpack(db, text.len() - start)?;
        }
        self.rest = after;
        ensure(text.len() as u64 == length, BAD_FORMAT)?;
        Ok(text)
    }

    fn unpack(&mut self, db: &mut Database, bytes: usize) -> Outcome {
        let slices = self.unpacked_bytes / SLICE_BYTES;
        self.unpacked_bytes += bytes;
        let too_large = Refusal::new("ERR the payload is too large to restore");
        ensure(self.unpacked_bytes <= resp::size_limit(MAX_UNPACKED_BYTES), too_large)?;
        if self.unpacked_bytes / SLICE_BYTES > slices {
            db.view.pause()?;
        }
        Ok(())
    }

    fn take(&mut self, bytes: u64) -> Checked<&'a [u8]> {
        usize::try_from(bytes).ok().and_then(|bytes| self.rest.split_off(..bytes)).ok_or(BAD_FORMAT)
    }

    fn array<const BYTES: usize>(&mut self) -> Checked<[u8; BYTES]> {
        self.take(BYTES as u64)?.try_into().map_err(|_| BAD_FORMAT)
    }
}
