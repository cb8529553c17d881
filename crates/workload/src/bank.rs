//! Transfers between accounts all over the ring. Every read of all accounts must give the same sum.

use resp::Value;

use super::EDGE_TAG;
use super::client::{Client, Fate, multi};
use super::counters::number;

const ACCOUNTS: usize = 6;

/// It does not declare the second account.
const TRANSFER: &str = "redis.call('DECRBY',KEYS[1],ARGV[2]);return(redis.call('INCRBY',ARGV[1],ARGV[2]))";
const AUDIT: &str = "return(redis.call('MGET',unpack(ARGV)))";

fn account(index: usize) -> String {
    format!("{}account{index}", if index == 0 { &EDGE_TAG } else { "" })
}

fn all_accounts() -> String {
    (0..ACCOUNTS).map(account).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_balanced(balances: &Value) {
    let all = balances.as_elements().filter(|all| all.len() == ACCOUNTS);
    assert_eq!(all.map(|all| all.iter().map(number).sum()), Some(0), "money was made or lost: {balances:?}");
}

pub(super) async fn keep_banking(mut client: Client) {
    while client.rest(60).await {
        let from = client.rng.usize(..ACCOUNTS);
        let [from, to] = [from, (from + client.rng.usize(1..ACCOUNTS)) % ACCOUNTS].map(account);
        let amount = client.rng.i64(1..100);
        let transfer = match client.rng.u8(..5) {
            0 => multi([format!("DECRBY {from} {amount}"), format!("INCRBY {to} {amount}")]),
            1 => vec![format!("EVAL {TRANSFER} 1 {from} {to} {amount}")],
            2 => {
                transfer_if_unchanged(&mut client, &from, &to, amount).await;
                continue;
            }
            _ => {
                audit(&mut client).await;
                continue;
            }
        };
        if let Some(Fate::Answered(_, reply)) = client.pipeline(&transfer).await.pop() {
            assert!(matches!(reply, Value::Integer(_) | Value::Array(_)), "{transfer:?} got {reply:?}");
        }
    }
}

/// It writes whole balances, so a change that `WATCH` missed would be lost.
async fn transfer_if_unchanged(client: &mut Client, from: &str, to: &str, amount: i64) {
    let fates = client.pipeline(&[format!("WATCH {from} {to}"), format!("MGET {from} {to}")]).await;
    if let [Fate::Answered(..), Fate::Answered(_, Value::Array(old))] = &fates[..] {
        let (left, received) = (number(&old[0]) - amount, number(&old[1]) + amount);
        client.go_on(&multi([format!("SET {from} {left}"), format!("SET {to} {received}")])).await;
    }
    client.hang_up();
}

async fn audit(client: &mut Client) {
    let is_local = client.rng.bool();
    let mut commands = vec![if is_local { "READONLY" } else { "READWRITE" }.to_owned()];
    commands.extend(match client.rng.u8(..3) {
        0 => vec![format!("MGET {}", all_accounts())],
        1 => vec![format!("EVAL_RO {AUDIT} 0 {}", all_accounts())],
        _ => multi((0..ACCOUNTS).map(|index| format!("GET {}", account(index)))),
    });
    if let Some(Fate::Answered(_, balances)) = client.pipeline(&commands).await.pop() {
        assert_balanced(&balances);
    }
    if is_local {
        client.hang_up();
    }
}

/// Returns how many accounts exist.
pub(super) async fn check(client: &mut Client) -> usize {
    let balances = client.insist(&format!("MGET {}", all_accounts())).await;
    assert_balanced(&balances);
    balances.as_elements().into_iter().flatten().filter(|balance| **balance != Value::Null).count()
}
