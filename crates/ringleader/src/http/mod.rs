//! The node's HTTP port.

mod backup;
pub mod bodies;
mod changes;
mod console;
mod data;
pub mod fabric;
mod guard;
pub mod load;
mod login;
mod logins;
mod openapi;
mod routes;
mod uploads;
pub mod volumes;
mod watch;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use protocol::NodeId;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tower_http::timeout::RequestBodyTimeoutLayer;
use transport::{Certificate, Duplex, Mesh};

pub use self::guard::Credentials;
pub use self::logins::Logins;
use self::watch::History;
use crate::driver::Handle;

/// For a handshake, for the headers, and between pieces of a body.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 64 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Api {
    pub node: Handle,
    pub mesh: Arc<Mesh<NodeId>>,
    pub history: Mutex<History>,
    pub password: Option<String>,
    pub logins: Logins,
    pub certificate: Option<Certificate>,
    /// For the bodies of all requests.
    pub upload_bytes: usize,
    /// Further connections wait to be accepted, so that HTTP can't use up the process's files.
    pub max_connections: usize,
}

pub async fn serve(listener: TcpListener, api: Api) {
    let api = Arc::new(api);
    logins::follow_users(api.clone());
    tokio::spawn(watch::keep_history(api.clone()));
    let service = TowerToHyperService::new(
        routes::router(api.clone()).layer(RequestBodyTimeoutLayer::new(STALL_TIMEOUT)),
    );
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(STALL_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
    let permits = Arc::new(Semaphore::new(api.max_connections));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let (api, http, service) = (api.clone(), http.clone(), service.clone());
        tokio::spawn(async move {
            let connection = async {
                let stream = secure(socket, api.certificate.as_ref()).await?;
                anyhow::Ok(http.serve_connection(TokioIo::new(stream), service).await?)
            };
            if let Err(error) = connection.await {
                tracing::debug!("an HTTP connection failed: {error}");
            }
            drop(permit);
        });
    }
}

async fn secure(socket: TcpStream, certificate: Option<&Certificate>) -> std::io::Result<Box<dyn Duplex>> {
    match certificate {
        Some(certificate) => tokio::time::timeout(STALL_TIMEOUT, certificate.accept(socket)).await?,
        None => Ok(Box::new(socket)),
    }
}
