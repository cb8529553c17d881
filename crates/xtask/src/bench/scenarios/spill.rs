//! Ten times as much data as the store may keep in memory.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;
use rustix::fs::{Advice, fadvise};
use testbed::Process;

use super::figure::{Comparison, Figure};
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{KEY_BYTES, Shape, VALUE_BYTES, Work, random_keys};
use crate::bench::stores::{Kind, Store};
use crate::bench::table::{Table, count, mebibytes};

pub const DEFAULT_MEMORY: ByteSize = ByteSize::mib(128);
pub const DATA_PER_MEMORY: u64 = 10;
/// Kvrocks syncs for each command, so single `SET`s would take minutes to fill it.
const KEYS_PER_MSET: usize = 64;

/// A name, an operation, and whether each round starts with the files out of the kernel's cache.
const LOADS: [(&str, Operation, bool); 3] = [
    ("SET, 10x memory", Operation::Update, false),
    ("GET, 10x memory", Operation::Get, false),
    ("SET, cold files", Operation::Update, true),
];

/// Writes [`DATA_PER_MEMORY`] times `memory` in the first keys, and returns how many those are.
pub fn overfill(store: &mut Store, memory: ByteSize) -> Result<u64> {
    let keys = DATA_PER_MEMORY * memory.as_u64() / (KEY_BYTES + VALUE_BYTES) as u64;
    eprintln!("loading {} keys", count(keys as f64));
    let mset = Operation::writes(&format!("MSET{}", " $next $value".repeat(KEYS_PER_MSET)));
    let mut firsts: Vec<_> = (0..keys).step_by(KEYS_PER_MSET).collect();
    fastrand::shuffle(&mut firsts);
    store.fill(Work::new(mset, Shape::CONCURRENT), firsts.into_iter())?;
    Ok(keys)
}

pub fn spill(bench: &Bench, kinds: &[Kind]) -> Result<Table> {
    let memory = bench.options.memory.unwrap_or(DEFAULT_MEMORY);
    let (mut comparison, mut peaks) = (Comparison::default(), Vec::new());
    let shapes = bench.options.shapes_or(&[Shape::CONCURRENT, Shape::PIPELINED]);
    for &kind in kinds {
        // One at a time: the merges of one would slow the other's turns.
        let mut stores = [bench.start_with(kind, Some(memory))?];
        let keys = overfill(&mut stores[0], memory)?;
        for (name, operation, is_cold) in LOADS {
            for &shape in shapes {
                let figures =
                    bench.figures_by(&mut stores, Work::new(operation, shape), |_, store, work| {
                        if is_cold {
                            drop_from_page_cache(store.dir()?)?;
                        }
                        Figure::measure(store, work, bench.options.duration_or(2), random_keys(keys))
                    })?;
                comparison.add(name, figures);
            }
        }
        let peak = stores[0].worst_process(Process::peak_resident_bytes)?;
        peaks.push(format!("{} {}", kind.name(), mebibytes(peak)));
    }
    Ok(comparison.table(format!("Data of {DATA_PER_MEMORY} times {memory}. Peak RSS: {}", peaks.join(", "))))
}

pub fn drop_from_page_cache(dir: &Path) -> Result<()> {
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            drop_from_page_cache(&path)?;
        // A compaction may have deleted it meanwhile.
        } else if let Ok(file) = File::open(&path) {
            fadvise(file, 0, None, Advice::DontNeed)?;
        }
    }
    Ok(())
}
