//! The backup file: a header, the volumes, blocks of packed rows, and a trailer. `docs/internals/backup.md` has the format.
//!
//! Each checksum is seeded with the one before, so a frame that is lost, repeated or moved is noticed.

use std::collections::BTreeSet;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use commands::{blocks, packed};
use serde::{Deserialize, Serialize};
use volume::{Secret, Volume, VolumeId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const MAGIC: &[u8; 8] = b"RLBACKUP";
/// Format 1 differs only in that no string has a row for its bytes.
const VERSION: u32 = 2;

const ROWS: u8 = 1;
const TRAILER: u8 = 2;
const VOLUMES: u8 = 3;

/// A frame's kind, the length of its payload, and the length of its rows once decompressed.
const FRAME_HEAD_BYTES: usize = 9;
const CHECKSUM_BYTES: usize = 8;
/// No byte of LZ4 stands for more. A frame that claims more gets no buffer.
const LZ4_MAX_RATIO: usize = 255;

/// A volume's definition.
#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SavedVolume {
    /// As in the keys of its rows.
    pub id: u64,
    pub name: String,
    pub blocks: u64,
    pub secret: Option<String>,
}

impl From<Volume> for SavedVolume {
    fn from(Volume { id, name, blocks, secret, .. }: Volume) -> Self {
        Self { id, name, blocks, secret: secret.as_ref().map(Secret::reveal) }
    }
}

impl SavedVolume {
    /// `None` if the secret is malformed.
    pub fn restored(self, uuid: [u8; 16]) -> Option<Volume> {
        let secret = self.secret.map_or(Some(None), |text| Secret::parse(&text).map(Some))?;
        Some(Volume { id: self.id, name: self.name, uuid, blocks: self.blocks, secret })
    }
}

/// Whether a row belongs in a file that has these volumes. The tokens of their writers don't.
fn belongs(row: &packed::Row, volumes: &BTreeSet<VolumeId>) -> bool {
    row.db != blocks::DATABASE
        || blocks::volume_of_block(row.key, row.value).is_some_and(|id| volumes.contains(&id))
}

/// Makes the parts of a file, in order.
pub struct Encoder {
    checksum: u64,
    row_bytes: u64,
    volumes: BTreeSet<VolumeId>,
}

impl Encoder {
    /// Also returns the header.
    pub fn new(taken_at_ms: u64) -> (Self, Vec<u8>) {
        let mut encoder = Self { checksum: 0, row_bytes: 0, volumes: BTreeSet::new() };
        let header = encoder.seal(&[MAGIC, &VERSION.to_be_bytes(), &taken_at_ms.to_be_bytes()]);
        (encoder, header)
    }

    /// Call before the first block. Without volumes there is no frame.
    pub fn volumes(&mut self, volumes: &[SavedVolume]) -> Vec<u8> {
        self.volumes = volumes.iter().map(|volume| volume.id).collect();
        let json = serde_json::to_vec(volumes).expect("they are plain data");
        if volumes.is_empty() { Vec::new() } else { self.frame(VOLUMES, &json, json.len()) }
    }

    pub fn block(&mut self, rows: &[u8]) -> Vec<u8> {
        let (all, mut kept) = (|| packed::unpack(rows).flatten(), Vec::new());
        let rows = if all().all(|row| belongs(&row, &self.volumes)) {
            rows
        } else {
            all()
                .filter(|row| belongs(row, &self.volumes))
                .for_each(|row| packed::push(row.key, row.value, &mut kept));
            &kept
        };
        self.row_bytes += rows.len() as u64;
        self.frame(ROWS, &lz4_flex::compress(rows), rows.len())
    }

    pub fn trailer(mut self) -> Vec<u8> {
        self.frame(TRAILER, &self.row_bytes.to_be_bytes(), 0)
    }

    fn frame(&mut self, kind: u8, payload: &[u8], row_bytes: usize) -> Vec<u8> {
        let lengths = [payload.len(), row_bytes].map(|length| (length as u32).to_be_bytes());
        self.seal(&[&[kind], lengths.as_flattened(), payload])
    }

    fn seal(&mut self, parts: &[&[u8]]) -> Vec<u8> {
        let mut bytes =
            Vec::with_capacity(parts.iter().map(|part| part.len()).sum::<usize>() + CHECKSUM_BYTES);
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        self.checksum = xxh3_64_with_seed(&bytes, self.checksum);
        bytes.extend_from_slice(&self.checksum.to_be_bytes());
        bytes
    }
}

/// What a [`Reader`] has read so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    pub taken_at_ms: u64,
    pub keys: u64,
    pub volumes: usize,
    pub row_bytes: u64,
    pub file_bytes: u64,
    /// The latest. The trailer's covers the whole file.
    pub checksum: u64,
}

/// Checks everything that it reads, down to each row.
pub struct Reader<R> {
    input: R,
    /// The header or frame that was read last, as it is in the file.
    pub part: Vec<u8>,
    pub contents: Contents,
    /// Known once a block or the trailer is read.
    pub volumes: Vec<SavedVolume>,
}

impl<R: Read> Reader<R> {
    /// Reads the header.
    pub fn new(input: R) -> Result<Self> {
        let mut reader = Self { input, part: Vec::new(), contents: Contents::default(), volumes: Vec::new() };
        ensure!(reader.read(MAGIC.len())? == MAGIC, "it is not a Ringleader backup");
        let version = u32::from_be_bytes(reader.read_array()?);
        ensure!(
            (1..=VERSION).contains(&version),
            "it has format {version}, and this build reads up to {VERSION}: it is damaged, or needs a newer build"
        );
        reader.contents.taken_at_ms = u64::from_be_bytes(reader.read_array()?);
        reader.check_sum()?;
        Ok(reader)
    }

    /// The packed rows of the next frame, which may be none. `None` once the trailer has shown that the file is whole.
    pub fn next_rows(&mut self) -> Result<Option<Vec<u8>>> {
        let damaged = format!("it is damaged in the frame at byte {}", self.contents.file_bytes);
        self.part.clear();
        let [kind] = self.read_array()?;
        let payload_bytes = u32::from_be_bytes(self.read_array()?) as usize;
        let row_bytes = u32::from_be_bytes(self.read_array()?) as usize;
        let longest = lz4_flex::block::get_maximum_output_size(row_bytes);
        ensure!(row_bytes <= packed::MAX_BYTES && payload_bytes <= longest, damaged);
        self.read(payload_bytes)?;
        self.check_sum()?;
        let payload = &self.part[FRAME_HEAD_BYTES..][..payload_bytes];
        match kind {
            ROWS if row_bytes <= payload_bytes.saturating_mul(LZ4_MAX_RATIO) => {
                let rows = lz4_flex::decompress(payload, row_bytes).ok();
                let rows = rows.filter(|rows| rows.len() == row_bytes).context(damaged.clone())?;
                self.contents.keys += count_keys(&rows, &self.volumes).ok().context(damaged)?;
                self.contents.row_bytes += row_bytes as u64;
                Ok(Some(rows))
            }
            VOLUMES if self.volumes.is_empty() && self.contents.row_bytes == 0 => {
                self.volumes = serde_json::from_slice(payload).ok().context(damaged)?;
                self.contents.volumes = self.volumes.len();
                Ok(Some(Vec::new()))
            }
            TRAILER if payload == self.contents.row_bytes.to_be_bytes() => {
                let extra_bytes = self.input.read(&mut [0])?;
                ensure!(extra_bytes == 0, "it is damaged: more bytes follow its trailer");
                Ok(None)
            }
            _ => bail!(damaged),
        }
    }

    fn check_sum(&mut self) -> Result<()> {
        let expected = xxh3_64_with_seed(&self.part, self.contents.checksum);
        self.contents.checksum = u64::from_be_bytes(self.read_array()?);
        let end = self.contents.file_bytes;
        ensure!(self.contents.checksum == expected, "it is damaged: the checksum before byte {end} is wrong");
        Ok(())
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.read(N)?.try_into()?)
    }

    fn read(&mut self, bytes: usize) -> Result<&[u8]> {
        let start = self.part.len();
        let read = self.input.by_ref().take(bytes as u64).read_to_end(&mut self.part)?;
        self.contents.file_bytes += read as u64;
        ensure!(read == bytes, "it is cut short after {} bytes", self.contents.file_bytes);
        Ok(&self.part[start..])
    }
}

fn count_keys(rows: &[u8], volumes: &[SavedVolume]) -> Result<u64, packed::Malformed> {
    let volumes = volumes.iter().map(|volume| volume.id).collect();
    let count = |row: packed::Row| match belongs(&row, &volumes) {
        true => row.check().map(|_| u64::from(row.is_key())),
        false => Err(packed::Malformed),
    };
    packed::unpack(rows).map(|row| row.and_then(count)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The header, a block for each of `blocks`, and the trailer.
    fn parts(blocks: &[Vec<u8>]) -> Vec<Vec<u8>> {
        let (mut encoder, header) = Encoder::new(1234);
        let mut parts = vec![header];
        parts.extend(blocks.iter().map(|rows| encoder.block(rows)));
        parts.push(encoder.trailer());
        parts
    }

    fn sample() -> Vec<Vec<u8>> {
        let block = |db| {
            let mut rows = Vec::new();
            packed::push_string(db, b"key", &[b'v'; 100], None, &mut rows);
            rows
        };
        (0..3).map(block).collect()
    }

    fn read(file: &[u8]) -> Result<(Vec<Vec<u8>>, Contents)> {
        let mut reader = Reader::new(file)?;
        let blocks = std::iter::from_fn(|| reader.next_rows().transpose()).collect::<Result<_>>()?;
        Ok((blocks, reader.contents))
    }

    #[test]
    fn a_file_reads_back() {
        let file = parts(&sample()).concat();
        let (blocks, contents) = read(&file).unwrap();
        assert_eq!(blocks, sample());
        assert_eq!((contents.taken_at_ms, contents.keys, contents.file_bytes), (1234, 3, file.len() as u64));
        assert!(contents.file_bytes < contents.row_bytes);
    }

    #[test]
    fn rows_that_compress_as_well_as_any_can_read_back() {
        let mut rows = Vec::new();
        packed::push_string(0, b"key", &vec![0; 4 << 20], None, &mut rows);
        let blocks = [rows, Vec::new()];
        assert_eq!(read(&parts(&blocks).concat()).unwrap().0, blocks);
    }

    #[test]
    fn every_cut_and_every_flipped_bit_is_noticed() {
        let file = parts(&sample()).concat();
        for at in 0..file.len() {
            assert!(read(&file[..at]).unwrap_err().to_string().contains("cut short"), "cut at {at}");
            for bit in 0..8 {
                let mut damaged = file.clone();
                damaged[at] ^= 1 << bit;
                assert!(read(&damaged).is_err(), "bit {bit} of byte {at}");
            }
        }
    }

    #[test]
    fn lost_repeated_and_swapped_frames_are_noticed() {
        let parts = parts(&sample());
        for order in [&[0, 1, 3, 4][..], &[0, 1, 1, 2, 3, 4], &[0, 2, 1, 3, 4], &[0, 1, 2, 3, 4, 4]] {
            let file: Vec<_> = order.iter().flat_map(|&index| parts[index].clone()).collect();
            assert!(read(&file).unwrap_err().to_string().contains("damaged"), "{order:?}");
        }
    }

    #[test]
    fn a_malformed_row_is_noticed_under_a_good_checksum() {
        let mut rows = Vec::new();
        packed::push(b"\0members", b"", &mut rows);
        assert!(read(&parts(&[rows]).concat()).unwrap_err().to_string().contains("damaged"));
    }
}
