//! Pins the bytes of messages and stored records, so that none changes without a new protocol version.
//!
//! A test names some types and a file. The file has a line for every struct and every variant that those types can
//! hold: the version that added it, its fields, and the bytes of a sample. The samples are made from the types
//! themselves, so a new variant can't be missed.
//!
//! With `UPDATE_GOLDENFILES=1` the tests write their files, but never add, change or drop a line of a released version.

mod sampler;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::{env, fs};

use ids::ProtocolVersion;
use serde::{Deserialize, Serialize};

/// The newest protocol version that any release has. Raise it with the release.
const RELEASED: ProtocolVersion = ProtocolVersion(1);

/// The version of each line, by the rest of the line.
type Lines = BTreeMap<String, ProtocolVersion>;

#[derive(Default)]
pub struct Golden(Lines);

impl Golden {
    /// Whatever is new in `T` counts as added by the newest version.
    pub fn with<T: Serialize + Deserialize<'static>>(self, name: &str) -> Self {
        self.with_gated::<T>(name, |_| ProtocolVersion::NEWEST)
    }

    /// `since` is the function by which nodes hold a value back. A new variant fails the test until it knows of that.
    pub fn with_gated<T: Serialize + Deserialize<'static>>(
        mut self,
        name: &str,
        since: fn(&T) -> ProtocolVersion,
    ) -> Self {
        sampler::explore(name, |value, line| {
            self.0.entry(line).or_insert(since(value));
        });
        self
    }

    /// `path` is relative to the crate under test.
    #[track_caller]
    pub fn check(self, path: &str) {
        let pinned = parse(&fs::read_to_string(path).unwrap_or_default());
        let current = self.with_versions_of(&pinned, RELEASED).unwrap_or_else(|line| {
            panic!(
                "{path}: this is new, changed or gone, but its protocol version is released:\n\n{line}\n\n\
                 docs/internals/versions.md says how to add a version"
            )
        });
        if env::var_os("UPDATE_GOLDENFILES").is_some() {
            fs::write(path, render(&current)).unwrap_or_else(|error| panic!("{path}: {error}"));
        } else if current != pinned {
            let (gone, new) = (render(&without(&pinned, &current)), render(&without(&current, &pinned)));
            panic!(
                "{path} has:\n{gone}\nThe types have:\n{new}\nThe version is not released, so if that is \
                 intended, run the test with UPDATE_GOLDENFILES=1"
            );
        }
    }

    /// What the file should hold. `Err` is a line by which a released version would change.
    fn with_versions_of(self, pinned: &Lines, released: ProtocolVersion) -> Result<Lines, String> {
        let is_frozen = |line: &String| pinned.get(line).is_some_and(|&version| version <= released);
        let gone = pinned.keys().filter(|line| is_frozen(line) && !self.0.contains_key(*line));
        let new = self.0.iter().filter(|(line, version)| **version <= released && !is_frozen(line));
        if let Some(line) = gone.chain(new.map(|(line, _)| line)).next() {
            return Err(line.clone());
        }
        let version_of = |line: &String, version| if is_frozen(line) { pinned[line] } else { version };
        Ok(self.0.iter().map(|(line, &version)| (line.clone(), version_of(line, version))).collect())
    }
}

fn without(lines: &Lines, others: &Lines) -> Lines {
    let mut lines = lines.clone();
    lines.retain(|line, version| others.get(line) != Some(version));
    lines
}

fn parse(text: &str) -> Lines {
    let parse_line = |line: &str| {
        let (version, rest) = line.split_once(' ')?;
        Some((rest.to_owned(), ProtocolVersion(version.parse().ok()?)))
    };
    text.lines()
        .map(|line| parse_line(line).unwrap_or_else(|| panic!("no version starts {line:?}")))
        .collect()
}

fn render(lines: &Lines) -> String {
    lines.iter().map(|(line, version)| format!("{version} {line}\n")).collect()
}
