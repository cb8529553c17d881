//! The clients of this node.

mod frontier;
mod local_rows;
mod requests;
mod server;
mod session;

use std::collections::{BTreeSet, HashMap, VecDeque};

use commands::Connection;
use foldhash::fast::FixedState;
use replication::{Fault, Replicas};
use ring::GroupId;

use self::local_rows::HoldingsCache;
pub(crate) use self::server::Facts;
use self::server::NodeServer;
use self::session::{Next, Session};
use crate::mail::Mail;
use crate::router::{Completion, Router};
use crate::{ClientId, Output};

/// How soon a command is tried again while its keys change groups.
const MOVE_RETRY_MS: u64 = 2;

type SessionMap = HashMap<ClientId, Box<Session>, FixedState>;

#[derive(Default)]
pub(crate) struct Sessions {
    by_id: SessionMap,
    /// Sessions that may have something to do. One may be listed twice.
    ready: Vec<ClientId>,
    /// Sessions to run later, and when.
    resting: VecDeque<(u64, ClientId)>,
    /// Sessions that wait for this node's replicas.
    lagging: BTreeSet<ClientId>,
    holdings: HoldingsCache,
    totals: Totals,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    connections: u64,
    commands: u64,
}

impl Sessions {
    pub fn open(&mut self, connection: Connection) {
        self.totals.connections += 1;
        self.by_id.insert(connection.id, Box::new(Session::new(connection)));
    }

    pub fn close(&mut self, client: ClientId) {
        self.by_id.remove(&client);
    }

    /// Returns whether more input is wanted.
    pub fn receive(&mut self, client: ClientId, bytes: &[u8]) -> bool {
        self.wake(client).is_some_and(|session| session.requests.receive(bytes))
    }

    pub fn end_input(&mut self, client: ClientId) {
        if let Some(session) = self.wake(client) {
            session.requests.end();
        }
    }

    pub fn set_blocked(&mut self, client: ClientId, blocked: bool) {
        if let Some(session) = self.wake(client) {
            session.requests.set_blocked(blocked);
        }
    }

    pub fn complete(&mut self, client: ClientId, completion: Completion) {
        if let Some(session) = self.wake(client) {
            session.completions.push(completion);
        }
    }

    pub fn replicas_advanced(&mut self) {
        self.ready.extend(std::mem::take(&mut self.lagging));
    }

    pub fn forget_replica(&mut self, group: GroupId) {
        self.holdings.forget(group);
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        if self.ready.is_empty() { self.resting.front().map(|&(due_ms, _)| due_ms) } else { Some(0) }
    }

    /// Answers what has completed, and starts each ready session's next commands.
    pub fn run(
        &mut self,
        facts: &Facts,
        replicas: &mut Replicas,
        router: &mut Router,
        mail: &mut Mail,
    ) -> Result<(), Fault> {
        while let Some((_, client)) = self.resting.pop_front_if(|(due_ms, _)| *due_ms <= facts.now_ms) {
            self.ready.push(client);
        }
        let mut killed = Vec::new();
        for client in std::mem::take(&mut self.ready) {
            let Some(mut session) = self.by_id.remove(&client) else { continue };
            let Self { by_id: others, totals, holdings, .. } = self;
            let mut server =
                NodeServer { facts, others, totals, replicas, holdings, router, mail, killed: &mut killed };
            match session.run(&mut server)? {
                Next::Close => {
                    mail.outputs.push(Output::Close(client));
                    continue;
                }
                Next::Rest => self.resting.push_back((facts.now_ms + MOVE_RETRY_MS, client)),
                Next::Continue => self.ready.push(client),
                Next::Lag => drop(self.lagging.insert(client)),
                Next::Wait => {}
            }
            if session.requests.take_resume() {
                mail.outputs.push(Output::Resume(client));
            }
            self.by_id.insert(client, session);
            for victim in killed.drain(..).filter(|victim| self.by_id.remove(victim).is_some()) {
                mail.outputs.push(Output::Close(victim));
            }
        }
        Ok(())
    }

    fn wake(&mut self, client: ClientId) -> Option<&mut Session> {
        let session = self.by_id.get_mut(&client)?;
        if self.ready.last() != Some(&client) {
            self.ready.push(client);
        }
        Some(session)
    }
}
