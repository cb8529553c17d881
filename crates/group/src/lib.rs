//! One group on one node.
//!
//! - Every node has a [`Router`], which gets operations to the group's leader, to run at most once.
//! - A node with a replica answers local reads from it, through a [`LocalReader`].
//! - The node that leads has a [`GroupLeader`] for the term. It evaluates batches against the rows as they will be once
//!   all that is pending has committed, and holds each answer until that is safe. It also expires keys, moves arcs
//!   to other groups, and takes part in transactions.

mod batch_queue;
mod blocks;
mod context;
mod evaluate;
mod expiry;
mod expiry_index;
mod export;
mod export_stream;
mod freshness;
mod full_disk;
mod hosted;
mod import;
mod leader;
mod local_reads;
mod local_replicas;
mod outgoing;
mod overlay;
mod ownership;
mod pins;
mod receipts;
mod recent_writes;
mod repair;
mod router;
mod row_ranges;
mod shard;
mod topology_row;
mod transactions;
mod view;
mod wait_queues;
mod walk;
mod watches;
mod windows;

pub use self::context::LeaderContext;
pub use self::freshness::Freshness;
pub use self::hosted::{Advanced, DamagedDirectories, HostedGroups, Leaderships};
pub use self::leader::{GroupLeader, refuse};
pub use self::local_reads::LocalReader;
pub use self::local_replicas::LocalReads;
pub use self::ownership::{Custody, founding_of};
pub use self::router::Router;
pub use self::topology_row::stored_topology;
pub use self::walk::{WalkDone, WalkJob};
