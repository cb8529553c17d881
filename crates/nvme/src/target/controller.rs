//! One host's association with one volume, or with discovery.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use volume::{Volume, VolumeKey};

use super::QueueId;
use super::claim::{Claim, Stage};
use super::outputs::{Outputs, Reply, Slot};
use crate::command::Connect;
use crate::pages::{AnaState, Event};
use crate::{MAX_IO_QUEUES, Transport};

const ENABLE: u32 = 1;
const SHUT_DOWN: u32 = 0b11 << 14;
const READY: u32 = 1;
const SHUTDOWN_COMPLETE: u32 = 0b10 << 2;

/// A discovery controller whose host asks for no keep-alive ends after this long.
const DISCOVERY_KEEP_ALIVE_MS: u32 = 120_000;
/// So that a pause of this node is not taken for the host's death.
const KEEP_ALIVE_GRACE_MS: u64 = 5_000;

pub(super) struct Controller {
    pub admin_queue: QueueId,
    pub id: u16,
    pub transport: Transport,
    pub host: String,
    pub host_hash: [u8; 16],
    pub subsystem: String,
    /// `None` for discovery.
    pub volume: Option<(VolumeKey, Volume)>,
    /// By their numbers.
    pub io_queues: BTreeMap<u16, QueueId>,
    pub allowed_io_queues: u16,
    /// What the host is granted, whatever it asks for.
    pub most_io_queues: u16,
    /// The property that the host sets.
    pub configuration: u32,
    pub keep_alive_ms: u32,
    pub heard_ms: u64,

    /// The one request that waits for an event.
    pub event_request: Option<Slot>,
    pub enabled_events: u32,
    due_events: u32,
    /// Since the host last read the list of changed namespaces.
    pub is_resized: bool,
    pub is_cut_off: bool,
    pub path_changes: u64,
    /// Whether the host has read the ANA log, and so chooses among paths.
    pub knows_ana: bool,
    pub claim: Claim,
}

impl Controller {
    pub fn new(
        admin_queue: QueueId,
        id: u16,
        transport: Transport,
        connect: Connect,
        volume: Option<(VolumeKey, Volume)>,
    ) -> Self {
        let has_default_timer = connect.keep_alive_ms == 0 && volume.is_none();
        Self {
            admin_queue,
            id,
            transport,
            host_hash: *Sha256::digest(&connect.host).first_chunk().expect("a digest has 32 bytes"),
            host: connect.host,
            subsystem: connect.subsystem,
            volume,
            io_queues: BTreeMap::new(),
            allowed_io_queues: MAX_IO_QUEUES,
            most_io_queues: MAX_IO_QUEUES,
            configuration: 0,
            keep_alive_ms: if has_default_timer { DISCOVERY_KEEP_ALIVE_MS } else { connect.keep_alive_ms },
            heard_ms: 0,
            event_request: None,
            enabled_events: 0,
            due_events: 0,
            is_resized: false,
            is_cut_off: false,
            path_changes: 0,
            knows_ana: false,
            claim: Claim::default(),
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.configuration & ENABLE != 0
    }

    pub fn is_running(&self) -> bool {
        self.is_enabled() && self.configuration & SHUT_DOWN == 0
    }

    /// Nothing is cached, so it is ready, and shut down, as soon as it is asked to be.
    pub fn status_property(&self) -> u32 {
        let shutdown = if self.configuration & SHUT_DOWN != 0 { SHUTDOWN_COMPLETE } else { 0 };
        shutdown | if self.is_enabled() { READY } else { 0 }
    }

    pub fn is_overdue(&self, now_ms: u64) -> bool {
        let silent_ms = now_ms - self.heard_ms;
        (self.keep_alive_ms > 0 && silent_ms > u64::from(self.keep_alive_ms) + KEEP_ALIVE_GRACE_MS)
            || self.claim.is_overdue(now_ms)
    }

    pub fn ana_state(&self) -> AnaState {
        match self.claim.stage {
            _ if self.is_cut_off => AnaState::Inaccessible,
            Stage::Unclaimed | Stage::Fencing => AnaState::NonOptimized,
            Stage::Announcing | Stage::Confirming | Stage::Writing => AnaState::Optimized,
        }
    }

    pub fn set_cut_off(&mut self, is_cut_off: bool, out: &mut Outputs) {
        if std::mem::replace(&mut self.is_cut_off, is_cut_off) != is_cut_off && self.volume.is_some() {
            self.announce(Event::PathChanged, out);
        }
    }

    pub fn announce(&mut self, event: Event, out: &mut Outputs) {
        self.path_changes += u64::from(event == Event::PathChanged);
        self.due_events |= event.bit();
        self.deliver_event(out);
    }

    /// Call whenever an event, the host's interest in it or a request for it may be new.
    pub fn deliver_event(&mut self, out: &mut Outputs) {
        let wanted = self.due_events & self.enabled_events;
        let Some(event) = Event::ALL.into_iter().find(|event| wanted & event.bit() != 0) else { return };
        let Some(request) = self.event_request.take() else { return };
        self.due_events &= !event.bit();
        out.respond(request, Reply::result(event.result()));
        if self.claim.stage == Stage::Announcing {
            self.claim.stage = Stage::Confirming;
        }
    }
}
