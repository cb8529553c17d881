//! What subscribers and tracking clients hear of.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::failure::excerpt;
use crate::glob::Glob;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    Message(Message),
    /// A keyspace notification.
    Key {
        name: Cow<'static, str>,
        db: u8,
        key: Bytes,
    },
    /// Caches must drop the key. `by` is the public id of the connection that changed it.
    Changed {
        key: Bytes,
        by: Option<u64>,
    },
    /// Caches must drop everything.
    AllChanged,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// [`TopicKind::Channel`] or [`TopicKind::Shard`].
    pub kind: TopicKind,
    pub channel: Bytes,
    pub payload: Bytes,
}

impl Event {
    /// The key that it is about.
    pub fn key(&self) -> Option<&Bytes> {
        if let Self::Key { key, .. } | Self::Changed { key, .. } = self { Some(key) } else { None }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Message(message) => message.bytes(),
            _ => size_of::<Self>() + self.key().map_or(0, Bytes::len),
        }
    }
}

impl Message {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.channel.len() + self.payload.len()
    }
}

/// Something that a connection can listen to. Each has a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TopicKind {
    Channel,
    Pattern,
    Shard,
    /// Changes to the keys that start with the name.
    Prefix,
    /// Changes to the keys that the connection has read. The name is empty.
    Reads,
}

impl TopicKind {
    pub const COUNT: usize = 5;
    pub const ALL: [Self; Self::COUNT] =
        [Self::Channel, Self::Pattern, Self::Shard, Self::Prefix, Self::Reads];
}

/// A pattern that takes too long to match hears nothing.
pub fn pattern_covers(pattern: &[u8], channel: &[u8]) -> bool {
    Glob::new(pattern).matches(channel).unwrap_or(false)
}

/// Which events anybody wants. The others need not be made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interest {
    pub notified: Classes,
    pub is_tracking: bool,
}

/// The value of `notify-keyspace-events`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Classes(u16);

impl Classes {
    pub const SETTING: &str = "notify-keyspace-events";

    pub fn bits(self) -> u16 {
        self.0
    }

    pub fn from_bits(bits: u16) -> Self {
        Self(bits)
    }

    /// One for each bit. `A` stands for the first ten.
    const LETTERS: &[u8] = b"g$lshzxetdnKE";
    const ALL: Self = Self((1 << 10) - 1);

    pub const GENERIC: Self = Self(1);
    pub const STRING: Self = Self(1 << 1);
    pub const LIST: Self = Self(1 << 2);
    pub const SET: Self = Self(1 << 3);
    pub const HASH: Self = Self(1 << 4);
    pub const SORTED_SET: Self = Self(1 << 5);
    pub const EXPIRED: Self = Self(1 << 6);
    pub const STREAM: Self = Self(1 << 8);
    pub const NEW: Self = Self(1 << 10);
    const KEYSPACE: Self = Self(1 << 11);
    const KEYEVENT: Self = Self(1 << 12);

    pub fn contains(self, classes: Self) -> bool {
        self.0 & classes.0 == classes.0
    }

    /// Reads a `CONFIG SET`. `Err` is the text of the reply.
    pub fn from_request(args: &[&[u8]]) -> Result<Self, String> {
        let (pairs, []) = args[2..].as_chunks() else { return Err("ERR syntax error".into()) };
        let is_other = |[name, _]: &&[&[u8]; 2]| !name.eq_ignore_ascii_case(Self::SETTING.as_bytes());
        if let Some([name, _]) = pairs.iter().find(is_other) {
            return Err(format!(
                "ERR Unknown option or number of arguments for CONFIG SET - '{}'",
                excerpt(name)
            ));
        }
        let failed =
            |why| format!("ERR CONFIG SET failed (possibly related to argument '{}') - {why}", Self::SETTING);
        let [[_, letters]] = pairs else { return Err(failed("duplicate parameter")) };
        let bits_of = |letter: &u8| match letter {
            b'A' => Some(Self::ALL.0),
            _ => Self::LETTERS.iter().position(|known| known == letter).map(|bit| 1 << bit),
        };
        let bits = letters.iter().try_fold(0, |bits, letter| Some(bits | bits_of(letter)?));
        bits.map(Self).ok_or_else(|| failed("Invalid event class character. Use 'Ag$lshzxeKEtdn'."))
    }

    /// The messages that tell of an [`Event::Key`].
    pub fn messages(self, name: &str, db: u8, key: &Bytes) -> impl Iterator<Item = Message> {
        let message = move |space: &str, subject: &[u8], payload| Message {
            kind: TopicKind::Channel,
            channel: [format!("__{space}@{db}__:").as_bytes(), subject].concat().into(),
            payload,
        };
        let by_key = self.contains(Self::KEYSPACE).then(|| message("keyspace", key, name.to_owned().into()));
        let by_event =
            self.contains(Self::KEYEVENT).then(|| message("keyevent", name.as_bytes(), key.clone()));
        by_key.into_iter().chain(by_event)
    }
}

impl fmt::Display for Classes {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (all, rest) = if self.contains(Self::ALL) { ("A", self.0 & !Self::ALL.0) } else { ("", self.0) };
        let letters = (0..).zip(Self::LETTERS).filter(|(bit, _)| rest >> bit & 1 == 1);
        write!(formatter, "{all}{}", letters.map(|(_, &letter)| char::from(letter)).collect::<String>())
    }
}
