//! Whether and how a node uses RDMA between nodes.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use api::bodies::Transport;
use process::secrets::CLUSTER_KEY;
use transport::RdmaSettings;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(clap::Args)]
pub struct RdmaFlags {
    /// What carries data between nodes. With rdma, peers that lack it or are at other sites still get TCP
    #[arg(long, value_enum, default_value = "tcp")]
    transport: Transport,
    /// This node's address on its RDMA device [default: that of the peer port]
    #[arg(long, value_name = "IP")]
    rdma_address: Option<IpAddr>,
    /// The IP type of service of RDMA traffic, which picks its queue in the fabric: 4 x DSCP + ECN bits
    #[arg(long, value_name = "0..255")]
    pub rdma_tos: Option<u8>,
    /// Off sends data in the clear between nodes that both say so. The cluster key is checked either way
    #[arg(long, value_enum, default_value = "on")]
    rdma_encryption: Switch,
}

impl RdmaFlags {
    /// `None` for TCP. Fails if RDMA is asked for and this host can't do it.
    pub fn resolve(&self, peer_host: IpAddr, site: &str, has_key: bool) -> Result<Option<RdmaSettings>> {
        if self.transport == Transport::Tcp {
            return Ok(None);
        }
        let settings = RdmaSettings {
            address: Some(self.rdma_address.unwrap_or(peer_host)).filter(|ip| !ip.is_unspecified()),
            site: site.to_owned(),
            type_of_service: self.rdma_tos,
            encrypts: self.rdma_encryption == Switch::On,
        };
        settings.check_host().context("cannot use --transport rdma")?;
        ensure!(
            has_key,
            "RDMA reaches beyond loopback, so it needs a cluster key: set {}",
            CLUSTER_KEY.sources()
        );
        Ok(Some(settings))
    }
}
