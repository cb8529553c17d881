//! Real nodes under kills, partitions and failing disks, with the checks of the simulation.
//!
//! Each scenario runs in a sandbox of its own. `docs/internals/chaos.md` lists the faults and the checks.

mod admin;
mod clients;
mod clocks;
mod cluster;
mod disks;
mod faults;
mod machine;
mod mix;
mod network;
mod operator;
mod power_loss;
mod sandbox;
mod upgrade;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail};
use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Scenario {
    /// The storage engine and the log match a model after a power loss at every sync and rename
    PowerLoss,
    /// A leader whose disk hangs steps down
    HungDisk,
    /// No kind of failed sync loses an acknowledged write
    FailedSyncs,
    /// Full disks refuse writes with the cause, and recover
    FullDisks,
    /// With every disk full, deleting keys makes room
    FreeingRoom,
    /// Deleting every other key makes room on a full disk
    DeletingHalf,
    /// Nodes go on, start and recover on full disks that copy on write
    CopyOnWrite,
    /// A leader whose clock is a day off neither expires keys nor stamps them by it
    WrongClock,
    /// A rolling upgrade and a roll back under load give no error and lose nothing
    Upgrade,
    /// All faults at random, in rounds
    Mix,
}

#[derive(Parser)]
#[command(bin_name = "cargo xtask chaos")]
struct Options {
    /// [default: all]
    scenarios: Vec<Scenario>,
    /// How long the mix goes on
    #[arg(long, default_value_t = 0.7)]
    minutes: f64,
    /// Decides the faults and their order [default: at random]
    #[arg(long)]
    seed: Option<u64>,
    /// Run this ringleader instead of the one beside this program
    #[arg(long)]
    binary: Option<PathBuf>,
    /// Have the disks ignore the syncs of log appends, to see the suite fail
    #[arg(long)]
    lying_disks: bool,
    #[command(flatten)]
    power_loss: power_loss::PowerLossOptions,
    /// Makes this process one that power-loss has started, with its plan.
    #[arg(long, hide = true)]
    life: Option<String>,
    /// Marks the run inside a sandbox, and says where its logs go.
    #[arg(long, hide = true)]
    sandboxed: Option<PathBuf>,
}

/// What a scenario is given.
struct Setting {
    seed: u64,
    binary: PathBuf,
    logs: PathBuf,
    lying_disks: bool,
}

fn main() -> Result<()> {
    let Options { scenarios, minutes, seed, binary, lying_disks, power_loss, life, sandboxed } =
        Options::parse();
    if let Some(plan) = life {
        power_loss::life::run(&serde_json::from_str(&plan)?);
    }
    let seed = seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let binary = binary.unwrap_or(std::env::current_exe()?.with_file_name("ringleader"));
    let scenarios = if scenarios.is_empty() { Scenario::value_variants() } else { &scenarios };
    if let Some(logs) = sandboxed {
        sandbox::furnish()?;
        let setting = Setting { seed, binary, logs, lying_disks };
        return match scenarios[0] {
            Scenario::PowerLoss => power_loss::run(&setting, &power_loss),
            Scenario::HungDisk => disks::hung_disk(&setting),
            Scenario::FailedSyncs => disks::failed_syncs(&setting),
            Scenario::FullDisks => disks::full_disks(&setting),
            Scenario::FreeingRoom => disks::freeing_room(&setting),
            Scenario::DeletingHalf => disks::deleting_half(&setting),
            Scenario::CopyOnWrite => disks::copy_on_write(&setting),
            Scenario::WrongClock => clocks::wrong_clock(&setting),
            Scenario::Upgrade => upgrade::run(&setting),
            Scenario::Mix => mix::run(&setting, minutes),
        };
    }
    for scenario in scenarios {
        let name = scenario.to_possible_value().expect("no scenario is hidden").get_name().to_owned();
        let mut arguments = vec![name.clone(), format!("--seed={seed}"), format!("--minutes={minutes}")];
        arguments.extend(lying_disks.then(|| "--lying-disks".into()));
        arguments.extend((power_loss.seeds > 1).then(|| format!("--seeds={}", power_loss.seeds)));
        arguments.extend(power_loss.skip_syncs.iter().map(|end| format!("--skip-syncs={end}")));
        let (logs, start) = (tempfile::Builder::new().prefix("ringleader-chaos-").tempdir()?, Instant::now());
        println!("{name}: seed {seed}");
        if !sandbox::run(&arguments, &binary, logs.path())? {
            let (logs, arguments) = (logs.keep(), arguments.join(" "));
            bail!("{name} failed. Logs: {}. Try again: cargo xtask chaos {arguments}", logs.display());
        }
        println!("{name}: passed in {:.0?}", start.elapsed());
    }
    Ok(())
}
