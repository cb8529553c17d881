//! What the process does about damage that the node can't confine to one replica.
//!
//! A node whose log is damaged may have lost votes and acknowledged entries, so it must never speak again. Its
//! files are set aside, and the process starts over as a new node under the same name, which the cluster rebuilds.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};
use api::NodeHandle;
use process::threads;
use protocol::{Answer, NodeId, Request};
use storage::StorageError;
use worker::Fault;

use crate::config::Settings;
use crate::data_dir::{self, REBUILD_ADVICE, quarantine};

/// Members dial each other several times a second.
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

const RESTORE_ADVICE: &str = "The files are left as they are. Put back an intact copy of the directory, or \
     restore a backup into a new cluster";

pub struct DamagePolicy {
    dir: PathBuf,
    /// The `--join` addresses, but for the one that this node advertises.
    seeds: Vec<String>,
    own_address: SocketAddr,
}

impl DamagePolicy {
    pub fn new(settings: &Settings) -> Self {
        let seeds = settings.join.iter().filter(|&seed| *seed != settings.advertised.peer).cloned().collect();
        Self { dir: settings.dir.clone(), seeds, own_address: settings.listen.peer }
    }

    /// Starts the process over if that mends `error`. Otherwise returns what to tell the operator.
    ///
    /// `has_peers` is asked only if `--join` names no other node.
    pub fn apply(&self, error: Error, has_peers: impl FnOnce() -> bool) -> Error {
        let stop = |advice: &str| anyhow!("cannot go on with {}: {error}. {advice}", self.dir.display());
        let storage = error.downcast_ref::<StorageError>().cloned().map(Fault::Storage);
        match storage.as_ref().or(error.downcast_ref()) {
            Some(Fault::Storage(damage)) if data_dir::is_shared_damage(&self.dir, damage) => {}
            Some(Fault::LostEntries { .. }) => {}
            Some(Fault::OnlyCopy { .. }) => return stop(RESTORE_ADVICE),
            Some(
                Fault::Inconsistent(_)
                | Fault::LostRows { .. }
                | Fault::Storage(StorageError::Damaged { .. } | StorageError::Malformed { .. }),
            ) => return stop(REBUILD_ADVICE),
            _ => return error,
        }
        if !self.joins_others() && !has_peers() {
            return stop(&format!(
                "There is nobody to rebuild from: --join names no other node, and none has called. {RESTORE_ADVICE}. \
                 If there are other nodes, name one with --join"
            ));
        }
        if let Err(failure) = quarantine::schedule(&self.dir) {
            return stop(&format!("It cannot be set aside: {failure:#}. {REBUILD_ADVICE}"));
        }
        let kept = quarantine::path(&self.dir);
        tracing::error!(
            "{error}; this node starts over, and keeps its files in {} until it is rebuilt",
            kept.display()
        );
        Error::from(process::re_exec(&[]))
            .context("cannot start over: start this node again, and it is rebuilt")
    }

    fn joins_others(&self) -> bool {
        let is_own = |address: SocketAddr| {
            let own = self.own_address;
            address == own
                || (own.ip().is_unspecified() && address.ip().is_loopback() && address.port() == own.port())
        };
        self.seeds.iter().any(|seed| !seed.to_socket_addrs().is_ok_and(|mut resolved| resolved.any(is_own)))
    }
}

/// Whether anyone dials the peer port soon, as the members of this node's cluster would.
pub fn is_dialed(peers: &TcpListener) -> bool {
    let deadline = Instant::now() + DIAL_TIMEOUT;
    while peers.accept().is_err() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(POLL_INTERVAL);
    }
    true
}

/// Deletes the damaged files in `dir` once the node says that the cluster has made up for them.
pub fn discard_when_rebuilt(dir: PathBuf, id: NodeId, node: Arc<dyn NodeHandle>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let is_rebuilt = move || match runtime.block_on(node.ask(Request::Glance)) {
        Ok(Answer::Status(status)) => {
            status.nodes.iter().any(|node| node.id == id.to_string() && node.up && !node.replaces_damaged)
        }
        _ => false,
    };
    threads::spawn("quarantine", move || {
        while !is_rebuilt() {
            thread::sleep(POLL_INTERVAL);
        }
        match quarantine::discard(&dir) {
            Ok(()) => tracing::info!("rebuilt the damaged directory, and deleted its files"),
            Err(error) => tracing::warn!("rebuilt the damaged directory, but {error:#}"),
        }
    })
}
