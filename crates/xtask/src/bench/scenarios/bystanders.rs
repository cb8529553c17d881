//! Clients that go about their own keys while something else happens.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::{Client, Cluster, Value};

use crate::bench::table::millis;

const PAUSE: Duration = Duration::from_millis(10);
const REQUESTS: [&[&str]; 2] = [&["GET", "reader"], &["SET", "writer", "value"]];

/// What they met.
pub struct Harm {
    /// Of reads, and of writes.
    longest_waits: [Duration; 2],
    errors: usize,
    elections: u64,
}

impl Harm {
    pub const COLUMNS: [&str; 4] =
        ["Others' longest read", "Others' longest write", "Others' errors", "Elections"];

    /// Runs `work` beside a reader and a writer at each node.
    pub fn of<T>(cluster: &mut Cluster, work: impl FnOnce() -> Result<T>) -> Result<(Self, T)> {
        let (terms_before, is_done) = (sum_of_terms(cluster)?, &AtomicBool::new(false));
        let mut clients = Vec::new();
        for node in &cluster.nodes {
            clients.extend([(node.client()?, 0), (node.client()?, 1)]);
        }
        let mut harm = Self { longest_waits: Default::default(), errors: 0, elections: 0 };
        let outcome = thread::scope(|scope| {
            let start = |(client, kind): (_, usize)| {
                (kind, scope.spawn(move || stand_by(client, REQUESTS[kind], is_done)))
            };
            let bystanders: Vec<_> = clients.into_iter().map(start).collect();
            let outcome = work();
            is_done.store(true, Relaxed);
            for (kind, bystander) in bystanders {
                let (longest_wait, errors) = bystander.join().expect("it does not panic")?;
                harm.longest_waits[kind] = harm.longest_waits[kind].max(longest_wait);
                harm.errors += errors;
            }
            outcome
        })?;
        harm.elections = sum_of_terms(cluster)? - terms_before;
        Ok((harm, outcome))
    }

    pub fn cells(&self) -> [String; 4] {
        let [read, write] = self.longest_waits.map(millis);
        [read, write, self.errors.to_string(), self.elections.to_string()]
    }
}

fn sum_of_terms(cluster: &mut Cluster) -> Result<u64> {
    Ok(cluster.wait_until_healthy()?.groups.iter().map(|group| group.term).sum())
}

/// Returns the longest wait, and how many errors came.
fn stand_by(mut client: Client, request: &[&str], is_done: &AtomicBool) -> Result<(Duration, usize)> {
    let (mut longest_wait, mut errors) = (Duration::ZERO, 0);
    // One more round, for what the work has left to do after its reply.
    let mut is_last = false;
    while !std::mem::replace(&mut is_last, is_done.load(Relaxed)) {
        let start = Instant::now();
        errors += usize::from(matches!(client.call(request)?, Value::Error(_)));
        longest_wait = longest_wait.max(start.elapsed());
        thread::sleep(PAUSE);
    }
    Ok((longest_wait, errors))
}
