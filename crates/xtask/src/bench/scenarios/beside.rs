//! What one client's long work, or its walks over all groups, cost the requests of others.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use testbed::Client;

use super::across::name_keys;
use super::figure::Figure;
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Shape, Work, random_keys};
use crate::bench::stores::Store;
use crate::bench::table::{Table, count, millis, ratio};

/// Between two requests of the one client.
const PAUSE: Duration = Duration::from_millis(10);

/// Commands, or with no words `ringleader backup`.
const DISTURBANCES: [(&str, &[&str]); 6] = [
    ("Nothing", &["PING"]),
    ("A long script", &["EVAL", "redis.call('INCR',KEYS[1]) for i=1,3e7 do end", "1", "@1"]),
    ("DBSIZE", &["DBSIZE"]),
    ("INFO", &["INFO"]),
    ("SCAN", &["SCAN", "0", "COUNT", "100"]),
    ("Backups", &[]),
];

pub fn beside(bench: &Bench) -> Result<Table> {
    let columns = ["Load", "Beside", "ops/s", "p99", "Longest wait", "p99 against nothing"];
    let mut table = Table::new("Three groups at 64 x 1, beside one more client", &columns);
    let mut stores = [Store::from(bench.ringleader(bench.options.memory).groups(3).start()?)];
    bench.preload(&mut stores[0])?;
    let loads = [
        ("GET", Operation::Get),
        ("MGET of 3", Operation::reads("MGET $next $next $next")),
        ("Pipeline of 3 SETs", Operation::writes("SET $next $value ; SET $next $value ; SET $next $value")),
    ];
    let p99 = |figure: &Figure| figure.outcome.percentile(99.0).as_secs_f64();
    for (load, operation) in loads.into_iter().filter(|(load, _)| bench.options.chooses(load)) {
        let figures = bench.medians(
            &mut stores,
            &DISTURBANCES.map(|(_, words)| (0, words)),
            p99,
            |_, store, words| {
                let disturb = if words.is_empty() { backups(bench, store)? } else { commands(store, words)? };
                let keys = || random_keys(bench.options.keys - 3);
                while_repeating(disturb, || {
                    bench.warm_round(store, Work::new(operation, Shape::CONCURRENT), keys)
                })
            },
        )?;
        for ((name, _), figure) in DISTURBANCES.iter().zip(&figures) {
            let [tail, longest] = [99.0, 100.0].map(|percent| millis(figure.outcome.percentile(percent)));
            let against_nothing = ratio(Some(p99(figure)), p99(&figures[0]));
            table.row([load.into(), name.to_string(), count(figure.rate()), tail, longest, against_nothing]);
        }
    }
    Ok(table)
}

type Disturb = Box<dyn FnMut() -> Result<()> + Send>;

fn commands(store: &mut Store, words: &[&str]) -> Result<Disturb> {
    let mut client = Client::connect(store.leaders()?[0])?;
    let words: Vec<_> = words.iter().map(|word| name_keys(word)).collect();
    Ok(Box::new(move || {
        let reply = client.call(&words)?;
        anyhow::ensure!(!matches!(reply, testbed::Value::Error(_)), "{words:?} got {reply:?}");
        Ok(())
    }))
}

fn backups(bench: &Bench, store: &mut Store) -> Result<Disturb> {
    let (file, mut backup) = (store.dir()?.join("backup.rlb"), testbed::command(&bench.binary));
    let api = format!("http://{}", store.ringleader()?.nodes[0].ports.http());
    backup.arg("backup").arg(&file).args(["--api", &api]);
    Ok(Box::new(move || {
        testbed::run(&mut backup)?.success()?;
        Ok(std::fs::remove_file(&file)?)
    }))
}

fn while_repeating<T>(mut disturb: Disturb, measure: impl FnOnce() -> Result<T>) -> Result<T> {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let repeater = scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                disturb()?;
                thread::sleep(PAUSE);
            }
            anyhow::Ok(())
        });
        let measured = measure();
        is_done.store(true, Ordering::Relaxed);
        repeater.join().expect("it does not panic").and(measured)
    })
}
