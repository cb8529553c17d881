//! Copies hashes, lists, sets and sorted sets, a page at a time.

use anyhow::Result;
use commands::CollectionType;
use redis::{Cmd, Value};

use super::source::{Name, PageSize, Source, parse};
use super::writer::{KeyWriter, Outcome};

/// How far the copy of one key is.
pub struct Collection {
    pub name: Name,
    kind: CollectionType,
    /// A scan's cursor, or a list's index.
    cursor: u64,
    page_size: PageSize,
}

impl Collection {
    pub fn new(name: Name, kind: CollectionType) -> Self {
        Self { name, kind, cursor: 0, page_size: PageSize::default() }
    }

    /// Asks for the next page.
    pub fn request(&self) -> Cmd {
        let (count, mut request) =
            (self.page_size.count(), redis::cmd(self.kind.scan_command().unwrap_or("LRANGE")));
        request.arg(&self.name).arg(self.cursor);
        match self.kind {
            CollectionType::List => request.arg(self.cursor + count as u64 - 1),
            _ => request.arg("COUNT").arg(count),
        };
        request
    }

    /// Writes the reply to [`Self::request`]. Returns `None` if more pages follow.
    pub fn copy_page(&mut self, reply: Option<Value>, writer: &mut KeyWriter) -> Result<Option<Outcome>> {
        let Some(reply) = reply else { return Ok(Some(Outcome::Gone)) };
        let mut words: Vec<Vec<u8>>;
        if self.kind == CollectionType::List {
            words = parse(reply)?;
            let is_last = words.len() < self.page_size.count();
            self.cursor = if is_last { 0 } else { self.cursor + words.len() as u64 };
        } else {
            (self.cursor, words) = parse(reply)?;
        }
        self.page_size.adapt(words.iter().map(Vec::len).sum());
        let (command, words_per_element) = match self.kind {
            CollectionType::Hash => ("HSET", 2),
            CollectionType::List => ("RPUSH", 1),
            CollectionType::Set => ("SADD", 1),
            CollectionType::SortedSet => {
                words.as_chunks_mut().0.iter_mut().for_each(|[member, score]| std::mem::swap(member, score));
                ("ZADD", 2)
            }
        };
        if !writer.add_elements(command, &words, words_per_element)? {
            return Ok(Some(Outcome::long_element()));
        }
        Ok((self.cursor == 0).then_some(Outcome::Copied))
    }

    pub fn copy_rest(&mut self, source: &mut Source, writer: &mut KeyWriter) -> Result<Outcome> {
        loop {
            if let Some(outcome) = self.copy_page(source.ask(&self.request())?, writer)? {
                return Ok(outcome);
            }
        }
    }
}
