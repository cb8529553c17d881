//! How far more machines would go, projected from the CPU time that each node spends.

use std::thread;

use anyhow::Result;
use ring::{GroupId, Ring};

use super::cpu::{Costs, on_one_core};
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

pub fn scaling(bench: &Bench) -> Result<Table> {
    let columns = ["Load", "Depth", "Cluster", "Busiest thread per op", "Against the nodes' mean", "Allows"];
    let mut table = Table::new("More machines, projected", &columns);
    let mut stores = Vec::new();
    for (nodes, groups) in [(3, 1), (9, 3), (6, 16)] {
        let store =
            on_one_core(|| bench.ringleader(bench.options.memory).nodes(nodes).groups(groups).start())?
                .into();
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
    Costs::measure(store, |_| match clients {
        Clients::Plain => Ok(Load::new(&nodes, work(CONNECTIONS * nodes.len() / 3), duration)
            .run(random_keys(keys))?
            .operations),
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
        }),
    })
}
