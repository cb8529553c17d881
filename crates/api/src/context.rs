//! What every handler is given.

use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::State;
use axum::response::Response;
use protocol::NodeId;
use transport::Mesh;
use utoipa_axum::router::OpenApiRouter;

use crate::history::History;
use crate::logins::Logins;
use crate::node::NodeHandle;
use crate::problem::Problem;

pub type Routes = OpenApiRouter<Arc<Api>>;
pub type Shared = State<Arc<Api>>;
pub type Reply = Result<Response, Problem>;

pub struct Api {
    pub node: Arc<dyn NodeHandle>,
    pub mesh: Arc<Mesh<NodeId>>,
    pub history: Mutex<History>,
    /// The one that the node was started with.
    pub password: Option<String>,
    pub logins: Logins,
}

impl Api {
    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().expect("a panic ends the process")
    }
}
