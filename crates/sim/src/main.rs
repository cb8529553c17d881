//! Runs seeds of the simulation, and stops at the first that fails.

use std::ops::Range;

use clap::Parser;

/// Runs whole clusters on a fake network, disk and clock, and checks their promises.
#[derive(Parser)]
struct Arguments {
    /// Run this one seed.
    #[arg(long, conflicts_with = "seeds")]
    seed: Option<u64>,
    /// Run the seeds from A up to, but not including, B.
    #[arg(long, value_name = "A..B", default_value = "0..100", value_parser = parse_range)]
    seeds: Range<u64>,
    /// Print every fault, message and reply.
    #[arg(long)]
    trace: bool,
}

fn parse_range(text: &str) -> Result<Range<u64>, &'static str> {
    let bounds = text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    bounds.filter(|seeds| !seeds.is_empty()).ok_or("expected two rising numbers, such as 0..100")
}

fn main() {
    let arguments = Arguments::parse();
    if arguments.trace {
        ringleader_sim::print_trace();
    }
    let seeds = arguments.seed.map_or(arguments.seeds.start..=arguments.seeds.end - 1, |seed| seed..=seed);
    for seed in seeds {
        println!("seed {seed}: {}", ringleader_sim::run_seed(seed));
    }
}
