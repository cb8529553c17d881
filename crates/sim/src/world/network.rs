//! Ordered data links that break, and heartbeats that travel beside them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use protocol::{MAIN_WORKER, Member, NodeId, ProtocolVersion, VersionRange};
use worker::PeerMessage;

use super::{Crash, MachineId, World};

/// How often links are dialled and timed out.
const TEND_US: u64 = 20_000;
/// The longest that a message which is not urgent is held.
const HOLD_US: u64 = 4_000;
/// The longest that a link to a restarted machine seems alive.
const DEAD_LINK_US: u64 = 200_000;

pub(super) type LinkId = u64;

#[derive(Default)]
pub(super) struct Network {
    /// Each end, by its link and its machine.
    ends: BTreeMap<(LinkId, MachineId), End>,
    /// Directions in which nothing arrives, and those in which only heartbeats do.
    cut: BTreeSet<(MachineId, MachineId)>,
    congested: BTreeSet<(MachineId, MachineId)>,
    messages_sent: u64,
    newest_message: ProtocolVersion,
    traffic: BTreeMap<(MachineId, MachineId), Traffic>,
}

/// The data of one direction between two machines.
#[derive(Default)]
struct Traffic {
    bytes: u64,
    /// What it carries, if a script has set that.
    bytes_per_ms: Option<u64>,
    /// When all that was sent at a limited rate will have left.
    busy_until_us: u64,
}

struct End {
    peer: MachineId,
    member: Member,
    build: VersionRange,
    /// What is on its way to this end, and the earliest time at which each packet arrives.
    incoming: VecDeque<(u64, Packet)>,
    /// Whether its process has learnt of the link.
    accepted: bool,
    /// A broken end gets nothing beyond what is on its way.
    broken: bool,
    silent_us: u64,
}

enum Packet {
    Hello,
    Message(Vec<u8>),
    Closed,
}

impl World {
    /// Nothing gets from `from` to `to`. Data waits until the link times out, and heartbeats are lost.
    pub fn cut(&mut self, from: MachineId, to: MachineId) {
        self.note(format_args!("n{from} can't reach n{to}"));
        self.network.cut.insert((from, to));
    }

    /// Data from `from` to `to` waits, as if behind bulk data. Heartbeats pass.
    pub fn congest(&mut self, from: MachineId, to: MachineId) {
        self.note(format_args!("data from n{from} to n{to} waits"));
        self.network.congested.insert((from, to));
    }

    /// Data from `from` to `to` moves at this rate. Heartbeats pass.
    pub fn limit_rate(&mut self, from: MachineId, to: MachineId, bytes_per_ms: u64) {
        self.note(format_args!("data from n{from} to n{to} moves at {bytes_per_ms} bytes per ms"));
        self.network.traffic.entry((from, to)).or_default().bytes_per_ms = Some(bytes_per_ms);
    }

    /// Cuts both directions between `side` and all other machines.
    pub fn partition(&mut self, side: &[MachineId]) {
        for outside in self.machines().filter(|id| !side.contains(id)) {
            for &inside in side {
                self.cut(inside, outside);
                self.cut(outside, inside);
            }
        }
    }

    pub fn heal_network(&mut self) {
        self.note(format_args!("the network heals"));
        self.network.cut.clear();
        self.network.congested.clear();
        for (link, id) in self.network.ends.keys().copied().collect::<Vec<_>>() {
            let delay_us = self.draw(|tuning| &tuning.latency_us);
            self.after(delay_us, move |world| world.deliver(link, id));
        }
    }

    /// Breaks the link. Of the messages on their way, the first `spared` in each direction still arrive.
    /// Each side learns of it within `notice_ms`, and what is spared may come as late as that.
    pub fn reset_link(&mut self, one: MachineId, other: MachineId, spared: usize, notice_ms: u64) {
        let Some(link) = self.link_between(one, other) else { return };
        self.note(format_args!("the link of n{one} and n{other} breaks"));
        for id in [one, other] {
            let delay_us = self.rng.u64(0..=notice_ms * 1000);
            let Some(end) = self.network.ends.get_mut(&(link, id)).filter(|end| !end.broken) else {
                continue;
            };
            end.incoming.truncate(spared);
            end.incoming.iter_mut().for_each(|(at_us, _)| *at_us = self.now_us + delay_us);
            self.enqueue(link, id, Packet::Closed, delay_us);
        }
    }

    pub fn is_linked(&self, id: MachineId, peer: MachineId) -> bool {
        self.link_between(id, peer).is_some()
    }

    /// How many messages have been put on data links.
    pub fn messages_sent(&self) -> u64 {
        self.network.messages_sent
    }

    /// The latest protocol version of which a message has arrived.
    pub fn newest_message(&self) -> ProtocolVersion {
        self.network.newest_message
    }

    /// How many bytes `from` has put on data links to `to`.
    pub fn bytes_sent(&self, from: MachineId, to: MachineId) -> u64 {
        self.network.traffic.get(&(from, to)).map_or(0, |traffic| traffic.bytes)
    }

    /// How many bytes from `from` have yet to arrive, at any node.
    pub fn bytes_in_flight(&self, from: MachineId) -> usize {
        let packets = self.network.ends.values().filter(|end| end.peer == from).flat_map(|end| &end.incoming);
        packets.map(|(_, packet)| if let Packet::Message(bytes) = packet { bytes.len() } else { 0 }).sum()
    }

    fn latency_us(&mut self, from: MachineId, to: MachineId) -> u64 {
        let sites = [from, to].map(|id| self.machines[id].site);
        let far_us =
            sites.iter().filter(|_| sites[0] != sites[1]).map(|&site| self.tuning.site_delays_us[site]);
        far_us.sum::<u64>() + self.draw(|tuning| &tuning.latency_us)
    }

    /// Counts the bytes, and returns how long it takes until they have left.
    fn transmit(&mut self, from: MachineId, to: MachineId, bytes: u64) -> u64 {
        let traffic = self.network.traffic.entry((from, to)).or_default();
        traffic.bytes += bytes;
        let is_far = self.machines[from].site != self.machines[to].site;
        let Some(bytes_per_ms) = traffic.bytes_per_ms.or(is_far.then_some(self.tuning.far_bytes_per_ms))
        else {
            return 0;
        };
        traffic.busy_until_us = traffic.busy_until_us.max(self.now_us) + bytes * 1000 / bytes_per_ms;
        traffic.busy_until_us - self.now_us
    }

    pub(super) fn send(&mut self, from: MachineId, to: NodeId, message: &PeerMessage, urgent: bool) {
        let links = &self.machines[from].process.as_ref().expect("the sender runs").links;
        let leads_there =
            |(_, link): &(&MachineId, &LinkId)| self.network.ends[&(**link, from)].member.id == to;
        let Some((&peer, &link)) = links.iter().find(leads_there) else { return };
        if tracing::enabled!(tracing::Level::INFO) {
            self.note(format_args!("n{from} > n{peer}: {:.400}", format!("{message:?}")));
        }
        let bytes = postcard::to_stdvec(message).expect("messages are plain data");
        self.absorb(&bytes);
        self.network.messages_sent += 1;
        let held_us = if urgent { 0 } else { self.rng.u64(0..=HOLD_US) };
        let delay_us = held_us + self.transmit(from, peer, bytes.len() as u64) + self.latency_us(from, peer);
        self.enqueue(link, peer, Packet::Message(bytes), delay_us);
    }

    pub(super) fn keep_pulsing(&mut self, id: MachineId, interval_us: u64) {
        self.after_in_process(id, interval_us, move |world| {
            if !world.process(id).paused {
                world.send_heartbeats(id);
            }
            world.keep_pulsing(id, interval_us);
        });
    }

    pub(super) fn send_heartbeats(&mut self, from: MachineId) {
        let sender = self.node_id(from);
        for to in self.process(from).links.keys().copied().collect::<Vec<_>>() {
            let (heartbeat, delay_us) = (self.process(from).heartbeat.clone(), self.latency_us(from, to));
            if !self.network.cut.contains(&(from, to)) {
                self.after_in_process(to, delay_us, move |world| {
                    world.process(to).loops[MAIN_WORKER].inbox.push(Box::new(move |process| {
                        process.node.receive_heartbeat(sender, &heartbeat);
                        Ok(())
                    }));
                });
            }
        }
    }

    pub(super) fn drop_links_of(&mut self, id: MachineId, crash: Crash) {
        let own = self.network.ends.extract_if(.., |&(_, machine), _| machine == id);
        for (link, peer) in own.map(|((link, _), end)| (link, end.peer)).collect::<Vec<_>>() {
            let Some(end) = self.network.ends.get_mut(&(link, peer)).filter(|end| !end.broken) else {
                continue;
            };
            end.incoming.truncate(self.rng.usize(0..=end.incoming.len()));
            if matches!(crash, Crash::Kill) {
                self.close_towards(link, peer);
            }
        }
    }

    /// A machine that is back answers the next packet on a link of its former life with a reset.
    pub(super) fn reset_dead_links_to(&mut self, id: MachineId) {
        let dead = self.network.ends.iter().filter(|(_, end)| end.peer == id);
        for (link, peer) in dead.map(|(&key, _)| key).collect::<Vec<_>>() {
            let delay_us = self.rng.u64(0..=DEAD_LINK_US);
            self.enqueue(link, peer, Packet::Closed, delay_us);
        }
    }

    pub(super) fn tend_links(&mut self) {
        for (link, id) in self.network.ends.keys().copied().collect::<Vec<_>>() {
            self.time_out(link, id);
        }
        for id in self.machines() {
            for peer in self.machines() {
                if self.can_dial(id, peer) {
                    self.connect(id, peer);
                }
            }
        }
        self.after(TEND_US, Self::tend_links);
    }

    fn time_out(&mut self, link: LinkId, id: MachineId) {
        let peer = self.network.ends[&(link, id)].peer;
        let heard = self.network.ends.contains_key(&(link, peer)) && self.can_talk(id, peer);
        let end = self.network.ends.get_mut(&(link, id)).expect("just seen");
        end.silent_us = if heard { 0 } else { end.silent_us + self.rng.u64(0..=2 * TEND_US) };
        if end.silent_us > self.tuning.link_timeout_ms * 1000 {
            self.close(link, id);
        }
    }

    fn can_talk(&self, one: MachineId, other: MachineId) -> bool {
        let awake = |id: MachineId| self.machines[id].process.as_ref().is_some_and(|process| !process.paused);
        let cut = &self.network.cut;
        let versions = |id: MachineId| Some(self.machines[id].process.as_ref()?.versions);
        let share_a_version = || versions(one)?.common(versions(other)?);
        awake(one)
            && awake(other)
            && share_a_version().is_some()
            && !cut.contains(&(one, other))
            && !cut.contains(&(other, one))
    }

    fn can_dial(&self, id: MachineId, peer: MachineId) -> bool {
        let (Some(dialler), Some(listener)) = (&self.machines[id].process, &self.machines[peer].process)
        else {
            return false;
        };
        let being_dialled = || {
            let end = listener.links.get(&id).and_then(|&link| self.network.ends.get(&(link, id)));
            end.is_some_and(|end| !end.accepted)
        };
        id != peer
            && !dialler.links.contains_key(&peer)
            && (self.machines[id].join.contains(&peer) || dialler.dialled.contains(&peer))
            && dialler.cluster.zip(listener.cluster).is_none_or(|(ours, theirs)| ours == theirs)
            && self.can_talk(id, peer)
            && !being_dialled()
    }

    fn connect(&mut self, dialler: MachineId, listener: MachineId) {
        let link = self.serial();
        for (id, peer) in [(dialler, listener), (listener, dialler)] {
            let (member, incoming) = (self.machines[peer].member.clone(), VecDeque::new());
            let build = self.machines[peer].build;
            let end = End { peer, member, build, incoming, accepted: false, broken: false, silent_us: 0 };
            self.network.ends.insert((link, id), end);
        }
        let delay_us = self.latency_us(dialler, listener);
        self.enqueue(link, listener, Packet::Hello, delay_us);
        self.accept(link, dialler);
    }

    /// The link replaces any older one to that machine, whose last messages may still come.
    fn accept(&mut self, link: LinkId, id: MachineId) {
        let end = self.network.ends.get_mut(&(link, id)).expect("an open end");
        end.accepted = true;
        let (peer, member, build) = (end.peer, end.member.clone(), end.build);
        match self.link_between(id, peer) {
            Some(newer) if newer > link => return self.close(link, id),
            Some(older) if self.network.ends[&(older, id)].member.id != member.id => self.close(older, id),
            Some(older) => self.close_towards(older, peer),
            None => {}
        }
        self.note(format_args!("n{id} is linked to n{peer}"));
        self.process(id).links.insert(peer, link);
        self.tell(id, move |node| node.link_up(member, build));
    }

    fn close(&mut self, link: LinkId, id: MachineId) {
        let End { peer, member, .. } = self.network.ends.remove(&(link, id)).expect("an open end");
        self.close_towards(link, peer);
        if self.link_between(id, peer) == Some(link) {
            self.note(format_args!("n{id} loses its link to n{peer}"));
            self.process(id).links.remove(&peer);
            self.tell(id, move |node| node.link_down(member.id));
        }
    }

    fn close_towards(&mut self, link: LinkId, id: MachineId) {
        let delay_us = self.draw(|tuning| &tuning.latency_us);
        self.enqueue(link, id, Packet::Closed, delay_us);
    }

    /// Packets that were held leave with this one.
    fn enqueue(&mut self, link: LinkId, to: MachineId, packet: Packet, delay_us: u64) {
        let Some(end) = self.network.ends.get_mut(&(link, to)).filter(|end| !end.broken) else { return };
        let at_us = self.now_us + delay_us;
        let later = end.incoming.iter_mut().rev().take_while(|(earlier_us, _)| *earlier_us > at_us);
        later.for_each(|(earlier_us, _)| *earlier_us = at_us);
        end.broken = matches!(packet, Packet::Closed);
        end.incoming.push_back((at_us, packet));
        self.after(delay_us, move |world| world.deliver(link, to));
    }

    fn deliver(&mut self, link: LinkId, id: MachineId) {
        while let Some(end) = self.network.ends.get_mut(&(link, id))
            && !self.network.cut.contains(&(end.peer, id))
            && !self.network.congested.contains(&(end.peer, id))
            && let Some((_, packet)) = end.incoming.pop_front_if(|(at_us, _)| *at_us <= self.now_us)
        {
            let sender = end.member.id;
            match packet {
                Packet::Hello => self.accept(link, id),
                Packet::Closed => self.close(link, id),
                Packet::Message(bytes) => {
                    let message: PeerMessage =
                        postcard::from_bytes(&bytes).expect("a message survives its encoding");
                    assert!(
                        message.since() <= self.machines[id].build.newest,
                        "n{id} can't read {message:?}"
                    );
                    self.network.newest_message = self.network.newest_message.max(message.since());
                    self.try_tell(id, move |node| node.receive(sender, message));
                }
            }
        }
    }

    fn link_between(&self, id: MachineId, peer: MachineId) -> Option<LinkId> {
        self.machines[id].process.as_ref()?.links.get(&peer).copied()
    }
}
