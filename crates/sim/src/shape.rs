//! What a seed decides before anything runs.

use std::ops::RangeInclusive;

use fastrand::Rng;
use worker::Settings;
use workload::Weather;

pub(crate) const SITES: usize = 3;
/// The operator starts no more nodes than this.
pub(crate) const MAX_MACHINES: usize = 9;
/// Nor does it found or add more data groups than this.
pub(crate) const MAX_GROUPS: usize = 16;

/// How fast the hardware is, and how the nodes are set. The default is a fast local network.
#[derive(Clone, Debug)]
pub struct Tuning {
    pub latency_us: RangeInclusive<u64>,
    /// The one-way delay from each site to site 0, where the voters are. Traffic between two others passes there.
    pub site_delays_us: [u64; SITES],
    /// What a data link between two sites carries.
    pub far_bytes_per_ms: u64,
    /// The `--site` and the host that a voter starts with, by machine. They change no delay. A voter beyond the list is
    /// at `site0`, on a host of its own.
    pub locations: Vec<(&'static str, &'static str)>,
    pub sync_us: RangeInclusive<u64>,
    /// How long background jobs and flushes take.
    pub job_us: RangeInclusive<u64>,
    /// A link that carries nothing for about this long is reset.
    pub link_timeout_ms: u64,
    pub segment_bytes: usize,
    pub settings: Settings,
    pub replace_after_ms: u64,
    pub client_memory_bytes: usize,
    /// A node draws its number at every start.
    pub workers: RangeInclusive<u64>,
    /// How long a post from one worker to another takes.
    pub post_us: RangeInclusive<u64>,
    /// How many rows and batches of the log are only on disk after a flush, and how long fetching one takes.
    pub cold_percent: u64,
    pub fetch_us: RangeInclusive<u64>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            latency_us: 100..=300,
            site_delays_us: [0, 35_000, 100_000],
            far_bytes_per_ms: 100_000,
            locations: Vec::new(),
            sync_us: 200..=1_000,
            job_us: 100..=5_000,
            link_timeout_ms: 5_000,
            segment_bytes: 8 << 10,
            settings: Settings {
                election_timeout_ms: 250,
                entry_cache_bytes: 16 << 10,
                buffer_bytes: 64 << 20,
                replay_segments: 2,
                absent_follower_segments: 4,
                recovering_follower_segments: 512,
                chunk_bytes: 16 << 10,
            },
            replace_after_ms: 600_000,
            client_memory_bytes: 128 << 20,
            workers: 1..=1,
            post_us: 1..=50,
            cold_percent: 0,
            fetch_us: 100..=1_000,
        }
    }
}

impl Tuning {
    pub(crate) fn random(rng: &mut Rng, weather: Weather) -> Self {
        // Some storms meet far links, or disks that are slower than an election timeout.
        let mut slowdown = || if weather == Weather::Stormy && rng.u8(..4) == 0 { 12 } else { 1 };
        let (link_slowdown, disk_slowdown) = (slowdown(), slowdown());
        Self {
            latency_us: 50..=pick(rng, [200, 200, 2_000, 10_000]) * link_slowdown,
            site_delays_us: pick(rng, [[0, 1_000, 5_000], Self::default().site_delays_us]),
            far_bytes_per_ms: pick(rng, [10_000, 100_000]),
            locations: random_locations(rng),
            sync_us: 100..=pick(rng, [500, 500, 5_000, 30_000]) * disk_slowdown,
            job_us: 50..=pick(rng, [1_000, 10_000, 50_000]),
            link_timeout_ms: pick(rng, [500, 2_000, 10_000]),
            segment_bytes: pick(rng, [1 << 10, 4 << 10, 32 << 10]),
            settings: Settings {
                entry_cache_bytes: pick(rng, [0, 2 << 10, 1 << 20]),
                buffer_bytes: pick(rng, [256 << 10, 64 << 20]),
                replay_segments: rng.u32(1..=8),
                absent_follower_segments: rng.u32(0..=8),
                chunk_bytes: pick(rng, [8 << 10, 32 << 10, 256 << 10]),
                ..Self::default().settings
            },
            replace_after_ms: pick(rng, [1_500, 600_000]),
            client_memory_bytes: pick(rng, [128 << 10, 128 << 20, 128 << 20]),
            workers: 1..=pick(rng, [1, 4, 4]),
            post_us: 1..=pick(rng, [20, 20, 500, 2_000]) * link_slowdown,
            cold_percent: pick(rng, [0, 0, 2, 20]),
            fetch_us: 50..=pick(rng, [200, 2_000]) * disk_slowdown,
        }
    }
}

/// Half of the time there are none. Otherwise sites are unequal, and some voters share a host.
fn random_locations(rng: &mut Rng) -> Vec<(&'static str, &'static str)> {
    let hosts = [("site0", "h0"), ("site0", "h1"), ("b", "h2"), ("b", "h3"), ("c", "h4"), ("d", "h5")];
    let (count, host_count) = (pick(rng, [0, MAX_MACHINES]), rng.usize(2..=hosts.len()));
    (0..count).map(|_| hosts[rng.usize(..host_count)]).collect()
}

/// The cluster that `init` founds. Voters are the first machines, then routers, then observers.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub voters: usize,
    pub routers: usize,
    /// They go to the sites 2, 2, 1 and 0 in turn.
    pub observers: usize,
    pub groups: usize,
    pub replicas: usize,
}

impl Shape {
    pub(crate) fn random(rng: &mut Rng) -> Self {
        let replicas = pick(rng, [1, 3, 3, 3, 3, 5]);
        let voters = rng.usize(replicas..=7);
        Self {
            voters,
            observers: pick(rng, [0, 0, 1, 2, 3, 4]),
            routers: rng.usize(0..=2).min(7 - voters),
            groups: {
                let most = pick(rng, [4, 4, 4, MAX_GROUPS]);
                rng.usize(1..=most)
            },
            replicas,
        }
    }
}

pub(crate) fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).expect("there is a choice")
}
