//! Runs seeds of the simulation, and stops at the first that fails.

use std::num::NonZero;
use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use clap::Parser;
use ringleader_sim::Length;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs whole clusters on a fake network, disk and clock, and checks their promises.
#[derive(Parser)]
struct Arguments {
    /// Run this one seed.
    #[arg(long, conflicts_with = "seeds")]
    seed: Option<u64>,
    /// Run the seeds from A up to, but not including, B.
    #[arg(long, value_name = "A..B", default_value = "0..100", value_parser = parse_range)]
    seeds: Range<u64>,
    /// How many seeds run at once [default: one per core]
    #[arg(long)]
    jobs: Option<NonZero<usize>>,
    /// Inject faults for one simulated second instead of ten, as most seeds of `cargo test` do.
    #[arg(long)]
    short: bool,
    /// Print every fault, message and reply.
    #[arg(long, requires = "seed")]
    trace: bool,
}

fn parse_range(text: &str) -> Result<Range<u64>, &'static str> {
    let bounds = text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    bounds.filter(|seeds| !seeds.is_empty()).ok_or("expected two rising numbers, such as 0..100")
}

fn main() -> std::io::Result<()> {
    let arguments = Arguments::parse();
    if arguments.trace {
        ringleader_sim::print_trace();
    }
    let seeds = arguments.seed.map_or(arguments.seeds.start..=arguments.seeds.end - 1, |seed| seed..=seed);
    let seeds = Mutex::new(seeds);
    let length = if arguments.short { Length::Short } else { Length::Full };
    let work = || {
        while let Some(seed) = seeds.lock().ok().and_then(|mut seeds| seeds.next()) {
            let Ok(summary) = std::panic::catch_unwind(|| ringleader_sim::run_seed(seed, length)) else {
                std::process::exit(1)
            };
            println!("seed {seed}: {summary}");
        }
    };
    let jobs = arguments.jobs.map_or_else(thread::available_parallelism, Ok)?;
    thread::scope(|scope| (0..jobs.get()).for_each(|_| drop(scope.spawn(work))));
    Ok(())
}
