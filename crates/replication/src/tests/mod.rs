//! Runs the scripts in `transcripts/` on a few nodes with a fake disk, network and clock.
//!
//! `UPDATE_GOLDENFILES=1 cargo test --workspace --lib transcripts` rewrites their output. Read the diff before keeping it.
//! [`Command`] says what a script can do, and `show` how to read the output.

mod cluster;
mod disk;
mod formats;
mod node;
mod show;

use std::error::Error;
use std::fs;
use std::path::Path;

use self::cluster::Cluster;
use self::node::Name;

/// Where a command takes a list of nodes, an empty one means all that run.
#[derive(goldenscript::Command)]
pub enum Command {
    /// Founds one group with this many voters. The `empty` one starts without rows, in term 0. A `leader` is elected
    /// in term 2, and all then have the log through its first entry, `2@2`.
    Cluster {
        voters: u8,
        #[arg(key)]
        leader: Option<Name>,
        #[arg(key)]
        empty: Option<Name>,
    },
    /// Starts a node with an empty replica, which is no member. On a node that has one, it replaces that under a new id.
    Add(Name),
    /// Starts a node that observes another.
    Observe {
        observer: Name,
        #[arg(key)]
        source: Name,
    },
    /// Moves the nodes' clocks on, gives them the heartbeats of the leaders that they can hear, and ticks them. The
    /// election timeout is 100 ms. No time passes otherwise.
    Tick {
        #[arg(optional)]
        nodes: Vec<Name>,
        #[arg(key)]
        ms: Option<u64>,
    },
    /// Gives each node the messages that wait for it, and runs its background jobs.
    Deliver(#[arg(optional)] Vec<Name>),
    /// Delivers until these nodes have nothing left to do.
    Stabilize(#[arg(optional)] Vec<Name>),
    /// Sets aside the messages that wait for a node, until `release`.
    Delay(Name),
    Release(Name),
    /// Cuts these nodes off from the others. The links close, or if `silent` just lose all messages.
    Partition {
        nodes: Vec<Name>,
        #[arg(key, optional)]
        silent: bool,
    },
    /// Brings all links up anew that were cut.
    Heal,
    /// From now on the nodes' writes to the log are not synced, until `sync`.
    Stall(Vec<Name>),
    Sync(Vec<Name>),
    /// Flushes the node's store and cuts its log.
    Compact(Name),
    /// Kills a node and starts it again. It loses what is not synced or flushed, and `lose` synced batches too.
    Restart {
        node: Name,
        #[arg(key, optional)]
        lose: usize,
    },
    /// Writes a row on behalf of the node `origin`. The reply is shown once its barrier has passed.
    Put {
        node: Name,
        key: String,
        value: String,
        #[arg(key)]
        origin: Option<Name>,
    },
    /// Reads a row likewise. A `witness` has forwarded the read.
    Get {
        node: Name,
        key: String,
        #[arg(key)]
        witness: Option<Name>,
    },
    /// Tells every node that these should be the voters.
    Goal(Vec<Name>),
    Transfer {
        leader: Name,
        #[arg(key)]
        to: Name,
    },
    Status(#[arg(optional)] Vec<Name>),
    Log(#[arg(optional)] Vec<Name>),
    /// Shows the headers of a node's entries.
    Headers(Name),
    /// Shows the applied rows.
    Rows(#[arg(optional)] Vec<Name>),
}

impl goldenscript::Runner for Cluster {
    type Command = Command;

    fn run(&mut self, command: &Command, _: &goldenscript::Context) -> Result<String, Box<dyn Error>> {
        match command {
            Command::Cluster { voters, leader, empty } => self.found(*voters, *leader, *empty),
            Command::Add(node) => self.add(*node),
            Command::Observe { observer, source } => self.observe(*observer, *source),
            Command::Tick { nodes, ms } => self.tick(nodes, ms.unwrap_or(1)),
            Command::Deliver(nodes) => self.deliver(nodes),
            Command::Stabilize(nodes) => self.stabilize(nodes),
            Command::Delay(node) => self.delay(*node),
            Command::Release(node) => self.release(*node),
            Command::Partition { nodes, silent } => self.partition(nodes, *silent),
            Command::Heal => self.heal(),
            Command::Stall(nodes) => self.on_each(nodes, |node| node.is_stalled = true),
            Command::Sync(nodes) => self.on_each(nodes, |node| node.is_stalled = false),
            Command::Compact(node) => self.on_each(&[*node], |node| node.compact()),
            Command::Restart { node, lose } => self.restart(*node, *lose),
            Command::Put { node, key, value, origin } => {
                self.on_each(&[*node], |node| node.put(key, value, origin.unwrap_or(node.name)))
            }
            Command::Get { node, key, witness } => {
                let witness = witness.map(|witness| self.id_of(witness));
                self.on_each(&[*node], |node| node.get(key, witness))
            }
            Command::Goal(voters) => self.set_goal(voters),
            Command::Transfer { leader, to } => self.on_each(&[*leader], |node| node.transfer(*to)),
            Command::Status(nodes) => self.show(nodes, show::status),
            Command::Log(nodes) => self.show(nodes, show::log),
            Command::Headers(node) => self.show(&[*node], show::headers),
            Command::Rows(nodes) => self.show(nodes, show::rows),
        }
        Ok(self.take_output())
    }
}

fn check(script: &Path) {
    assert!(fs::read(script).unwrap().starts_with(b"# "), "a script opens with its purpose");
    goldenscript::run(&mut Cluster::default(), script).unwrap();
}

test_each_file::test_each_path! { in "crates/replication/transcripts" as transcripts => check }
