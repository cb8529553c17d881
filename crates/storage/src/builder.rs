//! Builds a store aside, as one run that no manifest names yet.

use std::sync::Arc;

use bytes::Bytes;

use crate::disk::{Directory, FileKind, FileName, RunWriter, Table, io_error};
use crate::keys::empty_key;
use crate::merge::Entry;
use crate::{Builder, MAX_ROW_KEY_BYTES, Result, Row, StorageError, StoreId};

enum Stage {
    Unstarted,
    Writing(Box<RunWriter>),
    Finished {
        index: u64,
        tables: Vec<Arc<Table>>,
    },
    /// Installed, or failed.
    Spent,
}

pub struct LsmBuilder {
    directory: Arc<Directory>,
    /// The file that tells recovery that the store's tables may lack a manifest.
    marker: FileName,
    last_key: Bytes,
    stage: Stage,
}

impl LsmBuilder {
    pub fn new(directory: Arc<Directory>, store: StoreId) -> Self {
        let marker = directory.new_name(store, FileKind::Aside);
        Self { marker, directory, last_key: empty_key(), stage: Stage::Unstarted }
    }

    /// The log index and the rows that were built for `store`.
    pub fn take_finished(&mut self, store: StoreId) -> Result<(u64, Vec<Arc<Table>>)> {
        match std::mem::replace(&mut self.stage, Stage::Spent) {
            Stage::Finished { index, tables } if store == self.marker.store => Ok((index, tables)),
            stage => {
                self.stage = stage;
                Err(self.refusal("it is unfinished, or for another store"))
            }
        }
    }

    /// Unless the writer is put back, the builder has failed.
    fn take_writer(&mut self) -> Result<Box<RunWriter>> {
        match std::mem::replace(&mut self.stage, Stage::Spent) {
            Stage::Unstarted => {
                self.directory.write_synced(self.marker, &[])?;
                self.directory.sync()?;
                Ok(Box::new(RunWriter::new(self.directory.clone(), self.marker.store, 0)))
            }
            Stage::Writing(writer) => Ok(writer),
            Stage::Finished { .. } | Stage::Spent => Err(self.refusal("it has finished or failed")),
        }
    }

    fn refusal(&self, reason: &str) -> StorageError {
        let cause = std::io::Error::new(std::io::ErrorKind::InvalidInput, reason);
        io_error("build", &self.directory.path(self.marker))(cause)
    }
}

impl Builder for LsmBuilder {
    fn add(&mut self, rows: Vec<Row>) -> Result<()> {
        let mut writer = self.take_writer()?;
        for Row { key, value } in rows {
            if key <= self.last_key || key.len() > MAX_ROW_KEY_BYTES {
                return Err(self.refusal("a key is out of order, empty or too long"));
            }
            self.last_key = key.clone();
            writer.add(Entry { key, value: Some(value) })?;
        }
        self.stage = Stage::Writing(writer);
        Ok(())
    }

    fn finish(&mut self, index: u64) -> Result<()> {
        self.stage = Stage::Finished { index, tables: self.take_writer()?.finish()? };
        Ok(())
    }
}

impl Drop for LsmBuilder {
    fn drop(&mut self) {
        let is_started = !matches!(std::mem::replace(&mut self.stage, Stage::Spent), Stage::Unstarted);
        // The tables must be gone, or listed, for good before the marker goes.
        if is_started && self.directory.sync().is_ok() {
            self.directory.remove(self.marker);
        }
    }
}
