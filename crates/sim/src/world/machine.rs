//! Machines, and the starts and ends of their processes.

use std::collections::BTreeSet;
use std::ops::Range;

use protocol::{Addresses, Member, NodeId, Now, ProtocolVersion, Role, VersionRange};
use worker::{Config, Fault, Node, Worker};

use super::process::Process;
use super::{MachineId, World, name_of};
use crate::disk::{Log, Shelf};

pub(super) const WALL_ORIGIN_US: u64 = 1_800_000_000_000_000;

/// A graceful stop is cut short after this long.
const STOP_PATIENCE_US: u64 = 2_000_000;

#[derive(Clone, Copy, Debug)]
pub enum Crash {
    /// The kernel closes the process's links.
    Kill,
    /// Peers hear nothing.
    PowerLoss,
}

pub(super) struct Machine {
    pub member: Member,
    /// What the build supports that its next process runs.
    pub build: VersionRange,
    pub site: usize,
    /// The `--join` addresses.
    pub join: BTreeSet<MachineId>,
    pub log: Log,
    pub shelf: Shelf,
    /// While set, no sync of the log ends.
    pub log_stalled: bool,
    /// Until this is set, a node that finds damage has made it itself.
    pub was_damaged: bool,
    pub wall_origin_us: u64,
    pub clock_error_ms: i64,
    pub process: Option<Process>,
}

impl Machine {
    pub fn now(&self, now_us: u64) -> Now {
        let wall_us = (self.wall_origin_us + now_us).saturating_add_signed(self.clock_error_ms * 1000);
        Now { steady_ms: now_us / 1000, wall_us }
    }
}

impl World {
    /// Adds a machine with an empty disk, and starts it.
    pub fn add_machine(&mut self, role: Role, join: impl IntoIterator<Item = MachineId>) -> MachineId {
        self.add_to_site(0, role, join)
    }

    /// `site` is an index into [`crate::Tuning::site_delays_us`].
    pub fn add_observer(&mut self, site: usize, join: impl IntoIterator<Item = MachineId>) -> MachineId {
        self.add_to_site(site, Role::Observer, join)
    }

    fn add_to_site(
        &mut self,
        site: usize,
        role: Role,
        join: impl IntoIterator<Item = MachineId>,
    ) -> MachineId {
        let id = self.machines.len();
        let machine = self.new_machine(id, site, role, join.into_iter().collect());
        self.machines.push(machine);
        self.start(id);
        id
    }

    /// Adds a machine that claims the name of `original`, at an address of its own.
    pub fn add_namesake(&mut self, original: MachineId) -> MachineId {
        let id = self.machines.len();
        let mut machine = self.new_machine(id, 0, Role::Voter, self.machines().collect());
        machine.member.name = name_of(original);
        self.machines.push(machine);
        self.start(id);
        id
    }

    pub fn machines(&self) -> Range<MachineId> {
        0..self.machines.len()
    }

    pub fn node_id(&self, id: MachineId) -> NodeId {
        self.machines[id].member.id
    }

    pub fn site(&self, id: MachineId) -> usize {
        self.machines[id].site
    }

    pub fn is_running(&self, id: MachineId) -> bool {
        self.machines[id].process.is_some()
    }

    pub fn has_joined(&self, id: MachineId) -> bool {
        self.machines[id].process.as_ref().is_some_and(|process| process.cluster.is_some())
    }

    /// Does nothing to a machine that runs.
    pub fn start(&mut self, id: MachineId) {
        self.try_start(id).unwrap_or_else(|fault| panic!("n{id} can't start: {fault}"));
    }

    /// Replaces the binary of a machine that is down.
    pub fn install(&mut self, id: MachineId, build: VersionRange) {
        assert!(!self.is_running(id), "n{id} still runs");
        self.note(format_args!("n{id} gets a build with {build}"));
        self.machines[id].build = build;
    }

    /// The latest protocol version of which a stopped machine held a row.
    pub fn newest_row(&self, id: MachineId) -> Option<ProtocolVersion> {
        self.last_rows(id).iter().flatten().map(|(key, value)| commands::rows::since(key, value)).max()
    }

    pub fn try_start(&mut self, id: MachineId) -> Result<(), Fault> {
        if self.is_running(id) {
            return Ok(());
        }
        let workers = self.draw(|tuning| &tuning.workers) as usize;
        self.note(format_args!("n{id} starts as {}, with {workers} workers", self.node_id(id)));
        let (incarnation, machine) = (self.serial(), &mut self.machines[id]);
        if let (Role::Voter, Some((site, host))) = (machine.member.role, self.tuning.locations.get(id)) {
            (machine.member.site, machine.member.addresses.peer) = (site.to_string(), format!("{host}:{id}"));
        }
        let config = Config {
            member: machine.member.clone(),
            versions: machine.build,
            incarnation,
            seed: self.rng.u64(..),
            workers,
            replication: self.tuning.settings.clone(),
            replace_after_ms: self.tuning.replace_after_ms,
            local_reads: false,
            max_staleness_ms: None,
            password: None,
            shown_settings: Vec::new(),
            slowlog_threshold_us: 10_000,
            max_clients: usize::MAX,
            client_memory_bytes: self.tuning.client_memory_bytes,
            process_info: Vec::new,
        };
        let heartbeat_interval_us = config.heartbeat_interval_ms() * 1000;
        let recovery = machine.log.recover(&mut self.rng);
        let (log, shelf) = (&machine.log, &machine.shelf);
        let (mut node, seeds) = Node::new(
            config,
            recovery,
            log.reader(shelf.clone()),
            Box::new(shelf.clone()),
            machine.now(self.now_us),
        )?;
        let start = |(index, seed)| {
            Worker::start(seed, log.reader(shelf.for_worker(index)), Box::new(shelf.for_worker(index)))
        };
        let others = (1..).zip(seeds).map(start).collect::<Result<_, _>>()?;
        super::hardware::report_disk(&mut node, machine.shelf.is_full());
        machine.process = Some(Process::new(node, others, incarnation, machine.build));
        self.reset_dead_links_to(id);
        self.wake_all(id);
        self.keep_pulsing(id, heartbeat_interval_us);
        Ok(())
    }

    /// Ends the process. The batch that it was writing is kept, torn or lost.
    pub fn crash(&mut self, id: MachineId, crash: Crash) {
        let Some(process) = self.machines[id].process.take() else { return };
        self.note(format_args!("n{id} ends: {crash:?}"));
        let machine = &self.machines[id];
        if let Some(batch) = process.writing.filter(|_| !machine.log_stalled) {
            machine.log.append_torn(&batch, self.tuning.segment_bytes, &mut self.rng);
        }
        machine.shelf.crash();
        self.drop_links_of(id, crash);
    }

    /// Ends the process in its next sync of the log, as when that fails or the power does.
    pub fn crash_in_sync(&mut self, id: MachineId, crash: Crash) {
        self.note(format_args!("n{id} will not finish its next sync"));
        if let Some(process) = &mut self.machines[id].process {
            process.doom = Some(crash);
        }
    }

    /// Lets the node hand its groups over, and then ends it.
    pub fn stop(&mut self, id: MachineId) {
        self.note(format_args!("n{id} is asked to stop"));
        let Some(process) = &mut self.machines[id].process else { return };
        process.stopping = true;
        self.tell(id, Node::begin_stop);
        self.after_in_process(id, STOP_PATIENCE_US, move |world| world.crash(id, Crash::Kill));
    }

    /// Ends the process and empties the disk. The machine keeps its name.
    pub fn wipe(&mut self, id: MachineId) {
        self.crash(id, Crash::Kill);
        self.note(format_args!("n{id} is wiped"));
        let join = self.machines().collect();
        self.machines[id] = self.new_machine(id, self.machines[id].site, self.machines[id].member.role, join);
    }

    fn new_machine(&mut self, id: MachineId, site: usize, role: Role, join: BTreeSet<MachineId>) -> Machine {
        let addresses = Addresses { client: name_of(id), http: name_of(id), peer: name_of(id), nvme: None };
        let node = NodeId::from_random(self.rng.u64(..));
        Machine {
            member: Member { id: node, name: name_of(id), site: format!("site{site}"), role, addresses },
            build: VersionRange::THIS_BUILD,
            site,
            join,
            log: Log::default(),
            shelf: Shelf::new(&self.tuning, self.rng.fork()),
            log_stalled: false,
            was_damaged: false,
            wall_origin_us: WALL_ORIGIN_US,
            clock_error_ms: 0,
            process: None,
        }
    }
}
