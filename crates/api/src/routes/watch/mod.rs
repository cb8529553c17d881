//! The routes for watching a cluster: status, recent activity, metrics and probes.

mod metrics;
mod probes;

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use protocol::{Request, Status};
use utoipa_axum::routes;

pub use self::probes::probes;
use crate::context::{Reply, Routes, Shared};
use crate::history::Activity;
use crate::problem::Problem;
use crate::status::{ask_status, links};

pub fn routes() -> Routes {
    Routes::default().routes(routes!(get_status)).routes(routes!(get_activity)).routes(routes!(get_metrics))
}

/// Show the nodes, the groups, the ring and the work in progress
#[utoipa::path(get, path = "/api/v1/status", tag = "watching",
    responses((status = 200, description = "This node's view, also without a quorum", body = Status)))]
async fn get_status(api: Shared) -> Result<Json<Status>, Problem> {
    ask_status(&api, Request::Status).await.map(Json)
}

/// Show recent events, throughput and latency
#[utoipa::path(get, path = "/api/v1/activity", tag = "watching",
    responses((status = 200, description = "What this node has seen of the cluster", body = Activity)))]
async fn get_activity(api: Shared) -> Json<Activity> {
    Json(api.history().activity())
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "watching",
    responses((status = 200, description = "The text exposition format", body = String)))]
async fn get_metrics(api: Shared) -> Reply {
    let status = ask_status(&api, Request::Status).await?;
    let is_ready = api.node.readiness().unready.is_none();
    let text = metrics::render(&status, &links(&api, &status), is_ready, api.node.resident_bytes());
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}
