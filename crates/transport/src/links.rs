//! Which links exist.

use std::collections::BTreeMap;
use std::sync::Arc;

use framing::Lane;
use tokio::sync::oneshot;

use crate::{Meter, PeerId};

struct Link {
    serial: u64,
    incarnation: u64,
    /// Set once the node has the link, on the data lane alone.
    meter: Option<Arc<Meter>>,
    /// Both nodes want RDMA, but it failed.
    is_fallback: bool,
    /// Dropping this ends the link's task, and so its connection.
    _keep: oneshot::Sender<()>,
}

pub struct Links<Id> {
    live: BTreeMap<(Id, Lane), Link>,
    next_serial: u64,
}

impl<Id: PeerId> Links<Id> {
    pub fn new() -> Self {
        Self { live: BTreeMap::new(), next_serial: 0 }
    }

    /// Whether a new connection is better than what the lane has.
    pub fn wants(&self, peer: Id, lane: Lane, incarnation: u64) -> bool {
        self.live.get(&(peer, lane)).is_none_or(|link| link.incarnation < incarnation)
    }

    /// Ends the links that this one replaces. Returns its serial, and a signal that it must end in turn.
    pub fn insert(&mut self, peer: Id, lane: Lane, incarnation: u64) -> (u64, oneshot::Receiver<()>) {
        self.live.retain(|&(id, _), link| id != peer || link.incarnation == incarnation);
        let (_keep, ended) = oneshot::channel();
        self.next_serial += 1;
        let link = Link { serial: self.next_serial, incarnation, meter: None, is_fallback: false, _keep };
        self.live.insert((peer, lane), link);
        (self.next_serial, ended)
    }

    pub fn set_lent(&mut self, serial: u64, meter: Arc<Meter>, is_fallback: bool) {
        if let Some(link) = self.live.values_mut().find(|link| link.serial == serial) {
            (link.meter, link.is_fallback) = (Some(meter), is_fallback);
        }
    }

    /// The serial of the data link to `peer`, if it uses TCP only because RDMA failed.
    pub fn fallback(&self, peer: Id) -> Option<u64> {
        self.live.get(&(peer, Lane::Data)).filter(|link| link.is_fallback).map(|link| link.serial)
    }

    pub fn meters(&self) -> Vec<(Id, Arc<Meter>)> {
        self.live.iter().filter_map(|(&(peer, _), link)| Some((peer, link.meter.clone()?))).collect()
    }

    pub fn is_linked(&self, peer: Id) -> bool {
        self.missing_lane(peer).is_none() && self.live[&(peer, Lane::Data)].meter.is_some()
    }

    pub fn remove(&mut self, serial: u64) {
        self.live.retain(|_, link| link.serial != serial);
    }

    pub fn remove_peer(&mut self, peer: Id) {
        self.live.retain(|&(id, _), _| id != peer);
    }

    pub fn missing_lane(&self, peer: Id) -> Option<Lane> {
        [Lane::Heartbeat, Lane::Data].into_iter().find(|&lane| !self.live.contains_key(&(peer, lane)))
    }
}
