//! Writes against the size of the cluster, with and without observers.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use testbed::{Process, Site};

use crate::bench::Bench;
use crate::bench::chart::{self, Line};
use crate::bench::drivers::Operation;
use crate::bench::load::{Shape, Work, random_keys};
use crate::bench::peers::{Peer, PeerCluster, Size};
use crate::bench::stores::{Kind, Store};
use crate::bench::table::{Table, count, ratio};

const SIZES: [u16; 4] = [3, 5, 7, 9];
/// Few, so that fourteen clusters can be loaded in minutes.
const KEYS: u64 = 10_000;
const JVM_WARMUP_SECONDS: u64 = 15;
const COLUMNS: [&str; 7] = [
    "Store",
    "Nodes",
    "writes/s",
    "Leader's CPU per write",
    "Against 3 nodes",
    "Leader's bytes per write",
    "Against 3 nodes",
];

#[derive(Clone, Copy)]
struct Figure {
    per_second: f64,
    cpu_us: f64,
    bytes: f64,
}

pub fn sizes(bench: &Bench, kinds: &[Kind]) -> Result<Table> {
    let (shape, duration) = (bench.options.shapes_or(&[Shape::PIPELINED])[0], bench.options.duration_or(5));
    let title = format!("Writes against cluster size, at {shape}");
    let (mut table, mut lines) = (Table::new(format!("{title}, {duration:?} each"), &COLUMNS), Vec::new());
    for &kind in kinds {
        let measure = |size| measure(bench, start(bench, kind, size)?, shape, duration);
        let three = measure(Size::TRIO)?;
        for (layout, has_observers) in [("all voters", false), ("3 voters and observers", true)] {
            let mut line = Line {
                name: format!("{}, {layout}", kind.name()),
                is_dashed: !has_observers,
                values: Vec::new(),
            };
            for nodes in SIZES {
                let voters = if has_observers { 3 } else { nodes };
                let figure = if nodes == 3 {
                    three
                } else {
                    measure(Size { voters, observers: nodes - voters, ..Size::TRIO })?
                };
                eprintln!("{}, {nodes} nodes: {}/s", line.name, count(figure.per_second));
                table.row([line.name.clone(), nodes.to_string()].into_iter().chain(figure.cells(three)));
                line.values.push(figure.per_second);
            }
            lines.push(line);
        }
    }
    bench.save_chart("sizes.svg", &chart::lines(&title, &SIZES, &lines))?;
    Ok(table)
}

impl Figure {
    fn cells(self, three: Self) -> [String; 5] {
        let Self { per_second, cpu_us, bytes } = self;
        let (cpu_ratio, bytes_ratio) = (ratio(Some(cpu_us), three.cpu_us), ratio(Some(bytes), three.bytes));
        [count(per_second), format!("{cpu_us:.2} µs"), cpu_ratio, count(bytes), bytes_ratio]
    }
}

fn start(bench: &Bench, kind: Kind, size: Size) -> Result<Store> {
    Ok(match kind {
        Kind::Ringleader => {
            let voters = bench.ringleader(bench.options.memory).groups(1).nodes(size.voters.into());
            let cluster = voters.replicas(size.voters.into()).observers(size.observers.into(), Site::home());
            Store::from(cluster.start()?)
        }
        Kind::Peer(peer @ Peer::ZooKeeper) => Store::Peer(peer, PeerCluster::start(peer, size, &bench.dir)?),
        _ => bail!("sizes compares only ringleader and zookeeper"),
    })
}

fn measure(bench: &Bench, mut store: Store, shape: Shape, duration: Duration) -> Result<Figure> {
    let operation = Operation::Update;
    let work = store.kind().first_way(Work::new(operation, shape));
    store.saturate(Operation::Insert, Duration::MAX, 0..KEYS)?;
    let warmup_seconds = match store.kind() {
        Kind::Ringleader => 1,
        _ => bench.options.jvm_warmup.unwrap_or(JVM_WARMUP_SECONDS),
    };
    store.run(work, Duration::from_secs(warmup_seconds), random_keys(KEYS))?;
    let (id, cpu_before, bytes_before) = leader_totals(&mut store)?;
    let outcome = store.run(work, duration, random_keys(KEYS))?;
    let (id_after, cpu, bytes) = leader_totals(&mut store)?;
    let bytes = bytes
        .checked_sub(bytes_before)
        .filter(|_| id == id_after)
        .context("the leader or its links changed")?;
    let writes = outcome.operations as f64;
    let cpu_us = (cpu - cpu_before).as_secs_f64() * 1e6 / writes;
    Ok(Figure { per_second: outcome.per_second(), cpu_us, bytes: bytes as f64 / writes })
}

/// The leader's process id, its CPU time, and what it has sent to other nodes.
fn leader_totals(store: &mut Store) -> Result<(u32, Duration, u64)> {
    let client_port = store.leaders()?[0].port();
    let process: &Process = match store {
        Store::Ringleader(cluster, _) => {
            let leader = cluster.leader()?;
            cluster.nodes[leader].process()?
        }
        Store::Peer(_, cluster) => cluster.leader_process(),
        Store::Target(_) => bail!("the processes of a target are not ours to see"),
    };
    let sockets = Command::new("ss").args(["-tinpHO", &format!("sport != :{client_port}")]).output();
    let sockets = String::from_utf8(sockets.context("cannot run ss, of iproute2")?.stdout)?;
    let own = sockets.lines().filter(|socket| socket.contains(&format!(",pid={},", process.id())));
    let sent = own.flat_map(str::split_whitespace).filter_map(|field| field.strip_prefix("bytes_sent:"));
    Ok((process.id(), process.cpu_time()?, sent.map(str::parse::<u64>).sum::<Result<_, _>>()?))
}
