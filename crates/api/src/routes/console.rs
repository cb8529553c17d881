//! Serves the console's files.

use std::sync::Arc;

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::get;

use crate::context::Api;

pub fn routes() -> Router<Arc<Api>> {
    console::files().fold(Router::new(), |router, file| {
        let headers = [
            (CONTENT_TYPE, file.content_type),
            (CONTENT_SECURITY_POLICY, console::CONTENT_SECURITY_POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "same-origin"),
            // An upgraded node must not meet the modules of its former version.
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(&file.path, get((headers, file.content)))
    })
}
