//! A transaction's batches, run on a stack of their own so that they can stop anywhere.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use commands::acl::Users;
use commands::rows::key_id;
use corosensei::{Coroutine, CoroutineResult};
use execution::{Runner, Staged, WriteRefusal};
use protocol::{Batch, Lane, NodeId, Operation, Outcome, WriteSet};
use pubsub::SharedSubscriptions;
use ring::{GroupId, Ring};
use storage::StorageError;

use super::stacks::{self, Stack};
use crate::code::CodeCache;
use crate::transactions::remote::{Findings, Remote, State, Wants};

pub(super) struct Setting {
    pub ring: Ring,
    pub users: Users,
    pub home: GroupId,
    pub code: CodeCache,
    pub subscriptions: SharedSubscriptions,
    pub now_us: u64,
    pub doubt_ms: u64,
    pub seed: u64,
    pub write_refusal: Option<WriteRefusal>,
    /// How many bytes of replies each origin has room for.
    pub rooms: BTreeMap<NodeId, usize>,
}

pub(super) struct Evaluated {
    /// Per batch, per operation.
    pub outcomes: Vec<Vec<Outcome>>,
    pub changes: WriteSet,
    pub fetched_code: Vec<(Bytes, Bytes)>,
}

pub(super) enum Yielded {
    Wants(Wants),
    Evaluated(storage::Result<Box<Evaluated>>),
}

type Requests = Vec<(NodeId, Arc<Vec<Operation>>)>;

/// The coroutine's input is `None` when it is to give up.
pub(super) struct Program(Option<Coroutine<Option<Findings>, Wants, storage::Result<Evaluated>, Stack>>);

impl Program {
    pub fn new(batches: &[(NodeId, Batch)], setting: Setting) -> Self {
        let requests: Requests =
            batches.iter().map(|(origin, batch)| (*origin, batch.operations.clone())).collect();
        let is_long = batches.iter().any(|(_, batch)| batch.lane == Lane::Exclusive);
        Self(Some(Coroutine::with_stack(stacks::take(), move |yielder, start: Option<Findings>| {
            start.ok_or(StorageError::Interrupted)?;
            let Setting {
                ring,
                users,
                home,
                code,
                subscriptions,
                now_us,
                doubt_ms,
                seed,
                write_refusal,
                rooms,
            } = setting;
            let rng = fastrand::Rng::with_seed(seed);
            evaluate(
                &requests,
                &users,
                write_refusal,
                rooms,
                Remote {
                    yielder,
                    ring,
                    subscriptions,
                    now_us,
                    doubt_ms,
                    rng,
                    home,
                    code,
                    is_long,
                    state: State::default(),
                },
            )
        })))
    }

    pub fn resume(&mut self, findings: Findings) -> Yielded {
        match self.0.as_mut().expect("only dropping takes it").resume(Some(findings)) {
            CoroutineResult::Yield(wants) => Yielded::Wants(wants),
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

fn evaluate(
    requests: &Requests,
    users: &Users,
    write_refusal: Option<WriteRefusal>,
    mut rooms: BTreeMap<NodeId, usize>,
    mut remote: Remote,
) -> storage::Result<Evaluated> {
    if let [(origin, operations)] = &requests[..]
        && let [Operation::Pin(client_context)] = &operations[..]
    {
        let outcome = remote.pin(client_context.caller(*origin)).map_or(Outcome::Rejected, Outcome::Pinned);
        return Ok(Evaluated {
            outcomes: vec![vec![outcome]],
            changes: WriteSet::default(),
            fetched_code: Vec::new(),
        });
    }
    let (mut key_rows, mut watches) = (Vec::new(), Vec::new());
    for (origin, operations) in requests {
        for operation in operations.iter() {
            operation.for_each_row_key(&mut |key| key_rows.push(Bytes::copy_from_slice(key)));
            if let Operation::Exec(client_context, exec) = operation {
                watches.extend(
                    exec.watched.iter().map(|(db, key)| (key_id(*db, key), client_context.caller(*origin))),
                );
            }
        }
    }
    key_rows.sort_unstable();
    key_rows.dedup();
    remote.prefetch(key_rows, watches);
    remote.prefetch_strings(requests.iter().flat_map(|(_, operations)| operations.iter()));
    let mut stage = Staged::unlimited(&mut remote);
    let mut outcomes = Vec::new();
    for (origin, operations) in requests {
        let room_bytes = rooms.entry(*origin).or_default();
        let mut runner = Runner::new(*origin, users, write_refusal.clone(), *room_bytes);
        outcomes.push(
            operations.iter().map(|operation| runner.run(operation, &mut stage)).collect::<Result<_, _>>()?,
        );
        *room_bytes = runner.room_bytes;
    }
    let changes = stage.into_changes();
    Ok(Evaluated { outcomes, changes, fetched_code: remote.state.fetched_code })
}
