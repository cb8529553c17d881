//! The routes for keys. Each is a few commands on a connection of the caller's, so the caller's rules apply.

mod binary;
mod collections;
mod conditions;
mod entries;
mod limits;
mod range;
mod values;

use crate::context::Routes;

pub fn routes() -> Routes {
    values::routes().merge(entries::routes()).merge(collections::routes()).merge(range::routes())
}
