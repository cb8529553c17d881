//! Losing machines for good amid faults, moves and transactions, and going on with `recover`.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use fastrand::Rng;
use protocol::{Answer, Change, Request, Role, Status};

use crate::disk::{OWNERSHIP_ROW, Ownership};
use crate::faults::Faults;
use crate::shape::pick;
use crate::{Crash, Load, MachineId, Shape, Sim, Weather, name_of, operator, volumes};

/// Counters all over the ring. They only rise, so a value tells how new a copy is.
const WITNESSES: usize = 48;
/// The one that the workload leaves alone.
const DATABASE: usize = 15;

/// Leaves a settled cluster of the same machines, with nothing stored.
pub(crate) async fn strike(sim: &Sim, shape: Shape) {
    let mut rng = sim.rng();
    let (laggards, status) = work_until_the_end(sim, shape, &mut rng).await;
    let lost = choose_lost(sim, &laggards, &status, &mut rng);
    let survivors = sim.recover_survivors(&lost);
    let least_values = newest_surviving_values(sim, &survivors);
    start_clumsily(sim, survivors, &mut rng).await;
    if rng.bool() {
        sim.replace_lost(&lost).await;
        check_witnesses(sim, least_values).await;
        sim.delete_everything().await;
    } else {
        check_witnesses(sim, least_values).await;
        sim.delete_everything().await;
        sim.replace_lost(&lost).await;
    }
    sim.check_nothing_is_stored().await;
}

/// Ends with every machine stopped. Returns those that went down early, and the newest status that any node gave.
async fn work_until_the_end(sim: &Sim, shape: Shape, rng: &mut Rng) -> (Vec<MachineId>, Status) {
    let (doomed, newest) = (sim.scope(), Rc::new(RefCell::new(sim.until_settled().await)));
    let pairs: Vec<_> = (0..WITNESSES).map(|index| format!("{} 0", witness(index))).collect();
    sim.insist(DATABASE, &format!("MSET {}", pairs.join(" "))).await;
    let volume = sim.create_volume().await;
    Load::start_some(&doomed, Weather::Stormy, pick(rng, [10, 1_000, 20_000]), pick(rng, [100, 60])).await;
    drop(doomed.spawn(volumes::write_until(doomed.clone(), volume, u64::MAX)));
    drop(doomed.spawn(keep_raising_witnesses(doomed.clone())));
    drop(doomed.spawn(keep_newest_status(doomed.clone(), newest.clone())));
    drop(doomed.spawn(operator::change_until(doomed.clone(), shape, Weather::Stormy, u64::MAX)));
    let faults = Faults::new(&doomed, shape, Weather::Stormy);
    (0..rng.usize(..=2)).for_each(|_| drop(doomed.spawn(faults.clone().inject_until(u64::MAX))));

    let mut laggards = Vec::new();
    for early in (0..=rng.usize(..=3)).rev() {
        sim.sleep_between_ms(0..=1_500).await;
        let change = change_of_ring(&newest.borrow(), rng);
        let (operator, machine) = (doomed.clone(), sim.any_machine());
        drop(doomed.spawn(async move { operator.change(machine, change).await }));
        sim.sleep_between_ms(0..=pick(rng, [10, 50, 400])).await;
        if early > 0 {
            let laggard = sim.any_machine();
            laggards.push(laggard);
            drop(doomed.spawn(keep_down(doomed.clone(), laggard)));
        }
    }
    doomed.end_scope();
    sim.crash_all();
    sim.world().end_faults();
    (laggards, newest.take())
}

fn witness(index: usize) -> String {
    format!("witness{index}")
}

/// Two at a time, so that many are raised by transactions.
async fn keep_raising_witnesses(sim: Sim) {
    let mut rng = sim.rng();
    loop {
        let [one, other] = [(); 2].map(|()| format!("INCR {}", witness(rng.usize(..WITNESSES))));
        let mut client = sim.connect(sim.any_machine());
        client.send(&[format!("SELECT {DATABASE}"), one, other]);
        sim.sleep_between_ms(1..=10).await;
    }
}

async fn keep_newest_status(sim: Sim, newest: Rc<RefCell<Status>>) {
    loop {
        let answer = sim.within(1, sim.request(sim.any_machine(), Request::Glance)).await;
        if let Some(Ok(Answer::Status(status))) = answer
            && status.version > newest.borrow().version
        {
            newest.replace(*status);
        }
        sim.sleep_ms(5).await;
    }
}

/// Other faults end by starting their victim.
async fn keep_down(sim: Sim, machine: MachineId) {
    loop {
        sim.world().crash(machine, Crash::PowerLoss);
        sim.sleep_ms(5).await;
    }
}

fn change_of_ring(status: &Status, rng: &mut Rng) -> Change {
    match rng.choice(&status.groups).filter(|_| rng.usize(..6) + 1 < 2 * status.groups.len() - 1) {
        Some(group) => Change::RemoveGroup { group: group.id },
        None => Change::AddGroup { nodes: None, points: None },
    }
}

/// Laggards and one voter survive. A machine that is no member, or has a damaged store, is given up.
fn choose_lost(sim: &Sim, laggards: &[MachineId], status: &Status, rng: &mut Rng) -> Vec<MachineId> {
    let role = |id: MachineId| {
        let mut world = sim.world();
        let node = status.nodes.iter().find(|node| node.id == world.node_id(id).to_string())?;
        let is_leaving = status.work.iter().any(|work| work.description.contains(&node.id));
        (!world.is_damaged(id) && world.plan_recovery(id, &[]).is_ok()).then_some((node.role, is_leaving))
    };
    let members: Vec<_> = sim.machines().into_iter().filter_map(|id| Some((id, role(id)?))).collect();
    let mut voters: Vec<_> = members.iter().filter(|(_, (role, _))| *role == Role::Voter).collect();
    rng.shuffle(&mut voters);
    let spared = voters.into_iter().min_by_key(|(id, (_, is_leaving))| (*is_leaving, !laggards.contains(id)));
    let (spared, lost_percent) = (spared.expect("some voter is sound").0, pick(rng, [50, 75, 100]));
    let mut lost = sim.machines();
    lost.retain(|id| {
        let is_lucky = *id == spared || laggards.contains(id) || rng.u8(..100) >= lost_percent;
        !(is_lucky && members.iter().any(|(member, _)| member == id))
    });
    lost
}

/// For each witness, the highest value that a surviving replica of its latest owner has applied.
fn newest_surviving_values(sim: &Sim, survivors: &[MachineId]) -> [i64; WITNESSES] {
    let (world, mut newest) = (sim.world(), [0; WITNESSES]);
    let imports = world.imports();
    for rows in survivors.iter().flat_map(|&id| world.surviving_rows(id)) {
        let Some(ownership) = rows.get(OWNERSHIP_ROW).map(|row| Ownership::parse(row)) else { continue };
        for (index, newest) in newest.iter_mut().enumerate() {
            let (name, point) = (witness(index), ring::point_of(witness(index).as_bytes()));
            let has_moved_on =
                imports.iter().any(|(id, arcs)| *id > ownership.last_move && arcs.contains(point));
            let is_its_row = |(key, _): &(&Bytes, _)| key[0] == 1 && key[8..] == *name.as_bytes();
            if let Some((_, value)) = rows.iter().find(is_its_row)
                && ownership.arcs.contains(point)
                && !has_moved_on
            {
                *newest = resp::parse_integer(&value[1..]).expect("a tag and a number").max(*newest);
            }
        }
    }
    newest
}

/// Starts them one by one, and restarts some while they agree or repair their groups.
async fn start_clumsily(sim: &Sim, mut survivors: Vec<MachineId>, rng: &mut Rng) {
    rng.shuffle(&mut survivors);
    for &id in &survivors {
        sim.world().start(id);
        sim.sleep_between_ms(0..=100).await;
    }
    for _ in 0..rng.usize(..=3) {
        let victim = survivors[rng.usize(..survivors.len())];
        let has_topology = async || {
            let status = sim.status(victim).await?;
            (status.version > 0)
                .then_some(())
                .ok_or_else(|| format!("{}: {:?}", name_of(victim), status.warnings))
        };
        sim.within(rng.u64(..10_000), sim.eventually(has_topology)).await;
        sim.sleep_between_ms(0..=pick(rng, [2, 50, 300])).await;
        sim.world().crash(victim, Crash::Kill);
        sim.world().start(victim);
    }
}

async fn check_witnesses(sim: &Sim, least_values: [i64; WITNESSES]) {
    let names: Vec<_> = (0..WITNESSES).map(witness).collect();
    let values = sim.insist(DATABASE, &format!("MGET {}", names.join(" "))).await;
    for ((name, value), least) in names.iter().zip(values.as_elements().expect("a list")).zip(least_values) {
        let value = value.as_bytes().and_then(resp::parse_integer).unwrap_or(0);
        assert!(value >= least, "{name} is {value}, though a survivor had {least}");
    }
}
