//! RESP: requests in any pieces, inline commands and replies, and the arguments of commands.

mod arguments;
mod replies;
mod requests;

use crate::keyspace::SCRIPT_HEAP_BYTES;
use crate::target::{Harness, Target};

pub const TARGET: Target = Target {
    name: "resp",
    harnesses: &[
        Harness { run: requests::run, seeds: requests::seeds, extra_heap_bytes: 0 },
        Harness { run: replies::run, seeds: replies::seeds, extra_heap_bytes: 0 },
        Harness { run: arguments::run, seeds: arguments::seeds, extra_heap_bytes: SCRIPT_HEAP_BYTES },
    ],
};
