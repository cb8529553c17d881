//! Serves a [`Disk`] to the kernel, which is told to cache nothing: so a power loss needs no new mount.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{fs, io, thread};

use fuser::{
    BackgroundSession, Config, Errno, FallocateFlags, FileAttr, FileHandle, FileType, Filesystem, FopenFlags,
    Generation, INodeNo, LockOwner, Mode, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData,
    ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs, ReplyWrite, Request, SecurityContext,
    SetAttr, WriteFlags,
};

use crate::{Action, Disk, Files, Inode, Result};

const UNCACHED: Duration = Duration::ZERO;
const BLOCK_BYTES: u32 = 4096;
const MAX_NAME_BYTES: u32 = 255;

/// Unmounts when dropped.
pub struct Mount {
    _session: BackgroundSession,
}

impl Disk {
    /// Needs root. The process that mounts must not use the files itself, or it may be unable to exit.
    pub fn mount(&self, at: &Path) -> io::Result<Mount> {
        self.mount_with(at, None)
    }

    /// Each read takes so long, however many are under way.
    pub fn mount_with_slow_reads(&self, at: &Path, latency: Duration) -> io::Result<Mount> {
        let (sender, reads) = mpsc::channel::<SlowRead>();
        thread::spawn(move || {
            for (start, reply, bytes) in reads {
                thread::sleep(latency.saturating_sub(start.elapsed()));
                reply.data(&bytes);
            }
        });
        self.mount_with(at, Some(sender))
    }

    fn mount_with(&self, at: &Path, slow_reads: Option<Sender<SlowRead>>) -> io::Result<Mount> {
        Ok(Mount { _session: fuser::spawn_mount(Server(self.clone(), slow_reads), at, &Config::default())? })
    }
}

type SlowRead = (Instant, ReplyData, Vec<u8>);

struct Server(Disk, Option<Sender<SlowRead>>);

fn errno(error: io::ErrorKind) -> Errno {
    match error {
        io::ErrorKind::NotFound => Errno::ENOENT,
        io::ErrorKind::AlreadyExists => Errno::EEXIST,
        io::ErrorKind::DirectoryNotEmpty => Errno::ENOTEMPTY,
        io::ErrorKind::IsADirectory => Errno::EISDIR,
        io::ErrorKind::StorageFull => Errno::ENOSPC,
        io::ErrorKind::Unsupported => Errno::EOPNOTSUPP,
        _ => Errno::EIO,
    }
}

/// The kinds of replies have no trait in common.
macro_rules! answer {
    ($reply:ident, $result:expr, $value:pat => $success:expr) => {
        match $result {
            Ok($value) => $success,
            Err(error) => $reply.error(errno(error)),
        }
    };
}

fn attributes(files: &Files, inode: Inode) -> Result<FileAttr> {
    let length = files.length(inode)?;
    let size = length.unwrap_or(0) as u64;
    Ok(FileAttr {
        ino: INodeNo(inode),
        size,
        blocks: size.div_ceil(512),
        atime: UNIX_EPOCH,
        mtime: UNIX_EPOCH,
        ctime: UNIX_EPOCH,
        crtime: UNIX_EPOCH,
        kind: if length.is_some() { FileType::RegularFile } else { FileType::Directory },
        perm: 0o700,
        nlink: 1,
        uid: 0,
        gid: 0,
        rdev: 0,
        blksize: BLOCK_BYTES,
        flags: 0,
    })
}

impl Server {
    fn describe(&self, find: impl FnOnce(&mut Files) -> Result<Inode>) -> Result<FileAttr> {
        self.0.serve(|files| find(files).and_then(|inode| attributes(files, inode)))
    }

    fn perform_on_name(
        &self,
        action: Action,
        parent: INodeNo,
        name: &OsStr,
        request: impl FnOnce(&mut Files) -> Result<()>,
    ) -> Result<()> {
        self.0.perform(action, self.0.serve(|files| files.look_up(parent.0, name))?, request)
    }
}

impl Filesystem for Server {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found = self.describe(|files| files.look_up(parent.0, name));
        answer!(reply, found, found => reply.entry(&UNCACHED, &found, Generation(0)));
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        answer!(reply, self.describe(|_| Ok(inode.0)), found => reply.attr(&UNCACHED, &found));
    }

    fn setattr(
        &self,
        _: &Request,
        inode: INodeNo,
        changes: SetAttr,
        _: Option<FileHandle>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let changed = self.describe(|files| {
            changes.size.map(|size| files.set_length(inode.0, size as usize)).transpose()?;
            Ok(inode.0)
        });
        answer!(reply, changed, changed => reply.attr(&UNCACHED, &changed));
    }

    fn mkdir(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        _: Mode,
        _: Mode,
        _: Owner,
        _: &[SecurityContext],
        reply: ReplyEntry,
    ) {
        let made = self.describe(|files| files.create_directory(parent.0, name));
        answer!(reply, made, made => reply.entry(&UNCACHED, &made, Generation(0)));
    }

    fn create(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        _: Mode,
        _: Mode,
        _: OpenFlags,
        _: bool,
        _: Owner,
        _: &[SecurityContext],
        reply: ReplyCreate,
    ) {
        let made = self.describe(|files| {
            let inode = files.create_file(parent.0, name)?;
            files.open(inode).map(|()| inode)
        });
        answer!(reply, made, made => {
            reply.created(&UNCACHED, &made, Generation(0), FileHandle(0), FopenFlags::FOPEN_DIRECT_IO)
        });
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let removed =
            self.perform_on_name(Action::Remove, parent, name, |files| files.remove(parent.0, name));
        answer!(reply, removed, () => reply.ok());
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.unlink(request, parent, name, reply);
    }

    fn rename(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        if !flags.is_empty() {
            return reply.error(Errno::EINVAL);
        }
        let thread = fs::read_to_string(format!("/proc/{}/comm", request.pid())).unwrap_or_default();
        let renamed = self.perform_on_name(Action::Rename, parent, name, |files| {
            files.rename((parent.0, name), (new_parent.0, new_name))
        });
        answer!(reply, renamed.inspect(|()| self.0.note_rename(thread.trim())), () => reply.ok());
    }

    fn open(&self, _: &Request, inode: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        if flags.0 & libc::O_DIRECT != 0 && !self.0.allows_direct() {
            return reply.error(Errno::EINVAL);
        }
        let opened = self.0.serve(|files| files.open(inode.0));
        answer!(reply, opened, () => reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO));
    }

    fn release(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.0.inspect(|files| files.close(inode.0));
        reply.ok();
    }

    fn read(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let bytes = self
            .0
            .perform(Action::Read, inode.0, |files| files.read(inode.0, offset as usize, size as usize));
        answer!(reply, bytes, bytes => match &self.1 {
            Some(slow_reads) => drop(slow_reads.send((Instant::now(), reply, bytes))),
            None => reply.data(&bytes),
        });
    }

    fn write(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        bytes: &[u8],
        _: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let offset = offset as usize;
        let mut written = self.0.perform(Action::Write, inode.0, |files| files.write(inode.0, offset, bytes));
        // For a file that it does not cache, the kernel sends no sync of its own.
        if written.is_ok() && flags.0 & libc::O_DSYNC != 0 {
            written = self.0.sync_write(inode.0, offset..offset + bytes.len(), flags.0 & libc::O_DIRECT != 0);
        }
        answer!(reply, written, () => reply.written(bytes.len() as u32));
    }

    fn fallocate(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        length: u64,
        mode: FallocateFlags,
        reply: ReplyEmpty,
    ) {
        let reserved = self.0.serve(|files| match files.length(inode.0)? {
            Some(old) if mode.is_empty() => files.set_length(inode.0, old.max((offset + length) as usize)),
            _ => Err(io::ErrorKind::Unsupported),
        });
        answer!(reply, reserved, () => reply.ok());
    }

    fn fsync(&self, _: &Request, inode: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        answer!(reply, self.0.sync(inode.0), () => reply.ok());
    }

    fn fsyncdir(
        &self,
        request: &Request,
        inode: INodeNo,
        handle: FileHandle,
        is_data: bool,
        reply: ReplyEmpty,
    ) {
        self.fsync(request, inode, handle, is_data, reply);
    }

    /// Lists by rising inode, which is then a cursor that other changes do not disturb.
    fn readdir(&self, _: &Request, inode: INodeNo, _: FileHandle, after: u64, mut reply: ReplyDirectory) {
        let listed = self.0.serve(|files| {
            let mut entries: Vec<_> = files.list(inode.0).filter(|&(_, child)| child > after).collect();
            entries.sort_by_key(|&(_, child)| child);
            for (name, child) in entries {
                if reply.add(INodeNo(child), child, attributes(files, child)?.kind, name) {
                    break;
                }
            }
            Ok(())
        });
        answer!(reply, listed, () => reply.ok());
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        let blocks = |bytes| bytes as u64 / u64::from(BLOCK_BYTES);
        let room = self.0.serve(|files| Ok((blocks(files.used_bytes()), blocks(files.free_bytes()))));
        answer!(reply, room, (used, free) => {
            reply.statfs(used + free, free, free, 0, 0, BLOCK_BYTES, MAX_NAME_BYTES, BLOCK_BYTES)
        });
    }
}
