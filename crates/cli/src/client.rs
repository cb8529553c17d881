//! Calls a node's HTTP API.

use std::fmt;
use std::time::Duration;

use api::bodies::{Init, Leader, NewGroup, Owner, Upgrade, Voters};
use api::{Problem, ProblemKind};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use process::secrets::PASSWORD;
use protocol::{Accepted, Change, RebalancePlan, Status, Verification};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::{Method, Request};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::render::escaped;

/// This many connections are kept for reuse.
pub const MAX_CALLS_AT_ONCE: usize = 8;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For every call but `verify`, which reads all of the data.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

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
        const ADVICE: &str = "Is a node running, and is --api its HTTP port (the client port + 2000)? \
            A node with TLS needs https://, and --ca unless a public authority signed its certificate.";
        match self {
            Self::Refused(Problem { kind: ProblemKind::Unauthorized, error }) => {
                write!(formatter, "{}: set {}", escaped(error), PASSWORD.sources())
            }
            Self::Refused(problem) => formatter.write_str(&escaped(&problem.error)),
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
    user: String,
    password: Option<String>,
}

impl Client {
    pub fn new(url: String, password: Option<String>) -> Self {
        Self::as_user(url, String::new(), password, RootCerts::WebPki)
    }

    /// An empty name stands for the default user. `roots` vouch for an `https` URL.
    pub fn as_user(url: String, user: String, password: Option<String>, roots: RootCerts) -> Self {
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(transport::crypto_provider());
        // The password goes to the node alone: through no proxy, and after no redirect.
        let config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let config = config.max_idle_connections_per_host(MAX_CALLS_AT_ONCE);
        let config = config.tls_config(tls.root_certs(roots).build()).timeout_connect(Some(CONNECT_TIMEOUT));
        Self { agent: config.build().into(), url, user, password }
    }

    pub fn status(&self) -> Result<Status, Error> {
        self.call(Method::GET, "status", Vec::new(), Some(ANSWER_TIMEOUT))
    }

    pub fn verify(&self) -> Result<Verification, Error> {
        self.call(Method::POST, "verify", Vec::new(), None)
    }

    pub fn rebalance_plan(&self) -> Result<RebalancePlan, Error> {
        self.call(Method::GET, "rebalance", Vec::new(), Some(ANSWER_TIMEOUT))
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
                (Method::PUT, format!("ring/{point}"), json(&Owner { group: Some(group) }))
            }
            Change::AddGroupAt { point } => {
                (Method::PUT, format!("ring/{point}"), json(&Owner { group: None }))
            }
            Change::RemovePoint { point } => (Method::DELETE, format!("ring/{point}"), Vec::new()),
            Change::Rebalance => (Method::POST, "rebalance".into(), Vec::new()),
            Change::Upgrade { target } => {
                (Method::POST, "upgrade".into(), json(&Upgrade { cluster_version: target }))
            }
            Change::RemoveNode { node } => (
                Method::DELETE,
                format!("nodes/{}", utf8_percent_encode(&node, NON_ALPHANUMERIC)),
                Vec::new(),
            ),
        };
        self.call(method, &path, body, Some(ANSWER_TIMEOUT))
    }

    pub fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
        timeout: Option<Duration>,
    ) -> Result<T, Error> {
        self.read_json(self.send(method, path, body, timeout)?)
    }

    /// Returns the body of a success, unread.
    pub fn send(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
        timeout: Option<Duration>,
    ) -> Result<Body, Error> {
        let mut request = Request::builder().method(method).uri(format!("{}/api/v1/{path}", self.url));
        if self.password.is_some() || !self.user.is_empty() {
            let pair = format!("{}:{}", self.user, self.password.as_deref().unwrap_or_default());
            // Unlike a bearer token, this carries any characters.
            request = request.header("Authorization", format!("Basic {}", BASE64_STANDARD.encode(pair)));
        }
        let exchange = || {
            let request = request.header("Content-Type", "application/json").body(body)?;
            self.agent.run(self.agent.configure_request(request).timeout_global(timeout).build())
        };
        let response = exchange().map_err(|cause| self.no_answer(cause))?;
        match response.status().is_success() {
            true => Ok(response.into_body()),
            false => Err(Error::Refused(self.read_json(response.into_body())?)),
        }
    }

    fn read_json<T: DeserializeOwned>(&self, mut body: Body) -> Result<T, Error> {
        let bytes = body.read_to_vec().map_err(|cause| self.no_answer(cause))?;
        serde_json::from_slice(&bytes).map_err(|_| Error::NotTheApi { url: self.url.clone() })
    }

    fn no_answer(&self, cause: ureq::Error) -> Error {
        Error::NoAnswer { url: self.url.clone(), cause }
    }
}

pub fn json(body: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(body).expect("the bodies are plain")
}

#[test]
fn the_status_of_the_first_release_is_read() {
    let text = r#"{"node":"n1","cluster":"6a0687af1be357c8","version":2,"nodes":[{"name":"n1","id":"08c2cf4489",
        "addr":"127.0.0.1:6379","http_addr":"127.0.0.1:8379","peer_addr":"127.0.0.1:16379","site":"default",
        "role":"voter","up":true,"transport":"tcp","disk_full":false,"damaged_groups":[],"replaces_damaged":false,
        "damage_count":0,"stale_ms":0}],"groups":[{"id":1,"leader":"n1","term":2,"voters":["n1"],"observers":[],
        "lag":{"n1":0},"keys":0,"points":65536}],"control":{"id":0,"leader":"n1","term":2,"voters":["n1"],
        "observers":[],"lag":{"n1":0},"keys":null,"points":0},"ring":[{"point":65535,"group":1}],"work":[]}"#;
    assert!(serde_json::from_str::<Status>(text).unwrap().is_serving());
}
