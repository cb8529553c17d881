//! Streams a backup file, no faster than the caller takes it.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail};
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use backup_file::{Encoder, SavedVolume};
use bytes::Bytes;
use http_body_util::channel::{Channel, Sender};
use protocol::VolumeState;
use resp::Value;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use utoipa_axum::routes;

use super::volumes;
use crate::context::{Reply, Routes, Shared};
use crate::database::{Caller, Database};

/// A node drops a snapshot that was not read for a minute. These two add up to less.
const KEEP_INTERVAL: Duration = Duration::from_secs(15);
const STALL_TIMEOUT: Duration = Duration::from_secs(40);

const CHUNK_BYTES: usize = 256 << 10;
const WAITING_CHUNKS: usize = 8;

pub fn routes() -> Routes {
    Routes::default().routes(routes!(backup))
}

/// Download a backup file of this instant
///
/// If the backup fails on the way, the transfer breaks off and the file has no trailer.
#[utoipa::path(post, path = "/api/v1/backup", tag = "backup",
    responses((status = 200, description = "The file", content_type = "application/octet-stream")))]
async fn backup(api: Shared, caller: Caller) -> Reply {
    let mut database = Database::open(&api, caller, 0).await?;
    let pinned = database.call(&[b"RL.PIN"]).await?;
    let groups = pinned.as_elements().unwrap_or_default().iter().filter_map(Value::as_integer);
    // After the snapshots, so that every volume with blocks in them is listed, and at its full size.
    let listed =
        volumes::list(&api).await?.volumes.into_iter().filter(|status| status.state == VolumeState::Ready);
    let volumes: Vec<_> = listed.map(|status| SavedVolume::from(status.volume)).collect();
    let (sender, body) = Channel::new(WAITING_CHUNKS);
    let groups = groups.map(|group| group.to_string()).collect();
    let mut download = Download { database, groups, kept_at: Instant::now(), sender };
    tokio::spawn(async move {
        if let Err(error) = download.run(&volumes).await {
            tracing::warn!("a backup broke off: {error:#}");
            download.sender.abort(error);
        }
    });
    Ok(([(CONTENT_TYPE, "application/octet-stream")], Body::new(body)).into_response())
}

/// Dropping it closes the connection, which releases the snapshots.
struct Download {
    database: Database,
    /// Those that are not read to their end yet, the current one last.
    groups: Vec<String>,
    kept_at: Instant,
    sender: Sender<Bytes, anyhow::Error>,
}

impl Download {
    async fn run(&mut self, volumes: &[SavedVolume]) -> Result<()> {
        let (mut encoder, header) =
            Encoder::new(SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64);
        self.send(header).await?;
        self.send(encoder.volumes(volumes)).await?;
        let mut cursor = Vec::new();
        while let Some(group) = self.groups.last() {
            let piece = read_pin(&mut self.database, group, Some(&cursor)).await?;
            let Some([next, Value::Bulk(rows)]) = piece.as_elements() else { bail!("a piece has no rows") };
            cursor = next.as_bytes().unwrap_or_default().to_vec();
            self.groups.pop_if(|_| cursor.is_empty());
            // Compressing on this thread would hold up all other HTTP requests.
            let rows = rows.clone();
            let block;
            (block, encoder) = spawn_blocking(move || (encoder.block(&rows), encoder)).await?;
            self.send(block).await?;
        }
        self.send(encoder.trailer()).await
    }

    async fn send(&mut self, part: Vec<u8>) -> Result<()> {
        let part = Bytes::from(part);
        for chunk in part.chunks(CHUNK_BYTES) {
            self.keep_snapshots().await?;
            let sent = timeout(STALL_TIMEOUT, self.sender.send_data(part.slice_ref(chunk))).await;
            sent.ok().context("the client stopped reading")?.ok().context("the client left")?;
        }
        Ok(())
    }

    async fn keep_snapshots(&mut self) -> Result<()> {
        if self.kept_at.elapsed() >= KEEP_INTERVAL {
            self.kept_at = Instant::now();
            for group in &self.groups {
                read_pin(&mut self.database, group, None).await?;
            }
        }
        Ok(())
    }
}

async fn read_pin(database: &mut Database, group: &str, cursor: Option<&[u8]>) -> Result<Value> {
    let request: Vec<_> = [b"RL.READPIN", group.as_bytes()].into_iter().chain(cursor).collect();
    database.call(&request).await.map_err(|problem| anyhow!("group {group}: {}", problem.error))
}
