//! The file that says which segments make up the log, so that a missing one is noticed.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};
use storage::{Result, StorageError};
use xxhash_rust::xxh3::xxh3_64;

use crate::disk::{self, cannot, damaged};

const MAGIC: &[u8; 8] = b"RINGWAL\n";
/// Also covers the records that `replication` puts into batches. Format 2 gave entries a header.
const FORMAT: u32 = 2;

/// One sector, which a disk overwrites whole or not at all.
const MANIFEST_BYTES: usize = 512;
const CHECKED_BYTES: usize = MANIFEST_BYTES - 8;

/// Leaves room for the spares that come after it.
const MAX_SEGMENT: u32 = u32::MAX - (1 << 16);

pub struct Manifest {
    path: PathBuf,
    format: u32,
    pub salt: u64,
    /// These exist in full. The last few are not used yet.
    pub segments: Range<u32>,
}

impl Manifest {
    /// Reads the manifest in `dir`, or starts a new log there.
    pub fn open(dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir).map_err(cannot("create", dir))?;
        disk::prefer_overwriting(dir);
        let path = dir.join("manifest");
        let mut bytes = Vec::new();
        let read =
            File::open(&path).and_then(|file| file.take(MANIFEST_BYTES as u64).read_to_end(&mut bytes));
        let mut manifest = match read {
            Ok(_) => Self::decode(path, &bytes)?,
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(cannot("read", &path)(error));
            }
            Err(_) if disk::list_segments(dir)?.is_empty() => Self::create(path)?,
            Err(_) => return Err(damaged(&path, "the file is missing")),
        };
        // After a failed sync, the cache holds bytes that no later sync would write.
        manifest.store(manifest.segments.clone())?;
        // A process that was killed may have left these unsynced.
        for path in [dir, &dir.join("..")] {
            disk::sync(path)?;
        }
        Ok(manifest)
    }

    /// Keeps older builds from opening the log, before anything is appended that they could not read.
    pub fn raise_format(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.format, FORMAT) {
            FORMAT => Ok(()),
            _ => self.store(self.segments.clone()),
        }
    }

    /// Durably changes the list. Overwrites in place, because that works on most full disks.
    pub fn store(&mut self, segments: Range<u32>) -> Result<()> {
        self.segments = segments;
        let overwrite = || {
            let file = File::options().write(true).open(&self.path)?;
            file.write_all_at(&self.encode(), 0)?;
            file.sync_data()
        };
        overwrite().map_err(cannot("write", &self.path))
    }

    fn create(path: PathBuf) -> Result<Self> {
        let salt =
            getrandom::u64().map_err(|error| cannot("create", &path)(io::Error::other(error.to_string())))?;
        let draft = path.with_extension("new");
        let manifest = Self { path, format: FORMAT, salt, segments: 1..1 };
        fs::write(&draft, manifest.encode()).map_err(cannot("write", &draft))?;
        disk::sync(&draft)?;
        fs::rename(&draft, &manifest.path).map_err(cannot("rename", &draft))?;
        Ok(manifest)
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32_le(self.format);
        bytes.put_u64_le(self.salt);
        bytes.put_u32_le(self.segments.start);
        bytes.put_u32_le(self.segments.end);
        bytes.resize(CHECKED_BYTES, 0);
        bytes.put_u64_le(xxh3_64(&bytes));
        bytes
    }

    fn decode(path: PathBuf, bytes: &[u8]) -> Result<Self> {
        if bytes.len() < MANIFEST_BYTES || !bytes.starts_with(MAGIC) {
            return Err(damaged(&path, "it is not a log manifest"));
        }
        let (checked, mut checksum) = bytes.split_at(CHECKED_BYTES);
        if checksum.get_u64_le() != xxh3_64(checked) {
            return Err(damaged(&path, "its checksum is wrong"));
        }
        let mut fields = &checked[MAGIC.len()..];
        let found = fields.get_u32_le();
        if found > FORMAT {
            return Err(StorageError::NewerFormat { path, found, supported: FORMAT });
        }
        let (salt, segments) = (fields.get_u64_le(), fields.get_u32_le()..fields.get_u32_le());
        if segments.start > segments.end || segments.end > MAX_SEGMENT {
            return Err(damaged(&path, "its list of segments is impossible"));
        }
        Ok(Self { path, format: found, salt, segments })
    }
}
