//! The same keys through each way into a cluster, against RESP straight to the leader.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustls::{ClientConfig, RootCertStore};
use testbed::{Builder, Site, retry};

use super::figure::Figure;
use super::throughput::command_name;
use crate::bench::Bench;
use crate::bench::drivers::{Operation, Protocol};
use crate::bench::load::{Shape, Work, random_keys};
use crate::bench::stores::{Entry, Store};
use crate::bench::table::{Table, count, millis, ratio};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Leader,
    Follower,
    Router,
    Observer,
    Tls,
    Http,
}

const PATHS: [Path; 6] = [Path::Leader, Path::Follower, Path::Router, Path::Observer, Path::Tls, Path::Http];

impl Path {
    fn way(self, work: Work) -> Work {
        if self == Self::Http { Work { protocol: Protocol::Http, ..work } } else { work }
    }
}

pub fn paths(bench: &Bench) -> Result<Table> {
    let columns = ["Through", "Load", "Connections x depth", "ops/s", "p50", "p99", "Against the leader"];
    let (mut table, keys) = (Table::new("Ways into a cluster", &columns), bench.options.keys);
    let mut stores = PATHS
        .into_iter()
        .map(|path| start(bench.ringleader(bench.options.memory).groups(1), path))
        .collect::<Result<Vec<_>>>()?;
    for (store, path) in stores.iter_mut().zip(PATHS) {
        store.run(path.way(Work::new(Operation::Insert, Shape::PIPELINED)), Duration::MAX, 0..keys)?;
    }
    for operation in [Operation::Get, Operation::Update] {
        for &shape in bench.options.shapes_or(&[Shape::CONCURRENT, Shape::PIPELINED]) {
            // Few HTTP clients pipeline.
            let open: Vec<_> = PATHS
                .into_iter()
                .enumerate()
                .filter(|&(_, path)| path != Path::Http || shape.depth == 1)
                .collect();
            let figures = bench.medians(&mut stores, &open, Figure::rate, |_, store, path| {
                bench.warm_round(store, path.way(Work::new(operation, shape)), || random_keys(keys))
            })?;
            for ((_, path), Figure { outcome, .. }) in open.iter().zip(&figures) {
                table.row([
                    format!("{path:?}"),
                    command_name(operation).into(),
                    shape.to_string(),
                    count(outcome.per_second()),
                    millis(outcome.percentile(50.0)),
                    millis(outcome.percentile(99.0)),
                    ratio(Some(outcome.per_second()), figures[0].rate()),
                ]);
            }
        }
    }
    Ok(table)
}

/// A cluster with no more nodes than `path` needs.
pub fn start(mut builder: Builder, path: Path) -> Result<Store> {
    let mut tls = None;
    if path == Path::Observer {
        builder = builder.observers(1, Site::home());
    }
    if path == Path::Tls {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        builder = builder.certificate(made.cert.pem() + &made.signing_key.serialize_pem());
        let mut roots = RootCertStore::empty();
        roots.add(made.cert.der().clone())?;
        let config = ClientConfig::builder_with_provider(transport::crypto_provider());
        let config = config.with_safe_default_protocol_versions()?;
        tls = Some(Arc::new(config.with_root_certificates(roots).with_no_client_auth()));
    }
    let mut cluster = builder.start()?;
    if path == Path::Router {
        let router = cluster.add_node()?;
        router.args.push("--role=router".into());
        router.start()?;
        retry("the router", || router.client()?.get("key"))?;
    }
    let leader = cluster.leader()?;
    let addr = match path {
        Path::Leader | Path::Tls => cluster.nodes[leader].ports.client(),
        Path::Http => cluster.nodes[leader].ports.http(),
        Path::Follower => cluster.nodes[(leader + 1) % 3].ports.client(),
        Path::Router | Path::Observer => cluster.nodes[3].ports.client(),
    };
    Ok(Store::Ringleader(Box::new(cluster), Some(Entry { addr, tls })))
}
