//! A group whose log commits at once, unless it is stalled. It carries out the actions of its coordinator and participant.

use std::collections::BTreeMap;
use std::convert::Infallible;

use bytes::Bytes;
use commands::MemoryView;
use commands::rows::{KeyId, key_id};
use control::Leader;
use execution::Staged;
use protocol::{
    Batch, Fetch, Fetched, Frontier, Halt, NodeId, Part, Parts, Replies, Term, TransactionId, TxnBody,
    TxnMessage, TxnReply, TxnRequest, Unavailable, Vote, WriteSet,
};
use ring::GroupId;
use ringleader_txn::{
    Conditions, Coordinator, CoordinatorAction, Directory, Evaluated, Logged, Participant, ParticipantAction,
    ReplyTo, RowChanges, Target,
};

use crate::cluster::Surroundings;
use crate::describe;

#[derive(Default)]
pub struct Output {
    pub messages: Vec<TxnMessage>,
    pub lines: Vec<String>,
}

struct GroupConditions<'a> {
    surroundings: &'a Surroundings,
    is_disk_full: bool,
}

impl Directory for GroupConditions<'_> {
    fn leader(&self, group: GroupId) -> Option<Leader> {
        self.surroundings.leader(group)
    }

    fn has_erased(&self, group: GroupId) -> bool {
        self.surroundings.has_erased(group)
    }

    fn is_any_disk_full(&self) -> bool {
        self.is_disk_full
    }
}

impl Conditions for GroupConditions<'_> {
    fn can_serve(&self, _: Target) -> bool {
        true
    }

    fn full_disk(&self, _: &WriteSet, _: bool) -> Option<String> {
        self.is_disk_full.then(|| "the disk is full".into())
    }
}

/// What happens once the log has committed all before it.
enum Awaited {
    Message(TxnMessage),
    Answer(String),
    Record(TransactionId, Logged),
}

pub struct Group {
    id: GroupId,
    pub term: Term,
    pub is_disk_full: bool,
    view: MemoryView,
    /// While the log is stalled: the rows as they were committed last.
    committed: Option<BTreeMap<Bytes, Bytes>>,
    awaited: Vec<Awaited>,
    coordinator: Coordinator,
    participant: Participant,
}

impl Group {
    pub fn new(id: GroupId) -> Self {
        Self::load(id, Term(1), MemoryView::new(0))
    }

    fn load(id: GroupId, term: Term, mut view: MemoryView) -> Self {
        let mut coordinator = Coordinator::new(id, term);
        coordinator.load(&mut view, &Frontier::default()).unwrap();
        let participant = Participant::load(id, term, &mut view).unwrap();
        Self {
            id,
            term,
            is_disk_full: false,
            view,
            committed: None,
            awaited: Vec::new(),
            coordinator,
            participant,
        }
    }

    pub fn begin_next_term(&mut self) {
        let mut view = MemoryView::new(0);
        view.rows = self.committed.take().unwrap_or_else(|| self.view.rows.clone());
        *self = Self::load(self.id, self.term.next(), view);
    }

    pub fn stall(&mut self, is_stalled: bool) {
        self.committed = is_stalled.then(|| self.view.rows.clone());
    }

    pub fn submit(&mut self, batch: Batch) {
        self.coordinator.enqueue(NodeId::MIN, batch);
    }

    pub fn receive(&mut self, message: TxnMessage, surroundings: &Surroundings, out: &mut Output) {
        let (TxnMessage { from, from_term, id, body, .. }, now_ms) = (message, surroundings.now_ms);
        match body {
            TxnBody::ToParticipant(request) => {
                let coordinator = ReplyTo { node: NodeId::MIN, term: from_term, id };
                self.participant.receive(coordinator, request, &self.conditions(surroundings), now_ms)
            }
            TxnBody::ToCoordinator(reply) => self.coordinator.receive(from, id, reply, surroundings, now_ms),
            TxnBody::Inquire if self.coordinator.will_tell(id, from) => {}
            TxnBody::Inquire => {
                let body = TxnBody::ToParticipant(TxnRequest::Abort);
                let abort =
                    TxnMessage { from: self.id, from_term: self.term, to: from, term: from_term, id, body };
                self.awaited.push(Awaited::Message(abort));
            }
        }
        self.run(surroundings, out);
    }

    pub fn tick(&mut self, surroundings: &Surroundings, out: &mut Output) {
        self.coordinator.tick(surroundings, surroundings.now_ms);
        self.participant.tick(surroundings, surroundings.now_ms);
        self.run(surroundings, out);
    }

    pub fn run(&mut self, surroundings: &Surroundings, out: &mut Output) {
        let now_ms = surroundings.now_ms;
        loop {
            self.participate(out);
            self.coordinator.begin_turn();
            let has_granted = self.participant.review_waiters(&self.conditions(surroundings), now_ms);
            let Ok(start) =
                self.coordinator.next_start(now_ms, now_ms * 1000, |_, _| Ok::<_, Infallible>(true));
            let has_begun = start
                .map(|start| self.coordinator.begin(start, surroundings.setting(), surroundings, now_ms));
            let has_stepped = self.coordinator.step(surroundings, now_ms).unwrap();
            self.coordinate(out);
            if !(self.commit_log(surroundings, out) || has_granted || has_begun.is_some() || has_stepped) {
                return self.participate(out);
            }
        }
    }

    pub fn state_of(&mut self, key: &str) -> String {
        let value = describe::replies(&execute(&[b"GET", key.as_bytes()], &mut self.view));
        let lock = self.participant.locks().held(Target::Key(key_id(0, key.as_bytes())));
        let remarks = [
            lock.map(|mode| format!(", locked ({mode:?})")),
            self.participant.awaited_groups().next().map(|_| ", with a prepare record".into()),
        ];
        format!("{}: {key} is {value}{}", self.id, remarks.into_iter().flatten().collect::<String>())
    }

    fn conditions<'a>(&self, surroundings: &'a Surroundings) -> GroupConditions<'a> {
        GroupConditions { surroundings, is_disk_full: self.is_disk_full }
    }

    /// Returns whether anything waited for it.
    fn commit_log(&mut self, surroundings: &Surroundings, out: &mut Output) -> bool {
        let due = if self.committed.is_some() { Vec::new() } else { std::mem::take(&mut self.awaited) };
        let has_any = !due.is_empty();
        for awaited in due {
            match awaited {
                Awaited::Message(message) => out.messages.push(message),
                Awaited::Answer(line) => out.lines.push(line),
                Awaited::Record(id, record) => self.coordinator.logged(
                    id,
                    record,
                    &Frontier::default(),
                    surroundings,
                    surroundings.now_ms,
                ),
            }
        }
        has_any
    }

    fn coordinate(&mut self, out: &mut Output) {
        for action in self.coordinator.take_actions() {
            match action {
                CoordinatorAction::Send(_, message) => out.messages.push(message),
                CoordinatorAction::Store(changes) => self.store(changes),
                CoordinatorAction::CacheCode(_) => {}
                CoordinatorAction::CommitAtHome(id, writes) => {
                    self.participant.release(id);
                    self.store(writes.layer.rows.into_iter().collect());
                }
                CoordinatorAction::Conclude(conclusion) => {
                    let lines = conclusion.batches.iter().map(describe::answer);
                    match conclusion.is_certain {
                        true => out.lines.extend(lines),
                        false => self.awaited.extend(lines.map(Awaited::Answer)),
                    }
                }
                CoordinatorAction::AwaitLog { id, record, .. } => {
                    self.awaited.push(Awaited::Record(id, record))
                }
            }
        }
    }

    fn participate(&mut self, out: &mut Output) {
        for action in self.participant.take_actions() {
            match action {
                ParticipantAction::Send(_, message) => out.messages.push(message),
                ParticipantAction::Read(to, fetches) => {
                    let rows = fetches.iter().map(|fetch| self.read(fetch)).collect();
                    out.messages.push(self.participant.message(to, TxnReply::Read(rows)));
                }
                ParticipantAction::Evaluate(to, groups, parts) => {
                    let evaluated = self.evaluate(to.id, &parts);
                    self.participant.prepare(to, groups, evaluated);
                    self.participate(out);
                }
                ParticipantAction::Store(changes) => self.store(changes),
                ParticipantAction::Apply(writes) => self.store(writes.layer.rows.into_iter().collect()),
                ParticipantAction::Observe(_) => {}
                ParticipantAction::Vote { to, outcomes, .. } => {
                    self.reply_once_logged(to, TxnReply::Vote(Vote { outcomes, ..Vote::default() }))
                }
                ParticipantAction::Acknowledge(to) => self.reply_once_logged(to, TxnReply::Forgotten),
                ParticipantAction::Pin(..) => unreachable!("no script takes a snapshot"),
            }
        }
    }

    fn reply_once_logged(&mut self, to: ReplyTo, reply: TxnReply) {
        self.awaited.push(Awaited::Message(self.participant.message(to, reply)));
    }

    fn read(&self, fetch: &Result<Fetch, Unavailable>) -> Fetched {
        match fetch {
            Ok(Fetch::Row(key)) => Fetched::Row(self.view.rows.get(key).cloned(), Vec::new()),
            Ok(_) => Fetched::Flag(false),
            Err(cause) => Fetched::Unavailable(*cause),
        }
    }

    fn evaluate(&mut self, id: TransactionId, parts: &Parts) -> Evaluated {
        let mut evaluated = Evaluated::default();
        for chain in parts.parts.chunks(if parts.are_chained { usize::MAX } else { 1 }) {
            let (mut keys, holder) = (Vec::new(), parts.are_chained.then_some(id));
            for part in chain {
                part.part.requests().for_each_row_key(&mut |row| keys.extend(KeyId::of_row(row)));
            }
            if !keys.iter().all(|&key| self.participant.locks().is_open(key, holder)) {
                evaluated.outcomes.push((chain[0].unit, Replies::from(Halt::Conflict).into()));
                continue;
            }
            self.participant.lock(id, keys);
            let mut staged = Staged::unlimited(&mut self.view);
            for part in chain {
                let Part::Commands(commands) = &part.part else { unreachable!("no script has a MULTI") };
                let bytes = execute(&resp::arguments(&commands.frames[0]).unwrap(), &mut staged).into();
                evaluated
                    .outcomes
                    .push((part.unit, Replies { count: 1, bytes, ..Replies::default() }.into()));
            }
            evaluated.writes.push((chain[0].unit, staged.into_write_set()));
        }
        evaluated
    }

    fn store(&mut self, changes: RowChanges) {
        for (key, value) in changes {
            match value {
                Some(value) => self.view.rows.insert(key, value),
                None => self.view.rows.remove(&key),
            };
        }
    }
}

fn execute(args: &[&[u8]], view: &mut dyn commands::View) -> Vec<u8> {
    let mut reply = Vec::new();
    let mut writer = resp::Writer::new(&mut reply, resp::Protocol::Resp2);
    commands::execute(commands::resolve(args).unwrap(), args, 0, view, &mut writer).unwrap();
    reply
}
