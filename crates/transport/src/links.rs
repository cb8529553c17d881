//! Which links exist, and what the dialed addresses answered.

use std::collections::BTreeMap;
use std::sync::Arc;

use framing::Lane;
use tokio::sync::oneshot;

use crate::{ClusterId, Meter, PeerId};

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

/// What came of the latest attempt to dial an address.
#[derive(Clone, PartialEq, Eq)]
pub enum Answer<Id> {
    Myself,
    Peer(Id),
    Failed { cause: String, other_cluster: Option<ClusterId> },
}

pub struct Links<Id> {
    live: BTreeMap<(Id, Lane), Link>,
    next_serial: u64,
    /// By each address that the operator gave.
    pub seeds: BTreeMap<String, Answer<Id>>,
    pub has_met_own_cluster: bool,
}

impl<Id: PeerId> Links<Id> {
    pub fn new(seeds: &[String]) -> Self {
        let unanswered = Answer::Failed { cause: "no answer yet".into(), other_cluster: None };
        let seeds = seeds.iter().map(|address| (address.clone(), unanswered.clone())).collect();
        Self { live: BTreeMap::new(), next_serial: 0, seeds, has_met_own_cluster: false }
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

    fn is_linked(&self, peer: Id) -> bool {
        self.missing_lane(peer).is_none() && self.live[&(peer, Lane::Data)].meter.is_some()
    }

    pub fn remove(&mut self, serial: u64) {
        self.live.retain(|_, link| link.serial != serial);
    }

    pub fn remove_peer(&mut self, peer: Id) {
        self.live.retain(|&(id, _), _| id != peer);
    }

    pub fn missing_lane(&self, peer: Id) -> Option<Lane> {
        [Lane::Pulse, Lane::Data].into_iter().find(|&lane| !self.live.contains_key(&(peer, lane)))
    }

    /// Each seed that is not linked, with the cause.
    pub fn unlinked_seeds(&self) -> Vec<(String, String)> {
        let cause = |answer: &Answer<Id>| match answer {
            Answer::Myself => None,
            Answer::Peer(peer) => (!self.is_linked(*peer)).then(|| "connecting".to_owned()),
            Answer::Failed { cause, .. } => Some(cause.clone()),
        };
        self.seeds.iter().filter_map(|(address, answer)| Some((address.clone(), cause(answer)?))).collect()
    }

    /// The other cluster that most seeds belong to, unless this node has met its own.
    pub fn surrounding_cluster(&self) -> Option<ClusterId> {
        let others = self.seeds.values().filter(|&answer| *answer != Answer::Myself).count();
        let clusters = self.seeds.values().filter_map(|answer| match answer {
            Answer::Failed { other_cluster, .. } => *other_cluster,
            _ => None,
        });
        let has_majority =
            |cluster: &ClusterId| clusters.clone().filter(|other| other == cluster).count() * 2 > others;
        clusters.clone().find(has_majority).filter(|_| !self.has_met_own_cluster)
    }
}
