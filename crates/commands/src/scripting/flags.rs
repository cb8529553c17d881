//! What a script or a function declares about itself.

use serde::{Deserialize, Serialize};

use super::{Mode, shebang_words};
use crate::failure::{Checked, Refusal, excerpt};

/// Only the first has an effect: memory never runs out, no node is stale, and any keys go together.
const NAMES: [&str; 5] = ["no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"];

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Flags(u8);

impl Flags {
    /// `None` for a script without a shebang.
    pub fn of_script(text: &[u8]) -> Checked<Option<Self>> {
        if !text.starts_with(b"#!") {
            return Ok(None);
        }
        let (engine, options) = shebang_words(text).ok_or(Refusal::new("ERR Invalid script shebang"))?;
        if engine != b"lua" {
            return Err(format!("ERR Unexpected engine in script shebang: #!{}", excerpt(engine)).into());
        }
        let mut flags = Self::default();
        for option in options {
            let names = option.strip_prefix(b"flags=");
            let names =
                names.ok_or_else(|| format!("ERR Unknown lua shebang option: {}", excerpt(option)))?;
            for name in names.split(|&byte| byte == b',').filter(|_| !names.is_empty()) {
                let unknown = || format!("ERR Unexpected flag in script shebang: {}", excerpt(name));
                flags = flags.with(name).ok_or_else(unknown)?;
            }
        }
        Ok(Some(flags))
    }

    /// `None` if there is no such flag.
    pub fn with(self, name: &[u8]) -> Option<Self> {
        NAMES.iter().position(|known| known.as_bytes() == name).map(|bit| Self(self.0 | 1 << bit))
    }

    pub fn names(self) -> Vec<&'static str> {
        (0..).zip(NAMES).filter(|(bit, _)| self.0 >> bit & 1 == 1).map(|(_, name)| name).collect()
    }

    /// The mode in which code with these flags runs.
    pub fn restrict(self, requested: Mode) -> Checked<Mode> {
        match (self.0 & 1 == 1, requested) {
            (true, _) => Ok(Mode::ReadOnly),
            (false, Mode::ReadWrite) => Ok(Mode::ReadWrite),
            (false, Mode::ReadOnly) => {
                Err(Refusal::new("ERR Can not execute a script with write flag using *_ro command."))
            }
        }
    }
}
