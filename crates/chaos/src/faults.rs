//! Faults at random. The seed alone decides which come, whom they hit and in what order.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use lossy_fs::{Disk, Mishap, Survival, SyncPoint};

use crate::cluster::Cluster;

/// Every kind of sync that a busy node makes.
pub const SYNC_POINTS: [SyncPoint; 8] = [
    SyncPoint::Write,
    SyncPoint::Of(".table"),
    SyncPoint::Of(".filter"),
    SyncPoint::Of(".draft"),
    SyncPoint::Of("/stores"),
    SyncPoint::Of(".log"),
    SyncPoint::Of("/log"),
    SyncPoint::Of("/log/manifest"),
];

/// A fault that is aimed at a sync strikes anyway after this long.
const LONGEST_AMBUSH: Duration = Duration::from_millis(1_500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Pause,
    PowerLoss,
    /// A kill, and a power loss while the node recovers from it or soon after.
    KillThenPowerLoss,
    Blackout,
    Wipe,
    Isolation,
    Split,
    OneWayCut,
    PartialCut,
    HungDisk,
    FailedSync,
    FullDisk,
    /// One clock is off by hours, until another is.
    WrongClock,
}

/// Dealt like cards, so that a short run meets most kinds.
const DECK: [Fault; 18] = {
    use Fault::*;
    [
        Kill,
        Pause,
        PowerLoss,
        PowerLoss,
        PowerLoss,
        KillThenPowerLoss,
        Blackout,
        Blackout,
        Wipe,
        Isolation,
        Split,
        OneWayCut,
        PartialCut,
        HungDisk,
        FailedSync,
        FullDisk,
        WrongClock,
        WrongClock,
    ]
};

pub struct Faults {
    rng: Rng,
    deck: Vec<Fault>,
    pub struck: BTreeMap<Fault, u64>,
}

fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).expect("there is a choice")
}

fn random_survival(rng: &mut Rng) -> Survival {
    Survival { sectors: pick(rng, [0.0, 0.5, 0.9]), entries: pick(rng, [0.0, 0.5, 1.0]) }
}

fn linger(rng: &mut Rng, longest_ms: u64) {
    sleep(Duration::from_millis(rng.u64(..=longest_ms)));
}

/// Syncs take no time here, so a crash has to be aimed at one to find anything unsynced.
fn ambush(disk: &Disk, point: SyncPoint, mishap: Mishap) {
    let end = Instant::now() + LONGEST_AMBUSH;
    disk.set_trap(point, mishap);
    while disk.has_trap() && Instant::now() < end {
        sleep(Duration::from_millis(1));
    }
}

impl Faults {
    pub fn new(rng: Rng) -> Self {
        Self { rng, deck: Vec::new(), struck: BTreeMap::new() }
    }

    /// Lets up to three faults overlap, ends them, and so on. The cluster must be settled at the start.
    pub fn inject_until(&mut self, cluster: &mut Cluster, end: Instant) -> Result<()> {
        // A disk may be lost only once the cluster has made up for the one before.
        let mut may_wipe = true;
        while Instant::now() < end {
            let mut victims: Vec<_> = (0..cluster.machines.len()).collect();
            self.rng.shuffle(&mut victims);
            for &victim in &victims[..self.rng.usize(1..=3)] {
                let fault = match self.deal() {
                    Fault::Wipe if !std::mem::take(&mut may_wipe) => Fault::Kill,
                    fault => fault,
                };
                *self.struck.entry(fault).or_default() += 1;
                strike(fault, victim, cluster, &mut self.rng)?;
                linger(&mut self.rng, 400);
            }
            // The longest outlast the patience of clients and of links.
            let longest_ms = pick(&mut self.rng, [100, 1_000, 1_000, 7_000]);
            linger(&mut self.rng, longest_ms);
            cluster.journal.note("healed")?;
            cluster.heal()?;
            linger(&mut self.rng, 3_000);
        }
        Ok(())
    }

    fn deal(&mut self) -> Fault {
        if self.deck.is_empty() {
            self.deck = DECK.into();
            self.rng.shuffle(&mut self.deck);
        }
        self.deck.pop().expect("the deck is not empty")
    }
}

fn strike(fault: Fault, victim: usize, cluster: &mut Cluster, rng: &mut Rng) -> Result<()> {
    let point = if rng.u8(..4) == 0 { SyncPoint::Write } else { pick(rng, SYNC_POINTS) };
    let Cluster { machines, network, journal, .. } = cluster;
    let side: Vec<_> = (0..machines.len()).map(|node| node == victim || rng.bool()).collect();
    let machine = &mut machines[victim];
    journal.note(&format!("{fault:?} of {}", machine.name))?;
    if matches!(fault, Fault::Kill | Fault::PowerLoss | Fault::KillThenPowerLoss | Fault::Blackout) {
        ambush(&machine.disk, point, Mishap::Hang);
        journal.note(&format!("now, having aimed at {point:?}"))?;
    }
    match fault {
        Fault::Kill => machine.kill()?,
        Fault::Pause => machine.pause()?,
        Fault::PowerLoss => machine.cut_power(random_survival(rng))?,
        Fault::KillThenPowerLoss => {
            machine.kill()?;
            machine.start()?;
            let longest_ms = pick(rng, [100, 1_000]);
            linger(rng, longest_ms);
            machine.cut_power(random_survival(rng))?;
        }
        Fault::Blackout => cluster.black_out(|| random_survival(rng))?,
        Fault::Wipe => machine.wipe()?,
        Fault::Isolation => network.cut(|from, to| from == victim || to == victim)?,
        Fault::Split => network.cut(|from, to| side[from] != side[to])?,
        Fault::OneWayCut => {
            let is_outward = rng.bool();
            network.cut(|from, to| victim == if is_outward { from } else { to })?;
        }
        Fault::PartialCut => {
            network.cut(|from, to| side[from] && side[to] && (from == victim || to == victim))?
        }
        Fault::HungDisk => machine.disk.hang(),
        Fault::FailedSync => ambush(&machine.disk, point, Mishap::Failure),
        Fault::FullDisk => machine.disk.inspect(|files| files.leave_room(Some(pick(rng, [0, 1 << 20])))),
        Fault::WrongClock => {
            // Never twice the same, because the node before may not have seen its clock mended yet.
            let hours = pick(rng, [-1, 1]) * (1 + victim as i64 + 10 * rng.i64(0..3));
            for (node, machine) in machines.iter().enumerate() {
                machine.clock.set_error(if node == victim { hours } else { 0 })?;
            }
        }
    }
    Ok(())
}
