//! The data directory: its lock, and the identity that ties a node to it.

mod identity;
mod permissions;
pub mod quarantine;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use storage::StorageError;

use self::identity::Identity;

const LOCK: &str = "lock";
const IDENTITY: &str = "identity";
const IDENTITY_TEMP: &str = "identity.new";
pub const LOG: &str = "log";
const STORES: &str = "stores";
const QUARANTINE: &str = "damaged";
const LOST_AND_FOUND: &str = "lost+found";

/// What a directory that is new to us may hold: what an interrupted first start or a quarantine leaves, and
/// `lost+found`.
const ALLOWED_IN_NEW_DIR: [&str; 4] = [LOCK, IDENTITY_TEMP, QUARANTINE, LOST_AND_FOUND];

pub const REBUILD_ADVICE: &str = "If the other nodes are healthy, move the directory away and start this node \
     again with an empty one: it is rebuilt from them";

/// Locked for as long as this lives.
pub struct DataDir {
    path: PathBuf,
    pub identity: Identity,
    /// Whether the identity was damaged, and is that of its copy.
    pub was_restored: bool,
    _lock: File,
}

impl DataDir {
    /// A new directory gets `name`, or else `default_name`.
    pub fn open(path: &Path, name: Option<&str>, default_name: &str) -> Result<Self> {
        if !path.join(IDENTITY).exists() && !quarantine::is_pending(path) {
            check_unused(path)?;
        }
        let _lock = lock(path)?;
        quarantine::run_pending(path)?;
        let (identity, was_restored) = match Identity::load(path)? {
            Some(loaded) => loaded,
            None => {
                let former_name = quarantine::former_name(path)?;
                (Identity::create(path, name.or(former_name.as_deref()).unwrap_or(default_name))?, false)
            }
        };
        if let Some(name) = name.filter(|&name| name != identity.name) {
            let (path, owner) = (path.display(), &identity.name);
            bail!(
                "{path} belongs to node {owner}, not {name}: start it with --name {owner}, or use another --dir"
            );
        }
        let dir = Self { path: path.to_owned(), identity, was_restored, _lock };
        dir.check_complete()?;
        Ok(dir)
    }

    /// Creates nothing where no node has run.
    pub fn open_existing(path: &Path) -> Result<Self> {
        ensure!(path.join(IDENTITY).exists(), "{} is not a node's directory: check --dir", path.display());
        ensure!(!quarantine::is_pending(path), "{} is damaged, and being set aside", path.display());
        Self::open(path, None, "")
    }

    pub fn log(&self) -> PathBuf {
        self.path.join(LOG)
    }

    pub fn stores(&self) -> PathBuf {
        self.path.join(STORES)
    }

    /// Call once the log and the stores exist, and before talking to anyone.
    pub fn begin_incarnation(&mut self) -> Result<()> {
        self.identity.incarnation += 1;
        self.identity.store(&self.path)
    }

    /// A node that forgot its log would vote twice and lose writes that it acknowledged.
    fn check_complete(&self) -> Result<()> {
        if self.identity.incarnation > 0 && entries(&self.log())?.is_empty() {
            return Err(damaged(&self.path, "its log is missing"));
        }
        if self.identity.incarnation > 0 && !self.stores().is_dir() {
            return Err(damaged(&self.path, "its stores are missing"));
        }
        Ok(())
    }
}

/// Whether `error` is damage to a file in `dir` that all replicas depend on.
pub fn is_shared_damage(dir: &Path, error: &StorageError) -> bool {
    matches!(error, StorageError::Damaged { path, .. } if path.starts_with(dir.join(LOG)) || *path == dir.join(IDENTITY))
}

/// Creates `dir` if need be, closes it to other users, and keeps other processes out of it until the file is dropped.
pub fn lock(dir: &Path) -> Result<File> {
    let name = dir.display();
    fs::create_dir_all(dir).with_context(|| format!("cannot create {name}"))?;
    let file = File::create(dir.join(LOCK)).with_context(|| format!("cannot write in {name}"))?;
    match file.try_lock() {
        Ok(()) => {
            permissions::make_private(dir);
            Ok(file)
        }
        Err(TryLockError::WouldBlock) => {
            bail!("{name} is in use by another ringleader process: stop that one, or use another --dir")
        }
        Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {name}")),
    }
}

/// Refuses a directory that holds somebody else's files.
pub fn check_unused(dir: &Path) -> Result<()> {
    let mut found = entries(dir)?;
    found.retain(|name| !ALLOWED_IN_NEW_DIR.contains(&name.as_str()));
    if !found.is_empty() && found.iter().all(|name| [LOG, STORES].contains(&name.as_str())) {
        return Err(damaged(dir, "its identity file is missing"));
    }
    if let Some(name) = found.first() {
        bail!(
            "{} is not empty (it holds {name:?}) and was not made by this command: give --dir a new or empty directory",
            dir.display()
        );
    }
    Ok(())
}

/// None if `dir` does not exist.
fn entries(dir: &Path) -> Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    match fs::read_dir(dir).and_then(|entries| entries.map(name).collect()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        outcome => outcome.with_context(|| format!("cannot read {}", dir.display())),
    }
}

fn sync(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

fn damaged(dir: &Path, cause: &str) -> anyhow::Error {
    anyhow!("{} is damaged: {cause}. {REBUILD_ADVICE}", dir.display())
}
