//! How many event loops a node has unless it is told.

/// Each worker has buffers, Lua states and stacks of its own, which a small node can't afford.
const MEMORY_BYTES_PER_WORKER: usize = 32 << 20;

/// A quarter of the cores is left for flushes, merges and the log. So many `nodes` share them.
pub fn by_default(cores: usize, nodes: usize, memory_bytes: usize) -> usize {
    (cores * 3 / 4 / nodes).min(memory_bytes / MEMORY_BYTES_PER_WORKER).clamp(1, protocol::MAX_WORKERS)
}

#[test]
fn the_default_follows_the_cores_and_fits_the_memory() {
    const GIB: usize = 1 << 30;
    assert_eq!([1, 2, 3, 4, 8, 32].map(|cores| by_default(cores, 1, GIB)), [1, 1, 2, 3, 6, 24]);
    assert_eq!([2, 8, 16].map(|cores| by_default(cores, 3, GIB)), [1, 2, 4]);
    assert_eq!([32 << 20, GIB, 64 * GIB].map(|bytes| by_default(256, 1, bytes)), [1, 32, 64]);
}
