//! The output of `ringleader status --json`. Declared apart from the server's types, so that tests
//! notice when the public shape changes.

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
pub struct Status {
    pub nodes: Vec<NodeStatus>,
    pub groups: Vec<GroupStatus>,
    pub ring: Vec<VirtualNode>,
    pub version: u64,
    pub cluster_version: Option<u16>,
    pub available_version: Option<u16>,
    pub work: Vec<serde_json::Value>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct NodeStatus {
    pub name: String,
    pub addr: String,
    pub role: String,
    pub up: bool,
    pub newest_version: Option<u16>,
    pub disk_full: bool,
    pub site: String,
    pub transport: String,
    pub stale_ms: Option<u64>,
    /// Version 0.1.0, which fixtures are made with, lacks it.
    #[serde(default)]
    pub wrong_clock: bool,
    pub clock_offset_ms: Option<i64>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct GroupStatus {
    pub id: u64,
    pub leader: Option<String>,
    pub term: u64,
    pub voters: Vec<String>,
    pub keys: Option<u64>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct VirtualNode {
    pub point: ring::Point,
    pub group: ring::GroupId,
}
