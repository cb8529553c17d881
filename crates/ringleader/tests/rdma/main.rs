//! Clusters that replicate over the lab's Soft-RoCE device: `cargo xtask lab rdma`.

mod faults;
mod figures;
mod replication;
mod support;
