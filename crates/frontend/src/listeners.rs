//! Which of this worker's clients get a message or an invalidation.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use bytes::Bytes;
use commands::{Message, TopicKind, pattern_covers};
use protocol::ClientId;

const MAX_READ_BYTES: usize = 64 << 20;
/// What remembering a read costs besides the key.
const READ_BYTES: usize = 64;

type Clients = BTreeMap<Bytes, BTreeSet<ClientId>>;

#[derive(Default)]
pub(super) struct Listeners {
    topics: [Clients; TopicKind::COUNT],
    /// Who may have each key in a cache.
    readers: Clients,
    read_bytes: usize,
    last_evicted: Bytes,
}

impl Listeners {
    /// Returns whether that is a change.
    pub fn set(&mut self, client: ClientId, kind: TopicKind, name: &Bytes, listens: bool) -> bool {
        let topics = &mut self.topics[kind as usize];
        let clients = topics.entry(name.clone()).or_default();
        let is_change = if listens { clients.insert(client) } else { clients.remove(&client) };
        let count = clients.len();
        if count == 0 {
            topics.remove(name);
        }
        if count == 0 && kind == TopicKind::Reads {
            self.forget_reads();
        }
        is_change
    }

    /// Each group of receivers, with the pattern that matched the message.
    pub fn receivers(
        &self,
        message: &Message,
    ) -> impl Iterator<Item = (Option<&Bytes>, &BTreeSet<ClientId>)> {
        let patterns = self.of(TopicKind::Pattern).iter().take_while(|_| message.kind == TopicKind::Channel);
        let matching = patterns.filter(|(pattern, _)| pattern_covers(pattern, &message.channel));
        let direct = self.of(message.kind).get(&message.channel).map(|clients| (None, clients));
        direct.into_iter().chain(matching.map(|(pattern, clients)| (Some(pattern), clients)))
    }

    pub fn remember_read(&mut self, client: ClientId, key: &[u8]) {
        if self.readers.entry(Bytes::copy_from_slice(key)).or_default().insert(client) {
            self.read_bytes += key.len() + READ_BYTES;
        }
    }

    /// A key that must be invalidated to make room. All keys take turns.
    pub fn excess_key(&mut self, workers: usize) -> Option<Bytes> {
        (self.read_bytes > resp::size_limit(MAX_READ_BYTES) / workers).then_some(())?;
        let later = self.readers.range::<Bytes, _>((Excluded(&self.last_evicted), Unbounded));
        self.last_evicted = later.chain(&self.readers).next()?.0.clone();
        Some(self.last_evicted.clone())
    }

    /// They are not told again until they read it again.
    pub fn take_readers(&mut self, key: &[u8]) -> BTreeSet<ClientId> {
        let readers = self.readers.remove(key).unwrap_or_default();
        self.read_bytes -= readers.len() * (key.len() + READ_BYTES);
        readers
    }

    pub fn prefix_trackers(&self, key: &[u8]) -> impl Iterator<Item = ClientId> {
        let matching = self.of(TopicKind::Prefix).iter().filter(|(prefix, _)| key.starts_with(prefix));
        matching.flat_map(|(_, clients)| clients).copied()
    }

    pub fn trackers(&self) -> BTreeSet<ClientId> {
        self.of(TopicKind::Reads)
            .values()
            .chain(self.of(TopicKind::Prefix).values())
            .flatten()
            .copied()
            .collect()
    }

    pub fn forget_reads(&mut self) {
        (self.readers, self.read_bytes) = Default::default();
    }

    fn of(&self, kind: TopicKind) -> &Clients {
        &self.topics[kind as usize]
    }
}
