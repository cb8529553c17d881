//! The same keys through each way into a cluster, against RESP straight to the leader.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use rustls::{ClientConfig, RootCertStore};
use testbed::{Cluster, Site, retry};

use super::figure::WARMUP;
use super::throughput::command_name;
use crate::bench::Bench;
use crate::bench::drivers::{Operation, Protocol};
use crate::bench::load::{Load, Outcome, Shape, Work, random_keys};
use crate::bench::table::{Table, count, millis, ratio};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Path {
    Leader,
    Follower,
    Router,
    Observer,
    Tls,
    Http,
}

pub fn paths(bench: &Bench) -> Result<Table> {
    let columns = ["Through", "Load", "Connections x depth", "ops/s", "p50", "p99", "Against the leader"];
    let (mut table, mut direct) = (Table::new("Ways into a cluster", &columns), Vec::new());
    let shapes = bench.options.shapes_or(&[Shape::CONCURRENT, Shape::PIPELINED]);
    let works = |operation| shapes.iter().map(move |&shape| Work::new(operation, shape));
    let others = [Path::Follower, Path::Router, Path::Observer, Path::Tls, Path::Http];
    let chosen = others.into_iter().filter(|path| bench.options.chooses(&format!("{path:?}")));
    for path in std::iter::once(Path::Leader).chain(chosen) {
        let (_cluster, addr, tls) = start(bench, path)?;
        let run = |work: Work, duration, keys: &mut dyn Iterator<Item = u64>| {
            let protocol = if path == Path::Http { Protocol::Http } else { work.protocol };
            Load { addrs: &[addr], tls: tls.as_ref(), work: Work { protocol, ..work }, duration }.run(keys)
        };
        let keys = bench.options.keys;
        run(Work::new(Operation::Insert, Shape::PIPELINED), std::time::Duration::MAX, &mut (0..keys))?;
        for (index, work) in works(Operation::Get).chain(works(Operation::Update)).enumerate() {
            // Few HTTP clients pipeline.
            if path == Path::Http && work.shape.depth > 1 {
                continue;
            }
            run(work, WARMUP, &mut random_keys(keys))?;
            let outcome =
                bench.median(Outcome::per_second, || run(work, bench.round(), &mut random_keys(keys)))?;
            direct.extend((path == Path::Leader).then(|| outcome.per_second()));
            table.row([
                format!("{path:?}"),
                command_name(work.operation).into(),
                work.shape.to_string(),
                count(outcome.per_second()),
                millis(outcome.percentile(50.0)),
                millis(outcome.percentile(99.0)),
                ratio(Some(outcome.per_second()), direct[index]),
            ]);
        }
    }
    Ok(table)
}

/// A cluster with no more nodes than `path` needs, and how to enter it.
fn start(bench: &Bench, path: Path) -> Result<(Cluster, SocketAddr, Option<Arc<ClientConfig>>)> {
    let (mut builder, mut tls) = (bench.ringleader(bench.options.memory).groups(1), None);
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
    Ok((cluster, addr, tls))
}
