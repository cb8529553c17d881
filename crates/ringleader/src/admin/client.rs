//! Calls a node's HTTP API.

use std::fmt;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use cluster::{Accepted, Change, Status, Verification};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::Agent;
use ureq::http::{Method, Request};

use super::render::harmless;
use crate::config::PASSWORD;
use crate::http::bodies::{Init, Leader, NewGroup, Owner, Problem, ProblemKind, Voters};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For every call but `verify`, which reads all of the data.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub enum Error {
    Refused(Problem),
    NoAnswer { url: String, cause: ureq::Error },
    NotTheApi { url: String },
}

impl Error {
    pub fn is_not_yet(&self) -> bool {
        matches!(self, Self::Refused(Problem { kind: ProblemKind::NotYet, .. }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        const ADVICE: &str = "Is a node running, and is --api its HTTP port (the client port + 2000)?";
        match self {
            Self::Refused(Problem { kind: ProblemKind::Unauthorized, error }) => {
                write!(formatter, "{}: set {}", harmless(error), PASSWORD.sources())
            }
            Self::Refused(problem) => formatter.write_str(&harmless(&problem.error)),
            Self::NoAnswer { url, cause } => write!(formatter, "no answer from {url}: {cause}. {ADVICE}"),
            Self::NotTheApi { url } => {
                write!(formatter, "{url} does not answer as Ringleader's API. {ADVICE}")
            }
        }
    }
}

impl std::error::Error for Error {}

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    url: String,
    password: Option<String>,
}

impl Client {
    pub fn new(url: String, password: Option<String>) -> Self {
        // The password goes to the node alone: through no proxy, and after no redirect.
        let config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        Self { agent: config.timeout_connect(Some(CONNECT_TIMEOUT)).build().into(), url, password }
    }

    pub fn status(&self) -> Result<Status, Error> {
        self.call(Method::GET, "status", Vec::new(), Some(ANSWER_TIMEOUT))
    }

    pub fn verify(&self) -> Result<Verification, Error> {
        self.call(Method::POST, "verify", Vec::new(), None)
    }

    pub fn init(&self, init: Init) -> Result<Accepted, Error> {
        self.call(Method::POST, "init", json(&init), Some(ANSWER_TIMEOUT))
    }

    pub fn change(&self, change: Change) -> Result<Accepted, Error> {
        let (method, path, body) = match change {
            Change::AddGroup { nodes, points } => {
                (Method::POST, "groups".into(), json(&NewGroup { nodes, points }))
            }
            Change::RemoveGroup { group } => (Method::DELETE, format!("groups/{group}"), Vec::new()),
            Change::SetVoters { group, nodes } => {
                (Method::PUT, format!("groups/{group}/voters"), json(&Voters { nodes }))
            }
            Change::SetLeader { group, node } => {
                (Method::PUT, format!("groups/{group}/leader"), json(&Leader { node }))
            }
            Change::AddPoint { point, group } => {
                (Method::PUT, format!("ring/{point}"), json(&Owner { group }))
            }
            Change::RemovePoint { point } => (Method::DELETE, format!("ring/{point}"), Vec::new()),
            Change::RemoveNode { node } => (
                Method::DELETE,
                format!("nodes/{}", utf8_percent_encode(&node, NON_ALPHANUMERIC)),
                Vec::new(),
            ),
        };
        self.call(method, &path, body, Some(ANSWER_TIMEOUT))
    }

    fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
        timeout: Option<Duration>,
    ) -> Result<T, Error> {
        let mut request = Request::builder().method(method).uri(format!("{}/api/v1/{path}", self.url));
        if let Some(password) = &self.password {
            // Unlike a bearer token, this carries any characters.
            request = request
                .header("Authorization", format!("Basic {}", BASE64_STANDARD.encode(format!(":{password}"))));
        }
        let exchange = || {
            let request = request.header("Content-Type", "application/json").body(body)?;
            let mut response =
                self.agent.run(self.agent.configure_request(request).timeout_global(timeout).build())?;
            Ok((response.status(), response.body_mut().read_to_vec()?))
        };
        let (status, body) = exchange().map_err(|cause| Error::NoAnswer { url: self.url.clone(), cause })?;
        let parsed = match status.is_success() {
            true => serde_json::from_slice(&body).map(Ok),
            false => serde_json::from_slice(&body).map(|problem| Err(Error::Refused(problem))),
        };
        parsed.unwrap_or_else(|_| Err(Error::NotTheApi { url: self.url.clone() }))
    }
}

fn json(body: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(body).expect("the bodies are plain")
}
