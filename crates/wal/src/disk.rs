//! Segment files, and I/O that goes past the page cache.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FallocateFlags, IFlags, fallocate, ioctl_getflags, ioctl_setflags};
use storage::{Result, StorageError};

use crate::SEGMENT_BYTES;

/// Every read and write of a segment starts and ends on a multiple of this.
pub const BLOCK_BYTES: usize = 4096;

/// Small enough that an append never queues long behind one such write.
const ZERO_FILL_BYTES: usize = (SEGMENT_BYTES as usize / 256).next_multiple_of(BLOCK_BYTES);

pub fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> StorageError {
    move |cause| StorageError::Io { action, path: path.to_owned(), cause: Arc::new(cause) }
}

pub fn damaged(path: &Path, cause: impl Into<String>) -> StorageError {
    StorageError::Damaged { path: path.to_owned(), cause: cause.into() }
}

/// Asks btrfs to overwrite the files made in `dir` in place. That needs no room, and frames have checksums anyway.
pub fn prefer_overwriting(dir: &Path) {
    // Other file systems refuse the flag.
    let _ = File::open(dir).map(|dir| ioctl_setflags(&dir, ioctl_getflags(&dir)? | IFlags::NOCOW));
}

pub fn segment_path(dir: &Path, number: u32) -> PathBuf {
    dir.join(format!("{number:010}.log"))
}

/// The numbers of the segment files in `dir`, rising.
pub fn list_segments(dir: &Path) -> Result<Vec<u32>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(dir).map_err(cannot("list", dir))? {
        let path = entry.map_err(cannot("list", dir))?.path();
        let number = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
        numbers.extend(number.filter(|&number| segment_path(dir, number) == path));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

pub fn delete_segment(dir: &Path, number: u32) -> Result<()> {
    let path = segment_path(dir, number);
    fs::remove_file(&path).map_err(cannot("delete", &path))
}

/// Writes a segment in full, so that overwriting it later changes no metadata.
///
/// Without `fills`, the space is only reserved, and the first write to each block also syncs metadata.
pub fn create_segment(dir: &Path, number: u32, fills: bool, between_writes: impl Fn()) -> Result<()> {
    let path = segment_path(dir, number);
    let fill = || {
        File::create(&path)?;
        let (file, _) = open_direct(&path, File::options().write(true), false)?;
        if !fills && fallocate(&file, FallocateFlags::empty(), 0, SEGMENT_BYTES.into()).is_ok() {
            return file.sync_all();
        }
        let zeros = AlignedBuffer::zeroed(ZERO_FILL_BYTES);
        for offset in (0..SEGMENT_BYTES.into()).step_by(ZERO_FILL_BYTES) {
            file.write_all_at(&zeros, offset)?;
            between_writes();
        }
        file.sync_all()
    };
    fill().map_err(|cause| {
        // Gives the space back at once. If this fails too, the next open deletes the file.
        let _ = fs::remove_file(&path);
        cannot("create", &path)(cause)
    })
}

/// Syncs a file or a directory.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(cannot("sync", path))
}

/// Opens with `O_DIRECT`, and `O_DSYNC` if asked, or else plainly. Also returns whether the flags hold.
#[cfg(target_os = "linux")]
fn open_direct(path: &Path, options: &OpenOptions, dsync: bool) -> io::Result<(File, bool)> {
    use std::os::unix::fs::OpenOptionsExt;

    // rustix's `OFlags::DSYNC` is really `O_SYNC`, which also waits for the file's timestamps.
    let flags = if dsync { libc::O_DIRECT | libc::O_DSYNC } else { libc::O_DIRECT };
    match options.clone().custom_flags(flags).open(path) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok((options.open(path)?, false)),
        opened => Ok((opened?, true)),
    }
}

#[cfg(not(target_os = "linux"))]
fn open_direct(path: &Path, options: &OpenOptions, _dsync: bool) -> io::Result<(File, bool)> {
    Ok((options.open(path)?, false))
}

/// An open segment. Buffers come from an [`AlignedBuffer`].
pub struct Segment {
    pub number: u32,
    path: PathBuf,
    file: File,
    writes_sync: bool,
}

impl Segment {
    /// The segment `number`, from `slot` if it is the one open there.
    pub fn cached<'a>(slot: &'a mut Option<Self>, dir: &Path, number: u32) -> Result<&'a Self> {
        let segment = match slot.take() {
            Some(segment) if segment.number == number => segment,
            _ => Self::open(dir, number)?,
        };
        Ok(slot.insert(segment))
    }

    pub fn open(dir: &Path, number: u32) -> Result<Self> {
        let path = segment_path(dir, number);
        let (file, writes_sync) = open_direct(&path, File::options().read(true).write(true), true)
            .map_err(cannot("open", &path))?;
        Ok(Self { number, path, file, writes_sync })
    }

    pub fn read(&self, blocks: &mut [u8], offset: u32) -> Result<()> {
        self.file.read_exact_at(blocks, offset.into()).map_err(cannot("read", &self.path))
    }

    pub fn write_and_sync(&self, blocks: &[u8], offset: u32) -> Result<()> {
        self.file.write_all_at(blocks, offset.into()).map_err(cannot("write", &self.path))?;
        if !self.writes_sync {
            self.file.sync_data().map_err(cannot("sync", &self.path))?;
        }
        Ok(())
    }
}

/// Memory that starts on a block edge, as `O_DIRECT` needs.
pub struct AlignedBuffer {
    memory: Vec<u8>,
    start: usize,
}

impl AlignedBuffer {
    pub fn zeroed(bytes: usize) -> Self {
        let mut memory = vec![0; bytes + BLOCK_BYTES];
        let start = memory.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        memory.truncate(start + bytes);
        Self { memory, start }
    }

    /// Grows to at least `bytes`, keeping the contents.
    pub fn grow(&mut self, bytes: usize) {
        if bytes > self.len() {
            let mut larger = Self::zeroed(bytes.next_power_of_two());
            larger[..self.len()].copy_from_slice(self);
            *self = larger;
        }
    }
}

impl Deref for AlignedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.start..]
    }
}

impl DerefMut for AlignedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..]
    }
}
