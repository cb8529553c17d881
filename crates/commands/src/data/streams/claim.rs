//! `XCLAIM` and `XAUTOCLAIM`, which hand pending entries to another consumer.

use bytes::Bytes;
use resp::Writer;

use super::group::{Delivery, Group};
use super::id::Id;
use super::manage::notify_of_consumer;
use super::pending::find_group;
use super::reply::{Elements, HANDOUT_BYTES, write_entry};
use super::stream::Stream;
use crate::database::{Database, Key};
use crate::failure::{Checked, Outcome, Refusal, SYNTAX, excerpt};
use crate::parse::{Args, Keyword, Options};

/// `XAUTOCLAIM` looks at this many pending entries for each that it may claim.
const TRIES_PER_CLAIM: i64 = 10;
const MAX_CLAIM_COUNT: i64 = i64::MAX / 16;

/// What a claim does to each entry.
#[derive(Default)]
struct Terms {
    least_idle_ms: i64,
    at_ms: Option<i64>,
    count: Option<i64>,
    /// Whether to claim entries that are not pending too.
    is_forced: bool,
    ids_only: bool,
}

struct Claim<'a> {
    args: Args<'a>,
    key: Key<'a>,
    stream: Stream,
    group: Group,
    consumer: Bytes,
    is_new_consumer: bool,
    claimed: Elements,
}

pub(crate) fn xclaim(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let mut claim = Claim::open(db, args, out)?;
    let mut terms = Terms { least_idle_ms: number(args[4], "min-idle-time", "XCLAIM")?, ..Terms::default() };
    let mut ids = Vec::new();
    for id in args[5..].iter().map_while(|text| Id::parse(text).ok()) {
        claim.stream.pages.spend(db, 1)?;
        ids.push(id);
    }
    let last_id = terms.parse_options(&args[5 + ids.len()..], db.now_ms() as i64)?;
    claim.group.last_id = claim.group.last_id.max(last_id);
    for id in ids {
        if claim.claimed.bytes().len() >= resp::size_limit(HANDOUT_BYTES) {
            break;
        }
        let old = claim.group.delivery(db, &claim.stream.pages, id)?;
        claim.take(db, id, old, &terms)?;
    }
    claim.finish(db, out)
}

pub(crate) fn xautoclaim(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let mut terms =
        Terms { least_idle_ms: number(args[4], "min-idle-time", "XAUTOCLAIM")?, ..Terms::default() };
    let (start, mut options, mut most) = (Id::parse_start(args[5])?, Options(&args[6..]), 100);
    while let Some(keyword) = options.keyword() {
        match keyword.bytes() {
            b"justid" => terms.ids_only = true,
            b"count" => {
                let count = resp::parse_integer(options.value()?)
                    .filter(|count| (1..=MAX_CLAIM_COUNT).contains(count));
                most = count.ok_or(Refusal::new("ERR COUNT must be > 0"))?;
            }
            _ => return Err(SYNTAX.into()),
        }
    }
    let (mut claim, mut deleted) = (Claim::open(db, args, out)?, Elements::new(out.protocol()));
    let (mut ids, mut tries) = (start..=Id::MAX, most * TRIES_PER_CLAIM);
    let cursor = loop {
        let pages = &claim.stream.pages;
        let Some(old) = claim.group.deliveries(db, pages, None, ids)?.next(db, pages)? else {
            break Id::ZERO;
        };
        let (id, reply_bytes) = (old.id, claim.claimed.bytes().len() + deleted.bytes().len());
        if tries == 0
            || claim.claimed.count + deleted.count == most as usize
            || reply_bytes >= resp::size_limit(HANDOUT_BYTES)
        {
            break id;
        }
        if !claim.take(db, id, Some(old), &terms)? {
            id.write(&mut deleted.push());
        }
        (ids, tries) = (id.after(), tries - 1);
    };
    out.array(3);
    cursor.write(out);
    claim.finish(db, out)?;
    Ok(deleted.write(out)?)
}

impl<'a> Claim<'a> {
    fn open(db: &mut Database, args: Args<'a>, out: &Writer) -> Outcome<Self> {
        let (key, stream, group) = find_group(db, args)?;
        let (consumer, claimed) = (Bytes::copy_from_slice(args[3]), Elements::new(out.protocol()));
        let is_new_consumer = group.consumer(db, &stream.pages, &consumer)?.is_none();
        Ok(Self { args, key, stream, group, consumer, is_new_consumer, claimed })
    }

    /// Claims an entry if the terms allow. Returns false if it was deleted, and then it stops being pending.
    fn take(&mut self, db: &mut Database, id: Id, old: Option<Delivery>, terms: &Terms) -> Outcome<bool> {
        let Some(entry) = self.stream.entry(db, id)? else {
            return self.group.release(db, &mut self.stream.pages, id).map(|_| false);
        };
        let old_count = match old {
            Some(old) if old.idle_ms(db) >= terms.least_idle_ms => old.count,
            None if terms.is_forced => 1,
            _ => return Ok(true),
        };
        let count = terms.count.unwrap_or(old_count.saturating_add((!terms.ids_only).into()));
        let (consumer, at_ms) = (self.consumer.clone(), terms.at_ms.unwrap_or(db.now_ms() as i64));
        self.group.assign(db, &mut self.stream.pages, &Delivery { id, consumer, at_ms, count })?;
        if terms.ids_only {
            id.write(&mut self.claimed.push());
        } else {
            write_entry(db, &self.stream.pages, entry, &mut self.claimed.push())?;
        }
        Ok(true)
    }

    fn finish(mut self, db: &mut Database, out: &mut Writer) -> Outcome {
        self.claimed.write(out)?;
        self.group.see_consumer(db, &mut self.stream.pages, &self.consumer, self.claimed.count > 0)?;
        self.stream.save_with_group(db, self.key, self.args[2], &self.group)?;
        if self.is_new_consumer {
            notify_of_consumer(db, self.args[1]);
        }
        Ok(())
    }
}

impl Terms {
    /// Returns the id of `LASTID`, or else zero.
    fn parse_options(&mut self, words: Args, now_ms: i64) -> Checked<Id> {
        let (mut options, mut last_id) = (Options(words), Id::ZERO);
        while let Ok(option) = options.value() {
            let has_value = !options.0.is_empty();
            let mut value = |name| number(options.value()?, name, "XCLAIM");
            match Keyword::new(option).bytes() {
                b"force" => self.is_forced = true,
                b"justid" => self.ids_only = true,
                b"idle" if has_value => self.at_ms = now_ms.checked_sub(value("IDLE option")?),
                b"time" if has_value => self.at_ms = Some(value("TIME option")?),
                b"retrycount" if has_value => self.count = Some(value("RETRYCOUNT option")?),
                b"lastid" if has_value => last_id = Id::parse(options.value()?)?,
                _ => return Err(format!("ERR Unrecognized XCLAIM option '{}'", excerpt(option)).into()),
            }
        }
        // A time that cannot be right counts as now, because the client's clock may differ from ours.
        self.at_ms = self.at_ms.filter(|at_ms| (0..now_ms).contains(at_ms));
        self.count = self.count.filter(|&count| count >= 0);
        Ok(last_id)
    }
}

fn number(text: &[u8], name: &str, command: &str) -> Checked<i64> {
    resp::parse_integer(text).ok_or_else(|| format!("ERR Invalid {name} argument for {command}").into())
}
