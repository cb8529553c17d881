//! Faults at random.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use fastrand::Rng;
use protocol::{Answer, Change, GroupStatus, Request};

use crate::shape::pick;
use crate::world::machine_named;
use crate::{Crash, Damage, MachineId, Shape, Sim, Weather, name_of};

/// How long a fault lasts at most that cuts a node's own clients off. They bear 3 s without an error.
const GENTLE_OUTAGE_MS: u64 = 1_200;
/// Longer than clients wait for a leader, and than a removed group lingers.
const LONGEST_FAULT_MS: u64 = 9_000;
/// Long enough for a leader to draft more than it may propose.
const DRAFTING_MS: Range<u64> = 1_500..4_000;
const HOUR_MS: i64 = 3_600_000;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash,
    /// A sync of the log fails, which stops the node, or the power fails during one.
    FailedSync,
    Stop,
    Wipe,
    /// A flipped bit in a store.
    Damage,
    Pause,
    Isolation,
    LinkResets,
    ClockStep,
    /// One clock is off by hours. Some nodes restart with it.
    WrongClock,
    SlowLog,
    Backlog,
    FullDisk,
    Congestion,
    /// Some directions between some machines are cut.
    PartialPartition,
    Split,
    Blackout,
    /// Syncs stall on most nodes, and then the power fails there.
    LostWrites,
    /// A leader drafts entries that reach nobody, is deposed, and is soon asked to lead again.
    Comeback,
}

/// These leave a majority, as long as they come one at a time and groups have three voters or more.
const MINORITY_FAULTS: [Fault; 8] = [
    Fault::WrongClock,
    Fault::Damage,
    Fault::Crash,
    Fault::FailedSync,
    Fault::Stop,
    Fault::Wipe,
    Fault::Pause,
    Fault::Isolation,
];
const HARMLESS_FAULTS: [Fault; 4] = [Fault::LinkResets, Fault::ClockStep, Fault::SlowLog, Fault::Backlog];
const SEVERE_FAULTS: [Fault; 7] = [
    Fault::FullDisk,
    Fault::Congestion,
    Fault::PartialPartition,
    Fault::Split,
    Fault::Blackout,
    Fault::LostWrites,
    Fault::Comeback,
];

#[derive(Clone)]
pub(crate) struct Faults {
    sim: Sim,
    weather: Weather,
    /// Whether every group can lose a disk.
    redundant: bool,
    /// Bounds each fault, and each pause between two.
    longest_ms: u64,
    /// The machine whose former self may still count as a voter.
    wiped: Rc<Cell<Option<MachineId>>>,
}

impl Faults {
    pub fn new(sim: &Sim, shape: Shape, weather: Weather) -> Self {
        Self {
            sim: sim.clone(),
            weather,
            redundant: shape.replicas >= 3,
            longest_ms: u64::MAX,
            wiped: Rc::default(),
        }
    }

    pub fn no_longer_than(self, longest_ms: u64) -> Self {
        Self { longest_ms, ..self }
    }

    /// Injects faults one after another, and undoes each. Storms come from running several of these.
    pub async fn inject_until(self, end_ms: u64) {
        let (sim, mut rng) = (&self.sim, self.sim.rng());
        let kinds = self.pick_kinds(&mut rng);
        while sim.now_ms() < end_ms {
            sim.sleep_between_ms(0..=pick(&mut rng, [50, 500, 2_000]).min(self.longest_ms / 2)).await;
            let fault = kinds[rng.usize(..kinds.len())];
            let victim = self.pick_victim(matches!(fault, Fault::Comeback) || rng.bool(), &mut rng).await;
            self.inject(fault, victim, &mut rng).await;
            if self.weather == Weather::Gentle {
                sim.until_settled().await;
            }
        }
    }

    /// Leaving kinds out makes the others dense enough to meet each other.
    fn pick_kinds(&self, rng: &mut Rng) -> Vec<Fault> {
        let stormy = self.weather == Weather::Stormy;
        let mut kinds = HARMLESS_FAULTS.to_vec();
        kinds.extend(MINORITY_FAULTS.into_iter().filter(|_| stormy || self.redundant));
        kinds.extend(SEVERE_FAULTS.into_iter().filter(|_| stormy));
        rng.shuffle(&mut kinds);
        kinds.truncate(rng.usize(1..=kinds.len()));
        kinds
    }

    async fn pick_victim(&self, prefers_leader: bool, rng: &mut Rng) -> MachineId {
        let machine = self.sim.any_machine();
        let leader = rng.choice(self.groups_known_to(machine).await).and_then(|group| group.leader);
        leader.filter(|_| prefers_leader).map_or(machine, |name| machine_named(&name))
    }

    /// Waits for no other node, and not for one that is paused.
    async fn groups_known_to(&self, machine: MachineId) -> Vec<GroupStatus> {
        match self.sim.within(1, self.sim.request(machine, Request::Glance)).await {
            Some(Ok(Answer::Status(status))) => status.groups,
            _ => Vec::new(),
        }
    }

    async fn inject(&self, fault: Fault, victim: MachineId, rng: &mut Rng) {
        let duration_ms = self.pick_duration_ms(fault, rng);
        if self.is_bearable(fault).await {
            self.begin(fault, victim, rng);
            self.run_course(fault, victim, duration_ms).await;
        }
    }

    fn pick_duration_ms(&self, fault: Fault, rng: &mut Rng) -> u64 {
        let any_ms = rng.u64(0..=pick(&mut self.sim.rng(), [30, 600, 600, LONGEST_FAULT_MS]));
        match fault {
            Fault::Comeback => rng.u64(DRAFTING_MS),
            // These leave no client waiting on a node that can't answer.
            Fault::Crash | Fault::FailedSync | Fault::Stop | Fault::Wipe | Fault::WrongClock => any_ms,
            Fault::LostWrites => any_ms.min(GENTLE_OUTAGE_MS),
            _ if self.weather == Weather::Gentle => any_ms.min(GENTLE_OUTAGE_MS),
            _ => any_ms,
        }
    }

    /// Whether the promises still hold if this fault comes now.
    async fn is_bearable(&self, fault: Fault) -> bool {
        match fault {
            Fault::Wipe | Fault::Damage => self.can_lose_a_copy().await,
            Fault::WrongClock => self.redundant && !self.sim.world().has_wrong_clock(),
            _ => true,
        }
    }

    /// Lets a fault that has begun last, and ends it.
    async fn run_course(&self, fault: Fault, victim: MachineId, duration_ms: u64) {
        let sim = &self.sim;
        if matches!(fault, Fault::Stop | Fault::FailedSync) {
            sim.within(LONGEST_FAULT_MS, sim.until("it stops", |world| !world.is_running(victim))).await;
        }
        sim.sleep_ms(duration_ms.min(self.longest_ms)).await;
        match fault {
            Fault::Comeback => self.depose_and_recall(victim).await,
            Fault::Damage if self.weather == Weather::Gentle => self.verify_until_repaired(victim).await,
            _ => self.end(fault, victim),
        }
    }

    /// No read may have met the damage yet.
    async fn verify_until_repaired(&self, victim: MachineId) {
        while self.sim.world().is_damaged(victim) {
            drop(self.sim.request(victim, Request::Verify).await);
            self.sim.sleep_ms(100).await;
        }
    }

    fn begin(&self, fault: Fault, victim: MachineId, rng: &mut Rng) {
        let (machines, mut world) = (self.sim.machines(), self.sim.world());
        let crash = pick(rng, [Crash::Kill, Crash::PowerLoss]);
        let some: Vec<_> = machines.iter().copied().filter(|_| rng.bool()).collect();
        match fault {
            Fault::Crash => world.crash(victim, crash),
            Fault::FailedSync => world.crash_in_sync(victim, crash),
            Fault::Stop => world.stop(victim),
            Fault::Wipe => {
                self.wiped.set(Some(victim));
                world.wipe(victim);
            }
            Fault::Damage => world.damage_store(victim, rng.usize(..8), Damage::random(rng)),
            Fault::Pause => world.set_paused(victim, true),
            Fault::Isolation => world.partition(&[victim]),
            Fault::LinkResets => {
                some.into_iter()
                    .for_each(|peer| world.reset_link(victim, peer, rng.usize(..4), pick(rng, [0, 50, 300])));
            }
            Fault::ClockStep => world.step_clock(victim, rng.i64(-2_000..=2_000)),
            Fault::WrongClock => {
                world.set_clock_error(victim, pick(rng, [-HOUR_MS, HOUR_MS]) * rng.i64(1..=30));
                if rng.bool() && world.is_running(victim) {
                    world.crash(victim, crash);
                    world.start(victim);
                }
            }
            Fault::SlowLog => world.set_log_stalled(victim, true),
            Fault::Backlog => world.set_backlogged(victim, true),
            Fault::FullDisk => world.set_disk_full(victim, true),
            Fault::Congestion => some.into_iter().for_each(|peer| world.congest(victim, peer)),
            Fault::Comeback => machines.into_iter().for_each(|peer| world.congest(victim, peer)),
            Fault::PartialPartition => {
                let (outward, inward) = pick(rng, [(true, false), (false, true), (true, true)]);
                for peer in some {
                    let directions = [outward.then_some((victim, peer)), inward.then_some((peer, victim))];
                    directions.into_iter().flatten().for_each(|(from, to)| world.cut(from, to));
                }
            }
            Fault::Split => world.partition(&some),
            Fault::Blackout => machines.into_iter().for_each(|id| world.crash(id, crash)),
            Fault::LostWrites => {
                machines.into_iter().filter(|&id| id != victim).for_each(|id| world.set_log_stalled(id, true))
            }
        }
    }

    fn end(&self, fault: Fault, victim: MachineId) {
        let mut world = self.sim.world();
        match fault {
            Fault::Crash | Fault::Stop | Fault::Wipe => world.start(victim),
            Fault::FailedSync => {
                // An idle node may not have synced yet.
                world.crash(victim, Crash::Kill);
                world.start(victim);
            }
            Fault::LostWrites => {
                for id in world.machines().filter(|&id| id != victim) {
                    world.crash(id, Crash::PowerLoss);
                    world.set_log_stalled(id, false);
                    world.start(id);
                }
                // The others elect a leader without the one node that has everything.
                world.set_paused(victim, true);
                world.after(GENTLE_OUTAGE_MS * 1000, move |world| world.set_paused(victim, false));
            }
            Fault::Blackout => world.machines().for_each(|id| world.start(id)),
            Fault::Pause => world.set_paused(victim, false),
            Fault::WrongClock => world.set_clock_error(victim, 0),
            Fault::SlowLog => world.set_log_stalled(victim, false),
            Fault::Backlog => world.set_backlogged(victim, false),
            Fault::FullDisk => world.set_disk_full(victim, false),
            Fault::Isolation
            | Fault::Congestion
            | Fault::PartialPartition
            | Fault::Split
            | Fault::Comeback => world.heal_network(),
            Fault::LinkResets | Fault::ClockStep | Fault::Damage => {}
        }
    }

    async fn depose_and_recall(&self, victim: MachineId) {
        let (sim, node) = (&self.sim, name_of(victim));
        let groups = self.groups_known_to(victim).await;
        sim.world().partition(&[victim]);
        sim.sleep_between_ms(300..=GENTLE_OUTAGE_MS).await;
        sim.machines().into_iter().for_each(|peer| sim.world().reset_link(victim, peer, 0, 0));
        self.end(Fault::Comeback, victim);
        sim.sleep_ms(100).await;
        for group in groups.into_iter().filter(|group| group.leader.as_ref() == Some(&node)) {
            let recall = Change::SetLeader { group: group.id, node: node.clone() };
            sim.within(100, sim.change(sim.any_machine(), recall)).await;
        }
    }

    /// Only once the cluster has made up for the copy before.
    async fn can_lose_a_copy(&self) -> bool {
        let status = self.sim.status(self.sim.any_machine()).await;
        let is_replaced = |machine| {
            let id = self.sim.world().node_id(machine).to_string();
            status.is_ok_and(|status| status.work.is_empty() && status.nodes.iter().any(|node| node.id == id))
        };
        let is_damaged = self.sim.machines().into_iter().any(|id| self.sim.world().is_damaged(id));
        self.redundant && !is_damaged && self.wiped.get().is_none_or(is_replaced)
    }
}
