//! A transaction's batches, run on a stack of their own so that they can stop anywhere.

mod fetcher;
mod guesses;
mod named_keys;
mod remote_rows;
mod row_cache;
mod stacks;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use commands::acl::Users;
use commands::rows::{key_id, key_row};
use corosensei::{Coroutine, CoroutineResult};
use execution::{Runner, Staged, WriteRefusal};
use protocol::{Batch, Lane, NodeId, Operation, Outcome, ProtocolVersion, Rpc, WriteSet};
use pubsub::SharedSubscriptions;
use ring::{GroupId, Ring};
use storage::{Interrupt, StorageError};

use self::fetcher::Fetcher;
pub(crate) use self::fetcher::{Answers, Fetches};
use self::named_keys::{NamedKeys, PIECE_ROWS};
use self::remote_rows::RemoteRows;
use self::stacks::Stack;
pub(crate) use self::stacks::is_one_free as can_start;
use crate::code_cache::CodeCache;

/// All that a transaction needs of its node. It keeps its own copies, because it outlasts the turn.
pub struct Setting {
    pub ring: Ring,
    pub users: Users,
    pub cluster_version: ProtocolVersion,
    pub code: CodeCache,
    pub subscriptions: SharedSubscriptions,
    pub now_us: u64,
    pub doubt_ms: u64,
    pub seed: u64,
    pub write_refusal: Option<WriteRefusal>,
    /// How many bytes of replies each origin has room for.
    pub rooms: BTreeMap<NodeId, usize>,
}

pub(crate) struct Evaluated {
    /// Per batch, per operation.
    pub outcomes: Vec<Vec<Outcome>>,
    pub writes: WriteSet,
    pub fetched_code: Vec<(Bytes, Bytes)>,
}

pub(crate) enum Yielded {
    Fetches(Fetches),
    Evaluated(storage::Result<Box<Evaluated>>),
}

type Requests = Vec<(NodeId, Arc<Vec<Operation>>)>;

/// The coroutine's input is `None` when it is to give up.
pub(crate) struct Program(Option<Coroutine<Option<Answers>, Fetches, storage::Result<Evaluated>, Stack>>);

impl Program {
    pub fn new(home: GroupId, batches: &[(NodeId, Batch)], setting: Setting) -> Self {
        let requests: Requests =
            batches.iter().map(|(origin, batch)| (*origin, batch.operations.clone())).collect();
        let is_long = batches.iter().any(|(_, batch)| batch.lane == Lane::Exclusive);
        Self(Some(Coroutine::with_stack(stacks::take(), move |yielder, start: Option<Answers>| {
            start.ok_or(Interrupt::Cancelled)?;
            let remote = RemoteRows::new(Fetcher::new(yielder), home, is_long, &setting);
            evaluate(&requests, setting, remote)
        })))
    }

    pub fn resume(&mut self, answers: Answers) -> Yielded {
        match self.0.as_mut().expect("only dropping takes it").resume(Some(answers)) {
            CoroutineResult::Yield(fetches) => Yielded::Fetches(fetches),
            CoroutineResult::Return(evaluated) => Yielded::Evaluated(evaluated.map(Box::new)),
        }
    }
}

impl Drop for Program {
    /// Ends the commands by failing their reads. Unwinding is no way out: a panic aborts.
    fn drop(&mut self) {
        let Some(mut coroutine) = self.0.take() else { return };
        while !coroutine.done() {
            coroutine.resume(None);
        }
        stacks::give_back(coroutine.into_stack());
    }
}

fn evaluate<'a>(
    requests: &'a Requests,
    setting: Setting,
    mut remote: RemoteRows<'a>,
) -> storage::Result<Evaluated> {
    if let [(origin, operations)] = &requests[..]
        && let [Operation::Pin(request)] = &operations[..]
    {
        let outcome = remote
            .pin(request.client.caller(*origin))
            .map_or(Outcome::REJECTED, |groups| request.respond(groups));
        return Ok(Evaluated {
            outcomes: vec![vec![outcome]],
            writes: WriteSet::default(),
            fetched_code: Vec::new(),
        });
    }
    prefetch(requests, &mut remote);
    loop {
        let run = run_all(requests, &setting, &mut remote)?;
        if remote.end_run() {
            let (outcomes, writes) = run;
            return Ok(Evaluated { outcomes, writes, fetched_code: remote.into_fetched_code() });
        }
    }
}

fn prefetch<'a>(requests: &'a Requests, remote: &mut RemoteRows<'a>) {
    let (mut named, mut key_rows, mut watches) = (NamedKeys::default(), Vec::new(), Vec::new());
    for (origin, operations) in requests {
        for operation in operations.iter() {
            if let Some(requests) = operation.client_requests() {
                key_rows.extend(named.add(requests));
                requests.for_each_watched_key(&mut |db, key| {
                    key_rows.push(Bytes::copy_from_slice(&key_row(db, key)))
                });
            }
            if let Operation::Exec(exec) = operation {
                watches.extend(
                    exec.watched.iter().map(|(db, key)| (key_id(*db, key), exec.client.caller(*origin))),
                );
            }
        }
    }
    // A command that shares its transaction may be one that can't be stopped halfway, as by a key that is unavailable.
    let is_eager = named.is_one_piece() || !remote.is_long;
    if is_eager {
        key_rows.extend(named.take_all());
    }
    key_rows.sort_unstable();
    key_rows.dedup();
    while remote.is_long && key_rows.len().max(watches.len()) > PIECE_ROWS {
        let [rows_left, watches_left] =
            [key_rows.len(), watches.len()].map(|all| all.saturating_sub(PIECE_ROWS));
        remote.prefetch(key_rows.split_off(rows_left), watches.split_off(watches_left));
    }
    remote.prefetch(key_rows, watches);
    if is_eager {
        remote.prefetch_strings(requests.iter().flat_map(|(_, operations)| operations.iter()));
    }
    remote.named_keys = named;
}

fn run_all(
    requests: &Requests,
    setting: &Setting,
    remote: &mut RemoteRows,
) -> storage::Result<(Vec<Vec<Outcome>>, WriteSet)> {
    let (mut staged, mut rooms, mut outcomes) =
        (Staged::unlimited(remote), setting.rooms.clone(), Vec::new());
    for (origin, operations) in requests {
        let room_bytes = rooms.entry(*origin).or_default();
        let mut runner = Runner::new(*origin, &setting.users, setting.write_refusal.clone(), *room_bytes);
        let mut own = Vec::with_capacity(operations.len());
        for operation in operations.iter() {
            staged.below().begin_request();
            match runner.run(operation, &mut staged) {
                // This run only looks for rows now. A command may have stopped halfway, so its writes must go.
                Err(StorageError::Interrupted(cause))
                    if cause != Interrupt::Cancelled && staged.below().has_missed() =>
                {
                    staged.undo()
                }
                outcome => own.push(outcome?),
            }
        }
        outcomes.push(own);
        *room_bytes = runner.room_bytes;
    }
    Ok((outcomes, staged.into_write_set()))
}
