//! The node's other threads: one for signals and all of the links' work besides moving data, one for HTTP.

use std::net::TcpListener;
use std::{future, io, thread};

use anyhow::Result;
use tokio::net::TcpListener as AsyncListener;

use crate::driver::Input;
use crate::http::{self, Api};
use crate::process;

pub fn start(api: Api, http: TcpListener, peers: TcpListener, stop_with_stdin: bool) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _context = runtime.enter();
    let (stop_signal, node) = (process::stop_signal()?, api.node.clone());
    if stop_with_stdin {
        let node = node.clone();
        runtime.spawn_blocking(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            node.send(Input::Stop);
        });
    }
    runtime.spawn(async move {
        stop_signal.await;
        node.send(Input::Stop);
    });
    runtime.spawn(api.mesh.clone().run(AsyncListener::from_std(peers)?));
    thread::Builder::new().name("network".into()).spawn(move || runtime.block_on(future::pending::<()>()))?;
    start_http(api, http)
}

/// On a thread of its own, so that a large request can't delay a pulse and cost a leader its seat.
fn start_http(api: Api, http: TcpListener) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _context = runtime.enter();
    let serve_http = http::serve(AsyncListener::from_std(http)?, api);
    thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(serve_http))?;
    Ok(())
}
