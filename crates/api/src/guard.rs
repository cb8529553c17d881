//! Who may use the API.
//!
//! [`refuse_web_pages`] wraps every route. [`require_user`] wraps all but the probes, the console's files
//! and logging in. [`require_admin`] goes inside it, around the routes that no ACL rule describes.

use std::net::IpAddr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequest, Request, State};
use axum::http::header::{
    AUTHORIZATION, HOST, ORIGIN, USER_AGENT, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use commands::acl::{DEFAULT_USER, User};

use crate::context::Api;
use crate::credentials::Credentials;
use crate::problem::{Problem, ProblemKind};

/// Guards against cross-site requests, and against DNS rebinding: a page's own name may resolve to loopback.
pub async fn refuse_web_pages(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let host = host_of(&request);
    if is_from_another_site(&request, host) {
        return ProblemKind::Forbidden.because("requests from other web sites are refused").into_response();
    }
    if api.password.is_none() && !is_loopback(host) {
        let cause = "a node without a password answers only to localhost and loopback addresses";
        return ProblemKind::Forbidden.because(cause).into_response();
    }
    let mut response = next.run(request).await;
    // No other page may frame a response, run it as a script or load it as an image.
    let headers = response.headers_mut();
    headers.insert(X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert("cross-origin-resource-policy", HeaderValue::from_static("same-origin"));
    response
}

fn is_from_another_site(request: &Request, host: &str) -> bool {
    let header = |name: &str| request.headers().get(name).map(HeaderValue::as_bytes);
    let is_own = |origin: &[u8]| {
        let authority = origin.strip_prefix(b"http://").or(origin.strip_prefix(b"https://"));
        authority.is_some_and(|authority| authority.eq_ignore_ascii_case(host.as_bytes()))
    };
    // The GET of an image or a link has no Origin. A link to the console itself does no harm.
    let is_foreign = !matches!(header("sec-fetch-site"), None | Some(b"same-origin" | b"none"));
    let opens_console = request.method() == Method::GET && request.uri().path() == "/";
    header(ORIGIN.as_str()).is_some_and(|origin| !is_own(origin)) || (is_foreign && !opens_console)
}

fn host_of(request: &Request) -> &str {
    request.headers().get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default()
}

/// Whether this is a DNS name, which a page's author could make resolve to the node (DNS rebinding).
fn is_dns_name(host: &str) -> bool {
    let is_address =
        |authority: Authority| authority.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    !is_loopback(host) && !host.parse().is_ok_and(is_address)
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let host = authority.host().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Adds the request's `Option<Credentials>` and its `Arc<User>` to its extensions.
pub async fn require_user(State(api): State<Arc<Api>>, mut request: Request, next: Next) -> Response {
    let headers = request.headers();
    let credentials = match headers.get(AUTHORIZATION) {
        Some(value) => parse_authorization(value).map(Some).ok_or_else(wrong_credentials),
        None => api.logins.find(headers),
    };
    match credentials.and_then(|offered| Ok((identify(&api, offered.as_ref())?, offered))) {
        Ok((_, Some(offered)))
            if is_dns_name(host_of(&request))
                && identify(&api, Some(&Credentials::new(&offered.user, b""))).is_ok() =>
        {
            ProblemKind::Forbidden
                .because("a user without a password must use localhost or an IP address")
                .into_response()
        }
        Ok((user, credentials)) => {
            request.extensions_mut().insert(user);
            request.extensions_mut().insert(credentials);
            next.run(request).await
        }
        // A browser would answer a challenge with a dialog of its own, in front of the console's.
        Err(problem) if is_browser(headers) => problem.into_response(),
        Err(problem) => {
            ([(WWW_AUTHENTICATE, "Basic realm=\"Ringleader\", charset=\"UTF-8\"")], problem).into_response()
        }
    }
}

pub async fn require_admin(request: Request, next: Next) -> Response {
    if request.extensions().get::<Arc<User>>().is_some_and(|user| user.is_admin()) {
        return next.run(request).await;
    }
    ProblemKind::Forbidden.because("this needs a user who may run all commands of @admin").into_response()
}

/// A body can come long after its headers, so this reads it and then checks the user again. Routes that run
/// commands need no such step: they log in once they have the body.
pub async fn require_admin_after_body(
    State(api): State<Arc<Api>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let (mut parts, body) = request.into_parts();
    let body = Bytes::from_request(Request::from_parts(parts.clone(), body), &()).await?;
    let user = identify(&api, parts.extensions.get::<Option<Credentials>>().and_then(Option::as_ref))?;
    parts.extensions.insert(user);
    Ok(require_admin(Request::from_parts(parts, body.into()), next).await)
}

/// Without credentials a request is the default user's, if that needs no password.
pub fn identify(api: &Api, offered: Option<&Credentials>) -> Result<Arc<User>, Problem> {
    let (users, configured) = (api.node.users(), api.password.as_deref());
    let user = match offered {
        Some(Credentials { user, password }) => users.authenticate(user.as_bytes(), password, configured),
        None => users.guest(configured),
    };
    user.cloned().ok_or_else(wrong_credentials)
}

fn wrong_credentials() -> Problem {
    ProblemKind::Unauthorized.because("the user or the password is missing or wrong")
}

fn is_browser(headers: &HeaderMap) -> bool {
    headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"Mozilla/"))
}

fn parse_authorization(value: &HeaderValue) -> Option<Credentials> {
    let (scheme, rest) = str::from_utf8(value.as_bytes()).ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(Credentials::new(DEFAULT_USER, rest.as_bytes())),
        "basic" => {
            let pair = BASE64_STANDARD.decode(rest).ok()?;
            let colon = pair.iter().position(|&byte| byte == b':')?;
            Some(Credentials::new(str::from_utf8(&pair[..colon]).ok()?, &pair[colon + 1..]))
        }
        _ => None,
    }
}
