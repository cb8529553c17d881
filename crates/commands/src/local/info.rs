//! `INFO`.

use resp::Writer;

use super::REDIS_VERSION;

use crate::failure::Checked;
use crate::parse::{Args, Keyword};
use crate::{Context, Counts, DATABASES};

/// What clients look for, and is true of every node. It says "standalone" so that plain clients stay out of
/// cluster mode; cluster clients go by `CLUSTER SLOTS`.
const FIXED: [(&str, &str, &str); 13] = [
    ("Server", "redis_version", REDIS_VERSION),
    ("Server", "server_name", "ringleader"),
    ("Server", "ringleader_version", env!("CARGO_PKG_VERSION")),
    ("Server", "redis_mode", "standalone"),
    ("Memory", "maxmemory", "0"),
    ("Memory", "maxmemory_policy", "noeviction"),
    ("Persistence", "loading", "0"),
    ("Persistence", "rdb_bgsave_in_progress", "0"),
    ("Persistence", "aof_enabled", "1"),
    ("Persistence", "aof_rewrite_in_progress", "0"),
    ("Stats", "evicted_keys", "0"),
    ("Replication", "role", "master"),
    ("Cluster", "cluster_enabled", "0"),
];

struct Section {
    title: &'static str,
    fields: Vec<(&'static str, String)>,
}

pub(crate) fn wants_keyspace(args: Args) -> bool {
    wants(args, "keyspace")
}

fn wants(args: Args, title: &str) -> bool {
    let asks_for_it = |word: &&[u8]| {
        word.eq_ignore_ascii_case(title.as_bytes())
            || matches!(Keyword::new(word).bytes(), b"all" | b"default" | b"everything")
    };
    args.len() <= 1 || args[1..].iter().any(asks_for_it)
}

pub(crate) fn info(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    super::few(args)?;
    let wanted = sections(context).into_iter().filter(|section| wants(args, section.title));
    let mut texts: Vec<String> = wanted.map(|section| render(&section)).collect();
    texts.extend(context.server.database_counts().filter(|_| wants_keyspace(args)).map(render_keyspace));
    out.verbatim(&texts.join("\r\n"));
    Ok(())
}

fn sections(context: &Context) -> Vec<Section> {
    let fixed = FIXED.into_iter().map(|(title, field, value)| (title, field, value.to_owned()));
    let computed = [
        ("Server", "arch_bits", usize::BITS.to_string()),
        ("Server", "server_time_usec", context.server.now_us().to_string()),
    ];
    let mut sections: Vec<Section> = Vec::new();
    for (title, field, value) in fixed.chain(computed).chain(context.server.info()) {
        match sections.iter_mut().find(|section| section.title.eq_ignore_ascii_case(title)) {
            Some(section) => {
                section.fields.retain(|(earlier, _)| *earlier != field);
                section.fields.push((field, value));
            }
            None => sections.push(Section { title, fields: vec![(field, value)] }),
        }
    }
    sections
}

fn render(section: &Section) -> String {
    let (initial, rest) = section.title.split_at_checked(1).unwrap_or(("", section.title));
    let mut text = format!("# {}{rest}\r\n", initial.to_ascii_uppercase());
    for (field, value) in &section.fields {
        text += &format!("{field}:{}\r\n", value.replace(['\r', '\n'], " "));
    }
    text
}

fn render_keyspace(counts: [Counts; DATABASES]) -> String {
    let mut text = "# Keyspace\r\n".to_owned();
    for (db, Counts { keys, expiring }) in
        counts.into_iter().enumerate().filter(|(_, counts)| counts.keys > 0)
    {
        text += &format!("db{db}:keys={keys},expires={expiring}\r\n");
    }
    text
}
