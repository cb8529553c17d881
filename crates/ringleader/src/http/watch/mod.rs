//! The routes for watching a cluster: status, recent activity, metrics and probes.

mod events;
mod history;
mod metrics;
mod probes;

use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use protocol::{Answer, Request, Status};
use tokio::time::MissedTickBehavior;
use transport::Meter;
use utoipa_axum::routes;

use self::history::Activity;
pub use self::history::History;
pub use self::probes::probes;
use super::Api;
use super::bodies::Problem;
use super::routes::{Reply, Routes, Shared};
use crate::process;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

pub fn routes() -> Routes {
    Routes::default().routes(routes!(get_status)).routes(routes!(get_activity)).routes(routes!(get_metrics))
}

/// Runs for as long as the node, so that a console which opens later has a past to show.
pub async fn keep_history(api: Arc<Api>) {
    let mut ticks = tokio::time::interval(SAMPLE_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while let Ok(status) = glance(&api).await {
        history(&api).sample(&status, api.node.now());
        ticks.tick().await;
    }
}

/// The status without its key counts, which costs other nodes nothing.
pub async fn glance(api: &Api) -> Result<Status, Problem> {
    ask_status(api, Request::Glance).await
}

async fn ask_status(api: &Api, request: Request) -> Result<Status, Problem> {
    let Answer::Status(mut status) = api.node.ask(request).await? else {
        unreachable!("it asks for a status")
    };
    let links = links(api, &status);
    for node in &mut status.nodes {
        if node.name == status.node {
            node.transport = api.mesh.transport().to_string();
        } else if let Some((_, meter)) = links.iter().find(|(name, _)| *name == node.name) {
            node.transport = meter.transport.to_string();
        }
    }
    history(api).notice(&status, api.node.now());
    Ok(*status)
}

/// This node's data links, by the name of the peer.
fn links(api: &Api, status: &Status) -> Vec<(String, Arc<Meter>)> {
    let name_of = |id: String| status.nodes.iter().find(|node| node.id == id).map(|node| node.name.clone());
    api.mesh.meters().into_iter().filter_map(|(id, meter)| Some((name_of(id.to_string())?, meter))).collect()
}

fn history(api: &Api) -> MutexGuard<'_, History> {
    api.history.lock().expect("a panic ends the process")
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
    Json(history(&api).activity())
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "watching",
    responses((status = 200, description = "The text exposition format", body = String)))]
async fn get_metrics(api: Shared) -> Reply {
    let status = ask_status(&api, Request::Status).await?;
    let is_ready = api.node.readiness().unready.is_none();
    let text = metrics::render(&status, &links(&api, &status), is_ready, process::resident_bytes());
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}
