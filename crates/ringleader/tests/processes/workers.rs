//! Nodes with several event loops.

use std::thread;

use anyhow::{Result, ensure};
use testbed::{Value, retry};

use crate::support::{check_keys, three_nodes, verify, write_keys};

#[test]
fn nodes_with_different_and_changing_numbers_of_workers_lose_and_repeat_nothing() -> Result<()> {
    const CLIENTS: i64 = 12;
    const ADDITIONS: i64 = 100;
    let mut cluster = three_nodes().groups(4).start()?;
    write_keys(&cluster.nodes[0], 1..=100)?;
    for (round, counts) in (1..).zip([[4, 1, 2], [3, 4, 1]]) {
        cluster.kill_all();
        for (node, count) in cluster.nodes.iter_mut().zip(counts) {
            node.args = vec![format!("--workers={count}")];
        }
        cluster.start_all()?;
        cluster.wait_until_healthy()?;
        let clients = cluster.nodes.iter().cycle().take(CLIENTS as usize).map(|node| node.client());
        let add = |mut client: testbed::Client| {
            thread::spawn(move || {
                (0..ADDITIONS).try_for_each(|_| {
                    let reply = client.call(&[
                        "EVAL",
                        "redis.call('INCR', KEYS[1]) return redis.call('INCR', KEYS[2])",
                        "2",
                        "a",
                        "b",
                    ])?;
                    client.run(&["READONLY"])?;
                    let (Value::Integer(written), Some(read)) = (&reply, client.get("a")?) else {
                        anyhow::bail!("{reply:?}")
                    };
                    ensure!(read.parse::<i64>()? >= *written, "a local read missed the client's own write");
                    Ok(())
                })
            })
        };
        let adders = clients.map(|client| client.map(add)).collect::<Result<Vec<_>>>()?;
        adders.into_iter().try_for_each(|adder| adder.join().unwrap())?;
        for node in &cluster.nodes {
            check_keys(node, 1..=100)?;
            assert_eq!(node.client()?.get("b")?, Some((round * CLIENTS * ADDITIONS).to_string()));
        }
        retry("status to show each worker", || {
            let status = cluster.cli(&["status"])?.success()?;
            let rows = status.lines().filter(|line| line.starts_with('n'));
            ensure!(rows.map(|row| row.matches('%').count()).eq(counts), "{status}");
            Ok(())
        })?;
    }
    verify(&mut cluster)
}
