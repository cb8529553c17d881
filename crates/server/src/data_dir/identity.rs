//! The file that says which node a directory belongs to, and its copy.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use protocol::NodeId;
use serde::{Deserialize, Serialize};
use storage::StorageError;
use xxhash_rust::xxh3::xxh3_64;

use super::{IDENTITY, IDENTITY_TEMP, sync};

/// It also stands for the layout of rows. Format 1 has no expiry index, and no string with a row for its bytes.
const FORMAT: u32 = 2;

#[derive(Serialize, Deserialize)]
pub struct Identity {
    format: u32,
    pub id: NodeId,
    pub name: String,
    /// Counts starts. While it is 0, the log and the stores may not exist yet.
    pub incarnation: u64,
}

impl Identity {
    pub(super) fn create(dir: &Path, name: &str) -> Result<Self> {
        let id = NodeId::from_random(getrandom::u64()?);
        let mut identity = Self { format: FORMAT, id, name: name.to_owned(), incarnation: 0 };
        identity.store(dir)?;
        sync(&dir.join("..")).context("cannot sync the parent of --dir")?;
        Ok(identity)
    }

    /// `None` if there is none. Also returns whether it was damaged, so that its copy had to stand in.
    pub(super) fn load(dir: &Path) -> Result<Option<(Self, bool)>> {
        let (path, temp) = (dir.join(IDENTITY), dir.join(IDENTITY_TEMP));
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            outcome => outcome.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let damage = match Self::decode(&bytes, &path) {
            Err(damage @ StorageError::Damaged { .. }) => damage,
            outcome => return Ok(Some((outcome?, false))),
        };
        // The temporary file is a copy of the identity or its successor, so it never counts too few starts.
        let copy = fs::read(&temp).ok().and_then(|bytes| Self::decode(&bytes, &temp).ok());
        let copy = copy.ok_or_else(|| damage.clone())?;
        tracing::error!("{damage}; it is restored from {}", temp.display());
        Ok(Some((copy, true)))
    }

    /// Also marks the directory as of this format, so that no older build opens what this one goes on to write.
    pub(super) fn store(&mut self, dir: &Path) -> Result<()> {
        self.format = FORMAT;
        let (text, temp, path) = (self.encode(), dir.join(IDENTITY_TEMP), dir.join(IDENTITY));
        let replace = || {
            let mut file = File::options().write(true).create(true).truncate(false).open(&temp)?;
            file.write_all(text.as_bytes())?;
            file.set_len(text.len() as u64)?;
            file.sync_all()?;
            drop(file);
            fs::rename(&temp, &path)?;
            sync(dir)
        };
        replace().with_context(|| format!("cannot write {}", path.display()))?;
        // The copy also holds a block for the next start, which may find the disk full.
        let _ = fs::write(&temp, text).and_then(|()| sync(&temp)).and_then(|()| sync(dir));
        Ok(())
    }

    fn encode(&self) -> String {
        let fields = toml::to_string(self).expect("the fields are plain");
        format!("{fields}checksum = \"{:016x}\"\n", xxh3_64(fields.as_bytes()))
    }

    fn decode(bytes: &[u8], path: &Path) -> Result<Self, StorageError> {
        let text = String::from_utf8_lossy(bytes);
        let intact =
            |text: &str| toml::from_str(text).ok().filter(|identity: &Self| identity.encode() == text);
        // Every format keeps this first line, whatever else it changes.
        let (first_line, rest) = text.split_once('\n').unwrap_or_default();
        let found = first_line.strip_prefix("format = ").and_then(|number| number.parse().ok());
        // If the checksum fits once the number is a known format's, the number is damaged and not newer.
        let is_newer = |found: &u32| {
            *found > FORMAT
                && (1..=FORMAT).all(|known| intact(&format!("format = {known}\n{rest}")).is_none())
        };
        if let Some(found) = found.filter(is_newer) {
            return Err(StorageError::NewerFormat { path: path.into(), found, supported: FORMAT });
        }
        intact(&text)
            .ok_or_else(|| StorageError::Damaged { path: path.into(), cause: "its checksum is wrong".into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flipped_bit_is_damage_and_none_a_newer_format() {
        for format in 1..=FORMAT {
            let identity =
                Identity { format, id: NodeId::from_random(7 << 50), name: "n1".into(), incarnation: 3 };
            let intact = identity.encode().into_bytes();
            assert!(Identity::decode(&intact, Path::new(IDENTITY)).is_ok());
            for bit in 0..intact.len() * 8 {
                let mut bytes = intact.clone();
                bytes[bit / 8] ^= 1 << (bit % 8);
                let outcome = Identity::decode(&bytes, Path::new(IDENTITY));
                assert!(matches!(outcome, Err(StorageError::Damaged { .. })), "bit {bit}");
            }
        }
    }
}
