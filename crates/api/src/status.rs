//! The cluster's status as this node sees it, with what only its links know.

use std::sync::Arc;
use std::time::Duration;

use protocol::{Answer, Request, Status};
use tokio::time::MissedTickBehavior;
use transport::Meter;

use crate::context::Api;
use crate::problem::Problem;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// Runs for as long as the node, so that a console which opens later has a past to show.
pub async fn keep_history(api: Arc<Api>) {
    let mut ticks = tokio::time::interval(SAMPLE_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while let Ok(status) = local_status(&api).await {
        api.history().sample(&status, api.node.now());
        ticks.tick().await;
    }
}

/// The status without its key counts, which costs other nodes nothing.
pub async fn local_status(api: &Api) -> Result<Status, Problem> {
    ask_status(api, Request::Glance).await
}

pub async fn ask_status(api: &Api, request: Request) -> Result<Status, Problem> {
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
    api.history().record_changes(&status, api.node.now());
    Ok(*status)
}

/// This node's data links, by the name of the peer.
pub fn links(api: &Api, status: &Status) -> Vec<(String, Arc<Meter>)> {
    let name_of = |id: String| status.nodes.iter().find(|node| node.id == id).map(|node| node.name.clone());
    api.mesh.meters().into_iter().filter_map(|(id, meter)| Some((name_of(id.to_string())?, meter))).collect()
}
