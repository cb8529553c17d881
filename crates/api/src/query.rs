//! A URL's query. Its values are bytes, because keys are, and the usual extractors insist on UTF-8.

use std::str::FromStr;

use axum::http::Uri;
use percent_encoding::percent_decode_str;

use crate::problem::{Problem, ProblemKind};

const DEFAULT_PAGE_LENGTH: usize = 100;
const MAX_PAGE_LENGTH: usize = 1000;

pub struct Query(Vec<(String, Vec<u8>)>);

impl Query {
    /// A misspelt parameter is refused: ignoring `tll=60` would keep a key for ever.
    pub fn of(uri: &Uri, known: &[&str]) -> Result<Self, Problem> {
        let pairs = uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
        let decode = |pair: &str| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            if !known.contains(&name) {
                let cause = format!("unknown parameter {name:?}: this route takes {}", known.join(", "));
                return Err(ProblemKind::Invalid.because(cause));
            }
            Ok((name.to_owned(), percent_decode_str(&value.replace('+', " ")).collect()))
        };
        pairs.map(decode).collect::<Result<_, _>>().map(Self)
    }

    pub fn bytes(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|(other, _)| other == name).map(|(_, value)| &value[..])
    }

    pub fn key(&self) -> Result<&[u8], Problem> {
        self.bytes("key").ok_or_else(|| ProblemKind::Invalid.because("the parameter key is missing"))
    }

    /// `expected` completes "must be".
    pub fn parsed<T: FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>, Problem> {
        let parse = |bytes| str::from_utf8(bytes).ok().and_then(|text| text.parse().ok());
        let invalid = || ProblemKind::Invalid.because(format!("{name} must be {expected}"));
        self.bytes(name).map(|bytes| parse(bytes).ok_or_else(invalid)).transpose()
    }

    pub fn flag(&self, name: &str) -> Result<bool, Problem> {
        Ok(self.parsed(name, "true or false")? == Some(true))
    }

    pub fn count(&self) -> Result<usize, Problem> {
        match self.parsed("count", "a number")?.unwrap_or(DEFAULT_PAGE_LENGTH) {
            count @ 1..=MAX_PAGE_LENGTH => Ok(count),
            _ => Err(ProblemKind::Invalid.because(format!("count must be from 1 to {MAX_PAGE_LENGTH}"))),
        }
    }

    pub fn db(&self) -> Result<u8, Problem> {
        Ok(self.parsed("db", "a number from 0 to 15")?.unwrap_or(0))
    }
}
