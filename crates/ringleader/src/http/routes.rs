//! The routes. Each turns into one request to the node.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::PathRejection;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post, put};
use axum::{Json, Router};
use cluster::{Answer, Change, Request};
use ring::{GroupId, Point};
use serde::de::DeserializeOwned;
use transport::Host;

use super::bodies::{Init, Leader, NewGroup, Owner, Problem, ProblemKind, Voters};
use super::{Api, guard};

const MAX_BODY_BYTES: usize = 64 << 10;

type Shared = State<Arc<Api>>;
type Segment<T> = Result<Path<T>, PathRejection>;
type Reply = Result<Response, Problem>;

pub fn router(api: Arc<Api>) -> Router {
    Router::new()
        .route("/api/v1/status", get(async |api: Shared| ask(&api, Request::Status).await))
        .route("/api/v1/init", post(init))
        .route("/api/v1/verify", post(async |api: Shared| ask(&api, Request::Verify).await))
        .route("/api/v1/groups", post(add_group))
        .route("/api/v1/groups/{id}", delete(remove_group))
        .route("/api/v1/groups/{id}/voters", put(set_voters))
        .route("/api/v1/groups/{id}/leader", put(set_leader))
        .route("/api/v1/ring/{point}", put(add_point).delete(remove_point))
        .route("/api/v1/nodes/{name}", delete(remove_node))
        .route_layer(from_fn_with_state(api.clone(), guard::require_password))
        .route("/healthz", get(async |api: Shared| probe(!api.node.is_stuck(), "stuck\n")))
        .route("/readyz", get(async |api: Shared| probe(api.node.is_ready(), "not ready\n")))
        .fallback(async || ProblemKind::NotFound.because("there is nothing at this path: try /api/v1/status"))
        .layer(from_fn_with_state(api.clone(), guard::refuse_web_pages))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(api)
}

fn probe(is_good: bool, otherwise: &'static str) -> (StatusCode, &'static str) {
    if is_good { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, otherwise) }
}

async fn init(api: Shared, body: Bytes) -> Reply {
    let Init { groups, replicas } = parse(&body)?;
    // A node that is not linked may belong to a cluster already.
    let unlinked = api.mesh.unlinked_seeds();
    if api.mesh.cluster().is_none() && !unlinked.is_empty() {
        let causes: Vec<_> = unlinked.iter().map(|(address, cause)| format!("{address} ({cause})")).collect();
        return Err(ProblemKind::NotYet.because(format!("waiting for a link to {}", causes.join(", "))));
    }
    ask(&api, Request::Init { groups, replicas }).await
}

async fn add_group(api: Shared, body: Bytes) -> Reply {
    let NewGroup { nodes, points } = parse(&body)?;
    change(&api, Change::AddGroup { nodes, points }).await
}

async fn remove_group(api: Shared, group: Segment<GroupId>) -> Reply {
    change(&api, Change::RemoveGroup { group: group?.0 }).await
}

async fn set_voters(api: Shared, group: Segment<GroupId>, body: Bytes) -> Reply {
    change(&api, Change::SetVoters { group: group?.0, nodes: parse::<Voters>(&body)?.nodes }).await
}

async fn set_leader(api: Shared, group: Segment<GroupId>, body: Bytes) -> Reply {
    change(&api, Change::SetLeader { group: group?.0, node: parse::<Leader>(&body)?.node }).await
}

async fn add_point(api: Shared, point: Segment<Point>, body: Bytes) -> Reply {
    change(&api, Change::AddPoint { point: point?.0, group: parse::<Owner>(&body)?.group }).await
}

async fn remove_point(api: Shared, point: Segment<Point>) -> Reply {
    change(&api, Change::RemovePoint { point: point?.0 }).await
}

async fn remove_node(api: Shared, name: Segment<String>) -> Reply {
    change(&api, Change::RemoveNode { node: name?.0 }).await
}

async fn change(api: &Api, change: Change) -> Reply {
    ask(api, Request::Change(change)).await
}

async fn ask(api: &Api, request: Request) -> Reply {
    Ok(match api.node.ask(request).await? {
        Answer::Status(status) => Json(status).into_response(),
        Answer::Accepted(accepted) => (StatusCode::ACCEPTED, Json(accepted)).into_response(),
        Answer::Verified(verification) => Json(verification).into_response(),
    })
}

/// An empty body stands for `{}`.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body })
        .map_err(|error| ProblemKind::Invalid.because(format!("the JSON body is invalid: {error}")))
}

impl From<PathRejection> for Problem {
    fn from(rejection: PathRejection) -> Self {
        ProblemKind::Invalid.because(rejection.body_text())
    }
}
