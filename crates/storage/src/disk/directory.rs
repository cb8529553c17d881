//! The one directory that holds the files of all stores, and what their readers share.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::io::Errno;

use super::open_files::OpenFiles;
use super::pace::{Cost, Intake, MergeShare};
use super::patience::Fetched;
use crate::budget::{Budget, Meter};
use crate::file_name::EXTENSIONS;
pub use crate::file_name::{FileKind, FileName};
use crate::{Result, StorageError, StoreId};

pub struct Directory {
    path: PathBuf,
    next_number: AtomicU64,
    /// Unused files that the disk was too full to remove, as can happen on btrfs.
    unremoved: Mutex<Vec<FileName>>,
    pub budget: Budget,
    pub open_files: OpenFiles,
    pub(super) fetched: parking_lot::Mutex<Fetched>,
    pub intake: Intake,
    pub flush_cost: Cost,
    pub merge_cost: Cost,
    pub merge_share: MergeShare,
    /// About how much of the frozen buffers the running flush has written.
    pub flush_progress_bytes: AtomicU64,
    /// Loaded filters, and what each open table keeps in memory.
    pub resident: Meter,
    pub index_pages: Meter,
    /// The size of all tables, also of those that are being written or are no longer listed.
    pub on_disk: Meter,
}

impl Directory {
    /// Also returns the files that are there.
    pub fn open(path: &Path, budget: Budget, open_files: usize) -> Result<(Arc<Self>, Vec<FileName>)> {
        fs::create_dir_all(path).map_err(io_error("create", path))?;
        let path = path.canonicalize().map_err(io_error("open", path))?;
        path.parent().map(sync_directory).transpose()?;
        let mut names = Vec::new();
        for entry in fs::read_dir(&path).map_err(io_error("list", &path))? {
            let name = entry.map_err(io_error("list", &path))?.file_name();
            names.extend(name.to_str().and_then(FileName::parse));
        }
        let directory = Self {
            path,
            next_number: AtomicU64::new(names.iter().map(|name| name.number).max().unwrap_or(0) + 1),
            unremoved: Mutex::default(),
            budget,
            open_files: OpenFiles::new(open_files),
            fetched: Default::default(),
            intake: Intake::default(),
            flush_cost: Cost::default(),
            merge_cost: Cost::default(),
            merge_share: MergeShare::default(),
            flush_progress_bytes: AtomicU64::new(0),
            resident: Meter::default(),
            index_pages: Meter::default(),
            on_disk: Meter::default(),
        };
        Ok((Arc::new(directory), names))
    }

    pub fn new_name(&self, store: StoreId, kind: FileKind) -> FileName {
        FileName { store, number: self.next_number.fetch_add(1, Relaxed), kind }
    }

    pub fn path(&self, name: FileName) -> PathBuf {
        let extension = EXTENSIONS.iter().find(|(kind, _)| *kind == name.kind).map_or("", |(_, text)| text);
        self.path.join(match name.number {
            0 => format!("{}.{extension}", name.store),
            number => format!("{}-{number}.{extension}", name.store),
        })
    }

    /// For reading.
    pub fn file(&self, name: FileName) -> io::Result<Arc<File>> {
        self.open_files.open(name, || self.path(name))
    }

    pub fn write_synced(&self, name: FileName, contents: &[u8]) -> Result<()> {
        let path = self.path(name);
        let mut file = File::create(&path).map_err(io_error("create", &path))?;
        io::Write::write_all(&mut file, contents).map_err(io_error("write", &path))?;
        file.sync_all().map_err(io_error("sync", &path))
    }

    pub fn rename(&self, from: FileName, to: FileName) -> Result<()> {
        let from = self.path(from);
        fs::rename(&from, self.path(to)).map_err(io_error("rename", &from))
    }

    /// The file is of no use, so a failure stops nothing. The next start tries again at the latest.
    pub fn remove(&self, name: FileName) {
        if let Err(cause) = fs::remove_file(self.path(name))
            && cause.kind() != ErrorKind::NotFound
        {
            self.note_failed_removal(name, cause);
        }
    }

    fn note_failed_removal(&self, name: FileName, cause: io::Error) {
        let error = io_error("remove", &self.path(name))(cause);
        // A name without a number may be in use again by the next try.
        if error.is_disk_full() && name.number > 0 {
            self.unremoved().push(name);
        } else {
            tracing::warn!(%error, "an unused file stays until the next start");
        }
    }

    fn unremoved(&self) -> MutexGuard<'_, Vec<FileName>> {
        self.unremoved.lock().expect("nothing panics while holding the lock")
    }

    /// The files whose removal should be tried again, if there are any.
    pub fn take_unremoved(self: &Arc<Self>) -> Option<Remains> {
        let names = std::mem::take(&mut *self.unremoved());
        (!names.is_empty()).then(|| Remains(self.clone(), names))
    }

    pub fn free_bytes(&self) -> Result<u64> {
        free_bytes(&self.path).map_err(io_error("measure", &self.path))
    }

    pub fn sync(&self) -> Result<()> {
        sync_directory(&self.path)
    }
}

/// Files that are deleted when this is dropped.
pub struct Remains(pub Arc<Directory>, pub Vec<FileName>);

impl Drop for Remains {
    fn drop(&mut self) {
        self.1.iter().for_each(|&name| self.0.remove(name));
    }
}

/// Drops a file from the kernel's cache, so that the next read of it asks the disk.
pub fn uncache(path: &Path) -> Result<()> {
    let file = File::open(path).map_err(read_error(path))?;
    // Where this fails, the cached copy is all that can be checked.
    let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed);
    Ok(())
}

/// The space left on the disk that holds `dir`.
pub fn free_bytes(dir: &Path) -> io::Result<u64> {
    let stats = rustix::fs::statvfs(dir)?;
    // Some file systems report no sizes at all. There, only a write can tell.
    Ok(if stats.f_blocks == 0 { u64::MAX } else { stats.f_bavail.saturating_mul(stats.f_frsize) })
}

fn sync_directory(path: &Path) -> Result<()> {
    File::open(path).and_then(|directory| directory.sync_all()).map_err(io_error("sync", path))
}

pub fn io_error<'a>(action: &'static str, path: &'a Path) -> impl FnOnce(io::Error) -> StorageError + 'a {
    move |cause| StorageError::Io { action, path: path.into(), cause: Arc::new(cause) }
}

pub fn damaged(path: &Path, cause: impl Into<String>) -> StorageError {
    StorageError::Damaged { path: path.into(), cause: cause.into() }
}

/// How Linux reports a bad sector, and bytes that fail the file system's own checks.
const UNREADABLE: [Errno; 4] = [Errno::IO, Errno::BADMSG, Errno::UCLEAN, Errno::NODATA];

/// For a file that a manifest names, so that it is damage if the disk can't give its bytes.
pub fn read_error(path: &Path) -> impl FnOnce(io::Error) -> StorageError + '_ {
    move |cause| match cause.kind() {
        ErrorKind::NotFound => damaged(path, "the file is missing"),
        ErrorKind::UnexpectedEof => damaged(path, "the file is cut short"),
        _ if Errno::from_io_error(&cause).is_some_and(|errno| UNREADABLE.contains(&errno)) => {
            damaged(path, format!("the disk cannot read it: {cause}"))
        }
        _ => io_error("read", path)(cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_that_the_disk_cannot_read_costs_only_its_store() {
        let store_for = |errno: Errno| read_error("stores/7-12.table".as_ref())(errno.into()).damaged_store();
        assert_eq!([Errno::IO, Errno::UCLEAN, Errno::MFILE].map(store_for), [Some(7), Some(7), None]);
    }

    #[test]
    fn a_table_that_the_disk_was_too_full_to_remove_goes_later_and_a_draft_does_not() {
        let dir = tempfile::tempdir().unwrap();
        let (directory, _) = Directory::open(dir.path(), Budget::new(1 << 20), 4).unwrap();
        let names =
            [directory.new_name(7, FileKind::Table), FileName::manifest(7).with_kind(FileKind::Draft)];
        for name in names {
            directory.write_synced(name, b"bytes").unwrap();
            directory.note_failed_removal(name, Errno::NOSPC.into());
        }
        drop(directory.take_unremoved());
        assert_eq!(names.map(|name| directory.path(name).exists()), [false, true]);
        assert!(directory.take_unremoved().is_none());
    }
}
