//! `cargo xtask differential`: the same random requests go to Ringleader and to Valkey, and the replies and
//! keyspace notifications must be the same. `requests.txt` says what is sent.

mod connection;
mod generator;
mod grammar;
mod quirks;
mod rules;
mod session;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testbed::{Client, Cluster, Ports, Process};

use crate::bench::peers::Peer;
use generator::Generator;
use grammar::Grammar;
use quirks::Quirks;
use session::{Session, Tally};

/// A high `hz` ends short waits on time. The longest string and the order of text are Ringleader's.
const VALKEY_SETTINGS: &str = "--bind 127.0.0.1 --hz 500 --proto-max-bulk-len 128mb --locale-collate C";
/// Enough to draw the rarest template many times.
const COVERAGE_STEPS: usize = 100_000;

#[derive(clap::Args)]
pub struct Options {
    /// From A up to, but without, B. Even seeds speak RESP2 and odd ones RESP3. Pairs of seeds take turns
    /// with three groups and with one
    #[arg(long, value_name = "A..B", default_value = "0..4", value_parser = parse_seeds)]
    seeds: Range<u64>,
    /// Commands per seed
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    commands: usize,
    /// Read the templates from this file, and don't require one for every command
    #[arg(long, value_name = "FILE")]
    requests: Option<PathBuf>,
    /// Run this ringleader instead of building one
    #[arg(long)]
    binary: Option<PathBuf>,
}

fn parse_seeds(text: &str) -> Result<Range<u64>> {
    let (start, end) = text.split_once("..").context("write it as A..B")?;
    let seeds = start.parse()?..end.parse()?;
    ensure!(!seeds.is_empty(), "B must be above A");
    Ok(seeds)
}

pub fn run(options: Options) -> Result<()> {
    let templates = options.requests.as_ref().map(std::fs::read_to_string).transpose()?;
    let grammar = Grammar::parse(templates.as_deref().unwrap_or(include_str!("requests.txt")))?;
    Peer::Valkey.install()?;
    let binary = options.binary.map_or_else(build_with_assertions, Ok)?;
    let quirks = Quirks::new(&grammar)?;
    let mut tally = Tally::default();
    for (turn, groups) in [(0, 3), (1, 1)] {
        let mut cluster = Cluster::builder(binary.clone()).groups(groups).start()?;
        let (ports, _valkey) = start_valkey(cluster.dir())?;
        if templates.is_none() && turn == 0 {
            check_coverage(&grammar, &mut cluster.nodes[0].client()?)?;
        }
        for seed in options.seeds.clone().filter(|seed| seed / 2 % 2 == turn) {
            let leader = cluster.leader()?;
            let entry = cluster.nodes[(leader + 1) % cluster.nodes.len()].ports.client();
            Session::open(&grammar, &quirks, seed, [entry, ports.client()], &mut tally)
                .and_then(|session| session.run(options.commands))
                .with_context(|| format!("seed {seed} broke off\n{}", cluster.log_tails()))?;
        }
    }
    println!("{tally}");
    ensure!(tally.mismatches == 0, "Ringleader and Valkey differ");
    Ok(())
}

/// The debug profile also catches overflows.
pub fn build_with_assertions() -> Result<PathBuf> {
    crate::build_debug_ringleader()?;
    Ok(crate::target_dir()?.join("debug/ringleader"))
}

pub fn start_valkey(dir: &Path) -> Result<(Ports, Process)> {
    let ports = Ports::reserve()?;
    let mut valkey = Command::new(Peer::Valkey.prefix()?.join("bin/valkey-server"));
    valkey.args(VALKEY_SETTINGS.split(' ')).args([
        "--save",
        "",
        "--port",
        &ports.client().port().to_string(),
    ]);
    let process = Process::spawn(valkey.current_dir(dir), &dir.join("valkey.log"))?;
    testbed::retry("Valkey", || Client::connect(ports.client()))?;
    Ok((ports, process))
}

/// Fails unless each of Ringleader's commands is either generated or exempt.
fn check_coverage(grammar: &Grammar, ringleader: &mut Client) -> Result<()> {
    let mut generator = Generator::new(grammar, 0);
    let mut covered = BTreeSet::new();
    for request in (0..COVERAGE_STEPS).flat_map(|_| generator.expand("step")) {
        let names = (1..=2).filter_map(|words| request.words.get(..words));
        covered.extend(names.map(|words| words.join(&b'|').to_ascii_lowercase()));
    }
    let exempt: Vec<_> = generator.expand("exempt").into_iter().flat_map(|list| list.words).collect();
    let is_exempt =
        |name: &[u8]| exempt.iter().any(|word| matches!(name.strip_prefix(&word[..]), Some([] | [b'|', ..])));
    let listed = ringleader.call(&["COMMAND", "LIST"])?;
    let names =
        listed.as_elements().context("COMMAND LIST failed")?.iter().filter_map(|name| name.as_bytes());
    let missing: Vec<_> = names
        .filter(|&name| !covered.contains(name) && !is_exempt(name))
        .map(String::from_utf8_lossy)
        .collect();
    ensure!(missing.is_empty(), "give these a template in requests.txt, or exempt them there: {missing:?}");
    Ok(())
}
