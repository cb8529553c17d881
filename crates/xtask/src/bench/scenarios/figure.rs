//! One store's figure for one load, beside Ringleader's.

use std::time::Duration;

use anyhow::Result;

use crate::bench::drivers::{Operation, Protocol, Wait};
use crate::bench::load::{Outcome, Shape};
use crate::bench::stores::{Kind, Store, Work};
use crate::bench::table::{count, millis, ratio};

pub const WARMUP: Duration = Duration::from_millis(300);

pub struct Figure {
    kind: Kind,
    pub work: Work,
    pub outcome: Outcome,
    cpu_time: Option<Duration>,
}

impl Figure {
    pub fn measure(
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
    pub fn best(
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

    pub fn label(&self) -> String {
        let note = match self.work.protocol {
            Protocol::Resp(Wait::Pipelined) => ", WAIT pipelined",
            Protocol::Resp(Wait::AfterReplies) => ", WAIT after the replies",
            _ => "",
        };
        format!("{}{note}", self.kind.name())
    }

    /// Ringleader's outcome in the same shape, unless this is it.
    pub fn ours<'a>(&self, figures: &'a [Self]) -> Option<&'a Outcome> {
        let ours = figures
            .iter()
            .find(|other| other.kind == Kind::Ringleader && other.work.shape == self.work.shape);
        ours.filter(|_| self.kind != Kind::Ringleader).map(|figure| &figure.outcome)
    }

    pub fn cells(&self, figures: &[Self]) -> [String; COLUMNS.len()] {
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

pub const COLUMNS: [&str; 8] = [
    "Connections x depth",
    "Store",
    "ops/s",
    "p50",
    "p99",
    "CPU per op",
    "Ringleader's ops/s",
    "Ringleader's p99",
];
