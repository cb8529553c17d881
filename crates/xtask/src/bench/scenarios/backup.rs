//! How fast all of a cluster's data is saved, restored and imported, and how fast a page of it is listed.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testbed::{Client, Cluster, Process};

use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{KEY_BYTES, VALUE_BYTES, scatter};
use crate::bench::peers::{Peer, PeerCluster, Size};
use crate::bench::stores::Store;
use crate::bench::stores::worst_node;
use crate::bench::table::{Table, count, mebibytes, millis};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(5);
const PAGES: u64 = 100;
/// A `SCAN` cursor is a number below this.
const CURSORS: u64 = 1 << 48;

struct Run {
    elapsed: Duration,
    peak_resident_bytes: u64,
}

pub fn backup(bench: &Bench) -> Result<Table> {
    let keys = bench.options.backup_keys;
    let bytes = keys * (KEY_BYTES + VALUE_BYTES) as u64;
    let title = format!("Backup and restore of {} keys ({})", count(keys as f64), mebibytes(bytes));
    let mut table =
        Table::new(title, &["Measure", "Result", "Peak RSS of the command", "Peak RSS of a node"]);
    let mut add = |name: &str, result: String, run: &Run, cluster: &mut Cluster| {
        let node_bytes = worst_node(cluster, Process::peak_resident_bytes)?;
        table.row([name.into(), result, mebibytes(run.peak_resident_bytes), mebibytes(node_bytes)]);
        anyhow::Ok(())
    };
    let speed = |run: &Run| format!("{}/s", mebibytes((bytes as f64 / run.elapsed.as_secs_f64()) as u64));
    let dir = tempfile::tempdir_in(&bench.dir)?;
    let file = dir.path().join("backup.rlb").display().to_string();

    let mut store = Store::from(bench.ringleader(bench.options.memory).start()?);
    eprintln!("loading {} keys", count(keys as f64));
    store.saturate(Operation::Insert, Duration::MAX, (0..keys).map(scatter))?;
    let pages = time_pages(store.ringleader()?.nodes[0].ports.http())?;
    let saved = run(store.ringleader()?, &["backup", &file], keys)?;
    add("Backup", speed(&saved), &saved, store.ringleader()?)?;
    drop(store);

    let mut cluster = bench.ringleader(bench.options.memory).start()?;
    let restored = run(&mut cluster, &["restore", &file], keys)?;
    add("Restore", speed(&restored), &restored, &mut cluster)?;
    drop(cluster);

    let (valkey, _running) = fill_valkey(bench, bench.options.import_keys)?;
    // Starting it wrote a key too.
    let keys = Client::connect(valkey)?.call(&["DBSIZE"])?.as_integer().unwrap_or(0).unsigned_abs();
    let mut cluster = bench.ringleader(bench.options.memory).start()?;
    let imported = run(&mut cluster, &["import", &format!("redis://{valkey}")], keys)?;
    let rate = format!("{} keys/s", count(keys as f64 / imported.elapsed.as_secs_f64()));
    add(&format!("Import of {} keys", count(keys as f64)), rate, &imported, &mut cluster)?;

    let (median, worst) = (millis(pages[pages.len() / 2]), millis(pages[pages.len() - 1]));
    table.row(["A page of keys".into(), format!("{median} (worst {worst})"), String::new(), String::new()]);
    Ok(table)
}

fn fill_valkey(bench: &Bench, keys: u64) -> Result<(SocketAddr, Store)> {
    Peer::Valkey.install()?;
    let valkey = PeerCluster::start(Peer::Valkey, Size::TRIO, &bench.dir)?;
    let (leader, mut store) = (valkey.leader, Store::Peer(Peer::Valkey, valkey));
    eprintln!("loading {} keys into Valkey", count(keys as f64));
    store.saturate(Operation::Insert, Duration::MAX, 0..keys)?;
    Ok((leader, store))
}

/// Times a subcommand, after which the cluster must hold `keys`.
fn run(cluster: &mut Cluster, args: &[&str], keys: u64) -> Result<Run> {
    eprintln!("running {}", args[0]);
    let (log, start) = (cluster.dir().join("command.log"), Instant::now());
    let (mut command, mut peak_resident_bytes) = (cluster.nodes[0].spawn_cli(args, &log)?, 0);
    while command.exit_status()?.is_none() {
        // It may have ended since the last line.
        peak_resident_bytes = command.peak_resident_bytes().unwrap_or(peak_resident_bytes);
        thread::sleep(SAMPLE_INTERVAL);
    }
    let (elapsed, said) = (start.elapsed(), std::fs::read_to_string(log)?);
    let has_all = command.wait_for_exit()?.success() && said.contains(&format!(" {keys} key"));
    ensure!(has_all, "{said}{}", cluster.log_tails());
    let held: u64 = cluster.wait_until_healthy()?.groups.iter().filter_map(|group| group.keys).sum();
    ensure!(held == keys, "the cluster holds {held} keys after {}, not {keys}", args[0]);
    Ok(Run { elapsed, peak_resident_bytes })
}

/// The times, sorted, of pages that start all around the ring.
fn time_pages(http: SocketAddr) -> Result<Vec<Duration>> {
    let time_page = |page| {
        let (cursor, start) = (CURSORS / PAGES * page, Instant::now());
        let request = format!("GET /api/v1/keys?cursor={cursor} HTTP/1.0\r\nHost: localhost\r\n\r\n");
        let mut socket = TcpStream::connect(http)?;
        socket.write_all(request.as_bytes())?;
        let response = std::io::read_to_string(socket)?;
        ensure!(response.contains("\"key_base64\""), "a page has no keys: {response:.300}");
        Ok(start.elapsed())
    };
    let mut times = (0..PAGES).map(time_page).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times)
}
