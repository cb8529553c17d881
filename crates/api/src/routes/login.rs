//! The routes that begin and end a login.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use commands::acl::User;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::context::{Reply, Routes, Shared};
use crate::credentials::Credentials;
use crate::guard;
use crate::problem::{Problem, RawBody, parse};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Login {
    /// Empty or absent for the default user.
    #[serde(default)]
    user: String,
    password: String,
}

#[derive(Serialize, ToSchema)]
pub struct Identity {
    user: String,
    /// Whether the user may change the cluster and back it up.
    admin: bool,
    /// False if the request needed no credentials and had none.
    signed_in: bool,
}

impl Identity {
    fn of(user: &User, signed_in: bool) -> Json<Self> {
        Json(Self { user: user.name().to_owned(), admin: user.is_admin(), signed_in })
    }
}

pub fn for_anyone() -> Routes {
    Routes::default().routes(routes!(login)).routes(routes!(logout))
}

pub fn for_users() -> Routes {
    Routes::default().routes(routes!(whoami))
}

/// Log in, and get a cookie that this node accepts for 12 hours
#[utoipa::path(post, path = "/api/v1/login", tag = "login", request_body = Login, security(()), responses(
    (status = 200, body = Identity, description = "Logged in"),
    (status = 401, body = Problem, description = "The user or the password is wrong"),
))]
async fn login(api: Shared, headers: HeaderMap, body: RawBody) -> Reply {
    let Login { user, password } = parse(body)?;
    let credentials = Credentials::new(&user, password.as_bytes());
    let (user, token) = api.logins.begin(credentials, |offered| guard::identify(&api, Some(offered)))?;
    api.logins.end(&headers);
    Ok((api.logins.set_cookies(Some(&token), &headers), Identity::of(&user, true)).into_response())
}

/// End the login that the cookie stands for
#[utoipa::path(post, path = "/api/v1/logout", tag = "login", security(()), responses(
    (status = 204, description = "Logged out"),
))]
async fn logout(api: Shared, headers: HeaderMap) -> Response {
    api.logins.end(&headers);
    (StatusCode::NO_CONTENT, api.logins.set_cookies(None, &headers), ()).into_response()
}

/// Name the user whose request this is
#[utoipa::path(get, path = "/api/v1/whoami", tag = "login", responses(
    (status = 200, body = Identity, description = "The user"),
    (status = 401, body = Problem, description = "Credentials are needed"),
))]
async fn whoami(
    Extension(user): Extension<Arc<User>>,
    Extension(credentials): Extension<Option<Credentials>>,
) -> Json<Identity> {
    Identity::of(&user, credentials.is_some())
}
