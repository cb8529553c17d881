//! `ringleader fabric`: whether the network is fit for RDMA.

mod bench;
mod check;
mod host;

use anyhow::Result;
use clap::Subcommand;

use crate::options::Options;

#[derive(Subcommand)]
pub enum FabricAction {
    /// Report this host's RDMA devices and their settings, with remedies. It needs no node, and changes nothing
    Check {
        /// The type of service that the node runs with
        #[arg(long, env = "RINGLEADER_RDMA_TOS", value_name = "0..255")]
        rdma_tos: Option<u8>,
    },
    /// Measure TCP and RDMA from other nodes to the one at --api, singly and two at once. It loads the network
    Bench(bench::BenchArgs),
}

pub fn run(action: FabricAction, options: &Options) -> Result<()> {
    match action {
        FabricAction::Check { rdma_tos } => check::run(rdma_tos, options),
        FabricAction::Bench(args) => bench::run(args, options),
    }
}
