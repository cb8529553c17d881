//! One seed's run against both servers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::connection::{Connection, Reply, show_list, show_word};
use super::generator::{Generator, Request};
use super::grammar::Grammar;
use super::quirks::{Quirks, event_name};
use super::rules::Rule;

const PHASE_COMMANDS: usize = 1_500;
/// Lone commands run at their group's leader, and a pipeline across groups runs as a transaction.
const PIPELINE_STEPS: [usize; 6] = [1, 1, 1, 4, 20, 80];
const HISTORY_REQUESTS: usize = 5_000;
const SHOWN_REQUESTS: usize = 8;
/// How long after its command's reply a notification counts as missing.
const NOTIFICATION_PATIENCE: Duration = Duration::from_secs(5);
const STRING_PAYLOAD: u8 = 0;

#[derive(Default)]
pub struct Tally {
    commands: usize,
    errors: usize,
    notifications: usize,
    pub mismatches: usize,
    /// Mismatches that are alike are printed once.
    printed: BTreeSet<String>,
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { commands, errors, notifications, mismatches, .. } = self;
        write!(
            formatter,
            "compared {commands} replies ({errors} of them errors) and {notifications} notifications: \
             {mismatches} mismatches"
        )
    }
}

struct Mismatch {
    /// A request, or the key of some notifications.
    subject: Vec<Vec<u8>>,
    place: String,
    /// Ringleader's, then Valkey's, as in all pairs here.
    found: [String; 2],
}

pub struct Session<'a> {
    seed: u64,
    generator: Generator<'a>,
    quirks: &'a Quirks,
    addrs: [SocketAddr; 2],
    clients: [Connection; 2],
    listeners: [Connection; 2],
    history: VecDeque<Request>,
    /// The requests of an open `MULTI`.
    queued: Vec<Request>,
    tally: &'a mut Tally,
}

impl<'a> Session<'a> {
    pub fn open(
        grammar: &'a Grammar,
        quirks: &'a Quirks,
        seed: u64,
        addrs: [SocketAddr; 2],
        tally: &'a mut Tally,
    ) -> Result<Self> {
        let generator = Generator::new(grammar, seed);
        let (clients, listeners) = start_empty(addrs, seed)?;
        let (history, queued) = Default::default();
        Ok(Self { seed, generator, quirks, addrs, clients, listeners, history, queued, tally })
    }

    pub fn run(mut self, commands: usize) -> Result<()> {
        let end = self.tally.commands + commands;
        while self.tally.commands < end {
            self.generator.start_phase();
            let phase_end = end.min(self.tally.commands + PHASE_COMMANDS);
            while self.tally.commands < phase_end {
                let steps = PIPELINE_STEPS[self.generator.rng.usize(..PIPELINE_STEPS.len())];
                let mut requests: Vec<_> = (0..steps).flat_map(|_| self.generator.step()).collect();
                requests.retain(|request| !self.quirks.avoids(request));
                self.exchange(requests)?;
            }
            self.audit()?;
        }
        Ok(())
    }

    /// Reads all that every key holds.
    fn audit(&mut self) -> Result<()> {
        let mut keys = self.clients[1].call("KEYS *")?;
        keys.items_mut().sort();
        let mut requests = Vec::new();
        for key in keys.items() {
            self.generator.this = key.text().to_vec();
            requests.extend(self.generator.expand("audit"));
        }
        requests.extend(self.generator.expand("phase-end"));
        self.exchange(requests)
    }

    /// After a mismatch the data may differ, so both servers start again without any.
    fn exchange(&mut self, requests: Vec<Request>) -> Result<()> {
        let Some(mismatch) = self.first_mismatch(requests)? else { return Ok(()) };
        self.report(&mismatch);
        (self.clients, self.listeners) = start_empty(self.addrs, self.seed)?;
        self.history.clear();
        self.queued.clear();
        Ok(())
    }

    fn first_mismatch(&mut self, requests: Vec<Request>) -> Result<Option<Mismatch>> {
        let encode = |request: &Request| {
            resp::encode_request(&request.words.iter().map(Vec::as_slice).collect::<Vec<_>>())
        };
        let encoded: Vec<_> = requests.iter().map(encode).collect();
        self.clients[0].send(&encoded.concat())?;
        let mut mismatch = None;
        for (request, encoded) in requests.into_iter().zip(encoded) {
            // Valkey 9.1 can leave the rest of a long pipeline unread after a command that blocked.
            self.clients[1].send(&encoded)?;
            let [ours, theirs] = self.clients.each_mut().map(Connection::receive);
            let failed = |server| format!("{server} did not answer a pipeline at: {request}");
            let replies =
                [ours.with_context(|| failed("Ringleader"))?, theirs.with_context(|| failed("Valkey"))?];
            if mismatch.is_none() {
                mismatch = self.compare(&request, replies);
                self.history.push_back(request);
            }
        }
        self.history.drain(..self.history.len().saturating_sub(HISTORY_REQUESTS));
        if mismatch.is_some() { Ok(mismatch) } else { self.compare_notifications() }
    }

    fn compare(&mut self, request: &Request, mut replies: [Reply; 2]) -> Option<Mismatch> {
        if replies.iter().all(|reply| reply.kind == b'+' && reply.text() == b"QUEUED") {
            self.queued.push(request.clone());
            return None;
        }
        self.tally.commands += 1;
        self.tally.errors += usize::from(replies[1].is_error());
        let is = |name: &str| request.words[0].eq_ignore_ascii_case(name.as_bytes());
        let queued = if is("exec") || is("discard") { std::mem::take(&mut self.queued) } else { Vec::new() };
        if !queued.is_empty()
            && replies.iter().all(|all| all.kind == b'*' && all.items().len() == queued.len())
        {
            let [ours, theirs] = replies.map(|all| all.items.unwrap_or_default());
            let mut inner = queued.iter().zip(ours.into_iter().zip(theirs));
            return inner.find_map(|(request, replies)| self.compare(request, replies.into()));
        }
        let dumped = &replies[self.tally.commands % 2];
        if request.rule == Rule::Payload && dumped.text().first() == Some(&STRING_PAYLOAD) {
            self.generator.payload = dumped.text().to_vec();
        }
        request.rule.normalise(&mut replies);
        self.quirks.excuse(request, &mut replies);
        (replies[0] != replies[1]).then(|| describe(request, &replies))
    }

    /// Only the notifications of one key have an order, because groups commit on their own.
    fn compare_notifications(&mut self) -> Result<Option<Mismatch>> {
        let [ours, theirs] = &mut self.listeners;
        let mut by_channel: BTreeMap<Vec<u8>, [Vec<String>; 2]> = BTreeMap::new();
        let mut note = |server: usize, message: &Reply| {
            let [_, _, channel, event] = message.items() else { return false };
            by_channel.entry(channel.text().to_vec()).or_default()[server]
                .push(show_word(event_name(event.text())));
            true
        };
        let (mut message, mut count) = (theirs.call("PING")?, 0);
        while note(1, &message) {
            (message, count) = (theirs.receive()?, count + 1);
        }
        (0..count).map_while(|_| ours.receive().ok()).for_each(|message| _ = note(0, &message));
        // Any beyond those show here or, if they are late, after the next pipeline.
        message = ours.call("PING")?;
        while note(0, &message) {
            message = ours.receive()?;
        }
        self.tally.notifications += count;
        let differing = by_channel.into_iter().find(|(_, [ours, theirs])| ours != theirs);
        Ok(differing.map(|(channel, events)| {
            let key = channel.splitn(2, |&byte| byte == b':').last().unwrap_or_default();
            let same = events[0].iter().zip(&events[1]).take_while(|(ours, theirs)| ours == theirs).count();
            Mismatch {
                subject: vec![b"notifications".into(), key.into()],
                place: format!("{}, after {same} that agree", show_word(&channel)),
                found: events.map(|events| show_list(&events[same..], String::clone)),
            }
        }))
    }

    fn report(&mut self, Mismatch { subject, place, found: [ours, theirs] }: &Mismatch) {
        self.tally.mismatches += 1;
        let likeness = format!("{} {ours:.2} {theirs:.2}", show_word(&subject[0]).to_lowercase());
        if !self.tally.printed.insert(likeness) {
            return;
        }
        println!("seed {}: {}", self.seed, show_list(subject, |word| show_word(word)));
        println!("  at {place}\n  Ringleader: {ours:.400}\n  Valkey:     {theirs:.400}");
        let keys: Vec<_> = subject.iter().filter(|word| word.starts_with(b"k:")).collect();
        let related =
            self.history.iter().filter(|request| keys.iter().any(|key| request.words.contains(key)));
        let latest: Vec<_> = related.rev().take(SHOWN_REQUESTS).collect();
        latest.iter().rev().for_each(|request| println!("    {:.200}", request.to_string()));
    }
}

/// Empties both servers, and gives a client and a listener for each.
fn start_empty(addrs: [SocketAddr; 2], seed: u64) -> Result<([Connection; 2], [Connection; 2])> {
    let open = |addr| -> Result<_> {
        let mut client = Connection::open(addr, testbed::PATIENCE)?;
        let mut listener = Connection::open(addr, NOTIFICATION_PATIENCE)?;
        let hello = format!("HELLO {}", 2 + seed % 2);
        for command in [&hello, "FLUSHALL", "CONFIG SET notify-keyspace-events KA"] {
            let reply = client.call(command)?;
            ensure!(!reply.is_error(), "{command} got {reply} from {addr}");
        }
        listener.call("PSUBSCRIBE __keyspace@*")?;
        Ok((client, listener))
    };
    let (ours, theirs) = (open(addrs[0])?, open(addrs[1])?);
    Ok(([ours.0, theirs.0], [ours.1, theirs.1]))
}

/// Narrows long replies down to where they first differ.
fn describe(request: &Request, [ours, theirs]: &[Reply; 2]) -> Mismatch {
    let (mut place, mut ours, mut theirs) = ("the reply".to_owned(), ours, theirs);
    while ours.to_string().len() > 200 && ours.items().len() == theirs.items().len() {
        let mut pairs = ours.items().iter().zip(theirs.items()).enumerate();
        let Some((index, pair)) = pairs.find(|(_, (ours, theirs))| ours != theirs) else { break };
        place += &format!("[{index}]");
        (ours, theirs) = pair;
    }
    Mismatch { subject: request.words.clone(), place, found: [ours.to_string(), theirs.to_string()] }
}
