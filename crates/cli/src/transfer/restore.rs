//! `ringleader restore`: checks a whole backup file, then loads it.

use std::fs::{self, File};
use std::io::{BufReader, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use api::bodies::{LoadState, VolumeSummary};
use backup_file::{Contents, Reader, SavedVolume};
use clap::Args;
use commands::packed;
use protocol::{ProtocolVersion, VolumeState};
use ureq::http::Method;

use super::loader::{RowBatcher, Target};
use super::progress::byte_progress_bar;
use super::summary::{Summary, key_count};
use crate::client::json;
use crate::options::Options;
use crate::render::escaped;
use crate::volumes;

pub(super) const RESTORE_MARK: &str = "restore of backup";
const EMPTY_IT: &str = "Nothing was written. Restore into a new cluster, or empty this one with FLUSHALL";

#[derive(Args)]
pub struct RestoreArgs {
    /// A file that `ringleader backup` wrote
    file: PathBuf,
    /// Only check the file. This needs no cluster
    #[arg(long)]
    check: bool,
}

pub fn restore(args: RestoreArgs, options: &Options) -> Result<()> {
    let refused = || format!("cannot use {}, so nothing was written", args.file.display());
    let file = open(&args.file).with_context(refused)?;
    let (mut has_members, mut needed_version) = (false, ProtocolVersion::BASE);
    let inspect = |rows: &[u8]| {
        for row in packed::unpack(rows).flatten() {
            has_members |= !row.is_key();
            needed_version = needed_version.max(commands::rows::since(row.key, row.value));
        }
        Ok(())
    };
    let (contents, saved) = read(&file, "Checking", inspect).with_context(refused)?;
    let summary = Summary::from(contents);
    if args.check {
        return options.print(&summary, &format!("The backup is whole, and holds {}.", summary.describe()));
    }
    let (target, source) = (Target::connect(options)?, format!("{RESTORE_MARK} {}", summary.checksum));
    ensure!(
        needed_version <= target.cluster_version,
        "nothing was written: the backup needs cluster version {needed_version}, and this cluster is at {}",
        target.cluster_version
    );
    let found = target.state()?;
    ensure_no_other_data(&target, &found, &source, &file)?;
    let begun = begun_volumes(&target, found.unfinished.as_ref() == Some(&source), &saved)?;
    let post = |path, body| volumes::change(&target.client, Method::POST, path, body, options).map(drop);
    let write = |doing, of_keys: bool| {
        target.write_rows(|batcher| {
            let (loaded, _) =
                read(&file, doing, |rows| batcher.add_some(rows, |row| row.is_key() == of_keys))?;
            ensure!(loaded == contents, "{} changed while it was read", args.file.display());
            Ok(())
        })
    };
    target.load(source, found, || {
        let mut missing = saved.iter().filter(|volume| !begun.contains(&volume.name));
        missing.try_for_each(|volume| post("load/volumes", json(volume)))?;
        // Members go first, so that a key is whole when it appears, and takes them all along when it expires.
        if has_members {
            write("Restoring members", false)?;
        }
        write("Restoring keys", true)?;
        if saved.is_empty() { Ok(()) } else { post("load/volumes/ready", Vec::new()) }
    })?;
    options.print(&summary, &format!("Restored {}.", summary.describe()))
}

fn open(path: &Path) -> Result<File> {
    ensure!(fs::metadata(path)?.is_file(), "it must be a regular file, because it is read more than once");
    Ok(File::open(path)?)
}

fn read(
    mut file: &File,
    doing: &'static str,
    mut take: impl FnMut(&[u8]) -> Result<()>,
) -> Result<(Contents, Vec<SavedVolume>)> {
    let bar = byte_progress_bar(doing, file.metadata()?.len());
    file.rewind()?;
    let mut reader = Reader::new(BufReader::new(file))?;
    while let Some(rows) = reader.next_rows()? {
        take(&rows)?;
        bar.set_position(reader.contents.file_bytes);
    }
    Ok((reader.contents, reader.volumes))
}

/// The names of the volumes that an interrupted run has created. No host has written to those.
fn begun_volumes(target: &Target, is_resumed: bool, saved: &[SavedVolume]) -> Result<Vec<String>> {
    let held = volumes::list(&target.client)?;
    let is_begun = |volume: &&VolumeSummary| {
        is_resumed
            && volume.state == VolumeState::Restoring
            && saved.iter().any(|saved| saved.name == volume.name)
    };
    if let Some(other) = held.iter().find(|volume| !is_begun(volume)) {
        bail!(
            "the cluster is not empty: it has the volume {}. Nothing was written. Restore into a new cluster, or \
             use `ringleader volume delete`",
            escaped(&other.name)
        );
    }
    Ok(held.into_iter().map(|volume| volume.name).collect())
}

/// The cluster may hold only what an interrupted restore of this same file left there.
fn ensure_no_other_data(target: &Target, found: &LoadState, source: &str, file: &File) -> Result<()> {
    match &found.unfinished {
        // Even without keys, it may have left their members.
        Some(other) if other != source => {
            bail!("the cluster is not empty: it holds an unfinished {}. {EMPTY_IT}", escaped(other))
        }
        _ if found.keys == 0 => Ok(()),
        None => bail!("the cluster is not empty: it holds {}. {EMPTY_IT}", key_count(found.keys)),
        Some(_) => {
            let compare =
                |batcher: &mut RowBatcher| read(file, "Comparing", |rows| batcher.add(rows)).map(drop);
            let equal = target.count_equal(compare)?;
            // Meanwhile keys may have expired, or the last batches of the interrupted run may have landed.
            let others = found.keys.min(target.state()?.keys).saturating_sub(equal);
            ensure!(
                others == 0,
                "the cluster holds {} written since the interruption. {EMPTY_IT}",
                key_count(others)
            );
            Ok(())
        }
    }
}
