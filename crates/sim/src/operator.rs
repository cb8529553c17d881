//! An operator who founds the cluster and then keeps changing it.

use std::collections::BTreeSet;

use fastrand::Rng;
use futures::future::{join, join_all};
use protocol::{Answer, Change, NodeStatus, RebalancePlan, Refusal, Request, Role, Status};

use crate::shape::{MAX_GROUPS, MAX_MACHINES, SITES, pick};
use crate::{Crash, MachineId, Shape, Sim, Weather};

impl Sim {
    pub async fn rebalance_plan(&self, machine: MachineId) -> Result<RebalancePlan, String> {
        match self.request(machine, Request::PlanRebalance).await {
            Ok(Answer::Planned(plan)) => Ok(plan),
            other => Err(format!("n{machine} answers {other:?}")),
        }
    }
}

/// Runs `init` through several nodes at once, perhaps with a crash in the middle, and again until it is done.
pub(crate) async fn found_clumsily(sim: &Sim, shape: Shape) {
    let mut rng = sim.rng();
    sim.start_machines(shape).await;
    let inits = (0..rng.usize(1..=3)).map(|_| sim.init(sim.any_machine(), shape));
    join(join_all(inits), maybe_interrupt(sim)).await;
    sim.until_linked().await;
    sim.eventually(async || match sim.init(sim.any_machine(), shape).await {
        Ok(_) => Ok(()),
        Err(Refusal::Invalid(text)) if text.contains("already initialised") => Ok(()),
        Err(refusal) => Err(format!("init: {refusal}")),
    })
    .await;
    sim.until_settled().await;
}

/// Returns how many changes were accepted.
pub(crate) async fn change_until(sim: Sim, shape: Shape, weather: Weather, end_ms: u64) -> u32 {
    let (mut rng, mut accepted) = (sim.rng(), 0);
    let longest_pause_ms = pick(&mut rng, [200, 1_000, 4_000]).min((end_ms - sim.now_ms()) / 2);
    while sim.now_ms() < end_ms {
        sim.sleep_between_ms(0..=longest_pause_ms).await;
        let machine = sim.any_machine();
        let Ok(status) = sim.status(machine).await else { continue };
        if rng.u8(..8) == 0 {
            drop(sim.spawn(verify(sim.clone(), machine)));
        }
        match random_change(&status, shape, &mut rng) {
            Some(change) if weather == Weather::Stormy => {
                accepted +=
                    u32::from(join(sim.change(machine, change), maybe_interrupt(&sim)).await.0.is_ok());
            }
            Some(change) => accepted += u32::from(sim.change(machine, change).await.is_ok()),
            None if sim.machines().len() < MAX_MACHINES && rng.u8(..3) == 0 => {
                sim.world().add_observer(rng.usize(..SITES), [machine]);
            }
            None if sim.machines().len() < MAX_MACHINES => {
                sim.world().add_machine(pick(&mut rng, [Role::Voter, Role::Voter, Role::Router]), [machine]);
            }
            None => {}
        }
    }
    accepted
}

/// Checks that a rebalance of a sound cluster leaves every group in as many sites as it can be, and nothing to do.
pub(crate) async fn rebalance_at_last(sim: &Sim) {
    sim.until_settled().await;
    let machine = sim.any_machine();
    sim.eventually(async || {
        sim.change(machine, Change::Rebalance).await.map_err(|refusal| refusal.to_string())
    })
    .await;
    let status = sim.until_settled().await;
    let plan = sim.eventually(async || sim.rebalance_plan(machine).await).await;
    assert!(plan.moves.is_empty(), "{plan:?} {status:?}");
    let site_count = |is_counted: &dyn Fn(&NodeStatus) -> bool| {
        status
            .nodes
            .iter()
            .filter(|node| is_counted(node))
            .map(|node| &node.site)
            .collect::<BTreeSet<_>>()
            .len()
    };
    for group in status.groups.iter().chain(&status.control) {
        let possible = site_count(&|node| node.role == Role::Voter).min(group.voters.len());
        assert_eq!(site_count(&|node| group.voters.contains(&node.name)), possible, "{status:?}");
        assert!(!group.poorly_spread, "{status:?}");
    }
}

/// Restarts a node soon, half of the time.
async fn maybe_interrupt(sim: &Sim) {
    let (victim, mut rng) = (sim.any_machine(), sim.rng());
    if rng.bool() {
        sim.sleep_between_ms(0..=pick(&mut rng, [2, 20, 200])).await;
        sim.world().crash(victim, Crash::Kill);
        sim.world().start(victim);
    }
}

/// Under faults a replica may fail to answer, but those that answer must agree.
async fn verify(sim: Sim, machine: MachineId) {
    let Ok(Answer::Verified(verification)) = sim.request(machine, Request::Verify).await else { return };
    for group in verification.groups {
        let sums: Vec<_> = group.replicas.iter().filter_map(|replica| replica.checksum.as_ref()).collect();
        assert!(sums.iter().all(|sum| *sum == sums[0]), "replicas differ: {group:?}");
    }
}

/// `None` stands for starting another node.
fn random_change(status: &Status, shape: Shape, rng: &mut Rng) -> Option<Change> {
    let group = rng.choice(&status.groups)?;
    let mut voters: Vec<_> =
        status.nodes.iter().filter(|node| node.role == Role::Voter).map(|node| node.name.clone()).collect();
    rng.shuffle(&mut voters);
    Some(match rng.u8(..13) {
        0..=1 if status.groups.len() < (shape.groups + 2).clamp(6, MAX_GROUPS) => {
            Change::AddGroup { nodes: None, points: pick(rng, [None, None, Some(0), Some(3)]) }
        }
        0..=3 => Change::RemoveGroup { group: group.id },
        4..=5 if status.ring.iter().any(|node| node.point == 1) => Change::RemovePoint { point: 1 },
        4..=5 => Change::AddPoint { point: 1, group: group.id },
        6..=8 => {
            // Strangers first, so that all voters are replaced where there are nodes enough.
            voters.sort_by_key(|name| group.voters.contains(name));
            voters.truncate(pick(rng, [shape.replicas, shape.replicas, 3]));
            Change::SetVoters { group: group.id, nodes: voters }
        }
        9 => Change::SetLeader { group: group.id, node: rng.choice(&group.voters)?.clone() },
        10 => Change::RemoveNode { node: rng.choice(&status.nodes)?.name.clone() },
        11 => Change::Rebalance,
        _ => return None,
    })
}
