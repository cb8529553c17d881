//! Submitting a client's requests to the router, which takes them to leaders.

use bytes::Bytes;
use protocol::{Access, ClientContext, Lane, Part, Requester, Rpc, Submission, Topology, op};
use ring::GroupId;

use super::across;
use super::client::Client;
use super::pushes::track_reads;
use super::requests::arguments;
use super::routing::{self, Destination, Span};
use super::state::{InFlight, Purpose, Step};
use crate::server::NodeServer;

/// The most of a pipeline that is forwarded at once.
pub(super) const PIPELINE_COMMANDS: usize = 2048;
/// More would only be sent back unrun, while the disk is at work on these.
const COLD_PIPELINE_COMMANDS: usize = 64;
const PIPELINE_BYTES: usize = 512 << 10;

pub(super) const CLUSTER_DOWN: &str = "CLUSTERDOWN no quorum; the command was not applied";

/// Submits the first request together with those after it that leaders can run now.
///
/// If they span groups they run as one transaction, which keeps their order and needs only one commit.
pub(super) fn pipeline(
    client: &mut Client,
    first: &Bytes,
    mut span: Span,
    is_blocked: bool,
    server: &mut NodeServer,
) -> Step {
    let Client { connection, requests, attempt, .. } = client;
    let (mut frames, mut bytes) = (vec![first.clone()], first.len());
    attempt.uncounted.clear();
    let goes_alone = is_blocked
        || span.is_long
        || attempt.lane == Lane::Exclusive
        || attempt.redirects.has_owner()
        || connection.tracking.is_some_and(|tracking| tracking.has_exception);
    let most_commands = if attempt.lane == Lane::Cold { COLD_PIPELINE_COMMANDS } else { PIPELINE_COMMANDS };
    while let Some(frame) =
        requests.get(frames.len()).filter(|_| !goes_alone && frames.len() < most_commands).cloned()
    {
        bytes += frame.len();
        if bytes > PIPELINE_BYTES {
            break;
        }
        let args = arguments(&frame);
        let Ok(command) = routing::resolve(&args, connection) else { break };
        let next = match Destination::of(command, &args, server.context) {
            Destination::Leader(next) if !next.is_long => next,
            Destination::Anywhere => span,
            _ => break,
        };
        // A command whose group is up must not fail with one whose group is down.
        let has_leader = |span: Span| server.context.peers.leader(span.home).is_some();
        if next.home != span.home && !(has_leader(span) && has_leader(next)) {
            break;
        }
        if attempt.lane == Lane::Cold && span.with(next).lane() != span.lane() {
            break;
        }
        span = span.with(next);
        track_reads(connection, command, &args, server.listeners);
        drop(args);
        connection.last_command = Some(command);
        attempt.uncounted.extend(command.concerns_only_connection().then_some(frames.len()));
        frames.push(frame);
    }
    let (commands, request) = (frames.len(), op::Commands { client: client.context(), frames });
    submit_commands(client, Part::Commands(request), commands, span, server)
}

/// Submits a pipeline or a `MULTI`, in parts where that is possible.
pub(super) fn submit_commands(
    client: &mut Client,
    request: Part,
    commands: usize,
    span: Span,
    server: &mut NodeServer,
) -> Step {
    if span.is_long {
        client.attempt.lane = Lane::Exclusive;
    }
    match (across::submit(client, &request, commands, span, server), request) {
        (Some(in_flight), _) => Step::Forwarded(in_flight),
        (None, Part::Commands(request)) => submit(client, Purpose::Commands, commands, span, request, server),
        (None, Part::Exec(request)) => submit(client, Purpose::Exec, commands, span, request, server),
    }
}

/// Submits one operation for the first `commands` requests.
pub(super) fn submit(
    client: &mut Client,
    purpose: Purpose,
    commands: usize,
    span: Span,
    request: impl Rpc,
    server: &mut NodeServer,
) -> Step {
    let attempt = &mut client.attempt;
    let group = attempt.redirects.take_owner().unwrap_or_else(|| span.coordinator(server.context));
    server.outbox.submit(Submission {
        lane: attempt.lane.max(span.lane()),
        has_priority: attempt.was_passed_over,
        ..Submission::new(Requester::Client(client.connection.id), group, span.access, request)
    });
    Step::Forwarded(InFlight { purpose, commands, operations: 1 })
}

/// Submits the same read to each of the groups.
pub(super) fn scatter(
    client: &Client,
    purpose: Purpose,
    commands: usize,
    groups: impl Iterator<Item = GroupId>,
    request: &(impl Rpc + Clone),
    server: &mut NodeServer,
) -> Step {
    let requester = Requester::Client(client.connection.id);
    let submit =
        |group| server.outbox.submit(Submission::new(requester, group, Access::Read, request.clone()));
    Step::Forwarded(InFlight { purpose, commands, operations: groups.map(submit).count() })
}

/// The cheapest linearizable read of every data group.
pub(super) fn count_keys(
    client: &Client,
    purpose: Purpose,
    commands: usize,
    topology: &Topology,
    server: &mut NodeServer,
) -> Step {
    scatter(client, purpose, commands, topology.data_groups().map(|(group, _)| group), &op::CountKeys, server)
}

/// Has all groups keep a snapshot of one instant for `owner`.
pub(super) fn pin(
    client: &mut Client,
    purpose: Purpose,
    owner: ClientContext,
    topology: &Topology,
    server: &mut NodeServer,
) -> Step {
    client.attempt.lane = Lane::Exclusive;
    submit(client, purpose, 1, Span::everywhere(Access::Read, topology), op::Pin { client: owner }, server)
}
