//! The logins that this node holds.
//!
//! A cookie is a random token for credentials that stay in this node's memory. A login ends for good as soon as
//! they stop being valid, whether or not a request comes at that time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::http::header::{COOKIE, ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName};
use axum::response::AppendHeaders;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use commands::acl::{User, Users};
use protocol::NodeId;

use crate::credentials::Credentials;
use crate::problem::{Problem, ProblemKind};

const LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);
/// A further login ends that user's oldest.
const MAX_LOGINS_PER_USER: usize = 64;

pub struct Logins {
    /// Browsers share cookies among the ports of a host, so each node has a name of its own.
    token_cookie: String,
    /// The console sets this one to give up a login without reaching the node, as it can't delete the other.
    abandoned_cookie: String,
    by_token: Mutex<HashMap<String, Login>>,
}

struct Login {
    since: Instant,
    credentials: Credentials,
    state: State,
}

enum State {
    /// With the user as of the last change of the users.
    Valid(Arc<User>),
    Revoked,
}

impl Logins {
    pub fn new(node: NodeId) -> Self {
        Self {
            token_cookie: format!("ringleader-{node}"),
            abandoned_cookie: format!("ringleader-{node}-abandoned"),
            by_token: Mutex::default(),
        }
    }

    /// Ends the logins that a change of the users no longer allows. `password` is the node's own.
    pub fn revalidate(&self, users: &Users, has_gap: bool, password: Option<&str>) {
        for Login { credentials, state, .. } in self.lock().values_mut() {
            let name = credentials.user.as_bytes();
            if has_gap {
                // In a state that this node never saw, any user may have been off or had another password.
                *state = State::Revoked;
            } else if matches!(state, State::Valid(user) if Some(&*user) != users.get(name)) {
                let user = users.authenticate(name, &credentials.password, password);
                *state = user.cloned().map_or(State::Revoked, State::Valid);
            }
        }
    }

    /// A login that a change has ended is refused. It must not become the default user's, who may have more rights.
    pub fn find(&self, headers: &HeaderMap) -> Result<Option<Credentials>, Problem> {
        if cookie(headers, &self.abandoned_cookie).is_some() {
            self.end(headers);
        }
        let logins = self.lock();
        let login = cookie(headers, &self.token_cookie).and_then(|token| logins.get(token));
        match login.filter(|login| login.since.elapsed() < LIFETIME) {
            Some(Login { state: State::Revoked, .. }) => {
                Err(ProblemKind::Unauthorized.because("this login has ended"))
            }
            login => Ok(login.map(|login| login.credentials.clone())),
        }
    }

    /// Returns the user and the token.
    pub fn begin(
        &self,
        credentials: Credentials,
        identify: impl FnOnce(&Credentials) -> Result<Arc<User>, Problem>,
    ) -> Result<(Arc<User>, String), Problem> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).map_err(|error| ProblemKind::Unavailable.because(error.to_string()))?;
        let (token, mut logins) = (BASE64_URL_SAFE_NO_PAD.encode(secret), self.lock());
        // Under the lock, so that `revalidate` sees this login if the users change meanwhile.
        let user = identify(&credentials)?;
        logins.retain(|_, login| login.since.elapsed() < LIFETIME);
        let own = || logins.iter().filter(|(_, login)| login.credentials.user == credentials.user);
        let oldest = own().min_by_key(|(_, login)| login.since).map(|(token, _)| token.clone());
        if let Some(oldest) = oldest.filter(|_| own().count() >= MAX_LOGINS_PER_USER) {
            logins.remove(&oldest);
        }
        logins.insert(
            token.clone(),
            Login { since: Instant::now(), credentials, state: State::Valid(user.clone()) },
        );
        Ok((user, token))
    }

    pub fn end(&self, headers: &HeaderMap) {
        if let Some(token) = cookie(headers, &self.token_cookie) {
            self.lock().remove(token);
        }
    }

    /// The headers that leave a browser with this token, or with none.
    pub fn set_cookies(
        &self,
        token: Option<&str>,
        request: &HeaderMap,
    ) -> AppendHeaders<Vec<(HeaderName, String)>> {
        // Unlike the socket, Origin also tells of TLS that ends at a proxy.
        let is_https = request.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https://"));
        let secure = if is_https { "; Secure" } else { "" };
        let set = |name: &str, value: Option<&str>| {
            let (value, seconds) = value.map_or(("", 0), |value| (value, LIFETIME.as_secs()));
            (
                SET_COOKIE,
                format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"),
            )
        };
        let mut headers = vec![set(&self.token_cookie, token)];
        headers.extend(cookie(request, &self.abandoned_cookie).map(|_| set(&self.abandoned_cookie, None)));
        AppendHeaders(headers)
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Login>> {
        self.by_token.lock().expect("a panic ends the process")
    }
}

fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let lines = headers.get_all(COOKIE).into_iter();
    let mut cookies = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    cookies.find_map(|cookie| str::from_utf8(cookie).ok()?.trim().strip_prefix(name)?.strip_prefix('='))
}
