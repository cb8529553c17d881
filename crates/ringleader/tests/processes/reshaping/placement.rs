//! Voters in several sites, and `rebalance`.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value as Json;

use super::*;
use crate::monitoring::metric;

fn start_at(sites: &[&str], groups: usize) -> Result<Cluster> {
    let mut cluster = three_nodes().nodes(sites.len()).groups(groups).build()?;
    cluster.nodes.iter_mut().zip(sites).for_each(|(node, site)| node.args.push(format!("--site={site}")));
    cluster.start_all()?;
    cluster.init()?;
    Ok(cluster)
}

fn spans_three_sites(status: &Status) -> bool {
    status.groups.iter().chain(&status.control).all(|group| {
        let voters = status.nodes.iter().filter(|node| group.voters.contains(&node.name));
        voters.map(|node| &node.site).collect::<BTreeSet<_>>().len() == 3
    })
}

#[test]
fn a_cluster_in_three_sites_outlives_the_removal_of_a_node_and_the_loss_of_a_site() -> Result<()> {
    let mut cluster = start_at(&["a", "a", "b", "b", "c", "c"], 2)?;
    assert!(spans_three_sites(&settled(&cluster.nodes[2])?));
    write_keys(&cluster.nodes[2], 1..=50)?;
    operate(&cluster.nodes[2], "node remove n5")?;
    assert!(spans_three_sites(&settled(&cluster.nodes[2])?));

    cluster.nodes[0].kill();
    cluster.nodes[1].kill();
    write_keys(&cluster.nodes[2], 51..=100)?;
    check_keys(&cluster.nodes[3], 1..=100)
}

#[test]
fn rebalance_mends_what_status_warns_of_even_if_the_command_stops_waiting() -> Result<()> {
    let mut cluster = start_at(&["a", "a", "b"], 2)?;
    write_keys(&cluster.nodes[0], 1..=50)?;
    let newcomer = cluster.add_node()?;
    newcomer.args.push("--site=c".into());
    newcomer.start()?;
    let (node, series) = (&cluster.nodes[2], "ringleader_group_poorly_spread{group=\"1\"}");
    let before = settled_so_that(node, |status| status.warnings.len() == 3)?;
    assert!(operate(node, "status")?.contains("The loss of site a would stop group 1"));
    assert_eq!(metric(node, series)?, Some(1.0));

    let plan: Json = serde_json::from_str(&operate(node, "rebalance --dry-run --json")?)?;
    assert_eq!(Vec::from_iter((0..3).map(|at| &plan["moves"][at]["to"][0])), ["n4"; 3], "{plan}");
    assert_eq!(status_of(node)?.groups[0].voters, before.groups[0].voters);

    // A refusal during an election would stop it before anything begins.
    retry("a rebalance to begin", || {
        let impatient = node.cli(&words("rebalance --timeout 0s"))?;
        ensure!(impatient.stdout.contains("n4") && impatient.stderr.contains("goes on"), "{impatient:?}");
        Ok(())
    })?;
    operate(node, "rebalance --yes")?;
    let after = status_of(node)?;
    assert!(spans_three_sites(&after) && after.warnings.is_empty(), "{after:?}");
    assert_eq!(metric(node, series)?, Some(0.0));
    assert!(operate(node, "rebalance")?.starts_with("Nothing to do"));
    check_keys(node, 1..=50)?;
    verify(&mut cluster)
}
