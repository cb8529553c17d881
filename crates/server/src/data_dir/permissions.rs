//! Takes from other users what an earlier build or an operator has left open to them. New files are private by the
//! process's umask.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::{LOG, LOST_AND_FOUND, STORES};

const GROUP_AND_OTHERS: u32 = 0o077;

/// What belongs to another user, as a mount point may, stays as it is.
pub fn make_private(dir: &Path) {
    let mut failure = None;
    restrict(dir, fs::metadata(dir), &mut failure);
    if let Some(failure) = failure {
        tracing::warn!("cannot close {failure} to other users");
    }
}

fn restrict(path: &Path, metadata: io::Result<Metadata>, failure: &mut Option<String>) {
    let Some(metadata) = metadata.ok().filter(|metadata| !metadata.is_symlink()) else { return };
    let mode = metadata.permissions().mode();
    if mode & GROUP_AND_OTHERS != 0
        && let Err(error) = fs::set_permissions(path, Permissions::from_mode(mode & !GROUP_AND_OTHERS))
    {
        *failure = Some(format!("{} ({error})", path.display()));
    }
    let entries = metadata.is_dir().then(|| fs::read_dir(path).ok()).flatten();
    for entry in entries.into_iter().flatten().flatten() {
        match entry.file_name().to_str() {
            Some(LOST_AND_FOUND) => {}
            // Either may be a link to another disk.
            Some(LOG | STORES) => restrict(&entry.path(), fs::metadata(entry.path()), failure),
            _ => restrict(&entry.path(), entry.metadata(), failure),
        }
    }
}
