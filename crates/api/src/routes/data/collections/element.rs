//! An element as JSON. One from a page can be sent back in a change as it is.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::routes::data::binary::Data;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "lowercase", deny_unknown_fields)]
pub enum Element {
    Hash {
        field: Data,
        /// Not needed to remove the field.
        value: Option<Data>,
    },
    List {
        /// From 0. A new element goes to the head with 0, and to the tail without an index.
        index: Option<u64>,
        value: Data,
    },
    Set {
        member: Data,
    },
    Zset {
        member: Data,
        /// A number as text, because JSON has no `inf`. Not needed to remove the member.
        score: Option<String>,
    },
    Stream {
        /// A new entry without one gets the next.
        id: Option<String>,
        /// Not needed to remove the entry.
        #[serde(default)]
        fields: Vec<Field>,
    },
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Field {
    pub field: Data,
    pub value: Data,
}
