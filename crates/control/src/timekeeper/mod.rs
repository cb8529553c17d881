//! The Unix time that a node goes by, so that one wrong clock neither expires keys nor stamps them.
//!
//! Every node reads a voter's clock by a round trip, as NTP does, and again whenever the time in that voter's
//! heartbeat does not fit the reading. It goes by the first of these that there is:
//!
//! 1. Its own clock, if most voters agree with it.
//! 2. A clock that most voters agree with.
//! 3. The time that they last agreed on, carried on by this node's steady clock or by another's.
//! 4. The median of the clocks that it can read. Of two middle ones the earlier expires keys and the later
//!    stamps them, so that no key goes early whichever is right. If they are far apart, nothing is stamped.
//!
//! After a start, a stall or a jump of the time, the node *checks*: it forgets its readings and takes new ones.
//! Its leaders wait for that, which takes one round trip if enough voters answer.

mod readings;
mod span;

use std::collections::BTreeMap;
use std::mem::discriminant;

use protocol::{
    ClockHealth, ClockMessage, Member, NodeId, NodeMessage, NodeRecord, Now, Outbox, Role, Topology,
};

use self::readings::{Reading, VoterClocks};
use self::span::{Span, offset_of};
use crate::peers::Peers;

/// Clocks that are this close agree.
const TOLERANCE_MS: u64 = 250;
/// How often the clocks are compared, and the time in the heartbeat is renewed.
const ROUND_MS: u64 = 1_000;
/// How long a check waits for voters that don't answer.
const CHECK_PATIENCE_MS: u64 = 2_000;
/// For this long after a start, voters that are lost or removed still count. The survivor of a recovery must not
/// be a majority by itself before others can join.
const LOST_VOTERS_COUNT_MS: u64 = 600_000;
/// A turn that is this late follows a stall, or a jump of the steady clock itself.
const STALL_MS: u64 = 1_000;

#[derive(Clone, Copy)]
struct Check {
    ends_ms: u64,
    /// Whether the steady clock is known to have carried the agreed time on.
    trusts_steady: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TimeBasis(bool, Option<i64>, u64, bool);

/// An *offset* here is a Unix time less this node's steady time, in milliseconds.
#[derive(Clone)]
pub struct Timekeeper {
    name: String,
    heartbeat_interval_ms: u64,
    started_ms: u64,
    now: Now,
    /// The steady time of the last [`Self::advance`].
    advanced_ms: u64,
    /// Messages wait for the turn, because only that knows the time.
    inbox: Vec<(NodeId, ClockMessage)>,
    /// The voters whose heartbeats have shown a new time since the last turn.
    shown: Vec<NodeId>,
    /// The nodes to ask in the next turn.
    unread: Vec<NodeId>,
    asks_all: bool,
    readings: BTreeMap<NodeId, Reading>,
    /// Answers to earlier questions are ignored.
    read_since_ms: u64,
    next_round_ms: u64,
    /// The own clock at the last round.
    round_wall_ms: u64,
    check: Option<Check>,
    /// The offset that most voters last agreed on.
    agreed: Option<i64>,
    /// The own clock's offset when it was last compared.
    compared: i64,
    /// The offset that the node goes by in place of its own clock's.
    substitute: Option<i64>,
    doubt_ms: u64,
    health: ClockHealth,
}

impl Timekeeper {
    pub fn new(name: String, heartbeat_interval_ms: u64, now: Now) -> Self {
        let mut keeper = Self {
            name,
            heartbeat_interval_ms,
            started_ms: now.steady_ms,
            now,
            advanced_ms: now.steady_ms,
            inbox: Vec::new(),
            shown: Vec::new(),
            unread: Vec::new(),
            asks_all: false,
            readings: BTreeMap::new(),
            read_since_ms: 0,
            next_round_ms: 0,
            round_wall_ms: 0,
            check: None,
            agreed: None,
            compared: 0,
            substitute: None,
            doubt_ms: 0,
            health: ClockHealth::Unknown,
        };
        keeper.begin_check(false);
        keeper
    }

    pub fn wall_us(&self) -> u64 {
        let by_offset = |offset| self.now.steady_ms.saturating_add_signed(offset).saturating_mul(1000);
        self.substitute.map_or(self.now.wall_us, by_offset)
    }

    /// How much later than [`Self::wall_us`] it may be.
    pub fn doubt_ms(&self) -> u64 {
        self.doubt_ms
    }

    /// While this holds, nothing may be decided by the time.
    pub fn is_checking(&self) -> bool {
        self.check.is_some()
    }

    /// Whether the time rests on more than one clock of several.
    pub fn is_confirmed(&self) -> bool {
        self.health != ClockHealth::Unknown
    }

    pub fn health(&self) -> ClockHealth {
        self.health
    }

    /// The own clock as of the last round, for this node's heartbeat.
    pub fn shown_ms(&self) -> u64 {
        self.round_wall_ms
    }

    pub fn receive_heartbeat(&mut self, from: NodeId, shown_ms: u64) {
        if let Some(reading) = self.readings.get_mut(&from)
            && std::mem::replace(&mut reading.shown_ms, shown_ms) != shown_ms
        {
            self.shown.push(from);
        }
    }

    pub fn link_up(&mut self, node: NodeId) {
        self.unread.push(node);
    }

    pub fn link_down(&mut self, node: NodeId) {
        self.readings.remove(&node);
        self.inbox.retain(|(from, _)| *from != node);
    }

    pub fn receive(&mut self, from: NodeId, message: ClockMessage) {
        self.inbox.push((from, message));
    }

    /// Call first in every turn. `now` must have been read after the messages came.
    pub fn advance(&mut self, now: Now, topology: Option<&Topology>, peers: &Peers, outbox: &mut Outbox) {
        self.notice_jumps(now);
        self.advanced_ms = now.steady_ms;
        self.detect_drift();
        if now.steady_ms >= self.next_round_ms {
            (self.next_round_ms, self.round_wall_ms) = (now.steady_ms + ROUND_MS, now.wall_us / 1000);
            // More readings are more exact, and another voter may have learnt the agreed time.
            self.asks_all |= self.agreed.is_none()
                || self.health != ClockHealth::Right
                || self.readings.values().any(|reading| reading.clock.width() > TOLERANCE_MS);
        } else if !self.is_checking() && self.inbox.is_empty() && self.unread.is_empty() {
            return;
        }
        let questions = self.take_answers();
        match (topology, &mut self.check) {
            (Some(topology), _) => self.compare(topology, peers, outbox.me),
            (None, Some(check)) => check.ends_ms = now.steady_ms + CHECK_PATIENCE_MS,
            (None, None) => {}
        }
        for (node, asked_ms) in questions {
            let correction_ms = self.trusted_offset().map(|agreed| agreed.saturating_sub(self.own_offset()));
            let answer = ClockMessage::Answer { asked_ms, wall_ms: now.wall_us / 1000, correction_ms };
            outbox.send(node, NodeMessage::Clock(answer));
        }
        self.ask(peers, outbox);
    }

    /// All that the copy of another worker does in a turn. A check that this begins lasts until the next copy.
    pub(crate) fn notice_jumps(&mut self, now: Now) {
        self.now = now;
        if now.steady_ms.abs_diff(self.advanced_ms) > self.heartbeat_interval_ms + STALL_MS {
            self.begin_check(false);
        } else if !self.is_checking()
            && self.substitute.is_none()
            && self.own_offset().abs_diff(self.compared) > TOLERANCE_MS
        {
            self.substitute = Some(self.compared);
            self.begin_check(true);
        }
    }

    /// What copies must learn of at once.
    pub fn basis(&self) -> TimeBasis {
        TimeBasis(self.is_checking(), self.substitute, self.doubt_ms, self.is_confirmed())
    }

    fn own_offset(&self) -> i64 {
        offset_of(self.now.wall_us / 1000, self.now.steady_ms)
    }

    fn trusted_offset(&self) -> Option<i64> {
        self.agreed.filter(|_| self.check.is_none_or(|check| check.trusts_steady))
    }

    fn begin_check(&mut self, trusts_steady: bool) {
        self.check = Some(Check { ends_ms: self.now.steady_ms + CHECK_PATIENCE_MS, trusts_steady });
        self.readings.clear();
        self.read_since_ms = self.now.steady_ms;
        self.asks_all = true;
    }

    /// Asks again for each clock whose heartbeat does not fit its reading, allowing for the heartbeat's delay.
    fn detect_drift(&mut self) {
        for node in self.shown.drain(..) {
            let Some(Reading { clock, shown_ms, .. }) = self.readings.get(&node) else { continue };
            let sent_ms = self.now.steady_ms.saturating_sub(3 * self.heartbeat_interval_ms + clock.width());
            if Span::measured(*shown_ms, sent_ms, self.now.steady_ms).distance(*clock) > 0 {
                self.unread.push(node);
            }
        }
    }

    fn ask(&mut self, peers: &Peers, outbox: &mut Outbox) {
        let (asked_ms, asks_all) = (self.now.steady_ms, std::mem::take(&mut self.asks_all));
        let is_asked = |member: &&Member| member.role == Role::Voter || self.agreed.is_none();
        for node in peers.iter().map(|peer| &peer.member).filter(is_asked).map(|member| member.id) {
            if node != outbox.me && (asks_all || self.unread.contains(&node)) {
                outbox.send(node, NodeMessage::Clock(ClockMessage::Ask { asked_ms }));
            }
        }
        self.unread.clear();
    }

    /// Turns the answers in the inbox into readings, and returns its questions.
    fn take_answers(&mut self) -> Vec<(NodeId, u64)> {
        let mut questions = Vec::new();
        for (from, message) in self.inbox.drain(..) {
            match message {
                ClockMessage::Ask { asked_ms } => questions.push((from, asked_ms)),
                ClockMessage::Answer { asked_ms, wall_ms, correction_ms } => {
                    if (self.read_since_ms..=self.now.steady_ms).contains(&asked_ms) {
                        let old = self.readings.get(&from);
                        let clock = Span::measured(wall_ms, asked_ms, self.now.steady_ms);
                        let clock = old.map_or(clock, |old| clock.narrowed_by(old.clock));
                        let agreed = correction_ms.map(|correction_ms| clock.shifted(correction_ms));
                        let shown_ms = old.map_or(0, |old| old.shown_ms);
                        self.readings.insert(from, Reading { clock, agreed, shown_ms });
                    }
                }
            }
        }
        questions
    }

    /// Decides which time to go by, and ends the check if the readings suffice.
    fn compare(&mut self, topology: &Topology, peers: &Peers, me: NodeId) {
        let voters = self.read_voters(topology, peers, me);
        let majority = self.majority_clock(&voters);
        if let Some(majority) = majority {
            // Readings of different ages can show a majority that never was, so a jump is confirmed by fresh ones.
            let has_jumped = |agreed| majority.distance(Span::exact(agreed)) > TOLERANCE_MS;
            if !self.is_checking() && self.agreed.is_some_and(has_jumped) {
                return self.begin_check(true);
            }
            self.agreed = Some(majority.estimate(self.agreed));
        } else {
            let known = self.trusted_offset().or(voters.last_agreed_offset());
            let has_enough = known.is_some() && voters.are_all_live_ones_read;
            if !has_enough && self.check.is_some_and(|check| self.now.steady_ms < check.ends_ms) {
                return;
            }
            self.agreed = known.or(self.agreed);
        }
        self.check = None;
        let readings = if self.agreed.is_some() {
            self.readings
                .retain(|&node, _| peers.get(node).is_some_and(|peer| peer.member.role == Role::Voter));
            voters.others
        } else {
            // Without an agreed time, the clocks of observers and of nodes that wait to be admitted count too.
            self.readings.iter().filter(|(node, _)| peers.is_alive(**node)).map(|(_, it)| *it).collect()
        };
        self.choose_time(&readings);
        self.set_health(self.judge_own_clock(&readings, majority.is_some()));
    }

    fn read_voters(&self, topology: &Topology, peers: &Peers, me: NodeId) -> VoterClocks {
        let counts_lost = self.now.steady_ms < self.started_ms + LOST_VOTERS_COUNT_MS;
        let counts = |record: &&NodeRecord| {
            record.member.role == Role::Voter
                && (counts_lost || record.leaving.is_none() || peers.is_alive(record.member.id))
        };
        let voters = || topology.nodes.values().filter(counts).map(|record| record.member.id);
        let live_others = || voters().filter(|&voter| voter != me && peers.is_alive(voter));
        VoterClocks {
            voter_count: voters().count(),
            own: voters().any(|voter| voter == me).then_some(Span::exact(self.own_offset())),
            others: live_others().filter_map(|voter| self.readings.get(&voter).copied()).collect(),
            are_all_live_ones_read: live_others().all(|voter| self.readings.contains_key(&voter)),
        }
    }

    /// The own clock if most voters agree with it, or else the most exactly known one that they do agree with.
    fn majority_clock(&self, voters: &VoterClocks) -> Option<Span> {
        let own = Span::exact(self.own_offset());
        if voters.most_agree_with(own, self.own_tolerance_ms()) {
            return Some(own);
        }
        let others = voters.others.iter().map(|reading| reading.clock);
        others.filter(|&clock| voters.most_agree_with(clock, TOLERANCE_MS)).min_by_key(|clock| clock.width())
    }

    /// Stricter for a clock that was dropped, so that one at the limit is not taken and dropped over and over.
    fn own_tolerance_ms(&self) -> u64 {
        if self.substitute.is_some() { TOLERANCE_MS / 2 } else { TOLERANCE_MS }
    }

    /// Goes by the agreed time, or else by the median of `readings` and the own clock.
    fn choose_time(&mut self, readings: &[Reading]) {
        self.compared = self.own_offset();
        let all = readings.iter().map(|reading| reading.clock).chain([Span::exact(self.compared)]);
        let (earliest, latest) = self.agreed.map_or_else(|| medians(all), |agreed| (agreed, agreed));
        self.substitute = (self.compared.abs_diff(earliest) > self.own_tolerance_ms()).then_some(earliest);
        self.doubt_ms = Some(latest.abs_diff(earliest)).filter(|&ms| ms > TOLERANCE_MS).unwrap_or(0);
    }

    fn judge_own_clock(&self, readings: &[Reading], has_majority: bool) -> ClockHealth {
        let own = Span::exact(self.compared);
        let differs =
            |reading: &Reading| reading.agreed.unwrap_or(reading.clock).distance(own) > TOLERANCE_MS;
        match self.agreed.and(self.substitute) {
            Some(agreed) => ClockHealth::Wrong { ahead_ms: self.compared.saturating_sub(agreed) },
            None if !has_majority && readings.iter().any(differs) => ClockHealth::Disputed,
            None if self.agreed.is_none() && readings.is_empty() => ClockHealth::Unknown,
            None => ClockHealth::Right,
        }
    }

    fn set_health(&mut self, health: ClockHealth) {
        let before = std::mem::replace(&mut self.health, health);
        if discriminant(&before) == discriminant(&health) {
            return;
        }
        if let Some(warning) = health.warning(&self.name) {
            tracing::warn!("{warning}");
        } else if health == ClockHealth::Right && before != ClockHealth::Unknown {
            tracing::info!("this node's clock agrees with the voters' again");
        }
    }
}

/// The two middle offsets, which are one if the number of clocks is odd.
fn medians(clocks: impl Iterator<Item = Span>) -> (i64, i64) {
    let mut offsets: Vec<_> = clocks.map(Span::middle).collect();
    offsets.sort_unstable();
    (offsets[(offsets.len() - 1) / 2], offsets[offsets.len() / 2])
}
