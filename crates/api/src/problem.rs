//! The API's errors, and the parsing of a body into JSON or one of them.

use axum::Json;
use axum::extract::rejection::{BytesRejection, PathRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use protocol::Refusal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::local_client::LocalError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    Invalid,
    Unauthorized,
    Forbidden,
    NotFound,
    NotYet,
    Exists,
    Changed,
    TooLarge,
    Unavailable,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub kind: ProblemKind,
    pub error: String,
}

impl ProblemKind {
    pub(crate) fn because(self, error: impl Into<String>) -> Problem {
        Problem { kind: self, error: error.into() }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(error) => ProblemKind::Invalid.because(error),
            Refusal::NotYet(error) => ProblemKind::NotYet.because(error),
            Refusal::Unavailable(error) => ProblemKind::Unavailable.because(error),
        }
    }
}

impl From<LocalError> for Problem {
    fn from(error: LocalError) -> Self {
        match error {
            LocalError::Denied(_) => ProblemKind::Unauthorized.because(error.to_string()),
            LocalError::Closed => ProblemKind::Unavailable.because(error.to_string()),
        }
    }
}

impl From<PathRejection> for Problem {
    fn from(rejection: PathRejection) -> Self {
        ProblemKind::Invalid.because(rejection.body_text())
    }
}

impl From<BytesRejection> for Problem {
    fn from(rejection: BytesRejection) -> Self {
        match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => ProblemKind::TooLarge.because("the body is too large"),
            _ => ProblemKind::Invalid.because(rejection.body_text()),
        }
    }
}

/// A request's body, or why it could not be read.
pub type RawBody = Result<bytes::Bytes, BytesRejection>;

/// Reads JSON whatever the content type says, which spares curl a header. An empty body stands for `{}`.
pub fn parse<T: DeserializeOwned>(body: RawBody) -> Result<T, Problem> {
    let body = body?;
    serde_json::from_slice(if body.is_empty() { b"{}" } else { &body })
        .map_err(|error| ProblemKind::Invalid.because(format!("the JSON body is invalid: {error}")))
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = match self.kind {
            ProblemKind::Invalid => StatusCode::BAD_REQUEST,
            ProblemKind::Unauthorized => StatusCode::UNAUTHORIZED,
            ProblemKind::Forbidden => StatusCode::FORBIDDEN,
            ProblemKind::NotFound => StatusCode::NOT_FOUND,
            ProblemKind::NotYet => StatusCode::CONFLICT,
            ProblemKind::Exists | ProblemKind::Changed => StatusCode::PRECONDITION_FAILED,
            ProblemKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ProblemKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, Json(self)).into_response()
    }
}
