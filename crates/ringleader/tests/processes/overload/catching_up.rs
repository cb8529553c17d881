//! A follower whose backlog is several times the memory of any node.

use testbed::retry;

use super::*;

const MISSED_BYTES: usize = 200_000_000;
const VALUE_BYTES: usize = 64 << 10;
const PIPELINE: usize = 16;

#[test]
fn a_follower_that_missed_200_mb_costs_no_node_much_memory() -> Result<()> {
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let mut cluster = three_nodes().args(&["--memory", "64MiB", "--election-timeout", "2s"]).start()?;
    let leader = cluster.leader()?;
    let follower = (leader + 1) % 3;
    cluster.nodes[follower].kill();
    let (mut client, value) = (cluster.nodes[leader].client()?, random_bytes(1, VALUE_BYTES));
    for round in 0..MISSED_BYTES / VALUE_BYTES / PIPELINE {
        for key in round * PIPELINE..(round + 1) * PIPELINE {
            client.send(&[b"SET", (key % 512).to_string().as_bytes(), &value])?;
        }
        for _ in 0..PIPELINE {
            assert_eq!(client.receive()?, ok());
        }
    }
    let term = |cluster: &mut Cluster| cluster.status().map(|status| status.groups[0].term);
    let term_before = term(&mut cluster)?;
    cluster.nodes[follower].start()?;
    retry("the follower's copy", || cluster.nodes[follower].client()?.sync())?;
    assert!(!cluster.nodes[follower].log().contains("installed a snapshot"), "it did not use the log");
    assert_eq!(term(&mut cluster)?, term_before);
    for (index, role) in [(leader, "the leader"), (follower, "the follower")] {
        let peak_mib = cluster.nodes[index].process()?.peak_resident_bytes()? as usize / MIB;
        println!("{role} peaked at {peak_mib} MiB");
        assert!(peak_mib < 128, "{role} peaked at {peak_mib} MiB");
    }
    verify(&mut cluster)
}
