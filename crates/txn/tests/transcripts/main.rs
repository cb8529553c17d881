//! Named interleavings of atomic commit. Each file in `scripts` holds commands, and what came of them.
//!
//! `UPDATE_GOLDENFILES=1 cargo test` rewrites the outputs. Read the difference before you commit it.

mod cluster;
mod describe;
mod group;

use std::error::Error;
use std::path::Path;

use protocol::Lane;
use ring::GroupId;

use self::cluster::Cluster;

#[derive(goldenscript::Command)]
pub enum Command {
    /// Gives a request to a group's coordinator. The keys `a`, `b` and `c` are in the groups 1, 2 and 3.
    Submit(GroupId, String),
    /// The same for a script, which declares no keys.
    Eval(GroupId, String),
    /// Submits requests such as `"SET a 1; SET b 2"`, whose commands the participants evaluate.
    Optimistic(GroupId, Vec<String>),
    /// The same in the lane that waits for locks.
    Ordered(GroupId, Vec<String>),
    /// Submits the last request again, as its node does over a new link.
    Resend,
    /// Keeps a group's log from committing. What it has not committed is lost with its leader.
    Stall(GroupId),
    Resume(GroupId),
    /// Delays the messages on their way whose text has these words, until `release`.
    Hold(String),
    Release,
    /// Delivers messages until there are none.
    Settle,
    /// Delivers messages until one whose text has these words is on its way.
    Until(String),
    /// Loses the messages that are on their way.
    Lose,
    /// Ends the term of a group's leader, and with it all that is not in its rows.
    Depose(GroupId),
    /// Gives a group a leader in a new term.
    Elect(GroupId),
    /// Lets this many milliseconds pass.
    Wait(u64),
    /// Makes a group refuse to log writes.
    FillDisk(GroupId),
    /// Prints each group's keys and locks.
    Show,
}

impl goldenscript::Runner for Cluster {
    type Command = Command;

    fn run(&mut self, command: &Command, _: &goldenscript::Context) -> Result<String, Box<dyn Error>> {
        match command {
            Command::Submit(home, request) => self.submit(*home, &request.split(' ').collect::<Vec<_>>()),
            Command::Eval(home, script) => self.submit(*home, &["EVAL", script, "0"]),
            Command::Optimistic(home, requests) => self.submit_split(*home, Lane::Optimistic, requests),
            Command::Ordered(home, requests) => self.submit_split(*home, Lane::Ordered, requests),
            Command::Resend => self.resend(),
            Command::Stall(group) => self.stall(*group, true),
            Command::Resume(group) => self.stall(*group, false),
            Command::Hold(words) => self.hold(words),
            Command::Release => self.release_held(),
            Command::Settle => self.deliver_until(None),
            Command::Until(words) => self.deliver_until(Some(words)),
            Command::Lose => self.lose_messages(),
            Command::Depose(group) => self.depose(*group),
            Command::Elect(group) => self.elect(*group),
            Command::Wait(ms) => self.wait(*ms),
            Command::FillDisk(group) => self.fill_disk(*group),
            Command::Show => self.show(),
        }
        Ok(self.take_output())
    }
}

test_each_file::test_each_path! { in "crates/txn/tests/transcripts/scripts" as scripts => check }

fn check(path: &Path) {
    goldenscript::run(&mut Cluster::new(), path).unwrap();
}
