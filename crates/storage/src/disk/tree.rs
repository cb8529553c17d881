//! A store's durable state, and the ways in which it changes. Each change is one rename of the manifest.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};

use super::compaction::{Garbage, merge_share};
use super::directory::{Directory, FileKind, FileName, damaged};
use super::manifest;
use super::pace::Pace;
use super::run::{Run, Version};
use super::writer::RunWriter;
use crate::keys::{DeletedRanges, all_keys};
use crate::merge::{Layer, Merge};
use crate::{Direction, Inspection, Result, StorageError, StoreId};

/// A flush writes this many bytes for each that is applied meanwhile, so it ends well before the next is due.
const FLUSH_SHARE: f64 = 2.0;

/// A store that can't be opened.
pub struct DamagedTree {
    pub cause: StorageError,
    pub files: Vec<FileName>,
}

type Recovered = (BTreeMap<StoreId, Arc<Tree>>, BTreeMap<StoreId, DamagedTree>);

pub struct Tree {
    directory: Arc<Directory>,
    store: StoreId,
    /// Locked while the manifest is rewritten.
    version: Mutex<Arc<Version>>,
    /// The number of the only [`Session`] that may change the tree.
    session: AtomicU64,
    /// Changes only while `version` is locked.
    has_manifest: AtomicBool,
}

impl Tree {
    /// A tree that has no manifest until it is first changed.
    pub fn new(directory: Arc<Directory>, store: StoreId) -> Self {
        let (version, session, has_manifest) = Default::default();
        Self { directory, store, version, session, has_manifest }
    }

    /// Opens every store that it can, and then removes what interrupted work left behind in those.
    pub fn recover_all(directory: &Arc<Directory>, names: &[FileName]) -> Result<Recovered> {
        let (mut trees, mut causes) = (BTreeMap::new(), BTreeMap::new());
        let mut in_use = HashSet::new();
        for &name in names.iter().filter(|name| name.kind == FileKind::Manifest) {
            match Self::recover(directory, name.store) {
                Ok(tree) => {
                    in_use.extend(tree.lock().tables().flat_map(|table| table.files.names()).chain([name]));
                    trees.insert(name.store, Arc::new(tree));
                }
                Err(cause @ StorageError::Damaged { .. }) => drop(causes.insert(name.store, cause)),
                Err(error) => return Err(error),
            }
        }
        let (markers, strays): (Vec<FileName>, Vec<_>) =
            names.iter().filter(|name| !in_use.contains(name)).partition(|name| name.kind == FileKind::Aside);
        let is_known =
            |store| trees.contains_key(&store) || markers.iter().any(|marker| marker.store == store);
        for orphan in strays.iter().filter(|name| name.kind == FileKind::Table && !is_known(name.store)) {
            let path = directory.path(FileName::manifest(orphan.store));
            causes
                .entry(orphan.store)
                .or_insert_with(|| damaged(&path, "the file is missing, but the store has tables"));
        }
        // The last process may have died before it synced a rename. And markers must outlast their tables.
        for names in [strays, markers] {
            directory.sync()?;
            let unused = names.into_iter().filter(|name| !causes.contains_key(&name.store));
            unused.for_each(|name| directory.remove(name));
        }
        let with_files = |(store, cause)| {
            let files = names.iter().copied().filter(|name| name.store == store).collect();
            (store, DamagedTree { cause, files })
        };
        Ok((trees, causes.into_iter().map(with_files).collect()))
    }

    fn recover(directory: &Arc<Directory>, store: StoreId) -> Result<Self> {
        let (index, runs) = manifest::load(directory, store)?;
        let version = Version { sequence: 0, index, garbage: Garbage::estimate(&runs)?, runs };
        let (version, has_manifest) = (Mutex::new(Arc::new(version)), AtomicBool::new(true));
        Ok(Self { version, has_manifest, ..Self::new(directory.clone(), store) })
    }

    fn lock(&self) -> MutexGuard<'_, Arc<Version>> {
        self.version.lock().expect("no thread panics while it writes a manifest")
    }

    /// Makes background work give up without changing the tree.
    pub fn end_session(&self) {
        self.session.fetch_add(1, SeqCst);
    }

    pub fn start_session(self: &Arc<Self>) -> (Session, Arc<Version>) {
        let number = self.session.fetch_add(1, SeqCst) + 1;
        (Session { tree: self.clone(), number }, self.lock().clone())
    }

    /// Call before writing tables, which pass for damage in a store that has no manifest.
    pub fn ensure_manifest(&self) -> Result<()> {
        let mut version = self.lock();
        if self.has_manifest.load(SeqCst) {
            Ok(())
        } else {
            self.commit(&mut version, 0, Vec::new()).map(drop)
        }
    }

    /// Returns the old version, whose files go when it is dropped.
    pub fn replace(&self, index: u64, runs: Vec<Arc<Run>>) -> Result<Arc<Version>> {
        self.end_session();
        self.commit(&mut self.lock(), index, runs)
    }

    /// Returns the old version, whose files go when it is dropped.
    pub fn destroy(&self) -> Result<Arc<Version>> {
        self.end_session();
        let mut version = self.lock();
        // Setting the flag keeps a late flush from writing a manifest for the destroyed store.
        if self.has_manifest.swap(true, SeqCst) {
            let marker = self.directory.new_name(self.store, FileKind::Aside);
            self.directory.rename(FileName::manifest(self.store), marker)?;
            self.directory.sync()?;
        }
        version.tables().for_each(|table| table.files.set_listed(false));
        Ok(std::mem::take(&mut *version))
    }

    fn commit(
        &self,
        current: &mut Arc<Version>,
        index: u64,
        mut runs: Vec<Arc<Run>>,
    ) -> Result<Arc<Version>> {
        runs.retain(|run| !run.is_empty());
        let next =
            Version { sequence: current.sequence + 1, index, garbage: Garbage::estimate(&runs)?, runs };
        let name = FileName::manifest(self.store);
        let draft = name.with_kind(FileKind::Draft);
        let written = self.directory.write_synced(draft, &manifest::encode(self.store, &next));
        written
            .and_then(|()| self.directory.rename(draft, name))
            .inspect_err(|_| self.directory.remove(draft))?;
        // Until the directory is synced, a crash may bring back either manifest.
        next.tables().for_each(|table| table.files.set_listed(true));
        self.directory.sync()?;
        self.has_manifest.store(true, SeqCst);
        for run in current.runs.iter().filter(|run| !next.runs.iter().any(|kept| Arc::ptr_eq(run, kept))) {
            run.tables.iter().for_each(|table| table.files.set_listed(false));
        }
        Ok(std::mem::replace(current, Arc::new(next)))
    }
}

/// The right of one store handle to change its tree. The changes return `None` once it has ended.
#[derive(Clone)]
pub struct Session {
    tree: Arc<Tree>,
    number: u64,
}

impl Session {
    pub fn store(&self) -> StoreId {
        self.tree.store
    }

    pub fn directory(&self) -> &Directory {
        &self.tree.directory
    }

    pub fn free_bytes(&self) -> Result<u64> {
        self.tree.directory.free_bytes()
    }

    pub fn is_over(&self) -> bool {
        self.tree.session.load(SeqCst) != self.number
    }

    pub fn end(&self) {
        // It fails only if the session is over already.
        let _ = self.tree.session.compare_exchange(self.number, self.number + 1, SeqCst, SeqCst);
    }

    /// One for each table of `version`, and one for the manifest.
    pub fn inspections(&self, version: &Version) -> Vec<Inspection> {
        let of_table = |run: &Arc<Run>, position: usize| -> Inspection {
            let run = Arc::downgrade(run);
            Box::new(move || {
                let Some(run) = run.upgrade() else { return Ok(0) };
                run.tables[position].inspect().map(|()| run.tables[position].info.file_bytes)
            })
        };
        let tree = Arc::downgrade(&self.tree);
        let of_manifest: Inspection = Box::new(move || match tree.upgrade() {
            Some(tree) if tree.has_manifest.load(SeqCst) => {
                manifest::inspect(&tree.directory, tree.store).map(|()| 0)
            }
            _ => Ok(0),
        });
        let of_tables = version.runs.iter().flat_map(|run| (0..run.tables.len()).map(move |at| (run, at)));
        of_tables.map(|(run, position)| of_table(run, position)).chain([of_manifest]).collect()
    }

    /// Writes buffers, newest first, as the newest run.
    pub fn flush(&self, buffers: &[&dyn Layer], index: u64, is_oldest: bool) -> Result<Option<Arc<Version>>> {
        self.tree.ensure_manifest()?;
        self.merge(
            buffers,
            is_oldest,
            || FLUSH_SHARE,
            |version, run| (index, std::iter::once(run).chain(version.runs.iter().cloned()).collect()),
        )
    }

    /// Replaces neighbouring runs with one.
    pub fn compact(&self, inputs: &[Arc<Run>], is_oldest: bool) -> Result<Option<Arc<Version>>> {
        let layers: Vec<_> = inputs.iter().map(|run| &**run as &dyn Layer).collect();
        let free_bytes = self.free_bytes().unwrap_or(u64::MAX);
        let share = || merge_share(inputs, self.tree.lock().runs.len(), free_bytes);
        self.merge(&layers, is_oldest, share, |version, run| {
            let mut runs = version.runs.clone();
            let start = runs.iter().position(|run| Arc::ptr_eq(run, &inputs[0]));
            let start = start.expect("no other merge takes these runs");
            runs.splice(start..start + inputs.len(), [run]);
            (version.index, runs)
        })
    }

    /// The oldest run has nothing to hide, so it gets no tombstones.
    fn merge(
        &self,
        layers: &[&dyn Layer],
        is_oldest: bool,
        share: impl Fn() -> f64,
        place: impl FnOnce(&Version, Arc<Run>) -> (u64, Vec<Arc<Run>>),
    ) -> Result<Option<Arc<Version>>> {
        let mut writer = RunWriter::new(self.tree.directory.clone(), self.store());
        let mut merge = Merge::new(layers.iter().copied(), all_keys(), Direction::Forward);
        let mut pace = Pace::new(&self.tree.directory.intake);
        while let Some(entry) = merge.next_entry()? {
            if self.is_over() {
                return Ok(None);
            }
            if entry.value.is_some() || !is_oldest {
                pace.spend(entry.bytes(), &share);
                writer.add(entry)?;
            }
        }
        let mut deleted = DeletedRanges::default();
        if !is_oldest {
            layers.iter().for_each(|layer| deleted.extend(layer.deleted()));
        }
        let run = Arc::new(writer.finish(deleted)?);
        let mut version = self.tree.lock();
        if self.is_over() {
            return Ok(None);
        }
        let (index, runs) = place(&version, run);
        self.tree.commit(&mut version, index, runs)?;
        Ok(Some(version.clone()))
    }
}
