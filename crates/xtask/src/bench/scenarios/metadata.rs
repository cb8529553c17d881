//! Commands that need no value, on large values against small ones.

use anyhow::Result;

use super::figure::Figure;
use super::spill::DEFAULT_MEMORY;
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Shape, VALUE_BYTES, Work, random_keys};
use crate::bench::stores::Kind;
use crate::bench::table::{Table, count, mebibytes, ratio};

const LARGE_BYTES: usize = 10 << 20;

pub fn metadata(bench: &Bench) -> Result<Table> {
    let (keys, memory) = (bench.options.large_keys, bench.options.memory.unwrap_or(DEFAULT_MEMORY));
    let title =
        format!("One client on {keys} keys of {VALUE_BYTES} bytes and of {}", mebibytes(LARGE_BYTES as u64));
    let mut table = Table::new(title, &["Command", "Small, ops/s", "Large, ops/s", "Cost of large"]);
    let mut stores = Vec::new();
    for value_bytes in [VALUE_BYTES, LARGE_BYTES] {
        let mut store = bench.start_with(Kind::Ringleader, Some(memory))?;
        store.fill(Work { value_bytes, ..Work::new(Operation::Insert, Shape::SINGLE) }, 0..keys)?;
        store.settle()?;
        stores.push(store);
    }
    for (name, operation) in [
        ("EXPIRE", Operation::writes("EXPIRE $key 86400")),
        ("TTL", Operation::reads("TTL $key")),
        ("EXPIRE and PERSIST", Operation::writes("EXPIRE $key 86400 ; PERSIST $key")),
        ("EXISTS", Operation::reads("EXISTS $key")),
        ("TYPE", Operation::reads("TYPE $key")),
        ("STRLEN", Operation::reads("STRLEN $key")),
        ("SCAN of all keys", Operation::reads(&format!("SCAN 0 COUNT {keys}"))),
    ] {
        let figures =
            bench.figures_by(&mut stores, Work::new(operation, Shape::SINGLE), |_, store, work| {
                Figure::measure(store, work, bench.round(), random_keys(keys))
            })?;
        let (small, large) = (figures[0].rate(), figures[1].rate());
        table.row([name.into(), count(small), count(large), ratio(Some(small), large)]);
    }
    Ok(table)
}
