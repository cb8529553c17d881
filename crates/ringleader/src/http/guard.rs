//! Who may use the API.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use super::Api;
use super::bodies::ProblemKind;

/// A web page can send requests to any address, also under a name of its own that resolves to loopback.
pub async fn refuse_web_pages(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let is_own = |origin: &[u8]| {
        let authority = origin.strip_prefix(b"http://").or(origin.strip_prefix(b"https://"));
        authority.is_some_and(|authority| authority.eq_ignore_ascii_case(host.as_bytes()))
    };
    if request.headers().get(ORIGIN).is_some_and(|origin| !is_own(origin.as_bytes())) {
        return ProblemKind::Forbidden.because("requests from other web sites are refused").into_response();
    }
    if api.password.is_none() && !is_loopback(host) {
        let cause = "a node without a password answers only to localhost and loopback addresses";
        return ProblemKind::Forbidden.because(cause).into_response();
    }
    next.run(request).await
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let host = authority.host().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub async fn require_password(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let is_offered = |password: &String| {
        offered_password(request.headers()).is_some_and(|offered| offered.ct_eq(password.as_bytes()).into())
    };
    if api.password.as_ref().is_none_or(is_offered) {
        return next.run(request).await;
    }
    let problem = ProblemKind::Unauthorized.because("the password is missing or wrong");
    ([(WWW_AUTHENTICATE, "Basic realm=\"Ringleader\", charset=\"UTF-8\"")], problem).into_response()
}

fn offered_password(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, credentials) =
        str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.into()),
        "basic" => {
            let user_and_password = BASE64_STANDARD.decode(credentials).ok()?;
            user_and_password.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from)
        }
        _ => None,
    }
}
