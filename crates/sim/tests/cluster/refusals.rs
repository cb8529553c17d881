//! Changes that are refused say why, and change nothing.

use protocol::{Refusal, Request};
use ringleader_sim::Crash;

use crate::*;

async fn refused(sim: &Sim, change: Change, cause: &str) -> Refusal {
    let before = sim.status(0).await.unwrap().version;
    let refusal = sim.change(0, change).await.unwrap_err();
    assert!(refusal.to_string().contains(cause), "{refusal}");
    sim.sleep_ms(100).await;
    assert_eq!(sim.status(0).await.unwrap().version, before);
    refusal
}

fn voters(machines: &[MachineId]) -> Change {
    Change::SetVoters { group: 1, nodes: names(machines) }
}

#[test]
fn a_second_init() {
    check(TRIO, async |sim| {
        let refusal = sim.request(1, Request::Init { groups: 2, replicas: 1 }).await.unwrap_err();
        assert_eq!(refusal, Refusal::Invalid("the cluster is already initialised".into()));
    });
}

#[test]
fn removing_the_last_group() {
    check(TRIO, async |sim| drop(refused(sim, Change::RemoveGroup { group: 1 }, "the last one").await));
}

#[test]
fn an_even_empty_or_unfit_set_of_voters() {
    check(TRIO, async |sim| {
        refused(sim, voters(&[0, 1]), "an odd number").await;
        refused(sim, voters(&[]), "an odd number").await;
        refused(sim, voters(&[0, 1, 1]), "named twice").await;
        refused(sim, voters(&[0, 1, ROUTER]), "can't vote").await;
        refused(sim, Change::AddGroup { nodes: Some(names(&[0, 1])), points: None }, "an odd number").await;
    });
}

#[test]
fn a_point_that_is_taken_absent_or_the_last() {
    check(TRIO, async |sim| {
        let mut ring = sim.until_settled().await.ring;
        let point = ring.pop().unwrap().point;
        refused(sim, Change::AddPoint { point, group: 1 }, "is taken").await;
        refused(sim, Change::RemovePoint { point: 1 }, "no virtual node").await;
        for node in ring {
            carry_out(sim, Change::RemovePoint { point: node.point }).await;
        }
        refused(sim, Change::RemovePoint { point }, "the last one").await;
    });
}

#[test]
fn an_unknown_node_or_group() {
    check(TRIO, async |sim| {
        refused(sim, voters(&[0, 1, 9]), "no node named").await;
        refused(sim, Change::RemoveNode { node: name_of(9) }, "no node named").await;
        refused(sim, Change::SetLeader { group: 1, node: name_of(ROUTER) }, "no voter").await;
        for group in [0, 9] {
            refused(sim, Change::RemoveGroup { group }, "no group").await;
            refused(sim, Change::AddPoint { point: 1, group }, "no group").await;
        }
    });
}

#[test]
fn a_change_that_would_lose_the_quorum() {
    check(TRIO, async |sim| {
        refused(sim, Change::RemoveNode { node: name_of(2) }, "no other node can take").await;
        sim.world().crash(2, Crash::Kill);
        sim.until_settled().await;
        refused(sim, voters(&[2]), "no quorum").await;
        refused(sim, Change::SetLeader { group: 1, node: name_of(2) }, "is down").await;
    });
}

#[test]
fn a_second_change_of_the_ring_waits_for_the_first() {
    check(Shape { voters: 4, ..TRIO }, async |sim| {
        sim.world().set_log_stalled(3, true);
        sim.change(0, Change::AddGroup { nodes: Some(names(&[3])), points: None }).await.unwrap();
        sim.sleep_ms(500).await;
        let second = Change::AddPoint { point: 1, group: 1 };
        assert!(matches!(refused(sim, second.clone(), "still moving").await, Refusal::NotYet(_)));
        sim.world().set_log_stalled(3, false);
        sim.until_settled().await;
        carry_out(sim, second).await;
    });
}
