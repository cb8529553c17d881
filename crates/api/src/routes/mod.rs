//! All routes, and the guards before them.
//!
//! A file of routes has a `routes()` function that returns `Routes`, built with
//! `Routes::default().routes(utoipa_axum::routes!(handler))`. So what is served is also what is documented.

mod backup;
mod changes;
mod console;
mod data;
mod fabric;
mod load;
mod login;
mod openapi;
mod volumes;
mod watch;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn, from_fn_with_state};

use crate::context::Api;
use crate::guard;
use crate::problem::ProblemKind;
use crate::uploads::{self, Uploads};

const MAX_BODY_BYTES: usize = 64 << 10;

/// The bodies of all requests share `upload_bytes`.
pub fn router(api: Arc<Api>, upload_bytes: usize) -> Router {
    let for_admins = changes::routes()
        .merge(volumes::for_admins())
        .merge(fabric::routes())
        .route_layer(from_fn_with_state(api.clone(), guard::require_admin_after_body))
        .merge(backup::routes())
        .merge(load::routes());
    let for_users = for_admins
        .route_layer(from_fn(guard::require_admin))
        .merge(login::for_users())
        .merge(watch::routes())
        .merge(volumes::for_users())
        .merge(data::routes())
        .route_layer(from_fn_with_state(Uploads::new(upload_bytes), uploads::admit));
    let for_anyone = watch::probes().merge(login::for_anyone());
    let guarded = for_users.route_layer(from_fn_with_state(api.clone(), guard::require_user));
    let (router, description) = guarded.merge(for_anyone).split_for_parts();
    router
        .merge(openapi::route(description))
        .merge(console::routes())
        .fallback(async || ProblemKind::NotFound.because("there is nothing at this path: try /api/v1/status"))
        .layer(from_fn_with_state(api.clone(), guard::refuse_web_pages))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(api)
}
