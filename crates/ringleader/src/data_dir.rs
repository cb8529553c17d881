//! The data directory: its lock, and the identity that ties a node to it.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cluster::NodeId;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

const FORMAT: u32 = 1;

const LOCK: &str = "lock";
const IDENTITY: &str = "identity";
const IDENTITY_DRAFT: &str = "identity.new";
const LOG: &str = "log";
const STORES: &str = "stores";

/// What a directory that is new to us may hold: a first start's remains, and a mount point's.
const HARMLESS: [&str; 3] = [LOCK, IDENTITY_DRAFT, "lost+found"];

pub const REBUILD_ADVICE: &str = "If the other nodes are healthy, move the directory away and start this node \
     again with an empty one: it is rebuilt from them";

#[derive(Serialize, Deserialize)]
pub struct Identity {
    format: u32,
    pub id: NodeId,
    pub name: String,
    /// Counts starts. While it is 0, the log and the stores may not exist yet.
    pub incarnation: u64,
}

/// Locked for as long as this lives.
pub struct DataDir {
    path: PathBuf,
    pub identity: Identity,
    _lock: File,
}

impl DataDir {
    /// A new directory gets `name`, or else `default_name`.
    pub fn open(path: &Path, name: Option<&str>, default_name: &str) -> Result<Self> {
        if !path.join(IDENTITY).exists() {
            check_unused(path)?;
        }
        let _lock = lock(path)?;
        let identity = match fs::read(path.join(IDENTITY)) {
            Ok(bytes) => Identity::decode(&bytes, path)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                create(path, name.unwrap_or(default_name))?
            }
            Err(error) => {
                return Err(error).context(format!("cannot read {}", path.join(IDENTITY).display()));
            }
        };
        if let Some(name) = name.filter(|&name| name != identity.name) {
            let (path, owner) = (path.display(), &identity.name);
            bail!(
                "{path} belongs to node {owner}, not {name}: start it with --name {owner}, or use another --dir"
            );
        }
        let dir = Self { path: path.to_owned(), identity, _lock };
        dir.check_complete()?;
        Ok(dir)
    }

    /// Creates nothing where no node has run.
    pub fn open_existing(path: &Path) -> Result<Self> {
        ensure!(path.join(IDENTITY).exists(), "{} is not a node's directory: check --dir", path.display());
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

/// Creates `dir` if need be, and keeps other processes out of it until the file is dropped.
pub fn lock(dir: &Path) -> Result<File> {
    let name = dir.display();
    fs::create_dir_all(dir).with_context(|| format!("cannot create {name}"))?;
    let file = File::create(dir.join(LOCK)).with_context(|| format!("cannot write in {name}"))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!("{name} is in use by another ringleader process: stop that one, or use another --dir")
        }
        Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {name}")),
    }
}

/// Refuses a directory that holds somebody else's files.
pub fn check_unused(dir: &Path) -> Result<()> {
    let mut found = entries(dir)?;
    found.retain(|name| !HARMLESS.contains(&name.as_str()));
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

fn create(dir: &Path, name: &str) -> Result<Identity> {
    let id = NodeId::from_random(getrandom::u64()?);
    let identity = Identity { format: FORMAT, id, name: name.to_owned(), incarnation: 0 };
    identity.store(dir)?;
    File::open(dir.join(".."))
        .and_then(|parent| parent.sync_all())
        .context("cannot sync the parent of --dir")?;
    Ok(identity)
}

fn damaged(dir: &Path, cause: &str) -> anyhow::Error {
    anyhow!("{} is damaged: {cause}. {REBUILD_ADVICE}", dir.display())
}

impl Identity {
    fn encode(&self) -> String {
        let fields = toml::to_string(self).expect("the fields are plain");
        format!("{fields}checksum = \"{:016x}\"\n", xxh3_64(fields.as_bytes()))
    }

    fn decode(bytes: &[u8], dir: &Path) -> Result<Self> {
        let text = String::from_utf8_lossy(bytes);
        // Every format keeps this first line, whatever else it changes.
        let format = text.lines().next().and_then(|line| line.strip_prefix("format = ")?.parse().ok());
        let format: u32 = format.unwrap_or(FORMAT);
        ensure!(
            format <= FORMAT,
            "{} has format {format}, but this build reads format {FORMAT}: run a newer ringleader",
            dir.display()
        );
        let identity = toml::from_str(&text).ok().filter(|identity: &Self| identity.encode() == text);
        identity.ok_or_else(|| damaged(dir, "its identity file has a wrong checksum"))
    }

    fn store(&self, dir: &Path) -> Result<()> {
        let (text, draft, path) = (self.encode(), dir.join(IDENTITY_DRAFT), dir.join(IDENTITY));
        let replace = || {
            let mut file = File::options().write(true).create(true).truncate(false).open(&draft)?;
            file.write_all(text.as_bytes())?;
            file.set_len(text.len() as u64)?;
            file.sync_all()?;
            drop(file);
            fs::rename(&draft, &path)?;
            File::open(dir)?.sync_all()
        };
        replace().with_context(|| format!("cannot write {}", path.display()))?;
        // Holds a block for the next start, which may find the disk full. Nothing reads it.
        let _ = fs::write(&draft, "\n");
        Ok(())
    }
}
