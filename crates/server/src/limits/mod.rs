//! Fits a node into the limits of its machine or container: it serves less, or refuses to start.

mod cgroup;
mod files;
mod memory;
mod workers;

use std::{env, fs};

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use process::threads;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::cgroup::Cgroups;
use self::files::FilePlan;
use self::memory::{MemoryLimit, MemoryPlan};
use crate::config::Settings;

/// The threads that a node starts besides the main one and the two for signals and standard error, and one to spare.
const THREADS: usize = 17;
/// What each further worker adds: its loop and its reader of the log, and their files.
const THREADS_PER_WORKER: usize = 2;
const FILES_PER_WORKER: usize = 5;
/// Unless they are asked for, further workers get at most a quarter of the files beyond these.
const FILES_FOR_ONE_WORKER: usize = 640;
const MAX_JOB_THREADS: usize = 4;
/// A table of 64 MiB that ends in the largest row.
const LARGEST_FILE_BYTES: u64 = 512 << 20;
/// With the default `--memory`, that is a limit of up to about 1 GiB.
const SCARCE_HALVINGS: u8 = 3;
/// An HTTP connection can hold a hundred times as much as one of a Redis client.
const CLIENTS_PER_HTTP_CONNECTION: usize = 32;

/// What a node can afford.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub memory_bytes: usize,
    pub workers: usize,
    /// See [`resp::size_limit`].
    pub halvings: u8,
    pub clients: usize,
    pub http_connections: usize,
    pub nvme_queues: usize,
    pub open_tables: usize,
    pub job_threads: usize,
    pub may_spin: bool,
}

impl Capacity {
    pub fn is_memory_scarce(&self) -> bool {
        self.halvings >= SCARCE_HALVINGS
    }

    pub fn plan(settings: &Settings) -> Result<Self> {
        check_fatal_limits()?;
        let cgroups = Cgroups::of_this_process();
        let memory_limit = MemoryLimit::find(&cgroups, settings.sharing_nodes);
        let wanted_files = (settings.max_clients as u64 * 2).max(u16::MAX.into());
        let file_limit = usize::try_from(raise(Resource::Nofile, wanted_files)).unwrap_or(usize::MAX);
        // It goes by the affinity and by the control group's quota.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let wanted_workers = settings.workers.unwrap_or_else(|| {
            workers::by_default(
                cores,
                settings.sharing_nodes.into(),
                memory_limit.cache_bytes(settings.memory_bytes),
            )
            .min(1 + file_limit.saturating_sub(FILES_FOR_ONE_WORKER) / (4 * FILES_PER_WORKER))
        });
        let threads_for = |workers: usize| THREADS + THREADS_PER_WORKER * (workers - 1);
        let room =
            threads::check_room(threads_for(settings.workers.unwrap_or(1)), threads_for(wanted_workers))?;
        let workers = 1 + (room - THREADS) / THREADS_PER_WORKER;
        let inherited =
            fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) + FILES_PER_WORKER * (workers - 1);
        let files = FilePlan::new(file_limit, inherited, settings.listen.nvme.is_some())?;
        let wanted_clients = settings.max_clients.min(files.clients);
        let MemoryPlan { memory_bytes, max_clients: clients, halvings } =
            memory_limit.plan(settings.memory_bytes, wanted_clients)?;

        let (cause, memory) = (memory_limit.description(), ByteSize(memory_bytes as u64));
        tracing::info!("{cause}, and --memory is {memory}");
        let mut http_connections = files.http_connections;
        if clients < wanted_clients {
            tracing::warn!("serving at most {clients} clients, because {cause}");
            http_connections = http_connections.min(clients / CLIENTS_PER_HTTP_CONNECTION);
        } else if clients < settings.max_clients {
            tracing::warn!(
                "serving at most {clients} clients, because open files are limited to {file_limit}: raise `ulimit -n`"
            );
        }
        tracing::info!("this node may use {cores} cores, and --workers is {workers}");
        Ok(Self {
            memory_bytes,
            workers,
            halvings,
            clients,
            http_connections,
            nvme_queues: files.nvme_queues.min(nvme::MAX_QUEUES >> halvings),
            open_tables: files.tables,
            job_threads: cgroups
                .cores()
                .map_or(MAX_JOB_THREADS, |quota| (quota as usize).clamp(2, MAX_JOB_THREADS)),
            // With no core to spare, spinning would spend the time that the node's work needs.
            may_spin: cores > workers,
        })
    }
}

/// The limits that a node can't fit by serving less.
fn check_fatal_limits() -> Result<()> {
    let seconds = raise(Resource::Cpu, u64::MAX);
    ensure!(
        seconds == u64::MAX,
        "processor time is limited to {seconds} s, after which the node would be killed: lift `ulimit -t`"
    );
    for (resource, least_bytes, what, flag) in [
        (Resource::Fsize, LARGEST_FILE_BYTES, "the size of a file", 'f'),
        (Resource::Stack, threads::EVENT_LOOP_STACK_BYTES as u64, "the stack", 's'),
    ] {
        let (limit, least) = (ByteSize(raise(resource, least_bytes)), ByteSize(least_bytes));
        ensure!(
            limit >= least,
            "{what} is limited to {limit}, and a node needs {least}: raise `ulimit -{flag}`"
        );
    }
    Ok(())
}

/// Raises a soft limit towards `wanted`, and returns the limit that holds. `u64::MAX` is none.
fn raise(resource: Resource, wanted: u64) -> u64 {
    let Rlimit { current, maximum } = getrlimit(resource);
    let current = current.unwrap_or(u64::MAX);
    let raised = wanted.min(maximum.unwrap_or(u64::MAX)).max(current);
    setrlimit(resource, Rlimit { current: Some(raised), maximum }).map_or(current, |()| raised)
}

/// Where address space is limited, starts the program over with allocators that reserve little of it.
///
/// Ours would take 1 GiB at once, and the C library's 64 MiB for each thread. Both read their settings before `main`.
pub fn conserve_address_space() -> Result<()> {
    const SETTINGS: [(&str, &str); 2] = [("MALLOC_ARENA_MAX", "1"), ("MIMALLOC_ARENA_RESERVE", "32MiB")];
    let is_set = |&(name, value): &(&str, &str)| env::var_os(name).is_some_and(|set| set == value);
    if memory::mapping_limit().is_some() && !SETTINGS.iter().all(is_set) {
        bail!("cannot start over to fit the limit on address space: {}", process::re_exec(&SETTINGS));
    }
    Ok(())
}
