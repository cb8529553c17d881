//! The commands that operate a cluster through any node's HTTP port.

mod client;
mod fabric;
mod rebalance;
mod render;
mod transfer;
mod volumes;
mod wait;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use protocol::{Accepted, Change, Status};
use ring::{GroupId, Point};
use serde::Serialize;
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts};

use crate::config::{PASSWORD, read_text};
use crate::http::bodies::{Init, NewGroup};
use crate::process;
pub use client::{Client, Error};
pub use wait::Waiter;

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
    /// Spread each group over sites and hosts, and even out replicas and leaders over all voters
    Rebalance(With<rebalance::RebalanceArgs>),
    /// Check and measure the network for RDMA
    Fabric {
        #[command(subcommand)]
        action: fabric::FabricAction,
        #[command(flatten)]
        options: Options,
    },
    /// Create, list, grow and delete block volumes
    Volume {
        #[command(subcommand)]
        action: volumes::VolumeAction,
        #[command(flatten)]
        options: Options,
    },
    /// Save all keys and volumes as of one instant in a file, while the cluster serves
    Backup(With<transfer::BackupArgs>),
    /// Load a backup into an empty cluster of any shape
    Restore(With<transfer::RestoreArgs>),
    /// Copy the keys of a running Redis or Valkey
    Import(With<transfer::ImportArgs>),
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
    /// PEM certificates to trust for an https:// API [default: the public authorities]
    #[arg(long, global = true, env = "RINGLEADER_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Whose password it is [default: the default user's]
    #[arg(long, global = true, env = "RINGLEADER_USER", value_name = "NAME")]
    user: Option<String>,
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
        Command::Rebalance(With { body, options }) => rebalance::run(body, &options),
        Command::Fabric { action, options } => fabric::run(action, &options),
        Command::Backup(With { body, options }) => transfer::backup(body, &options),
        Command::Restore(With { body, options }) => transfer::restore(body, &options),
        Command::Import(With { body, options }) => transfer::import(body, &options),
        Command::Volume { action, options } => volumes::run(action, &options),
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
    let accepted = carry_out(change, &client, options, |_| None)?;
    options.print(&accepted, &accepted.group.map_or("Done.".into(), |group| format!("Added group {group}.")))
}

/// `percent` tells the progress of a change whose work does not.
fn carry_out(
    change: Change,
    client: &Client,
    options: &Options,
    percent: impl Fn(&Status) -> Option<u8>,
) -> Result<Accepted> {
    let mut waiter = Waiter::new(options.timeout);
    let accepted = waiter.until_accepted(|| client.change(change.clone()))?;
    waiter.until_finished_with(client, &accepted, percent).context(
        "the cluster goes on with the change (see `ringleader status`), but this command stopped waiting",
    )?;
    Ok(accepted)
}

impl Options {
    fn client(&self) -> Result<Client> {
        ensure!(!self.api.contains('@'), "--api takes no password: set {}", PASSWORD.sources());
        let url = if self.api.contains("://") { self.api.clone() } else { format!("http://{}", self.api) };
        let is_http = url.parse().is_ok_and(|uri: Uri| matches!(uri.scheme_str(), Some("http" | "https")));
        ensure!(is_http, "--api must look like http://HOST:PORT or https://HOST:PORT, not {:?}", self.api);
        // Whoever names an authority expects the password to be encrypted.
        ensure!(
            self.ca.is_none() || !url.starts_with("http://"),
            "--ca needs an --api that starts with https://"
        );
        let (url, user) = (url.trim_end_matches('/').to_owned(), self.user.clone().unwrap_or_default());
        Ok(Client::as_user(url, user, PASSWORD.read(self.password_file.as_deref())?, self.roots()?))
    }

    fn roots(&self) -> Result<RootCerts> {
        let Some(path) = &self.ca else { return Ok(RootCerts::WebPki) };
        let parsed = transport::parse_certificates(&read_text(path)?);
        let parsed = parsed.with_context(|| format!("cannot use --ca {}", path.display()))?;
        Ok(parsed.iter().map(|der| Certificate::from_der(der).to_owned()).collect::<Vec<_>>().into())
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
