//! Transfers over three groups, while leaders are killed and arcs move.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use anyhow::{Context, Result, ensure};
use testbed::{Client, Cluster, Value, wait_until};

use super::*;

const ACCOUNTS: usize = 12;
const TELLERS: u64 = 3;
/// The node that is never killed, so no client may see an error.
const ROUTER: usize = 3;

/// It does not declare the second account, or the count of transfers.
const TRANSFER: &str = "redis.call('HINCRBY', KEYS[1], 'balance', -ARGV[2])
    redis.call('HINCRBY', ARGV[1], 'balance', ARGV[2])
    return {redis.call('INCR', 'transfers')}";

#[derive(Default)]
struct Bank {
    transfers: AtomicU64,
    is_closed: AtomicBool,
}

#[test]
fn every_audit_sums_to_zero_and_each_transfer_runs_once() -> Result<()> {
    let mut cluster = three_nodes().groups(3).start()?;
    join(&mut cluster, "router")?;
    let (bank, mut clients) = (&Bank::default(), Vec::new());
    for _ in 0..TELLERS {
        clients.push(cluster.nodes[ROUTER].client()?);
    }
    thread::scope(|scope| {
        let tellers: Vec<_> =
            (0..).zip(clients).map(|(seed, client)| scope.spawn(move || bank.work(client, seed))).collect();
        let disturbed = disturb(&mut cluster, bank);
        bank.is_closed.store(true, SeqCst);
        tellers
            .into_iter()
            .try_for_each(|teller| teller.join().expect("a teller does not panic"))
            .and(disturbed)
    })
    .with_context(|| cluster.log_tails())?;
    let mut client = cluster.nodes[ROUTER].client()?;
    audit(&mut client)?;
    assert_eq!(client.get("transfers")?, Some(bank.transfers.load(SeqCst).to_string()));
    verify(&mut cluster)
}

fn disturb(cluster: &mut Cluster, bank: &Bank) -> Result<()> {
    let log = cluster.dir().join("cli.log");
    for (round, line) in ["group add", "group remove 1 --yes", "group add"].into_iter().enumerate() {
        let victim = cluster.leaders()?[round];
        bank.await_transfers()?;
        let mut change = cluster.nodes[ROUTER].spawn_cli(&words(line), &log)?;
        retry("the change to be accepted", || {
            let has_ended = change.exit_status()?.is_some();
            ensure!(has_ended || !status_of(&cluster.nodes[ROUTER])?.work.is_empty(), "there is no work");
            Ok(())
        })?;
        cluster.nodes[victim].kill();
        bank.await_transfers()?;
        cluster.nodes[victim].start()?;
        ensure!(change.wait_for_exit()?.success(), "{line}: {}", std::fs::read_to_string(&log)?);
        settled_so_that(&cluster.nodes[ROUTER], |status| status.nodes.iter().all(|node| node.up))?;
    }
    Ok(())
}

impl Bank {
    fn await_transfers(&self) -> Result<()> {
        let wanted = self.transfers.load(SeqCst) + 50;
        wait_until("more transfers", || Ok(self.transfers.load(SeqCst) >= wanted))
    }

    fn work(&self, mut client: Client, seed: u64) -> Result<()> {
        let mut rng = fastrand::Rng::with_seed(seed);
        while !self.is_closed.load(SeqCst) {
            let [from, to] = [(); 2].map(|()| format!("account{}", rng.usize(..ACCOUNTS)));
            let amount = rng.u32(1..100).to_string();
            let reply = if rng.bool() {
                client.call(&["EVAL", TRANSFER, "1", &from, &to, &amount])?
            } else {
                let (debit, credit) =
                    (format!("HINCRBY {from} balance -{amount}"), format!("HINCRBY {to} balance {amount}"));
                multi(&mut client, &[debit, credit, "INCR transfers".into()])?
            };
            ensure!(matches!(reply, Value::Array(_)), "a transfer got {reply:?}");
            self.transfers.fetch_add(1, SeqCst);
            audit(&mut client)?;
        }
        Ok(())
    }
}

fn multi(client: &mut Client, lines: &[String]) -> Result<Value> {
    client.send_raw(format!("MULTI\r\n{}\r\nEXEC\r\n", lines.join("\r\n")).as_bytes())?;
    (0..=lines.len()).try_for_each(|_| client.receive().map(drop))?;
    client.receive()
}

fn audit(client: &mut Client) -> Result<()> {
    let reads: Vec<_> = (0..ACCOUNTS).map(|account| format!("HGET account{account} balance")).collect();
    let reply = multi(client, &reads)?;
    let balances =
        reply.as_elements().filter(|all| all.len() == ACCOUNTS).with_context(|| format!("{reply:?}"))?;
    let sum: i64 = balances.iter().filter_map(|balance| resp::parse_integer(balance.as_bytes()?)).sum();
    ensure!(sum == 0, "money was made or lost: {balances:?}");
    Ok(())
}
