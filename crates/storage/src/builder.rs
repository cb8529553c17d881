//! Builds a store aside, as one run that no manifest names yet.
//!
//! The table library's writer cannot move between threads as a builder may, so it gets a thread of its own.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use bytes::Bytes;

use crate::disk::{Directory, FileKind, FileName, Run, RunWriter, io_error};
use crate::keys::DeletedRanges;
use crate::merge::Entry;
use crate::{Builder, MAX_ROW_KEY_BYTES, Result, Row, StorageError, StoreId};

enum Step {
    Add(Vec<Row>),
    Finish,
}

enum Stage {
    Unstarted,
    Writing {
        steps: SyncSender<Step>,
        thread: JoinHandle<Result<Run>>,
    },
    Finished {
        index: u64,
        run: Run,
    },
    /// Installed, or failed.
    Spent,
}

pub struct LsmBuilder {
    directory: Arc<Directory>,
    /// The file that tells recovery that the store's tables may lack a manifest.
    marker: FileName,
    stage: Stage,
}

impl LsmBuilder {
    pub fn new(directory: Arc<Directory>, store: StoreId) -> Self {
        Self { marker: directory.new_name(store, FileKind::Aside), directory, stage: Stage::Unstarted }
    }

    /// The log index and the rows that were built for `store`.
    pub fn take_finished(&mut self, store: StoreId) -> Result<(u64, Run)> {
        match std::mem::replace(&mut self.stage, Stage::Spent) {
            Stage::Finished { index, run } if store == self.marker.store => Ok((index, run)),
            stage => {
                self.stage = stage;
                Err(refusal(&self.directory, self.marker, "it is unfinished, or for another store"))
            }
        }
    }

    /// Returns whether the thread took the step.
    fn send(&mut self, step: Step) -> Result<bool> {
        if matches!(self.stage, Stage::Unstarted) {
            let (steps, inbox) = sync_channel(0);
            let (directory, marker) = (self.directory.clone(), self.marker);
            let thread = std::thread::Builder::new()
                .name("store-build".into())
                .spawn(move || write(&directory, marker, &inbox))
                .map_err(io_error("start a thread for", &self.directory.path(marker)))?;
            self.stage = Stage::Writing { steps, thread };
        }
        Ok(matches!(&self.stage, Stage::Writing { steps, .. } if steps.send(step).is_ok()))
    }

    fn join(&mut self) -> Result<Run> {
        let Stage::Writing { steps, thread } = std::mem::replace(&mut self.stage, Stage::Spent) else {
            return Err(refusal(&self.directory, self.marker, "it has finished or failed"));
        };
        drop(steps);
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn write(directory: &Arc<Directory>, marker: FileName, steps: &Receiver<Step>) -> Result<Run> {
    directory.write_synced(marker, &[])?;
    directory.sync()?;
    let mut writer = RunWriter::new(directory.clone(), marker.store);
    let mut last_key = Bytes::new();
    for step in steps {
        let Step::Add(rows) = step else { return writer.finish(DeletedRanges::default()) };
        for Row { key, value } in rows {
            if key <= last_key || key.len() > MAX_ROW_KEY_BYTES {
                return Err(refusal(directory, marker, "a key is out of order, empty or too long"));
            }
            // The table's index keeps some keys, which must not keep the messages that they came in.
            last_key = Bytes::copy_from_slice(&key);
            writer.add(Entry { key: last_key.clone(), value: Some(value) })?;
        }
    }
    Err(refusal(directory, marker, "it was given up"))
}

fn refusal(directory: &Directory, marker: FileName, reason: &str) -> StorageError {
    io_error("build", &directory.path(marker))(std::io::Error::new(std::io::ErrorKind::InvalidInput, reason))
}

impl Builder for LsmBuilder {
    /// An error in writing these rows is returned by the next call.
    fn add(&mut self, rows: Vec<Row>) -> Result<()> {
        if self.send(Step::Add(rows))? { Ok(()) } else { self.join().map(drop) }
    }

    fn finish(&mut self, index: u64) -> Result<()> {
        self.send(Step::Finish)?;
        self.stage = Stage::Finished { index, run: self.join()? };
        Ok(())
    }
}

impl Drop for LsmBuilder {
    fn drop(&mut self) {
        if !matches!(self.stage, Stage::Unstarted) {
            drop(self.join());
            // The tables must be gone, or listed, for good before the marker goes.
            if self.directory.sync().is_ok() {
                self.directory.remove(self.marker);
            }
        }
    }
}
