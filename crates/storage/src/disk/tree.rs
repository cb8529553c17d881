//! A store's durable state, and the ways in which it changes. Each change is one rename of the manifest.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};

use super::directory::{Directory, FileKind, FileName, damaged};
use super::garbage::Garbage;
use super::manifest;
use super::pace::Pace;
use super::patience::Patience;
use super::run::{Run, Version, prune};
use super::step::Step;
use super::table::Table;
use super::writer::{RunWriter, TABLES_PER_RUN};
use crate::keys::{DeletedRanges, all_keys};
use crate::merge::{Layer, Merge};
use crate::{Direction, Inspection, Result, StorageError, StoreId};

/// A flush writes this many bytes for each that is applied meanwhile, so it ends well before the next is due.
const FLUSH_SHARE: f64 = 2.0;
/// Fewer than a merge makes, because writers wait for each table's syncs.
const TABLES_PER_FLUSH: u64 = 8;
/// About what a row takes in a buffer besides its key and value.
const BUFFERED_ROW_BYTES: u64 = 64;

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
        let version =
            Version { sequence: runs.len() as u64, index, garbage: Garbage::estimate(&runs, None)?, runs };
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
        if self.has_manifest.load(SeqCst) { Ok(()) } else { self.commit(&mut version, 0, &[]).map(drop) }
    }

    /// Returns the old version, whose files go when it is dropped.
    pub fn replace(&self, index: u64, tables: Vec<Arc<Table>>) -> Result<Arc<Version>> {
        self.end_session();
        let mut version = self.lock();
        let run = next_run(&version, tables, DeletedRanges::default());
        self.commit(&mut version, index, &[run])
    }

    /// Returns the old version, whose files go when it is dropped.
    pub fn destroy(&self) -> Result<Arc<Version>> {
        self.end_session();
        let mut version = self.lock();
        // Setting the flag keeps a late flush from writing a manifest for the destroyed store.
        if self.has_manifest.swap(true, SeqCst) {
            let marker = self.directory.new_name(self.store, FileKind::Aside);
            let manifest = FileName::manifest(self.store);
            // An earlier try may have renamed it, and then found the disk too full to sync.
            if self.directory.path(manifest).exists() {
                self.directory.rename(manifest, marker)?;
            }
            self.directory.sync()?;
        }
        version.tables().for_each(|table| table.files.set_listed(false));
        Ok(std::mem::take(&mut *version))
    }

    fn commit(&self, current: &mut Arc<Version>, index: u64, runs: &[Arc<Run>]) -> Result<Arc<Version>> {
        let runs = prune(runs);
        let next = Version {
            sequence: current.sequence + 1,
            index,
            garbage: Garbage::estimate(&runs, Some(&current.garbage))?,
            runs,
        };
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
        let listed: HashSet<_> = next.tables().map(|table| table.info.number).collect();
        for table in current.tables().filter(|table| !listed.contains(&table.info.number)) {
            table.files.set_listed(false);
        }
        Ok(std::mem::replace(current, Arc::new(next)))
    }
}

fn next_run(version: &Version, tables: Vec<Arc<Table>>, deleted: DeletedRanges) -> Arc<Run> {
    Arc::new(Run::new(version.sequence + 1, tables, Arc::new(deleted), DeletedRanges::default()))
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

    pub fn is_over(&self) -> bool {
        self.tree.session.load(SeqCst) != self.number
    }

    pub fn end(&self) {
        // It fails only if the session is over already.
        let _ = self.tree.session.compare_exchange(self.number, self.number + 1, SeqCst, SeqCst);
    }

    /// One for each table of `version`, and one for the manifest.
    pub fn inspections(&self, version: &Version) -> Vec<Inspection> {
        let of_table = |table: &Arc<Table>| -> Inspection {
            let table = Arc::downgrade(table);
            Box::new(move || table.upgrade().map_or(Ok(0), |it| it.inspect().map(|()| it.info.file_bytes)))
        };
        let tree = Arc::downgrade(&self.tree);
        let of_manifest: Inspection = Box::new(move || match tree.upgrade() {
            Some(tree) if tree.has_manifest.load(SeqCst) => {
                manifest::inspect(&tree.directory, tree.store).map(|()| 0)
            }
            _ => Ok(0),
        });
        version.tables().map(of_table).chain([of_manifest]).collect()
    }

    /// Writes buffers of `bytes` in all, newest first, as the newest run.
    pub fn flush(
        &self,
        buffers: &[&dyn Layer],
        bytes: usize,
        index: u64,
        is_oldest: bool,
    ) -> Result<Option<Arc<Version>>> {
        self.tree.ensure_manifest()?;
        let Directory { intake, flush_cost, flush_progress_bytes, .. } = self.directory();
        let (mut pace, mut progress_bytes) = (Pace::new(intake), 0);
        let rows = Merge::new(buffers.iter().copied(), all_keys(), Direction::Forward, Patience::Endless);
        let written = self.write(
            rows,
            |_| true,
            bytes as u64 / TABLES_PER_FLUSH,
            is_oldest,
            |bytes| {
                progress_bytes += bytes as u64 + BUFFERED_ROW_BYTES;
                flush_progress_bytes.store(progress_bytes, Relaxed);
                pace.spend(bytes, || FLUSH_SHARE);
            },
        );
        let Some((tables, bytes)) = written? else { return Ok(None) };
        let mut deleted = DeletedRanges::default();
        buffers.iter().for_each(|buffer| deleted.extend(buffer.deleted()));
        let version = self.commit(|version| {
            let run = next_run(version, tables, deleted);
            Some((index, std::iter::once(run).chain(version.runs.iter().cloned()).collect()))
        });
        flush_cost.record(bytes, pace.worked());
        version
    }

    pub fn merge(&self, step: &Step) -> Result<Option<Arc<Version>>> {
        let layers = step.hiding.iter().chain(&step.inputs).map(|run| run as &dyn Layer);
        let Directory { intake, merge_share, merge_cost, .. } = self.directory();
        let (mut pace, _running) = (Pace::new(intake), merge_share.join());
        let spend = |bytes| pace.spend(bytes, || merge_share.each());
        let Some((tables, bytes)) = self.write(
            Merge::new(layers, step.rewritten(), Direction::Forward, Patience::Endless),
            |rows| step.hiding.is_empty() || rows.was_from_oldest(),
            step.run_bytes / TABLES_PER_RUN,
            step.is_into_oldest,
            spend,
        )?
        else {
            return Ok(None);
        };
        let version = self.commit(|version| Some((version.index, step.apply(&version.runs, tables)?)));
        merge_cost.record(bytes, pace.worked());
        version
    }

    /// Returns the tables and the bytes of their rows. The oldest run has nothing to hide, so it gets no tombstones.
    fn write(
        &self,
        mut rows: Merge,
        is_wanted: impl Fn(&Merge) -> bool,
        table_bytes: u64,
        is_oldest: bool,
        mut before_row: impl FnMut(usize),
    ) -> Result<Option<(Vec<Arc<Table>>, u64)>> {
        let mut writer = RunWriter::new(self.tree.directory.clone(), self.store(), table_bytes);
        while let Some(entry) = rows.next_entry()? {
            if self.is_over() {
                return Ok(None);
            }
            if (entry.value.is_some() || !is_oldest) && is_wanted(&rows) {
                before_row(entry.bytes());
                writer.add(entry)?;
            }
        }
        let bytes = writer.added_bytes();
        Ok(Some((writer.finish()?, bytes)))
    }

    /// `change` gives the next log index and runs, or `None` to leave them as they are.
    fn commit(
        &self,
        change: impl FnOnce(&Version) -> Option<(u64, Vec<Arc<Run>>)>,
    ) -> Result<Option<Arc<Version>>> {
        let mut version = self.tree.lock();
        if self.is_over() {
            return Ok(None);
        }
        let replaced = change(&version).map(|(index, runs)| self.tree.commit(&mut version, index, &runs));
        let current = version.clone();
        // Deleting its files must not hold up other commits.
        drop(version);
        replaced.transpose().map(|_| Some(current))
    }
}
