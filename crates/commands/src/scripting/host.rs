//! Runs a script, and the commands that it calls.

use std::sync::Arc;

use lua::{Interrupted, Invocation, Verdict};
use resp::Writer;
use storage::StorageError;

use super::Mode;
use crate::acl::User;
use crate::database::Database;
use crate::dispatch::execute_in;
use crate::failure::{Checked, Failure, Outcome, Refusal, ensure};
use crate::flags::Flags;
use crate::parse::{self, Args};
use crate::{Command, RequestError, Scope, View, resolve};

/// What a command's reading and writing counts as, besides its arguments and its reply.
const COMMAND_WORK: usize = 2 * lua::ROW_WORK;

struct Host<'a> {
    view: &'a mut dyn View,
    /// `SELECT` changes it for the script alone.
    db: u8,
    user: Arc<User>,
    mode: Mode,
    /// Why the script was interrupted.
    failure: Option<StorageError>,
}

pub(super) fn run(db: &mut Database, invocation: &Invocation, mode: Mode, out: &mut Writer) -> Outcome {
    let user = db.view.user().ok_or(Refusal::new("NOPERM the connection's user no longer exists"))?;
    let mut host = Host { view: db.view, db: db.index, user, mode, failure: None };
    match lua::run(invocation, &mut host, out) {
        Ok(Verdict::Keep) => Ok(()),
        Ok(Verdict::Undo) => Err(Failure::Undone),
        Err(Interrupted) => Err(host.failure.expect("only the host interrupts a script").into()),
    }
}

impl Host<'_> {
    fn admit(&self, args: Args) -> Checked<&'static Command> {
        let command = resolve(args).map_err(|error| match error {
            RequestError::Unknown(_) => Refusal::new("ERR Unknown Redis command called from script"),
            RequestError::WrongArity(_) => {
                Refusal::new("ERR Wrong number of args calling Redis command from script")
            }
            _ => error.into(),
        })?;
        command.check_version(self.view.cluster_version())?;
        let can_run = matches!(command.scope(), Scope::Keys | Scope::Keyspace | Scope::Anywhere);
        ensure(
            can_run && !command.has(Flags::NO_SCRIPT) || command.name == "select",
            Refusal::new("ERR This Redis command is not allowed from script"),
        )?;
        if let Err(denial) = self.user.check(command, args) {
            return Err(format!("ERR ACL failure in script: {}", denial.brief(&self.user)).into());
        }
        ensure(
            self.mode == Mode::ReadWrite || !(command.is_write() || command.publishes()),
            Refusal::new("ERR Write commands are not allowed from read-only scripts."),
        )?;
        Ok(command)
    }

    fn dispatch(&mut self, args: Args, out: &mut Writer) -> Outcome {
        let command = self.admit(args)?;
        if command.scope() == Scope::Connection {
            self.db = parse::database_index(args[1])?;
            out.ok();
            return Ok(());
        }
        let db = &mut Database { view: self.view, index: self.db, is_in_script: true };
        // A command that would wait has written the reply of one that timed out.
        Ok(execute_in(db, command, args, out).map(drop)?)
    }

    fn interrupt(&mut self, failure: StorageError) -> Interrupted {
        self.failure.get_or_insert(failure);
        Interrupted
    }
}

impl lua::Host for Host<'_> {
    fn call(&mut self, args: &[&[u8]], out: &mut Writer) -> Result<usize, Interrupted> {
        let rows_before = self.view.rows_seen();
        match self.dispatch(args, out) {
            Err(Failure::Refused(refusal)) => out.error(&refusal.0),
            Err(Failure::Storage(failure)) => return Err(self.interrupt(failure)),
            _ => {}
        }
        Ok(COMMAND_WORK + (self.view.rows_seen() - rows_before) * lua::ROW_WORK)
    }

    fn permits(&self, args: &[&[u8]]) -> Result<bool, String> {
        let command = resolve(args).map_err(|error| match error {
            RequestError::WrongArity(_) => "Wrong number of args for redis command",
            _ => "Invalid command passed to redis.acl_check_cmd()",
        })?;
        Ok(self.user.check(command, args).is_ok())
    }

    fn pause(&mut self) -> Result<(), Interrupted> {
        self.view.pause().map_err(|failure| self.interrupt(failure))
    }
}
