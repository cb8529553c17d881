//! The node's other threads: one for all of the links' work besides moving data, one for HTTP.

use std::net::TcpListener;
use std::{future, io};

use anyhow::Result;
use tokio::net::TcpListener as AsyncListener;
use tokio::runtime::Builder;

use crate::driver::Input;
use crate::http::{self, Api};
use crate::{signals, threads};

/// For name lookups, which can be slow, and measurements of links.
const NETWORK_HELPERS: usize = 16;
/// For the compression of backups.
const HTTP_HELPERS: usize = 2;

pub fn start(api: Api, http: TcpListener, peers: TcpListener, stop_with_stdin: bool) -> Result<()> {
    let runtime = threads::runtime(Builder::new_current_thread().enable_all(), NETWORK_HELPERS)?;
    let _context = runtime.enter();
    let node = api.node.clone();
    if stop_with_stdin {
        let node = node.clone();
        threads::spawn("stdin", move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            node.send(Input::Stop);
        })?;
    }
    signals::on_stop(move || node.send(Input::Stop));
    runtime.spawn(api.mesh.clone().run(AsyncListener::from_std(peers)?));
    threads::spawn("network", move || runtime.block_on(future::pending::<()>()))?;
    start_http(api, http)
}

/// On a thread of its own, so that a large request can't delay a heartbeat and cost a leader its seat.
fn start_http(api: Api, http: TcpListener) -> Result<()> {
    let runtime = threads::runtime(Builder::new_current_thread().enable_all(), HTTP_HELPERS)?;
    let _context = runtime.enter();
    let serve_http = http::serve(AsyncListener::from_std(http)?, api);
    threads::spawn("http", move || runtime.block_on(serve_http))
}
