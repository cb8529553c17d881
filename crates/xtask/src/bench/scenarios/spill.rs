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
        let mut store = bench.start_with(kind, Some(memory))?;
        let keys = overfill(&mut store, memory)?;
        for (name, operation) in [("SET, 10x memory", Operation::Update), ("GET, 10x memory", Operation::Get)]
        {
            for &shape in shapes {
                comparison
                    .add(name, bench.figure(&mut store, Work::new(operation, shape), random_keys(keys))?);
            }
        }
        for (name, operation) in [("GET, cold files", Operation::Get), ("SET, cold files", Operation::Update)]
        {
            for &shape in shapes {
                let figure = Figure::best(kind, Work::new(operation, shape), |work| {
                    bench.median(Figure::rate, || {
                        drop_from_page_cache(store.dir()?)?;
                        Figure::measure(&mut store, work, bench.round(), random_keys(keys))
                    })
                })?;
                comparison.add(name, figure);
            }
        }
        let peak = store.each_process(Process::peak_resident_bytes)?.into_iter().max().unwrap_or_default();
        peaks.push(format!("{} {}", kind.name(), mebibytes(peak)));
    }
    Ok(comparison.table(format!("Data of {DATA_PER_MEMORY} times {memory}. Peak RSS: {}", peaks.join(", "))))
}

fn drop_from_page_cache(dir: &Path) -> Result<()> {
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
