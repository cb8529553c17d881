//! The routes that change or check the cluster. Each turns into one request to the node.

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use protocol::{Accepted, Answer, Change, RebalancePlan, Request, Verification};
use ring::{GroupId, Point};
use utoipa_axum::routes;

use crate::bodies::{Init, Leader, NewGroup, Owner, Upgrade, Voters};
use crate::context::{Api, Reply, Routes, Shared};
use crate::problem::{ProblemKind, RawBody, parse};

type Segment<T> = Result<Path<T>, PathRejection>;

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(init))
        .routes(routes!(verify))
        .routes(routes!(add_group))
        .routes(routes!(remove_group))
        .routes(routes!(set_voters))
        .routes(routes!(set_leader))
        .routes(routes!(add_point, remove_point))
        .routes(routes!(remove_node))
        .routes(routes!(plan_rebalance, rebalance))
        .routes(routes!(upgrade))
}

/// Create the cluster, once
#[utoipa::path(post, path = "/api/v1/init", tag = "cluster", request_body = Init,
    responses((status = 202, description = "Accepted", body = Accepted)))]
async fn init(api: Shared, body: RawBody) -> Reply {
    let Init { groups, replicas } = parse(body)?;
    // A node that is not linked may belong to a cluster already.
    let unlinked = api.mesh.unlinked_seeds();
    if api.mesh.cluster().is_none() && !unlinked.is_empty() {
        let causes: Vec<_> = unlinked.iter().map(|(address, cause)| format!("{address} ({cause})")).collect();
        return Err(ProblemKind::NotYet.because(format!("waiting for a link to {}", causes.join(", "))));
    }
    ask(&api, Request::Init { groups, replicas }).await
}

/// Compare the checksums of all replicas
#[utoipa::path(post, path = "/api/v1/verify", tag = "cluster",
    responses((status = 200, description = "The checksums", body = Verification)))]
async fn verify(api: Shared) -> Reply {
    ask(&api, Request::Verify).await
}

/// Add a group, and move its share of the keys to it
#[utoipa::path(post, path = "/api/v1/groups", tag = "cluster", request_body = NewGroup,
    responses((status = 202, description = "Accepted", body = Accepted)))]
async fn add_group(api: Shared, body: RawBody) -> Reply {
    let NewGroup { nodes, points } = parse(body)?;
    change(&api, Change::AddGroup { nodes, points }).await
}

/// Hand a group's keys to the others, then remove it
#[utoipa::path(delete, path = "/api/v1/groups/{id}", tag = "cluster", params(("id" = u32, Path)),
    responses((status = 202, description = "Accepted", body = Accepted)))]
async fn remove_group(api: Shared, group: Segment<GroupId>) -> Reply {
    change(&api, Change::RemoveGroup { group: group?.0 }).await
}

/// Choose the nodes that hold a group
#[utoipa::path(put, path = "/api/v1/groups/{id}/voters", tag = "cluster", params(("id" = u32, Path)),
    request_body = Voters, responses((status = 202, description = "Accepted", body = Accepted)))]
async fn set_voters(api: Shared, group: Segment<GroupId>, body: RawBody) -> Reply {
    change(&api, Change::SetVoters { group: group?.0, nodes: parse::<Voters>(body)?.nodes }).await
}

/// Make a voter the leader of a group
#[utoipa::path(put, path = "/api/v1/groups/{id}/leader", tag = "cluster", params(("id" = u32, Path)),
    request_body = Leader, responses((status = 202, description = "Accepted", body = Accepted)))]
async fn set_leader(api: Shared, group: Segment<GroupId>, body: RawBody) -> Reply {
    change(&api, Change::SetLeader { group: group?.0, node: parse::<Leader>(body)?.node }).await
}

/// Put a virtual node on the ring, for a group or for a new one
#[utoipa::path(put, path = "/api/v1/ring/{point}", tag = "cluster", params(("point" = u16, Path)),
    request_body = Owner, responses((status = 202, description = "Accepted", body = Accepted)))]
async fn add_point(api: Shared, point: Segment<Point>, body: RawBody) -> Reply {
    let (Path(point), Owner { group }) = (point?, parse(body)?);
    change(&api, group.map_or(Change::AddGroupAt { point }, |group| Change::AddPoint { point, group })).await
}

/// Remove a virtual node
#[utoipa::path(delete, path = "/api/v1/ring/{point}", tag = "cluster", params(("point" = u16, Path)),
    responses((status = 202, description = "Accepted", body = Accepted)))]
async fn remove_point(api: Shared, point: Segment<Point>) -> Reply {
    change(&api, Change::RemovePoint { point: point?.0 }).await
}

/// Move a node's replicas away, then forget it
#[utoipa::path(delete, path = "/api/v1/nodes/{name}", tag = "cluster", params(("name" = String, Path)),
    responses((status = 202, description = "Accepted", body = Accepted)))]
async fn remove_node(api: Shared, name: Segment<String>) -> Reply {
    change(&api, Change::RemoveNode { node: name?.0 }).await
}

/// Show what a rebalance would move
#[utoipa::path(get, path = "/api/v1/rebalance", tag = "cluster",
    responses((status = 200, description = "The plan", body = RebalancePlan)))]
async fn plan_rebalance(api: Shared) -> Reply {
    ask(&api, Request::PlanRebalance).await
}

/// Spread each group over sites and hosts, and even out replicas and leaders
#[utoipa::path(post, path = "/api/v1/rebalance", tag = "cluster",
    responses((status = 202, description = "Accepted", body = Accepted)))]
async fn rebalance(api: Shared, body: RawBody) -> Reply {
    if !parse::<serde_json::Map<_, _>>(body)?.is_empty() {
        return Err(ProblemKind::Invalid.because("a rebalance takes no options; GET shows what it would do"));
    }
    change(&api, Change::Rebalance).await
}

/// Raise the cluster version, after which no node can go back to a build that lacks it
#[utoipa::path(post, path = "/api/v1/upgrade", tag = "cluster", request_body = Upgrade,
    responses((status = 202, description = "Accepted", body = Accepted)))]
async fn upgrade(api: Shared, body: RawBody) -> Reply {
    change(&api, Change::Upgrade { target: parse::<Upgrade>(body)?.cluster_version }).await
}

async fn change(api: &Api, change: Change) -> Reply {
    ask(api, Request::Change(change)).await
}

pub async fn ask(api: &Api, request: Request) -> Reply {
    Ok(match api.node.ask(request).await? {
        Answer::Accepted(accepted) => (StatusCode::ACCEPTED, Json(accepted)).into_response(),
        Answer::Verified(verification) => Json(verification).into_response(),
        Answer::Planned(plan) => Json(plan).into_response(),
        other => unreachable!("a change was answered with {other:?}"),
    })
}
