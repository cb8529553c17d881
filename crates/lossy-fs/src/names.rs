//! The entries of all directories: as programs see them, and as the disk holds them.

use std::collections::BTreeMap;
use std::ffi::OsString;

use fastrand::Rng;

use crate::{Inode, ROOT};

/// A directory, and a name in it.
pub type Name = (Inode, OsString);

type Entries = BTreeMap<Name, Inode>;

/// A creation has no `from`, and a removal no `to`. A rename has both, and is atomic.
#[derive(Clone)]
pub struct Change {
    pub inode: Inode,
    pub from: Option<Name>,
    pub to: Option<Name>,
}

impl Change {
    /// Does nothing, and returns false, if it builds on a change that was lost.
    fn apply(&self, entries: &mut Entries) -> bool {
        if let Some(from) = &self.from {
            if entries.get(from) != Some(&self.inode) {
                return false;
            }
            entries.remove(from);
        }
        entries.extend(self.to.clone().map(|to| (to, self.inode)));
        true
    }

    fn directories(&self) -> impl Iterator<Item = Inode> {
        self.from.iter().chain(&self.to).map(|(directory, _)| *directory)
    }
}

#[derive(Clone, Default)]
pub struct Names {
    seen: Entries,
    stored: Entries,
    unsynced: Vec<Change>,
}

impl Names {
    pub fn seen(&self) -> &Entries {
        &self.seen
    }

    /// All that have a name, or may have one after a power loss.
    pub fn inodes(&self) -> impl Iterator<Item = Inode> {
        self.stored.values().copied().chain(self.unsynced.iter().map(|change| change.inode))
    }

    pub fn change(&mut self, change: Change) {
        change.apply(&mut self.seen);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self, directory: Inode) {
        // A rename between two directories may build on changes to either.
        let has_crossing =
            self.unsynced.iter().any(|change| change.directories().min() != change.directories().max());
        let is_due =
            |change: &mut Change| has_crossing || change.directories().any(|other| other == directory);
        for change in self.unsynced.extract_if(.., is_due) {
            change.apply(&mut self.stored);
        }
    }

    /// A later change may survive an earlier one. Returns how many were lost.
    pub fn lose_power(&mut self, survival: f64, rng: &mut Rng) -> u64 {
        let lost = self
            .unsynced
            .drain(..)
            .filter(|change| !(rng.f64() < survival && change.apply(&mut self.stored)));
        let lost = lost.count() as u64;
        let is_lost = |entries: &Entries, directory| {
            directory != ROOT && !entries.values().any(|&inode| inode == directory)
        };
        while let Some(&(orphaned, _)) =
            self.stored.keys().find(|(directory, _)| is_lost(&self.stored, *directory))
        {
            self.stored.retain(|(directory, _), _| *directory != orphaned);
        }
        self.seen = self.stored.clone();
        lost
    }
}
