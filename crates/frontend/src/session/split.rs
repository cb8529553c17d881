//! Cutting a pipeline or a `MULTI` into one part for each group, and joining the parts' replies again.

use bytes::Bytes;
use commands::{Command, Scope};
use protocol::{Access, ClientContext, Part, Step, op};
use resp::{Protocol, Writer, take_array_start, take_reply};
use ring::{GroupId, Ring};
use smallvec::SmallVec;

use super::requests::arguments;

/// Larger requests are not copied into parts.
const MOST_BYTES: usize = 1 << 20;

/// Where the reply to each command comes from.
pub(super) struct Layout {
    /// Each part's group, and how many commands it has.
    parts: Vec<(GroupId, usize)>,
    sources: Vec<Source>,
    is_exec: bool,
}

enum Source {
    Part(usize),
    /// The part of each of its keys.
    PerKey(Vec<usize>),
    Ready(Bytes),
}

struct Splitter<'a> {
    ring: &'a Ring,
    access: Access,
    /// The first also gets the commands that name no key.
    parts: Vec<(GroupId, op::Exec)>,
    sources: Vec<Source>,
}

/// `first` is a group that they name. `None` if a command needs several groups at once, or may have to wait.
pub(super) fn split(
    request: &Part,
    first: GroupId,
    access: Access,
    ring: &Ring,
) -> Option<(op::Split, Layout)> {
    if request.requests().payload_bytes() > MOST_BYTES {
        return None;
    }
    let (Part::Commands(op::Commands { client, .. }) | Part::Exec(op::Exec { client, .. })) = *request;
    let mut splitter =
        Splitter { ring, access, parts: vec![(first, empty_part(client))], sources: Vec::new() };
    match request {
        Part::Commands(commands) => {
            commands.frames.iter().try_for_each(|frame| splitter.add(client.db, frame))?
        }
        Part::Exec(exec) => {
            for watched in &exec.watched {
                let part = splitter.part_for(&watched.1);
                splitter.parts[part].1.watched.push(watched.clone());
            }
            for step in &exec.steps {
                match step {
                    Step::Command(db, frame) => splitter.add(*db, frame)?,
                    Step::Reply(reply) => splitter.sources.push(Source::Ready(reply.clone())),
                }
            }
        }
    }
    let (Splitter { parts, sources, .. }, is_exec) = (splitter, matches!(request, Part::Exec(_)));
    let layout = Layout {
        parts: parts.iter().map(|(group, part)| (*group, part.steps.len())).collect(),
        sources,
        is_exec,
    };
    let frames = |part: op::Exec| {
        part.steps.into_iter().map(|(Step::Command(_, frame) | Step::Reply(frame))| frame).collect()
    };
    let finish = |part| {
        if is_exec { Part::Exec(part) } else { Part::Commands(op::Commands { client, frames: frames(part) }) }
    };
    Some((op::Split(parts.into_iter().map(|(group, part)| (group, finish(part))).collect()), layout))
}

fn empty_part(client: ClientContext) -> op::Exec {
    op::Exec { client, watched: Vec::new(), steps: Vec::new() }
}

impl Splitter<'_> {
    fn add(&mut self, db: u8, frame: &Bytes) -> Option<()> {
        let args = arguments(frame);
        let command = commands::resolve(&args).ok().filter(|command| self.can_split(command, &args))?;
        let parts: SmallVec<[usize; 4]> = command.keys(&args).map(|key| self.part_for(key)).collect();
        let first = parts.first().copied().or((command.scope() == Scope::Anywhere).then_some(0))?;
        if parts.iter().all(|&part| part == first) {
            self.parts[first].1.steps.push(Step::Command(db, frame.clone()));
            self.sources.push(Source::Part(first));
            return Some(());
        }
        let mut requests = vec![vec![args[0]]; self.parts.len()];
        command.per_key_arguments(&args)?.zip(&parts).for_each(|(words, &part)| requests[part].extend(words));
        for ((_, part), words) in self.parts.iter_mut().zip(requests).filter(|(_, words)| words.len() > 1) {
            part.steps.push(Step::Command(db, resp::encode_request(&words)));
        }
        self.sources.push(Source::PerKey(parts.into_vec()));
        Some(())
    }

    /// Parts that only read may run more than once, so they must neither publish nor store a script.
    fn can_split(&self, command: &Command, args: &[&[u8]]) -> bool {
        matches!(command.scope(), Scope::Keys | Scope::Anywhere)
            && !command.may_block()
            && !command.reaches_any_key(args)
            && (self.access == Access::Write || !(command.publishes() || command.may_be_undone()))
    }

    fn part_for(&mut self, key: &[u8]) -> usize {
        let owner = self.ring.owner(ring::point_of(key));
        self.parts.iter().position(|&(group, _)| group == owner).unwrap_or_else(|| {
            self.parts.push((owner, empty_part(self.parts[0].1.client)));
            self.parts.len() - 1
        })
    }
}

impl Layout {
    pub fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.parts.iter().map(|&(group, _)| group)
    }

    /// Cuts the response to an [`op::Split`] into the replies of each part.
    pub fn separate<'a>(&self, mut all: &'a [u8]) -> Option<Vec<&'a [u8]>> {
        let take = |&(_, commands): &(GroupId, usize)| {
            let start = all;
            (0..if self.is_exec { 1 } else { commands }).try_for_each(|_| take_reply(&mut all).map(drop))?;
            Some(&start[..start.len() - all.len()])
        };
        self.parts.iter().map(take).collect()
    }

    /// `None` if the replies don't fit the parts.
    pub fn join(&self, mut parts: Vec<&[u8]>) -> Option<Bytes> {
        let mut replies = Vec::with_capacity(parts.iter().map(|part| part.len()).sum());
        let mut out = Writer::new(&mut replies, Protocol::default());
        if self.is_exec {
            parts.iter_mut().try_for_each(|part| take_array_start(part).map(drop))?;
            out.array(self.sources.len());
        }
        for source in &self.sources {
            match source {
                Source::Part(part) => out.raw(take_reply(&mut parts[*part])?),
                Source::PerKey(keys) => join_per_key(keys, &mut parts, &mut out)?,
                Source::Ready(reply) => out.raw(reply),
            }
        }
        Some(replies.into())
    }
}

/// Arrays are merged in the order of the keys, and numbers are added.
fn join_per_key(keys: &[usize], parts: &mut [&[u8]], out: &mut Writer) -> Option<()> {
    let mut replies = vec![None; parts.len()];
    for &part in keys {
        if replies[part].is_none() {
            replies[part] = Some(take_reply(&mut parts[part])?);
        }
    }
    let error = replies.iter().flatten().find(|reply| reply[0] == b'-');
    let first = *error.or(replies[keys[0]].as_ref())?;
    match first[0] {
        b'*' => {
            replies.iter_mut().flatten().try_for_each(|reply| take_array_start(reply).map(drop))?;
            out.array(keys.len());
            for &part in keys {
                out.raw(take_reply(replies[part].as_mut()?)?);
            }
        }
        b':' => {
            let number = |reply: &&[u8]| resp::parse_integer(reply.strip_prefix(b":")?.trim_ascii_end());
            out.integer(
                replies.iter().flatten().try_fold(0, |sum: i64, reply| sum.checked_add(number(reply)?))?,
            );
        }
        _ => out.raw(first),
    }
    Some(())
}
