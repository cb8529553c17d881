//! How far more machines would go, projected from the CPU time that each node spends.
//!
//! All nodes share one core. A node with one core does not poll, so its CPU time is all work.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use ring::{GroupId, Ring};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use testbed::{Builder, Process};

use super::throughput::command_name;
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Load, Shape, Work, key_name, random_keys};
use crate::bench::stores::Store;
use crate::bench::table::{Table, ratio};

/// For each group, so that each is as loaded as the lone one.
const CONNECTIONS: usize = 64;

#[derive(Clone, Copy)]
enum Clients {
    /// They connect to all nodes.
    Plain,
    /// They send each key to its leader.
    ClusterAware,
}

/// The busiest thread of each node, in microseconds for each operation of the whole cluster.
struct Costs(Vec<f64>);

impl Costs {
    fn worst(&self) -> f64 {
        self.0.iter().copied().fold(0.0, f64::max)
    }

    fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len() as f64
    }
}

pub fn scaling(bench: &Bench) -> Result<Table> {
    let columns = ["Load", "Depth", "Cluster", "Busiest thread per op", "Against the nodes' mean", "Allows"];
    let mut table = Table::new("More machines, projected", &columns);
    let mut stores = Vec::new();
    for (nodes, groups) in [(3, 1), (9, 3), (6, 16)] {
        let store = start_on_one_core(bench.ringleader(bench.options.memory).nodes(nodes).groups(groups))?;
        bench.preload(stores.push_mut(store))?;
    }
    let cases = [
        ("3 nodes, 1 group", (0, Clients::Plain)),
        ("9 nodes, 3 groups", (1, Clients::Plain)),
        ("3 nodes, 1 group, cluster-aware", (0, Clients::ClusterAware)),
        ("9 nodes, 3 groups, cluster-aware", (1, Clients::ClusterAware)),
        ("6 nodes, 16 groups", (2, Clients::Plain)),
    ];
    for operation in [Operation::Update, Operation::Get] {
        for depth in [1, 16] {
            let costs = bench.medians(
                &mut stores,
                &cases.map(|(_, case)| case),
                Costs::worst,
                |_, store, clients| measure(bench, store, operation, depth, clients),
            )?;
            for ((name, (_, clients)), cost) in cases.iter().zip(&costs) {
                let lone = &costs[if matches!(clients, Clients::Plain) { 0 } else { 2 }];
                table.row([
                    command_name(operation).into(),
                    depth.to_string(),
                    name.to_string(),
                    format!("{:.2} µs", cost.worst()),
                    ratio(Some(cost.worst()), cost.mean()),
                    ratio(Some(lone.worst()), cost.worst()),
                ]);
            }
        }
    }
    Ok(table)
}

/// The nodes inherit this thread's cores.
fn start_on_one_core(builder: Builder) -> Result<Store> {
    let (all, mut one) = (sched_getaffinity(None)?, CpuSet::new());
    one.set((0..CpuSet::MAX_CPU).find(|&core| all.is_set(core)).context("there is no core")?);
    sched_setaffinity(None, &one)?;
    let cluster = builder.start();
    sched_setaffinity(None, &all)?;
    Ok(cluster?.into())
}

fn measure(
    bench: &Bench,
    store: &mut Store,
    operation: Operation,
    depth: usize,
    clients: Clients,
) -> Result<Costs> {
    let (leaders, keys) = (store.leaders()?, bench.options.keys);
    let nodes: Vec<_> = store.ringleader()?.nodes.iter().map(|node| node.ports.client()).collect();
    let (ring, duration) = (&Ring::even(leaders.len()), bench.round());
    let work = |connections| Work::new(operation, Shape { connections, depth });
    let before = store.each_process(Process::thread_times)?;
    let operations = match clients {
        Clients::Plain => {
            Load::new(&nodes, work(CONNECTIONS * nodes.len() / 3), duration)
                .run(random_keys(keys))?
                .operations
        }
        Clients::ClusterAware => thread::scope(|scope| {
            let load = |(group, leader): (GroupId, _)| {
                let own =
                    random_keys(keys).filter(move |&key| ring.owner(ring::point_of(&key_name(key))) == group);
                scope.spawn(move || Load::new(&[leader], work(CONNECTIONS), duration).run(own))
            };
            let loads: Vec<_> = (1..).zip(leaders).map(load).collect();
            loads
                .into_iter()
                .map(|load| Ok(load.join().expect("it does not panic")?.operations))
                .sum::<Result<u64>>()
        })?,
    };
    let busiest =
        store.each_process(Process::thread_times)?.into_iter().zip(before).map(|(after, before)| {
            let spent =
                after.iter().map(|(id, &time)| time - before.get(id).copied().unwrap_or(Duration::ZERO));
            spent.max().unwrap_or_default().as_secs_f64() * 1e6 / operations as f64
        });
    Ok(Costs(busiest.collect()))
}
