//! How much memory a node may use, and what it spends that on.

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use rustix::process::{Resource, getrlimit};

use super::cgroup::Cgroups;
use crate::config::MIN_MEMORY_BYTES;

const MIB: u64 = 1 << 20;

const MAX_DEFAULT_BYTES: u64 = 1024 * MIB;
/// The program, its threads, and buffers that do not shrink with `--memory`.
const FIXED_BYTES: u64 = 32 * MIB;
/// What a connection holds outside the clients' budget, here and in the kernel.
const CLIENT_BYTES: u64 = 16 << 10;
/// About so many copies of the largest requests exist at once: on links, in the log, in flushes and merges.
const REQUEST_COPIES: u64 = 10;
/// Address space that is mapped and hardly used: the program's file, and stacks.
const SPARSE_BYTES: u64 = 192 * MIB;

/// The lowest of the limits on a node's memory.
pub struct MemoryLimit {
    bytes: u64,
    /// For messages: the limit, and where it comes from.
    description: String,
}

#[derive(Debug)]
pub struct MemoryPlan {
    pub memory_bytes: usize,
    pub max_clients: usize,
    /// See [`resp::size_limit`].
    pub halvings: u8,
}

/// The lower of `ulimit -v` and `ulimit -d`, which count what is mapped, whether or not it is used.
pub fn mapping_limit() -> Option<(u64, &'static str)> {
    let limits = [(Resource::As, "ulimit -v"), (Resource::Data, "ulimit -d")];
    limits.into_iter().filter_map(|(resource, name)| Some((getrlimit(resource).current?, name))).min()
}

impl MemoryLimit {
    /// For one of so many `nodes` that share the machine and the control group.
    pub fn find(cgroups: &Cgroups, nodes: u16) -> Self {
        let machine = rustix::system::sysinfo();
        let physical_bytes = machine.totalram as u64 * u64::from(machine.mem_unit);
        let (shared_bytes, origin) = match cgroups.memory_bytes() {
            Some((bytes, file)) if bytes < physical_bytes => (bytes, file.display().to_string()),
            _ => (physical_bytes, "the machine's memory".into()),
        };
        let mut limit = match nodes {
            1 => Self::new(shared_bytes, &origin),
            _ => Self::new(
                shared_bytes / u64::from(nodes),
                &format!("{origin}: {} for {nodes} nodes", ByteSize(shared_bytes)),
            ),
        };
        if let Some((mapped_bytes, name)) = mapping_limit() {
            // The allocator maps up to twice what it hands out.
            let bytes = mapped_bytes.saturating_sub(SPARSE_BYTES) / 2;
            if bytes < limit.bytes {
                limit =
                    Self::new(bytes, &format!("what can be used of `{name}`, {}", ByteSize(mapped_bytes)));
            }
        }
        limit
    }

    fn new(bytes: u64, origin: &str) -> Self {
        Self { bytes, description: format!("memory is limited to {} ({origin})", ByteSize(bytes)) }
    }

    pub fn description(&self) -> &str {
        &self.description
    }

    /// `--memory`, or its default.
    pub fn cache_bytes(&self, wanted_bytes: Option<usize>) -> usize {
        wanted_bytes.unwrap_or((self.bytes / 4).clamp(MIN_MEMORY_BYTES, MAX_DEFAULT_BYTES) as usize)
    }

    /// Connections get up to an eighth. What they and `--memory` leave is for the largest request.
    pub fn plan(&self, wanted_bytes: Option<usize>, max_clients: usize) -> Result<MemoryPlan> {
        let max_clients = (max_clients as u64).min(self.bytes / 8 / CLIENT_BYTES);
        let room_bytes = |halvings: u8| {
            let request_bytes = resp::MAX_REQUEST_BYTES as u64 >> halvings;
            let taken_bytes = FIXED_BYTES + max_clients * CLIENT_BYTES + REQUEST_COPIES * request_bytes;
            // The allocator and replication take a fifth of the rest.
            self.bytes.saturating_sub(taken_bytes) / 5 * 4
        };
        let most_bytes = room_bytes(resp::MAX_HALVINGS);
        ensure!(
            most_bytes >= MIN_MEMORY_BYTES,
            "{}, and a node needs 128 MiB: raise that limit",
            self.description
        );
        let memory_bytes = self.cache_bytes(wanted_bytes) as u64;
        ensure!(
            memory_bytes <= most_bytes,
            "--memory {} does not fit: {}, and a node needs some besides. Leave --memory out, set it to at most \
             {}MiB, or raise that limit",
            ByteSize(memory_bytes),
            self.description,
            most_bytes / MIB
        );
        let halvings = (0..resp::MAX_HALVINGS).find(|&halvings| memory_bytes <= room_bytes(halvings));
        Ok(MemoryPlan {
            memory_bytes: memory_bytes as usize,
            max_clients: max_clients as usize,
            halvings: halvings.unwrap_or(resp::MAX_HALVINGS),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `--memory` and the largest value in MiB, and the number of clients.
    fn plan(limit_mib: u64, wanted_mib: Option<usize>) -> Result<[usize; 3]> {
        let plan =
            MemoryLimit::new(limit_mib * MIB, "a test").plan(wanted_mib.map(|mib| mib << 20), 10_000)?;
        Ok([plan.memory_bytes >> 20, resp::MAX_BULK_BYTES >> 20 >> plan.halvings, plan.max_clients])
    }

    #[test]
    fn the_defaults_are_those_of_the_manual() {
        let manual = include_str!("../../../../docs/manual/configuration.md");
        for limit_mib in [128, 256, 512, 1024, 2048, 4096] {
            let [memory, value, clients] = plan(limit_mib, None).unwrap();
            let row = format!("| {limit_mib} MiB | {memory} MiB | {value} MiB | {clients} |");
            assert!(manual.contains(&row), "{row}");
        }
        assert_eq!(plan(1 << 20, None).unwrap(), [1024, 128, 10_000]);
    }

    #[test]
    fn a_refusal_names_the_most_that_fits() {
        let refusal = plan(256, Some(256)).unwrap_err().to_string();
        let most = refusal.split("at most ").nth(1).and_then(|rest| rest.split_once("MiB")?.0.parse().ok());
        assert!(most.is_some() && plan(256, most).is_ok(), "{refusal}");
        assert!(plan(256, most.map(|mib| mib + 1)).is_err());
        assert!(plan(64, None).unwrap_err().to_string().contains("limited to 64.0 MiB"));
    }
}
