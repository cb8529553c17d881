//! `ringleader backup`: saves the file that a node streams, and checks it on the way.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufReader, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use backup_file::{Contents, Reader};
use bytesize::ByteSize;
use clap::Args;
use rustix::fs::OFlags;
use ureq::http::Method;

use super::progress::progress_bar;
use super::summary::Summary;
use crate::client::Client;
use crate::options::Options;
use crate::wait::Waiter;

/// A group's snapshot dies with its leader, and then the backup starts over.
const ATTEMPTS: usize = 3;

#[derive(Args)]
pub struct BackupArgs {
    /// Where to write it, on this machine
    file: PathBuf,
}

pub fn backup(BackupArgs { file }: BackupArgs, options: &Options) -> Result<()> {
    let (client, name) = (options.client()?, file.display());
    if let Ok(existing) = fs::metadata(&file) {
        ensure!(existing.is_file(), "{name} is not a regular file");
        options.confirm_risk(&format!("{name} exists, and would be replaced"))?;
    }
    let cannot_write = || format!("cannot write {name}");
    let mut partial = PartialFile::create(&file).with_context(cannot_write)?;
    let summary = Summary::from(download_with_retries(&client, options, &mut partial)?);
    partial.finish(&file).with_context(cannot_write)?;
    let size = ByteSize(summary.file_bytes);
    options.print(&summary, &format!("Saved {} in {name} ({size}).", summary.describe()))
}

enum Download {
    Whole(Contents),
    BrokeOff(anyhow::Error),
}

fn download_with_retries(client: &Client, options: &Options, partial: &mut PartialFile) -> Result<Contents> {
    let mut attempt = 1;
    loop {
        match download(client, options, partial)? {
            Download::Whole(contents) => return Ok(contents),
            Download::BrokeOff(cause) if attempt == ATTEMPTS => {
                return Err(cause.context(format!(
                    "the backup broke off {ATTEMPTS} times, as it does when a leader changes or the node stops \
                     (its log has the cause)"
                )));
            }
            Download::BrokeOff(cause) => {
                let _ = writeln!(io::stderr(), "The backup broke off ({cause:#}). Starting over.");
            }
        }
        attempt += 1;
    }
}

/// `Err` is a failure that another attempt would meet too.
fn download(client: &Client, options: &Options, partial: &mut PartialFile) -> Result<Download> {
    let status = Waiter::new(options.timeout).until_ready(client)?;
    let bar = progress_bar("Saving", status.groups.iter().filter_map(|group| group.keys).sum());
    let body = client.send(Method::POST, "backup", Vec::new(), options.timeout)?;
    let mut reader = match Reader::new(BufReader::new(body.into_reader())) {
        Ok(reader) => reader,
        Err(cause) => return Ok(Download::BrokeOff(cause)),
    };
    partial.clear()?;
    partial.append(&reader.part)?;
    loop {
        let is_last = match reader.next_rows() {
            Ok(rows) => rows.is_none(),
            Err(cause) => return Ok(Download::BrokeOff(cause)),
        };
        partial.append(&reader.part)?;
        bar.set_position(reader.contents.keys);
        if is_last {
            return Ok(Download::Whole(reader.contents));
        }
    }
}

/// `FILE.partial`, which becomes `FILE` once it is whole and synced, and is deleted otherwise.
///
/// The name is fixed, so that the next run removes what a killed one left.
struct PartialFile {
    file: File,
    path: PathBuf,
    is_finished: bool,
}

impl PartialFile {
    fn create(target: &Path) -> Result<Self> {
        let path = target.with_added_extension("partial");
        let open_locked = |options: &mut OpenOptions| {
            let file = options.write(true).custom_flags(OFlags::NOFOLLOW.bits() as i32).open(&path)?;
            // Another run may have renamed it between the opening and the locking.
            let is_ours = file.try_lock().is_ok() && fs::metadata(&path)?.ino() == file.metadata()?.ino();
            ensure!(is_ours, "another backup is writing {}", path.display());
            Ok(file)
        };
        // A file that is there already may be another user's, or open to them.
        if path.is_symlink() || path.exists() {
            let _left = open_locked(&mut File::options())?;
            fs::remove_file(&path)?;
        }
        let file = open_locked(File::options().create_new(true).mode(0o600))?;
        Ok(Self { file, path, is_finished: false })
    }

    fn clear(&mut self) -> io::Result<()> {
        self.file.set_len(0)?;
        self.file.rewind()
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn finish(mut self, target: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        fs::rename(&self.path, target)?;
        self.is_finished = true;
        File::open(std::path::absolute(target)?.with_file_name("."))?.sync_all()
    }
}

impl Drop for PartialFile {
    fn drop(&mut self) {
        if !self.is_finished {
            let _ = fs::remove_file(&self.path);
        }
    }
}
