//! `ringleader import`: copies a running Redis or Valkey.

mod collections;
mod completeness;
mod info;
mod source;
mod streams;
mod writer;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use clap::Args;
use commands::{DATABASES, KeyType, MAX_KEY_BYTES, MAX_STRING_BYTES, packed};
use process::secrets::SOURCE_PASSWORD;
use serde::Serialize;

use self::collections::Collection;
use self::completeness::Baseline;
use self::info::Database;
use self::source::{Expiry, Name, PIPELINE_BYTES, Source, Stored};
use self::writer::{KeyWriter, Outcome};
use super::loader::{CommandBatcher, RowBatcher, Target};
use super::progress::progress_bar;
use super::restore::RESTORE_MARK;
use super::summary::key_count;
use crate::options::Options;
use crate::render::escaped;

/// The first pages of this many collections are asked for at once.
const PIPELINE_KEYS: usize = 64;
const EXAMPLE_BYTES: usize = 100;

#[derive(Args)]
pub struct ImportArgs {
    /// redis://[USER@]HOST:PORT, or rediss:// for TLS
    #[arg(env = "RINGLEADER_SOURCE", hide_env_values = true, value_name = "URL")]
    source: String,
    /// Holds the source's password, in place of RINGLEADER_SOURCE_PASSWORD
    #[arg(long, env = "RINGLEADER_SOURCE_PASSWORD_FILE", value_name = "FILE")]
    source_password_file: Option<PathBuf>,
    /// Accept one primary of a Redis Cluster, and copy only its own keys
    #[arg(long)]
    one_shard: bool,
}

#[derive(Default, Serialize)]
struct Report {
    keys: u64,
    /// Of names and values.
    bytes: u64,
    /// By what kind of key they are.
    not_copied: BTreeMap<String, LeftOut>,
}

#[derive(Serialize)]
struct LeftOut {
    keys: u64,
    example: String,
    example_db: u8,
}

pub fn import(args: ImportArgs, options: &Options) -> Result<()> {
    let mut source =
        Source::connect(&args.source, SOURCE_PASSWORD.read(args.source_password_file.as_deref())?)?;
    let mut baseline = Baseline::take(&mut source, args.one_shard)
        .with_context(|| format!("nothing was imported from {}", source.address))?;
    let databases = baseline.info.databases();
    if let Some(db) = databases.iter().map(|database| database.number).find(|&db| db >= DATABASES as u64) {
        bail!(
            "the source has keys in database {db}, and Ringleader has only {DATABASES}. Nothing was written"
        );
    }
    if baseline.info.has_expiring_fields() {
        options
            .confirm_risk("the source has hash fields that expire, and their copies would never expire")?;
    }
    let (target, mark) = (Target::connect(options)?, format!("import from {}", source.address));
    let found = target.state()?;
    // The members that it has written would get mixed up with those of imported keys.
    ensure!(
        !found.unfinished.as_ref().is_some_and(|other| other.starts_with(RESTORE_MARK)),
        "the cluster holds an unfinished restore. Nothing was written. Finish it, or undo it with FLUSHALL"
    );
    if found.keys > 0 && found.unfinished.as_ref() != Some(&mark) {
        let keys = key_count(found.keys);
        options.confirm_risk(&format!(
            "the cluster holds {keys}, and the source's would replace any of the same name"
        ))?;
    }
    let mut report = Report::default();
    let produce = |batcher: &mut RowBatcher| {
        let bar = progress_bar("Importing", databases.iter().map(|database| database.keys).sum());
        baseline.check(&mut source)?;
        for &database in &databases {
            let db = database.number as u8;
            let mut copier = Copier {
                source: &mut source,
                db,
                batcher,
                commands: target.commands(db),
                report: &mut report,
            };
            copier.copy_database(database, &mut baseline, |keys| bar.inc(keys as u64))?;
            copier.commands.finish()?;
        }
        Ok(())
    };
    target.load(mark, found, || target.write_rows(produce))?;
    options.print(&report, &format!("Imported {} ({}).", key_count(report.keys), ByteSize(report.bytes)))?;
    report.ensure_complete()
}

/// Strings go as rows, which is faster. The rows of other types depend on one another, so those go as commands.
struct Copier<'a, 'b> {
    source: &'a mut Source,
    db: u8,
    batcher: &'a mut RowBatcher<'b>,
    commands: CommandBatcher<'a>,
    report: &'a mut Report,
}

impl Copier<'_, '_> {
    fn copy_database(
        &mut self,
        database: Database,
        baseline: &mut Baseline,
        advance: impl Fn(usize),
    ) -> Result<()> {
        self.source.select(database.number)?;
        let (mut cursor, mut listed_keys) = (0, 0);
        loop {
            let (next, names) = self.source.scan(cursor)?;
            listed_keys += names.len() as u64;
            advance(names.len());
            self.copy_page(names)?;
            baseline.check(self.source)?;
            cursor = next;
            if cursor == 0 {
                return baseline.check_listed(database, listed_keys);
            }
        }
    }

    fn copy_page(&mut self, names: Vec<Name>) -> Result<()> {
        let (mut strings, mut bytes, mut others) = (Vec::new(), 0, Vec::new());
        for (length, name) in self.source.lengths(&names)?.into_iter().zip(names) {
            match length {
                None => others.push(name),
                Some(length) if self.admit(&name, length) => {
                    bytes += length;
                    strings.push(name);
                }
                Some(_) => {}
            }
            if bytes >= PIPELINE_BYTES {
                others.extend(self.copy_strings(std::mem::take(&mut strings))?);
                bytes = 0;
            }
        }
        others.extend(self.copy_strings(strings)?);
        self.copy_others(others)
    }

    fn copy_others(&mut self, names: Vec<Name>) -> Result<()> {
        let (kinds, expiries) = (self.source.types(&names)?, self.source.expiries(&names)?);
        let mut collections = Vec::new();
        for ((name, kind), expiry) in names.into_iter().zip(kinds).zip(expiries) {
            // Deleted since the scan, or written anew since then, as a key that the scan missed may be.
            let Some(expiry) = expiry else { continue };
            match KeyType::named(&kind) {
                KeyType::Missing | KeyType::String => {}
                _ if !self.admit(&name, 0) => {}
                KeyType::Collection(kind) => collections.push((Collection::new(name, kind), expiry)),
                KeyType::Stream => {
                    self.commands.add(&name, &[b"DEL", &name])?;
                    let outcome = self.write(&name, streams::copy)?;
                    self.finish_key(&name, outcome, expiry)?;
                }
                KeyType::Unknown => self.report.leave_out(format!("type {kind}"), self.db, &name),
            }
        }
        collections.chunks_mut(PIPELINE_KEYS).try_for_each(|some| self.copy_collections(some))
    }

    /// Most collections fit their first page, so those share a round trip.
    fn copy_collections(&mut self, collections: &mut [(Collection, Expiry)]) -> Result<()> {
        collections.iter().try_for_each(|(collection, _)| self.source.request(&collection.request()))?;
        let mut long = Vec::new();
        for (collection, expiry) in collections {
            let name = collection.name.clone();
            self.commands.add(&name, &[b"DEL", &name])?;
            match self.write(&name, |source, writer| collection.copy_page(source.receive()?, writer))? {
                Some(outcome) => self.finish_key(&name, outcome, *expiry)?,
                None => long.push((name, collection, *expiry)),
            }
        }
        for (name, collection, expiry) in long {
            let outcome = self.write(&name, |source, writer| collection.copy_rest(source, writer))?;
            self.finish_key(&name, outcome, expiry)?;
        }
        Ok(())
    }

    fn write<T>(&mut self, name: &[u8], copy: impl FnOnce(&mut Source, &mut KeyWriter) -> T) -> T {
        copy(
            self.source,
            &mut KeyWriter { commands: &mut self.commands, name, bytes: &mut self.report.bytes },
        )
    }

    /// The expiry comes last, or else later pages could bring back a part of a key that has expired.
    fn finish_key(&mut self, name: &[u8], outcome: Outcome, expiry: Expiry) -> Result<()> {
        match outcome {
            Outcome::Copied => {
                self.report.keys += 1;
                self.report.bytes += name.len() as u64;
                let Some(at_ms) = expiry else { return Ok(()) };
                return self.commands.add(name, &[b"PEXPIREAT", name, at_ms.to_string().as_bytes()]);
            }
            Outcome::TooLarge(excess) => self.report.leave_out(excess, self.db, name),
            Outcome::Gone => {}
        }
        self.commands.add(name, &[b"DEL", name])
    }

    /// Returns the names that turned out to hold no string.
    fn copy_strings(&mut self, names: Vec<Name>) -> Result<Vec<Name>> {
        let (mut rows, mut missed) = (Vec::new(), Vec::new());
        for (stored, name) in self.source.strings(&names)?.into_iter().zip(names) {
            match stored {
                None => missed.push(name),
                Some(Stored { value, expires_at_ms }) if self.admit(&name, value.len()) => {
                    packed::push_string(self.db, &name, &value, expires_at_ms, &mut rows);
                    self.report.keys += 1;
                    self.report.bytes += (name.len() + value.len()) as u64;
                }
                Some(_) => {}
            }
        }
        self.batcher.add(&rows)?;
        Ok(missed)
    }

    /// Whether a key is within Ringleader's limits. If not, it is reported.
    fn admit(&mut self, name: &[u8], value_bytes: usize) -> bool {
        let excess = match (name.len(), value_bytes) {
            (..=MAX_KEY_BYTES, ..=MAX_STRING_BYTES) => return true,
            (..=MAX_KEY_BYTES, _) => format!("a value over {} MiB", MAX_STRING_BYTES >> 20),
            _ => format!("a name over {} MiB", MAX_KEY_BYTES >> 20),
        };
        self.report.leave_out(excess, self.db, name);
        false
    }
}

impl Report {
    fn leave_out(&mut self, kind: String, db: u8, name: &[u8]) {
        let example = || name[..name.len().min(EXAMPLE_BYTES)].escape_ascii().to_string();
        let first = || LeftOut { keys: 0, example: example(), example_db: db };
        self.not_copied.entry(kind).or_insert_with(first).keys += 1;
    }

    fn ensure_complete(&self) -> Result<()> {
        let describe = |(kind, left): (&String, &LeftOut)| {
            let LeftOut { keys, example, example_db } = left;
            format!("\n  {keys} with {}, such as \"{example}\" in database {example_db}", escaped(kind))
        };
        let lines: String = self.not_copied.iter().map(describe).collect();
        ensure!(lines.is_empty(), "these keys were not copied, because Ringleader cannot hold them:{lines}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_were_left_out_fail_the_import_and_stay_text() {
        let mut report = Report::default();
        report.ensure_complete().unwrap();
        report.leave_out("type ReJSON-RL".into(), 2, b"user\x1b[2J");
        report.leave_out("type ReJSON-RL".into(), 3, b"other");
        let error = report.ensure_complete().unwrap_err().to_string();
        assert!(error.ends_with(r#"2 with type ReJSON-RL, such as "user\x1b[2J" in database 2"#), "{error}");
    }
}
