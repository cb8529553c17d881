//! The memory that the bodies of all requests share.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use axum::middleware::Next;
use axum::response::Response;
use tokio::sync::Semaphore;

/// A body up to this size never waits.
const SMALL_KIB: u32 = 64;

pub struct Uploads {
    limit_kib: u32,
    free_kib: Semaphore,
}

impl Uploads {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        let limit_kib = u32::try_from(limit_bytes >> 10).unwrap_or(u32::MAX);
        Arc::new(Self { limit_kib, free_kib: Semaphore::new(limit_kib as usize) })
    }
}

/// Leaves a body unread until there is room for it. One that is over the limit, or of unknown size, takes all
/// the room.
pub async fn admit(State(uploads): State<Arc<Uploads>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let length = headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    let bytes = if headers.contains_key(TRANSFER_ENCODING) { u64::MAX } else { length.unwrap_or(0) };
    let _permit = match u32::try_from(bytes >> 10).unwrap_or(u32::MAX) {
        ..=SMALL_KIB => None,
        kib => uploads.free_kib.acquire_many(kib.min(uploads.limit_kib)).await.ok(),
    };
    next.run(request).await
}
