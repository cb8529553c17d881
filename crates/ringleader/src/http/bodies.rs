//! The JSON that the API takes, and its errors. The command line sends the same types.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use cluster::Refusal;
use ring::GroupId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Init {
    /// How many Raft groups share the keys
    #[arg(long, default_value_t = Init::default().groups)]
    pub groups: usize,
    /// How many nodes hold each group
    #[arg(long, default_value_t = Init::default().replicas)]
    pub replicas: usize,
}

impl Default for Init {
    fn default() -> Self {
        Self { groups: 1, replicas: 3 }
    }
}

#[derive(Serialize, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct NewGroup {
    /// The nodes that hold it [default: chosen by the cluster]
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    pub nodes: Option<Vec<String>>,
    /// How many virtual nodes it gets on the ring. With 0 it starts without keys
    #[arg(long, value_name = "N")]
    pub points: Option<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Voters {
    pub nodes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Leader {
    pub node: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Owner {
    pub group: GroupId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    Invalid,
    Unauthorized,
    Forbidden,
    NotFound,
    NotYet,
    Unavailable,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Problem {
    pub kind: ProblemKind,
    pub error: String,
}

impl ProblemKind {
    pub fn because(self, error: impl Into<String>) -> Problem {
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

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = match self.kind {
            ProblemKind::Invalid => StatusCode::BAD_REQUEST,
            ProblemKind::Unauthorized => StatusCode::UNAUTHORIZED,
            ProblemKind::Forbidden => StatusCode::FORBIDDEN,
            ProblemKind::NotFound => StatusCode::NOT_FOUND,
            ProblemKind::NotYet => StatusCode::CONFLICT,
            ProblemKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, Json(self)).into_response()
    }
}
