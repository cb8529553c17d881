//! The scenarios that compare stores.

use std::time::Duration;

use anyhow::Result;

use crate::bench::Bench;
use crate::bench::drivers::{Operation, Protocol, Wait};
use crate::bench::load::{Outcome, Shape, VALUE_BYTES, random_keys, scatter};
use crate::bench::stores::{Kind, Store, Work};
use crate::bench::table::{Table, count, millis, ratio};

const WARMUP: Duration = Duration::from_millis(300);

struct Figure {
    kind: Kind,
    work: Work,
    outcome: Outcome,
    cpu_time: Option<Duration>,
}

impl Figure {
    fn measure(
        store: &mut Store,
        work: Work,
        duration: Duration,
        keys: impl Iterator<Item = u64>,
    ) -> Result<Self> {
        let cpu_before = store.cpu_time()?;
        let outcome = store.run(work, duration, keys)?;
        let cpu_time = store.cpu_time()?.zip(cpu_before).map(|(after, before)| after - before);
        let figure = Self { kind: store.kind(), work, outcome, cpu_time };
        let (rate, p99) = (count(figure.outcome.per_second()), millis(figure.outcome.percentile(99)));
        eprintln!("{:?} at {}, {}: {rate}/s, p99 {p99}", work.operation, work.shape, figure.label());
        Ok(figure)
    }

    /// Measures each way to run `operation` on a store, and keeps the fastest.
    fn best(
        kind: Kind,
        operation: Operation,
        shape: Shape,
        measure: impl FnMut(Work) -> Result<Self>,
    ) -> Result<Self> {
        let ways = kind.protocols(operation).iter().map(|&protocol| Work { protocol, operation, shape });
        let figures = ways.map(measure).collect::<Result<Vec<_>>>()?;
        let fastest =
            figures.into_iter().max_by(|a, b| a.outcome.per_second().total_cmp(&b.outcome.per_second()));
        Ok(fastest.expect("every store has a protocol"))
    }

    fn label(&self) -> String {
        let note = match self.work.protocol {
            Protocol::Resp(Wait::Pipelined) => ", WAIT pipelined",
            Protocol::Resp(Wait::AfterReplies) => ", WAIT after the replies",
            _ => "",
        };
        format!("{}{note}", self.kind.name())
    }

    /// Ringleader's outcome in the same shape, unless this is it.
    fn ours<'a>(&self, figures: &'a [Self]) -> Option<&'a Outcome> {
        let ours = figures
            .iter()
            .find(|other| other.kind == Kind::Ringleader && other.work.shape == self.work.shape);
        ours.filter(|_| self.kind != Kind::Ringleader).map(|figure| &figure.outcome)
    }

    fn cells(&self, figures: &[Self]) -> [String; COLUMNS.len()] {
        let (outcome, ours) = (&self.outcome, self.ours(figures));
        let p99_seconds = |outcome: &Outcome| outcome.percentile(99).as_secs_f64();
        let per_operation =
            |cpu: Duration| format!("{:.1} µs", cpu.as_secs_f64() * 1e6 / outcome.operations as f64);
        [
            self.work.shape.to_string(),
            self.label(),
            count(outcome.per_second()),
            millis(outcome.percentile(50)),
            millis(outcome.percentile(99)),
            self.cpu_time.map(per_operation).unwrap_or_default(),
            ratio(ours.map(Outcome::per_second), outcome.per_second()),
            ratio(ours.map(p99_seconds), p99_seconds(outcome)),
        ]
    }
}

const COLUMNS: [&str; 8] = [
    "Connections x depth",
    "Store",
    "ops/s",
    "p50",
    "p99",
    "CPU per op",
    "Ringleader's ops/s",
    "Ringleader's p99",
];

pub fn random_access(bench: &Bench, kinds: &[Kind], operation: Operation) -> Result<Table> {
    let (keys, duration) = (bench.options.keys, bench.options.duration_or(10));
    let mut figures = Vec::new();
    for &kind in kinds {
        let mut store = bench.start(kind)?;
        bench.preload(&mut store)?;
        for &shape in bench.options.shapes_or(&[Shape::SINGLE, Shape::CONCURRENT, Shape::PIPELINED]) {
            figures.push(Figure::best(kind, operation, shape, |work| {
                store.run(work, WARMUP, random_keys(keys))?;
                Figure::measure(&mut store, work, duration, random_keys(keys))
            })?);
        }
    }
    figures.sort_by_key(|figure| (figure.work.shape.connections, figure.work.shape.depth));
    let command = if operation == Operation::Get { "GET" } else { "SET" };
    let title =
        format!("{command}: {VALUE_BYTES}-byte values, {} keys, {duration:?} each", count(keys as f64));
    let mut table = Table::new(title, &COLUMNS);
    figures.iter().for_each(|figure| table.row(figure.cells(&figures)));
    Ok(table)
}

pub fn insert(bench: &Bench, kinds: &[Kind]) -> Result<Table> {
    let duration = bench.options.duration_or(120);
    let mut figures = Vec::new();
    for &shape in bench.options.shapes_or(&[Shape::PIPELINED]) {
        for &kind in kinds {
            figures.push(Figure::best(kind, Operation::Insert, shape, |work| {
                // A random start keeps the keys fresh on a --target that was loaded before.
                let keys = (fastrand::u64(..1 << 63)..).map(scatter);
                Figure::measure(&mut bench.start(kind)?, work, duration, keys)
            })?);
        }
    }
    let title = format!("Fresh inserts: {VALUE_BYTES}-byte values, {duration:?} from an empty store");
    let mut table = Table::new(title, &[&COLUMNS[..], &["ops/s in the last quarter"]].concat());
    for figure in &figures {
        table.row(
            figure.cells(&figures).into_iter().chain([count(figure.outcome.per_second_in_last_quarter())]),
        );
    }
    Ok(table)
}

pub fn hundred(bench: &Bench, kinds: &[Kind]) -> Result<Table> {
    let (mut in_order, mut shuffled) = (Vec::new(), Vec::new());
    for &kind in kinds {
        let mut store = bench.start(kind)?;
        bench.preload(&mut store)?;
        let mut fresh_keys = bench.options.keys..;
        for (figures, shuffle) in [(&mut in_order, false), (&mut shuffled, true)] {
            figures.push(Figure::best(kind, Operation::Insert, Shape::SINGLE, |work| {
                let mut keys: Vec<_> = fresh_keys.by_ref().take(100).collect();
                if shuffle {
                    fastrand::shuffle(&mut keys);
                }
                Figure::measure(&mut store, work, Duration::MAX, keys.into_iter())
            })?);
        }
    }
    let mut table =
        Table::new("100 writes from one client", &["Keys", "Store", "Total", "Ringleader's ops/s"]);
    for (order, figures) in [("in order", in_order), ("shuffled", shuffled)] {
        for figure in &figures {
            let ours = ratio(figure.ours(&figures).map(Outcome::per_second), figure.outcome.per_second());
            table.row([order.into(), figure.label(), millis(figure.outcome.elapsed), ours]);
        }
    }
    Ok(table)
}
