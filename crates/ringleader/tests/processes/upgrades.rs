//! What earlier builds have written is read by this one. `cargo xtask fixtures` adds a set.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use testbed::fixture;

use crate::support::BINARY;

fn check_every_set(check: fn(&Path, &Path) -> Result<()>) -> Result<()> {
    fs::read_dir(fixture::root())?.try_for_each(|entry| {
        let set = entry?.path();
        check(BINARY.as_ref(), &set).with_context(|| format!("in {}", set.display()))
    })
}

#[test]
fn every_data_directory_opens() -> Result<()> {
    check_every_set(fixture::check_directory)
}

#[test]
fn every_interrupted_cluster_ends_its_move_and_its_transaction() -> Result<()> {
    check_every_set(fixture::interrupted::check)
}

#[test]
fn an_upgrade_that_is_killed_loses_nothing() -> Result<()> {
    check_every_set(fixture::check_interrupted_upgrade)
}

#[test]
fn every_backup_is_restored() -> Result<()> {
    check_every_set(fixture::check_backup)
}

#[test]
fn the_current_formats_have_a_set() -> Result<()> {
    let name = fixture::current_name(BINARY.as_ref())?;
    assert!(fixture::root().join(&name).is_dir(), "there is no set {name}: run `cargo xtask fixtures`");
    Ok(())
}
