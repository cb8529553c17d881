//! A group whose log commits at once. It carries out the actions of its coordinator and participant.

use bytes::Bytes;
use commands::MemoryView;
use protocol::{
    Batch, Fetch, Fetched, Frontier, NodeId, Term, TransactionId, TxnBody, TxnMessage, TxnReply, TxnRequest,
    WriteSet,
};
use ring::{GroupId, point_of};
use ringleader_txn::{
    Conditions, Coordinator, CoordinatorAction, Directory, Participant, ParticipantAction, PrepareRecord,
    Progress, ReplyTo, RowChanges, commit_record_row,
};
use storage::record_bytes;

use crate::cluster::Surroundings;
use crate::describe;

#[derive(Default)]
pub struct Output {
    pub messages: Vec<TxnMessage>,
    pub lines: Vec<String>,
}

pub struct Disk {
    pub is_full: bool,
}

impl Conditions for Disk {
    fn can_serve(&self, _: &Fetch) -> bool {
        true
    }

    fn full_disk(&self, _: &WriteSet, _: bool) -> Option<String> {
        self.is_full.then(|| "the disk is full".into())
    }
}

pub struct Group {
    id: GroupId,
    pub term: Term,
    pub disk: Disk,
    view: MemoryView,
    coordinator: Coordinator,
    participant: Participant,
}

impl Group {
    pub fn new(id: GroupId) -> Self {
        let term = Term(1);
        let (coordinator, participant) = (Coordinator::new(id, term), Participant::new(id, None));
        Self { id, term, disk: Disk { is_full: false }, view: MemoryView::new(0), coordinator, participant }
    }

    pub fn begin_next_term(&mut self) {
        self.term = self.term.next();
        self.coordinator = Coordinator::new(self.id, self.term);
        self.participant = Participant::new(self.id, PrepareRecord::load(&mut self.view).unwrap());
    }

    pub fn submit(&mut self, batch: Batch) {
        self.coordinator.enqueue(NodeId::MIN, batch);
    }

    pub fn receive(&mut self, message: TxnMessage, surroundings: &Surroundings, out: &mut Output) {
        let TxnMessage { from, id, body, .. } = message;
        match body {
            TxnBody::ToParticipant(request) => self.participant.receive(
                ReplyTo { node: NodeId::MIN, id },
                request,
                &self.disk,
                surroundings.now_ms,
            ),
            TxnBody::ToCoordinator(reply) => self.coordinator.receive(from, id, reply),
            TxnBody::Inquire if self.coordinator.is_undecided(id) => {}
            TxnBody::Inquire => {
                let has_committed = self.view.rows.get(&commit_record_row(from)) == Some(&record_bytes(&id));
                let decision =
                    if has_committed { TxnRequest::Commit(Frontier::default()) } else { TxnRequest::Abort };
                out.messages.extend(
                    surroundings.leader(from).map(|leader| self.request(from, leader.term, id, decision)),
                );
            }
        }
        self.run(surroundings, out);
    }

    pub fn tick(&mut self, surroundings: &Surroundings, out: &mut Output) {
        self.coordinator.tick(surroundings);
        self.participant.tick(surroundings, surroundings.now_ms);
        self.run(surroundings, out);
    }

    pub fn run(&mut self, surroundings: &Surroundings, out: &mut Output) {
        self.participate(out);
        while self.coordinator.due_ms(true).is_some_and(|due_ms| due_ms <= surroundings.now_ms) {
            self.coordinate(surroundings, out);
        }
        self.participant.review_waiters(&self.disk, surroundings, surroundings.now_ms);
        self.participate(out);
    }

    pub fn state_of(&mut self, key: &str) -> String {
        let (args, mut reply) = ([b"GET", key.as_bytes()], Vec::new());
        let mut writer = resp::Writer::new(&mut reply, resp::Protocol::Resp2);
        commands::execute(commands::resolve(&args).unwrap(), &args, 0, &mut self.view, &mut writer).unwrap();
        let (point, locks) = (point_of(key.as_bytes()), self.participant.locks());
        let lock = match (locks.blocks(point..=point), locks.awaited_home()) {
            (false, _) => "",
            (true, None) => ", locked",
            (true, Some(_)) => ", locked and prepared",
        };
        format!("{}: {key} is {}{lock}", self.id, describe::replies(&reply))
    }

    fn coordinate(&mut self, surroundings: &Surroundings, out: &mut Output) {
        let now_ms = surroundings.now_ms;
        let Some((id, _)) = self.coordinator.running() else {
            let Ok(batches) =
                self.coordinator.next_batches(now_ms, |_, _| Ok::<_, std::convert::Infallible>(true));
            return self.coordinator.begin(batches, surroundings.setting());
        };
        if self.coordinator.step(surroundings, now_ms).unwrap() == Progress::Prepared {
            self.commit(id, out);
        }
        for action in self.coordinator.take_actions() {
            match action {
                CoordinatorAction::Send(_, message) => out.messages.push(message),
                CoordinatorAction::Refuse(_, ticket, outcomes) => {
                    out.lines.push(describe::answer(ticket, &outcomes))
                }
            }
        }
    }

    fn commit(&mut self, id: TransactionId, out: &mut Output) {
        let commit = self.coordinator.commit();
        self.participant.release_at_home(id);
        self.store(commit.own_writes.layer.rows.into_iter().collect());
        for (group, leader) in commit.prepared {
            self.view.rows.insert(commit_record_row(group), record_bytes(&id));
            out.messages.push(self.request(group, leader.term, id, TxnRequest::Commit(Frontier::default())));
        }
        out.lines.extend(
            commit.batches.iter().map(|(_, batch, outcomes)| describe::answer(batch.ticket, outcomes)),
        );
    }

    fn participate(&mut self, out: &mut Output) {
        for action in self.participant.take_actions() {
            match action {
                ParticipantAction::Send(_, message) => out.messages.push(message),
                ParticipantAction::Read(to, fetches) => {
                    let rows =
                        fetches.iter().map(|fetch| Fetched::Row(self.row_for(to.id, fetch), Vec::new()));
                    out.messages.push(to.message(self.id, TxnReply::Read(rows.collect())));
                }
                ParticipantAction::Store(changes) => self.store(changes),
                ParticipantAction::Apply(writes, _) => self.store(writes.layer.rows.into_iter().collect()),
                ParticipantAction::Vote { to, .. } => {
                    out.messages.push(to.message(self.id, TxnReply::Prepared(Frontier::default())))
                }
                ParticipantAction::Requeue(from, request) => {
                    let message = self.request(self.id, self.term, from.id, request);
                    out.messages.push(TxnMessage { from: from.id.home, ..message });
                }
                ParticipantAction::Pin(..) => unreachable!("no script takes a snapshot"),
            }
        }
    }

    fn row_for(&self, id: TransactionId, fetch: &Fetch) -> Option<Bytes> {
        let key = fetch.row().expect("the scripts use only strings");
        let prepared = self.participant.prepared_rows_for(id).and_then(|rows| rows.get(key));
        prepared.unwrap_or_else(|| self.view.rows.get(key)).cloned()
    }

    fn store(&mut self, changes: RowChanges) {
        for (key, value) in changes {
            match value {
                Some(value) => self.view.rows.insert(key, value),
                None => self.view.rows.remove(&key),
            };
        }
    }

    fn request(&self, to: GroupId, term: Term, id: TransactionId, request: TxnRequest) -> TxnMessage {
        TxnMessage { from: self.id, to, term, id, body: TxnBody::ToParticipant(request) }
    }
}
