//! The node's HTTP port.

pub mod bodies;
mod guard;
mod routes;

use std::sync::Arc;
use std::time::Duration;

use cluster::NodeId;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use transport::Mesh;

use crate::driver::Handle;

/// Further connections wait to be accepted, so that HTTP can't use up the process's files.
const MAX_CONNECTIONS: usize = 256;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 64 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Api {
    pub node: Handle,
    pub mesh: Arc<Mesh<NodeId>>,
    pub password: Option<String>,
}

pub async fn serve(listener: TcpListener, api: Api) {
    let service = TowerToHyperService::new(routes::router(Arc::new(api)));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let connection = http.serve_connection(TokioIo::new(socket), service.clone());
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!("an HTTP connection failed: {error}");
            }
            drop(permit);
        });
    }
}
