//! `CLIENT TRACKING` and its kin.

use resp::Writer;

use super::client::parse_switch;
use crate::failure::{Checked, Refusal, SYNTAX, ensure, excerpt};
use crate::parse::{self, Args, Options};
use crate::{Connection, Context, TopicKind};

/// Each is compared with the others, and with every key that changes.
const MAX_PREFIXES: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tracking {
    /// The public id of the connection that gets the invalidations.
    pub redirect: Option<u64>,
    pub skips_own_changes: bool,
    broadcasts: bool,
    opts_in: bool,
    opts_out: bool,
    /// `CLIENT CACHING` has reversed the default for the next command or transaction.
    pub has_exception: bool,
}

impl Tracking {
    pub fn is_by_reads(self) -> bool {
        !self.broadcasts
    }
    /// Whether the keys of the next command are to be remembered.
    pub fn remembers_reads(self) -> bool {
        !self.broadcasts && self.opts_in == self.has_exception
    }
}

pub(crate) fn tracking(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    let (mut wanted, mut prefixes) = (Tracking::default(), Vec::new());
    let mut options = Options(&args[3..]);
    while let Some(keyword) = options.keyword() {
        match keyword.bytes() {
            b"redirect" => {
                let twice = Refusal::new("ERR A client can only redirect to a single other client");
                let value = options.value()?;
                ensure(wanted.redirect.is_none(), twice)?;
                let id = parse::integer(value)?.cast_unsigned();
                let exists = id == context.connection.public_id() || context.server.knows_connection(id);
                ensure(exists, Refusal::new("ERR The client ID you want redirect to does not exist"))?;
                wanted.redirect = Some(id);
            }
            b"prefix" => prefixes.push(options.value()?),
            b"bcast" => wanted.broadcasts = true,
            b"optin" => wanted.opts_in = true,
            b"optout" => wanted.opts_out = true,
            b"noloop" => wanted.skips_own_changes = true,
            _ => return Err(SYNTAX),
        }
    }
    if parse_switch(args[2], b"on", b"off")? {
        start(context, wanted, prefixes)?;
    } else {
        [TopicKind::Prefix, TopicKind::Reads].into_iter().for_each(|kind| context.stop_listening_to(kind));
        context.connection.tracking = None;
    }
    out.ok();
    Ok(())
}

fn start(context: &mut Context, wanted: Tracking, mut prefixes: Vec<&[u8]>) -> Checked {
    let current = context.connection.tracking.unwrap_or(wanted);
    let conflicts = [
        (!wanted.broadcasts && !prefixes.is_empty(), "PREFIX option requires BCAST mode to be enabled"),
        (
            current.broadcasts != wanted.broadcasts,
            "You can't switch BCAST mode on/off before disabling tracking for this client, and then \
             re-enabling it with a different mode.",
        ),
        (
            wanted.broadcasts && (wanted.opts_in || wanted.opts_out),
            "OPTIN and OPTOUT are not compatible with BCAST",
        ),
        (wanted.opts_in && wanted.opts_out, "You can't specify both OPTIN mode and OPTOUT mode"),
        (
            (wanted.opts_in && current.opts_out) || (wanted.opts_out && current.opts_in),
            "You can't switch OPTIN/OPTOUT mode before disabling tracking for this client, and then \
             re-enabling it with a different mode.",
        ),
    ];
    if let Some((_, text)) = conflicts.into_iter().find(|(applies, _)| *applies) {
        return Err(format!("ERR {text}").into());
    }
    check_prefixes(context, &prefixes)?;
    if prefixes.is_empty() {
        prefixes.push(b"");
    }
    // A broadcast names keys that the user never asked for.
    let sees_all_keys = !wanted.broadcasts || context.connection.user.has_all_keys();
    ensure(sees_all_keys, Refusal::new("NOPERM BCAST needs permission for all keys"))?;
    let kind = if wanted.broadcasts { TopicKind::Prefix } else { TopicKind::Reads };
    prefixes.into_iter().for_each(|prefix| context.listen(kind, prefix, true));
    context.connection.tracking = Some(wanted);
    Ok(())
}

fn check_prefixes(context: &Context, prefixes: &[&[u8]]) -> Checked {
    let existing = context.connection.topics(TopicKind::Prefix);
    if existing.len() + prefixes.len() > MAX_PREFIXES {
        return Err(format!("ERR a connection may track at most {MAX_PREFIXES} prefixes").into());
    }
    context.check_room_for_topics(prefixes)?;
    for (at, prefix) in prefixes.iter().enumerate() {
        let existing = existing.iter().map(|other| (&other[..], "an existing"));
        let mut others = existing.chain(prefixes[at + 1..].iter().map(|&other| (other, "another provided")));
        if let Some((other, which)) =
            others.find(|(other, _)| other.starts_with(prefix) || prefix.starts_with(other))
        {
            let (prefix, other) = (excerpt(prefix), excerpt(other));
            return Err(format!(
                "ERR Prefix '{prefix}' overlaps with {which} prefix '{other}'. Prefixes for a single client must \
                 not overlap."
            )
            .into());
        }
    }
    Ok(())
}

pub(crate) fn caching(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    let tracking = context.connection.tracking.as_mut().ok_or(Refusal::new(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode \
         enabled",
    ))?;
    let (is_valid, word, mode) = match parse_switch(args[2], b"yes", b"no")? {
        true => (tracking.opts_in, "YES", "OPTIN"),
        false => (tracking.opts_out, "NO", "OPTOUT"),
    };
    if !is_valid {
        return Err(format!(
            "ERR CLIENT CACHING {word} is only valid when tracking is enabled in {mode} mode."
        )
        .into());
    }
    tracking.has_exception = true;
    out.ok();
    Ok(())
}

pub(super) fn redirection(connection: &Connection) -> i64 {
    connection.tracking.map_or(-1, |tracking| tracking.redirect.unwrap_or(0).cast_signed())
}

pub(crate) fn getredir(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    out.integer(redirection(context.connection));
    Ok(())
}

pub(crate) fn info(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    let connection = &*context.connection;
    let tracking = connection.tracking.unwrap_or_default();
    let flags = [
        (connection.tracking.is_none(), "off"),
        (connection.tracking.is_some(), "on"),
        (tracking.broadcasts, "bcast"),
        (tracking.opts_in, "optin"),
        (tracking.opts_in && tracking.has_exception, "caching-yes"),
        (tracking.opts_out, "optout"),
        (tracking.opts_out && tracking.has_exception, "caching-no"),
        (tracking.skips_own_changes, "noloop"),
    ];
    let flags = flags.into_iter().filter_map(|(is_set, name)| is_set.then_some(name));
    out.map(3);
    out.bulk("flags");
    out.set(flags.clone().count());
    flags.for_each(|name| out.bulk(name));
    out.bulk("redirect");
    out.integer(redirection(connection));
    out.bulk("prefixes");
    out.array(connection.topics(TopicKind::Prefix).len());
    connection.topics(TopicKind::Prefix).iter().for_each(|prefix| out.bulk(prefix));
    Ok(())
}
