//! Sending requests to leaders, and turning what comes back into replies.

use bytes::Bytes;
use commands::{Command, Context};
use resp::Writer;
use ring::{Arcs, GroupId, POINTS};

use super::place::Place;
use super::{Next, Session};
use crate::Output;
use crate::operation::{Dialect, Operation, Outcome};
use crate::router::{Access, Failure, Waiter};
use crate::sessions::server::NodeServer;
use crate::topology::Topology;

pub(super) const RUN_COMMANDS: usize = 2048;
const RUN_BYTES: usize = 512 << 10;

const CLUSTER_DOWN: &str = "CLUSTERDOWN no quorum; the command was not applied";
const UNKNOWN: &str = "UNKNOWN quorum was lost; the command may or may not be applied";

/// What is out with the router.
#[derive(Clone, Copy)]
pub(super) struct InFlight {
    pub kind: Errand,
    pub commands: usize,
    pub operations: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Errand {
    Run,
    Keyspace,
    Sync,
}

fn access_for(command: &Command) -> Access {
    if command.is_write() { Access::Write } else { Access::Read }
}

impl Session {
    /// Sends the first request together with those after it that go to the same group.
    pub(super) fn forward_run(
        &mut self,
        first: &Bytes,
        command: &Command,
        group: GroupId,
        server: &mut NodeServer,
    ) -> Next {
        let (mut frames, mut bytes, mut access) = (vec![first.clone()], first.len(), access_for(command));
        while let Some(frame) = self.requests.get(frames.len()).filter(|_| frames.len() < RUN_COMMANDS) {
            bytes += frame.len();
            let args = resp::arguments(frame).expect("the framer checked it");
            let joins = |command: &&Command| {
                bytes <= RUN_BYTES && Place::of(command, &args, server.facts) == Place::Group(group)
            };
            let Some(command) = commands::resolve(&args).ok().filter(joins) else { break };
            access = access.max(access_for(command));
            frames.push(frame.clone());
        }
        self.in_flight = Some(InFlight { kind: Errand::Run, commands: frames.len(), operations: 1 });
        let group = self.first.redirect.take().unwrap_or(group);
        self.submit(group, access, Operation::Commands(self.dialect(), frames), server);
        Next::Wait
    }

    pub(super) fn forward_to_all(
        &mut self,
        frame: &Bytes,
        command: &Command,
        topology: &Topology,
        server: &mut NodeServer,
    ) -> Next {
        let operation = if command.is_slow_walk() { Operation::Walk } else { Operation::Keyspace };
        let operations = self.submit_to_all(
            access_for(command),
            &operation(self.dialect(), frame.clone()),
            topology,
            server,
        );
        self.in_flight = Some(InFlight { kind: Errand::Keyspace, commands: 1, operations });
        Next::Wait
    }

    /// Returns the number of groups.
    pub(super) fn submit_to_all(
        &self,
        access: Access,
        operation: &Operation,
        topology: &Topology,
        server: &mut NodeServer,
    ) -> usize {
        topology.data_groups().map(|(group, _)| self.submit(group, access, operation.clone(), server)).count()
    }

    /// Returns `Next::Continue` if the session may go on to its next request.
    pub(super) fn take_completions(&mut self, server: &mut NodeServer, replies: &mut Vec<u8>) -> Next {
        let Some(in_flight) = self.in_flight else { return Next::Continue };
        if self.completions.len() < in_flight.operations {
            return Next::Wait;
        }
        self.in_flight = None;
        self.completions
            .iter()
            .for_each(|completion| self.frontier.advance(completion.group, completion.seen));
        let result = match in_flight.kind {
            Errand::Run => self.completions.pop().expect("one operation").result,
            Errand::Keyspace => self.combine(server),
            Errand::Sync if self.completions.drain(..).all(|completion| completion.result.is_ok()) => {
                self.first.synced = in_flight.commands;
                return Next::Continue;
            }
            Errand::Sync => Err(Failure::ClusterDown),
        };
        self.conclude(result, in_flight.commands, server, &mut Writer::new(replies, self.connection.protocol))
    }

    fn conclude(
        &mut self,
        result: Result<Outcome, Failure>,
        commands: usize,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Next {
        match result {
            Ok(Outcome::Replies { count, bytes }) => {
                server.mail.outputs.push(Output::Reply { client: self.connection.id, bytes });
                self.answered(count, server)
            }
            Ok(Outcome::Elsewhere(group))
                if self.delay_ms(server.facts.now_ms) <= server.router.patience_ms() =>
            {
                self.first.redirect = group;
                if group.is_some() { Next::Continue } else { Next::Rest }
            }
            Ok(_) | Err(Failure::ClusterDown) if !self.first.touched_some_groups => {
                (0..commands).for_each(|_| out.error(CLUSTER_DOWN));
                self.answered(commands, server)
            }
            _ => {
                (0..commands).for_each(|_| out.error(UNKNOWN));
                Next::Close
            }
        }
    }

    /// Makes one outcome of every group's part in a keyspace command.
    fn combine(&mut self, server: &mut NodeServer) -> Result<Outcome, Failure> {
        let frame = self.requests.get(0).cloned().expect("the request in flight");
        let args = resp::arguments(&frame).expect("the framer checked it");
        let command = commands::resolve(&args).expect("it was routed");
        let (mut covered, mut points, mut partials) = (Arcs::default(), 0, Vec::new());
        let mut failure = None;
        for completion in self.completions.drain(..) {
            match completion.result {
                Ok(Outcome::Partial { arcs, bytes }) => {
                    points += arcs.point_count();
                    covered = covered.union(&arcs);
                    partials.push(bytes);
                }
                Ok(_) => {}
                Err(cause) => failure = failure.max(Some(cause)),
            }
        }
        self.first.touched_some_groups |= command.is_write() && !partials.is_empty();
        match failure {
            _ if points == POINTS && covered == *Arcs::whole_ring() => {}
            None => return Ok(Outcome::Elsewhere(None)),
            Some(_) if command.is_info() => partials.clear(),
            Some(failure) => return Err(failure),
        }
        let mut reply = Vec::new();
        let mut out = Writer::new(&mut reply, self.connection.protocol);
        commands::merge(
            command,
            &args,
            &partials,
            &mut Context { connection: &mut self.connection, server },
            &mut out,
        );
        Ok(Outcome::Replies { count: 1, bytes: reply.into() })
    }

    fn submit(&self, group: GroupId, access: Access, operation: Operation, server: &mut NodeServer) {
        server.router.submit(
            group,
            access,
            operation,
            Waiter::Client(self.connection.id),
            server.facts.now_ms,
        );
    }

    fn dialect(&self) -> Dialect {
        Dialect { db: self.connection.db, protocol: self.connection.protocol }
    }
}
