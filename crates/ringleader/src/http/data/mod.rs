//! The routes for keys. Each is a few commands on a connection of the caller's, so the caller's rules apply.

mod entries;
mod query;
mod range;
mod values;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use bytes::Bytes;
use resp::Value;

use super::Api;
use super::Credentials;
use super::bodies::{Problem, ProblemKind};
use super::routes::Routes;
use crate::driver::LocalClient;

pub fn routes() -> Routes {
    values::routes().merge(entries::routes()).merge(range::routes())
}

/// Who made the request.
pub(super) struct Caller(Option<Credentials>);

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        Ok(Self(parts.extensions.get::<Option<Credentials>>().cloned().flatten()))
    }
}

/// A connection on which an error reply is an error.
pub(super) struct Database(LocalClient);

impl Database {
    pub(super) async fn open(api: &Api, caller: Caller, db: u8) -> Result<Self, Problem> {
        let mut database = Self(api.node.connect(caller.0).await?);
        if db != 0 {
            database.call(&[b"SELECT", db.to_string().as_bytes()]).await?;
        }
        Ok(database)
    }

    pub(super) async fn call(&mut self, arguments: &[&[u8]]) -> Result<Value, Problem> {
        checked(self.0.call(arguments).await?)
    }

    async fn run_all(&mut self, requests: Vec<Bytes>) -> Result<(), Problem> {
        self.0.pipeline(requests).await?.into_iter().try_for_each(|reply| checked(reply).map(drop))
    }
}

fn checked(reply: Value) -> Result<Value, Problem> {
    let Value::Error(error) = reply else { return Ok(reply) };
    let kind = match error.split(' ').next().unwrap_or_default() {
        "NOAUTH" => ProblemKind::Unauthorized,
        "NOPERM" => ProblemKind::Forbidden,
        "ERR" | "WRONGTYPE" => ProblemKind::Invalid,
        _ => ProblemKind::Unavailable,
    };
    Err(kind.because(error))
}

fn no_such_key() -> Problem {
    ProblemKind::NotFound.because("there is no such key")
}
