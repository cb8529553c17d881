//! A namespace for each node, with a veth pair to the sandbox's own, which routes between them.
//!
//! Cuts are made at that router, so packets vanish without a word to their sender. Clients live on the
//! router, and reach every node.

use std::fs;
use std::net::Ipv4Addr;

use anyhow::Result;

use crate::sandbox::tool;

pub const CLIENT_PORT: u16 = 6379;
pub const HTTP_PORT: u16 = 8379;
pub const PEER_PORT: u16 = 16_379;

pub fn name(node: usize) -> String {
    format!("n{node}")
}

pub fn address(node: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, node as u8, 2)
}

pub struct Network {
    nodes: usize,
    cuts: Vec<String>,
}

impl Network {
    pub fn new(nodes: usize) -> Result<Self> {
        // Checking the way back would turn a one-way cut into a full one.
        for (setting, value) in
            [("ip_forward", "1"), ("conf/all/rp_filter", "0"), ("conf/default/rp_filter", "0")]
        {
            fs::write(format!("/proc/sys/net/ipv4/{setting}"), value)?;
        }
        for node in 0..nodes {
            let (name, address, router) = (name(node), address(node), Ipv4Addr::new(10, 77, node as u8, 1));
            let steps = [
                format!("netns add {name}"),
                format!("link add name {name} up type veth peer name eth0 netns {name}"),
                format!("address add {router}/24 dev {name}"),
                format!("-n {name} address add {address}/24 dev eth0"),
                format!("-n {name} link set dev eth0 up"),
                format!("-n {name} link set dev lo up"),
                format!("-n {name} route add default via {router}"),
            ];
            steps.iter().try_for_each(|step| tool("ip", step))?;
        }
        Ok(Self { nodes, cuts: Vec::new() })
    }

    /// Cuts each direction that `is_cut(from, to)` picks.
    pub fn cut(&mut self, mut is_cut: impl FnMut(usize, usize) -> bool) -> Result<()> {
        for (from, to) in (0..self.nodes).flat_map(|from| (0..self.nodes).map(move |to| (from, to))) {
            let rule = format!("from {} to {} priority 100 blackhole", address(from), address(to));
            if from != to && is_cut(from, to) && !self.cuts.contains(&rule) {
                tool("ip", &format!("rule add {rule}"))?;
                self.cuts.push(rule);
            }
        }
        Ok(())
    }

    pub fn heal(&mut self) -> Result<()> {
        self.cuts.drain(..).try_for_each(|rule| tool("ip", &format!("rule delete {rule}")))
    }
}
