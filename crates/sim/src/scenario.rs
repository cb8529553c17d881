//! The run that one seed stands for.

use std::cell::Cell;
use std::fmt;
use std::sync::Once;

use fastrand::Rng;
use futures::future::join_all;

use crate::faults::Faults;
use crate::script::PATIENCE_MS;
use crate::shape::pick;
use crate::{Load, Shape, Sim, Tuning, Weather, disaster, operator, simulate, volumes};

/// How much a seed does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Full,
    /// Its faults are few and brief, and no machine is lost for good. So many shapes of cluster fit into a test.
    Short,
}

impl Length {
    fn faulty_ms(self) -> u64 {
        if self == Self::Full { 10_000 } else { SHORT_MS }
    }

    /// The load goes on after the faults, so that a run that was one long outage is checked too.
    fn calm_ms(self) -> u64 {
        self.faulty_ms() / 10
    }
}

/// Time for a few elections.
const SHORT_MS: u64 = 1_000;

thread_local! {
    static RUNNING_SEED: Cell<Option<(u64, Length)>> = const { Cell::new(None) };
}

/// What happened in a run that passed.
#[derive(Debug)]
pub struct Summary {
    pub shape: Shape,
    pub weather: Weather,
    /// How often machines were lost for good before the rest of the run.
    pub recoveries: u32,
    /// The chance that each kind of client had of taking part.
    pub load_percent: u8,
    pub replies: u64,
    pub changes: u32,
    pub snapshots: u64,
    pub simulated_ms: u64,
    /// Equal for equal runs.
    pub digest: u64,
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            shape,
            weather,
            recoveries,
            load_percent,
            replies,
            changes,
            snapshots,
            simulated_ms,
            digest,
        } = self;
        write!(
            formatter,
            "{weather:?} {shape:?}, {recoveries} recoveries, {load_percent}% load, {replies} replies, {changes} changes, \
             {snapshots} snapshots, {simulated_ms} ms, trace {digest:016x}"
        )
    }
}

/// Runs a random cluster under load, faults and changes. If a check fails, panics and says how to replay it.
pub fn run_seed(seed: u64, length: Length) -> Summary {
    name_seed_on_panic();
    RUNNING_SEED.set(Some((seed, length)));
    let mut rng = Rng::with_seed(seed);
    let weather = pick(&mut rng, [Weather::Gentle, Weather::Stormy, Weather::Stormy]);
    let summary = simulate(rng.u64(..), Tuning::random(&mut rng, weather), async move |sim| {
        run(sim, weather, length).await
    });
    RUNNING_SEED.set(None);
    summary
}

async fn run(sim: Sim, weather: Weather, length: Length) -> Summary {
    let mut rng = sim.rng();
    let shape = Shape::random(&mut rng);
    tracing::info!("{weather:?} {shape:?} {:?}", sim.world().tuning);
    operator::found_clumsily(&sim, shape).await;
    let recoveries = if length == Length::Full { pick(&mut rng, [0, 0, 0, 0, 0, 0, 0, 0, 1, 2]) } else { 0 };
    for _ in 0..recoveries {
        disaster::strike(&sim, shape).await;
    }
    // Before the load: behind writes on the slowest disks, a count of keys takes longer than `status` waits for it.
    let volume = sim.create_volume().await;
    let load_percent = pick(&mut rng, [100, 60, 30]);
    let load = Load::start_some(&sim, weather, pick(&mut rng, [10, 10, 1_000, 20_000]), load_percent).await;

    let end_ms = sim.now_ms() + length.faulty_ms();
    let faults = Faults::new(&sim, shape, weather).no_longer_than(length.faulty_ms());
    let at_once = if weather == Weather::Stormy { rng.usize(1..=4) } else { 1 };
    let changes = sim.spawn(operator::change_until(sim.clone(), shape, weather, end_ms));
    let host = sim.spawn(volumes::write_until(sim.clone(), volume, end_ms));
    join_all((0..at_once).map(|_| faults.clone().inject_until(end_ms))).await;
    let changes = changes.await.expect("the operator ends");

    sim.world().note(format_args!("faults are over"));
    sim.sleep_ms(length.calm_ms()).await;
    let replies = load.finish().await;
    let blocks = sim.within(PATIENCE_MS, host).await.expect("no progress: a block is never written");
    blocks.expect("the host ends").check_all().await;
    operator::rebalance_at_last(&sim).await;
    sim.check_at_rest().await;
    let world = sim.world();
    let snapshots = world.machines().map(|id| world.snapshots_installed(id)).sum();
    Summary {
        shape,
        weather,
        recoveries,
        load_percent,
        replies,
        changes,
        snapshots,
        simulated_ms: world.now_ms(),
        digest: world.digest(),
    }
}

/// A hook, because release builds abort on a panic.
fn name_seed_on_panic() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            if let Some((seed, length)) = RUNNING_SEED.take() {
                let flags = if length == Length::Short { "--short --trace" } else { "--trace" };
                eprintln!("seed {seed} failed. Replay: cargo run --release -p ringleader-sim -- --seed {seed} {flags}");
            }
        }));
    });
}
