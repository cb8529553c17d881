//! The machines, the network between them, and the one queue of events that moves time.

mod hardware;
mod machine;
mod network;
mod process;
mod recovery;

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::ops::RangeInclusive;

use fastrand::Rng;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use self::machine::Crash;
use self::machine::Machine;
use self::network::Network;
use crate::Tuning;

/// Counts from 0, in the order in which machines were added.
pub type MachineId = usize;

type Event = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub tuning: Tuning,
    pub rng: Rng,
    now_us: u64,
    /// By time, then by the order of scheduling.
    events: BTreeMap<(u64, u64), Event>,
    last_serial: u64,
    machines: Vec<Machine>,
    network: Network,
    digest: u64,
    /// If set, collects all that goes into the digest.
    pub recording: Option<Vec<Vec<u8>>>,
}

/// A machine's node name, which is also its address.
pub fn name_of(machine: MachineId) -> String {
    format!("n{machine}")
}

/// Also takes an address of the form `HOST:MACHINE`.
pub(crate) fn machine_named(name: &str) -> MachineId {
    name.rsplit_once(':').map_or(&name[1..], |(_, port)| port).parse().expect("a name made by name_of")
}

impl World {
    pub(crate) fn new(tuning: Tuning, rng: Rng) -> Self {
        let (events, machines, network) = Default::default();
        let mut world = Self {
            tuning,
            rng,
            now_us: 0,
            events,
            last_serial: 0,
            machines,
            network,
            digest: 0,
            recording: None,
        };
        world.tend_links();
        world
    }

    pub fn now_ms(&self) -> u64 {
        self.now_us / 1000
    }

    /// A hash of all that the nodes have sent, written and answered, and when.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// Adds a line to the trace.
    pub fn note(&self, what: Arguments) {
        tracing::info!("{:>10.3} {what}", self.now_us as f64 / 1000.0);
    }

    /// A number greater than any before it.
    pub(crate) fn serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    pub(crate) fn after(&mut self, delay_us: u64, event: impl FnOnce(&mut World) + 'static) {
        let order = (self.now_us + delay_us, self.serial());
        self.events.insert(order, Box::new(event));
    }

    pub(crate) fn step(&mut self) {
        let ((at_us, _), event) = self.events.pop_first().expect("links are tended for ever");
        self.now_us = at_us;
        event(self);
    }

    fn draw(&mut self, range: impl FnOnce(&Tuning) -> &RangeInclusive<u64>) -> u64 {
        self.rng.u64(range(&self.tuning).clone())
    }

    fn absorb(&mut self, bytes: &[u8]) {
        self.recording.iter_mut().for_each(|recording| recording.push(bytes.to_vec()));
        self.digest = xxh3_64_with_seed(bytes, self.digest ^ self.now_us);
    }
}
