//! Running a client's operation, within one group or across several.
//!
//! The same code runs both. Only the [`Stage`] differs: a leader's overlay, or the rows that a transaction
//! has locked. A stage that meets something beyond it interrupts the command, and says what to do instead.

mod prefetch;
mod spread;
mod staged;

use bytes::Bytes;
use commands::acl::Users;
use commands::{Command, DATABASES, Event, Executed, Message, View, rows};
use protocol::{
    Caller, ClientContext, Exec, Halt, NodeId, Operation, Outcome, SMALL_BYTES, Step, Wait, WriteSet,
};
use resp::Writer;
use ring::Point;
use storage::StorageError;

pub use self::prefetch::RowKeys;
pub use self::spread::{Stretch, span, stretches};
pub use self::staged::Staged;

/// The most that one command or `MULTI` may write, wherever its keys live.
const MAX_EFFECT_BYTES: usize = resp::MAX_REQUEST_BYTES + (64 << 20);

/// Once a batch's replies and effects are this large, its other commands are handed back unrun.
/// That bounds the receipt, the entry, and what a client that does not read can make a node hold.
const BATCH_OUTPUT_BYTES: usize = 2 << 20;

/// A command with more words or bytes than this is treated as one that may run long, or write too much.
const BOUNDED_WORDS: usize = 8;
const BOUNDED_BYTES: usize = 16 << 20;

/// What a row that is read counts as.
pub const ROW_BYTES: usize = 64;

/// How many rows a pause counts as.
pub const PAUSE_ROWS: usize = 100;

/// How many rows reading this value counts as. A row is read whole, however little of it is wanted.
pub fn rows_in(value: &[u8]) -> usize {
    1 + value.len() / 1024
}

/// A view of the whole keyspace, which may turn out not to reach all of it.
pub trait Stage: View {
    /// Whether commands may touch keys at `point`.
    fn admit(&mut self, point: Point) -> Result<(), Halt>;

    /// Begins work that may be interrupted for taking too long, because its writes are held back.
    fn allow_interruption(&mut self, allowed: bool);
    /// Why a read was interrupted, or a call without a result could not be served.
    fn take_halt(&mut self) -> Option<Halt>;
    /// How much the current batch has cost so far, in bytes written or their like.
    fn spent_bytes(&self) -> usize;

    fn watch(&mut self, key: rows::KeyId, caller: Caller);
    /// Whether the key is unchanged since `caller` began to watch it.
    fn is_watched(&mut self, key: rows::KeyId, caller: Caller) -> storage::Result<bool>;

    /// Joins the line at a key, or leaves it.
    fn wait(&mut self, wait: Wait, waits: bool);
    /// Whether the key's next element is kept for another client. `is_changed` is for changes held back above.
    fn must_yield(&self, wait: Wait, is_changed: bool) -> bool;
    /// What was emitted and has not left yet.
    fn events(&mut self) -> &mut Vec<Event>;
}

pub fn apply_write_set(changes: WriteSet, stage: &mut dyn Stage) {
    // Joining comes first, so that a later command's write wakes the waiter.
    let waits = |joins| changes.waits.iter().filter(move |(_, waits)| *waits == joins);
    waits(true).for_each(|&(wait, _)| stage.wait(wait, true));
    changes.flushed.into_iter().for_each(|db| stage.flush(db));
    changes.layer.deleted.into_iter().for_each(|(start, end)| stage.delete_range(start..end));
    for (key, value) in changes.layer.rows {
        match value {
            Some(value) => stage.put(key, value),
            None => stage.delete(key),
        }
    }
    changes.counts.into_iter().for_each(|((db, point), change)| stage.add_counts(db, point, change));
    changes.watches.into_iter().for_each(|(key, caller)| stage.watch(key, caller));
    waits(false).for_each(|&(wait, _)| stage.wait(wait, false));
    changes.events.into_iter().for_each(|event| stage.emit(event));
}

/// Why writes are refused.
#[derive(Clone)]
pub struct WriteRefusal {
    pub cause: String,
    /// How much commands that free room may write all the same.
    pub spare_bytes: usize,
}

impl WriteRefusal {
    fn reply_to(&self, command: &Command) -> Option<String> {
        let is_spared = self.spare_bytes > 0 && command.frees_room();
        (command.is_write() && !is_spared).then(|| format!("ERR {}", self.cause))
    }

    /// Undoes a request that has written more than can be spared. Its reply begins at `start`, and counts
    /// because a receipt will hold it.
    fn charge(&mut self, staged: &mut Staged, out: &mut Writer, start: usize) {
        let bytes = staged.written_bytes() + out.position() - start;
        if let Some(left_bytes) = self.spare_bytes.checked_sub(bytes) {
            self.spare_bytes = left_bytes;
            return;
        }
        staged.undo();
        out.rewind(start);
        out.error(&format!("ERR {}; until then, delete less at a time", self.cause));
    }
}

/// Runs the client operations of one batch.
pub struct Runner<'a> {
    origin: NodeId,
    users: &'a Users,
    write_refusal: Option<WriteRefusal>,
    replies: Vec<u8>,
    taken_bytes: usize,
    /// For the replies that exceed their client's own room.
    pub room_bytes: usize,
}

/// `Err` if the work did not run.
type Ran = Result<(), Halt>;

/// What a request may do. Few commands need their user, so it is looked up only when asked for.
#[derive(Clone, Copy)]
struct Rights<'a> {
    users: &'a Users,
    user: u64,
    refuses_writes: bool,
    reply_bytes: usize,
}

impl Rights<'_> {
    fn judge_reply(self, reply_bytes: usize) -> Option<Halt> {
        (reply_bytes > self.reply_bytes).then_some(Halt::NoRoom { reply_bytes })
    }
}

/// The number came over the wire, and is added to.
fn own_room_bytes(client_context: ClientContext) -> usize {
    client_context.reserved_bytes.clamp(SMALL_BYTES, u32::MAX as usize)
}

impl<'a> Runner<'a> {
    pub fn new(
        origin: NodeId,
        users: &'a Users,
        write_refusal: Option<WriteRefusal>,
        room_bytes: usize,
    ) -> Self {
        Self { origin, users, write_refusal, replies: Vec::new(), taken_bytes: 0, room_bytes }
    }

    pub fn run(&mut self, operation: &Operation, stage: &mut dyn Stage) -> storage::Result<Outcome> {
        let (mut count, mut halt, mut messages, mut own_bytes) = (0, None, Vec::new(), SMALL_BYTES);
        while count < operation.request_count()
            && halt.is_none()
            && self.replies.len() < own_bytes + self.room_bytes
        {
            if self.taken_bytes + self.replies.len() + stage.spent_bytes() >= BATCH_OUTPUT_BYTES {
                break;
            }
            let earlier_events = stage.events().len();
            let (client_context, ran) = match operation {
                Operation::Commands(client_context, frames) => {
                    (client_context, self.run_command(*client_context, &frames[count], stage)?)
                }
                Operation::Exec(client_context, exec) => {
                    (client_context, self.run_exec(*client_context, exec, stage)?)
                }
                Operation::Watch(client_context, keys) => {
                    (client_context, self.run_watch(*client_context, keys, stage)?)
                }
                _ => return Ok(Outcome::Rejected),
            };
            self.sort_events(*client_context, stage.events(), earlier_events, &mut messages);
            own_bytes = own_room_bytes(*client_context);
            halt = ran.err();
            count += usize::from(halt.is_none());
        }
        self.room_bytes = self.room_bytes.saturating_sub(self.replies.len().saturating_sub(own_bytes));
        if let Some(Halt::NoRoom { reply_bytes }) = halt {
            self.taken_bytes += reply_bytes;
        }
        Ok(Outcome::Replies { count, bytes: self.take_replies(), halt, messages })
    }

    fn rights(&self, client_context: ClientContext) -> Rights<'a> {
        let left_bytes =
            (own_room_bytes(client_context) + self.room_bytes).saturating_sub(self.replies.len());
        Rights {
            users: self.users,
            user: client_context.user,
            refuses_writes: self.write_refusal.is_some(),
            reply_bytes: left_bytes.max(SMALL_BYTES),
        }
    }

    /// Takes the messages out of a request's events, and signs its changes.
    fn sort_events(
        &mut self,
        client_context: ClientContext,
        events: &mut Vec<Event>,
        from: usize,
        messages: &mut Vec<Message>,
    ) {
        if events.len() == from {
            return;
        }
        let by = Some(client_context.caller(self.origin).public_id());
        for event in events.split_off(from) {
            self.taken_bytes += event.bytes();
            match event {
                Event::Message(message) => messages.push(message),
                Event::Changed { key, .. } => events.push(Event::Changed { key, by }),
                other => events.push(other),
            }
        }
    }

    fn run_command(
        &mut self,
        client_context: ClientContext,
        frame: &[u8],
        stage: &mut dyn Stage,
    ) -> storage::Result<Ran> {
        let rights = self.rights(client_context);
        let args = resp::arguments(frame).unwrap_or_default();
        let mut out = Writer::new(&mut self.replies, client_context.protocol);
        let command = match resolve(client_context.db, &args, self.write_refusal.as_ref()) {
            Ok(command) => command,
            Err(error) => {
                out.error(&error);
                return Ok(Ok(()));
            }
        };
        if let Err(halt) = command.keys(&args).try_for_each(|key| stage.admit(ring::point_of(key))) {
            return Ok(Err(halt));
        }
        let waits = Wait::of_request(command, &args, client_context.db, client_context.caller(self.origin));
        if waits.iter().any(|&wait| stage.must_yield(wait, false)) {
            return Ok(Err(Halt::Yield));
        }
        let (start, mut executed) = (out.position(), Executed::Done);
        let run = |stage: &mut dyn Stage, out: &mut Writer| {
            commands::execute(command, &args, client_context.db, stage, out)
        };
        let is_bounded =
            command.is_bounded(&args) && args.len() <= BOUNDED_WORDS && frame.len() <= BOUNDED_BYTES;
        let refusal = self.write_refusal.as_mut().filter(|_| command.is_write());
        // A write that is not held back can't be undone. Its reply may overstep the room, and then none is left.
        if is_bounded && refusal.is_none() && (self.room_bytes > 0 || !command.is_write()) {
            if let Err(error) = run(stage, &mut out).map(|ended| executed = ended) {
                // Only `View::expect_long_work` widens here, and that comes before the first write.
                return stage
                    .take_halt()
                    .filter(|halt| matches!(halt, Halt::NeedsTransaction { .. }))
                    .map(Err)
                    .ok_or(error);
            }
            if let Some(halt) = rights.judge_reply(out.position() - start).filter(|_| !command.is_write()) {
                out.rewind(start);
                return Ok(Err(halt));
            }
        } else if let Err(halt) = atomically(stage, rights, &mut out, |staged, out| {
            executed = run(staged, out)?;
            if executed == Executed::Undone {
                staged.undo();
            }
            if let Some(refusal) = refusal.filter(|_| executed == Executed::Done) {
                refusal.charge(staged, out, start);
            }
            Ok(())
        })? {
            return Ok(Err(halt));
        }
        if command.may_block() {
            waits.into_iter().for_each(|wait| stage.wait(wait, executed != Executed::Done));
        }
        let Executed::WouldBlock(block) = executed else { return Ok(Ok(())) };
        out.rewind(start);
        Ok(Err(Halt::Blocked(block)))
    }

    fn run_exec(
        &mut self,
        client_context: ClientContext,
        exec: &Exec,
        stage: &mut dyn Stage,
    ) -> storage::Result<Ran> {
        let rights = self.rights(client_context);
        let (caller, write_refusal) = (client_context.caller(self.origin), self.write_refusal.as_ref());
        let mut out = Writer::new(&mut self.replies, client_context.protocol);
        let refuse = |refusal: &WriteRefusal| {
            exec.requests().find_map(|(db, args)| refusal.reply_to(resolve(db, &args, None).ok()?))
        };
        if let Some(error) = write_refusal.and_then(refuse) {
            out.error(&error);
            return Ok(Ok(()));
        }
        let writes =
            || exec.requests().any(|(db, args)| resolve(db, &args, None).is_ok_and(Command::is_write));
        let refusal = self.write_refusal.as_mut().filter(|_| writes());
        atomically(stage, rights, &mut out, |stage, out| {
            for (db, key) in &exec.watched {
                commands::expire_if_due(stage, *db, key)?;
                if !stage.is_watched(rows::key_id(*db, key), caller)? {
                    out.null_array();
                    return Ok(());
                }
            }
            let start = out.position();
            out.array(exec.steps.len());
            for step in &exec.steps {
                match step {
                    Step::Reply(reply) => out.raw(reply),
                    Step::Command(db, frame) => run_step(*db, frame, out.position() - start, stage, out)?,
                }
            }
            if let Some(refusal) = refusal {
                refusal.charge(stage, out, start);
            }
            Ok(())
        })
    }

    fn run_watch(
        &mut self,
        client_context: ClientContext,
        keys: &[Bytes],
        stage: &mut dyn Stage,
    ) -> storage::Result<Ran> {
        let rights = self.rights(client_context);
        let caller = client_context.caller(self.origin);
        atomically(
            stage,
            rights,
            &mut Writer::new(&mut self.replies, client_context.protocol),
            |stage, out| {
                for key in keys {
                    commands::expire_if_due(stage, client_context.db, key)?;
                    stage.watch(rows::key_id(client_context.db, key), caller);
                }
                out.ok();
                Ok(())
            },
        )
    }

    fn take_replies(&mut self) -> Bytes {
        self.taken_bytes += self.replies.len();
        if self.replies.len() >= BATCH_OUTPUT_BYTES {
            return std::mem::take(&mut self.replies).into();
        }
        let bytes = Bytes::copy_from_slice(&self.replies);
        self.replies.clear();
        bytes
    }
}

/// A command of a `MULTI`.
fn run_step(
    db: u8,
    frame: &[u8],
    reply_bytes: usize,
    stage: &mut dyn Stage,
    out: &mut Writer,
) -> storage::Result<()> {
    let args = resp::arguments(frame).unwrap_or_default();
    let start = out.position();
    match resolve(db, &args, None) {
        Err(error) => out.error(&error),
        Ok(command) if command.may_be_undone() => {
            let mut staged = Staged::new(stage);
            let executed = commands::execute(command, &args, db, &mut staged, out);
            // Also after an interruption, so that the stage below sees if too much was written.
            if !matches!(executed, Ok(Executed::Undone)) {
                staged.commit();
            }
            executed?;
        }
        Ok(command) => drop(commands::execute(command, &args, db, stage, out)?),
    }
    if reply_bytes + out.position() - start > resp::size_limit(commands::MAX_REPLY_BYTES) {
        out.rewind(start);
        out.error("ERR the command ran, but the transaction's replies are too large to send");
    }
    stage.pause()
}

/// Runs `work` with its writes held back, and lets them through only if it runs to its end.
fn atomically(
    stage: &mut dyn Stage,
    rights: Rights,
    out: &mut Writer,
    work: impl FnOnce(&mut Staged, &mut Writer) -> storage::Result<()>,
) -> storage::Result<Ran> {
    let start = out.position();
    stage.allow_interruption(true);
    let mut staged = Staged::new(stage).with_rights(rights);
    let result = work(&mut staged, out);
    let too_large = staged.is_too_large();
    let halt =
        staged.take_halt().or_else(|| rights.judge_reply(out.position() - start).filter(|_| !too_large));
    match result {
        Ok(()) if halt.is_none() && !too_large => staged.commit(),
        Ok(()) | Err(StorageError::Interrupted) => {}
        Err(failure) => return Err(failure),
    }
    stage.allow_interruption(false);
    if halt.is_some() || too_large {
        out.rewind(start);
    }
    if halt.is_none() && too_large {
        let most_bytes = resp::size_limit(MAX_EFFECT_BYTES);
        out.error(&format!("ERR the command would write over {most_bytes} bytes; nothing was written"));
    }
    Ok(halt.map_or(Ok(()), Err))
}

/// The router has checked the request already, but it came over the wire.
pub fn resolve(
    db: u8,
    args: &[&[u8]],
    write_refusal: Option<&WriteRefusal>,
) -> Result<&'static Command, String> {
    let command = commands::resolve(args)?;
    match write_refusal.and_then(|refusal| refusal.reply_to(command)) {
        _ if usize::from(db) >= DATABASES => Err("ERR DB index is out of range".into()),
        Some(error) => Err(error),
        None => Ok(command),
    }
}
