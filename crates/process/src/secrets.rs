//! Secrets come from variables and files, never from arguments, which process lists show.

use std::env::{self, VarError};
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::read_text;

pub struct Secret {
    variable: &'static str,
    flag: &'static str,
}

pub const PASSWORD: Secret = Secret { variable: "RINGLEADER_PASSWORD", flag: "--password-file" };
pub const CLUSTER_KEY: Secret = Secret { variable: "RINGLEADER_CLUSTER_KEY", flag: "--cluster-key-file" };
pub const SOURCE_PASSWORD: Secret =
    Secret { variable: "RINGLEADER_SOURCE_PASSWORD", flag: "--source-password-file" };

impl Secret {
    /// A file wins over the variable. No error quotes the secret.
    pub fn read(&self, file: Option<&Path>) -> Result<Option<String>> {
        let (text, source) = match (file, env::var(self.variable)) {
            (Some(path), _) => (read_text(path)?.trim().to_owned(), path.display().to_string()),
            (None, Ok(text)) => (text, self.variable.to_owned()),
            (None, Err(VarError::NotPresent)) => return Ok(None),
            (None, Err(VarError::NotUnicode(_))) => bail!("{} is not UTF-8", self.variable),
        };
        let secret = text.trim_end_matches(['\r', '\n']);
        ensure!(!secret.is_empty(), "{source} is empty: put the secret in it, or leave it out");
        ensure!(
            !secret.contains(['\r', '\n']),
            "{source} has several lines: it must hold the secret alone, on one"
        );
        Ok(Some(secret.to_owned()))
    }

    pub fn sources(&self) -> String {
        format!("{} (or {})", self.variable, self.flag)
    }
}
