//! The elements of hashes, lists, sets, sorted sets and streams.

mod changes;
mod element;
mod expectations;
mod groups;
mod pages;

use crate::context::Routes;
use crate::problem::{Problem, ProblemKind};

pub fn routes() -> Routes {
    pages::routes().merge(changes::routes()).merge(groups::routes())
}

fn required<'a, T>(part: &'a Option<T>, name: &str) -> Result<&'a T, Problem> {
    part.as_ref().ok_or_else(|| invalid(&format!("the element's {name} is missing")))
}

fn invalid(cause: &str) -> Problem {
    ProblemKind::Invalid.because(cause)
}
