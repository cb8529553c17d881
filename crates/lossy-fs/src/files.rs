//! The whole file system: names, files and room.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;

use fastrand::Rng;

use crate::file::File;
use crate::names::{Change, Names};
use crate::{Inode, ROOT, Result};

pub(crate) const WHOLE_FILE: Range<usize> = 0..usize::MAX;
const AMPLE_BYTES: usize = 64 << 30;
/// More than are ever created.
const INODES_APART: Inode = 1 << 32;

/// The chances, from 0 to 1, that what was not synced outlasts a power loss.
#[derive(Clone, Copy, Debug)]
pub struct Survival {
    pub sectors: f64,
    pub entries: f64,
}

/// The changes that a power loss undid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lost {
    pub sectors: u64,
    pub entries: u64,
}

#[derive(Clone)]
struct Node {
    /// `None` for a directory.
    file: Option<File>,
    handles: usize,
}

#[derive(Clone)]
pub struct Files {
    nodes: BTreeMap<Inode, Node>,
    names: Names,
    last_inode: Inode,
    capacity_bytes: usize,
    copies_on_write: bool,
    rng: Rng,
}

impl Files {
    pub fn new(seed: u64) -> Self {
        Self {
            nodes: [(ROOT, Node { file: None, handles: 0 })].into(),
            names: Names::default(),
            last_inode: ROOT,
            capacity_bytes: AMPLE_BYTES,
            copies_on_write: false,
            rng: Rng::with_seed(seed),
        }
    }

    /// A copy that no program has open, with dice of its own. The bytes are shared until they change.
    pub fn fork(&mut self) -> Self {
        let mut copy = Self { rng: self.rng.fork(), ..self.clone() };
        copy.nodes.values_mut().for_each(|node| node.handles = 0);
        copy
    }

    /// Takes the place of these files. The kernel remembers their numbers, so new files get others.
    pub fn replace(&mut self, other: Self) {
        *self = Self { last_inode: self.last_inode.max(INODES_APART), ..other };
    }

    pub fn look_up(&self, directory: Inode, name: &OsStr) -> Result<Inode> {
        self.names.seen().get(&(directory, name.into())).copied().ok_or(ErrorKind::NotFound)
    }

    pub fn list(&self, directory: Inode) -> impl Iterator<Item = (&OsStr, Inode)> {
        let entries = self.names.seen().range((directory, "".into())..(directory + 1, "".into()));
        entries.map(|((_, name), &inode)| (&**name, inode))
    }

    /// The root's path is `/`, as is that of a file without a name.
    pub fn path(&self, inode: Inode) -> PathBuf {
        let entry = self.names.seen().iter().find(|(_, named)| **named == inode);
        entry.map_or("/".into(), |((directory, name), _)| self.path(*directory).join(name))
    }

    /// `None` for a directory.
    pub fn length(&self, inode: Inode) -> Result<Option<usize>> {
        Ok(self.nodes.get(&inode).ok_or(ErrorKind::NotFound)?.file.as_ref().map(File::length))
    }

    pub fn create_file(&mut self, directory: Inode, name: &OsStr) -> Result<Inode> {
        self.create(directory, name, Some(File::default()))
    }

    pub fn create_directory(&mut self, directory: Inode, name: &OsStr) -> Result<Inode> {
        self.create(directory, name, None)
    }

    fn create(&mut self, directory: Inode, name: &OsStr, file: Option<File>) -> Result<Inode> {
        if self.look_up(directory, name).is_ok() {
            return Err(ErrorKind::AlreadyExists);
        }
        self.check_room_for_metadata()?;
        self.last_inode += 1;
        self.nodes.insert(self.last_inode, Node { file, handles: 0 });
        self.names.change(Change { inode: self.last_inode, from: None, to: Some((directory, name.into())) });
        Ok(self.last_inode)
    }

    pub fn remove(&mut self, directory: Inode, name: &OsStr) -> Result<()> {
        let inode = self.look_up(directory, name)?;
        self.check_childless(inode)?;
        self.check_room_for_metadata()?;
        self.names.change(Change { inode, from: Some((directory, name.into())), to: None });
        Ok(())
    }

    pub fn rename(&mut self, from: (Inode, &OsStr), to: (Inode, &OsStr)) -> Result<()> {
        let inode = self.look_up(from.0, from.1)?;
        self.look_up(to.0, to.1).map_or(Ok(()), |replaced| self.check_childless(replaced))?;
        self.check_room_for_metadata()?;
        self.names.change(Change {
            inode,
            from: Some((from.0, from.1.into())),
            to: Some((to.0, to.1.into())),
        });
        Ok(())
    }

    fn check_childless(&self, inode: Inode) -> Result<()> {
        self.list(inode).next().map_or(Ok(()), |_| Err(ErrorKind::DirectoryNotEmpty))
    }

    /// An open file outlives its name.
    pub fn open(&mut self, inode: Inode) -> Result<()> {
        self.nodes.get_mut(&inode).ok_or(ErrorKind::NotFound)?.handles += 1;
        Ok(())
    }

    pub fn close(&mut self, inode: Inode) {
        self.nodes.entry(inode).and_modify(|node| node.handles = node.handles.saturating_sub(1));
    }

    fn file(&mut self, inode: Inode) -> Result<(&mut File, &mut Rng)> {
        let node = self.nodes.get_mut(&inode).ok_or(ErrorKind::NotFound)?;
        Ok((node.file.as_mut().ok_or(ErrorKind::IsADirectory)?, &mut self.rng))
    }

    pub fn read(&mut self, inode: Inode, offset: usize, length: usize) -> Result<Vec<u8>> {
        Ok(self.file(inode)?.0.read(offset, length))
    }

    pub fn write(&mut self, inode: Inode, offset: usize, bytes: &[u8]) -> Result<()> {
        self.check_room(inode, offset + bytes.len())?;
        if self.copies_on_write && bytes.len() > self.free_bytes() {
            return Err(ErrorKind::StorageFull);
        }
        self.file(inode)?.0.write(offset, bytes);
        Ok(())
    }

    pub fn set_length(&mut self, inode: Inode, length: usize) -> Result<()> {
        self.check_room(inode, length)?;
        self.file(inode)?.0.set_length(length);
        Ok(())
    }

    fn check_room(&self, inode: Inode, length: usize) -> Result<()> {
        let growth = length.saturating_sub(self.length(inode)?.unwrap_or(0));
        if growth > 0 && growth > self.free_bytes() { Err(ErrorKind::StorageFull) } else { Ok(()) }
    }

    /// A file system that copies on write keeps a reserve for this, which may or may not be spent.
    pub(crate) fn check_room_for_metadata(&mut self) -> Result<()> {
        let is_spent = self.copies_on_write && self.free_bytes() == 0 && self.rng.bool();
        if is_spent { Err(ErrorKind::StorageFull) } else { Ok(()) }
    }

    /// As on btrfs, overwriting needs room, and on a full disk any other change or sync may be refused too.
    pub fn copy_on_write(&mut self, is_on: bool) {
        self.copies_on_write = is_on;
    }

    pub fn used_bytes(&self) -> usize {
        let named: BTreeSet<_> = self.names.seen().values().collect();
        let in_use = self.nodes.iter().filter(|(inode, node)| node.handles > 0 || named.contains(inode));
        in_use.filter_map(|(_, node)| Some(node.file.as_ref()?.length())).sum()
    }

    pub fn free_bytes(&self) -> usize {
        self.capacity_bytes.saturating_sub(self.used_bytes())
    }

    /// As if another program took all the room but `free_bytes`, or with `None` gave it back.
    pub fn leave_room(&mut self, free_bytes: Option<usize>) {
        self.capacity_bytes = free_bytes.map_or(AMPLE_BYTES, |free_bytes| self.used_bytes() + free_bytes);
    }

    /// For a directory, `bytes` does not matter.
    pub fn sync(&mut self, inode: Inode, bytes: Range<usize>) -> Result<()> {
        if self.length(inode)?.is_some() {
            self.file(inode)?.0.sync(bytes);
        } else {
            self.names.sync(inode);
            self.forget_nameless();
        }
        Ok(())
    }

    /// A directory's changes stay unsynced. A file's are dropped or torn, which shows at once if they
    /// went past the cache, and otherwise only after a power loss.
    pub fn fail_sync(&mut self, inode: Inode, bytes: Range<usize>, is_direct: bool) {
        if let Ok((file, rng)) = self.file(inode) {
            file.fail_sync(bytes.clone(), rng);
            if is_direct {
                file.evict(bytes);
            }
        }
    }

    pub fn lose_power(&mut self, survival: Survival) -> Lost {
        let entries = self.names.lose_power(survival.entries, &mut self.rng);
        let files = self.nodes.values_mut().filter_map(|node| node.file.as_mut());
        let sectors = files.map(|file| file.lose_power(survival.sectors, &mut self.rng)).sum();
        self.forget_nameless();
        Lost { sectors, entries }
    }

    pub fn wipe(&mut self) {
        self.names = Names::default();
        self.forget_nameless();
    }

    fn forget_nameless(&mut self) {
        let named: BTreeSet<_> = self.names.inodes().chain([ROOT]).collect();
        self.nodes.retain(|inode, node| node.handles > 0 || named.contains(inode));
    }
}
