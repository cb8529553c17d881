//! `SLOWLOG`: the latest slow requests of this node's clients.

use std::collections::VecDeque;

use parking_lot::Mutex;
use resp::Writer;

use super::acl::optional_argument;
use crate::failure::{Checked, Refusal};
use crate::flags::Flags;
use crate::parse::Args;
use crate::{Connection, Context};

pub(super) const MAX_ENTRIES: usize = 128;
const MAX_WORDS: usize = 32;
const MAX_WORD_BYTES: usize = 128;

/// All workers of a node share one.
#[derive(Default)]
pub struct Slowlog(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    /// The newest first.
    entries: VecDeque<Entry>,
    next_id: i64,
}

struct Entry {
    id: i64,
    unix_seconds: u64,
    duration_us: u64,
    words: Vec<Vec<u8>>,
    addr: String,
    name: String,
}

impl Slowlog {
    pub fn record(&self, args: &[&[u8]], connection: &Connection, now_us: u64, duration_us: u64) {
        // What is no command may be a mistyped `AUTH`.
        let Ok(command) = crate::resolve(args) else { return };
        let public_words =
            if command.has(Flags::SECRET) { command.name.split('|').count() } else { args.len() };
        let kept = if args.len() > MAX_WORDS { MAX_WORDS - 1 } else { args.len() };
        let show = |at: usize| if at < public_words { shorten(args[at]) } else { b"(redacted)".into() };
        let mut words: Vec<_> = (0..kept).map(show).collect();
        words.extend(
            (kept < args.len()).then(|| format!("... ({} more arguments)", args.len() - kept).into()),
        );
        let Entries { entries, next_id } = &mut *self.0.lock();
        entries.truncate(MAX_ENTRIES - 1);
        entries.push_front(Entry {
            id: *next_id,
            unix_seconds: now_us / 1_000_000,
            duration_us,
            words,
            addr: connection.addr.clone(),
            name: connection.name.clone(),
        });
        *next_id += 1;
    }
}

fn shorten(word: &[u8]) -> Vec<u8> {
    match word.split_at_checked(MAX_WORD_BYTES) {
        None | Some((_, [])) => word.into(),
        Some((start, rest)) => [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat(),
    }
}

pub(crate) fn get(context: &mut Context, args: Args, out: &mut Writer) -> Checked {
    let wanted = match optional_argument(args)?.map_or(Some(10), resp::parse_integer) {
        Some(-1) => MAX_ENTRIES,
        Some(count @ 0..) => usize::try_from(count).unwrap_or(MAX_ENTRIES),
        _ => return Err(Refusal::new("ERR count should be greater than or equal to -1")),
    };
    let slowlog = context.server.slowlog().0.lock();
    let entries = slowlog.entries.iter().take(wanted);
    out.array(entries.len());
    for entry in entries {
        out.array(6);
        [entry.id, entry.unix_seconds as i64, entry.duration_us as i64]
            .into_iter()
            .for_each(|n| out.integer(n));
        out.array(entry.words.len());
        entry.words.iter().for_each(|word| out.bulk(word));
        out.bulk(&entry.addr);
        out.bulk(&entry.name);
    }
    Ok(())
}

pub(crate) fn len(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    out.integer(context.server.slowlog().0.lock().entries.len() as i64);
    Ok(())
}

pub(crate) fn reset(context: &mut Context, _: Args, out: &mut Writer) -> Checked {
    context.server.slowlog().0.lock().entries.clear();
    out.ok();
    Ok(())
}
