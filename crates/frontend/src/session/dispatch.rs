//! Checks a client's first request, and starts it where it runs.

use bytes::Bytes;
use commands::acl::UserChange;
use commands::{Classes, Command, ConnectionCommand, NodeCommand, RequestError, Scope, Server};
use control::no_cluster;
use protocol::{Access, CONTROL_GROUP, Frontier, Part, SMALL_BYTES, Topology, op};
use resp::Writer;

use super::broadcast::{Broadcast, run_broadcast};
use super::client::Client;
use super::forward::{self, CLUSTER_DOWN, PIPELINE_COMMANDS};
use super::pins::Pins;
use super::pushes::track_reads;
use super::requests::arguments;
use super::routing::{self, Destination, Span};
use super::state::{Next, Purpose, State, Step};
use super::transaction;
use crate::server::NodeServer;

/// The room that `KEYS` asks for. Its reply comes whatever its size, so only a few may be under way.
const LISTING_BYTES: usize = 4 << 20;

pub(super) fn start(client: &mut Client, state: &State, server: &mut NodeServer, out: &mut Writer) -> Step {
    client.requests.framer.set_authenticated(client.connection.authenticated);
    let Some(frame) = client.requests.get(0).cloned() else {
        client.fails_fast = false;
        let Some(error) = client.requests.conclusion() else { return Step::Retry(Next::Wait) };
        error.inspect(|error| out.error(error));
        return Step::Retry(Next::Close);
    };
    let args = arguments(&frame);
    if commands::is_http(&args) {
        return Step::Retry(Next::Close);
    }
    if !state.is_blocked() {
        client.connection.last_active_ms = server.now_us() / 1000;
    }
    let command = match routing::resolve(&args, &client.connection) {
        Ok(command) => command,
        Err(error) => return reject(client, args[0], &error, server, out),
    };
    if client.pushes.delays(command, server.context.subscriptions) {
        return Step::Retry(Next::Lag);
    }
    let is_queued = client.transaction.queues(command);
    // What the session keeps after the reply could grow without bound in steps that are each small.
    let is_kept = is_queued || command.listens() || command.scope() == Scope::Node(NodeCommand::Watch);
    let needs_room = client.attempt.reserved_bytes > 0 || (is_kept && client.held_bytes() > SMALL_BYTES);
    if needs_room && !client.reserve(SMALL_BYTES, server) {
        return Step::Retry(Next::Wait);
    }
    client.connection.last_command = Some(command);
    if !command.concerns_only_connection() {
        client.attempt.started_us.get_or_insert(server.now_us());
    }
    if is_queued {
        let queued = client.transaction.queue(&frame, command, out);
        return queued.map_or_else(|error| client.refuse(&error, out), |()| Step::Answered(1));
    }
    route(client, state, Request { frame: &frame, command, args: &args }, server, out)
}

/// A request that its client may run.
#[derive(Clone, Copy)]
struct Request<'a> {
    frame: &'a Bytes,
    command: &'a Command,
    args: &'a [&'a [u8]],
}

fn route(
    client: &mut Client,
    state: &State,
    request: Request,
    server: &mut NodeServer,
    out: &mut Writer,
) -> Step {
    let Request { frame, command, args } = request;
    // A replica that lags could give a tracking client a value whose invalidation it has had already.
    let is_local = client.connection.local_reads
        && client.connection.tracking.is_none()
        && !command.is_write()
        && !client.attempt.must_forward;
    let destination = Destination::of(command, args, server.context);
    let is_local = is_local && !matches!(destination, Destination::Leader(Span { is_long: true, .. }));
    if !matches!(destination, Destination::Connection | Destination::Anywhere) {
        client.attempt.started_us.get_or_insert(server.now_us());
    }
    let step = match (destination, server.context.topology) {
        (Destination::Connection | Destination::Anywhere, _) => Ok(run_here(client, request, server, out)),
        (Destination::EveryNode, _) => Ok(broadcast(client, state, frame, server, out)),
        (_, None) | (Destination::Nowhere, _) => {
            Err(format!("CLUSTERDOWN {}", no_cluster(server.context.peers)))
        }
        (Destination::Session(own), Some(topology)) => {
            run_node_command(client, state, own, args, topology, server, out)
        }
        (Destination::Leader(_) | Destination::Keys, _) if is_local => {
            let Client { local_reads, connection, requests, attempt, .. } = client;
            local_reads.prefetch(connection.db, requests, attempt, server);
            local_reads.read(command, args, connection, attempt, server, out).map_err(String::from)
        }
        (Destination::Leader(span), _)
            if client.fails_fast && server.context.peers.leader(span.home).is_none() =>
        {
            Err(CLUSTER_DOWN.into())
        }
        (Destination::Leader(span), _) => {
            track_reads(&client.connection, command, args, server.listeners);
            Ok(forward::pipeline(client, frame, span, state.is_blocked(), server))
        }
        (Destination::Keys, _) if !client.reserve(LISTING_BYTES, server) => Ok(Step::Retry(Next::Wait)),
        // All groups first keep a snapshot of one instant, so that listing the keys holds no lock.
        (Destination::Keys, Some(topology)) => {
            Ok(forward::pin(client, Purpose::PinForKeys, client.context(), topology, server))
        }
        (Destination::Info, Some(topology)) => {
            Ok(forward::count_keys(client, Purpose::Info, 1, topology, server))
        }
    };
    step.unwrap_or_else(|error| client.refuse(&error, out))
}

/// An `EXEC` that is rejected ends its transaction all the same.
#[cold]
fn reject(
    client: &mut Client,
    name: &[u8],
    error: &RequestError,
    server: &mut NodeServer,
    out: &mut Writer,
) -> Step {
    let is_exec =
        commands::find(name).is_some_and(|command| command.scope() == Scope::Node(NodeCommand::Exec));
    if is_exec && *error != RequestError::Unauthenticated {
        client.end_transaction(server);
        return client.refuse(&transaction::aborted(&error.reason()), out);
    }
    client.refuse(&error.to_string(), out)
}

fn run_here(client: &mut Client, request: Request, server: &mut NodeServer, out: &mut Writer) -> Step {
    let Request { command, args, .. } = request;
    if command.connection_command() == Some(ConnectionCommand::Reset) {
        client.end_transaction(server);
    }
    server.topics_revision = None;
    server.own_buffers = client.buffers();
    client.execute(command, args, server, out);
    if let Some(revision) = server.topics_revision {
        client.pushes.await_topics(revision, server.context.subscriptions);
    }
    client.pushes.has_published |= command.publishes();
    Step::Answered(1)
}

fn broadcast(
    client: &mut Client,
    state: &State,
    frame: &Bytes,
    server: &mut NodeServer,
    out: &mut Writer,
) -> Step {
    let is_overdue = client.attempt.redirects.delay_ms(server.context.now_ms) > server.context.patience_ms;
    let State::Broadcasting(broadcast) = state else {
        return Step::Enter(State::Broadcasting(Broadcast::start(client.connection.id, frame, server)));
    };
    if !broadcast.is_complete(server.context.peers) && !is_overdue {
        return Step::Retry(Next::Lag);
    }
    server.own_buffers = client.buffers();
    broadcast.reply(run_broadcast(frame, &mut client.connection, server), out);
    Step::Answered(1)
}

/// `Err` is the text of the reply.
fn run_node_command(
    client: &mut Client,
    state: &State,
    command: NodeCommand,
    args: &[&[u8]],
    topology: &Topology,
    server: &mut NodeServer,
    out: &mut Writer,
) -> Result<Step, String> {
    Ok(match command {
        NodeCommand::Multi => {
            client.transaction.begin()?;
            answer_ok(out)
        }
        NodeCommand::Exec => exec(client, topology, server, out)?,
        NodeCommand::Discard if !client.transaction.is_open() => {
            return Err("ERR DISCARD without MULTI".into());
        }
        NodeCommand::Discard | NodeCommand::Unwatch => {
            client.end_transaction(server);
            answer_ok(out)
        }
        NodeCommand::Watch => {
            let keys = client.transaction.watch(client.connection.db, &args[1..])?;
            match Span::of_points(keys.iter().map(|key| ring::point_of(key)), Access::Read, topology) {
                Some(span) => {
                    let watch = op::Watch { client: client.context(), keys };
                    forward::submit(client, Purpose::Watch, 1, span, watch, server)
                }
                None => answer_ok(out),
            }
        }
        NodeCommand::SetUser => {
            change_settings(client, op::ChangeSettings::Users(UserChange::set(args, server.users())?), server)
        }
        NodeCommand::DeleteUsers => {
            change_settings(client, op::ChangeSettings::Users(UserChange::delete(args)?), server)
        }
        NodeCommand::Configure => {
            change_settings(client, op::ChangeSettings::Notifications(Classes::from_request(args)?), server)
        }
        NodeCommand::Nodes => list_nodes(topology, out),
        NodeCommand::Token => {
            out.bulk(client.local_reads.frontier.token(topology.cluster));
            Step::Answered(1)
        }
        NodeCommand::After => {
            let token = Frontier::from_token(args[1], topology.cluster)?.if_plausible(topology.next_group)?;
            // Merged even if the wait fails, so that no later read is older than the token.
            client.local_reads.frontier.merge(&token);
            client.local_reads.await_frontier(1, &mut client.attempt, server, out)
        }
        NodeCommand::Sync => sync(client, state, topology, server, out),
        NodeCommand::Pin => {
            client.pins.release(client.context(), server);
            forward::pin(client, Purpose::Pin, Pins::context(client.context()), topology, server)
        }
        NodeCommand::ReadPin => {
            let (group, read) = client.pins.request(args, client.context())?;
            forward::submit(client, Purpose::ReadPin, 1, Span::single(group, Access::Read), read, server)
        }
    })
}

fn answer_ok(out: &mut Writer) -> Step {
    out.ok();
    Step::Answered(1)
}

fn exec(
    client: &mut Client,
    topology: &Topology,
    server: &mut NodeServer,
    out: &mut Writer,
) -> Result<Step, String> {
    if !client.transaction.is_open() {
        return Err("ERR EXEC without MULTI".into());
    }
    if !client.transaction.ask_other_workers(&client.connection, server) {
        return Ok(Step::Retry(Next::Wait));
    }
    server.own_buffers = client.buffers();
    let exec = client.transaction.exec(&client.connection, client.context(), server);
    let exec = exec.inspect_err(|_| client.end_transaction(server))?;
    if let Some(span) = Span::of_exec(&exec, topology) {
        return Ok(forward::submit_commands(client, Part::Exec(exec), 1, span, server));
    }
    transaction::reply_without_leader(&exec, out);
    client.end_exec(true, server);
    Ok(Step::Answered(1))
}

fn change_settings(client: &mut Client, change: op::ChangeSettings, server: &mut NodeServer) -> Step {
    forward::submit(
        client,
        Purpose::ChangeSettings,
        1,
        Span::single(CONTROL_GROUP, Access::Write),
        change,
        server,
    )
}

/// Lets a client choose a node by its site.
fn list_nodes(topology: &Topology, out: &mut Writer) -> Step {
    let staying = || topology.nodes.values().filter(|record| record.leaving.is_none());
    out.array(staying().count());
    for member in staying().map(|record| &record.member) {
        out.array(3);
        [&member.addresses.client, &member.site, member.role.name()]
            .into_iter()
            .for_each(|text| out.bulk(text));
    }
    Step::Answered(1)
}

/// One read from each leader serves all the syncs that have arrived in a row.
fn sync(
    client: &mut Client,
    state: &State,
    topology: &Topology,
    server: &mut NodeServer,
    out: &mut Writer,
) -> Step {
    // With a group added since the leaders were asked, keys may have moved there, so they are asked again.
    if let State::Syncing { commands, next_group } = *state
        && next_group == topology.next_group
    {
        return client.local_reads.await_frontier(commands, &mut client.attempt, server, out);
    }
    let is_sync = |frame: &Bytes| {
        commands::resolve(&arguments(frame))
            .is_ok_and(|command| command.scope() == Scope::Node(NodeCommand::Sync))
    };
    let commands =
        (0..PIPELINE_COMMANDS).take_while(|&at| client.requests.get(at).is_some_and(is_sync)).count();
    forward::count_keys(client, Purpose::Sync { next_group: topology.next_group }, commands, topology, server)
}
