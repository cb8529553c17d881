//! Elections: how long a wanted one takes, and whether load causes unwanted ones.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use testbed::{Client, Cluster, Value};

use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::random_keys;
use crate::bench::stores::{Kind, Store};
use crate::bench::table::{Table, count, millis};

/// The client runs this long before the fault, plus a random part so that no timer is in step with it.
const BEFORE_FAULT: Duration = Duration::from_secs(1);
const ROUND: Duration = Duration::from_secs(3);

/// Enough keys that every group has some.
const COUNTERS: usize = 256;

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    Hang,
}

#[derive(Default)]
struct Round {
    longest_wait: Duration,
    errors: u64,
}

pub fn failover(bench: &Bench) -> Result<Table> {
    let columns = ["Fault", "Longest wait", "Median round", "Errors", "Longest wait of each round"];
    let mut table = Table::new("Failover, seen by a client of another node", &columns);
    let mut cluster = bench.ringleader(bench.options.memory).start()?;
    for (name, fault) in [("kill -9", Fault::Kill), ("SIGSTOP", Fault::Hang)] {
        let rounds = (0..bench.options.rounds).map(|_| run_round(&mut cluster, fault));
        let rounds =
            rounds.collect::<Result<Vec<_>>>().map_err(|error| error.context(cluster.log_tails()))?;
        let errors: u64 = rounds.iter().map(|round| round.errors).sum();
        let mut waits: Vec<_> = rounds.iter().map(|round| round.longest_wait).collect();
        let each = waits.iter().copied().map(millis).collect::<Vec<_>>().join(", ");
        waits.sort_unstable();
        let (longest, median) = (waits[waits.len() - 1], waits[waits.len() / 2]);
        table.row([name.into(), millis(longest), millis(median), errors.to_string(), each]);
    }
    Ok(table)
}

fn run_round(cluster: &mut Cluster, fault: Fault) -> Result<Round> {
    let leader = cluster.leader()?;
    let addr = cluster.nodes[(leader + fastrand::usize(1..3)) % 3].ports.client();
    let victim = &mut cluster.nodes[leader];
    let client = thread::spawn(move || increment_counters(addr));
    thread::sleep(BEFORE_FAULT + Duration::from_millis(fastrand::u64(..250)));
    match fault {
        Fault::Kill => victim.kill(),
        Fault::Hang => victim.pause()?,
    }
    let round = client.join().map_err(|_| anyhow!("the client panicked"))??;
    match fault {
        Fault::Kill => victim.start()?,
        Fault::Hang => victim.resume()?,
    }
    // The next round starts from three replicas that take part.
    testbed::retry("the old leader to serve again", || victim.client()?.set("rejoined", "yes"))?;
    Ok(round)
}

/// Writes one command at a time. A write that is lost or applied twice fails the run.
fn increment_counters(addr: SocketAddr) -> Result<Round> {
    let mut client = Client::connect(addr)?;
    let mut round = Round::default();
    let mut known = [None; COUNTERS];
    let start = Instant::now();
    let mut last_answer = start;
    for counter in (0..COUNTERS).cycle() {
        let reply = client.call(&["INCR", &format!("counter:{counter}")]);
        if let Ok(Value::Integer(value)) = reply {
            let previous = known[counter].replace(value).unwrap_or(value - 1);
            ensure!(value == previous + 1, "INCR went from {previous} to {value}");
            round.longest_wait = round.longest_wait.max(last_answer.elapsed());
            last_answer = Instant::now();
            if start.elapsed() > ROUND {
                break;
            }
        } else {
            eprintln!("the client got {reply:?}");
            ensure!(last_answer.elapsed() < testbed::PATIENCE, "the cluster did not recover");
            round.errors += 1;
            known[counter] = None;
            client = Client::connect(addr)?;
        }
    }
    Ok(round)
}

pub fn elections(bench: &Bench) -> Result<Table> {
    let duration = bench.options.duration_or(10);
    let mut store = bench.start(Kind::Ringleader)?;
    let before = terms(&mut store)?;
    let outcome = store.saturate(Operation::Update, duration, random_keys(bench.options.keys))?;
    let after = terms(&mut store)?;
    let title = format!("Elections in {duration:?} of SET at 64 x 16, {} ops/s", count(outcome.per_second()));
    let mut table = Table::new(title, &["Group", "Term before", "Term after", "Elections"]);
    for ((group, before), (_, after)) in before.into_iter().zip(after) {
        table.row([group, before, after, after - before].map(|number| number.to_string()));
    }
    Ok(table)
}

/// Each group's id and term.
fn terms(store: &mut Store) -> Result<Vec<(u64, u64)>> {
    Ok(store.ringleader()?.wait_until_healthy()?.groups.iter().map(|group| (group.id, group.term)).collect())
}
