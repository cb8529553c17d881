//! One connection's commands, run in the order sent.

use bytes::Bytes;
use commands::{Command, Connection, Context, Scope, Server};
use resp::Writer;
use ring::{Arcs, GroupId, POINTS, Ring};

use super::requests::Requests;
use super::server::NodeServer;
use crate::Output;
use crate::mail::Mail;
use crate::operation::{Dialect, Operation, Outcome};
use crate::router::{Access, Failure, Router, Waiter};

const RUN_COMMANDS: usize = 2048;
const RUN_BYTES: usize = 512 << 10;

/// A session gives way to others after this many bytes of replies that it made itself.
const TURN_REPLY_BYTES: usize = 64 << 10;

const NO_CLUSTER: &str = "CLUSTERDOWN this node is in no cluster yet: run `ringleader init`";
const CLUSTER_DOWN: &str = "CLUSTERDOWN no quorum; the command was not applied";
const UNKNOWN: &str = "UNKNOWN quorum was lost; the command may or may not be applied";
const SPANS_GROUPS: &str = "ERR keys of one command belong to different groups; give them one {hash tag}";

/// What a session needs next.
pub(super) enum Next {
    /// Input, an outcome, or room for replies.
    Wait,
    /// Another turn at once.
    Continue,
    /// Another turn in a moment.
    Rest,
    Close,
}

/// What is out with the router.
#[derive(Clone, Copy)]
enum InFlight {
    Run { commands: usize },
    Keyspace { groups: usize },
}

/// Where a request runs.
enum Place {
    Connection(&'static Command),
    Group(GroupId, Access),
    AllGroups(&'static Command),
    Refused(String),
}

pub(super) struct Session {
    pub connection: Connection,
    pub requests: Requests,
    pub results: Vec<Result<Outcome, Failure>>,
    in_flight: Option<InFlight>,
    /// The group that the next run's keys were said to have gone to.
    redirect: Option<GroupId>,
    /// Since when no group has taken the first request.
    homeless_ms: Option<u64>,
    /// Whether the first request is a flush that some groups have already applied.
    touched_some_groups: bool,
}

impl Session {
    pub fn new(connection: Connection) -> Self {
        let (requests, results) = (Requests::default(), Vec::new());
        Self {
            connection,
            requests,
            results,
            in_flight: None,
            redirect: None,
            homeless_ms: None,
            touched_some_groups: false,
        }
    }

    pub fn run(&mut self, server: &mut NodeServer, router: &mut Router, mail: &mut Mail) -> Next {
        let mut replies = Vec::new();
        let next = match self.take_results(server, router, mail, &mut replies) {
            Next::Continue => self.start_requests(server, router, &mut replies),
            next => next,
        };
        if !replies.is_empty() {
            mail.outputs.push(Output::Reply { client: self.connection.id, bytes: replies.into() });
        }
        next
    }

    fn start_requests(
        &mut self,
        server: &mut NodeServer,
        router: &mut Router,
        replies: &mut Vec<u8>,
    ) -> Next {
        while replies.len() < TURN_REPLY_BYTES {
            if self.connection.closing {
                return Next::Close;
            }
            if self.in_flight.is_some() || self.requests.is_blocked() || server.facts.stopping {
                return Next::Wait;
            }
            let authenticated = self.connection.authenticated || !server.requires_password();
            self.requests.framer.set_authenticated(authenticated);
            let mut out = Writer::new(replies, self.connection.protocol);
            match self.requests.get(0).cloned() {
                Some(frame) => self.start_request(&frame, authenticated, server, router, &mut out),
                None => {
                    let Some(error) = self.requests.conclusion() else { return Next::Wait };
                    error.inspect(|error| out.error(error));
                    return Next::Close;
                }
            }
        }
        Next::Continue
    }

    fn start_request(
        &mut self,
        frame: &Bytes,
        authenticated: bool,
        server: &mut NodeServer,
        router: &mut Router,
        out: &mut Writer,
    ) {
        let args = resp::arguments(frame).expect("the framer checked it");
        let topology = server.facts.topology;
        self.connection.last_active_ms = server.now_us() / 1000;
        match (self.place(&args, authenticated, topology.map(|topology| &topology.ring)), topology) {
            _ if commands::is_http(&args) => self.connection.closing = true,
            (Place::Group(group, access), Some(topology)) => {
                let (operation, access) = self.gather_run(frame, group, access, &topology.ring);
                let group = self.redirect.take().unwrap_or(group);
                return router.submit(
                    group,
                    access,
                    operation,
                    Waiter::Client(self.connection.id),
                    server.facts.now_ms,
                );
            }
            (Place::AllGroups(command), Some(topology))
                if !is_info(command) || topology.is_led(server.facts.peers) =>
            {
                let access = if command.is_write() { Access::Write } else { Access::Read };
                let operation = if command.is_slow_walk() { Operation::Walk } else { Operation::Keyspace };
                let operation = operation(self.dialect(), frame.clone());
                for (group, _) in topology.data_groups() {
                    router.submit(
                        group,
                        access,
                        operation.clone(),
                        Waiter::Client(self.connection.id),
                        server.facts.now_ms,
                    );
                }
                self.in_flight = Some(InFlight::Keyspace { groups: topology.data_groups().count() });
                return;
            }
            (Place::AllGroups(command), _) if is_info(command) => self.merge(frame, &[], server, out),
            (Place::Connection(command), _) => {
                let mut context = Context { connection: &mut self.connection, server };
                commands::execute_on_connection(command, &args, &mut context, out);
            }
            (Place::Refused(error), _) => out.error(&error),
            (Place::Group(..) | Place::AllGroups(_), _) => out.error(NO_CLUSTER),
        }
        self.answered(1, server);
    }

    fn place(&mut self, args: &[&[u8]], authenticated: bool, ring: Option<&Ring>) -> Place {
        let command = match commands::resolve(args) {
            Ok(command) if authenticated || command.allowed_before_auth() => command,
            Ok(_) => return Place::Refused("NOAUTH Authentication required.".into()),
            Err(error) => return Place::Refused(error),
        };
        self.connection.last_command = command.name();
        match (command.scope_for(args), ring) {
            (Scope::Connection, _) => Place::Connection(command),
            (Scope::Keyspace, _) => Place::AllGroups(command),
            (Scope::Keys, None) => Place::Refused(NO_CLUSTER.into()),
            (Scope::Keys, Some(ring)) => {
                let mut owners = command.keys(args).map(|key| ring.owner(ring::point_of(key)));
                let group = owners.next().unwrap_or_else(|| ring.owner(0));
                match owners.all(|owner| owner == group) {
                    true => {
                        Place::Group(group, if command.is_write() { Access::Write } else { Access::Read })
                    }
                    false => Place::Refused(SPANS_GROUPS.into()),
                }
            }
        }
    }

    /// The first request, and those after it that go to the same group.
    fn gather_run(
        &mut self,
        first: &Bytes,
        group: GroupId,
        mut access: Access,
        ring: &Ring,
    ) -> (Operation, Access) {
        let (mut frames, mut bytes) = (vec![first.clone()], first.len());
        while frames.len() < RUN_COMMANDS {
            let Some(frame) = self.requests.get(frames.len()).cloned() else { break };
            bytes += frame.len();
            let place =
                self.place(&resp::arguments(&frame).expect("the framer checked it"), true, Some(ring));
            match place {
                Place::Group(owner, needs) if owner == group && bytes <= RUN_BYTES => {
                    access = access.max(needs)
                }
                _ => break,
            }
            frames.push(frame);
        }
        self.in_flight = Some(InFlight::Run { commands: frames.len() });
        (Operation::Commands(self.dialect(), frames), access)
    }

    /// Returns `Next::Continue` if the session may go on to its next request.
    fn take_results(
        &mut self,
        server: &mut NodeServer,
        router: &Router,
        mail: &mut Mail,
        replies: &mut Vec<u8>,
    ) -> Next {
        let mut out = Writer::new(replies, self.connection.protocol);
        let (commands, result) = match self.in_flight {
            None => return Next::Continue,
            Some(InFlight::Run { commands }) => (commands, self.results.pop()),
            Some(InFlight::Keyspace { groups }) => {
                (1, (self.results.len() == groups).then(|| self.combine(server)))
            }
        };
        let Some(result) = result else { return Next::Wait };
        self.in_flight = None;
        let (now_ms, is_first_try) = (server.facts.now_ms, self.homeless_ms.is_none());
        match result {
            Ok(Outcome::Replies { count, bytes }) => {
                mail.outputs.push(Output::Reply { client: self.connection.id, bytes });
                self.answered(count, server);
            }
            Ok(Outcome::Elsewhere(group))
                if now_ms - *self.homeless_ms.get_or_insert(now_ms) <= router.patience_ms() =>
            {
                self.redirect = group;
                // While keys return to a group that once gave them away, the two point at each other.
                return if group.is_some() && is_first_try { Next::Continue } else { Next::Rest };
            }
            Ok(_) | Err(Failure::ClusterDown) if !self.touched_some_groups => {
                (0..commands).for_each(|_| out.error(CLUSTER_DOWN));
                self.answered(commands, server);
            }
            _ => {
                (0..commands).for_each(|_| out.error(UNKNOWN));
                return Next::Close;
            }
        }
        Next::Continue
    }

    /// Makes one outcome of every group's part in a keyspace command.
    fn combine(&mut self, server: &mut NodeServer) -> Result<Outcome, Failure> {
        let frame = self.requests.get(0).cloned().expect("the request in flight");
        let command =
            resp::arguments(&frame).and_then(|args| commands::resolve(&args).ok()).expect("it was routed");
        let (mut covered, mut points, mut partials) = (Arcs::default(), 0, Vec::new());
        let mut failure = None;
        for result in self.results.drain(..) {
            match result {
                Ok(Outcome::Partial { arcs, bytes }) => {
                    points += arcs.point_count();
                    covered = covered.union(&arcs);
                    partials.push(bytes);
                }
                Ok(_) => {}
                Err(cause) => failure = failure.max(Some(cause)),
            }
        }
        let complete = points == POINTS && covered == Arcs::whole_ring();
        self.touched_some_groups |= command.is_write() && !partials.is_empty();
        match failure {
            // A flush that reaches an empty group late could meet keys that have moved there since.
            _ if complete && failure != Some(Failure::Unknown) => {}
            None => return Ok(Outcome::Elsewhere(None)),
            Some(_) if is_info(command) => partials.clear(),
            Some(failure) => return Err(failure),
        }
        let mut reply = Vec::new();
        self.merge(&frame, &partials, server, &mut Writer::new(&mut reply, self.connection.protocol));
        Ok(Outcome::Replies { count: 1, bytes: reply.into() })
    }

    fn merge(&mut self, frame: &[u8], partials: &[Bytes], server: &mut NodeServer, out: &mut Writer) {
        let args = resp::arguments(frame).expect("the framer checked it");
        let command = commands::resolve(&args).expect("it was routed");
        commands::merge(
            command,
            &args,
            partials,
            &mut Context { connection: &mut self.connection, server },
            out,
        );
    }

    fn answered(&mut self, count: usize, server: &mut NodeServer) {
        server.totals.commands += count as u64;
        self.requests.answered(count);
        self.homeless_ms = None;
        self.touched_some_groups = false;
    }

    fn dialect(&self) -> Dialect {
        Dialect { db: self.connection.db, protocol: self.connection.protocol }
    }
}

/// `INFO` is what people ask of a sick node, so it answers even without the groups' counts.
fn is_info(command: &Command) -> bool {
    command.name() == "info"
}
