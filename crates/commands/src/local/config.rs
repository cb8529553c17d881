//! `CONFIG GET`.

use std::collections::BTreeMap;

use resp::Writer;

use crate::failure::Checked;
use crate::glob::Glob;
use crate::parse::Args;
use crate::{Context, DATABASES, MAX_STRING_BYTES};

/// Settings of Redis that clients ask about, with the value that describes Ringleader.
const FIXED: [(&str, &str); 7] = [
    ("appendfsync", "always"),
    ("appendonly", "yes"),
    ("cluster-enabled", "no"),
    ("maxmemory", "0"),
    ("maxmemory-policy", "noeviction"),
    ("save", ""),
    ("timeout", "0"),
];

pub(crate) fn get(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    let mut settings: BTreeMap<_, _> =
        FIXED.into_iter().map(|(name, value)| (name, value.to_owned())).collect();
    settings.insert("databases", DATABASES.to_string());
    settings.insert("proto-max-bulk-len", resp::size_limit(MAX_STRING_BYTES).to_string());
    settings.insert("slowlog-max-len", super::slowlog::MAX_ENTRIES.to_string());
    settings.extend(context.server.settings());
    let mut chosen = BTreeMap::new();
    for pattern in super::few(&args[2..])? {
        let pattern = pattern.to_ascii_lowercase();
        let mut glob = Glob::new(&pattern);
        for (name, value) in &settings {
            if glob.matches(name.as_bytes())? {
                chosen.insert(name, value);
            }
        }
    }
    out.map(chosen.len());
    for (name, value) in chosen {
        out.bulk(name);
        out.bulk(value);
    }
    Ok(())
}
