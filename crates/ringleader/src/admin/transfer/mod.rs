//! The commands that move all of a cluster's data: `backup`, `restore` and `import`.

mod backup;
mod import;
mod loader;
mod restore;

use std::io::{self, IsTerminal};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use backup_file::Contents;
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

pub use backup::{BackupArgs, backup};
pub use import::{ImportArgs, import};
pub use restore::{RestoreArgs, restore};

use super::Options;
use super::render::harmless;
use crate::process;

/// Describes a backup file.
#[derive(Serialize)]
struct Summary {
    keys: u64,
    volumes: usize,
    /// Of the rows, before compression.
    bytes: u64,
    file_bytes: u64,
    taken_at_ms: u64,
    checksum: String,
}

impl From<Contents> for Summary {
    fn from(contents: Contents) -> Self {
        let Contents { keys, volumes, row_bytes: bytes, file_bytes, taken_at_ms, checksum } = contents;
        Self { keys, volumes, bytes, file_bytes, taken_at_ms, checksum: format!("{checksum:016x}") }
    }
}

impl Summary {
    fn describe(&self) -> String {
        // The formatter fails after the year 9999.
        const LAST_MS: u64 = 253_402_300_799_999;
        let taken_at = UNIX_EPOCH + Duration::from_millis(self.taken_at_ms.min(LAST_MS));
        let (size, taken_at) = (ByteSize(self.bytes), humantime::format_rfc3339_seconds(taken_at));
        let volumes = match self.volumes {
            0 => String::new(),
            1 => " and 1 volume".into(),
            count => format!(" and {count} volumes"),
        };
        format!("{}{volumes} ({size}) as of {taken_at}", counted(self.keys))
    }
}

fn counted(keys: u64) -> String {
    format!("{keys} {}", if keys == 1 { "key" } else { "keys" })
}

/// Shows only on a terminal.
fn progress_bar(doing: &'static str, keys: u64) -> ProgressBar {
    bar("{msg} {bar:30} {human_pos} of {human_len} keys, {eta} left", doing, keys)
}

fn byte_progress_bar(doing: &'static str, bytes: u64) -> ProgressBar {
    bar("{msg} {bar:30} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left", doing, bytes)
}

fn bar(template: &str, doing: &'static str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are fixed");
    ProgressBar::new(length).with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear)
}

impl Options {
    /// For steps that can lose data, which a script must ask for with `--yes`.
    pub(super) fn confirm_risk(&self, risk: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        let risk = harmless(risk);
        ensure!(io::stdin().is_terminal(), "{risk}. Nothing was changed: give --yes to go ahead");
        process::confirm(&format!("Warning: {risk}. Go ahead?"))
    }
}
