//! What load balancers and service managers ask. Anyone may, so no answer names a node or an address.

use axum::http::StatusCode;
use protocol::{Readiness, Unready};
use utoipa_axum::routes;

use crate::context::{Routes, Shared};

type ProbeReply = (StatusCode, String);

pub fn probes() -> Routes {
    Routes::default().routes(routes!(healthz)).routes(routes!(readyz)).routes(routes!(readyz_all))
}

/// Whether the node works
#[utoipa::path(get, path = "/healthz", tag = "watching", security(()),
    responses((status = 200, description = "It does", body = String),
        (status = 503, description = "Its event loop or its log is stuck", body = String)))]
async fn healthz(api: Shared) -> ProbeReply {
    if api.node.is_stuck() { (StatusCode::SERVICE_UNAVAILABLE, "stuck\n".into()) } else { ok() }
}

/// Whether the node can serve as much as any other
#[utoipa::path(get, path = "/readyz", tag = "watching", security(()),
    responses((status = 200, description = "It can. The body names any groups that are down", body = String),
        (status = 503, description = "It can't, and the body says why", body = String)))]
async fn readyz(api: Shared) -> ProbeReply {
    report(&api.node.readiness(), |outage| (StatusCode::OK, format!("ok, but {outage}\n")))
}

/// Whether the node can serve every key
#[utoipa::path(get, path = "/readyz/all", tag = "watching", security(()),
    responses((status = 200, description = "It can", body = String),
        (status = 503, description = "It is not ready, or knows no leader of some group", body = String)))]
async fn readyz_all(api: Shared) -> ProbeReply {
    report(&api.node.readiness(), |outage| not_ready(&outage))
}

fn report(readiness: &Readiness, on_outage: impl FnOnce(String) -> ProbeReply) -> ProbeReply {
    let groups: Vec<_> = readiness.leaderless.iter().map(ToString::to_string).collect();
    match (readiness.unready.as_ref().map(Unready::to_string), &groups[..]) {
        (Some(cause), _) => not_ready(&cause),
        (None, []) => ok(),
        (None, [group]) => on_outage(format!("group {group} has no leader")),
        (None, _) => on_outage(format!("groups {} have no leader", groups.join(", "))),
    }
}

fn ok() -> ProbeReply {
    (StatusCode::OK, "ok\n".into())
}

fn not_ready(cause: &str) -> ProbeReply {
    (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {cause}\n"))
}
