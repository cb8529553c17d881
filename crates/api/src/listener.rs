//! Accepts connections, and serves the routes on each.

use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use protocol::NodeId;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tower_http::timeout::RequestBodyTimeoutLayer;
use transport::{Certificate, Duplex, Mesh};

use crate::context::Api;
use crate::logins::Logins;
use crate::node::NodeHandle;
use crate::{routes, status};

/// For a handshake, for the headers, and between pieces of a body.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 64 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Settings {
    pub node_id: NodeId,
    pub password: Option<String>,
    pub certificate: Option<Certificate>,
    /// For the bodies of all requests.
    pub upload_bytes: usize,
    /// Further connections wait to be accepted, so that HTTP can't use up the process's files.
    pub max_connections: usize,
}

pub async fn serve(
    listener: TcpListener,
    node: Arc<dyn NodeHandle>,
    mesh: Arc<Mesh<NodeId>>,
    settings: Settings,
) {
    let Settings { node_id, password, certificate, upload_bytes, max_connections } = settings;
    let api =
        Arc::new(Api { node, mesh, history: Default::default(), password, logins: Logins::new(node_id) });
    let listening = api.clone();
    api.node.on_users_change(Box::new(move |users, has_gap| {
        listening.logins.revalidate(users, has_gap, listening.password.as_deref())
    }));
    tokio::spawn(status::keep_history(api.clone()));
    let router = routes::router(api, upload_bytes).layer(RequestBodyTimeoutLayer::new(STALL_TIMEOUT));
    let service = TowerToHyperService::new(router);
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(STALL_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
    let permits = Arc::new(Semaphore::new(max_connections));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let (certificate, http, service) = (certificate.clone(), http.clone(), service.clone());
        tokio::spawn(async move {
            let connection = async {
                let stream = secure(socket, certificate.as_ref()).await?;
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
