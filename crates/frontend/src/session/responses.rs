//! Turning what leaders answer into replies, or into another try.

use commands::{Counts, DATABASES};
use protocol::{Completion, DatabaseCounts, Failure, Halt, Lane, PinRead, Replies, Rpc, op};
use resp::Writer;

use super::across;
use super::client::Client;
use super::forward::{self, CLUSTER_DOWN};
use super::requests::arguments;
use super::state::{InFlight, Next, Purpose, State, Step};
use crate::redirect::{RETRY_MS, Retry};
use crate::server::NodeServer;

const UNKNOWN: &str = "UNKNOWN quorum was lost; the command may or may not be applied";
const MISMATCH: &str =
    "UNKNOWN the leader's answer does not fit the request; the command may or may not be applied";

/// Call once all of the completions have come.
pub(super) fn conclude(
    client: &mut Client,
    in_flight: InFlight,
    server: &mut NodeServer,
    out: &mut Writer,
) -> Step {
    for seen in client.completions.iter().filter_map(|completion| completion.seen.as_ref()) {
        client.local_reads.frontier.merge(seen);
    }
    let InFlight { purpose, commands, .. } = in_flight;
    match take_response(client, in_flight, server, out) {
        Ok(step) => step,
        Err(Failure::Rejected) => follow_halt(client, Halt::Elsewhere(None), purpose, server, out),
        Err(Failure::Refused(error)) => fail(client, purpose, commands, &error, server, out),
        Err(_) if purpose == Purpose::Info => reply_to_info(client, None, server, out),
        Err(Failure::ClusterDown) => {
            client.fails_fast = client.requests.get(commands).is_some();
            fail(client, purpose, commands, CLUSTER_DOWN, server, out)
        }
        Err(failure @ (Failure::Unknown | Failure::Mismatch)) => {
            (0..commands)
                .for_each(|_| out.error(if failure == Failure::Unknown { UNKNOWN } else { MISMATCH }));
            Step::Lost(commands)
        }
    }
}

fn take_response(
    client: &mut Client,
    in_flight: InFlight,
    server: &mut NodeServer,
    out: &mut Writer,
) -> Result<Step, Failure> {
    let InFlight { purpose, commands, .. } = in_flight;
    if client.attempt.split.is_some() {
        return Ok(match across::conclude(client, commands, server.context.now_ms)? {
            Ok(replies) => take_replies(client, replies, purpose, true, server, out),
            Err(next) => Step::Retry(next),
        });
    }
    let completions = &mut client.completions;
    Ok(match purpose {
        Purpose::Commands => {
            let replies = one::<op::Commands>(completions)?;
            take_replies(client, replies, purpose, true, server, out)
        }
        Purpose::Watch => {
            let replies = one::<op::Watch>(completions)?;
            take_replies(client, replies, purpose, true, server, out)
        }
        Purpose::Exec => {
            let exec = one::<op::Exec>(completions)?;
            take_replies(client, exec.replies, purpose, exec.is_committed, server, out)
        }
        Purpose::Info => {
            let mut totals = [Counts::default(); DATABASES];
            for counts in all::<op::CountKeys>(completions)? {
                totals.iter_mut().zip(*counts).for_each(|(total, counts)| *total += counts);
            }
            reply_to_info(client, Some(totals), server, out)
        }
        Purpose::PinForKeys => {
            let (groups, frame) = (one::<op::Pin>(completions)?, client.requests.first_frame());
            let list =
                op::ListKeys { client: client.context(), pattern: frame.slice_ref(arguments(&frame)[1]) };
            forward::scatter(client, Purpose::ListKeys, 1, groups.into_iter(), &list, server)
        }
        Purpose::ListKeys => {
            commands::reply_with_keys(&all::<op::ListKeys>(completions)?, out);
            Step::Answered(1)
        }
        Purpose::Pin => {
            client.pins.reply_to_pin(one::<op::Pin>(completions)?, out);
            Step::Answered(1)
        }
        Purpose::ReadPin => {
            let read = match one::<op::ReadPin>(completions) {
                Err(Failure::Rejected) => PinRead::Gone,
                read => read?,
            };
            client.pins.reply_to_read(read, out);
            Step::Answered(1)
        }
        Purpose::Sync { next_group } => {
            all::<op::CountKeys>(completions)?;
            Step::Enter(State::Syncing { commands, next_group })
        }
        Purpose::ChangeSettings => Step::Enter(State::Propagating(one::<op::ChangeSettings>(completions)?)),
    })
}

fn one<R: Rpc>(completions: &mut Vec<Completion>) -> Result<R::Response, Failure> {
    completions.pop().expect("one operation was submitted").response_to::<R>()
}

fn all<R: Rpc>(completions: &mut Vec<Completion>) -> Result<Vec<R::Response>, Failure> {
    completions.drain(..).map(Completion::response_to::<R>).collect()
}

/// The leader has encoded the replies, so they go to the client without a copy.
fn take_replies(
    client: &mut Client,
    replies: Replies,
    purpose: Purpose,
    took_effect: bool,
    server: &mut NodeServer,
    out: &mut Writer,
) -> Step {
    let Replies { count, bytes, halt, messages } = replies;
    client.pushes.has_published |= !messages.is_empty();
    if count == 0 {
        client.attempt.was_passed_over = matches!(halt, None | Some(Halt::Yield));
        return halt
            .map_or(Step::Retry(Next::Continue), |halt| follow_halt(client, halt, purpose, server, out));
    }
    server.send(client.connection.id, bytes);
    update_transaction(client, purpose, took_effect, server);
    Step::Served { count, halt }
}

/// Arranges the next try at the first request, which did not run.
pub(super) fn follow_halt(
    client: &mut Client,
    halt: Halt,
    purpose: Purpose,
    server: &mut NodeServer,
    out: &mut Writer,
) -> Step {
    let (attempt, now_ms) = (&mut client.attempt, server.context.now_ms);
    Step::Retry(match halt {
        Halt::NeedsTransaction { is_long } => {
            attempt.lane = attempt.lane.max(if is_long { Lane::Exclusive } else { Lane::MultiGroup });
            if is_long && !client.requests.is_backlogged() {
                client.reserve(server.budget.advance_bytes(client.connection.id), server);
            }
            Next::Continue
        }
        Halt::Blocked(block) => return Step::Blocked(block),
        Halt::NoRoom { reply_bytes } => {
            attempt.expect_reply(reply_bytes);
            Next::Continue
        }
        Halt::Busy => {
            attempt.lane = attempt.lane.max(Lane::Patient);
            Next::Continue
        }
        Halt::Cold => {
            // A transaction keeps the rows that it has had, and goes on where it stopped.
            let lane = if attempt.note_cold_try() { Lane::Cold } else { Lane::Exclusive };
            attempt.lane = attempt.lane.max(lane);
            Next::Continue
        }
        Halt::Yield | Halt::Conflict => Next::Until(now_ms + RETRY_MS),
        Halt::Elsewhere(owner) => {
            // Moves between other groups must not prolong the wait for one that is down.
            if let Some(topology) = server.context.topology
                && server.context.peers.are_all_led(topology)
            {
                attempt.redirects.renew_after_move(topology.last_move, now_ms);
            }
            match attempt.redirects.follow(owner, now_ms, server.context.patience_ms) {
                Retry::Now => Next::Continue,
                Retry::At(due_ms) => Next::Until(due_ms),
                Retry::TimedOut => return fail(client, purpose, 1, CLUSTER_DOWN, server, out),
            }
        }
    })
}

/// Answers requests that did not run.
fn fail(
    client: &mut Client,
    purpose: Purpose,
    commands: usize,
    error: &str,
    server: &mut NodeServer,
    out: &mut Writer,
) -> Step {
    (0..commands).for_each(|_| out.error(error));
    update_transaction(client, purpose, false, server);
    Step::Answered(commands)
}

fn update_transaction(client: &mut Client, purpose: Purpose, took_effect: bool, server: &mut NodeServer) {
    match purpose {
        Purpose::Watch => client.transaction.end_watch(took_effect),
        Purpose::Exec => client.end_exec(took_effect, server),
        _ => {}
    }
}

fn reply_to_info(
    client: &mut Client,
    counts: Option<DatabaseCounts>,
    server: &mut NodeServer,
    out: &mut Writer,
) -> Step {
    let frame = client.requests.first_frame();
    let args = arguments(&frame);
    server.database_counts = counts;
    client.execute(commands::resolve(&args).expect("it was dispatched"), &args, server, out);
    server.database_counts = None;
    Step::Answered(1)
}
