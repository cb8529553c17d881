//! `CLUSTER SLOTS` leaves a client with nodes that it can turn to.

use std::collections::BTreeSet;

use ringleader_sim::Crash;

use crate::*;

/// The distinct lists of machines that the ranges name, each with its master first and the others in order.
async fn named(sim: &Sim, machine: MachineId) -> Vec<Vec<MachineId>> {
    let machine_of = |node: &Value| {
        let id = words(&node.as_elements().unwrap()[2]);
        sim.machines().into_iter().find(|&machine| id.starts_with(&sim.world().node_id(machine).to_string()))
    };
    let reply = sim.call(machine, "CLUSTER SLOTS").await;
    let lists = reply.as_elements().expect("ranges").iter().map(|range| {
        let mut machines: Vec<_> = range.as_elements().unwrap()[2..].iter().filter_map(machine_of).collect();
        machines[1..].sort();
        machines
    });
    lists.collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn each_range_names_its_leader_and_then_the_voters_that_are_up() {
    check(THREE_GROUPS, async |sim| {
        for group in 1..=3 {
            set_leader(sim, group, group as MachineId - 1).await;
        }
        sim.until_settled().await;
        assert_eq!(named(sim, ROUTER).await, [[0, 1, 2], [1, 0, 2], [2, 0, 1]]);
        sim.world().crash(0, Crash::Kill);
        sim.sleep_ms(2_000).await;
        assert_eq!(named(sim, ROUTER).await, [[1, 2], [2, 1]]);
    });
}

#[test]
fn a_node_that_is_cut_off_still_names_the_others() {
    check(TRIO, async |sim| {
        sim.world().partition(&[1]);
        sim.sleep_ms(3_000).await;
        assert_eq!(named(sim, 1).await, [[1, 0, 2]]);
    });
}

#[test]
fn spare_voters_are_named_because_replicas_may_move_there() {
    check(Shape { replicas: 1, ..TRIO }, async |sim| {
        carry_out(sim, Change::SetVoters { group: 1, nodes: names(&[2]) }).await;
        sim.until_settled().await;
        assert_eq!(named(sim, ROUTER).await, [[2, 0, 1]]);
    });
}

#[test]
fn a_node_in_no_cluster_gives_no_map() {
    simulate(0, Tuning::default(), async |sim| {
        sim.start_machines(TRIO).await;
        for request in ["CLUSTER SLOTS", "CLUSTER SHARDS", "CLUSTER NODES"] {
            assert_error(sim.call(0, request).await, "CLUSTERDOWN");
        }
        assert!(words(&sim.call(0, "CLUSTER INFO").await).starts_with("cluster_state:fail"));
    });
}
