//! Every command against Valkey, on collections of ten elements and of a million.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use testbed::{Client, Value};

use super::figure::Figure;
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Shape, Work, random_keys};
use crate::bench::peers::Peer;
use crate::bench::stores::{Kind, Store};
use crate::bench::table::{Table, count, ratio};

const SHEET: &str = include_str!("sweep.txt");
const SMALL_ELEMENTS: u64 = 10;
const VALUE_BYTES: usize = 16;
/// So that a stream's ids rise.
const FILLING: Shape = Shape { connections: 1, depth: 512 };

struct Line {
    section: &'static str,
    text: &'static str,
}

impl Line {
    fn all() -> impl Iterator<Item = Self> {
        let mut section = "";
        SHEET.lines().filter(|text| !text.is_empty() && !text.starts_with('#')).filter_map(move |text| {
            let heading = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
            section = heading.unwrap_or(section);
            heading.is_none().then_some(Self { section, text })
        })
    }

    fn of(section: &str) -> impl Iterator<Item = &'static str> {
        Self::all().filter(move |line| line.section == section).map(|line| line.text)
    }

    fn is_timed(&self) -> bool {
        self.section.starts_with("reads") || self.section.starts_with("writes")
    }

    fn work(&self, shape: Shape) -> Work {
        let operation = if self.section.starts_with("reads") { Operation::reads } else { Operation::writes };
        Work { value_bytes: VALUE_BYTES, ..Work::new(operation(self.text), shape) }
    }
}

pub fn sweep(bench: &Bench) -> Result<Table> {
    let lines: Vec<_> =
        Line::all().filter(|line| line.is_timed() && bench.options.chooses(line.text)).collect();
    let mut rows: Vec<_> =
        lines.iter().map(|line| (f64::MAX, vec![format!("`{:.70}`", line.text)])).collect();
    for elements in [SMALL_ELEMENTS, bench.options.elements] {
        eprintln!("sweeping with {} elements", count(elements as f64));
        let mut stores = bench.start_all(&[Kind::Ringleader, Kind::Peer(Peer::Valkey)])?;
        check_coverage(&mut Client::connect(stores[0].leaders()?[0])?)?;
        stores.iter_mut().try_for_each(|store| fill(store, elements))?;
        for (line, (worst, cells)) in lines.iter().zip(&mut rows) {
            // A line that fails, as one past a limit does, leaves the others to be measured.
            match rates(bench, &mut stores, line, elements) {
                Ok([ours, theirs]) => {
                    *worst = worst.min(ours / theirs);
                    cells.extend([rate_cell(ours), rate_cell(theirs), ratio(Some(ours), theirs)]);
                }
                Err(error) => {
                    *worst = 0.0;
                    cells.extend([error.root_cause().to_string(), String::new(), String::new()]);
                }
            }
        }
    }
    rows.sort_by(|a, b| a.0.total_cmp(&b.0));
    let large = count(bench.options.elements as f64);
    let title = format!(
        "Each command, on {SMALL_ELEMENTS} elements and on {large}, the worst first. A lone client runs those that go through all of a large one"
    );
    let columns = ["Commands", "Small, ops/s", "Valkey", "Ratio", "Large, ops/s", "Valkey", "Ratio"];
    let mut table = Table::new(title, &columns);
    rows.into_iter().for_each(|(_, cells)| table.row(cells));
    Ok(table)
}

fn rate_cell(rate: f64) -> String {
    if rate < 100.0 { format!("{rate:.2}") } else { count(rate) }
}

/// Ringleader's, and that of Valkey's faster way.
fn rates(bench: &Bench, stores: &mut [Store], line: &Line, elements: u64) -> Result<[f64; 2]> {
    let duration = bench.options.seconds.unwrap_or(Duration::from_millis(50));
    let is_heavy = line.section.ends_with("of everything") && elements > SMALL_ELEMENTS;
    let work =
        line.work(if is_heavy { Shape::SINGLE } else { bench.options.shapes_or(&[Shape::CONCURRENT])[0] });
    // No request is abandoned, so a line puts back what it takes and the next has the server alone.
    let figures = bench.figures_by(stores, work, |_, store, work| {
        let mut start = None;
        let is_in_time = |_: &u64| start.get_or_insert_with(Instant::now).elapsed() < duration;
        Figure::measure(store, work, Duration::MAX, random_keys(elements).take_while(is_in_time))
    })?;
    Ok([figures[0].rate(), figures[1].rate()])
}

fn fill(store: &mut Store, elements: u64) -> Result<()> {
    for (section, keys) in [("for each element", 0..elements), ("then once", 0..1)] {
        let commands = Line::of(section).collect::<Vec<_>>().join(" ; ");
        let work = Work { value_bytes: VALUE_BYTES, ..Work::new(Operation::writes(&commands), FILLING) };
        store.fill(work, keys)?;
    }
    store.settle()
}

fn check_coverage(client: &mut Client) -> Result<()> {
    let Value::Array(names) = client.call(&["COMMAND", "LIST"])? else { bail!("COMMAND LIST gave no list") };
    let timed = Line::all().filter(Line::is_timed).flat_map(|line| line.text.split(" ; "));
    let timed = timed.filter_map(|command| command.split(' ').next());
    let known: BTreeSet<_> = timed.chain(Line::of("not timed").flat_map(str::split_whitespace)).collect();
    for name in names {
        let name = String::from_utf8(name.as_bytes().context("a command has no name")?.to_ascii_uppercase())?;
        ensure!(name.contains('|') || known.contains(&*name), "sweep.txt lacks {name}");
    }
    Ok(())
}
