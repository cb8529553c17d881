//! The route that measures the network between nodes.

use std::time::Duration;

use axum::Json;
use transport::MAX_PROBE_TIME;
use utoipa_axum::routes;

use crate::bodies::{Flow, Probe};
use crate::context::{Routes, Shared};
use crate::problem::{Problem, ProblemKind, RawBody, parse};
use crate::status::local_status;

pub fn routes() -> Routes {
    Routes::default().routes(routes!(probe))
}

/// Measure latency and bandwidth from other nodes to this one
#[utoipa::path(post, path = "/api/v1/fabric/probe", tag = "cluster", request_body = Probe,
    responses((status = 200, description = "One flow for each sender", body = Vec<Flow>)))]
async fn probe(api: Shared, body: RawBody) -> Result<Json<Vec<Flow>>, Problem> {
    let Probe { senders, transport, duration_ms } = parse(body)?;
    let time = Duration::from_millis(duration_ms);
    if !(1..=2).contains(&senders.len()) || time.is_zero() || time > MAX_PROBE_TIME {
        let limits = format!("a probe takes one or two senders, and from 1ms to {MAX_PROBE_TIME:?}");
        return Err(ProblemKind::Invalid.because(limits));
    }
    let status = local_status(&api).await?;
    let address_of = |name: &String| {
        let node = status.nodes.iter().find(|node| node.name == *name && *name != status.node);
        let unknown = || ProblemKind::Invalid.because(format!("no other node is named {name:?}"));
        node.map(|node| node.peer_addr.clone()).ok_or_else(unknown)
    };
    let addresses = senders.iter().map(address_of).collect::<Result<Vec<_>, _>>()?;
    let measurements = api.mesh.measure(&addresses, transport.into(), time).await;
    let measurements = measurements.map_err(|error| ProblemKind::Unavailable.because(error.to_string()))?;
    let flows = senders.into_iter().zip(measurements).map(|(sender, measured)| Flow {
        sender,
        encrypted: measured.is_encrypted,
        round_trip_p50_us: measured.median_round_trip.as_nanos() as f64 / 1e3,
        round_trip_p99_us: measured.p99_round_trip.as_nanos() as f64 / 1e3,
        bytes_per_second: measured.bytes_per_second,
    });
    Ok(Json(flows.collect()))
}
