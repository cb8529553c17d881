//! The commands that operate a cluster through any node's HTTP port.

mod client;
mod render;
mod wait;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use cluster::Change;
use ring::{GroupId, Point};
use serde::Serialize;
use ureq::http::Uri;

pub use client::{Client, Error};
pub use wait::Waiter;

use crate::config::PASSWORD;
use crate::http::bodies::{Init, NewGroup};
use crate::process;

#[derive(Subcommand)]
pub enum Command {
    /// Create the cluster, once, from nodes that are running
    Init(With<Init>),
    /// Show the nodes, the groups and the work in progress
    Status(Options),
    /// Compare the checksums of all replicas, and fail if they differ
    Verify(Options),
    /// Add, remove and move Raft groups
    Group {
        #[command(subcommand)]
        action: GroupAction,
        #[command(flatten)]
        options: Options,
    },
    /// Place virtual nodes on the hash ring
    Ring {
        #[command(subcommand)]
        action: RingAction,
        #[command(flatten)]
        options: Options,
    },
    /// Take nodes out of the cluster
    Node {
        #[command(subcommand)]
        action: NodeAction,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(Args)]
pub struct With<T: Args> {
    #[command(flatten)]
    body: T,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
pub enum GroupAction {
    /// Add a group, and move its share of the keys to it
    Add(NewGroup),
    /// Hand a group's keys to the other groups, then remove it
    Remove { id: GroupId },
    /// Choose the nodes that hold a group
    SetVoters {
        id: GroupId,
        #[arg(value_name = "A,B,C", value_delimiter = ',', required = true)]
        nodes: Vec<String>,
    },
    /// Make one of a group's voters its leader
    SetLeader { id: GroupId, node: String },
}

#[derive(Subcommand)]
pub enum RingAction {
    /// Put a virtual node at a point from 0 to 65535, and move the keys of the arc that ends there
    Add {
        point: Point,
        /// The group that gets the arc
        #[arg(long, value_name = "ID")]
        group: GroupId,
    },
    /// Remove a virtual node, and move its keys to the next one's group
    Remove { point: Point },
}

#[derive(Subcommand)]
pub enum NodeAction {
    /// Move a node's replicas to other nodes, be it up or down, then forget it
    Remove { name: String },
}

#[derive(Args)]
pub struct Options {
    /// Any node's HTTP port
    #[arg(
        long,
        global = true,
        env = "RINGLEADER_API",
        value_name = "URL",
        default_value = "http://127.0.0.1:8379"
    )]
    #[arg(hide_env_values = true)]
    api: String,
    /// Holds the password, in place of RINGLEADER_PASSWORD
    #[arg(long, global = true, env = "RINGLEADER_PASSWORD_FILE", value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Don't ask for confirmation
    #[arg(long, short, global = true)]
    yes: bool,
    /// Stop waiting after this long, such as 30s [default: never]
    #[arg(long, global = true, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Init(With { body, options }) => init(body, &options),
        Command::Status(options) => {
            let status = options.client()?.status()?;
            options.print(&status, &render::status(&status))
        }
        Command::Verify(options) => verify(&options),
        Command::Group { action, options } => change(action.into(), &options),
        Command::Ring { action: RingAction::Add { point, group }, options } => {
            change(Change::AddPoint { point, group }, &options)
        }
        Command::Ring { action: RingAction::Remove { point }, options } => {
            change(Change::RemovePoint { point }, &options)
        }
        Command::Node { action: NodeAction::Remove { name }, options } => {
            change(Change::RemoveNode { node: name }, &options)
        }
    }
}

impl From<GroupAction> for Change {
    fn from(action: GroupAction) -> Self {
        match action {
            GroupAction::Add(NewGroup { nodes, points }) => Self::AddGroup { nodes, points },
            GroupAction::Remove { id } => Self::RemoveGroup { group: id },
            GroupAction::SetVoters { id, nodes } => Self::SetVoters { group: id, nodes },
            GroupAction::SetLeader { id, node } => Self::SetLeader { group: id, node },
        }
    }
}

fn init(init: Init, options: &Options) -> Result<()> {
    let (client, mut waiter) = (options.client()?, Waiter::new(options.timeout));
    waiter.until_listening(&client)?;
    waiter.until_accepted(|| client.init(init))?;
    let status = waiter.until_serving(&client).context("the cluster is created, but does not serve yet")?;
    drop(waiter);
    options.print(&status, &render::status(&status))
}

fn verify(options: &Options) -> Result<()> {
    let client = options.client()?;
    let verification = Waiter::new(options.timeout).until_accepted(|| client.verify())?;
    options.print(&verification, &render::verification(&verification))?;
    let replicas = verification.groups.iter().flat_map(|group| &group.replicas);
    if let Some(silent) = replicas.into_iter().find(|replica| replica.checksum.is_none()) {
        bail!("not every replica could be compared: node {} did not answer", render::harmless(&silent.node));
    }
    ensure!(verification.equal, "replicas differ");
    Ok(())
}

fn change(change: Change, options: &Options) -> Result<()> {
    let client = options.client()?;
    match &change {
        Change::RemoveGroup { group } => {
            options.confirm(&format!("Move all keys out of group {group} and remove it?"))?
        }
        Change::RemoveNode { node } => {
            options.confirm(&format!("Move all replicas off node {node} and remove it?"))?
        }
        _ => {}
    }
    let mut waiter = Waiter::new(options.timeout);
    let accepted = waiter.until_accepted(|| client.change(change.clone()))?;
    let finished = waiter.until_finished(&client, &accepted);
    finished.context(
        "the cluster goes on with the change (see `ringleader status`), but this command stopped waiting",
    )?;
    drop(waiter);
    options.print(&accepted, &accepted.group.map_or("Done.".into(), |group| format!("Added group {group}.")))
}

impl Options {
    fn client(&self) -> Result<Client> {
        ensure!(!self.api.contains('@'), "--api takes no password: set {}", PASSWORD.sources());
        let url = if self.api.contains("://") { self.api.clone() } else { format!("http://{}", self.api) };
        let is_http = url.parse().is_ok_and(|uri: Uri| uri.scheme_str() == Some("http"));
        ensure!(is_http, "--api must look like http://HOST:PORT, not {:?}", self.api);
        Ok(Client::new(url.trim_end_matches('/').to_owned(), PASSWORD.read(self.password_file.as_deref())?))
    }

    /// For changes that lose no data, so a script is not stopped by the question.
    fn confirm(&self, question: &str) -> Result<()> {
        if self.yes || !io::stdin().is_terminal() {
            return Ok(());
        }
        process::confirm(&render::harmless(question))
    }

    fn print(&self, result: &impl Serialize, text: &str) -> Result<()> {
        Ok(if self.json {
            process::print(&serde_json::to_string_pretty(result)?)
        } else {
            process::print(text)
        }?)
    }
}
