//! Sending requests to leaders, and turning what comes back into replies.

use bytes::Bytes;
use commands::{Command, Context, Counts, DATABASES};
use protocol::{
    Access, ClientContext, Completion, Failure, Halt, Lane, Replies, Requester, Rpc, Submission, Topology, op,
};
use resp::Writer;
use ring::GroupId;

use super::place::{self, Others, Place, Reach};
use super::{Next, Session, track_reads};
use crate::server::NodeServer;

pub(super) const RUN_COMMANDS: usize = 2048;
const RUN_BYTES: usize = 512 << 10;

/// How soon a command is tried again while its keys change groups, or another client goes first.
const RETRY_MS: u64 = 2;

pub(super) const CLUSTER_DOWN: &str = "CLUSTERDOWN no quorum; the command was not applied";
const UNKNOWN: &str = "UNKNOWN quorum was lost; the command may or may not be applied";
const MISMATCH: &str =
    "UNKNOWN the leader's answer does not fit the request; the command may or may not be applied";

/// What is out with the router.
#[derive(Clone, Copy)]
pub(super) struct InFlight {
    pub kind: Errand,
    pub commands: usize,
    pub operations: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Errand {
    Run,
    Watch,
    Exec,
    Info,
    /// The two steps of `KEYS`.
    PinKeys,
    Walk,
    Pin,
    ReadPin,
    Sync,
    Amend,
}

impl Session {
    /// Sends the first request together with those after it that leaders can run now.
    ///
    /// If they span groups they commit as one transaction, which keeps their order at the cost of one.
    pub(super) fn forward_run(&mut self, first: &Bytes, mut reach: Reach, server: &mut NodeServer) -> Next {
        let (mut frames, mut bytes) = (vec![first.clone()], first.len());
        self.first.uncounted.clear();
        let goes_alone = self.first.lane == Lane::Exclusive
            || self.first.redirect.is_some()
            || self.first.blocked.is_some()
            || self.connection.tracking.is_some_and(|tracking| tracking.has_exception);
        while let Some(frame) =
            self.requests.get(frames.len()).filter(|_| !goes_alone && frames.len() < RUN_COMMANDS).cloned()
        {
            bytes += frame.len();
            let args = resp::arguments(&frame).expect("the framer checked it");
            let (Ok(command), ..=RUN_BYTES) = (place::resolve(&args, &self.connection), bytes) else { break };
            let next = match Place::of(command, &args, server.context) {
                Place::Data(next) => next,
                Place::Anywhere => reach,
                _ => break,
            };
            // A command whose group is up must not share the fate of one whose group is down.
            let is_led = |reach: Reach| server.context.peers.leader(reach.home).is_some();
            if next.home != reach.home && !(is_led(reach) && is_led(next)) {
                break;
            }
            reach = reach.with(next);
            track_reads(&self.connection, command, &args, server);
            drop(args);
            self.connection.last_command = command.name();
            self.first.uncounted.extend(command.concerns_only_connection().then_some(frames.len()));
            frames.push(frame);
        }
        let commands = frames.len();
        self.forward(
            Errand::Run,
            commands,
            reach,
            op::Commands { client: self.client_context(), frames },
            server,
        )
    }

    pub(super) fn forward(
        &mut self,
        kind: Errand,
        commands: usize,
        reach: Reach,
        request: impl Rpc,
        server: &mut NodeServer,
    ) -> Next {
        let lane = self.first.lane.max(if reach.others == Others::None {
            Lane::SingleGroup
        } else {
            Lane::MultiGroup
        });
        let group = self.first.redirect.take().unwrap_or_else(|| reach.coordinator(server.context));
        self.in_flight = Some(InFlight { kind, commands, operations: 1 });
        server.outbox.submit(Submission {
            lane,
            is_hurried: self.first.was_passed_over,
            ..Submission::new(Requester::Client(self.connection.id), group, reach.access, request)
        });
        Next::Wait
    }

    pub(super) fn ask_groups(
        &mut self,
        kind: Errand,
        commands: usize,
        groups: impl Iterator<Item = GroupId>,
        request: &(impl Rpc + Clone),
        server: &mut NodeServer,
    ) -> Next {
        let requester = Requester::Client(self.connection.id);
        let submit =
            |group| server.outbox.submit(Submission::new(requester, group, Access::Read, request.clone()));
        self.in_flight = Some(InFlight { kind, commands, operations: groups.map(submit).count() });
        Next::Wait
    }

    pub(super) fn start_info(&mut self, topology: &Topology, server: &mut NodeServer) -> Next {
        self.ask_groups(
            Errand::Info,
            1,
            topology.data_groups().map(|(group, _)| group),
            &op::CountKeys,
            server,
        )
    }

    /// All groups first keep a snapshot of one instant, so that listing the keys holds no lock.
    pub(super) fn start_keys(&mut self, topology: &Topology, server: &mut NodeServer) -> Next {
        self.first.lane = Lane::Exclusive;
        self.forward(
            Errand::PinKeys,
            1,
            Reach::everywhere(Access::Read, topology),
            op::Pin { client: self.client_context() },
            server,
        )
    }

    /// Returns `Next::Continue` if the session may go on to its next request.
    pub(super) fn take_completions(&mut self, server: &mut NodeServer, replies: &mut Vec<u8>) -> Next {
        let Some(in_flight) =
            self.in_flight.take_if(|in_flight| self.completions.len() >= in_flight.operations)
        else {
            return if self.in_flight.is_some() { Next::Wait } else { Next::Continue };
        };
        for seen in self.completions.iter().filter_map(|completion| completion.seen.as_ref()) {
            self.frontier.merge(seen);
        }
        let out = &mut Writer::new(replies, self.connection.protocol);
        let InFlight { kind, commands, .. } = in_flight;
        match self.conclude(in_flight, server, out) {
            Ok(next) => next,
            Err(Failure::Rejected) => self.follow_halt(Halt::Elsewhere(None), kind, server, out),
            Err(Failure::Refused(error)) => self.fail(kind, commands, &error, server, out),
            Err(failure @ (Failure::Unknown | Failure::Mismatch)) => {
                let error = if failure == Failure::Unknown { UNKNOWN } else { MISMATCH };
                (0..commands).for_each(|_| out.error(error));
                self.answered(commands, server);
                Next::Close
            }
            Err(Failure::ClusterDown) if kind == Errand::Info => self.reply_to_info(None, server, out),
            Err(Failure::ClusterDown) => {
                self.is_out_of_patience = self.requests.get(commands).is_some();
                self.fail(kind, commands, CLUSTER_DOWN, server, out)
            }
        }
    }

    fn response<R: Rpc>(&mut self) -> Result<R::Response, Failure> {
        self.completions.pop().expect("one operation").response_to::<R>()
    }

    fn responses<R: Rpc>(&mut self) -> Result<Vec<R::Response>, Failure> {
        self.completions.drain(..).map(Completion::response_to::<R>).collect()
    }

    fn conclude(
        &mut self,
        in_flight: InFlight,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Result<Next, Failure> {
        let kind = in_flight.kind;
        Ok(match kind {
            Errand::Run => {
                let replies = self.response::<op::Commands>()?;
                self.take_replies(replies, kind, true, server, out)
            }
            Errand::Watch => {
                let replies = self.response::<op::Watch>()?;
                self.take_replies(replies, kind, true, server, out)
            }
            Errand::Exec => {
                let exec = self.response::<op::Exec>()?;
                self.take_replies(exec.replies, kind, exec.is_committed, server, out)
            }
            Errand::ReadPin => {
                let read = self.response::<op::ReadPin>();
                self.reply_with_piece(read, server, out)?
            }
            Errand::Pin => {
                let groups = self.response::<op::Pin>()?;
                self.reply_to_pin(groups, server, out)
            }
            Errand::PinKeys => {
                let (groups, frame) = (self.response::<op::Pin>()?, self.first_frame());
                let pattern = frame.slice_ref(resp::arguments(&frame).expect("the framer checked it")[1]);
                let list = op::ListKeys { client: self.client_context(), pattern };
                self.ask_groups(Errand::Walk, 1, groups.into_iter(), &list, server)
            }
            Errand::Walk => {
                commands::reply_with_keys(&self.responses::<op::ListKeys>()?, out);
                self.answered(1, server)
            }
            Errand::Amend => {
                self.first.amended = Some(self.response::<op::ChangeSettings>()?);
                Next::Continue
            }
            Errand::Info => {
                let mut counts = [Counts::default(); DATABASES];
                for held in self.responses::<op::CountKeys>()? {
                    counts.iter_mut().zip(*held).for_each(|(total, held)| *total += held);
                }
                self.reply_to_info(Some(counts), server, out)
            }
            Errand::Sync => {
                self.responses::<op::CountKeys>()?;
                self.first.synced = in_flight.commands;
                Next::Continue
            }
        })
    }

    fn take_replies(
        &mut self,
        replies: Replies,
        kind: Errand,
        has_run: bool,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Next {
        let Replies { count, bytes, halt, messages } = replies;
        self.pushes.has_published |= !messages.is_empty();
        self.first.was_passed_over = count == 0 && matches!(halt, None | Some(Halt::Yield));
        if count > 0 {
            self.note_served();
            self.send(bytes, server);
            self.settle_transaction(kind, has_run, server);
            self.answered(count, server);
        }
        halt.map_or(Next::Continue, |halt| self.follow_halt(halt, kind, server, out))
    }

    /// Arranges the next try at the first request, which did not run.
    fn follow_halt(&mut self, halt: Halt, kind: Errand, server: &mut NodeServer, out: &mut Writer) -> Next {
        match halt {
            Halt::NeedsTransaction { is_long } => {
                self.first.lane =
                    self.first.lane.max(if is_long { Lane::Exclusive } else { Lane::MultiGroup });
                if is_long && !self.requests.is_blocked() {
                    self.reserve(server.budget.advance_bytes(self.connection.id), server);
                }
                Next::Continue
            }
            Halt::Blocked(block) => self.block(block, server),
            Halt::NoRoom { reply_bytes } => self.expect_reply(reply_bytes),
            Halt::Yield => Next::Until(server.context.now_ms + RETRY_MS),
            Halt::Elsewhere(group) => {
                let is_first_redirect = self.first.delayed_ms.is_none() && group.is_some();
                if self.delay_ms(server.context.now_ms) > server.context.patience_ms {
                    return self.fail(kind, 1, CLUSTER_DOWN, server, out);
                }
                self.first.redirect = group;
                if is_first_redirect { Next::Continue } else { Next::Until(server.context.now_ms + RETRY_MS) }
            }
        }
    }

    fn fail(
        &mut self,
        kind: Errand,
        commands: usize,
        error: &str,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Next {
        (0..commands).for_each(|_| out.error(error));
        self.settle_transaction(kind, false, server);
        self.answered(commands, server)
    }

    fn reply_to_info(
        &mut self,
        counts: Option<[Counts; DATABASES]>,
        server: &mut NodeServer,
        out: &mut Writer,
    ) -> Next {
        let frame = self.first_frame();
        let args = resp::arguments(&frame).expect("the framer checked it");
        let command: &Command = commands::resolve(&args).expect("it was routed");
        server.database_counts = counts;
        commands::execute_on_connection(
            command,
            &args,
            &mut Context { connection: &mut self.connection, server },
            out,
        );
        server.database_counts = None;
        self.answered(1, server)
    }

    pub(super) fn first_frame(&mut self) -> Bytes {
        self.requests.get(0).cloned().expect("a request is under way")
    }

    pub(super) fn client_context(&self) -> ClientContext {
        let connection = &self.connection;
        ClientContext {
            db: connection.db,
            protocol: connection.protocol,
            client: connection.id,
            serial: self.transaction.serial,
            user: connection.user.id(),
            reserved_bytes: self.first.reserved_bytes,
        }
    }
}
