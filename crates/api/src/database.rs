//! Runs Redis commands as the user who made a request.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use bytes::Bytes;
use resp::Value;

use crate::context::Api;
use crate::credentials::Credentials;
use crate::local_client::LocalClient;
use crate::problem::{Problem, ProblemKind};

/// Who made the request.
pub struct Caller(Option<Credentials>);

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        Ok(Self(parts.extensions.get::<Option<Credentials>>().cloned().flatten()))
    }
}

/// A connection on which an error reply is an error.
pub struct Database(pub LocalClient);

impl Database {
    pub async fn open(api: &Api, caller: Caller, db: u8) -> Result<Self, Problem> {
        let mut database = Self(LocalClient::connect(api.node.clone(), caller.0).await?);
        if db != 0 {
            database.call(&[b"SELECT", db.to_string().as_bytes()]).await?;
        }
        Ok(database)
    }

    pub async fn call(&mut self, arguments: &[&[u8]]) -> Result<Value, Problem> {
        checked(self.0.call(arguments).await?)
    }

    pub async fn run_all(&mut self, requests: Vec<Bytes>) -> Result<Vec<Value>, Problem> {
        self.0.pipeline(requests).await?.into_iter().map(checked).collect()
    }
}

pub fn checked(reply: Value) -> Result<Value, Problem> {
    let Value::Error(error) = reply else { return Ok(reply) };
    let kind = match error.split(' ').next().unwrap_or_default() {
        "NOAUTH" => ProblemKind::Unauthorized,
        "NOPERM" => ProblemKind::Forbidden,
        "ERR" | "WRONGTYPE" => ProblemKind::Invalid,
        _ => ProblemKind::Unavailable,
    };
    Err(kind.because(error))
}

pub fn unexpected_reply() -> Problem {
    ProblemKind::Unavailable.because("a command gave an unexpected reply")
}

pub fn no_such_key() -> Problem {
    ProblemKind::NotFound.because("there is no such key")
}
