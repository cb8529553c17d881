//! `ringleader-client` against real clusters.

use std::time::Duration;

use anyhow::Result;
use ringleader_client::redis::{self, AsyncCommands, ErrorKind};
use ringleader_client::{Client, Options};
use testbed::{Cluster, PATIENCE, Ports, retry};

use crate::observers::{FAR, with_far_observers};
use crate::support::*;

const OBSERVER: usize = 3;

fn options(cluster: &Cluster) -> Options {
    let options = Options::new([cluster.nodes[0].ports.client()], FAR);
    Options { return_interval: Duration::from_millis(10), ..options }
}

fn is_on_observer(client: &Client, cluster: &Cluster) -> bool {
    client.node() == Some(&cluster.nodes[OBSERVER].ports.client().to_string())
}

#[tokio::test]
async fn it_falls_back_and_returns_without_showing_older_data() -> Result<()> {
    let mut cluster = with_far_observers(1).start()?;
    let mut client = Client::connect(options(&cluster)).await?;
    let () = client.set("key", "old").await?;
    assert_eq!(client.get::<_, String>("key").await?, "old");
    assert!(is_on_observer(&client, &cluster));

    cluster.nodes[OBSERVER].kill();
    assert_eq!(client.get::<_, String>("key").await?, "old");
    let () = client.set("key", "new").await?;
    cluster.wan().set_cut(FAR, true);
    cluster.nodes[OBSERVER].start()?;
    for _ in 0..50 {
        assert_eq!(client.get::<_, String>("key").await?, "new");
        assert!(!is_on_observer(&client, &cluster), "the observer is behind the token");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }

    cluster.wan().set_cut(FAR, false);
    tokio::time::timeout(PATIENCE, async {
        while !is_on_observer(&client, &cluster) {
            assert_eq!(client.get::<_, String>("key").await?, "new");
        }
        Ok(())
    })
    .await?
}

#[tokio::test]
async fn it_returns_to_a_node_of_its_site_that_is_back_at_another_address() -> Result<()> {
    let mut cluster = with_far_observers(1).start()?;
    let mut client = Client::connect(options(&cluster)).await?;
    cluster.nodes[OBSERVER].kill();
    assert_eq!(client.get::<_, Option<String>>("key").await?, None);
    let _old_ports = std::mem::replace(&mut cluster.nodes[OBSERVER].ports, Ports::reserve()?);
    cluster.nodes[OBSERVER].start()?;
    tokio::time::timeout(PATIENCE, async {
        while !is_on_observer(&client, &cluster) {
            client.get::<_, Option<String>>("key").await?;
        }
        Ok(())
    })
    .await?
}

#[tokio::test]
async fn it_does_not_write_to_another_cluster_that_has_taken_its_address() -> Result<()> {
    let (mut ours, mut theirs) = (one_node().start()?, one_node().start()?);
    let mut client = Client::connect(options(&ours)).await?;
    ours.kill_all();
    theirs.kill_all();
    std::mem::swap(&mut ours.nodes[0].ports, &mut theirs.nodes[0].ports);
    theirs.nodes[0].join = theirs.nodes[0].ports.peer().to_string();
    theirs.start_all()?;
    // The first one may find the old connection broken.
    for _ in 0..2 {
        assert!(client.set::<_, _, ()>("key", "ours").await.is_err());
    }
    assert_eq!(retry("a read", || theirs.nodes[0].client()?.get("key"))?, None);
    Ok(())
}

#[tokio::test]
async fn a_write_of_unknown_outcome_is_not_sent_again() -> Result<()> {
    let mut cluster = with_far_observers(1).start()?;
    let options = Options { response_timeout: Duration::from_secs(2), ..options(&cluster) };
    let mut client = Client::connect(options).await?;
    cluster.nodes[OBSERVER].pause()?;
    assert_eq!(client.incr::<_, _, i64>("count", 1).await.unwrap_err().code(), Some("UNKNOWN"));
    assert_eq!(retry("a read", || cluster.nodes[0].client()?.get("count"))?, None);
    assert_eq!(client.incr::<_, _, i64>("count", 1).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_transaction_does_not_outlive_its_watches() -> Result<()> {
    let mut cluster = with_far_observers(1).groups(2).start()?;
    let mut client = Client::connect(options(&cluster)).await?;
    let mut transaction = redis::pipe();
    transaction.atomic().incr("a", 1).incr("b", 2);
    assert_eq!(transaction.query_async::<(i64, i64)>(&mut client).await?, (1, 2));
    redis::cmd("WATCH").arg("a").exec_async(&mut client).await?;
    cluster.nodes[OBSERVER].kill();
    assert!(transaction.exec_async(&mut client).await.is_err());
    assert_eq!(redis::pipe().get("a").get("b").query_async::<(i64, i64)>(&mut client).await?, (1, 2));
    Ok(())
}

#[tokio::test]
async fn bad_input_is_an_error_and_tokens_pass_between_clients() -> Result<()> {
    let cluster = one_node().env("RINGLEADER_PASSWORD", PASSWORD).start()?;
    assert!(Client::connect(options(&cluster)).await.is_err());
    let options = Options { password: Some(PASSWORD.into()), db: 2, ..options(&cluster) };
    assert!(Client::connect(Options { seeds: Vec::new(), ..options.clone() }).await.is_err());
    let (mut writer, mut reader) = (Client::connect(options.clone()).await?, Client::connect(options).await?);
    let () = writer.set("key", "text").await?;
    assert_eq!(writer.incr::<_, _, i64>("key", 1).await.unwrap_err().code(), Some("ERR"));
    assert!(redis::pipe().atomic().cmd("GET").exec_async(&mut writer).await.is_err());
    assert_eq!(
        redis::cmd("SELECT").arg(1).exec_async(&mut writer).await.unwrap_err().kind(),
        ErrorKind::Client
    );
    assert!(reader.after("nonsense").await.is_err());
    reader.after(writer.token().unwrap()).await?;
    assert_eq!(reader.get::<_, String>("key").await?, "text");
    Ok(())
}
