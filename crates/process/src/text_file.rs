//! Reads the files that flags name: configuration, secrets and certificates.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// A small UTF-8 file, without its byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    ensure!(
        read.with_context(|| format!("cannot read {name}"))? as u64 <= MAX_FILE_BYTES,
        "{name} is over 1 MiB"
    );
    ensure!(!bytes.contains(&0), "{name} is UTF-16 or binary: save it as UTF-8 text");
    let text = String::from_utf8(bytes)
        .map_err(|_| anyhow!("{name} is in another encoding: save it as UTF-8 text"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
