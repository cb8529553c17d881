//! The routes of block volumes. Only administrators get a volume's secret.

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::Uri;
use axum::http::header::CACHE_CONTROL;
use axum::response::IntoResponse;
use backup_file::SavedVolume;
use protocol::{Accepted, Answer, Request, VolumeChange, VolumeList, VolumeStatus};
use utoipa_axum::routes;
use volume::{BLOCK_BYTES, Secret, Volume};

use super::changes::ask;
use crate::bodies::{NewSize, NewVolume, Transport, VolumeAccess, VolumePath, VolumeSummary};
use crate::context::{Api, Reply, Routes, Shared};
use crate::problem::{Problem, ProblemKind, RawBody, parse};
use crate::query::Query;

/// By default Linux tries a lost path every 10 s, and gives it up after 10 minutes.
const CONNECT_OPTIONS: &str = "--reconnect-delay=2 --ctrl-loss-tmo=-1";

type Name = Result<Path<String>, PathRejection>;

pub fn for_users() -> Routes {
    Routes::default().routes(routes!(list_volumes))
}

pub fn for_admins() -> Routes {
    Routes::default()
        .routes(routes!(create_volume))
        .routes(routes!(show_volume, resize_volume, delete_volume))
        .routes(routes!(begin_restore))
        .routes(routes!(end_restore))
}

/// List the volumes
#[utoipa::path(get, path = "/api/v1/volumes", tag = "volumes",
    responses((status = 200, description = "By name", body = Vec<VolumeSummary>)))]
async fn list_volumes(api: Shared) -> Reply {
    Ok(Json(list(&api).await?.volumes.iter().map(summary).collect::<Vec<_>>()).into_response())
}

/// Create a volume
#[utoipa::path(post, path = "/api/v1/volumes", tag = "volumes", request_body = NewVolume,
    responses((status = 202, description = "Accepted", body = Accepted)))]
async fn create_volume(api: Shared, body: RawBody) -> Reply {
    let NewVolume { name, bytes, no_auth } = parse(body)?;
    let (id, secret) = (u64::from_le_bytes(random()), (!no_auth).then(|| Secret(random())));
    change(&api, VolumeChange::Create(Volume { id, name, uuid: new_uuid(), blocks: blocks(bytes), secret }))
        .await
}

/// Show a volume with its secret, and how to connect to it
#[utoipa::path(get, path = "/api/v1/volumes/{name}", tag = "volumes", params(("name" = String, Path)),
    responses((status = 200, description = "The volume", body = VolumeAccess)))]
async fn show_volume(api: Shared, name: Name) -> Reply {
    let (Path(name), list) = (name?, list(&api).await?);
    let found = list.volumes.iter().find(|status| status.volume.name == name);
    let found = found.ok_or_else(|| ProblemKind::NotFound.because(format!("there is no volume {name:?}")))?;
    Ok(([(CACHE_CONTROL, "no-store")], Json(access(found, &list))).into_response())
}

/// Grow a volume
#[utoipa::path(patch, path = "/api/v1/volumes/{name}", tag = "volumes",
    params(("name" = String, Path), ("nqn" = Option<String>, Query, description = "Fail unless the volume of this name has this NQN")),
    request_body = NewSize, responses((status = 202, description = "Accepted", body = Accepted)))]
async fn resize_volume(api: Shared, name: Name, uri: Uri, body: RawBody) -> Reply {
    let blocks = blocks(parse::<NewSize>(body)?.bytes);
    change(&api, VolumeChange::Resize { name: name?.0, nqn: expected_nqn(&uri)?, blocks }).await
}

/// Delete a volume that no host has attached
#[utoipa::path(delete, path = "/api/v1/volumes/{name}", tag = "volumes",
    params(("name" = String, Path), ("nqn" = Option<String>, Query, description = "Fail unless the volume of this name has this NQN")),
    responses((status = 202, description = "Accepted", body = Accepted)))]
async fn delete_volume(api: Shared, name: Name, uri: Uri) -> Reply {
    change(&api, VolumeChange::Delete { name: name?.0, nqn: expected_nqn(&uri)? }).await
}

fn expected_nqn(uri: &Uri) -> Result<Option<String>, Problem> {
    Query::of(uri, &["nqn"])?.parsed("nqn", "text")
}

/// Create a volume of a backup, which hosts can't attach yet
#[utoipa::path(post, path = "/api/v1/load/volumes", tag = "backup", request_body = SavedVolume,
    responses((status = 202, description = "Accepted", body = Accepted)))]
async fn begin_restore(api: Shared, body: RawBody) -> Reply {
    let volume = parse::<SavedVolume>(body)?.restored(new_uuid());
    change(
        &api,
        VolumeChange::BeginRestore(volume.ok_or(ProblemKind::Invalid.because("the secret is malformed"))?),
    )
    .await
}

/// Let hosts attach the volumes of a backup
#[utoipa::path(post, path = "/api/v1/load/volumes/ready", tag = "backup",
    responses((status = 202, description = "Accepted", body = Accepted)))]
async fn end_restore(api: Shared) -> Reply {
    change(&api, VolumeChange::EndRestore).await
}

pub async fn list(api: &Api) -> Result<VolumeList, Problem> {
    match api.node.ask(Request::Volumes).await? {
        Answer::Volumes(list) => Ok(list),
        other => unreachable!("a listing was answered with {other:?}"),
    }
}

async fn change(api: &Api, change: VolumeChange) -> Reply {
    ask(api, Request::ChangeVolumes(change)).await
}

fn summary(&VolumeStatus { ref volume, state, controllers }: &VolumeStatus) -> VolumeSummary {
    let (name, auth) = (volume.name.clone(), volume.secret.is_some());
    VolumeSummary { name, bytes: volume.bytes(), nqn: volume.nqn(), state, auth, controllers }
}

fn access(status: &VolumeStatus, list: &VolumeList) -> VolumeAccess {
    let (nqn, secret) = (status.volume.nqn(), status.volume.secret.as_ref().map(Secret::reveal));
    let login = secret.as_ref().map(|secret| format!(" --dhchap-secret={secret}")).unwrap_or_default();
    let mut paths = Vec::new();
    for transport in [Transport::Tcp, Transport::Rdma] {
        for (node, volume::Path { host, port, .. }) in
            list.paths.iter().filter(|(_, path)| transport == Transport::Tcp || path.rdma)
        {
            let connect =
                format!("nvme connect -t {transport} -a {host} -s {port} -n {nqn} {CONNECT_OPTIONS}{login}");
            paths.push(VolumePath {
                node: node.clone(),
                transport,
                host: host.clone(),
                port: *port,
                connect,
            });
        }
    }
    VolumeAccess { summary: summary(status), secret, paths }
}

fn blocks(bytes: u64) -> u64 {
    bytes.div_ceil(BLOCK_BYTES as u64)
}

/// Of version 4.
fn new_uuid() -> [u8; 16] {
    let mut uuid: [u8; 16] = random();
    (uuid[6], uuid[8]) = (uuid[6] & 0x0f | 0x40, uuid[8] & 0x3f | 0x80);
    uuid
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
