//! Running the client operations of one batch.

use bytes::Bytes;
use commands::acl::Users;
use commands::{Command, DATABASES, Event, Executed, Message, rows};
use protocol::{
    Access, ClientContext, ExecReplies, Halt, NodeId, Operation, Outcome, Part, Replies, Rpc, SMALL_BYTES,
    Step, Wait, op,
};
use resp::Writer;
use storage::StorageError;

use crate::full_disk::WriteRefusal;
use crate::keyspace::{Keyspace, ReadKeyspace};
use crate::rights::Rights;
use crate::staged::{MAX_EFFECT_BYTES, Staged};

/// Once a batch's replies and effects are this large, its other commands are handed back unrun.
/// That bounds the receipt, the entry, and what a client that does not read can make a node hold.
const BATCH_OUTPUT_BYTES: usize = 2 << 20;

/// A command with more words or bytes than this is treated as one that may run long, or write too much.
const BOUNDED_WORDS: usize = 8;
const BOUNDED_BYTES: usize = 16 << 20;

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
type Ran<T = ()> = Result<T, Halt>;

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

    pub fn run(&mut self, operation: &Operation, keyspace: &mut dyn Keyspace) -> storage::Result<Outcome> {
        Ok(match operation {
            Operation::Commands(request) => request.respond(self.run_commands(request, keyspace)?),
            Operation::Exec(request) => request.respond(self.run_multi(request, keyspace)?),
            Operation::Watch(request @ op::Watch { client, keys }) => {
                request.respond(self.run_each(*client, &[keys], keyspace, |runner, keys, keyspace| {
                    runner.run_watch(*client, keys, keyspace)
                })?)
            }
            _ => Outcome::REJECTED,
        })
    }

    /// A part counts only as a whole. If some of it did not run, the caller must drop its writes.
    pub fn run_part(&mut self, part: &Part, keyspace: &mut dyn Keyspace) -> storage::Result<Ran<Replies>> {
        let (replies, is_whole) = match part {
            Part::Commands(commands) => {
                let replies = self.run_commands(commands, keyspace)?;
                let is_whole = replies.count == commands.frames.len();
                (replies, is_whole)
            }
            Part::Exec(exec) => self.run_multi(exec, keyspace).map(|ran| (ran.replies, ran.is_committed))?,
        };
        Ok(if is_whole {
            Ok(replies)
        } else {
            Err(replies.halt.unwrap_or(Halt::NeedsTransaction { is_long: false }))
        })
    }

    fn run_commands(
        &mut self,
        request: &op::Commands,
        keyspace: &mut dyn Keyspace,
    ) -> storage::Result<Replies> {
        self.run_each(request.client, &request.frames, keyspace, |runner, frame, keyspace| {
            runner.run_command(request.client, frame, keyspace)
        })
    }

    fn run_multi(&mut self, request: &op::Exec, keyspace: &mut dyn Keyspace) -> storage::Result<ExecReplies> {
        let mut is_committed = false;
        let replies = self.run_each(request.client, &[request], keyspace, |runner, exec, keyspace| {
            Ok(runner.run_exec(exec, keyspace)?.map(|committed| is_committed = committed))
        })?;
        Ok(ExecReplies { replies, is_committed })
    }

    /// Runs one client's requests in order, until one halts or the batch is full.
    fn run_each<T>(
        &mut self,
        client_context: ClientContext,
        requests: &[T],
        keyspace: &mut dyn Keyspace,
        mut run: impl FnMut(&mut Self, &T, &mut dyn Keyspace) -> storage::Result<Ran>,
    ) -> storage::Result<Replies> {
        let (mut count, mut halt, mut messages, mut own_bytes) = (0, None, Vec::new(), SMALL_BYTES);
        while count < requests.len() && halt.is_none() && self.replies.len() < own_bytes + self.room_bytes {
            if self.taken_bytes + self.replies.len() + keyspace.spent_bytes() >= BATCH_OUTPUT_BYTES {
                break;
            }
            let earlier_events = keyspace.events().len();
            halt = run(self, &requests[count], keyspace)?.err();
            self.sort_events(client_context, keyspace.events(), earlier_events, &mut messages);
            own_bytes = own_room_bytes(client_context);
            count += usize::from(halt.is_none());
        }
        self.room_bytes = self.room_bytes.saturating_sub(self.replies.len().saturating_sub(own_bytes));
        if let Some(Halt::NoRoom { reply_bytes }) = halt {
            self.taken_bytes += reply_bytes;
        }
        Ok(Replies { count, bytes: self.take_replies(), halt, messages })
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
        keyspace: &mut dyn Keyspace,
    ) -> storage::Result<Ran> {
        let rights = self.rights(client_context);
        if frame.len() > BOUNDED_BYTES {
            keyspace.offer_turn();
        }
        let args = resp::arguments(frame).unwrap_or_default();
        let mut out = Writer::new(&mut self.replies, client_context.protocol);
        let command = match resolve(client_context.db, &args, self.write_refusal.as_ref()) {
            Ok(command) => command,
            Err(error) => {
                out.error(&error);
                return Ok(Ok(()));
            }
        };
        let access = if command.is_write() { Access::Write } else { Access::Read };
        if let Err(halt) =
            command.keys(&args).try_for_each(|key| keyspace.admit(client_context.db, key, access))
        {
            return Ok(Err(halt));
        }
        let waits = Wait::of_request(command, &args, client_context.db, client_context.caller(self.origin));
        if waits.iter().any(|&wait| keyspace.must_yield(wait, false)) {
            return Ok(Err(Halt::Yield));
        }
        let (start, mut executed) = (out.position(), Executed::Done);
        let run = |keyspace: &mut dyn Keyspace, out: &mut Writer| {
            commands::execute(command, &args, client_context.db, keyspace, out)
        };
        let is_bounded =
            command.is_bounded(&args) && args.len() <= BOUNDED_WORDS && frame.len() <= BOUNDED_BYTES;
        let refusal = self.write_refusal.as_mut().filter(|_| command.is_write());
        // A write that is not held back can't be undone. Its reply may overstep the room, and then none is left.
        let is_cold = keyspace.begin_command();
        if is_bounded && refusal.is_none() && (!command.is_write() || (self.room_bytes > 0 && !is_cold)) {
            if let Err(error) = run(keyspace, &mut out).map(|ended| executed = ended) {
                // Only `ReadView::expect_long_work` asks for a transaction here. Both halts come before the first write.
                out.rewind(start);
                return keyspace
                    .take_halt()
                    .filter(|halt| matches!(halt, Halt::NeedsTransaction { .. } | Halt::Cold))
                    .map(Err)
                    .ok_or(error);
            }
            if let Some(halt) = rights.judge_reply(out.position() - start).filter(|_| !command.is_write()) {
                out.rewind(start);
                return Ok(Err(halt));
            }
        } else if let Err(halt) = atomically(keyspace, rights, &mut out, |staged, out| {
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
            waits.into_iter().for_each(|wait| keyspace.wait(wait, executed != Executed::Done));
        }
        let Executed::WouldBlock(block) = executed else { return Ok(Ok(())) };
        out.rewind(start);
        Ok(Err(Halt::Blocked(block)))
    }

    /// `Ok` says whether the transaction committed.
    fn run_exec(&mut self, exec: &op::Exec, keyspace: &mut dyn Keyspace) -> storage::Result<Ran<bool>> {
        let client_context = exec.client;
        let rights = self.rights(client_context);
        let (caller, write_refusal) = (client_context.caller(self.origin), self.write_refusal.as_ref());
        let mut out = Writer::new(&mut self.replies, client_context.protocol);
        let refuse = |refusal: &WriteRefusal| {
            exec.requests().find_map(|(db, args)| refusal.reply_to(resolve(db, &args, None).ok()?))
        };
        if let Some(error) = write_refusal.and_then(refuse) {
            out.error(&error);
            return Ok(Ok(false));
        }
        let writes =
            || exec.requests().any(|(db, args)| resolve(db, &args, None).is_ok_and(Command::is_write));
        let refusal = self.write_refusal.as_mut().filter(|_| writes());
        let mut has_run = false;
        let ran = atomically(keyspace, rights, &mut out, |keyspace, out| {
            for (db, key) in &exec.watched {
                commands::expire_if_due(keyspace, *db, key)?;
                if !keyspace.is_watched(rows::key_id(*db, key), caller)? {
                    out.null_array();
                    return Ok(());
                }
            }
            let start = out.position();
            out.array(exec.steps.len());
            for step in &exec.steps {
                match step {
                    Step::Reply(reply) => out.raw(reply),
                    Step::Command(db, frame) => run_step(*db, frame, out.position() - start, keyspace, out)?,
                }
            }
            has_run = refusal.is_none_or(|refusal| refusal.charge(keyspace, out, start));
            Ok(())
        })?;
        Ok(ran.map(|is_kept| is_kept && has_run))
    }

    fn run_watch(
        &mut self,
        client_context: ClientContext,
        keys: &[Bytes],
        keyspace: &mut dyn Keyspace,
    ) -> storage::Result<Ran> {
        let rights = self.rights(client_context);
        let caller = client_context.caller(self.origin);
        atomically(
            keyspace,
            rights,
            &mut Writer::new(&mut self.replies, client_context.protocol),
            |keyspace, out| {
                for key in keys {
                    commands::expire_if_due(keyspace, client_context.db, key)?;
                    keyspace.watch(rows::key_id(client_context.db, key), caller);
                }
                out.ok();
                Ok(())
            },
        )
        .map(|ran| ran.map(drop))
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
    keyspace: &mut dyn Keyspace,
    out: &mut Writer,
) -> storage::Result<()> {
    let args = resp::arguments(frame).unwrap_or_default();
    let start = out.position();
    match resolve(db, &args, None) {
        Err(error) => out.error(&error),
        Ok(command) if command.may_be_undone() => {
            let mut staged = <Staged>::new(keyspace);
            let executed = commands::execute(command, &args, db, &mut staged, out);
            // Also after an interruption, so that the keyspace below sees if too much was written.
            if !matches!(executed, Ok(Executed::Undone)) {
                staged.commit();
            }
            executed?;
        }
        Ok(command) => drop(commands::execute(command, &args, db, keyspace, out)?),
    }
    if reply_bytes + out.position() - start > resp::size_limit(commands::MAX_REPLY_BYTES) {
        out.rewind(start);
        out.error("ERR the command ran, but the transaction's replies are too large to send");
    }
    keyspace.pause()
}

/// Runs `work` with its writes held back, and lets them through only if it runs to its end. `Ok` says whether
/// they were small enough to keep.
fn atomically(
    keyspace: &mut dyn Keyspace,
    rights: Rights,
    out: &mut Writer,
    work: impl FnOnce(&mut Staged, &mut Writer) -> storage::Result<()>,
) -> storage::Result<Ran<bool>> {
    let start = out.position();
    keyspace.begin_command();
    keyspace.allow_interruption(true);
    let mut staged = <Staged>::new(keyspace).with_rights(rights);
    out.set_cap(Some(start + rights.reply_bytes));
    let result = work(&mut staged, out);
    out.set_cap(None);
    let too_large = staged.is_too_large();
    let halt =
        staged.take_halt().or_else(|| rights.judge_reply(out.position() - start).filter(|_| !too_large));
    match result {
        Ok(()) if halt.is_none() && !too_large => staged.commit(),
        Ok(()) | Err(StorageError::Interrupted(_)) => {}
        Err(failure) => return Err(failure),
    }
    keyspace.allow_interruption(false);
    if halt.is_some() || too_large {
        out.rewind(start);
    }
    if halt.is_none() && too_large {
        let most_bytes = resp::size_limit(MAX_EFFECT_BYTES);
        out.error(&format!("ERR the command would write over {most_bytes} bytes; nothing was written"));
    }
    Ok(halt.map_or(Ok(!too_large), Err))
}

/// The router has checked the request already, but it came over the wire.
fn resolve(db: u8, args: &[&[u8]], write_refusal: Option<&WriteRefusal>) -> Result<&'static Command, String> {
    let command = commands::resolve(args).map_err(|error| error.to_string())?;
    match write_refusal.and_then(|refusal| refusal.reply_to(command)) {
        _ if usize::from(db) >= DATABASES => Err("ERR DB index is out of range".into()),
        Some(error) => Err(error),
        None => Ok(command),
    }
}
