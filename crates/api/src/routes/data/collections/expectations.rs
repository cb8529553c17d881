//! What must hold for a change of an element to go ahead.

use super::element::Element;
use super::{invalid, required};
use crate::problem::{Problem, ProblemKind};
use crate::query::Query;
use crate::routes::data::binary::Data;
use crate::routes::data::conditions::{Conditions, Expected, Lookup};

pub fn of<'a>(
    query: &'a Query,
    old: Option<&Element>,
    new: Option<&Element>,
) -> Result<Conditions<'a>, Problem> {
    let mut conditions = Conditions::on(query.key()?);
    if query.flag("if_absent")? {
        if old.is_some() {
            return Err(invalid("a key that is absent has no old element"));
        }
        conditions.key_is_absent();
    }
    let old_name = old.map(find_by_name).transpose()?.flatten();
    let new_name = new.map(find_by_name).transpose()?.flatten();
    let is_new_name = old_name != new_name;
    if query.flag("if_present")? {
        conditions.key_exists();
        if let Some(lookup) = old_name {
            conditions.require(lookup, Expected::Present, no_such_element());
        }
    }
    if let Some(old) = old {
        require_unchanged(&mut conditions, old, query.flag("if_unchanged")?)?;
    }
    if let (true, Some(lookup)) = (query.flag("no_overwrite")? && is_new_name, new_name) {
        let noun = if matches!(new, Some(Element::Hash { .. })) { "field" } else { "member" };
        let exists = ProblemKind::Exists.because(format!("a {noun} of this name exists already"));
        conditions.require(lookup, Expected::Absent, exists);
    }
    if query.flag("keep_value")? {
        // The places are those in `HSET key field value` and `ZADD key score member`.
        let (lookup, index) = match (old, new) {
            (Some(Element::Hash { field, .. }), Some(_)) => (lookup("HGET", field)?, 3),
            (Some(Element::Zset { member, .. }), Some(_)) => (lookup("ZSCORE", member)?, 2),
            _ => return Err(invalid("keep_value needs old and new, of a hash or a sorted set")),
        };
        conditions.carry_over(lookup, index, no_such_element());
    }
    Ok(conditions)
}

pub fn no_such_element() -> Problem {
    ProblemKind::NotFound.because("there is no such element")
}

/// `None` for the types whose elements have no name that another could take.
fn find_by_name(element: &Element) -> Result<Option<Lookup>, Problem> {
    match element {
        Element::Hash { field, .. } => lookup("HEXISTS", field).map(Some),
        Element::Set { member } => lookup("SISMEMBER", member).map(Some),
        Element::Zset { member, .. } => lookup("ZSCORE", member).map(Some),
        Element::List { .. } | Element::Stream { .. } => Ok(None),
    }
}

fn require_unchanged(conditions: &mut Conditions, old: &Element, is_asked: bool) -> Result<(), Problem> {
    let changed = |part| ProblemKind::Changed.because(format!("its {part} has changed since it was read"));
    match old {
        // Even without `if_unchanged`, because an index alone would hit another element after a push or a pop.
        Element::List { index, value } => {
            let at = Lookup("LINDEX", vec![required(index, "index")?.to_string().into()]);
            let moved =
                ProblemKind::NotFound.because("the list has changed, and this element is no longer there");
            conditions.require(at, like(value)?, moved);
        }
        Element::Hash { field, value } if is_asked => {
            conditions.require(lookup("HGET", field)?, like(required(value, "value")?)?, changed("value"));
        }
        Element::Zset { member, score } if is_asked => {
            let score = Expected::exactly(required(score, "score")?.as_bytes());
            conditions.require(lookup("ZSCORE", member)?, score, changed("score"));
        }
        _ => {}
    }
    Ok(())
}

fn lookup(command: &'static str, name: &Data) -> Result<Lookup, Problem> {
    Ok(Lookup(command, vec![name.whole()?]))
}

fn like(data: &Data) -> Result<Expected, Problem> {
    data.start_and_length().map(|(start, length)| Expected::Bytes { start, length })
}
