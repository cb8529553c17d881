//! Running `async` scripts in simulated time.

use std::cell::{Cell, RefCell, RefMut};
use std::ops::RangeInclusive;
use std::rc::Rc;

use fastrand::Rng;
use futures::channel::oneshot;
use futures::executor::{LocalPool, LocalSpawner};
use workload::Environment;
pub(crate) use workload::PATIENCE_MS;

use crate::{MachineId, Tuning, World};

/// A script that has not ended by then waits for something that never comes.
const LONGEST_RUN_MS: u64 = 900_000;

/// A script's handle on the world.
#[derive(Clone)]
pub struct Sim {
    world: Rc<RefCell<World>>,
    pub(crate) spawner: LocalSpawner,
    /// Once this is set, the tasks that were spawned through this handle or its clones never run again.
    pub(crate) has_ended: Rc<Cell<bool>>,
}

/// Runs `script` to its end, in a world that has no machines yet.
pub fn simulate<T: 'static>(seed: u64, tuning: Tuning, script: impl AsyncFnOnce(Sim) -> T + 'static) -> T {
    lua::forget_states();
    let mut pool = LocalPool::new();
    let world = Rc::new(RefCell::new(World::new(tuning, Rng::with_seed(seed))));
    let sim = Sim { world, spawner: pool.spawner(), has_ended: Rc::default() };
    let mut outcome = sim.spawn({
        let sim = sim.clone();
        async move { script(sim).await }
    });
    loop {
        pool.run_until_stalled();
        if let Ok(Some(result)) = outcome.try_recv() {
            return result;
        }
        assert!(sim.now_ms() < LONGEST_RUN_MS, "the script does not end");
        sim.world().step();
    }
}

/// From now on, prints every fault, message and reply, and what the nodes log.
pub fn print_trace() {
    let format =
        tracing_subscriber::fmt().without_time().with_level(false).with_target(false).with_ansi(false);
    // An error only says that tracing is on already.
    drop(format.with_test_writer().try_init());
}

impl Sim {
    /// Must not be held across an `await`.
    pub fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    pub fn now_ms(&self) -> u64 {
        self.world().now_ms()
    }

    /// A generator of its own for one script.
    pub fn rng(&self) -> Rng {
        self.world().rng.fork()
    }

    pub fn machines(&self) -> Vec<MachineId> {
        self.world().machines().collect()
    }

    /// Any machine, whether it runs or not.
    pub fn any_machine(&self) -> MachineId {
        let world = &mut *self.world();
        let machines = world.machines();
        world.rng.usize(machines)
    }

    /// Runs `task` beside the caller. Dropping the returned future does not stop it.
    pub fn spawn<T: 'static, F: Future<Output = T> + 'static>(&self, task: F) -> oneshot::Receiver<T> {
        <dyn Environment>::spawn(self, task)
    }

    /// A handle whose tasks can all be cut short.
    pub(crate) fn scope(&self) -> Self {
        Self { has_ended: Rc::default(), ..self.clone() }
    }

    pub(crate) fn end_scope(&self) {
        self.has_ended.set(true);
    }

    pub async fn sleep_ms(&self, duration_ms: u64) {
        self.sleep_us(duration_ms * 1000).await;
    }

    pub async fn sleep_us(&self, duration_us: u64) {
        let (sender, alarm) = oneshot::channel();
        self.world().after(duration_us, move |_| _ = sender.send(()));
        alarm.await.expect("events are never dropped");
    }

    pub async fn sleep_between_ms(&self, range: RangeInclusive<u64>) {
        let duration_us = self.world().rng.u64(range.start() * 1000..=range.end() * 1000);
        self.sleep_us(duration_us).await;
    }

    /// `None` if `task` takes longer than `limit_ms`.
    pub async fn within<T>(&self, limit_ms: u64, task: impl Future<Output = T>) -> Option<T> {
        <dyn Environment>::within(self, limit_ms, task).await
    }

    /// Tries `attempt` until it succeeds. Panics with its last complaint if that takes too long.
    pub async fn eventually<T>(&self, attempt: impl AsyncFnMut() -> Result<T, String>) -> T {
        <dyn Environment>::eventually(self, attempt).await
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&World) -> bool) {
        self.eventually(async || {
            holds(&self.world()).then_some(()).ok_or_else(|| format!("waiting until {what}"))
        })
        .await;
    }
}
