//! The console's login.
//!
//! The cookie is a random token for credentials that stay in this node's memory. They are checked anew
//! with every request, so a login ends when its password or its user does.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::http::header::{COOKIE, ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use cluster::NodeId;
use commands::acl::User;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::bodies::{Problem, ProblemKind, RawBody, parse};
use super::guard::{self, Credentials};
use super::routes::{Reply, Routes, Shared};

const LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);
/// A further login ends that user's oldest.
const MAX_LOGINS_PER_USER: usize = 64;

pub struct Logins {
    /// Browsers share cookies among the ports of a host, so each node has a name of its own.
    cookie_name: String,
    by_token: Mutex<HashMap<String, (Instant, Credentials)>>,
}

impl Logins {
    pub fn new(node: NodeId) -> Self {
        Self { cookie_name: format!("ringleader-{node}"), by_token: Mutex::default() }
    }

    pub fn find(&self, headers: &HeaderMap) -> Option<Credentials> {
        let logins = self.lock();
        let (since, credentials) = logins.get(self.token_in(headers)?)?;
        (since.elapsed() < LIFETIME).then(|| credentials.clone())
    }

    fn begin(&self, credentials: Credentials) -> Result<String, getrandom::Error> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret)?;
        let (token, mut logins) = (BASE64_URL_SAFE_NO_PAD.encode(secret), self.lock());
        logins.retain(|_, (since, _)| since.elapsed() < LIFETIME);
        let own = || logins.iter().filter(|(_, (_, held))| held.user == credentials.user);
        let oldest = own().min_by_key(|(_, (since, _))| *since).map(|(token, _)| token.clone());
        if let Some(oldest) = oldest.filter(|_| own().count() >= MAX_LOGINS_PER_USER) {
            logins.remove(&oldest);
        }
        logins.insert(token.clone(), (Instant::now(), credentials));
        Ok(token)
    }

    fn end(&self, headers: &HeaderMap) {
        if let Some(token) = self.token_in(headers) {
            self.lock().remove(token);
        }
    }

    fn token_in<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let lines = headers.get_all(COOKIE).into_iter();
        let mut cookies = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
        cookies.find_map(|cookie| {
            str::from_utf8(cookie).ok()?.trim().strip_prefix(&self.cookie_name)?.strip_prefix('=')
        })
    }

    fn cookie(&self, token: &str, lifetime: Duration, request: &HeaderMap) -> String {
        // Unlike the socket, Origin also tells of TLS that ends at a proxy.
        let is_https = request.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https://"));
        let (name, seconds) = (&self.cookie_name, lifetime.as_secs());
        let secure = if is_https { "; Secure" } else { "" };
        format!("{name}={token}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}")
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, (Instant, Credentials)>> {
        self.by_token.lock().expect("a panic ends the process")
    }
}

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
    let user = guard::identify(&api, Some(&credentials))?;
    let token = api.logins.begin(credentials);
    let token = token.map_err(|error| ProblemKind::Unavailable.because(error.to_string()))?;
    api.logins.end(&headers);
    let cookie = api.logins.cookie(&token, LIFETIME, &headers);
    Ok(([(SET_COOKIE, cookie)], Identity::of(&user, true)).into_response())
}

/// End the login that the cookie stands for
#[utoipa::path(post, path = "/api/v1/logout", tag = "login", security(()), responses(
    (status = 204, description = "Logged out"),
))]
async fn logout(api: Shared, headers: HeaderMap) -> Response {
    api.logins.end(&headers);
    (StatusCode::NO_CONTENT, [(SET_COOKIE, api.logins.cookie("", Duration::ZERO, &headers))]).into_response()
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
