//! The commands as they are typed, and the function that each calls.

use anyhow::Result;
use api::bodies::{Init, NewGroup};
use clap::{Args, Subcommand};
use protocol::Change;
use ring::{GroupId, Point};

use crate::changes::{change, init, verify};
use crate::options::Options;
use crate::{fabric, rebalance, render, transfer, upgrade, volumes};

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
    /// Raise the cluster version once every node has a new build, which ends the way back
    Upgrade(Options),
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

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Init(With { body, options }) => init(body, &options),
        Command::Status(options) => {
            let status = options.client()?.status()?;
            options.print(&status, &render::status(&status))
        }
        Command::Verify(options) => verify(&options),
        Command::Rebalance(With { body, options }) => rebalance::run(body, &options),
        Command::Upgrade(options) => upgrade::run(&options),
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
