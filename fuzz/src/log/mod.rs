//! What a node reads when it starts: the log's files, the records in them, and a store's manifest and filters.

mod records;
mod segments;
mod store;

use crate::target::{Harness, Target};

pub const TARGET: Target = Target {
    name: "log",
    harnesses: &[
        Harness {
            run: segments::run,
            seeds: segments::seeds,
            extra_heap_bytes: wal::SEGMENT_BYTES as usize * 32,
        },
        Harness { run: records::run, seeds: records::seeds, extra_heap_bytes: 0 },
        Harness { run: store::run, seeds: store::seeds, extra_heap_bytes: store::MEMORY_BYTES },
    ],
};
