//! The routes for keys. Each is a few commands on a connection of the caller's, so the caller's rules apply.

mod binary;
mod collections;
mod conditions;
mod entries;
mod query;
mod range;
mod values;

use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use bytes::Bytes;
use resp::Value;

pub(super) use self::query::Query;
use super::Api;
use super::Credentials;
use super::bodies::{Problem, ProblemKind};
use super::routes::Routes;
use crate::driver::LocalClient;

const DEFAULT_PAGE_LENGTH: usize = 100;
const MAX_PAGE_LENGTH: usize = 1000;
/// A search that has found too little by then answers with what it has.
const SEARCH_BUDGET: Duration = Duration::from_millis(80);
/// What one scan of a search looks at. Few enough that other clients don't notice.
const SEARCH_STEP: usize = 2000;
/// A longer value or member is cut.
const SHOWN_VALUE_BYTES: usize = 64 << 10;

pub fn routes() -> Routes {
    values::routes().merge(entries::routes()).merge(collections::routes()).merge(range::routes())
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

    pub(super) async fn run_all(&mut self, requests: Vec<Bytes>) -> Result<Vec<Value>, Problem> {
        self.0.pipeline(requests).await?.into_iter().map(checked).collect()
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

fn unexpected_reply() -> Problem {
    ProblemKind::Unavailable.because("a command gave an unexpected reply")
}

fn no_such_key() -> Problem {
    ProblemKind::NotFound.because("there is no such key")
}
