//! One store's figure for one load, and a table of them beside Ringleader's.

use std::borrow::Borrow;
use std::time::Duration;

use anyhow::Result;

use crate::bench::Bench;
use crate::bench::drivers::{Protocol, Wait};
use crate::bench::load::{Outcome, Pick, Work};
use crate::bench::stores::{Kind, Store};
use crate::bench::table::{Table, count, millis, ratio};

pub const WARMUP: Duration = Duration::from_millis(200);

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
        self.options.duration_or(1)
    }

    /// For each contender, its round with the median rate. A contender is an index into `stores`, and whatever
    /// else `round` needs.
    ///
    /// They take turns, because a shared machine's speed drifts by a quarter within seconds. Each store comes to
    /// rest before the next turn, unless it is the only one.
    pub fn medians<Way: Copy, T>(
        &self,
        stores: &mut [Store],
        contenders: &[(usize, Way)],
        rate: impl Fn(&T) -> f64,
        mut round: impl FnMut(usize, &mut Store, Way) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut results: Vec<_> = contenders.iter().map(|_| Vec::new()).collect();
        for _ in 0..self.options.rounds {
            for (&(index, way), rounds) in contenders.iter().zip(&mut results) {
                rounds.push(round(index, &mut stores[index], way)?);
                if stores.len() > 1 {
                    stores[index].settle()?;
                }
            }
        }
        let median = |mut rounds: Vec<T>| {
            rounds.sort_by(|a, b| rate(a).total_cmp(&rate(b)));
            rounds.swap_remove((rounds.len() - 1) / 2)
        };
        Ok(results.into_iter().map(median).collect())
    }

    /// For each store, the median round of its fastest way to run `work`. `round` also gets the store's index.
    pub fn figures_by(
        &self,
        stores: &mut [Store],
        work: Work,
        round: impl FnMut(usize, &mut Store, Work) -> Result<Figure>,
    ) -> Result<Vec<Figure>> {
        let ways_of = |(index, store): (usize, &Store)| store.kind().ways(work).map(move |way| (index, way));
        let ways: Vec<_> = stores.iter().enumerate().flat_map(ways_of).collect();
        let mut figures = self.medians(stores, &ways, Figure::rate, round)?.into_iter();
        Ok(ways
            .chunk_by(|a, b| a.0 == b.0)
            .filter_map(|ways| fastest(figures.by_ref().take(ways.len())))
            .collect())
    }

    /// The same, for rounds of [`Self::warm_round`].
    pub fn figures<Keys: Iterator<Item: Pick>>(
        &self,
        stores: &mut [Store],
        work: Work,
        mut keys: impl FnMut(usize) -> Keys,
    ) -> Result<Vec<Figure>> {
        self.figures_by(stores, work, |index, store, work| self.warm_round(store, work, || keys(index)))
    }

    pub fn warm_round<Keys: Iterator<Item: Pick>>(
        &self,
        store: &mut Store,
        work: Work,
        mut keys: impl FnMut() -> Keys,
    ) -> Result<Figure> {
        store.run(work, WARMUP, keys())?;
        Figure::measure(store, work, self.round(), keys())
    }
}

pub fn fastest<F: Borrow<Figure>>(figures: impl IntoIterator<Item = F>) -> Option<F> {
    figures.into_iter().max_by(|a, b| a.borrow().rate().total_cmp(&b.borrow().rate()))
}

/// The figures of several stores, grouped by load and shape.
#[derive(Default)]
pub struct Comparison {
    loads: Vec<(String, Vec<Figure>)>,
}

impl Comparison {
    pub fn add(&mut self, load: &str, figures: Vec<Figure>) {
        figures.into_iter().for_each(|figure| self.add_one(load, figure));
    }

    fn add_one(&mut self, load: &str, figure: Figure) {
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
            let best = fastest(figures.iter().filter(is_peer));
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
