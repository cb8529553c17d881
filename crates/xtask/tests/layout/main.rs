//! The rules of ARCHITECTURE.md on what may depend on what, where cargo does not enforce them.

mod imports;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use imports::Crate;

/// Pairs of a crate and one that it must not depend on, even through others.
const FORBIDDEN: &[(&str, &str)] = &[("frontend", "replication"), ("api", "worker"), ("cli", "worker")];

/// Crates that have circles. Those of `commands` are recursion: the table names `EVAL`, `ACL` and `COMMAND`, which read
/// the table.
const CIRCULAR: &[&str] = &["commands"];

fn crates_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

#[test]
fn no_circle_of_imports_crosses_a_folder() {
    let mut circles = Vec::new();
    for dir in fs::read_dir(crates_dir()).unwrap().map(|entry| entry.unwrap().path()) {
        let manifest = fs::read_to_string(dir.join("Cargo.toml")).unwrap_or_default();
        let name = dir.file_name().unwrap().to_str().unwrap();
        if !manifest.is_empty() && !manifest.contains("publish = false") && !CIRCULAR.contains(&name) {
            circles.extend(
                Crate::read(&dir.join("src")).circles().iter().map(|circle| format!("{name}: {circle}")),
            );
        }
    }
    assert!(circles.is_empty(), "these files use each other:\n{}", circles.join("\n"));
}

#[test]
fn a_circle_is_found_through_re_exports_and_allowed_within_a_folder() {
    let circles = |leaf: &str| {
        let files = [
            ("lib.rs", "mod a; mod b; pub use b::*;"),
            ("a/mod.rs", "mod leaf; use self::leaf::{Leaf as Renamed}; pub struct A(Renamed);"),
            ("a/leaf.rs", leaf),
            ("b.rs", "use crate::a; pub struct B(a::A);"),
        ];
        Crate::parse(files.map(|(path, text)| (path.into(), text.into())).into()).circles()
    };
    assert_eq!(circles("use super::A; // crate::B\npub struct Leaf(A);"), [""; 0]);
    assert_eq!(circles("pub struct Leaf(crate::B);"), ["a/leaf.rs -> b.rs -> a/mod.rs -> a/leaf.rs"]);
}

#[test]
fn no_crate_depends_on_what_it_must_not_know() {
    for (name, forbidden) in FORBIDDEN {
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(["tree", "--locked", "--edges=normal", "--prefix=none"])
            .current_dir(crates_dir().join(name));
        let output = cargo.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let packages = String::from_utf8_lossy(&output.stdout);
        assert!(!packages.contains(&format!("ringleader-{forbidden} ")), "{name} depends on {forbidden}");
    }
}
