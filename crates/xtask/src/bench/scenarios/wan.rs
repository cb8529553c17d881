//! Observers far from the voters, and reads from their own copies.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testbed::{Client, Cluster, Site, Value, retry};

use super::figure::{Comparison, WARMUP};
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{KEY_BYTES, Load, Outcome, Shape, VALUE_BYTES, Work, random_keys};
use crate::bench::peers::Peer;
use crate::bench::stores::{Entry, Kind, Store};
use crate::bench::table::{Table, mebibytes, millis, ratio};

const US: &str = "us";
const QINGDAO: &str = "qingdao";
/// It follows the three voters. Where there are far sites, it is the one in Qingdao.
const FIRST_OBSERVER: usize = 3;
const US_OBSERVERS: [usize; 2] = [4, 5];
const LATENCY_SAMPLES: usize = 9;

const FAR_REQUESTS: [(&str, &str, &[&str]); 4] = [
    ("write", "READWRITE", &["SET", "key#", "value"]),
    ("linearizable read", "READWRITE", &["GET", "key#"]),
    ("`RL.SYNC`", "READONLY", &["RL.SYNC"]),
    ("local read", "READONLY", &["GET", "key#"]),
];

pub fn wan(bench: &Bench) -> Result<Table> {
    let (duration, memory) = (bench.options.duration_or(5), bench.options.memory);
    let title = "Three voters, an observer 70 ms away, and two in the US, 200 ms away";
    let mut table = Table::new(title, &["Measure", "1 group", "3 groups"]);
    let mut columns = Vec::new();
    for groups in [1, 3] {
        let voters = || bench.ringleader(memory).groups(groups);
        let alone = home_latency(bench, &mut voters().start()?, duration)?;
        let mut cluster = voters()
            .observers(1, Site::new(QINGDAO, Duration::from_millis(70)))
            .observers(US_OBSERVERS.len(), Site::new(US, Duration::from_millis(200)))
            .start()?;
        let mut figures = far_latencies(&mut cluster.nodes[US_OBSERVERS[0]].client()?)?;
        figures.push(("Write at home without observers, p50 / p99".into(), alone));
        figures.push((
            "Write at home with observers, p50 / p99".into(),
            home_latency(bench, &mut cluster, duration)?,
        ));
        figures.extend(stream(bench, &mut cluster, duration)?);
        columns.push(figures);
    }
    for ((measure, one), (_, three)) in columns.remove(0).into_iter().zip(columns.remove(0)) {
        table.row([measure, one, three]);
    }
    Ok(table)
}

fn far_latencies(client: &mut Client) -> Result<Vec<(String, String)>> {
    let mut figures = Vec::new();
    for (name, mode, command) in FAR_REQUESTS {
        client.run(&[mode])?;
        for depth in [1, 100] {
            let times = (0..LATENCY_SAMPLES).map(|_| time_pipeline(client, command, depth));
            let mut times = times.collect::<Result<Vec<_>>>()?;
            times.sort_unstable();
            figures.push((format!("In the US: {name} x {depth}, p50"), millis(times[LATENCY_SAMPLES / 2])));
        }
    }
    Ok(figures)
}

/// A `#` in `command` stands for its place in the pipeline.
fn time_pipeline(client: &mut Client, command: &[&str], depth: usize) -> Result<Duration> {
    let mut requests = Vec::new();
    for place in 0..depth {
        let words: Vec<_> = command.iter().map(|word| word.replace('#', &place.to_string())).collect();
        requests.extend_from_slice(&resp::encode_request(
            &words.iter().map(String::as_bytes).collect::<Vec<_>>(),
        ));
    }
    let start = Instant::now();
    client.send_raw(&requests)?;
    for _ in 0..depth {
        let reply = client.receive()?;
        ensure!(matches!(reply, Value::Simple(_) | Value::Bulk(_)), "{command:?} got {reply:?}");
    }
    Ok(start.elapsed())
}

fn write_at_home(bench: &Bench, cluster: &mut Cluster, shape: Shape, duration: Duration) -> Result<Outcome> {
    let leader = cluster.leader()?;
    Load::new(&[cluster.nodes[leader].ports.client()], Work::new(Operation::Update, shape), duration)
        .run(random_keys(bench.options.keys))
}

fn home_latency(bench: &Bench, cluster: &mut Cluster, duration: Duration) -> Result<String> {
    write_at_home(bench, cluster, Shape::SINGLE, WARMUP)?;
    let outcome = write_at_home(bench, cluster, Shape::SINGLE, duration)?;
    Ok(format!("{} / {}", millis(outcome.percentile(50.0)), millis(outcome.percentile(99.0))))
}

/// Writes at full speed, and stops the clock when both US observers have it all.
fn stream(bench: &Bench, cluster: &mut Cluster, duration: Duration) -> Result<[(String, String); 4]> {
    let catch_up = |cluster: &Cluster| {
        std::thread::scope(|scope| {
            let addrs = US_OBSERVERS.map(|index| cluster.nodes[index].ports.client());
            let syncs =
                addrs.map(|addr| scope.spawn(move || retry("an observer", || Client::connect(addr)?.sync())));
            syncs.into_iter().try_for_each(|sync| sync.join().expect("a sync does not panic"))
        })
    };
    let crossed = |cluster: &Cluster| [US, QINGDAO].map(|site| cluster.wan().bytes_into(site));
    catch_up(cluster)?;
    let (before, start) = (crossed(cluster), Instant::now());
    let outcome = write_at_home(bench, cluster, Shape::PIPELINED, duration)?;
    catch_up(cluster)?;
    let (seconds, written) =
        (start.elapsed().as_secs_f64(), outcome.operations as f64 * (KEY_BYTES + VALUE_BYTES) as f64);
    retry("an observer", || cluster.nodes[FIRST_OBSERVER].client()?.sync())?;
    let [us, qingdao] = [0, 1].map(|site| (crossed(cluster)[site] - before[site]) as f64);
    let rate = |bytes_per_second: f64| format!("{}/s", mebibytes(bytes_per_second as u64));
    Ok([
        ("Keys and values written at home".into(), rate(written / outcome.elapsed.as_secs_f64())),
        ("Keys and values applied in the US".into(), rate(written / seconds)),
        ("Bytes to two US observers per byte written".into(), ratio(Some(us), written)),
        ("Bytes to two US observers per byte to the one in Qingdao".into(), ratio(Some(us), qingdao)),
    ])
}

pub fn local_get(bench: &Bench) -> Result<Table> {
    let (keys, mut comparison) = (bench.options.keys, Comparison::default());
    let cluster = bench.ringleader(bench.options.memory).observers(1, Site::home()).args(&["--reads=local"]);
    let mut stores = [cluster.start()?.into(), bench.start(Kind::Peer(Peer::Valkey))?];
    stores.iter_mut().try_for_each(|store| bench.preload(store))?;
    let observer = &stores[0].ringleader()?.nodes[FIRST_OBSERVER];
    retry("the observer", || observer.client()?.sync())?;
    let addr = observer.ports.client();
    if let Store::Ringleader(_, entry) = &mut stores[0] {
        *entry = Some(Entry { addr, tls: None });
    }
    for &shape in bench.options.shapes_or(&Shape::ALL) {
        let figures = bench.figures(&mut stores, Work::new(Operation::Get, shape), |_| random_keys(keys))?;
        comparison.add("Local GET", figures);
    }
    Ok(comparison.table(format!("GET from an observer's own copy: {VALUE_BYTES}-byte values")))
}
