//! Looking into the operations that carry a client's commands.

use bytes::Bytes;
use commands::{Command, rows};

use crate::{Part, Step, op};

/// Gets a request's database, command and arguments.
pub type RequestVisitor<'a, 'r> = dyn FnMut(u8, &Command, &[&'r [u8]]) + 'a;

pub trait ClientRequests {
    /// How many replies it makes.
    fn reply_count(&self) -> usize;

    fn payload_bytes(&self) -> usize;

    /// Leaves out those that are malformed.
    fn for_each_request<'r>(&'r self, visit: &mut RequestVisitor<'_, 'r>);

    /// Visits the keys that no command names, each with its database.
    fn for_each_watched_key(&self, visit: &mut dyn FnMut(u8, &[u8]));

    /// Visits the row key of each key that it names, and of each row that it carries.
    fn for_each_row_key(&self, visit: &mut dyn FnMut(&[u8])) {
        self.for_each_request(&mut |db, command, args| {
            command.keys(args).for_each(|key| visit(&rows::key_row(db, key)));
            command.packed_rows(args).for_each(|row| visit(row.key));
        });
        self.for_each_watched_key(&mut |db, key| visit(&rows::key_row(db, key)));
    }
}

impl Part {
    pub fn requests(&self) -> &dyn ClientRequests {
        match self {
            Self::Commands(commands) => commands,
            Self::Exec(exec) => exec,
        }
    }
}

impl ClientRequests for op::Commands {
    fn reply_count(&self) -> usize {
        self.frames.len()
    }

    fn payload_bytes(&self) -> usize {
        self.frames.iter().map(Bytes::len).sum()
    }

    fn for_each_request<'r>(&'r self, visit: &mut RequestVisitor<'_, 'r>) {
        let requests = self.frames.iter().filter_map(|frame| resp::arguments(frame));
        requests.for_each(|args| resolve(self.client.db, &args, visit));
    }

    fn for_each_watched_key(&self, _: &mut dyn FnMut(u8, &[u8])) {}
}

impl ClientRequests for op::Exec {
    fn reply_count(&self) -> usize {
        1
    }

    fn payload_bytes(&self) -> usize {
        self.steps.iter().map(|(Step::Command(_, bytes) | Step::Reply(bytes))| bytes.len()).sum()
    }

    fn for_each_request<'r>(&'r self, visit: &mut RequestVisitor<'_, 'r>) {
        self.requests().for_each(|(db, args)| resolve(db, &args, visit));
    }

    fn for_each_watched_key(&self, visit: &mut dyn FnMut(u8, &[u8])) {
        self.watched.iter().for_each(|(db, key)| visit(*db, key));
    }
}

impl ClientRequests for op::Watch {
    fn reply_count(&self) -> usize {
        1
    }

    fn payload_bytes(&self) -> usize {
        self.keys.iter().map(Bytes::len).sum()
    }

    fn for_each_request(&self, _: &mut RequestVisitor) {}

    fn for_each_watched_key(&self, visit: &mut dyn FnMut(u8, &[u8])) {
        self.keys.iter().for_each(|key| visit(self.client.db, key));
    }
}

fn resolve<'r>(db: u8, args: &[&'r [u8]], visit: &mut RequestVisitor<'_, 'r>) {
    if let Ok(command) = commands::resolve(args) {
        visit(db, command, args);
    }
}
