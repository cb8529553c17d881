//! One store's figure for one load, and a table of them beside Ringleader's.

use std::time::Duration;

use anyhow::Result;

use crate::bench::Bench;
use crate::bench::drivers::{Protocol, Wait};
use crate::bench::load::{Outcome, Pick, Work};
use crate::bench::stores::{Kind, Store};
use crate::bench::table::{Table, count, millis, ratio};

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
        keys: impl Iterator<Item = impl Pick>,
    ) -> Result<Self> {
        let cpu_before = store.cpu_time()?;
        let outcome = store.run(work, duration, keys)?;
        let cpu_time = store.cpu_time()?.zip(cpu_before).map(|(after, before)| after - before);
        Ok(Self { kind: store.kind(), work, outcome, cpu_time })
    }

    /// Measures each way to run `work` on a store, and keeps the fastest.
    pub fn best(kind: Kind, work: Work, measure: impl FnMut(Work) -> Result<Self>) -> Result<Self> {
        let ways = kind.protocols(work.operation).iter().map(|&protocol| Work { protocol, ..work });
        let figures = ways.map(measure).collect::<Result<Vec<_>>>()?;
        Ok(figures
            .into_iter()
            .max_by(|a, b| a.rate().total_cmp(&b.rate()))
            .expect("every store has a protocol"))
    }

    pub fn rate(&self) -> f64 {
        self.outcome.per_second()
    }

    fn label(&self) -> String {
        let note = match self.work.protocol {
            Protocol::Resp(Wait::Pipelined) => ", WAIT pipelined",
            Protocol::Resp(Wait::AfterReplies) => ", WAIT after the replies",
            _ => "",
        };
        format!("{}{note}", self.kind.name())
    }

    fn cells(&self, ours: Option<&Self>) -> [String; 8] {
        let p99 = |figure: &Self| figure.outcome.percentile(99.0);
        let per_operation =
            |cpu: Duration| format!("{:.1} µs", cpu.as_secs_f64() * 1e6 / self.outcome.operations as f64);
        [
            self.work.shape.to_string(),
            self.label(),
            count(self.rate()),
            millis(self.outcome.percentile(50.0)),
            millis(p99(self)),
            self.cpu_time.map(per_operation).unwrap_or_default(),
            ratio(ours.map(Self::rate), self.rate()),
            ratio(ours.map(|ours| p99(ours).as_secs_f64()), p99(self).as_secs_f64()),
        ]
    }
}

impl Bench {
    /// How long one round of a figure lasts.
    pub fn round(&self) -> Duration {
        self.options.duration_or(3)
    }

    /// The round with the median rate.
    pub fn median<T>(&self, rate: impl Fn(&T) -> f64, round: impl FnMut() -> Result<T>) -> Result<T> {
        let count = self.options.rounds.unwrap_or(3) as usize;
        let mut rounds = std::iter::repeat_with(round).take(count).collect::<Result<Vec<_>>>()?;
        rounds.sort_by(|a, b| rate(a).total_cmp(&rate(b)));
        Ok(rounds.swap_remove((count - 1) / 2))
    }

    /// After a warm-up, the median round of the store's fastest way.
    pub fn figure(
        &self,
        store: &mut Store,
        work: Work,
        mut keys: impl Iterator<Item = impl Pick>,
    ) -> Result<Figure> {
        Figure::best(store.kind(), work, |work| {
            store.run(work, WARMUP, &mut keys)?;
            self.median(Figure::rate, || Figure::measure(store, work, self.round(), &mut keys))
        })
    }
}

/// The figures of several stores, grouped by load and shape.
#[derive(Default)]
pub struct Comparison {
    loads: Vec<(String, Vec<Figure>)>,
}

impl Comparison {
    pub fn add(&mut self, load: &str, figure: Figure) {
        eprintln!("{load}: {}", figure.cells(None)[..6].join(", "));
        let is_same = |(name, figures): &&mut (String, Vec<Figure>)| {
            name == load && figures[0].work.shape == figure.work.shape
        };
        match self.loads.iter_mut().find(is_same) {
            Some((_, figures)) => figures.push(figure),
            None => self.loads.push((load.to_owned(), vec![figure])),
        }
    }

    pub fn table(&self, title: String) -> Table {
        self.table_with(title, &[], |_| Vec::new())
    }

    pub fn table_with(
        &self,
        title: String,
        more_columns: &[&'static str],
        more_cells: impl Fn(&Outcome) -> Vec<String>,
    ) -> Table {
        let mut table = Table::new(title, &[&COLUMNS, more_columns].concat());
        for (load, figures) in &self.loads {
            let is_peer = |figure: &&Figure| figure.kind != Kind::Ringleader;
            let ours = figures.iter().find(|figure| !is_peer(figure));
            for figure in figures {
                let cells = figure.cells(ours.filter(|_| is_peer(&figure)));
                table.row([load.clone()].into_iter().chain(cells).chain(more_cells(&figure.outcome)));
            }
            let best = figures.iter().filter(is_peer).max_by(|a, b| a.rate().total_cmp(&b.rate()));
            if let Some((ours, best)) = ours.zip(best) {
                let name = format!("{load}, {}, against {}", ours.work.shape, best.kind.name());
                table.ratios.push((name, ours.rate() / best.rate()));
            }
        }
        table
    }
}

const COLUMNS: [&str; 9] = [
    "Load",
    "Connections x depth",
    "Store",
    "ops/s",
    "p50",
    "p99",
    "CPU per op",
    "Ringleader's ops/s",
    "Ringleader's p99",
];
