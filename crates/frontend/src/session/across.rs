//! Sending the commands of a pipeline or a `MULTI` to the groups that have their keys.
//!
//! Parts that only read go straight to their groups. Others go by way of a coordinator, which commits them atomically.

use protocol::{Access, Failure, Halt, Lane, Part, Replies, Requester, Role, Submission, Topology, op};

use super::client::Client;
use super::contention::lane_after;
use super::routing::Span;
use super::split::{self, Layout};
use super::state::{InFlight, Next, Purpose};
use crate::server::NodeServer;

/// After this many tries whose rows were on disk, a coordinator evaluates the request, and waits for them.
const COLD_TRIES: u8 = 5;

/// The first `commands` requests, as they are under way.
pub(super) struct Split {
    layout: Layout,
    access: Access,
}

/// `None` if they must go to a coordinator that evaluates them whole.
pub(super) fn submit(
    client: &mut Client,
    request: &Part,
    commands: usize,
    span: Span,
    server: &mut NodeServer,
) -> Option<InFlight> {
    let (Client { attempt, contention, connection, .. }, context) = (client, server.context);
    if span.lane() == Lane::SingleGroup
        || attempt.lane != Lane::SingleGroup
        || attempt.redirects.has_owner()
        || attempt.reserved_bytes > 0
    {
        return None;
    }
    let (access, requester) = (span.access, Requester::Client(connection.id));
    // An observer may be far away, where a second try costs more than any lock.
    let is_far = context.peers.get(server.outbox.me).is_some_and(|me| me.member.role == Role::Observer);
    // Where every voter applies every write anyway, one large commit saves more than several coordinators gain.
    let gains_by_sharing = || {
        access == Access::Write
            && context.is_crowded
            && context.topology.is_some_and(Topology::is_replicated_alike)
    };
    let tries = attempt
        .split_tries
        .get_or_insert_with(|| contention[access as usize].begin(is_far || gains_by_sharing()));
    let lane = lane_after(*tries, access)?;
    let (parts, layout) = split::split(request, span.home, access, &context.topology?.ring)?;
    layout.groups().try_for_each(|group| context.peers.leader(group).map(drop))?;
    *tries += 1;
    let operations = if access == Access::Read { parts.0.len() } else { 1 };
    match access {
        Access::Read => parts.0.into_iter().for_each(|(group, part)| {
            let read = op::ReadPart { since: context.committed.index(group), part };
            server.outbox.submit(Submission::new(requester, group, access, read));
        }),
        Access::Write => {
            let home = if lane == Lane::Optimistic {
                span.nearest_coordinator(&layout, server.outbox.me, context)
            } else {
                span.coordinator(context)
            };
            server.outbox.submit(Submission { lane, ..Submission::new(requester, home, access, parts) });
        }
    }
    attempt.split = Some(Box::new(Split { layout, access }));
    Some(InFlight {
        purpose: if matches!(request, Part::Exec(_)) { Purpose::Exec } else { Purpose::Commands },
        commands,
        operations,
    })
}

/// With a [`Next`] nothing ran, and the next try is prepared.
pub(super) fn conclude(
    client: &mut Client,
    commands: usize,
    now_ms: u64,
) -> Result<Result<Replies, Next>, Failure> {
    let Client { attempt, contention, completions, fails_fast, .. } = client;
    let Split { layout, access } = *attempt.split.take().expect("it was submitted");
    let responses = completions
        .drain(..)
        .map(|completion| Ok((completion.group, completion.response_to::<op::Split>()?)));
    let mut responses: Vec<(_, Replies)> = match responses.collect() {
        Ok(responses) => responses,
        Err(Failure::Rejected) => vec![(0, Halt::Elsewhere(None).into())],
        // A command whose group is up must not fail with one whose group is down.
        Err(Failure::ClusterDown) if commands > 1 => {
            *fails_fast = true;
            vec![(0, Halt::Elsewhere(None).into())]
        }
        Err(failure) => return Err(failure),
    };
    let halts = || responses.iter().filter_map(|(_, replies)| replies.halt.as_ref());
    if halts().any(|halt| matches!(halt, Halt::Cold)) && attempt.cold_tries < COLD_TRIES {
        // The groups are fetching the rows. This try says nothing of contention.
        attempt.split_tries = attempt.split_tries.map(|tries| tries - 1);
        attempt.cold_tries += 1;
        return Ok(Err(Next::Until(now_ms + (1 << (attempt.cold_tries - 1)))));
    }
    if halts().any(|halt| !matches!(halt, Halt::Conflict)) {
        attempt.lane = Lane::MultiGroup;
        return Ok(Err(Next::Continue));
    }
    let has_run = halts().next().is_none();
    contention[access as usize].record(attempt.split_tries.unwrap_or(0), has_run);
    if !has_run {
        return Ok(Err(Next::Continue));
    }
    let parts = match access {
        Access::Read => layout
            .groups()
            .map(|group| Some(&responses.iter().find(|(from, _)| *from == group)?.1.bytes[..]))
            .collect(),
        Access::Write => layout.separate(&responses[0].1.bytes),
    };
    let bytes = parts.and_then(|parts| layout.join(parts)).ok_or(Failure::Mismatch)?;
    let replies =
        Replies { count: commands, bytes, halt: None, messages: responses.swap_remove(0).1.messages };
    Ok(Ok(replies))
}
