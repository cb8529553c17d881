//! The node's other threads: one for dialing, handshakes and heartbeats, one for HTTP.

use std::net::TcpListener;
use std::sync::Arc;
use std::{future, io};

use anyhow::Result;
use process::{signals, threads};
use protocol::NodeId;
use tokio::net::TcpListener as AsyncListener;
use tokio::runtime::Builder;
use transport::Mesh;

use crate::driver::{Handle, MainInput};

/// For name lookups, which can be slow, and measurements of links.
const NETWORK_HELPERS: usize = 16;
/// For the compression of backups.
const HTTP_HELPERS: usize = 2;

/// Has SIGTERM and SIGINT stop the node, and the end of standard input if `stop_with_stdin`.
pub fn stop_on_request(node: Handle, stop_with_stdin: bool) -> Result<()> {
    if stop_with_stdin {
        let node = node.clone();
        threads::spawn("stdin", move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            node.send(MainInput::Stop);
        })?;
    }
    signals::on_stop(move || node.send(MainInput::Stop));
    Ok(())
}

pub fn start_network(mesh: Arc<Mesh<NodeId>>, peers: TcpListener) -> Result<()> {
    let runtime = threads::runtime(Builder::new_current_thread().enable_all(), NETWORK_HELPERS)?;
    let _context = runtime.enter();
    runtime.spawn(mesh.run(AsyncListener::from_std(peers)?));
    threads::spawn("network", move || runtime.block_on(future::pending::<()>()))
}

/// On a thread of its own, so that a large request can't delay a heartbeat and start an election.
pub fn start_http(
    http: TcpListener,
    node: Handle,
    mesh: Arc<Mesh<NodeId>>,
    settings: api::Settings,
) -> Result<()> {
    let runtime = threads::runtime(Builder::new_current_thread().enable_all(), HTTP_HELPERS)?;
    let _context = runtime.enter();
    let serve_http = api::serve(AsyncListener::from_std(http)?, Arc::new(node), mesh, settings);
    threads::spawn("http", move || runtime.block_on(serve_http))
}
