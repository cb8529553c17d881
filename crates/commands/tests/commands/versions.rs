//! What waits for a cluster version.

use ids::ProtocolVersion;
use ringleader_commands::packed;

use crate::support::{Node, show};

fn node_at(cluster_version: ProtocolVersion) -> Node {
    let mut node = Node::new();
    (node.view.cluster_version, node.connection.cluster_version) = (cluster_version, cluster_version);
    node
}

#[test]
fn rows_are_loaded_only_at_a_cluster_version_that_has_their_format() {
    let (mut source, mut rows) = (node_at(ProtocolVersion::TEST), Vec::new());
    source.run("SET key value");
    source.view.rows.iter().for_each(|(key, value)| packed::push(key, value, &mut rows));

    let mut behind = node_at(ProtocolVersion::BASE);
    let refusal = show(&behind.call(&[b"RL.LOAD", &rows]));
    assert!(refusal.contains("ERR the rows need cluster version 1000; nothing was written"), "{refusal}");
    assert!(behind.view.rows.is_empty());

    let mut level = node_at(ProtocolVersion::TEST);
    assert_eq!(show(&level.call(&[b"RL.LOAD", &rows])), "OK");
    assert_eq!(level.view.rows, source.view.rows);
}

#[test]
fn a_leader_that_has_yet_to_hear_of_the_rise_reads_the_new_rows() {
    let mut node = node_at(ProtocolVersion::TEST);
    node.run("SET key value");
    node.view.cluster_version = ProtocolVersion::BASE;
    assert_eq!(node.run("GET key").as_bytes(), Some(b"value".as_slice()));
    assert_eq!(node.run("RL.ROWVERSION key").as_integer(), Some(1000));
    node.run("APPEND key s");
    assert_eq!(node.run("RL.ROWVERSION key").as_integer(), Some(2));
}
