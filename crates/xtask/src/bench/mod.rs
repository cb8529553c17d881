//! `cargo xtask bench`. `docs/manual/benchmark-method.md` describes the method.

mod chart;
mod drivers;
mod load;
pub mod peers;
mod scenarios;
mod stores;
mod table;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::{Args, value_parser};

use load::Shape;
use scenarios::Scenario;
use stores::Kind;

#[derive(Args)]
pub struct Options {
    /// What to measure [default: all that apply to the stores]
    scenarios: Vec<Scenario>,
    /// The stores to compare [default: depends on the scenario]
    #[arg(long, value_delimiter = ',')]
    stores: Vec<Kind>,
    /// Connections x pipeline depth, such as 64x16 [default: depends on the scenario]
    #[arg(long, value_delimiter = ',')]
    shapes: Vec<Shape>,
    /// Seconds per round [default: 1 for most scenarios]
    #[arg(long, value_parser = parse_seconds)]
    seconds: Option<Duration>,
    /// Rounds per figure, of which the median counts, or failovers per kind of fault
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// How many keys set and get choose from
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u64).range(1..))]
    keys: u64,
    /// Run only the loads of families, values, ycsb, sweep, across, beside, workers, cold, bulk or baseline that have one of these in their name
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Ringleader's data groups
    #[arg(long, default_value_t = 1)]
    groups: usize,
    /// How many workers the scenario workers compares with one
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u16).range(2..=64))]
    workers: u16,
    /// Have workers measure on all cores, instead of projecting from one
    #[arg(long)]
    all_cores: bool,
    /// Milliseconds of a round trip between any two replicas of Ringleader, Valkey or Kvrocks, such as 0.5
    #[arg(long, value_name = "MS", value_parser = |text: &str| parse_seconds(text).map(|time| time / 1000))]
    apart: Option<Duration>,
    /// The memory of Ringleader and Kvrocks [default: their own, and 128MiB for spill and footprint]
    #[arg(long)]
    memory: Option<ByteSize>,
    /// How much data move moves
    #[arg(long, default_value = "1GiB")]
    move_size: ByteSize,
    /// How large the volume of volumes is
    #[arg(long, default_value = "256MiB")]
    volume_size: ByteSize,
    /// How many keys backup saves, restores and lists a page of
    #[arg(long, default_value_t = 5_000_000, value_parser = value_parser!(u64).range(10_000..))]
    backup_keys: u64,
    /// How many keys backup imports from Valkey
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..))]
    import_keys: u64,
    /// How many lasting keys expiry stores at most
    #[arg(long, default_value_t = 10_000_000, value_parser = value_parser!(u64).range(10..))]
    lasting_keys: u64,
    /// How many large values metadata stores
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u64).range(1..))]
    large_keys: u64,
    /// How many elements the large collections of sweep have
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(10..))]
    elements: u64,
    /// Seconds of load before ZooKeeper is timed [default: 40, and 15 for sizes]
    #[arg(long)]
    jvm_warmup: Option<u64>,
    /// Load this running RESP server instead of starting stores. It is written to
    #[arg(long, value_name = "HOST:PORT", value_parser = resolve, conflicts_with = "stores")]
    target: Option<SocketAddr>,
    /// Run this ringleader instead of building one
    #[arg(long)]
    binary: Option<PathBuf>,
    /// Another ringleader, for baseline to compare with
    #[arg(long, value_name = "BINARY")]
    baseline: Option<PathBuf>,
    /// Where the stores keep their data, on a real disk, and where the charts go [default: target/bench]
    #[arg(long)]
    dir: Option<PathBuf>,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    let duration = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(!duration.is_zero(), "expected more than 0");
    Ok(duration)
}

fn resolve(host_and_port: &str) -> Result<SocketAddr> {
    host_and_port.to_socket_addrs()?.next().context("the host has no address")
}

/// The options, with everything that they need built and installed.
struct Bench {
    options: Options,
    binary: PathBuf,
    dir: PathBuf,
}

impl Bench {
    fn save_chart(&self, name: &str, svg: &str) -> Result<()> {
        let path = self.dir.join(name);
        eprintln!("writing a chart to {}", path.display());
        std::fs::write(&path, svg).with_context(|| format!("cannot write {}", path.display()))
    }
}

impl Options {
    fn chooses(&self, load: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| load.contains(part))
    }

    fn stores_for(&self, scenario: Scenario) -> Vec<Kind> {
        match self.target {
            Some(addr) => vec![Kind::Target(addr)],
            None if self.stores.is_empty() => scenario.default_stores(),
            None => self.stores.clone(),
        }
    }

    fn shapes_or<'a>(&'a self, default: &'a [Shape]) -> &'a [Shape] {
        if self.shapes.is_empty() { default } else { &self.shapes }
    }

    fn duration_or(&self, default_seconds: u64) -> Duration {
        self.seconds.unwrap_or(Duration::from_secs(default_seconds))
    }

    fn chosen_scenarios(&self) -> Result<Vec<Scenario>> {
        let applies = |scenario: &Scenario| {
            scenario.compares_stores() || self.stores_for(*scenario).contains(&Kind::Ringleader)
        };
        if self.scenarios.is_empty() {
            return Ok(<Scenario as clap::ValueEnum>::value_variants()
                .iter()
                .copied()
                .filter(|scenario| {
                    applies(scenario)
                        && !matches!(scenario, Scenario::SmallDisk | Scenario::SlowDisk | Scenario::Baseline)
                })
                .collect());
        }
        ensure!(
            self.scenarios.iter().all(applies),
            "one of these scenarios needs Ringleader: leave out --stores and --target"
        );
        Ok(self.scenarios.clone())
    }
}

pub fn run(options: Options) -> Result<()> {
    let scenarios = options.chosen_scenarios()?;
    let kinds: Vec<_> = scenarios.iter().flat_map(|&scenario| options.stores_for(scenario)).collect();
    let target_dir = crate::target_dir()?;
    if kinds.contains(&Kind::Ringleader) && options.binary.is_none() {
        crate::build(&["--release", "--package", "ringleader"])?;
    }
    for kind in kinds {
        if let Kind::Peer(peer) = kind {
            peer.install().context("choose other stores with --stores")?;
        }
    }
    let binary = options.binary.clone().unwrap_or_else(|| target_dir.join("release/ringleader"));
    let dir = std::path::absolute(options.dir.clone().unwrap_or_else(|| target_dir.join("bench")))?;
    std::fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let bench = Bench { options, binary, dir };
    let mut ratios = Vec::new();
    for scenario in scenarios {
        let table = scenario.run(&bench)?;
        println!("{table}");
        ratios.extend(table.ratios);
    }
    if !ratios.is_empty() {
        bench.save_chart("ratios.svg", &chart::bars("Ringleader's rate against the best peer's", &ratios))?;
    }
    Ok(())
}
