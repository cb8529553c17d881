//! Copies hashes, lists, sets and sorted sets, a page at a time.

use anyhow::Result;
use redis::{Cmd, Value};

use super::source::{Name, PageSize, Source, parse};
use super::writer::{Fate, KeyWriter};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Hash,
    List,
    Set,
    SortedSet,
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "hash" => Some(Self::Hash),
            "list" => Some(Self::List),
            "set" => Some(Self::Set),
            "zset" => Some(Self::SortedSet),
            _ => None,
        }
    }
}

/// How far the copy of one key is.
pub struct Collection {
    pub name: Name,
    kind: Kind,
    /// A scan's cursor, or a list's index.
    cursor: u64,
    page_size: PageSize,
}

impl Collection {
    pub fn new(name: Name, kind: Kind) -> Self {
        Self { name, kind, cursor: 0, page_size: PageSize::default() }
    }

    /// Asks for the next page.
    pub fn request(&self) -> Cmd {
        let command = match self.kind {
            Kind::Hash => "HSCAN",
            Kind::List => "LRANGE",
            Kind::Set => "SSCAN",
            Kind::SortedSet => "ZSCAN",
        };
        let (count, mut request) = (self.page_size.count(), redis::cmd(command));
        request.arg(&self.name).arg(self.cursor);
        match self.kind {
            Kind::List => request.arg(self.cursor + count as u64 - 1),
            _ => request.arg("COUNT").arg(count),
        };
        request
    }

    /// Writes the reply to [`Self::request`]. Returns `None` if more pages follow.
    pub fn copy_page(&mut self, reply: Option<Value>, writer: &mut KeyWriter) -> Result<Option<Fate>> {
        let Some(reply) = reply else { return Ok(Some(Fate::Gone)) };
        let mut words: Vec<Vec<u8>>;
        if self.kind == Kind::List {
            words = parse(reply)?;
            let is_last = words.len() < self.page_size.count();
            self.cursor = if is_last { 0 } else { self.cursor + words.len() as u64 };
        } else {
            (self.cursor, words) = parse(reply)?;
        }
        self.page_size.adapt(words.iter().map(Vec::len).sum());
        let (command, words_per_element) = match self.kind {
            Kind::Hash => ("HSET", 2),
            Kind::List => ("RPUSH", 1),
            Kind::Set => ("SADD", 1),
            Kind::SortedSet => {
                words.as_chunks_mut().0.iter_mut().for_each(|[member, score]| std::mem::swap(member, score));
                ("ZADD", 2)
            }
        };
        if !writer.add_elements(command, &words, words_per_element)? {
            return Ok(Some(Fate::long_element()));
        }
        Ok((self.cursor == 0).then_some(Fate::Copied))
    }

    pub fn copy_rest(&mut self, source: &mut Source, writer: &mut KeyWriter) -> Result<Fate> {
        loop {
            if let Some(fate) = self.copy_page(source.ask(&self.request())?, writer)? {
                return Ok(fate);
            }
        }
    }
}
