//! Clients on every node, whose histories must be linearizable.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sim::linearizability::{Call, Command, MAX_CALLS, is_linearizable};
use testbed::{Client, Cluster, Node, Value, retry, wait_until};

use super::EDGE_TAG;

const PAIRS_IN_USE: u64 = 3;
/// Leaves room for the last read.
const CALLS_PER_PAIR: u64 = MAX_CALLS as u64 - 1;
/// Leaves processor time to the nodes.
const REST: Duration = Duration::from_millis(2);

/// Each call, with the number of its pair of keys.
type History = Vec<(u64, Call)>;

struct Shared {
    clock: AtomicU64,
    calls: AtomicU64,
    should_stop: AtomicBool,
    /// How often each node was killed. Only a kill excuses a broken connection.
    kills: Vec<AtomicU64>,
    is_down: Vec<AtomicBool>,
}

pub struct Load {
    shared: Arc<Shared>,
    clients: Vec<JoinHandle<Result<History>>>,
}

impl Load {
    pub fn start(cluster: &Cluster) -> Self {
        let shared = Arc::new(Shared {
            clock: 0.into(),
            calls: 0.into(),
            should_stop: false.into(),
            kills: cluster.nodes.iter().map(|_| 0.into()).collect(),
            is_down: cluster.nodes.iter().map(|_| false.into()).collect(),
        });
        let spawn = |(index, node): (usize, &Node)| {
            let (shared, addr) = (shared.clone(), node.ports.client());
            thread::spawn(move || shared.keep_calling(index, addr))
        };
        Self { clients: cluster.nodes.iter().enumerate().map(spawn).collect(), shared }
    }

    pub fn kill(&self, cluster: &mut Cluster, index: usize) {
        self.shared.is_down[index].store(true, SeqCst);
        self.shared.kills[index].fetch_add(1, SeqCst);
        cluster.nodes[index].kill();
    }

    pub fn revive(&self, cluster: &mut Cluster, index: usize) -> Result<()> {
        cluster.nodes[index].start()?;
        self.shared.is_down[index].store(false, SeqCst);
        Ok(())
    }

    /// Lets the clients make some more calls, stops them, and checks all that they saw.
    pub fn check(mut self, reader: &Node) -> Result<()> {
        let wanted = self.shared.calls.load(SeqCst) + CALLS_PER_PAIR;
        let progress = wait_until("more calls", || Ok(self.shared.calls.load(SeqCst) > wanted));
        self.shared.should_stop.store(true, SeqCst);
        let mut histories = BTreeMap::<u64, Vec<Call>>::new();
        for client in self.clients.drain(..) {
            for (pair, call) in client.join().expect("a client panicked")? {
                histories.entry(pair).or_default().push(call);
            }
        }
        let mut client = reader.client()?;
        for (pair, mut history) in histories {
            let last_read = self.shared.call(&mut client, Command::GetBoth, pair)?;
            ensure!(last_read.reply.is_some(), "the last read got no reply");
            history.push(last_read);
            ensure!(is_linearizable(&history), "{} is not linearizable: {history:#?}", name(pair));
        }
        progress
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.should_stop.store(true, SeqCst);
    }
}

/// The two keys of a pair are at point 1, together elsewhere, or apart.
fn name(pair: u64) -> String {
    match pair % PAIRS_IN_USE {
        0 => format!("{}pair{pair}:", *EDGE_TAG),
        1 => format!("{{pair{pair}}}"),
        _ => format!("pair{pair}:"),
    }
}

impl Shared {
    fn keep_calling(&self, node: usize, addr: SocketAddr) -> Result<History> {
        let (mut rng, mut history) = (fastrand::Rng::with_seed(node as u64), Vec::new());
        loop {
            let (kills, mut client) = retry("a node to return", || {
                let kills = self.kills[node].load(SeqCst);
                ensure!(!self.is_down[node].load(SeqCst), "it is down");
                Ok((kills, Client::connect(addr)?))
            })?;
            while self.kills[node].load(SeqCst) == kills {
                if self.should_stop.load(SeqCst) {
                    return Ok(history);
                }
                let number = self.calls.fetch_add(1, SeqCst);
                let pair = number / (PAIRS_IN_USE * CALLS_PER_PAIR) * PAIRS_IN_USE + number % PAIRS_IN_USE;
                let call = self.call(&mut client, Command::random(&mut rng, number), pair);
                let call = call.with_context(|| format!("at the client of node {}", node + 1))?;
                let is_excused = self.kills[node].load(SeqCst) != kills;
                ensure!(call.reply.is_some() || is_excused, "node {} dropped {call:?}", node + 1);
                history.push((pair, call));
                thread::sleep(REST);
            }
        }
    }

    /// Fails on any error reply but the one that `INCR` of a long number earns.
    fn call(&self, client: &mut Client, command: Command, pair: u64) -> Result<Call> {
        let (text, sent) = (command.text(&name(pair)), self.clock.fetch_add(1, SeqCst));
        let reply = match client.call(&super::words(&text)) {
            Ok(Value::Error(error)) if !error.contains("not an integer") => bail!("{text} got {error}"),
            reply => reply.ok().map(|value| (self.clock.fetch_add(1, SeqCst), value)),
        };
        Ok(Call { command, sent, reply })
    }
}
