//! Filling a database and flushing it, over and over. A move must neither lose its keys nor revive them.

use resp::Value;

use super::client::{Client, Fate};
use super::{kept, leases, ledger};

const KEYS: usize = 8;

pub(super) async fn keep_flushing(mut client: Client) {
    let mut databases: Vec<_> = (1..16)
        .filter(|database| ![kept::DATABASE, leases::DATABASE, ledger::DATABASE].contains(database))
        .collect();
    client.rng.shuffle(&mut databases);
    // A write of unknown fate may land at any time, so its database is given up.
    for database in databases {
        client.database = database;
        while fill_and_flush(&mut client).await.is_some() {}
    }
}

async fn fill_and_flush(client: &mut Client) -> Option<()> {
    let keys: Vec<_> = (0..KEYS).map(|_| format!("doomed{}", client.stamp())).collect();
    for key in &keys {
        write(client, &format!("SET {key} x")).await?;
    }
    expect_keys(client, &keys, true).await;
    write(client, "FLUSHDB").await?;
    expect_keys(client, &keys, false).await;
    Some(())
}

async fn write(client: &mut Client, command: &str) -> Option<()> {
    while client.rest(20).await {
        match client.call(command).await {
            Fate::Answered(_, reply) => {
                assert_eq!(reply, Value::Simple("OK".into()), "{command}");
                return Some(());
            }
            Fate::Unknown => break,
            Fate::NeverRan => {}
        }
    }
    None
}

async fn expect_keys(client: &mut Client, keys: &[String], present: bool) {
    client.rest(100).await;
    let (database, count) = (client.database, if present { keys.len() as i64 } else { 0 });
    assert_eq!(client.insist("DBSIZE").await, Value::Integer(count), "DBSIZE of database {database}");
    for key in keys {
        let exists = client.insist(&format!("EXISTS {key}")).await;
        assert_eq!(exists, Value::Integer(present.into()), "{key} in database {database}");
    }
}
