//! Clients that keep a cluster busy, and check what it tells them.
//!
//! The simulation and the chaos suite run the same clients, each in its own [`Environment`]. A check that
//! fails panics.

mod bank;
mod client;
mod collections;
mod counters;
mod environment;
mod flushes;
mod kept;
mod leases;
mod ledger;
pub mod linearizability;
mod local_reads;
mod pairs;
mod queues;

use std::rc::Rc;
use std::sync::LazyLock;

use futures::channel::oneshot;

use self::client::{Client, Shared};
use self::collections::Collections;
use self::counters::Counters;
pub use self::environment::{Connection, Environment, PATIENCE_MS, Weather, encode};
use self::leases::Leases;
pub use self::ledger::Ledger;
use self::local_reads::LocalReads;
use self::pairs::Pairs;
use self::queues::Queues;

const PAIR_CLIENTS: usize = 4;
const COUNTER_CLIENTS: usize = 3;
const LOCAL_CLIENTS: usize = 3;
const BANK_CLIENTS: usize = 3;
const COLLECTION_CLIENTS: usize = 2;
const CONSUMERS: usize = 2;

/// A hash tag at point 1, so that the smallest possible move has keys to move.
static EDGE_TAG: LazyLock<String> = LazyLock::new(|| {
    (0..)
        .map(|number| format!("{{{number}}}"))
        .find(|tag| ring::point_of(tag.as_bytes()) == 1)
        .expect("some tag")
});

/// Clients at work, through any node.
pub struct Load {
    shared: Rc<Shared>,
    tasks: Vec<oneshot::Receiver<()>>,
    pairs: Rc<Pairs>,
    counters: Rc<Counters>,
    leases: Rc<Leases>,
    local_reads: Rc<LocalReads>,
    queues: Rc<Queues>,
    collections: Rc<Collections>,
    kept_value_bytes: usize,
}

impl Load {
    /// First stores keys that never change, with values of the given size, so that moves have work to do.
    pub async fn start(
        world: &(impl Environment + Clone + 'static),
        weather: Weather,
        kept_value_bytes: usize,
    ) -> Self {
        Self::start_some(world, weather, kept_value_bytes, 100).await
    }

    /// Each kind of client takes part with a chance of `percent`. A quiet cluster has faults of its own.
    pub async fn start_some(
        world: &(impl Environment + Clone + 'static),
        weather: Weather,
        kept_value_bytes: usize,
        percent: u8,
    ) -> Self {
        let shared = Shared::new(world, weather);
        let (world, mut rng) = (shared.world.clone(), world.rng());
        let client = || Client::new(shared.clone());
        kept::store(client(), kept_value_bytes).await;
        let (pairs, counters, queues, collections): (Rc<Pairs>, Rc<Counters>, Rc<Queues>, Rc<Collections>) =
            Default::default();
        let leases = Rc::new(Leases::take(shared.clone()).await);
        let local_reads = Rc::new(LocalReads::new(shared.clone()));
        let mut some = |count| 0..if rng.u8(..100) < percent { count } else { 0 };
        let mut tasks = Vec::new();
        tasks.extend(some(1).map(|_| world.spawn(kept::keep_listing(client()))));
        tasks.extend(some(1).map(|_| world.spawn(flushes::keep_flushing(client()))));
        tasks.extend(some(1).map(|_| world.spawn(leases.clone().keep_renewing(client()))));
        tasks.extend(some(PAIR_CLIENTS).map(|_| world.spawn(pairs.clone().keep_calling(client()))));
        tasks.extend(some(COUNTER_CLIENTS).map(|_| world.spawn(counters.clone().keep_counting(client()))));
        tasks.extend(some(LOCAL_CLIENTS).map(|_| world.spawn(local_reads.clone().keep_reading(client()))));
        tasks.extend(some(BANK_CLIENTS).map(|_| world.spawn(bank::keep_banking(client()))));
        tasks.extend(
            some(COLLECTION_CLIENTS).map(|_| world.spawn(collections.clone().keep_sliding(client()))),
        );
        for _ in some(1) {
            tasks.push(world.spawn(queues.clone().keep_pushing(client())));
            tasks.extend((0..CONSUMERS).map(|_| world.spawn(queues.clone().keep_popping(client()))));
        }
        Self { shared, tasks, pairs, counters, leases, local_reads, queues, collections, kept_value_bytes }
    }

    /// Stops the clients and checks all that they saw. Faults must be over. Returns the number of replies.
    pub async fn finish(self) -> u64 {
        self.shared.stop(self.tasks).await;
        self.shared.world.until_settled().await;
        let mut client = Client::new(self.shared.clone());
        let keys = self.counters.check(&mut client).await
            + self.pairs.check(&mut client).await
            + self.local_reads.check(&mut client).await
            + self.queues.check(&mut client).await
            + self.collections.check(&mut client).await
            + bank::check(&mut client).await;
        assert_eq!(client.insist("DBSIZE").await.as_integer(), Some(keys as i64), "DBSIZE is wrong");
        self.leases.check(Client::new(self.shared.clone())).await;
        kept::check(client, self.kept_value_bytes).await;
        self.shared.replies.get()
    }
}
