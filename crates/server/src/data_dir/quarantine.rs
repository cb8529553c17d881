//! Where a damaged directory's contents wait, inside that directory, until the cluster has rebuilt them.
//!
//! `damaged/pending` is made first, and whoever opens the directory next moves everything there and gives it a
//! number. So a crash at any point leaves a directory that is whole, or on its way to being empty.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use protocol::NodeId;

use super::identity::Identity;
use super::{IDENTITY, IDENTITY_TEMP, LOG, QUARANTINE, STORES, entries, sync};

const PENDING: &str = "pending";
/// A disk that spoils this many directories before one is rebuilt will spoil the next too.
const MAX_KEPT: usize = 3;

pub fn path(dir: &Path) -> PathBuf {
    dir.join(QUARANTINE)
}

pub(super) fn is_pending(dir: &Path) -> bool {
    path(dir).join(PENDING).exists()
}

/// Retires the node in `dir` for good: the next start sets its files aside, and makes a new one.
pub fn schedule(dir: &Path) -> Result<()> {
    let quarantine = path(dir);
    ensure!(
        kept(dir)?.len() < MAX_KEPT,
        "{} holds {MAX_KEPT} damaged directories already: replace the disk",
        quarantine.display()
    );
    let create = || fs::create_dir_all(quarantine.join(PENDING)).and_then(|()| sync(&quarantine));
    create().and_then(|()| sync(dir)).with_context(|| format!("cannot create {}", quarantine.display()))
}

/// Needs the directory's lock.
pub(super) fn run_pending(dir: &Path) -> Result<()> {
    if !is_pending(dir) {
        return Ok(());
    }
    let (quarantine, number) = (path(dir), kept(dir)?.last().map_or(1, |(number, _)| number + 1));
    let pending = quarantine.join(PENDING);
    let move_all = || {
        for part in [LOG, STORES, IDENTITY_TEMP, IDENTITY].into_iter().filter(|part| dir.join(part).exists())
        {
            fs::rename(dir.join(part), pending.join(part))?;
        }
        sync(&pending)?;
        sync(dir)?;
        fs::rename(&pending, quarantine.join(number.to_string()))?;
        sync(&quarantine)
    };
    move_all().with_context(|| format!("cannot move the damaged files to {}", pending.display()))
}

/// The name in the newest identity that is kept and can be read.
pub(super) fn former_name(dir: &Path) -> Result<Option<String>> {
    let name = |(_, kept): &(u32, PathBuf)| Some(Identity::load(kept).ok()??.0.name);
    Ok(kept(dir)?.iter().rev().find_map(name))
}

/// The nodes whose replicas are kept. `None` if nothing is.
pub fn former_ids(dir: &Path) -> Result<Option<Vec<NodeId>>> {
    let (kept, mut ids) = (kept(dir)?, Vec::new());
    for (_, kept) in &kept {
        let stores = entries(&kept.join(STORES))?;
        ids.extend(stores.iter().filter_map(|file| storage::store_of(Path::new(file))).map(NodeId::of_store));
    }
    ids.sort_unstable();
    ids.dedup();
    Ok((!kept.is_empty()).then_some(ids))
}

/// Leaves `pending`, and whatever an operator has put there.
pub fn discard(dir: &Path) -> Result<()> {
    for (_, kept) in kept(dir)? {
        fs::remove_dir_all(&kept).with_context(|| format!("cannot delete {}", kept.display()))?;
    }
    let _ = fs::remove_dir(path(dir));
    Ok(())
}

/// By rising number.
fn kept(dir: &Path) -> Result<Vec<(u32, PathBuf)>> {
    let numbered = |name: String| Some((name.parse().ok()?, path(dir).join(name)));
    let mut kept: Vec<_> = entries(&path(dir))?.into_iter().filter_map(numbered).collect();
    kept.sort_unstable();
    Ok(kept)
}
