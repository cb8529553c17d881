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

const FAULTY_MS: u64 = 10_000;
/// The load goes on after the faults, so that a run that was one long outage is checked too.
const CALM_MS: u64 = 1_000;

thread_local! {
    static RUNNING_SEED: Cell<Option<u64>> = const { Cell::new(None) };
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
pub fn run_seed(seed: u64) -> Summary {
    name_seed_on_panic();
    RUNNING_SEED.set(Some(seed));
    let mut rng = Rng::with_seed(seed);
    let weather = pick(&mut rng, [Weather::Gentle, Weather::Stormy, Weather::Stormy]);
    let summary =
        simulate(rng.u64(..), Tuning::random(&mut rng, weather), async move |sim| run(sim, weather).await);
    RUNNING_SEED.set(None);
    summary
}

async fn run(sim: Sim, weather: Weather) -> Summary {
    let mut rng = sim.rng();
    let shape = Shape::random(&mut rng);
    tracing::info!("{weather:?} {shape:?} {:?}", sim.world().tuning);
    operator::found_clumsily(&sim, shape).await;
    let recoveries = pick(&mut rng, [0, 0, 0, 0, 0, 0, 0, 0, 1, 2]);
    for _ in 0..recoveries {
        disaster::strike(&sim, shape).await;
    }
    let load_percent = pick(&mut rng, [100, 60, 30]);
    let load = Load::start_some(&sim, weather, pick(&mut rng, [10, 10, 1_000, 20_000]), load_percent).await;
    let volume = sim.create_volume().await;

    let (end_ms, faults) = (sim.now_ms() + FAULTY_MS, Faults::new(&sim, shape, weather));
    let at_once = if weather == Weather::Stormy { rng.usize(1..=4) } else { 1 };
    let changes = sim.spawn(operator::change_until(sim.clone(), shape, weather, end_ms));
    let host = sim.spawn(volumes::write_until(sim.clone(), volume, end_ms));
    join_all((0..at_once).map(|_| faults.clone().inject_until(end_ms))).await;
    let changes = changes.await.expect("the operator ends");

    sim.world().note(format_args!("faults are over"));
    sim.sleep_ms(CALM_MS).await;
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
            if let Some(seed) = RUNNING_SEED.take() {
                eprintln!("seed {seed} failed. Replay: cargo run --release -p ringleader-sim -- --seed {seed} --trace");
            }
        }));
    });
}
